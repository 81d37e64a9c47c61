"""Values with cycles are judged by their places, wherever each object happens to be written."""

import random
from collections import OrderedDict, deque

import pytest

from lzreplay import ReplayDivergence, canonical_bytes
from lzreplay._encoding import first_difference
from lzreplay._encoding.paths import Pattern
from lzreplay._encoding.reading.alignment import aligned
from lzreplay._encoding.stored import stored_without
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.leeway import Judge
from lzreplay._replay.plan import StreamFacts
from tests.encoding.test_references import Node, chain, school
from tests.fingerprint.test_selectors import verified


def family(count=3, best=-1, price=lambda n: n, hold=list, up=True, **more):
    root = Node()
    kids = [Node(price=price(n), **more, **({"up": root} if up else {})) for n in range(count)]
    root.kids = hold(kids)
    if best is not None and kids:
        root.best = kids[best]
    return root


def state(**keywords):
    return lambda count: {"root": family(count, **keywords)}


def judged(old, new, **rules):
    judge = Judge("log", LabelRules(exhaustive=True, **rules), StreamFacts)
    judge.refusal(ReplayDivergence(seq=1, kind="value", label="v"), *map(canonical_bytes, (old, new)))
    return judge.changes


def paths(spots):
    return sorted("".join(steps) for _, steps in spots)


@pytest.mark.parametrize("hold", [list, set, dict.fromkeys, deque])
@pytest.mark.parametrize("selector", ["root.best", "**.up", "root.best.note", "**.note"])
def test_a_place_can_be_ignored_after_recording(selector, hold):
    old = state(hold=hold, note=1)
    assert verified(old, old, {"values": True}, ignore=selector).passed
    changed = state(hold=hold, note=1, price=lambda n: -n)
    assert not verified(old, changed, {"values": True}, ignore=selector).passed


def test_a_place_is_ignored_by_whichever_way_it_was_recorded():
    assert verified(state(note=1), state(note=2), {"values": True}, ignore="root.kids[*].note").passed
    report = verified(state(note=1), state(note=2, best=0), {"values": True}, ignore="root.kids[*].note")
    assert [one.path for one in report.findings] == ["root.best"]


@pytest.mark.parametrize("hold", [list, set, tuple, lambda kids: OrderedDict(enumerate(kids))])
def test_a_new_link_is_an_addition_and_hides_no_change(hold):
    changes = judged(family(best=None, hold=hold), family(hold=hold), allow_new=True)
    assert (paths(changes.added), paths(changes.refused)) == ([".best"], [])
    changed = family(hold=hold, price=lambda n: n * n)
    assert judged(family(best=None, hold=hold), changed, allow_new=True).refused


def test_a_new_set_of_objects_is_an_addition_and_a_further_member_is_not():
    new = family(hold=set)
    new.watchers = {Node(of=new)}
    changes = judged(family(hold=set), new, allow_new=True)
    assert (paths(changes.added), paths(changes.refused)) == ([".watchers"], [])
    new.kids.add(Node(up=new))
    assert paths(judged(family(hold=set), new, allow_new=True).refused) == [".kids"]


def test_the_first_reference_back_is_an_addition():
    changes = judged(family(2, up=False), family(2), allow_new=True)
    assert (paths(changes.added), paths(changes.refused)) == ([".best.up", ".kids[0].up", ".kids[1].up"], [])


def test_what_the_baseline_sets_later_behind_a_link_is_not_new():
    def flagged(since):
        def cells(count):
            root = family(1)
            vars(root.best).update({"flag": 1} if count >= since else {})
            return {"root": root}

        return cells

    assert verified(flagged(9), flagged(2), {"values": True}, allow_new=True).passed
    assert not verified(flagged(3), flagged(2), {"values": True}, allow_new=True).passed


@pytest.mark.parametrize("price", [lambda n: n, lambda n: 0])
def test_a_link_that_points_elsewhere_is_found_and_accepted_at_the_link(price):
    old, new = family(price=price), family(price=price, best=0)
    found = first_difference(canonical_bytes(old), canonical_bytes(new))
    assert (found.path, found.actual) == (".best", "<the Node at .kids[0]>")
    assert paths(judged(old, new, allow_new=True).refused) == [".best"]
    assert not judged(old, new, accept=("v.best",)).refused
    new.best.price = -1
    assert paths(judged(old, new, accept=("v.best",)).refused) == [".kids[0].price"]


def test_a_shortcut_into_a_long_chain_moves_nothing():
    old, new = chain(100), chain(100)
    new[0].last = new[-1]
    changes = judged(old[0], new[0], allow_new=True)
    assert (paths(changes.added), paths(changes.refused)) == ([".last"], [])


def test_ids_in_sets_can_be_ignored_after_recording():
    sides = [school(seed, set) for seed in (0, 1)]
    for seed, (students, _) in enumerate(sides):
        for n, student in students.items():
            student.id = n * (-1) ** seed
    assert not judged(sides[0][1], sides[1][1], ignore=("**.id",)).refused


def tangle(seed, changed):
    chance = random.Random(seed)
    nodes = [Node(n=chance.randrange(2)) for _ in range(5)]
    holders = [
        list,
        tuple,
        set,
        deque,
        dict.fromkeys,
        lambda two: OrderedDict(enumerate(two)),
        lambda two: two[0],
    ]
    for node in [*nodes, *chance.sample(nodes, changed)]:
        for name in chance.sample("abc", 2):
            setattr(node, name, chance.choice(holders)(chance.sample(nodes, 2)))
    return canonical_bytes(nodes[0])


def test_aligning_loses_nothing_of_either_side():
    nothing = frozenset({Pattern("", ".absent")})
    for seed in range(150):
        sides = tangle(seed, 0), tangle(seed, 1)
        assert tuple(stored_without(side, nothing)[0] for side in aligned(*sides)) == sides
