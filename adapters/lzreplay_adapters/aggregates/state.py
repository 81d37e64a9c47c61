"""An aggregate's state as labelled values, and where two aggregates differ."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from lzreplay import ReplayDivergence, ReplayEncodingError
from lzreplay.adapter import Cells, Encoder

CLASS = "__class__"
IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, timedelta})


def cells_of(aggregate: object, encoder: Encoder) -> dict[str, object]:
    """Its attributes and its class. Having been discarded by an event is a state too."""
    if aggregate is None:
        return {CLASS: None}
    if type(aggregate) is dict and all(type(key) is str for key in aggregate):
        cells = dict(aggregate)
    else:
        cells = encoder.attributes(aggregate)
    cells.pop("_pending_events", None)
    cells[CLASS] = type(aggregate)
    return cells


def copy_of(aggregate: object, encoder: Encoder) -> object:
    """A deep copy, or else a shallow one, as where an ignored attribute holds a lock."""
    with suppress(Exception):
        # Copying ids and times would take most of the time.
        values = cells_of(aggregate, encoder).values()
        return copy.deepcopy(aggregate, {id(value): value for value in values if type(value) in IMMUTABLE})
    with suppress(Exception):
        return copy.copy(aggregate)
    return aggregate


def encode_cell(cells: Cells, label: str, encoder: Encoder, seq: int) -> bytes | None:
    try:
        return encoder.encode(cells[label]) if label in cells else None
    except ReplayEncodingError as error:
        error.label, error.seq = label, seq
        raise


def differing_labels(expected: Cells, actual: Cells, encoder: Encoder, seq: int) -> list[str]:
    # One call for all cells is much quicker. An error is raised again below, with its label.
    with suppress(ReplayEncodingError):
        if encoder.encode(expected) == encoder.encode(actual):
            return []
    return [
        label
        for label in {**actual, **expected}
        if encode_cell(expected, label, encoder, seq) != encode_cell(actual, label, encoder, seq)
    ]


def differences(
    expected: Cells, actual: Cells, encoder: Encoder, seq: int, event: str | None, kind: str
) -> Iterator[ReplayDivergence]:
    """A finding for each label that differs, with the path and both values."""
    for label in differing_labels(expected, actual, encoder, seq):
        sides = [encode_cell(cells, label, encoder, seq) for cells in (expected, actual)]
        yield ReplayDivergence(seq=seq, event=event, kind=kind, label=label).with_values(*sides)
