"""Follow a finding's path through live objects, at a cost that does not grow with their size."""

import ast
import gc
import re
from collections import deque
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from lzreplay.encoding import attributes, canonical_bytes, render
from lzreplay.encoding.difference import KEY_CHARACTERS
from lzreplay.errors import ReplayEncodingError
from lzreplay.proof.callers import UserCode

ABSENT = object()
SMALL_OBJECTS = 256

_OPAQUE = object()
_ATTRIBUTE = re.compile(r"\.(\w+)(?![\w(])")
_PLAIN_KEY = re.compile(r"""[\[{](-?\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")[\]}]""")
_ARRAY_INDEX = re.compile(r"\[\d+(, \d+)*\]")


class Route:
    """A path such as `.rows['2'].price`, spelt as findings spell it."""

    def __init__(self, path: str, code: UserCode) -> None:
        self._path, self._code = path, code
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
        lacking = ABSENT if value is None or self._code.owns_class(type(value)) else _OPAQUE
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
                with suppress(ReplayEncodingError):
                    spelling = f"[{render(canonical_bytes(key), KEY_CHARACTERS)}]"
                    if self._path.startswith(spelling, at):
                        self._keys[at] = key, at + len(spelling)
                        return
            elif self._searched.get(at) is mapping:
                return
        self._searched[at] = mapping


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
