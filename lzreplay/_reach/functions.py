"""Say where a function of the user's stands, in a form that is the same in every process."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, singledispatchmethod
from types import CodeType, FunctionType, MethodType
from typing import Any

from lzreplay._base.user_code import format_location, is_user_file


@dataclass(frozen=True, order=True, slots=True)
class ReplayFunction:
    """`file` is as a trace spells it. `first_line` is that of its first decorator, or else of its `def`."""

    file: str
    first_line: int
    last_line: int
    name: str
    location: str = field(compare=False)

    def __str__(self) -> str:
        return f"{self.location} {self.name}"


def placed(given: object) -> ReplayFunction | None:
    """None for what is no function of the user's."""
    if not (function := plain_function(given)) or not is_user_file((code := function.__code__).co_filename):
        return None
    file, first = code.co_filename, code.co_firstlineno
    last = max((end or 0 for one in codes_in(code) for _, end, _, _ in one.co_positions()), default=first)
    name = code.co_qualname.rpartition("<locals>.")[2]
    return ReplayFunction(file, first, max(first, last), name, format_location(file, first))


def plain_function(given: object) -> FunctionType | None:
    """The function inside a method, a property, a partial or a decorator."""
    layers: dict[int, object] = {}
    while given is not None and id(given) not in layers:
        layers[id(given)], given = given, _inside(given)
    return next((one for one in reversed(layers.values()) if type(one) is FunctionType), None)


def _inside(given: Any) -> object:
    kind = type(given)  # `isinstance` would wake a lazy object.
    if kind in (MethodType, classmethod, staticmethod):
        return given.__func__
    if kind is property:
        return given.fget
    if kind is partial or issubclass(kind, singledispatchmethod):
        return given.func
    if (
        wrapped := inspect.getattr_static(given, "__wrapped__", None)
    ) is not None or kind is not FunctionType:
        return wrapped
    # A decorator without `functools.wraps` leaves the function only in its wrapper's closure.
    held = [one for one in closure_of(given) if type(one) is FunctionType and one is not given]
    if len(held) != 1:
        return None
    return (
        None if "<locals>" in held[0].__qualname__ and is_user_file(given.__code__.co_filename) else held[0]
    )


def closure_of(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not filled yet.
            yield cell.cell_contents


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of each function, class and comprehension within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)
