"""Watch the user's module globals and class attributes for changes made by a replay.

A change that reaches an observed value shows as a divergence by itself. One that does not is
usually a cache, a counter or a log, and is only listed, unless `class_state` finds fault with it.
"""

import contextlib
import functools
import itertools
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence, MutableSet
from dataclasses import dataclass
from types import CellType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from lzreplay.proof.callers import UserCode
from lzreplay.proof.peeking import stored_attributes

_CONTAINERS = (list, set, dict, deque, bytearray)
_SCALARS = (type(None), bool, int, str, bytes)
_CachedFunction = type(functools.cache(len))
_DEPTH = 4
_MEMBERS = 200


@dataclass(frozen=True)
class _Before:
    value: Any
    sketch: object
    contents: Any


@dataclass(frozen=True)
class _Namespace:
    name: str
    entries: Mapping[str, Any]
    assign: Callable[[str, object], None]
    before: dict[str, _Before]


class SharedState:
    """Compares the user's namespaces before and after a replay. If `undoable`, it can put them back."""

    def __init__(self, code: UserCode, subject: object, *, undoable: bool) -> None:
        self._code, self._undoable = code, undoable
        self._namespaces: dict[object, _Namespace] = {}
        self._last_kind: type = type(None)
        for name, module in code.modules().items():
            if name != "__main__":
                self._watch_globals(name, vars(module))
        self._watch_globals("the subject", {"factory": subject})

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        pass

    def leave(self, holder: object) -> None:
        if type(holder) is not self._last_kind:
            self._last_kind = type(holder)
            for cls in type(holder).__mro__:
                self._watch_class(cls)

    def restart(self) -> None:
        pass

    def changed(self) -> dict[str, bool]:
        """Each name whose value changed, and whether it may be state that belongs on the instance."""
        return {f"{space.name}.{name}": self._is_suspect(space, name) for space, name in self._changes()}

    def undo(self, *, everything: bool) -> None:
        """Put back the suspects and, with `everything`, whatever else may hold a made-up time or draw."""
        for space, name in list(self._changes()):
            if name in space.before and (everything or self._is_suspect(space, name)):
                before = space.before[name]
                space.assign(name, before.value)
                if type(before.value) is _CachedFunction and not before.sketch:
                    before.value.cache_clear()
                elif before.contents is not None:
                    before.value.clear()
                    (getattr(before.value, "extend", None) or before.value.update)(before.contents)

    def _changes(self) -> Iterator[tuple[_Namespace, str]]:
        for space in self._namespaces.values():
            for name, value in _entries(space.entries):
                if name not in space.before or space.before[name].sketch != sketch(value, self._code):
                    yield space, name

    def _is_suspect(self, space: _Namespace, name: str) -> bool:
        # A class, unlike a module, shows its namespace through a proxy.
        return isinstance(space.entries, MappingProxyType) and _is_state(space.entries[name], self._code)

    def _watch_globals(self, name: str, entries: dict[str, Any]) -> None:
        self._watch(id(entries), name, entries, entries.__setitem__)

    def _watch_class(self, cls: type) -> None:
        # By name, since a sandbox makes classes without end.
        if self._code.owns_module(cls.__module__):
            self._watch(full_name(cls), full_name(cls), vars(cls), functools.partial(setattr, cls))

    def _watch(
        self, key: object, name: str, entries: Mapping[str, Any], assign: Callable[[str, object], None]
    ) -> None:
        if key in self._namespaces:
            return
        before = {
            entry: _Before(value, sketch(value, self._code), _contents(value) if self._undoable else None)
            for entry, value in _entries(entries)
        }
        self._namespaces[key] = _Namespace(name, entries, assign, before)
        for value in (one.value for one in before.values()):
            if issubclass(type(value), type):
                for cls in value.__mro__:
                    self._watch_class(cls)
            elif type(value) is FunctionType and self._code.owns_module(value.__globals__.get("__name__")):
                # A function that was sent by value has globals of its own.
                self._watch_globals(value.__globals__["__name__"], value.__globals__)


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__.rpartition('<locals>.')[2]}"


def sketch(value: Any, code: UserCode, depth: int = _DEPTH) -> object:
    """Enough of a value to tell, in this process, that it has changed. It runs none of the user's code."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind in (float, itertools.count):
        return repr(value)
    if kind is _CachedFunction:
        return value.cache_info().currsize
    if issubclass(kind, random.Random):
        return hash(random.Random.getstate(value))
    if depth and (parts := _parts(value, code)):
        size, members = parts
        return size, [sketch(one, code, depth - 1) for one in list(itertools.islice(members, _MEMBERS))]
    return id(value)


def _parts(value: Any, code: UserCode) -> tuple[int, Iterator[object]] | None:
    kind = type(value)
    if issubclass(kind, dict):
        return dict.__len__(value), iter(dict.values(value))
    base: Any = next((base for base in (*_CONTAINERS, tuple) if issubclass(kind, base)), None)
    if base:
        return base.__len__(value), base.__iter__(value)
    if kind is FunctionType and code.owns_module(value.__module__):
        return 0, iter([*(value.__defaults__ or ()), *(value.__closure__ or ())])
    if kind is CellType:
        with contextlib.suppress(ValueError):
            return 1, iter([value.cell_contents])
    if _is_state(value, code) or issubclass(kind, MutableMapping):
        return _parts(stored_attributes(value), code)
    return None


def _contents(value: Any) -> object:
    """A shallow copy, of a container that is of the standard library."""
    kind = type(value)
    return (
        value.copy()
        if issubclass(kind, _CONTAINERS) and kind.__module__ in ("builtins", "collections")
        else None
    )


def _entries(namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in list(namespace.items()):
        is_dunder = not isinstance(name, str) or name.startswith("__")
        if not is_dunder and not issubclass(type(value), ModuleType):
            yield name, value


def _is_state(value: object, code: UserCode) -> bool:
    kind = type(value)
    is_record = code.owns_module(kind.__module__) and not callable(value) and not hasattr(kind, "__get__")
    return issubclass(kind, (*_CONTAINERS, MutableSequence, MutableSet)) or is_record
