"""Watch the user's module globals and class attributes for changes made by a replay.

A change that reaches an observed value shows as a divergence by itself. One that does not is
usually a cache, a counter or a log, and is only listed, unless `class_state` finds fault with it.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from lzreplay.proof.peeking import CONTAINERS, CachedFunction, full_name, is_mutable, sketch
from lzreplay.user_code import is_user_module, user_modules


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

    def __init__(self, subject: object, *, undoable: bool) -> None:
        self._undoable = undoable
        self._namespaces: dict[object, _Namespace] = {}
        self._last_kind: type = type(None)
        for name, module in user_modules().items():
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

    def changed(self) -> dict[str, bool]:
        """Each name whose value changed, and whether it may be state that belongs on the instance."""
        return {f"{space.name}.{name}": self._is_suspect(space, name) for space, name in self._changes()}

    def undo(self, *, everything: bool) -> None:
        """Put back the suspects and, with `everything`, whatever else may hold a made-up time or draw."""
        for space, name in list(self._changes()):
            if name in space.before and (everything or self._is_suspect(space, name)):
                before = space.before[name]
                space.assign(name, before.value)
                if type(before.value) is CachedFunction and not before.sketch:
                    before.value.cache_clear()
                elif before.contents is not None:
                    before.value.clear()
                    (getattr(before.value, "extend", None) or before.value.update)(before.contents)

    def _changes(self) -> Iterator[tuple[_Namespace, str]]:
        for space in self._namespaces.values():
            for name, value in _entries(space.entries):
                if name not in space.before or space.before[name].sketch != sketch(value):
                    yield space, name

    def _is_suspect(self, space: _Namespace, name: str) -> bool:
        # A class, unlike a module, shows its namespace through a proxy.
        return isinstance(space.entries, MappingProxyType) and is_mutable(space.entries[name])

    def _watch_globals(self, name: str, entries: dict[str, Any]) -> None:
        self._watch(id(entries), name, entries, entries.__setitem__)

    def _watch_class(self, cls: type) -> None:
        # By name, since a sandbox makes classes without end.
        if is_user_module(cls.__module__):
            self._watch(full_name(cls), full_name(cls), vars(cls), functools.partial(setattr, cls))

    def _watch(
        self, key: object, name: str, entries: Mapping[str, Any], assign: Callable[[str, object], None]
    ) -> None:
        if key in self._namespaces:
            return
        before = {
            entry: _Before(value, sketch(value), _contents(value) if self._undoable else None)
            for entry, value in _entries(entries)
        }
        self._namespaces[key] = _Namespace(name, entries, assign, before)
        for value in (one.value for one in before.values()):
            if issubclass(type(value), type):
                for cls in value.__mro__:
                    self._watch_class(cls)
            elif type(value) is FunctionType and is_user_module(value.__globals__.get("__name__")):
                # A function that was sent by value has globals of its own.
                self._watch_globals(value.__globals__["__name__"], value.__globals__)


def _contents(value: Any) -> object:
    """A shallow copy, of a container that is of the standard library."""
    kind = type(value)
    return (
        value.copy()
        if issubclass(kind, CONTAINERS) and kind.__module__ in ("builtins", "collections")
        else None
    )


def _entries(namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in list(namespace.items()):
        is_dunder = not isinstance(name, str) or name.startswith("__")
        if not is_dunder and not issubclass(type(value), ModuleType):
            yield name, value
