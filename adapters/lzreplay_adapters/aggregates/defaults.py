"""Find the fields that an event's class declares, and that neither its row nor an upcaster supplies."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from typing import Any

import msgspec
from eventsourcing.domain import CanInitAggregate, decorated_funcs
from eventsourcing.utils import resolve_topic

Fields = dict[str, object]
# From an event, its attributes and its plain stored state, to what a reader gets for each such field.
FindDefaults = Callable[[Any, Fields, bytes], Fields]


class Field(Enum):
    """Stands for a field that raises AttributeError when it is read."""

    LACKING = "lacking"


def defaults_finder(cls: type) -> FindDefaults | None:
    """None for a class that can lack no field."""
    if hasattr(cls, "__pydantic_fields_set__"):
        return _of_model
    if issubclass(cls, msgspec.Struct) and cls.__struct_defaults__:
        names = list(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))
        return partial(_of_struct, names[-len(cls.__struct_defaults__) :])
    return partial(_of_dataclass, _declared(cls)) if dataclasses.is_dataclass(cls) else None


def has_undeclared_field(event: Any, fields: Fields) -> bool:
    """The library's mapper keeps a stored field under its old name. Models and structs drop or refuse it."""
    cls: type = type(event)
    return hasattr(cls, "__dataclass_fields__") and not fields.keys() <= _declared(cls)


def handler_defaults(event: Any) -> Fields:
    """Those of the method that applies the event. The library makes a required field of each parameter."""
    handler = decorated_funcs.get(type(event))
    if isinstance(event, CanInitAggregate):
        handler = resolve_topic(event.originator_topic).__init__
    return _parameter_defaults(handler) if handler else {}


@cache
def _parameter_defaults(function: Callable[..., object]) -> Fields:
    parameters = inspect.signature(function).parameters.values()
    return {one.name: one.default for one in parameters if one.default is not one.empty}


@cache
def _declared(cls: Any) -> frozenset[str]:
    return frozenset(field.name for field in dataclasses.fields(cls))


def _of_dataclass(declared: frozenset[str], event: Any, fields: Fields, state: bytes) -> Fields:
    """The library's mapper bypasses `__init__`, so what the instance lacks is read from its class."""
    if fields.keys() >= declared:
        return {}
    return {name: getattr(event, name, Field.LACKING) for name in sorted(declared - fields.keys())}


def _of_model(event: Any, fields: Fields, state: bytes) -> Fields:
    given = getattr(event, "__pydantic_fields_set__", fields)
    return {name: value for name, value in fields.items() if name not in given}


def _of_struct(optional: list[tuple[str, str]], event: Any, fields: Fields, state: bytes) -> Fields:
    """A struct does not remember which fields it was given."""
    keys = _stored_keys(state)
    return {name: fields[name] for name, key in optional if key not in keys and name in fields}


def _stored_keys(state: bytes) -> Collection[str]:
    for decode in (msgspec.json.decode, msgspec.msgpack.decode):
        with suppress(msgspec.DecodeError):
            return decode(state, type=dict[str, msgspec.Raw])
    return ()
