"""Where the instances of a class keep their state, and whether all of it can be seen."""

import struct
from collections.abc import Callable, Iterable, Iterator
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, NamedTuple

from lzreplay._encoding.wire.terms import CONTENTS, Rule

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
        "_sa_adapter",
        "_sa_instance_state",
    }
)
# Slots that hold a dict of further attributes, or None.
ATTRIBUTE_STORES = frozenset({"__pydantic_extra__", "__pydantic_private__"})


class Storage(NamedTuple):
    """A promise that an instance's description depends only on its class and on what these places hold."""

    has_dict: bool
    slots: dict[str, Any]
    # Names in the dict that never count.
    skipped: frozenset[str]
    # Names in the dict or the slots that may count. An instance that has one must be described anew.
    judged: frozenset[str]
    base: type


class Caching(NamedTuple):
    """The attributes of a class that never count, and those for which `to_leave_out` decides.

    That is given an instance, its attributes, and the judged names that are among them.
    """

    never: frozenset[str]
    judged: frozenset[str]
    to_leave_out: Callable[[Any, dict[str, Any], frozenset[str]], Iterable[str]]


class ObjectLayout:
    """Reads the instances of `cls`. `rule` describes what they hold by being a `base`."""

    def __init__(self, cls: Any, base: type, rule: Rule | None, caching: Caching) -> None:
        fields = getattr(cls, "_fields", None)
        self.field_order: tuple[str, ...] = fields if base is tuple and type(fields) is tuple else ()
        self._never = BOOKKEEPING.union(caching.never, _owned(base, rule))
        self._judged, self._to_leave_out = caching.judged - self._never, caching.to_leave_out
        self._read_dict = _dict_reader(cls)
        self._contents = rule.describe if rule else None
        self._slots = {
            name: slot
            for owner in reversed(cls.__mro__)
            if owner not in base.__mro__
            for name, slot in _slots(owner).items()
            if name not in self._never
        }
        self._is_only_its_dict = not (self._slots or self._judged or self.field_order or self._contents)
        self.storage = Storage(bool(self._read_dict), self._slots, self._never, self._judged, base)

    def attributes(self, instance: Any) -> dict[str, Any]:
        state: dict[str, Any] = dict.copy(self._read_dict(instance)) if self._read_dict else {}
        if not state.keys().isdisjoint(self._never):
            state = {name: value for name, value in state.items() if name not in self._never}
        if self._is_only_its_dict:
            return state
        slots = self._filled_slots(instance) if self._slots else []
        cached = self._judged and self._judged.intersection([*state, *dict(slots)])
        for name, value in slots:
            if name not in ATTRIBUTE_STORES:
                add_attribute(state, name, value)
            elif value:
                for extra in value:
                    add_attribute(state, extra, value[extra])
        if self.field_order:
            for name, value in zip(self.field_order, tuple.__iter__(instance), strict=True):
                add_attribute(state, name, value)
        elif self._contents:
            add_attribute(state, CONTENTS, self._contents(instance))
        for name in self._to_leave_out(instance, state, cached) if cached else ():
            del state[name]
        return state

    def _filled_slots(self, instance: Any) -> list[tuple[str, Any]]:
        filled = []
        for name, slot in self._slots.items():
            try:
                filled.append((name, slot.__get__(instance)))
            except AttributeError:
                continue
        return filled


def _owned(base: type, rule: Rule | None) -> frozenset[str]:
    if rule is None:
        return frozenset()
    return rule.owns.union(vars(base()) if rule.owns_initial else ())


def _dict_reader(cls: type) -> Callable[[Any], dict[str, Any]] | None:
    """The interpreter's own way to an instance's dict, which no `__getattribute__` can divert."""
    for owner in cls.__mro__:
        descriptor: Any = vars(owner).get("__dict__")
        # A decorator that builds a class anew may copy the descriptor of the old one, which does not fit.
        if (
            type(descriptor) in (GetSetDescriptorType, MemberDescriptorType)
            and descriptor.__objclass__ in cls.__mro__
        ):
            reader: Callable[[Any], dict[str, Any]] = descriptor.__get__
            return reader
    return None


def add_attribute(state: dict[str, Any], name: str, value: object) -> None:
    while name in state:
        name += "'"
    state[name] = value


def _slots(cls: type) -> dict[str, Any]:
    # A struct sequence, such as time.struct_time, has members beyond those of the tuple that it is.
    if "__slots__" not in vars(cls) and "n_sequence_fields" not in vars(cls):
        return {}
    return {
        name: slot
        for name, slot in vars(cls).items()
        if type(slot) is MemberDescriptorType and slot.__objclass__ is cls
    }


def cache_slots(cls: type) -> Iterator[str]:
    for owner in cls.__mro__:
        members = vars(owner)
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
    return base is object and cls.__dictoffset__ != 0 and _dict_reader(cls) is None
