"""Observe each event as it was decoded, since followers read fields that the aggregate does not keep.

Each field is a cell, such as `event.Refunded.cents`, until the next checkpoint. Labels take the
event's stored name, which no change to the code can move. A field that neither the row nor an upcaster
supplies counts by its default.
"""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from typing import Any
from uuid import UUID

import msgspec
from eventsourcing.domain import CanInitAggregate, CanMutateAggregate

from lzreplay import ReplayEncodingError
from lzreplay.adapter import OPTIONAL, Run, Topic
from lzreplay_adapters.aggregates.codec import RowEvent
from lzreplay_adapters.aggregates.library import handler_of
from lzreplay_adapters.aggregates.state import CLASS

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, timedelta})
_LACKING = Topic("fields_that_old_events_lack", weakens_pass=False)
FieldValues = dict[str, object]
# From an event, its attributes and its plain stored state, to what a reader gets for each such field.
FindDefaults = Callable[[Any, FieldValues, bytes], FieldValues]


class EventShape(dict[str, str | None]):
    """The label of each field of one kind of event, or None for a field that is observed elsewhere."""

    def __init__(self, stored_name: str, cls: type, run: Run) -> None:
        stored_name = stored_name.rpartition(".")[2]
        self._prefix = f"event.{stored_name}."
        self.update(originator_id=None, originator_version=None, class_version=None)
        if issubclass(cls, CanMutateAggregate):
            self["timestamp"] = None  # It becomes `_modified_on`.
        if issubclass(cls, CanInitAggregate):
            self["originator_topic"] = None  # It picks `__class__`, and says where that lives.
        name = run.recorded_name(cls).rpartition(".")[2]
        self.constant_cells: dict[str, object] = {} if name == stored_name else {self._prefix + CLASS: name}
        self.find_defaults = defaults_finder(cls)

    def __missing__(self, field: str) -> str:
        label = self[field] = f"{self._prefix}{field}"
        return label


Shapes = dict[tuple[str, type], EventShape]


class DecodedEvents:
    """The events since the last checkpoint. Under a stride, each cell maps seqs to values.

    An aggregate may change a payload that it is given, which no follower would see. So a payload
    that has changed is decoded again, and so is each that must wait for a later checkpoint.
    """

    def __init__(self, run: Run, decode: Callable[[RowEvent], Any], shapes: Shapes) -> None:
        self._run, self._decode, self._shapes = run, decode, shapes
        self._attributes, self._encode = run.encoder.attributes, run.encoder.encode
        self._stride, self._count = run.stride, 0
        self._cells: dict[str, Any] = {}
        self._as_decoded: tuple[RowEvent, bytes | None] | None = None

    def add(self, entry: RowEvent, event: Any) -> None:
        """Call this before the event is applied."""
        cells = self._cells_of(entry, event)
        is_immutable = _IMMUTABLE.issuperset(map(type, cells.values()))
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

    def _cells_of(self, entry: RowEvent, event: Any) -> dict[str, object]:
        kind = entry.name, type(event)
        if (shape := self._shapes.get(kind)) is None:
            shape = self._shapes[kind] = EventShape(*kind, self._run)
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
        self, entry: RowEvent, event: Any, shape: EventShape, defaults: FieldValues, may_be_new: bool
    ) -> Iterator[tuple[str, object]]:
        for field, value in defaults.items():
            if not (label := shape[field]):
                continue
            if value is Field.LACKING:
                self._run.note(_LACKING, [f"{entry.name}.{field}"])
                value = _parameter_defaults(handler_of(event)).get(field, value)
            yield label, value
            if may_be_new and value is not Field.LACKING:
                yield label + OPTIONAL, True


class Field(Enum):
    """Stands for a field that raises AttributeError when it is read. Its name is in digests."""

    LACKING = "lacking"


def defaults_finder(cls: type) -> FindDefaults | None:
    """None for a class that can lack no field."""
    if hasattr(cls, "__pydantic_fields_set__"):
        return _of_model
    if issubclass(cls, msgspec.Struct) and cls.__struct_defaults__:
        names = list(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))
        return partial(_of_struct, names[-len(cls.__struct_defaults__) :])
    return partial(_of_dataclass, _declared(cls)) if dataclasses.is_dataclass(cls) else None


def has_undeclared_field(event: Any, fields: FieldValues) -> bool:
    """Whether a dataclass event has a stored field that its class no longer declares."""
    cls: type = type(event)
    return hasattr(cls, "__dataclass_fields__") and not fields.keys() <= _declared(cls)


@cache
def _parameter_defaults(handler: Callable[..., object] | None) -> FieldValues:
    """The library makes a required field of each parameter of the method that applies an event."""
    parameters = inspect.signature(handler).parameters.values() if handler else ()
    return {one.name: one.default for one in parameters if one.default is not one.empty}


@cache
def _declared(cls: Any) -> frozenset[str]:
    return frozenset(field.name for field in dataclasses.fields(cls))


def _of_dataclass(declared: frozenset[str], event: Any, fields: FieldValues, state: bytes) -> FieldValues:
    """The library's mapper bypasses `__init__`, so what the instance lacks is read from its class."""
    if fields.keys() >= declared:
        return {}
    return {name: getattr(event, name, Field.LACKING) for name in sorted(declared - fields.keys())}


def _of_model(event: Any, fields: FieldValues, state: bytes) -> FieldValues:
    given = getattr(event, "__pydantic_fields_set__", fields)
    return {name: value for name, value in fields.items() if name not in given}


def _of_struct(optional: list[tuple[str, str]], event: Any, fields: FieldValues, state: bytes) -> FieldValues:
    """The defaults of the fields that the stored state lacks, since a struct does not record that."""
    keys = _stored_keys(state)
    return {name: fields[name] for name, key in optional if key not in keys and name in fields}


def _stored_keys(state: bytes) -> Collection[str]:
    for decode in (msgspec.json.decode, msgspec.msgpack.decode):
        with suppress(msgspec.DecodeError):
            return decode(state, type=dict[str, msgspec.Raw])
    return ()
