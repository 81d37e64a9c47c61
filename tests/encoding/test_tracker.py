"""The tracker against the plain definition, under random edits in place."""

import collections
import copy
import dataclasses
import enum
import random
import types
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import attrs
import msgpack
import msgspec
import numpy
import pydantic
import pytest

from lzreplay.encoding import (
    Encoder,
    branches,
    cell_digest,
    register_encoder,
    witness,
)
from lzreplay.encoding.definition import defined_bytes
from lzreplay.encoding.watch import Watch
from lzreplay.encoding.writer import Writer
from lzreplay.errors import ReplayEncodingError

KEY = bytes(range(32))


class Size(enum.StrEnum):
    A = "a"
    B = "b"


class Bag:
    pass


class OtherBag:
    pass


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: Any
    b: Any


@attrs.define
class Slotted:
    a: Any
    b: Any


class Untraced(msgspec.Struct, gc=False):
    a: Any
    b: Any


class Model(pydantic.BaseModel, extra="allow"):
    a: Any
    _b: Any = None


class Stack(list):
    pass


class Opaque:
    def __init__(self, inner):
        self.inner = inner


register_encoder(Opaque, lambda opaque: opaque.inner)
Pair = collections.namedtuple("Pair", "a b")
OBJECTS = (Bag, OtherBag, Frozen, Slotted, Untraced, types.SimpleNamespace)

# Many of these are equal to one another, which is what a careless shortcut would miss.
PLAIN_LEAVES = [0, 1, 1.0, True, False, 0.0, -0.0, None, "a", "b", b"a", "", 1000, 1000.0, "x" * 90, b"\x90"]
LEAVES = [
    *PLAIN_LEAVES,
    *(float("nan"), 2**70, "\udc80", "y" * 2100, Size.A, Size.B, Decimal("1"), Decimal("1.0"), UUID(int=1)),
    *(datetime(2030, 1, 1, tzinfo=UTC), (1,), (1.0,), frozenset({1}), msgpack.ExtType(1, b"a")),
]


class Editor:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.plain = seed % 3 == 0
        self.mutable = []

    def leaf(self):
        return self.random.choice(PLAIN_LEAVES if self.plain else LEAVES)

    def key(self):
        roll = self.random.random()
        if self.plain or roll < 0.8:
            return f"k{self.random.randrange(self.random.choice([3, 900]))}"
        return self.keep(Bag()) if roll < 0.85 else self.leaf()

    def keep(self, value):
        self.mutable.append(value)
        return value

    def value(self, depth=2, size=None):
        if size is None and (depth == 0 or self.random.random() < 0.4):
            return self.leaf()
        members = [self.value(depth - 1) for _ in range(size or self.random.randrange(2, 4))]
        entries = {self.key(): member for member in members}
        a, b = members[:2]
        containers = [lambda: members, lambda: entries]
        if not self.plain:
            containers += [
                lambda: set(entries),
                lambda: collections.deque(members),
                lambda: collections.OrderedDict(entries),
                lambda: collections.defaultdict(list, entries),
                lambda: Stack(members),
                lambda: tuple(members),
                lambda: Frozen(self.keep(members), self.keep(entries)),
                lambda: types.MappingProxyType(self.keep(entries)),
                lambda: Opaque(self.keep(members)),
            ]
        if not self.plain and size is None:
            containers += [
                lambda: self.random.choice([Frozen, Slotted, Untraced, Pair])(a, b),
                lambda: types.SimpleNamespace(a=a, b=b),
                lambda: Model(a=a),
                lambda: self.random.choice([Bag, bytearray, lambda: numpy.zeros(2)])(),
            ] * 2
        return self.keep(self.random.choice(containers)())

    def edit(self, target):
        choose = self.random.choice
        if isinstance(target, list | collections.deque):
            self.edit_sequence(target)
        elif isinstance(target, dict):
            self.edit_mapping(target)
        elif isinstance(target, set):
            target.discard(choose([None, *target])) if choose([0, 1]) else target.add(self.key())
        elif isinstance(target, bytearray):
            target.append(1)
        elif isinstance(target, numpy.ndarray):
            target[0] += 1
        elif isinstance(target, Model):
            setattr(target, choose(["a", "_b", "extra", "more"]), self.value(1))
        elif isinstance(target, OBJECTS):
            self.edit_object(target)

    def edit_sequence(self, target):
        roll, at = self.random.randrange(9), self.random.randrange(len(target) or 1)
        if roll < 2 or not target:
            target.append(self.value(1))
        elif roll < 4:
            target[at] = self.value(1)
        elif roll == 4:
            target.insert(at, target[at - 1])
        elif roll == 5:
            del target[at]
        elif roll == 6:
            target.reverse()
        elif roll == 7:
            del target[0]
            target.append(self.leaf())
        else:
            for _ in range(len(target) // 3):
                del target[self.random.randrange(len(target))]

    def edit_mapping(self, target):
        roll, old = self.random.randrange(8), self.random.choice([*target] or [None])
        if roll < 2 or not target:
            target[self.key()] = self.value(1)
        elif roll < 4:
            target[old] = self.value(1)
        elif roll == 4:
            del target[old]
        elif roll == 5:
            target[self.random.choice([old, self.key()])] = target.pop(old)
        elif roll == 6:
            pairs = self.random.sample(list(target.items()), len(target) * 4 // 5)
            target.clear()
            target.update(pairs)
        else:
            pairs = list(zip(reversed(target), target.values(), strict=True))
            target.clear()
            target.update(pairs)

    def edit_object(self, target):
        roll, name = self.random.randrange(5), self.random.choice("ab")
        assign = setattr if isinstance(target, Untraced) else object.__setattr__
        if roll == 0 and type(target) in (Bag, OtherBag):
            target.__class__ = OtherBag if type(target) is Bag else Bag
        elif roll == 1 and type(target) in (Bag, OtherBag):
            target.__dict__ = {name: self.leaf()}
        elif roll == 2 and hasattr(target, name) and not isinstance(target, Untraced):
            moved = getattr(target, name)
            object.__delattr__(target, name)
            assign(target, "ab".replace(name, ""), moved)
        else:
            assign(target, name, self.leaf())


def run(seed, steps=30):
    editor = Editor(seed)
    size = [5, 70, 300, 40][seed % 4]
    cells = {"small": editor.value(), "other": editor.value(), "large": editor.value(1 + (size < 99), size)}
    if seed % 5 == 0:
        cells["large"] = editor.keep({"inner": cells["large"], "n": 1})
    outer = editor.mutable[-4:]
    encoder = Encoder()
    tracker, before = encoder.tracker(KEY), {}
    for step in range(steps):
        copies = editor.plain and seed % 2 and step < steps - 8
        shown = copy.deepcopy(cells) if copies else cells
        now = {label: cell_digest(value, KEY) for label, value in cells.items()}
        expected = {label: now.get(label) for label in now | before if now.get(label) != before.get(label)}
        assert tracker.changes(shown) == expected, f"seed {seed}, step {step}"
        assert encoder.encode(cells.get("small")) == defined_bytes(cells.get("small"))
        before, seen = now, witness(cells["large"])
        editor.plain &= step < steps - 12
        for _ in range(editor.random.randrange(3)):
            editor.edit(editor.random.choice(editor.random.choice([outer, editor.mutable])))
        if witness(cells["large"]) == seen:
            assert cell_digest(cells["large"], KEY) == now["large"]
        if editor.random.random() < 0.2:
            cells["small"] = editor.value()
        elif editor.random.random() < 0.05:
            cells.pop("small", None)


@pytest.mark.parametrize("seed", range(90))
def test_tracker_agrees_with_the_definition(seed, monkeypatch):
    if seed % 7 < 2:
        monkeypatch.setattr(branches, "LARGE_MEMBERS", 2)
    run(seed)


@pytest.mark.parametrize("check", ["changed", "relinked"])
def test_random_edits_catch_a_watch_that_looks_away(check, monkeypatch):
    monkeypatch.setattr(Watch, check, lambda watch: False)
    with pytest.raises(AssertionError):
        for seed in range(90):
            run(seed)


def spy_on_encoding(monkeypatch):
    encoded, other = [], Writer.other
    monkeypatch.setattr(Writer, "other", lambda *given: encoded.append(given[1]) or other(*given))
    return encoded


def changes_after(value, edit):
    tracker = Encoder().tracker(KEY)
    tracker.changes({"cell": value})
    assert tracker.changes({"cell": value}) == {}
    edit(value)
    assert tracker.changes({"cell": value}) == {"cell": cell_digest(value, KEY)}


def test_a_member_that_moves_to_the_next_list_is_a_change():
    changes_after(([Size.A, Size.B], [Size.A]), lambda lists: lists[1].insert(0, lists[0].pop()))


@pytest.mark.parametrize("others", [0, 300])
def test_a_key_that_becomes_an_equal_enum_is_a_change(others):
    mapping = dict.fromkeys([*map(str, range(others)), "a"], UUID(int=1))
    changes_after(mapping, lambda mapping: mapping.update({Size.A: mapping.pop("a")}))


def test_keys_that_swap_equal_values_are_a_change():
    def swap(mapping):
        mapping.clear()
        mapping.update(b=one, a=also_one)

    one, also_one = Decimal("1"), Decimal("1.0")
    changes_after({"a": one, "b": also_one}, swap)


def test_bytes_that_spell_the_last_pack_are_a_change():
    tracker = Encoder().tracker(KEY)
    tracker.changes({"cell": []})
    assert tracker.changes({"cell": b"\x90"}) == {"cell": cell_digest(b"\x90", KEY)}


def test_changes_found_before_a_refusal_are_reported_by_the_next_call():
    tracker = Encoder().tracker(KEY)
    tracker.changes({"n": 1})
    with pytest.raises(ReplayEncodingError, match=r"cannot encode rows\[1\] \(object\)"):
        tracker.changes({"n": 2, "rows": [0, object()]})
    assert tracker.changes({"n": 2}) == {"n": cell_digest(2, KEY)}


def test_a_label_must_be_text():
    with pytest.raises(ReplayEncodingError, match="the label 7"):
        Encoder().tracker(KEY).changes({7: "x"})
    assert [type(label) for label in Encoder().tracker(KEY).changes({Size.A: 1})] == [str]


def test_the_key_changes_every_digest():
    assert cell_digest(1, KEY) != cell_digest(1, bytes(32))


@pytest.mark.parametrize("wrap", [dict, collections.OrderedDict, lambda rows: Frozen(1, rows)])
def test_one_change_among_many_encodes_few_members(wrap, monkeypatch):
    rows = {number: Slotted(number, [Decimal(number)]) for number in range(1000)}
    cells, tracker = {"rows": wrap(rows)}, Encoder().tracker(KEY)
    for number in range(3):
        rows[number].a = None
        tracker.changes(cells)
    encoded = spy_on_encoding(monkeypatch)
    rows[500].b.append(1)
    assert tracker.changes(cells) == {"rows": cell_digest(cells["rows"], KEY)}
    assert [value.a for value in encoded if isinstance(value, Slotted)] == [500]


def rename_attribute(rows):
    rows["a"].other = vars(rows["a"]).pop("tags")


def change_neighbours(rows):
    rows["k1"].tags.append("longer")
    rows["k3"].n = 1.0


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: rows.update(k1=OtherBag()),
        lambda rows: rows.pop("k1"),
        rename_attribute,
        change_neighbours,
        lambda rows: setattr(rows["a"], "n", True),
        lambda rows: setattr(rows["a"], "n", Decimal(1)),
        lambda rows: setattr(rows["a"], "tags", ()),
        lambda rows: setattr(rows["a"], "__class__", OtherBag),
        lambda rows: setattr(rows["a"], "__dict__", {"n": 1.0, "tags": []}),
    ],
)
@pytest.mark.parametrize("show", [dict, lambda rows: list(rows.values())])
def test_a_small_edit_among_many_quiet_records_is_a_change(edit, show):
    rows = {key: Bag() for key in [*(f"k{number}" for number in range(300)), "a"]}
    for row in rows.values():
        row.n, row.tags = 1, []
    tracker = Encoder().tracker(KEY)
    assert [bool(tracker.changes({"rows": show(rows)})) for _ in range(4)] == [True, False, False, False]
    for change in edit, lambda rows: setattr(rows["a"], "later", 1):
        change(rows)
        assert tracker.changes({"rows": show(rows)}) == {"rows": cell_digest(show(rows), KEY)}


def test_a_tuple_that_grows_by_copying_is_not_all_encoded_again(monkeypatch):
    lines, tracker = tuple((number,) for number in range(300)), Encoder().tracker(KEY)
    for count in 298, 299:
        tracker.changes({"lines": lines[:count]})
    encoded = spy_on_encoding(monkeypatch)
    assert tracker.changes({"lines": lines}) == {"lines": cell_digest(lines, KEY)}
    assert [value for value in encoded if type(value) is tuple] == [(299,)]


def test_members_that_observe_copies_are_not_all_encoded_again(monkeypatch):
    rows, tracker = [{"n": number} for number in range(900)], Encoder().tracker(KEY)
    for _ in range(5):
        tracker.changes({"rows": copy.deepcopy(rows)})
    encoded = spy_on_encoding(monkeypatch)
    rows[1]["n"] = True
    assert tracker.changes({"rows": copy.deepcopy(rows)}) == {"rows": cell_digest(rows, KEY)}
    assert encoded == [{"n": True}]
    rows[2]["n"] = Decimal(2)
    assert tracker.changes({"rows": rows}) == {"rows": cell_digest(rows, KEY)}
