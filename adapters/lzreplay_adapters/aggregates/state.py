"""An aggregate's state as labelled values, and where two aggregates differ."""

from collections.abc import Iterator
from dataclasses import replace

from lzreplay.encoding import Encoder, attributes
from lzreplay.errors import ReplayEncodingError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.replay.run import Cells
from lzreplay_adapters.aggregates.sameness import is_surely_same


def cells_of(aggregate: object, usual_type: type) -> dict[str, object]:
    """The class is part of the state only where it is not `usual_type`, so that it may be renamed."""
    if aggregate is None:
        # An event has discarded it, which is a state too.
        return {"__class__": None}
    is_record = type(aggregate) is dict and all(type(key) is str for key in aggregate)
    cells = dict(aggregate) if is_record else attributes(aggregate)  # type: ignore[call-overload]
    cells.pop("_pending_events", None)
    if type(aggregate) is not usual_type:
        cells["__class__"] = type(aggregate)
    return cells


def differences(
    expected: Cells, actual: Cells, encoder: Encoder, template: ReplayDivergence
) -> Iterator[ReplayDivergence]:
    """A copy of `template` for each label that differs, with the path and both values."""
    for label in {**actual, **expected}:
        if label in expected and label in actual and is_surely_same(expected[label], actual[label]):
            continue
        try:
            sides = [encoder.encode(cells[label]) if label in cells else None for cells in (expected, actual)]
        except ReplayEncodingError as error:
            error.label, error.seq = label, template.seq
            raise
        if sides[0] != sides[1]:
            yield replace(template, label=label).with_values(*sides)
