"""How version 1 of the scheme judged cached properties. Its fingerprints verify only under this.

A function that never looks at `self` derives nothing from the object. What it returned is state
from the moment that it differs from what it would return again.
"""

from collections import deque
from collections.abc import Callable
from dis import get_instructions
from inspect import getattr_static
from types import FunctionType
from typing import Any

from lzreplay._encoding.rules.cached_properties import cached_property_names
from lzreplay._encoding.wire import messagepack as frames
from lzreplay.errors import ReplayEncodingError

COLLECTIONS = (list, dict, set, deque, bytearray)

_being_tried: set[int] = set()

IsState = Callable[[Any], bool]


def cached_properties(cls: type) -> dict[str, IsState | None]:
    """For each name, the test of whether a value counts, or None if none ever does."""
    return {
        name: _test_for(getattr(getattr_static(cls, name), "func", None))
        for name in cached_property_names(cls)
    }


def _test_for(function: object) -> IsState | None:
    if not isinstance(function, FunctionType) or _uses_self(function):
        return None
    if function.__code__.co_names or function.__closure__:
        return _holds_something
    # It names nothing, so it only builds a literal, and calling it is harmless.
    try:
        initial = function(None)
    except Exception:
        return _holds_something
    encoded = _encoded(initial)
    return lambda value: type(value) is not type(initial) or value != initial or _encoded(value) != encoded


def _uses_self(function: FunctionType) -> bool:
    code = function.__code__
    if code.co_argcount != 1 or "__class__" in code.co_freevars or {"locals", "vars"} & set(code.co_names):
        return True
    own = code.co_varnames[0]
    # Newer interpreters load two variables with one instruction.
    loaded = (step.argval for step in get_instructions(code) if "FAST" in step.opname)
    return own in code.co_cellvars or any(
        own in (names if type(names) is tuple else [names]) for names in loaded
    )


def _holds_something(value: Any) -> bool:
    """What has no encoding is taken for a resource, such as a client or a logger."""
    if isinstance(value, COLLECTIONS):
        return bool(value)
    # A value that leads back to its owner is asked about again, and then turns out to be a cycle.
    if id(value) in _being_tried:
        return True
    _being_tried.add(id(value))
    try:
        return _encoded(value) is not None
    finally:
        _being_tried.discard(id(value))


def _encoded(value: object) -> bytes | None:
    from lzreplay._encoding.rules.definition import write
    from lzreplay._encoding.rules.rulebook import RULEBOOKS
    from lzreplay._encoding.rules.standpoint import NoStandpoint

    try:
        return write(value, frames, rules=RULEBOOKS[1], standpoint=NoStandpoint())
    except ReplayEncodingError:
        return None
