"""State that a library keeps out of sight, and caches that only look like state."""

import functools
import itertools
import logging
import random
import sqlite3
import threading

import pydantic
import pytest

from lzreplay import ReplayHarness, ReplayLog, canonical_bytes
from lzreplay._encoding import Encoder, attributes
from lzreplay._encoding.rules.definition import defined_bytes
from lzreplay._encoding.rules.gaps import take_gaps
from tests.cases.hidden_state import PAIRS, Slotted, Stock

LOG = ReplayLog.from_records([("in", 5), ("in", 7)])


@pytest.mark.parametrize("case", PAIRS, ids=lambda case: case[0])
def test_verdict(case):
    _, make_left, make_right, differ = case
    left, right = make_left(), make_right()
    assert (canonical_bytes(left) != canonical_bytes(right)) == differ
    assert canonical_bytes(left) == defined_bytes(left) == canonical_bytes(make_left())


@pytest.mark.parametrize("cls", [Stock, Slotted])
def test_a_cache_is_seen_to_go_stale_and_to_come_right_again(cls):
    cells, tracker = {"stock": [cls()]}, Encoder().tracker(bytes(32))
    first = dict(tracker.changes(cells))
    (stock,) = cells["stock"]
    assert stock.total == 5
    assert not tracker.changes(cells)
    stock.total = 6
    assert tracker.changes(cells)
    stock.total = 5
    assert tracker.changes(cells) == first


def stock(sign, forgets):
    class Subject(Stock):
        def apply(self, event):
            self.on_hand["mug"] += sign * event.payload
            self.lines.append(event.payload)
            if forgets:
                vars(self).pop("total", None)
            return self.total

    return Subject


@pytest.mark.parametrize(
    ("changed", "place"), [(stock(-1, True), (0, "on_hand")), (stock(1, False), (1, "total"))]
)
def test_a_replay_finds_a_changed_or_stale_cache(changed, place):
    first = ReplayHarness(changed).check(LOG, ReplayHarness(stock(1, True)).record(LOG))[0]
    assert (first.seq, first.label) == place


def test_a_pydantic_model_s_cache_is_judged_too():
    class Basket(pydantic.BaseModel):
        lines: list[int] = [5]

        @functools.cached_property
        def total(self):
            return sum(self.lines)

    basket = Basket()
    assert (basket.total, attributes(basket)) == (5, {"lines": [5]})
    basket.lines.append(1)
    assert attributes(basket) == {"lines": [5, 1], "total": 5}


def test_computing_a_cache_again_leaves_no_trace(tmp_path):
    class Careless:
        def __init__(self):
            self.calls, self.ids, self.db = [], itertools.count(), sqlite3.connect(":memory:")
            self.db.execute("CREATE TABLE rows (n)")

        counted = functools.cached_property(lambda self: self.calls.append(1))
        number = functools.cached_property(lambda self: next(self.ids))
        drawn = functools.cached_property(lambda self: random.random())
        row = functools.cached_property(lambda self: self.db.execute("INSERT INTO rows VALUES (1)").lastrowid)
        written = functools.cached_property(lambda self: (tmp_path / "file").write_text("x"))

    value = Careless()
    assert all([value.counted is None, value.number == 0, value.drawn, value.row, value.written])
    (tmp_path / "file").unlink()
    chance = random.getstate()
    assert attributes(value).keys() == {"calls", "ids", "db", "number", "drawn", "row", "written"}
    assert (value.calls, next(value.ids), random.getstate()) == ([1], 1, chance)
    assert value.db.execute("SELECT count(*) FROM rows").fetchone() == (1,)
    assert not (tmp_path / "file").exists()
    value.db.close()


def test_a_resource_is_not_made_again_and_a_value_with_no_encoding_is_named():
    made = []

    class Service:
        def __init__(self):
            self.lock, self.lines = threading.Lock(), [1]

        log = functools.cached_property(lambda self: made.append("log") or logging.getLogger("service"))
        routes = functools.cached_property(lambda self: made.append("routes") or {"sum": self.add_up})
        total = functools.cached_property(lambda self: self.add_up())

        def add_up(self):
            with self.lock:
                return sum(self.lines)

    service = Service()
    assert all([service.log, service.routes, service.total])
    take_gaps()
    with service.lock:
        assert attributes(service).keys() == {"lock", "lines"}
    assert (made, take_gaps()) == (["log", "routes"], {"Service.routes"})


def test_a_copy_never_runs_a_finalizer():
    released = []

    class Lease:
        total = functools.cached_property(lambda self: 1)

        def __del__(self):
            released.append(1)

    lease = Lease()
    assert attributes(lease) == {} and lease.total
    assert (attributes(lease), released) == ({"total": 1}, [])


def test_a_change_that_a_copy_would_not_show_is_seen():
    class Forgetful:
        count = 0

        def __getstate__(self):
            return {}

    owner = type("Owner", (), {"part": functools.cached_property(lambda self: Forgetful())})()
    assert (owner.part.count, attributes(owner)) == (0, {})
    owner.part.count = 1
    assert attributes(owner).keys() == {"part"}


def test_a_deep_tree_of_caches_is_judged_without_doubling_at_each_level():
    class Node:
        def __init__(self, depth):
            self.children = [Node(depth - 1)] if depth else []

        listed = functools.cached_property(lambda self: list(self.children))

    node = root = Node(30)
    unread = canonical_bytes(root)
    while node.listed:
        (node,) = node.listed
    assert canonical_bytes(root) == unread
    node.listed.append(1)
    assert canonical_bytes(root) != unread


def test_a_cache_can_go_stale_while_every_attribute_stays_the_same_object():
    """So the tracker cannot skip an object with a filled cache."""

    class Patch(pydantic.BaseModel):
        qty: int = 1

    class Outbox:
        def __init__(self):
            self.patch = Patch()

        @functools.cached_property
        def size(self):
            return len(self.patch.model_fields_set)

    outbox, tracker = Outbox(), Encoder().tracker(bytes(32))
    assert outbox.size == 0
    tracker.changes({"outbox": outbox})
    assert not tracker.changes({"outbox": outbox})
    outbox.patch.qty = 1
    assert tracker.changes({"outbox": outbox})
