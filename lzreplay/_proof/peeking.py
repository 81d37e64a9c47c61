"""Look into live objects in the middle of a replay, without changing them, and at a bounded cost."""

import ast
import functools
import gc
import itertools
import random
import re
from collections import deque
from collections.abc import Iterator, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from lzreplay._base.user_code import is_user_class, is_user_module
from lzreplay._encoding import attributes, canonical_bytes, render
from lzreplay._encoding.reading.difference import KEY_CHARACTERS
from lzreplay.errors import ReplayEncodingError

ABSENT = object()
SMALL_OBJECTS = 256
CONTAINERS = (list, set, dict, deque, bytearray)
CachedFunction = type(functools.cache(len))

_SCALARS = (type(None), bool, int, str, bytes)
_SEQUENCES: tuple[Any, ...] = (tuple, *CONTAINERS)
_SKETCH_DEPTH = 4
_SKETCH_MEMBERS = 200
_OPAQUE = object()
_ATTRIBUTE = re.compile(r"\.(\w+)(?![\w(])")
_PLAIN_KEY = re.compile(r"""[\[{](-?\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")[\]}]""")
_ARRAY_INDEX = re.compile(r"\[\d+(, \d+)*\]")


def stored_attributes(instance: object) -> dict[str, Any]:
    """What its `__dict__` and its slots hold."""
    stored: dict[str, Any] = {}
    kind: Any = type(instance)
    if kind.__dictoffset__:
        with suppress(AttributeError):
            stored.update(object.__getattribute__(instance, "__dict__"))
    for name, slot in _slots(kind):
        with suppress(AttributeError):
            stored[name] = slot.__get__(instance)
    return stored


@functools.lru_cache(256)
def _slots(cls: Any) -> list[tuple[str, Any]]:
    entries = (entry for owner in cls.__mro__ if "__slots__" in vars(owner) for entry in vars(owner).items())
    return [(name, slot) for name, slot in entries if type(slot) is MemberDescriptorType]


def attributes_of(value: object) -> dict[str, object]:
    """An object's state by name, or nothing if it cannot be read."""
    try:
        return {} if value is None else attributes(value)
    except ReplayEncodingError:
        return {}


def size_of(value: object) -> int:
    """How many objects make up the value. The count stops soon after `SMALL_OBJECTS`."""
    pending, size = [value], 1
    while pending and size <= SMALL_OBJECTS:
        one: Any = pending.pop()
        if type(one) in (dict, list, tuple, set, frozenset, deque) and len(one) > SMALL_OBJECTS:
            return size + SMALL_OBJECTS
        if type(one).__name__ == "ndarray":
            size += min(one.size, SMALL_OBJECTS)
        elif not issubclass(type(one), type | ModuleType | FunctionType) and not hasattr(
            type(one), "__members__"
        ):
            members = gc.get_referents(one)
            size += len(members)
            pending += members
    return size


def encoded(value: object) -> bytes | None:
    """The value's canonical bytes, if it has any."""
    try:
        return canonical_bytes(value)
    except ReplayEncodingError:
        return None


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__.rpartition('<locals>.')[2]}"


def sketch(value: Any, depth: int = _SKETCH_DEPTH) -> object:
    """Enough of a value to tell, in this process, that it has changed. It runs none of the user's code."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if issubclass(kind, type):
        return id(value)
    if kind in (float, itertools.count):
        return repr(value)
    if kind is CachedFunction:
        return value.cache_info().currsize
    if issubclass(kind, random.Random):
        return hash(random.Random.getstate(value))
    if depth and (parts := _parts(value)):
        size, members = parts
        return size, [sketch(one, depth - 1) for one in list(itertools.islice(members, _SKETCH_MEMBERS))]
    return id(value)


def _parts(value: Any) -> tuple[int, Iterator[object]] | None:
    kind = type(value)
    if issubclass(kind, dict):
        return dict.__len__(value), iter(dict.values(value))
    if kind is FunctionType:
        held = [*(value.__defaults__ or ()), *(value.__closure__ or ())]
        return (0, iter(held)) if is_user_module(value.__module__) else None
    for base in _SEQUENCES:
        if issubclass(kind, base):
            return base.__len__(value), base.__iter__(value)
    if kind is CellType:
        with suppress(ValueError):
            return 1, iter([value.cell_contents])
    if is_mutable(value) or issubclass(kind, MutableMapping):
        return _parts(stored_attributes(value))
    return None


def is_mutable(value: object) -> bool:
    """Whether it is a container, or a record of the user's, that a replay could fill."""
    kind = type(value)
    is_record = is_user_module(kind.__module__) and not callable(value) and not hasattr(kind, "__get__")
    return issubclass(kind, (*CONTAINERS, MutableSequence, MutableSet)) or is_record


class Route:
    """A path such as `.rows['2'].price`, spelt as findings spell it."""

    def __init__(self, path: str) -> None:
        self._path = path
        # For each position in the path, the key that is spelt there, and where its spelling ends.
        self._keys: dict[int, tuple[Any, int]] = {}
        self._other_keys: dict[int, set[object]] = {}
        self._searched: dict[int, object] = {}

    def follow(self, value: object) -> tuple[object, bool]:
        """What lies at the end, or ABSENT. False says that it is only what holds the end, such as a table."""
        at = 0
        while at < len(self._path) and value is not ABSENT:
            member, at = self._attribute(value, at) if self._path[at] == "." else self._item(value, at)
            if member is _OPAQUE:
                return value, False
            value = member
        return value, True

    def _attribute(self, value: object, at: int) -> tuple[object, int]:
        if not (spelt := _ATTRIBUTE.match(self._path, at)):
            return _OPAQUE, at
        with suppress(AttributeError, KeyError):
            return object.__getattribute__(value, "__dict__")[spelt[1]], spelt.end()
        # A library's object may be encoded under names that it has no attribute for.
        lacking = ABSENT if value is None or is_user_class(type(value)) else _OPAQUE
        return attributes_of(value).get(spelt[1], lacking), spelt.end()

    def _item(self, value: Any, at: int) -> tuple[object, int]:
        kind = type(value)
        if at not in self._keys and (spelt := _PLAIN_KEY.match(self._path, at)):
            self._keys[at] = ast.literal_eval(spelt[1]), spelt.end()
        if at not in self._keys and issubclass(kind, dict):
            self._search(value, at)
        key, end = self._keys.get(at, (ABSENT, at))
        if issubclass(kind, dict):
            return dict.get(value, key, ABSENT), end
        if issubclass(kind, set | frozenset) and key is not ABSENT:
            return key if key in value else ABSENT, end
        for sequence in (list, tuple, deque):
            if issubclass(kind, sequence) and type(key) is int:
                return sequence.__getitem__(value, key) if key < sequence.__len__(value) else ABSENT, end
        if kind.__name__ == "ndarray" and (spelt := _ARRAY_INDEX.match(self._path, at)):
            with suppress(IndexError):
                return value[tuple(ast.literal_eval(spelt[0]))], spelt.end()
        return ABSENT if value is None else _OPAQUE, at

    def _search(self, mapping: dict[object, object], at: int) -> None:
        """Look for a key such as a UUID by its spelling. New keys come last, so each is spelt once."""
        others = self._other_keys.setdefault(at, set())
        for key in reversed(dict.keys(mapping)):
            if key not in others:
                others.add(key)
                if data := encoded(key):
                    spelling = f"[{render(data, KEY_CHARACTERS)}]"
                    if self._path.startswith(spelling, at):
                        self._keys[at] = key, at + len(spelling)
                        return
            elif self._searched.get(at) is mapping:
                return
        self._searched[at] = mapping
