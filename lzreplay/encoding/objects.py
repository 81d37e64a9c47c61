"""Where the instances of a class keep their state, and whether all of it can be seen."""

import struct
from collections.abc import Iterator
from types import MemberDescriptorType
from typing import Any

from lzreplay.encoding.forms import CONTENTS, Change, Rule

POINTER_BYTES = struct.calcsize("P")
MANAGED_DICT_FLAG = 1 << 4

# Libraries keep these on instances to record how a value was built or loaded.
BOOKKEEPING = frozenset(
    {
        "__fields_set__",
        "__orig_class__",
        "__pydantic_fields_set__",
        "__pydantic_initialised__",
        "_attrs_cached_hash",
        "_sa_instance_state",
    }
)
# Slots that hold a dict of further attributes, or None.
ATTRIBUTE_STORES = frozenset({"__pydantic_extra__", "__pydantic_private__"})


class Layout:
    """Reads the instances of `cls`. `rule` describes what they hold by being a `base`."""

    def __init__(self, cls: Any, base: type = object, rule: Rule | None = None) -> None:
        self._fields: tuple[str, ...] = getattr(cls, "_fields", ()) if base is tuple else ()
        self._contents = rule.describe if rule else None
        self._skipped = BOOKKEEPING.union(_cached_properties(cls), rule.owns if rule else ())
        self._has_dict = cls.__dictoffset__ != 0
        self._slots = {
            name: slot
            for owner in reversed(cls.__mro__)
            if owner not in base.__mro__
            for name, slot in _slots(owner).items()
            if name not in self._skipped
        }
        self.change = Change.ANYHOW if rule and rule.change is Change.ANYHOW else Change.MEMBERS

    def attributes(self, instance: Any) -> dict[str, Any]:
        state: dict[str, Any] = {}
        if self._has_dict:
            state = dict(object.__getattribute__(instance, "__dict__"))
            if not self._skipped.isdisjoint(state):
                state = {name: value for name, value in state.items() if name not in self._skipped}
        for name, slot in self._slots.items():
            try:
                value = slot.__get__(instance)
            except AttributeError:
                continue
            if name not in ATTRIBUTE_STORES:
                _add(state, name, value)
            elif value:
                for extra in value:
                    _add(state, extra, value[extra])
        if self._fields:
            for name, value in zip(self._fields, tuple.__iter__(instance), strict=True):
                _add(state, name, value)
        elif self._contents:
            _add(state, CONTENTS, self._contents(instance))
        return state


def _add(state: dict[str, Any], name: str, value: object) -> None:
    while name in state:
        name += "'"
    state[name] = value


def _slots(cls: type) -> dict[str, Any]:
    if "__slots__" not in vars(cls):
        return {}
    return {
        name: slot
        for name, slot in vars(cls).items()
        if type(slot) is MemberDescriptorType and slot.__objclass__ is cls
    }


def _cached_properties(cls: type) -> Iterator[str]:
    seen: set[str] = set()
    for owner in cls.__mro__:
        members = vars(owner)
        for name in members.keys() - seen:
            if any(kind.__name__ == "cached_property" for kind in type(members[name]).__mro__):
                yield name
        seen.update(members)
        # attrs turns each cached property of a slotted class into a slot that __getattr__ fills.
        code = getattr(members.get("__getattr__"), "__code__", None)
        if code and code.co_filename.startswith("<attrs generated"):
            yield from _slots(owner).keys() - {field.name for field in members["__attrs_attrs__"]}


def hides_state(cls: Any, base: type) -> bool:
    """Whether instances are larger than `base`, their slots and their `__dict__` account for."""
    for owner in cls.__mro__:
        if owner in base.__mro__ or (owner.__module__ == "builtins" and issubclass(owner, BaseException)):
            continue
        parent = owner.__base__
        pointers = len(_slots(owner))
        pointers += owner.__weakrefoffset__ > 0 and not parent.__weakrefoffset__
        if owner.__dictoffset__ and not parent.__dictoffset__:
            pointers += not owner.__flags__ & MANAGED_DICT_FLAG
        grown_bytes = owner.__basicsize__ - parent.__basicsize__
        if grown_bytes > pointers * POINTER_BYTES or owner.__itemsize__ != parent.__itemsize__:
            return True
    return False
