"""Find the fields that a stored event lacks, and that its class's defaults supply."""

import dataclasses
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

Fields = dict[str, object]
# From an event, its attributes and its plain stored state, to the defaults that it takes.
FindDefaults = Callable[[Any, Fields, bytes], Fields]


def defaults_finder(cls: type) -> FindDefaults | None:
    """None for a class that declares no defaults."""
    if hasattr(cls, "__pydantic_fields_set__"):
        return _of_model
    if issubclass(cls, msgspec.Struct) and cls.__struct_defaults__:
        names = list(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))
        return partial(_of_struct, names[-len(cls.__struct_defaults__) :])
    declared = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    defaults = {field.name: field.default for field in declared if field.default is not dataclasses.MISSING}
    return partial(_of_dataclass, defaults) if defaults else None


def _of_dataclass(defaults: Fields, event: Any, fields: Fields, state: bytes) -> Fields:
    """The library's mapper bypasses `__init__`, so what the instance lacks is read from its class."""
    return {name: getattr(event, name, defaults[name]) for name in defaults.keys() - fields.keys()}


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
