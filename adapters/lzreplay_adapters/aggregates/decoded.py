"""Observe each event as it was decoded, since followers read fields that the aggregate does not keep.

Each field is a cell, such as `event.Refunded.cents`, until the next checkpoint. Labels take the
event's stored name, which no change to the code can move.
"""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from eventsourcing.domain import CanInitAggregate, CanMutateAggregate

from lzreplay.encoding.registry import name_of, old_name
from lzreplay.fingerprint.labels import DEFAULT_SUFFIX
from lzreplay.replay.run import Run
from lzreplay_adapters.aggregates.codec import Entry
from lzreplay_adapters.aggregates.defaults import defaults_finder
from lzreplay_adapters.aggregates.state import CLASS

IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, timedelta})


class Shape(dict[str, str | None]):
    """The label of each field of one kind of event, or None for a field that is observed elsewhere."""

    def __init__(self, stored_name: str, cls: type, run: Run) -> None:
        stored_name = stored_name.rpartition(".")[2]
        self._prefix = f"event.{stored_name}."
        self.update(originator_id=None, originator_version=None, class_version=None)
        if issubclass(cls, CanMutateAggregate):
            self["timestamp"] = None  # It becomes `_modified_on`.
        if issubclass(cls, CanInitAggregate):
            self["originator_topic"] = None  # It picks `__class__`, and says where that lives.
        name = old_name(name_of(cls), run.plan.rules.old_names).rpartition(".")[2]
        self.constant_cells: dict[str, object] = {} if name == stored_name else {self._prefix + CLASS: name}
        self.find_defaults = defaults_finder(cls)

    def __missing__(self, field: str) -> str:
        label = self[field] = f"{self._prefix}{field}"
        return label


Shapes = dict[tuple[str, type], Shape]


class DecodedEvents:
    """`cells` covers the events since the last checkpoint. Under a stride, each maps seqs to values."""

    def __init__(self, run: Run, decode: Callable[[Entry], Any], shapes: Shapes) -> None:
        self._run, self._decode, self._shapes = run, decode, shapes
        self._attributes, self._stride = run.encoder.attributes, run.plan.stride
        self._count = 0
        self.cells: dict[str, Any] = {}

    def add(self, entry: Entry, event: Any) -> None:
        """Call this before the event is applied."""
        kind = entry.name, type(event)
        if (shape := self._shapes.get(kind)) is None:
            shape = self._shapes[kind] = Shape(*kind, self._run)
        fields = self._attributes(event)
        if not IMMUTABLE.issuperset(map(type, fields.values())):
            # The aggregate may keep a value and change it, which no follower would see.
            fields = self._attributes(self._decode(entry))
        cells = shape.constant_cells.copy()
        for field, value in fields.items():
            if label := shape[field]:
                cells[label] = value
        if shape.find_defaults:
            # A default has a label of its own, which may be new without being a finding.
            for field, value in shape.find_defaults(event, fields, entry.payload[3]).items():
                if label := shape[field]:
                    cells.pop(label, None)
                    cells[label + DEFAULT_SUFFIX] = value
        if self._stride == 1:
            self.cells = cells
        else:
            self._add_to_window(entry.seq, cells)

    def _add_to_window(self, seq: int, cells: dict[str, object]) -> None:
        if self._count % self._stride == 0:
            self.cells = {}
        self._count += 1
        for label, value in cells.items():
            self.cells.setdefault(label, {})[seq] = value
