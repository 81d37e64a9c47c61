"""Attributes, refusals, and what users can teach the encoding."""

import collections
import dataclasses
import decimal
import enum
import functools
import gc
import logging
import threading
import weakref
from datetime import UTC, datetime, timezone
from decimal import Decimal

import attrs
import msgspec
import pydantic
import pytest

from lzreplay._encoding import (
    Encoder,
    attributes,
    canonical_bytes,
    cell_digest,
    register_encoder,
    register_name,
    render,
)
from lzreplay._encoding.rules import registry
from lzreplay._encoding.rules.definition import defined_bytes
from lzreplay.errors import ReplayEncodingError, ReplayUsageError

KEY = bytes(32)


@pytest.fixture(autouse=True)
def forget_registrations(monkeypatch):
    for known in registry.ENCODERS, registry.OLD_NAMES:
        monkeypatch.setattr(known, "_entries", dict(known._entries))
    yield
    for cache in registry.DEPENDENT_CACHES:
        cache.clear()


@dataclasses.dataclass
class Line:
    price: object

    @functools.cached_property
    def twice(self):
        return self.price * 2


class Model(pydantic.BaseModel, extra="allow"):
    n: int = 1
    _seen: int = 2


class Struct(msgspec.Struct):
    n: int = 1


@attrs.define
class Slotted:
    n: int = 1


class Totals(dict):
    pass


def load(source, name="Account"):
    """The class from a fresh run of a module, as a sandbox makes one."""
    namespace = {"__name__": "bank.model", "enum": enum}
    exec(source, namespace)
    return namespace[name]


@pytest.mark.parametrize(
    ("instance", "expected"),
    [
        (Line(1), {"price": 1}),
        (Model(more=3), {"n": 1, "_seen": 2, "more": 3}),
        (Struct(), {"n": 1}),
        (Slotted(), {"n": 1}),
        (collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        (Totals(a=1), {"<contents>": {"a": 1}}),
        ([1], {"<contents>": [1]}),
    ],
)
def test_attributes_are_all_of_the_state(instance, expected):
    assert attributes(instance) == expected


def test_attributes_are_a_copy_without_cached_values():
    line = Line(1)
    assert line.twice == 2
    attributes(line).clear()
    assert attributes(line) == {"price": 1}


class Lazy:
    n = 1
    lines = functools.cached_property(lambda self: [])
    count = functools.cached_property(lambda self: 0)
    totals = functools.cached_property(lambda self: collections.defaultdict(int))
    log = functools.cached_property(lambda self: logging.getLogger("lazy"))
    derived = functools.cached_property(lambda self: [self.n for _ in "ab"])


@pytest.mark.parametrize(
    "edit",
    [
        lambda lazy: lazy.lines.append(1),
        lambda lazy: lazy.totals["a"],
        lambda lazy: setattr(lazy, "count", lazy.count + 1),
        lambda lazy: setattr(lazy, "count", False),
    ],
)
def test_state_that_a_cached_property_makes_counts_once_it_changes(edit):
    lazy, tracker = Lazy(), Encoder().tracker(KEY)
    tracker.changes({"cell": lazy})
    assert [lazy.lines, lazy.count, lazy.totals, lazy.log.name, lazy.derived] == [[], 0, {}, "lazy", [1, 1]]
    assert attributes(lazy) == tracker.changes({"cell": lazy}) == {}
    edit(lazy)
    assert len(attributes(lazy)) == 1
    assert tracker.changes({"cell": lazy}) == {"cell": cell_digest(lazy, KEY)}


def test_a_lazily_made_helper_that_refers_back_is_left_out():
    owner = type("Owner", (), {"helper": functools.cached_property(lambda self: Line(None))})()
    owner.helper.price = owner
    assert attributes(owner) == {}


def test_attributes_refuse_native_state():
    class Subject(threading.local):
        pass

    with pytest.raises(ReplayEncodingError, match="native code"):
        attributes(Subject())
    register_encoder(Subject, lambda subject: {"n": 1})
    assert attributes(Subject()) == {"n": 1}


def test_the_contents_of_a_set_subject_are_followed():
    subject, tracker = type("Seen", (set,), {})(), Encoder().tracker(KEY)
    tracker.changes(attributes(subject))
    subject.add(1)
    assert tracker.changes(attributes(subject)) == {"<contents>": cell_digest({1}, KEY)}


@pytest.mark.parametrize(
    ("value", "path", "type_name", "advice"),
    [
        ([0, Line({"k": (1, iter([]))})], "[1].price['k'][1]", "list_iterator", "Keep its items in a list"),
        ({Decimal(1): threading.Lock()}, "[Decimal('1')]", "lock", "without it"),
        (Totals(log=logging.getLogger("a")), "['log']", "Logger", "without it"),
        ([{object()}], "[0]{...}", "object", "Enum"),
        (Line(lambda: 0), ".price", "function", "functools.partial"),
        (Line(threading.local()), ".price", "_local", "register_encoder(_local, function)"),
    ],
)
def test_a_refusal_names_the_place_the_type_and_the_fix(value, path, type_name, advice):
    with pytest.raises(ReplayEncodingError) as caught:
        Encoder().tracker(KEY).changes({"cell": value})
    assert (caught.value.label, caught.value.path, caught.value.type_name) == ("cell", path, type_name)
    assert advice in caught.value.fix
    assert "ignore" not in caught.value.fix


def test_an_encoder_holds_for_subclasses_and_for_copies_of_its_class():
    source = "class Account:\n  def __init__(self, n): self.n, self.lock = n, object()"
    register_encoder(load(source), lambda account: account.n)
    copy = load(source)
    assert render(canonical_bytes(copy(1))) == "Account(1)"
    assert render(canonical_bytes(type("Savings", (copy,), {})(2))) == "Savings(2)"


def test_an_encoder_that_raises_is_a_refusal():
    register_encoder(Line, lambda line: 1 / 0)
    with pytest.raises(ReplayEncodingError, match=r"value\[0\] \(Line\).*ZeroDivisionError") as caught:
        canonical_bytes([Line(1)])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_an_encoder_that_never_gets_anywhere_is_a_refusal():
    register_encoder(Line, lambda line: [Line(0)])
    with pytest.raises(ReplayEncodingError, match="nested deeper"):
        canonical_bytes(Line(1))


def test_an_encoder_replaces_a_built_in_rule_on_every_route():
    before = canonical_bytes([Decimal("1.0"), datetime(2030, 1, 1, tzinfo=UTC)])
    register_encoder(Decimal, Decimal.normalize)
    register_encoder(timezone, lambda zone: "fixed")
    value = [Decimal("1.00"), datetime(2030, 1, 1, tzinfo=UTC)]
    assert canonical_bytes(value) == defined_bytes([Decimal("1.0"), value[1]]) != before


def test_decimals_ignore_the_context():
    expected = canonical_bytes(value := Decimal("1.2345E+30"))
    with decimal.localcontext(capitals=0, prec=2):
        assert canonical_bytes(value) == defined_bytes(value) == expected


@pytest.mark.parametrize(("cls", "function"), [(float, round), (Line(1), str), (Line, None)])
def test_a_registration_that_cannot_hold_is_an_error(cls, function):
    with pytest.raises(ReplayUsageError):
        register_encoder(cls, function)


RENAMED = """
class {0}:
    class Kind(enum.Enum):
        A = 1
    def __init__(self):
        self.__total, self.kind, self.cls = 1, self.Kind.A, {0}
"""


def test_a_renamed_class_can_keep_its_bytes():
    old, new = (load(RENAMED.format(name), name) for name in ("Account", "Wallet"))
    assert canonical_bytes(new()) != canonical_bytes(old())
    encoder = Encoder({"Wallet": "Account"})
    assert encoder.encode(new()) == canonical_bytes(old())
    assert encoder.tracker(KEY).changes({"cell": new()}) == {"cell": cell_digest(old(), KEY)}
    register_name(new, "Account")
    assert canonical_bytes(new()) == canonical_bytes(old())


def test_classes_made_without_end_are_not_all_kept():
    source = "class Account: pass"
    first = load(source)
    canonical_bytes(first())
    register_name(first, "Old")
    first = weakref.ref(first)
    for _ in range(registry.COPIES_KEPT + 1):
        register_name(load(source), "Old")
    for _ in range(registry.CLASSES_CACHED + 1):
        canonical_bytes(load(source)())
    gc.collect()
    assert first() is None
    assert all(len(cache) <= registry.CLASSES_CACHED for cache in registry.DEPENDENT_CACHES)
