"""An aggregate's state as labelled values: what they leave out, and where two states differ."""

import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import cache, cached_property
from typing import Any, Self, cast

from lzreplay import ReplayDivergence, ReplayEncodingError
from lzreplay.adapter import Cells, Encoder, Run, class_name, is_class_variable
from lzreplay_adapters.aggregates.library import PENDING_EVENTS

CLASS = "__class__"
# Each can do more than the type that it is encoded like.
_ABLER_TYPES = frozenset({defaultdict, set, bytearray})
_COLLECTIONS = (list, tuple, set, frozenset, deque)
# Pairs of labels that held one object, and now hold a copy each.
Parted = list[tuple[str, str]]
_LIBRARIES = ("eventsourcing", "pydantic", "msgspec", "abc", "builtins")


def cells_of(aggregate: object, encoder: Encoder, *, is_subject: bool = True) -> dict[str, object]:
    """Its attributes and its class. Having been discarded by an event is a state too."""
    if aggregate is None:
        return {CLASS: None}
    is_dict = type(aggregate) is dict and all(type(key) is str for key in aggregate)
    cells = dict(cast(Any, aggregate)) if is_dict else encoder.attributes(aggregate)
    if is_subject:
        encoder.cells_from(aggregate, cells)
    cells.pop(PENDING_EVENTS, None)
    cells[CLASS] = type(aggregate)
    return cells


class AggregateState:
    """An aggregate's cells at a version. They are encoded at once, since later code may change them."""

    def __init__(self, aggregate: object, seq: int, encoder: Encoder, keep: Callable[[Cells], Cells]) -> None:
        """`keep` takes out what the user ignores."""
        self.aggregate, self._seq, self._encoder, self._keep = aggregate, seq, encoder, keep
        self.cells, self._encoded = encoder.aside(self._read)
        self._traits: Traits | None = None

    def _read(self) -> tuple[Cells, dict[str, bytes]]:
        kept = self._keep(cells := cells_of(self.aggregate, self._encoder))
        encoded: dict[str, bytes] = {}
        try:
            encoded.update(zip(kept, map(self._encoder.encode, kept.values()), strict=True))
        except ReplayEncodingError as error:
            error.label, error.seq = list(kept)[len(encoded)], self._seq
            raise
        return cells if kept is cells else {label: cells[label] for label in kept}, encoded

    def unlike(self, other: Self) -> list[str]:
        """The labels that differ."""
        ours, theirs = self._encoded, other._encoded
        if ours == theirs:
            return []
        return [label for label in theirs | ours if ours.get(label) != theirs.get(label)]

    def differences(self, actual: Self, place: ReplayDivergence) -> list[ReplayDivergence]:
        return [
            replace(place, label=label).with_values(self._encoded.get(label), actual._encoded.get(label))
            for label in self.unlike(actual)
        ]

    def traits(self) -> "Traits":
        """As they were when first asked for."""
        if not self._traits:
            self._traits = Traits(self.aggregate, self.cells, self._encoder)
            # Reading the cells has listed any machinery among them.
            if self._encoder.standpoint.left_out:
                self._traits.machinery = self._machinery()
        return self._traits

    def _machinery(self) -> dict[str, str]:
        encoder = self._encoder
        held = cells_of(self.aggregate, encoder, is_subject=False).items()
        names = {
            label: class_name(type(value)).lstrip("_") for label, value in held if encoder.is_machinery(value)
        }
        return {label: names[label] for label in self._keep(names)} if names else {}


class Traits:
    """What a snapshot can lose although every value comes back equal.

    The encoding counts a `defaultdict` as a `dict`, and an object that is held twice as two copies.
    It leaves out a lock or a logger. The next event may still rely on any of these.
    """

    def __init__(self, aggregate: object, cells: Cells, encoder: Encoder) -> None:
        self.found: list[tuple[str, type | str]] = []
        self.machinery: dict[str, str] = {}
        self._encoder = encoder
        # By id. The object is kept, so that its id is not used again.
        self._holders: dict[int, tuple[str, object]] = {}
        # A reference back to the aggregate leads only to the other cells.
        self._frozen_on_the_way = {id(aggregate)}
        for label, value in cells.items():
            if _nature(type(value)):
                self._visit(label, value)

    def lost_in(
        self, loaded: AggregateState, place: ReplayDivergence, snapshot: str, advice: str
    ) -> tuple[list[ReplayDivergence], Parted]:
        """`advice` is for a value that comes back as another type."""
        remedy = "make it again when the snapshot is loaded, or keep it on the class"
        faults = [
            replace(
                place,
                label=label,
                title=f"the {name} in {label} does not come back from {snapshot}",
                detail=remedy,
            )
            for label, name in self.machinery.items()
            if not self._encoder.is_machinery(_member(loaded.aggregate, label))
        ]
        if not self.found:
            return faults, []
        named = {part for trait in self.found for part in trait}
        cells = {label: value for label, value in loaded.cells.items() if label in named}
        if (found := Traits(loaded.aggregate, cells, self._encoder).found) == self.found:
            return faults, []
        lost = Counter(self.found) - Counter(found)
        types = {label: what.__name__ for label, what in lost if isinstance(what, type)}
        title = "the {} in {} comes back from {} as another type".format
        faults += [
            replace(place, label=label, title=title(types[label], label, snapshot), detail=advice)
            for label in types
        ]
        return faults, [(label, what) for label, what in lost if isinstance(what, str)]

    def _visit(self, label: str, root: Any) -> None:
        pending = [(root, False)]
        while pending:
            value, is_done = pending.pop()
            cls, key = type(value), id(value)
            if is_done:
                self._frozen_on_the_way.discard(key)
            elif key in self._holders:
                first, second = sorted((self._holders[key][0], label))
                self.found.append((first, second))
            elif key not in self._frozen_on_the_way:
                is_mutable, members = _nature(cls)
                if cls in _ABLER_TYPES and getattr(value, "default_factory", True):
                    self.found.append((label, cls))
                if is_mutable:
                    self._holders[key] = label, value
                else:
                    self._frozen_on_the_way.add(key)
                    pending.append((value, True))
                pending += [(one, False) for one in members(value, self._encoder) if _nature(type(one))]


def _member(aggregate: object, label: str) -> object:
    """As its commands would read it, since the class may make it on demand."""
    with suppress(Exception):
        return aggregate[label] if type(aggregate) is dict else getattr(aggregate, label)
    return None


def _find_nature(cls: Any) -> Any:
    """Whether an instance can change, and a function that lists its members. None for a plain value."""
    is_unhashable = cls.__hash__ is None
    if issubclass(cls, Mapping):
        return True, lambda value, _: value.values()
    if issubclass(cls, _COLLECTIONS):
        return is_unhashable, lambda value, _: value
    if cls.__module__.partition(".")[0] in sys.stdlib_module_names or issubclass(cls, (Enum, type)):
        return (True, _attributes) if is_unhashable else None
    return is_unhashable or cls.__setattr__ is object.__setattr__, _attributes


_nature: Callable[[Any], Any] = cache(_find_nature)


def _attributes(value: object, encoder: Encoder) -> Iterable[object]:
    try:
        return encoder.attributes(value).values()
    except ReplayEncodingError:
        return ()


def class_attributes(cls: type, kinds: Any = object) -> dict[str, object]:
    """Those of these `kinds` that stand in for an instance's own, and so not a `ClassVar`."""
    members = {name: value for owner in reversed(cls.__mro__) for name, value in vars(owner).items()}
    names = (name for name, value in members.items() if name[:2] != "__" and isinstance(value, kinds))
    return {name: members[name] for name in names if not is_class_variable(cls, name)}


def unobserved_members(aggregate: object, run: Run, *, is_subject: bool = True) -> list[str]:
    """Its public properties, and the class attributes that stand in for attributes of its own."""
    cls: Any = type(aggregate)
    if not (names := _members(cls)):
        return []
    own, reads_properties = run.encoder.attributes(aggregate), is_subject and run.wants("final_properties")
    return [
        f"{class_name(cls)}.{name}"
        for name, is_property in names.items()
        if not (name in own or run.ignores(name) or run.observes(name) or (is_property and reads_properties))
    ]


@cache
def _members(cls: type) -> dict[str, bool]:
    """The public class attributes and properties that count as state, and whether each is a property."""
    bases = [base for base in cls.__mro__ if base.__module__.partition(".")[0] in _LIBRARIES]
    taken = {"class_version", "follow_topics", *(name for base in bases for name in vars(base))}
    members = {}
    for name, value in class_attributes(cls).items():
        is_property = isinstance(value, property | cached_property)
        is_state = is_property or not (callable(value) or hasattr(value, "__get__"))
        if is_state and name not in taken and not name.startswith("_") and not name.isupper():
            members[name] = is_property
    return members
