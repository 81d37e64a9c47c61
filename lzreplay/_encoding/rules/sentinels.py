"""Name a bare `object()` after the global or the class attribute that holds it."""

import inspect
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from lzreplay._base.user_code import is_user_file

Namespace = Mapping[str, Any]


def sentinel_name(sentinel: object, home: object) -> str | None:
    """`home` is the subject's class or function, from whose module the search spreads by its imports.

    The name has no module, so that code can move, unless it would then stand for two sentinels.
    """
    names = _names_from(home)
    if id(sentinel) not in names:
        # A module takes its place in the list when it has run, so before those that import from it.
        for space in map(_namespace, list(sys.modules.values())):
            if name := next((name for name, value in _sentinels(space) if value is sentinel), None):
                name = f"{space.get('__name__')}.{name}"
                if all(name != taken for taken, _ in names.values()):
                    names[id(sentinel)] = name, sentinel
                    break
    return names.get(id(sentinel), (None,))[0]


@lru_cache(maxsize=16)
def _names_from(home: object) -> dict[int, tuple[str, object]]:
    """By id. Each sentinel is kept, so that its id stays its own."""
    spaces = {id(space): space for space in _namespaces_of(home)}
    pending = list(spaces.values())
    found: dict[int, tuple[str, Namespace, object]] = {}
    for space in pending:
        for name, value in _sentinels(space):
            found.setdefault(id(value), (name, space, value))
        for other in (other for value in list(space.values()) for other in _namespaces_of(value)):
            if id(other) not in spaces and is_user_file(other.get("__file__") or "<none>"):
                spaces[id(other)] = other
                pending.append(other)
    uses = Counter(name for name, _, _ in found.values())
    return {
        key: (name if uses[name] == 1 or space is pending[0] else f"{space.get('__name__')}.{name}", value)
        for key, (name, space, value) in found.items()
    }


def _namespaces_of(code: Any) -> Iterable[Namespace]:
    """A function knows its module's globals even in a sandbox, where `sys.modules` has another copy."""
    cls = type(code)
    if cls is FunctionType:
        return [getattr(inspect.unwrap(code), "__globals__", code.__globals__)]
    if cls is partial or cls is MethodType:
        return _namespaces_of(code.func if cls is partial else code.__func__)
    if not issubclass(cls, type):
        return [_namespace(code)] if issubclass(cls, ModuleType) else []
    spaces = []
    for owner in code.__mro__[:-1]:
        own = [one.__globals__ for one in vars(owner).values() if type(one) is FunctionType]
        own = [space for space in own if space.get("__name__") == owner.__module__]
        spaces.append(own[0] if own else _namespace(sys.modules.get(owner.__module__)))
    return spaces


def _namespace(module: object) -> Namespace:
    # Asking a lazy module for an attribute would load it.
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _sentinels(space: Namespace) -> Iterator[tuple[str, object]]:
    members = list(space.items())
    yield from ((name, value) for name, value in members if type(value) is object)
    for outer, cls in members:
        if issubclass(type(cls), type):
            yield from ((f"{outer}.{name}", one) for name, one in vars(cls).items() if type(one) is object)
