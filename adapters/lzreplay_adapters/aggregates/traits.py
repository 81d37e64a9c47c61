"""Find what a snapshot can lose although every value comes back equal.

The encoding counts a `defaultdict` as a `dict`, and an object that is held twice as two copies.
The next event may still rely on either.
"""

import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

from lzreplay import ReplayEncodingError
from lzreplay.adapter import Cells, Encoder

# Each can do more than the type that it is encoded like.
_ABLER_TYPES = frozenset({defaultdict, set, bytearray})
_COLLECTIONS = (list, tuple, set, frozenset, deque)


@dataclass(frozen=True)
class Losses:
    """`types` maps a label to a type that it no longer holds. `parted` pairs labels that shared an object."""

    types: dict[str, str]
    parted: list[tuple[str, str]]


class Traits:
    """Counts of the abler types under each label, and of the mutable objects that are held twice."""

    def __init__(self, cells: Cells, encoder: Encoder) -> None:
        self.found: list[tuple[str, type | str]] = []
        self._encoder = encoder
        # By id. The object is kept, so that its id is not used again.
        self._holders: dict[int, tuple[str, object]] = {}
        self._frozen_on_the_way: set[int] = set()
        for label, value in cells.items():
            if _NATURES[type(value)]:
                self._visit(label, value)

    def lost_in(self, loaded: Cells) -> Losses:
        named = {part for trait in self.found for part in trait}
        kept = Traits({label: loaded[label] for label in loaded if label in named}, self._encoder).found
        lost = () if kept == self.found else Counter(self.found) - Counter(kept)
        return Losses(
            {label: what.__name__ for label, what in lost if isinstance(what, type)},
            [(label, what) for label, what in lost if isinstance(what, str)],
        )

    def _visit(self, label: str, value: Any) -> None:
        cls, key = type(value), id(value)
        is_mutable, members = _NATURES[cls]
        if key in self._holders:
            first, second = sorted((self._holders[key][0], label))
            self.found.append((first, second))
            return
        if key in self._frozen_on_the_way:
            return
        if cls in _ABLER_TYPES and getattr(value, "default_factory", True):
            self.found.append((label, cls))
        if is_mutable:
            self._holders[key] = label, value
        else:
            self._frozen_on_the_way.add(key)
        for member in members(value, self._encoder):
            if _NATURES[type(member)]:
                self._visit(label, member)
        self._frozen_on_the_way.discard(key)


class _Natures(dict[type, Any]):
    """Looked up for every value, which is quicker than a cached call."""

    def __missing__(self, cls: type) -> Any:
        nature = self[cls] = _nature(cls)
        return nature


_NATURES = _Natures()


def _nature(cls: Any) -> tuple[bool, Callable[[Any, Encoder], Iterable[object]]] | None:
    """Whether an instance can change, and how to list its members. None for a plain value."""
    is_unhashable = cls.__hash__ is None
    if issubclass(cls, Mapping):
        return True, lambda value, _: value.values()
    if issubclass(cls, _COLLECTIONS):
        return is_unhashable, lambda value, _: value
    if cls.__module__.partition(".")[0] in sys.stdlib_module_names or issubclass(cls, (Enum, type)):
        return (True, _attributes) if is_unhashable else None
    return is_unhashable or cls.__setattr__ is object.__setattr__, _attributes


def _attributes(value: object, encoder: Encoder) -> Iterable[object]:
    with suppress(ReplayEncodingError):
        return encoder.attributes(value).values()
    return ()
