"""A set whose order the tape decides.

Python orders a set of plain objects by their addresses, which differ from run to run. This one goes
by when each member was added, shuffled by the run's `scheduler.set_order` decision.
"""

import copy
import itertools
import operator
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import ExitStack
from types import GenericAlias
from typing import Any, Self

from lzreplay._interception.in_place import demote
from lzreplay.sim._scheduling.refusals import simulated_loop


def stand_in_class(
    real: type, ours: type, construct: Callable[..., Any], alias: type[GenericAlias] = GenericAlias
) -> type:
    """A class to put under the name of `real`, so that a call makes an instance of `ours`.

    It is `real` to `isinstance`, `==`, subscripts and subclasses. Only `is` can tell them apart.
    """

    # From ABCMeta, so that a class may have both this and an abstract class as bases.
    class StandIn(ABCMeta):
        def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **options: Any) -> Any:
            real_bases = tuple(real if isinstance(base, StandIn) else base for base in bases)
            return type(name, real_bases, body, **options)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return issubclass(subclass, real)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real or other is ours

        def __hash__(cls) -> int:
            return hash(real)

        def __getitem__(cls, parameters: Any) -> GenericAlias:
            return alias(real, parameters)

    body = {"__module__": real.__module__, "__slots__": ()}
    return ABCMeta.__new__(StandIn, real.__name__, (real,), body)


_HASHED_BY_VALUE = (str, int, float, bytes)
_LARGEST_SHUFFLED_POP = 64


def _is_hashed_by_value(member: object) -> bool:
    if isinstance(member, tuple):
        return all(map(_is_hashed_by_value, member))
    return isinstance(member, _HASHED_BY_VALUE)


class _EqualToSet(type):
    """Serializers such as PyYAML look a value's exact type up in a table."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is set or other is SET

    def __hash__(cls) -> int:
        return hash(set)


class TapedSet(set[Any], metaclass=_EqualToSet):
    """If its first members are numbers or text, it becomes a plain set, on whose order programs rely."""

    __slots__ = ("_next_serial", "_serials")

    def __init__(self, members: Iterable[Any] = (), /) -> None:
        self._serials: dict[Any, int] = {}
        # Each set starts elsewhere, or one that is filled from another would undo part of its shuffle.
        self._next_serial = itertools.count(getattr(simulated_loop(), "step_order", 0))
        self.update(members)

    def __iter__(self) -> Iterator[Any]:
        if len(self) < 2:
            return super().__iter__()
        serials, shuffle = self._serials, getattr(simulated_loop(), "set_order", None)
        rank = shuffle(sys._getframe().f_back) if shuffle else int
        return self._while_unchanged(sorted(super().__iter__(), key=lambda m: rank(serials.get(m, 0))))

    def _while_unchanged(self, members: list[Any]) -> Iterator[Any]:
        for member in members:
            yield member
            if len(self) != len(members):
                raise RuntimeError("Set changed size during iteration")

    def add(self, member: Any, /) -> None:
        super().add(member)
        self._number([[member]])

    def remove(self, member: Any, /) -> None:
        super().remove(member)
        self._serials.pop(frozenset(member) if isinstance(member, set) else member, None)

    def discard(self, member: Any, /) -> None:
        if member in self:
            self.remove(member)

    def pop(self) -> Any:
        """A large set gives its oldest member, since sorting at each call would take too long."""
        oldest = next(iter(self._serials), None)
        if oldest not in self:
            member = super().pop()
        else:
            super().remove(member := next(iter(self)) if len(self) <= _LARGEST_SHUFFLED_POP else oldest)
        self._serials.pop(member, None)
        return member

    def copy(self) -> Self:
        return self._like(set.copy(self), ())

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (list(self),)

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"

    def _like(self, members: set[Any], sources: Iterable[Iterable[Any]]) -> Self:
        result = type(self)()
        set.update(result, members)
        result._number([self._serials, *sources])
        return result

    def _number(self, sources: Iterable[Iterable[Any]]) -> None:
        if self and not self._serials and all(map(_is_hashed_by_value, set.__iter__(self))):
            del self._serials, self._next_serial
            demote(self, set)
            return
        for member in itertools.chain(*sources):
            if member in self:
                self._serials.setdefault(member, next(self._next_serial))


def _reusable(others: Iterable[Any]) -> list[Any]:
    return [list(other) if isinstance(other, Iterator) else other for other in others]


def _changing(name: str) -> Callable[..., Any]:
    def change(self: TapedSet, *others: Any) -> Any:
        sources = _reusable(others)
        if (result := getattr(set, name)(self, *sources)) is not NotImplemented:
            if name not in ("update", "__ior__"):
                self._serials = {member: n for member, n in self._serials.items() if member in self}
            self._number(sources)
        return result

    return change


def _combining(name: str) -> Callable[..., Any]:
    def combine(self: TapedSet, *others: Any) -> Any:
        sources = _reusable(others)
        result = getattr(set, name)(self, *sources)
        return self._like(result, sources) if isinstance(result, set) else result

    return combine


for _name in ("union", "intersection", "difference", "symmetric_difference"):
    setattr(TapedSet, _name, _combining(_name))
for _name in ("clear", "update", "intersection_update", "difference_update", "symmetric_difference_update"):
    setattr(TapedSet, _name, _changing(_name))
for _name in ("or", "and", "sub", "xor"):
    setattr(TapedSet, f"__{_name}__", _combining(f"__{_name}__"))
    setattr(TapedSet, f"__r{_name}__", _combining(f"__r{_name}__"))
    setattr(TapedSet, f"__i{_name}__", _changing(f"__i{_name}__"))


def _unless_demoted(name: str) -> Callable[..., Any]:
    """A method may have been taken while its set was empty, as in `add = seen.add`."""
    taped, plain = getattr(TapedSet, name), getattr(set, name)
    return lambda self, *arguments: (plain if type(self) is set else taped)(self, *arguments)


for _name in [name for name in vars(TapedSet) if not name.startswith("_")]:
    setattr(TapedSet, _name, _unless_demoted(_name))


def copy_sets_in_order(stack: ExitStack) -> None:
    """Before Python 3.14, `copy.copy` has such a table too, and its entry would make a plain set."""
    if copiers := vars(copy).get("_copy_dispatch"):
        stack.callback(copiers.__setitem__, set, copiers[set])
        copiers[set] = operator.methodcaller("copy")


def _new_set(members: Iterable[Any] = (), /) -> Set[Any]:
    return set(members) if simulated_loop() is None else TapedSet(members)


class _SetOf(GenericAlias):
    """`set[Job]`, which annotations read as the real thing, and which code also calls."""

    def __call__(self, members: Iterable[Any] = (), /) -> Set[Any]:
        return _new_set(members)


SET = stand_in_class(set, TapedSet, _new_set, _SetOf)
