"""Random values, and random edits of them in place."""

import collections
import dataclasses
import enum
import functools
import logging
import random
import threading
import types
import weakref
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

import attrs
import msgspec
import numpy
import pydantic

from lzreplay._encoding import register_encoder


class Size(enum.StrEnum):
    A = "a"
    B = "b"


class Bag:
    def set_a(self, value):
        """Called so often that the interpreter specializes the store."""
        self.a = value


class OtherBag(Bag):
    @functools.cached_property
    def b(self):
        return []


class Slots:
    __slots__ = ("a", "b")


class OtherSlots:
    __slots__ = ("a", "b")


class SlotsAndDict(Slots):
    pass


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: Any
    b: Any


@attrs.define
class Defined:
    a: Any
    b: Any


@attrs.define
class Caching:
    a: Any

    @functools.cached_property
    def b(self):
        return 0


class Untraced(msgspec.Struct, gc=False):
    a: Any
    b: Any


class Model(pydantic.BaseModel):
    a: Any


class OpenModel(pydantic.BaseModel, extra="allow"):
    a: Any
    _b: Any = None


class Stack(list):
    pass


class Tags(set):
    pass


class Opaque:
    def __init__(self, inner):
        self.inner = inner


class Meddler:
    """Edits other values when it is read, and when it is freed."""

    def __init__(self, editor):
        self.editor = editor

    def __del__(self):
        self.editor.meddle()


register_encoder(Opaque, lambda opaque: opaque.inner)
register_encoder(Meddler, lambda meddler: meddler.editor.meddle())
UNSET, ABSENT = object(), object()
Pair = collections.namedtuple("Pair", "a b")
OTHER_CLASS = {Bag: OtherBag, OtherBag: Bag, Slots: OtherSlots, OtherSlots: Slots}
OBJECTS = (Bag, Slots, OtherSlots, Frozen, Defined, Caching, Untraced, types.SimpleNamespace)

# Many of these are equal to one another, which is what a careless shortcut would miss.
PLAIN_LEAVES = [0, 1, 1.0, True, False, 0.0, -0.0, None, "a", "b", b"a", "", 1000, "x" * 90, "é" * 350]
LEAVES = [
    *PLAIN_LEAVES,
    *(float("nan"), 2**70, "\udc80", "y" * 2100, Size.A, Size.B, Decimal("1"), Decimal("1.0"), UUID(int=1)),
    *(datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 1, 1, tzinfo=timezone(timedelta(hours=1)))),
    *(date(2030, 1, 1), 2**63, -40, Bag, (), (1,), (1.0,), frozenset({1})),
]


class Editor:
    """A value's `room` is how deep it may nest. A member has less, so only `link` makes a cycle."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choose, self.below = self.random.choice, self.random.randrange
        self.plain, self.odd_keys = self.chance(0.3), self.choose([0, 0, 0.1, 0.5])
        self.meddles, self.meddlings_left = self.chance(0.2), 0
        self.mutable = []
        # How many more values may be references to anything at all, and the subjects that they may be to.
        self.links_left, self.subjects = self.choose([0, 0, 3, 6]), []

    def chance(self, probability):
        return self.random.random() < probability

    def leaf(self):
        if self.chance(0.2):
            # A new float tends to get the address of the last one that was freed.
            return self.below(3) + 0.5
        if self.chance(0.02):
            # About the size from which a leaf, or the container that holds it, is hashed.
            return "z" * self.below(2000, 2050)
        return self.choose(PLAIN_LEAVES if self.plain else LEAVES)

    def key(self):
        if not self.chance(self.odd_keys):
            return f"k{self.below(self.choose([3, 9000]))}"
        if self.odd_keys < 0.5 and self.chance(0.3):
            return self.keep(Bag(), 1)
        return self.choose([self.leaf, lambda: UUID(int=self.below(99)), lambda: float("nan")])()

    def keep(self, value, room):
        self.mutable.append((value, room))
        return value

    def value(self, room):
        if self.meddles and self.chance(0.05):
            return Meddler(self)
        if self.subjects and self.links_left and self.chance(0.2):
            return self.link()
        if room == 0 or self.chance(0.4):
            return self.leaf()
        if self.mutable and self.chance(0.1):
            shared, its_room = self.choose(self.mutable)
            return shared if its_room <= room else None
        if self.plain or self.chance(0.5):
            return self.container(room, self.below(4))
        return self.record(room)

    def link(self):
        self.links_left -= 1
        subject = self.choose(self.subjects)
        target = self.choose([subject, subject.main, self.choose(self.mutable)[0]])
        if self.chance(0.2):
            return self.choose([UNSET, ABSENT, threading.Lock(), logging.getLogger("fuzzing")])
        if isinstance(target, Bag):
            return self.choose([target, target, weakref.ref(target), target.set_a, frozenset([target])])
        return target

    def container(self, room, size):
        members = [self.value(room - 1) for _ in range(size)]
        entries = {self.key(): member for member in members}
        makers = [lambda: members, lambda: entries, lambda: entries, lambda: set(entries)]
        if not self.plain and self.chance(0.5):
            makers = [
                lambda: collections.deque(members),
                lambda: collections.OrderedDict(entries),
                lambda: collections.defaultdict(list, entries),
                lambda: collections.Counter(entries),
                lambda: Stack(members),
                lambda: Tags(entries),
                lambda: tuple(members),
                lambda: frozenset(entries),
                lambda: Frozen(self.keep(members, room), self.keep(entries, room)),
                lambda: types.MappingProxyType(self.keep(entries, room)),
                lambda: Opaque(self.keep(members, room)),
            ]
        return self.keep(self.choose(makers)(), room)

    def record(self, room):
        a, b = self.value(room - 1), self.value(room - 1)
        cls = self.choose([Bag, Bag, Bag, Slots, SlotsAndDict, types.SimpleNamespace, None, None, None])
        if cls:
            made = cls()
            made.a, made.b = a, b
            return self.keep(made, room)
        makers = [
            lambda: self.choose([Frozen, Defined, Untraced, Pair])(a, b),
            lambda: self.choose([Model, OpenModel, Caching])(a=a),
            lambda: self.choose([Bag, bytearray, lambda: numpy.zeros(2)])(),
        ]
        return self.keep(self.choose(makers)(), room)

    def meddle(self):
        if self.meddlings_left:
            self.meddlings_left -= 1
            self.edit(*self.choose(self.mutable))

    def edit(self, target, room):
        if isinstance(target, Stack | Tags | collections.Counter | collections.OrderedDict) and self.chance(
            0.2
        ):
            target.a = self.value(room - 1)
        elif isinstance(target, list | collections.deque):
            self.edit_sequence(target, room - 1)
        elif isinstance(target, dict):
            self.edit_mapping(target, room - 1)
        elif isinstance(target, set):
            self.edit_set(target)
        elif isinstance(target, bytearray):
            target.append(1)
        elif isinstance(target, numpy.ndarray):
            target[0] += 1
        elif isinstance(target, pydantic.BaseModel):
            names = ["a", "_b", "extra", "more"] if type(target) is OpenModel else ["a"]
            setattr(target, self.choose(names), self.value(room - 1))
        elif isinstance(target, OBJECTS):
            self.edit_object(target, room - 1)

    def edit_sequence(self, target, room):
        roll, at = self.below(16), self.below(len(target) or 1)
        if roll < 4 or not target:
            target.append(self.value(room))
        elif roll < 7:
            target[at] = self.value(room)
        elif roll == 7:
            target[at] = None
            target[at] = self.leaf()
        elif roll == 8:
            target.insert(at, target[at - 1])
        elif roll == 9:
            del target[at]
        elif roll == 10:
            target.pop()
        elif roll == 11:
            target.reverse()
        elif roll == 12:
            target[at], target[0] = target[0], target[at]
        elif roll == 13:
            del target[0]
            target.append(self.leaf())
        elif roll == 14:
            for _ in range(len(target) // 3):
                target.pop()
        elif type(target) is list:
            target.extend([self.leaf()] * self.below(len(target) // 2 + 1))
        elif type(target) is collections.deque:
            target.__init__(list(target), self.choose([None, 10**6]))

    def edit_mapping(self, target, room):
        roll, old = self.below(16), self.choose([*target] or [None])
        if type(old) is str and self.chance(0.5):
            old = old.encode("utf-8", "surrogatepass").decode("utf-8", "surrogatepass")
        if roll < 3 or not target:
            target[self.key()] = self.value(room)
        elif roll < 7:
            target[old] = self.value(room)
        elif roll == 7:
            del target[old]
        elif roll == 8:
            target.popitem()
        elif roll == 9:
            target.setdefault(self.key(), self.value(room))
        elif roll < 12:
            target[self.choose([old, self.key()])] = target.pop(old)
        elif roll == 12:
            target[passing := self.choose([self.key, object])()] = object()
            del target[passing]
        elif roll == 13 and type(target) is collections.OrderedDict:
            target.move_to_end(old)
        elif roll == 13:
            self.refill(target, self.random.sample(list(target.items()), len(target) * 4 // 5))
        elif roll == 14:
            self.refill(target, list(zip(reversed(target), target.values(), strict=True)))
        elif type(target) is dict:
            target |= {self.key(): self.leaf() for _ in range(self.below(len(target) // 4 + 2))}

    def refill(self, target, pairs):
        target.clear()
        if type(target) is dict:
            target.update(dict(pairs))
        else:
            for key, value in pairs:
                target[key] = value

    def edit_set(self, target):
        roll = self.below(8)
        if roll < 3 or not target:
            target.add(self.key())
        elif roll < 5:
            target.discard(self.choose([*target]))
        elif roll == 5:
            target.pop()
        elif roll == 6:
            target ^= {self.key() for _ in range(len(target) // 4 + 1)}
        else:
            members = list(target)[1:]
            target.clear()
            target.update(members)

    def edit_object(self, target, room):
        roll, name, value = self.below(10), self.choose("ab"), self.value(room)
        has_dict = isinstance(target, Bag | SlotsAndDict | Frozen)
        if isinstance(target, Untraced):
            setattr(target, name, value)
        elif roll == 0 and type(target) in OTHER_CLASS:
            target.__class__ = OTHER_CLASS[type(target)]
        elif roll == 1 and has_dict:
            attributes = self.choose(
                [{name: value}, {name: value}, collections.defaultdict(None, {name: value})]
            )
            object.__setattr__(target, "__dict__", attributes)
        elif roll == 2 and has_dict:
            vars(target).update({self.choose([name, "c", "__orig_class__", Size.B]): value})
        elif roll == 3 and has_dict:
            self.choose([vars(target).clear, lambda: vars(target).pop(name, None)])()
        elif roll == 4 and not isinstance(target, Caching) and hasattr(target, name):
            moved = getattr(target, name)
            object.__delattr__(target, name)
            object.__setattr__(target, "ab".replace(name, ""), moved)
        elif roll < 8 and isinstance(target, Bag):
            target.set_a(value)
        else:
            object.__setattr__(target, name, value)
