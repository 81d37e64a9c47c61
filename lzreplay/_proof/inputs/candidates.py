"""Find values that the user's code may compare an environment variable with.

They are only tried. A finding comes from what a replay does with one.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from itertools import islice
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from lzreplay._base.user_code import is_user_class, is_user_module, user_modules
from lzreplay._fingerprint.event import ReplayEvent
from lzreplay._proof.peeking import stored_attributes
from lzreplay._proof.reads import user_frames

_CHARACTERS = 40
_NEAREST = 5
_MEMBERS = 8
_DEPTH = 3
_FROM_THE_EVENT = 4


def texts_near(frame: FrameType, name: str) -> Iterator[str]:
    """Nearest first: the reading function's, the event's, its callers', and their objects' methods'."""
    frames = list(user_frames(frame))
    functions = [(one.f_code, one.f_globals) for one in frames]
    classes = [vars(cls) for one in frames for cls in type(one.f_locals.get("self")).__mro__]
    methods = (value for entries in classes for value in entries.values() if type(value) is FunctionType)
    functions += [(one.__code__, one.__globals__) for one in methods if is_user_module(one.__module__)]
    for function, module in functions:
        own = list(_texts(function.co_consts, ()))
        after_name = own.index(name) if name in own else 0
        yield from own[after_name : after_name + _NEAREST]
        names = function.co_names
        named = [entries[key] for entries in (module, *classes) for key in names if key in entries]
        # A module's top level has only got as far as the line that reads.
        yield from _texts(reversed(named) if function.co_name == "<module>" else named, names)
        yield from (*own[after_name + _NEAREST :], *reversed(own[:after_name]))
        if function is frame.f_code:
            yield from texts_in_events(frame)


def texts_beside(value: str) -> Iterator[str]:
    """Those of the user's functions that name a global, or an attribute of one, that holds this value."""
    modules = [vars(module) for module in user_modules().values()]
    members = [one for module in modules for one in module.values()]
    own = [one for one in members if is_user_class(one if issubclass(type(one), type) else type(one))]
    spaces = [
        *modules,
        *(vars(one) if issubclass(type(one), type) else stored_attributes(one) for one in own),
    ]
    entries = [entry for space in spaces for entry in space.items()]
    holders = {name for name, held in entries if issubclass(type(held), str) and str.__eq__(held, value)}
    for _, function in entries:
        if type(function) is FunctionType and not holders.isdisjoint(function.__code__.co_names):
            names = function.__code__.co_names
            named = [function.__globals__.get(name) for name in names if name not in holders]
            yield from _texts([*function.__code__.co_consts, *named], names)


def texts_in_events(frame: FrameType) -> list[str]:
    values = (value for one in user_frames(frame) for value in one.f_locals.values())
    payloads = [value.payload for value in values if type(value) is ReplayEvent]
    return list(islice(_texts(payloads, ()), _FROM_THE_EVENT))


def listening_text(value: str, heard: Callable[[FrameType, Iterable[object] | None], None]) -> str:
    """A text that tells what it is compared with, or passes None where it is looked up in a table."""

    def comparing(method: Callable[..., bool]) -> Callable[..., bool]:
        def compare(self: str, other: object, *more: int) -> bool:
            heard(sys._getframe(1), other if type(other) is tuple else [other])
            return method(self, other, *more)

        return compare

    def tidying(method: Callable[..., str]) -> Callable[..., str]:
        return lambda self, *arguments: kind(method(self, *arguments))

    def look_up(self: str) -> int:
        heard(sys._getframe(1), None)
        return str.__hash__(self)

    comparisons = ("__eq__", "__ne__", "__contains__", "startswith", "endswith")
    methods: dict[str, object] = {name: comparing(getattr(str, name)) for name in comparisons}
    methods |= {
        name: tidying(getattr(str, name)) for name in ("lower", "upper", "casefold", "strip", "__str__")
    }
    methods["split"] = lambda self, *arguments, **named: list(map(kind, str.split(self, *arguments, **named)))
    kind: type[str] = type("str", (str,), {**methods, "__hash__": look_up})
    return kind(value)


def _texts(values: Iterable[object], names: tuple[str, ...], depth: int = _DEPTH) -> Iterator[str]:
    for value in values:
        if type(value) is str:
            if len(value) <= _CHARACTERS and " " not in value:
                yield value
        elif depth:
            yield from _texts(islice(_parts(value, names), _MEMBERS), names, depth - 1)


def _parts(value: Any, names: tuple[str, ...]) -> Iterable[object]:
    kind = type(value)
    if kind in (set, frozenset):
        return sorted(member for member in value if type(member) is str)
    if kind is dict:
        # A table is looked up by its keys, and a payload holds its data in its values.
        return list(islice(value if names else value.values(), _MEMBERS))
    if kind in (tuple, list) or issubclass(kind, type(Enum)):
        return list(islice(value, _MEMBERS))
    if kind is CodeType:
        return list(value.co_consts)
    if issubclass(kind, Enum):
        return [vars(value)["_value_"]]
    if issubclass(kind, type | ModuleType):
        entries = vars(value)
        if is_user_module(entries.get("__module__", entries.get("__name__"))):
            return [entries[key] for key in names if key in entries]
    return ()
