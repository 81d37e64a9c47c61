"""Observe each event as it was decoded, since followers read fields that the aggregate does not keep.

Each field is a cell, such as `event.Refunded.cents`, until the next checkpoint. Labels take the
event's stored name, which no change to the code can move.
"""

from collections.abc import Callable, Iterator
from typing import Any

from eventsourcing.domain import CanInitAggregate, CanMutateAggregate

from lzreplay import ReplayEncodingError
from lzreplay.adapter import OPTIONAL, Run, Topic, name_of, old_name
from lzreplay_adapters.aggregates.codec import Entry
from lzreplay_adapters.aggregates.defaults import (
    Field,
    Fields,
    defaults_finder,
    handler_defaults,
    has_undeclared_field,
)
from lzreplay_adapters.aggregates.state import CLASS, IMMUTABLE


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
    """The events since the last checkpoint. Under a stride, each cell maps seqs to values.

    An aggregate may change a payload that it is given, which no follower would see. So a payload
    that has changed is decoded again, and so is each that must wait for a later checkpoint.
    """

    def __init__(self, run: Run, decode: Callable[[Entry], Any], shapes: Shapes) -> None:
        self._run, self._decode, self._shapes = run, decode, shapes
        self._attributes, self._encode = run.encoder.attributes, run.encoder.encode
        self._stride, self._count = run.stride, 0
        self._cells: dict[str, Any] = {}
        self._as_decoded: tuple[Entry, bytes | None] | None = None

    def add(self, entry: Entry, event: Any) -> None:
        """Call this before the event is applied."""
        cells = self._cells_of(entry, event)
        is_immutable = IMMUTABLE.issuperset(map(type, cells.values()))
        if self._stride == 1:
            self._cells, self._as_decoded = cells, None if is_immutable else (entry, self._encoded(cells))
            return
        if self._count % self._stride == 0:
            self._cells = {}
        self._count += 1
        for label, value in (cells if is_immutable else self._cells_of(entry, self._decode(entry))).items():
            self._cells.setdefault(label, {})[entry.seq] = value

    def cells(self) -> dict[str, Any]:
        if self._as_decoded:
            entry, encoded = self._as_decoded
            if not encoded or self._encoded(self._cells) != encoded:
                return self._cells_of(entry, self._decode(entry))
        return self._cells

    def _encoded(self, cells: dict[str, object]) -> bytes | None:
        try:
            return self._encode(cells)
        except ReplayEncodingError:
            # The checkpoint names the field at fault, unless it is ignored.
            return None

    def _cells_of(self, entry: Entry, event: Any) -> dict[str, object]:
        kind = entry.name, type(event)
        if (shape := self._shapes.get(kind)) is None:
            shape = self._shapes[kind] = Shape(*kind, self._run)
        fields, cells = self._attributes(event), shape.constant_cells.copy()
        for field, value in fields.items():
            if label := shape[field]:
                cells[label] = value
        if shape.find_defaults and (defaults := shape.find_defaults(event, fields, entry.payload[3])):
            # Beside a stored field that the class no longer declares, a default may hide a renaming.
            may_be_new = not has_undeclared_field(event, fields)
            cells.update(self._cells_of_defaults(entry, event, shape, defaults, may_be_new))
        return cells

    def _cells_of_defaults(
        self, entry: Entry, event: Any, shape: Shape, defaults: Fields, may_be_new: bool
    ) -> Iterator[tuple[str, object]]:
        for field, value in defaults.items():
            if not (label := shape[field]):
                continue
            if value is Field.LACKING:
                self._run.note(
                    Topic("fields_that_old_events_lack", weakens_pass=False), [f"{entry.name}.{field}"]
                )
                value = handler_defaults(event).get(field, value)
            yield label, value
            if may_be_new and value is not Field.LACKING:
                yield label + OPTIONAL, True
