"""References back, in values and between rows that have no keys yet."""

import logging
import random
import threading
import weakref
from types import SimpleNamespace

import pytest

from lzreplay import ReplayEncodingError, canonical_bytes
from lzreplay._encoding import Encoder, cell_digest, first_difference
from lzreplay._encoding.paths import Pattern, Pruning
from lzreplay._encoding.rules.definition import defined_bytes
from tests.encoding.fuzzing import KEY


class Node:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def handle(self):
        pass


WAYS = {
    "attribute": lambda node: node,
    "list": lambda node: [node],
    "key": lambda node: {node: 1},
    "set": lambda node: {node},
    "weak": weakref.ref,
    "proxy": weakref.proxy,
    "weak method": lambda node: weakref.WeakMethod(node.handle),
    "method": lambda node: node.handle,
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_each_ancestor_is_another_value(way):
    root = Node(kids=[Node(kids=[Node()])])
    leaf, tracker, seen = root.kids[0].kids[0], Encoder().tracker(KEY), set()
    for ancestor in root, root.kids[0], leaf:
        leaf.up = way(ancestor)
        assert tracker.changes({"root": root}) == {"root": cell_digest(root, KEY)}
        assert canonical_bytes(root) == defined_bytes(root)
        seen.add(canonical_bytes(root))
    assert len(seen) == 3


def test_a_difference_shows_where_each_reference_leads():
    root = Node(kids=[kid := Node()])
    kid.up = root
    before = canonical_bytes(root)
    kid.up = kid
    found = first_difference(before, canonical_bytes(root))
    assert (found.path, found.expected, found.actual) == (
        ".kids[0].up",
        "<the Node at the top>",
        "<the Node at .kids[0]>",
    )


def test_a_member_that_moves_under_another_parent_is_written_again():
    first, second, tracker = Node(), Node(), Encoder().tracker(KEY)
    first.kids = second.kids = [Node(up=first) for _ in range(70)]
    for parent in first, second, first:
        assert tracker.changes({"cell": parent}) == {"cell": cell_digest(parent, KEY)}


def test_a_kept_value_that_becomes_the_subject_is_written_again():
    encoder = Encoder()
    tracker, states = encoder.tracker(KEY), [Node(n=1), Node(n=2), SimpleNamespace(n=3)]
    for subject in Node(), *states:
        encoder.look_from(subject, by_attributes=True)
        assert tracker.changes({"states": states})
        tracker.audit()


def test_a_weak_reference_counts_only_if_the_state_keeps_its_target():
    kept, outside = Node(n=1), Node(n=1)
    assert canonical_bytes([kept, weakref.ref(kept)]) == canonical_bytes([kept, kept])
    for reference in weakref.ref(outside), weakref.ref(Node()), weakref.proxy(Node()):
        with pytest.raises(ReplayEncodingError, match="garbage"):
            canonical_bytes([kept, reference])


def school(seed, hold=list, named=True, size=30):
    """The same school for every seed, built in another order."""
    shuffled = random.Random(seed).sample
    students, courses = (
        {n: Node(n=n if named else 0) for n in shuffled(range(count), count)} for count in (size, 8)
    )
    taken = {n: random.Random(n).sample(range(8), 3) for n in range(size)}
    for n, student in students.items():
        student.courses = hold(courses[one] for one in taken[n])
    for n, course in courses.items():
        course.students = hold(students[one] for one in taken if n in taken[one])
    return students, courses


def chain(size):
    nodes = [Node(n=0)]
    for n in range(1, size):
        nodes[-1].next = Node(n=n, previous=nodes[-1])
        nodes.append(nodes[-1].next)
    return nodes


@pytest.mark.parametrize("hold", [list, set, frozenset, dict.fromkeys])
@pytest.mark.parametrize("named", [True, False])
def test_a_graph_counts_by_its_shape_and_not_by_how_it_was_built(hold, named):
    for pick in lambda students, _: students, lambda _, courses: hold(courses[n] for n in range(8)):
        built = [school(seed, hold, named) for seed in range(4)]
        [encoded] = {write(pick(*one)) for one in built for write in (canonical_bytes, defined_bytes)}
        students, courses = built[0]
        students[29].courses = hold([*students[29].courses, courses[0], courses[1], courses[2], courses[3]])
        assert first_difference(encoded, canonical_bytes(pick(students, courses)))


def test_objects_that_look_alike_count_by_their_links():
    def ring(*moves):
        nodes = [Node() for _ in range(12)]
        for n, node in enumerate(nodes):
            node.peers = {nodes[(n + move) % 12] for move in moves}
        return set(nodes)

    rings = [ring(1, move) for move in (2, 3, 11) for _ in range(5)]
    assert len(set(map(canonical_bytes, rings))) == 3


def test_each_object_is_written_once():
    small, large = (len(canonical_bytes(school(0, size=size))) for size in (100, 1000))
    assert large < 12 * small


def test_a_change_far_along_a_chain_is_found():
    nodes = chain(1600)
    before = canonical_bytes(nodes[0])
    assert before == defined_bytes(nodes[0])
    nodes[1502].n = -1
    found = first_difference(before, canonical_bytes(nodes[0]))
    assert (found.path, found.expected, found.actual) == ("{object 61}" + ".next" * 13 + ".n", "1502", "-1")


def test_a_tuple_on_a_cycle_is_the_same_as_its_copy():
    shared, copied = Node(), Node()
    shared.a = shared.b = (shared, shared.handle)
    copied.a, copied.b = ((copied, copied.handle) for _ in "ab")
    assert canonical_bytes(shared) == canonical_bytes(copied)


def test_a_refusal_inside_a_graph_has_its_path():
    nodes = chain(3)
    nodes[2].feed = iter([])
    with pytest.raises(ReplayEncodingError, match=r"value\.next\.next\.feed"):
        canonical_bytes(nodes[0])


@pytest.mark.parametrize("selector", ["[*].seen", "**.seen", "[7].seen"])
def test_an_ignored_place_does_not_come_back_by_another_way(selector):
    def encoded():
        pruning = Pruning(encoder := Encoder())
        pruned = pruning.without(students, frozenset({Pattern(selector, selector)}))
        assert pruning.matched == {selector}
        return encoder.encode(pruned)

    students, courses = school(0)
    students[7].seen = iter([])
    before = encoded()
    students[7].seen = 2
    assert encoded() == before
    courses[3].n = -1
    assert encoded() != before


def test_a_place_is_ignored_in_objects_that_only_sets_hold():
    def encoded(seen):
        students, courses = school(seen, set)
        for student in students.values():
            student.seen = seen
        return canonical_bytes(Pruning(Encoder()).without(courses, frozenset({Pattern("", "**.seen")})))

    assert encoded(1) == encoded(2)


def test_an_object_that_an_ignored_place_holds_still_counts_where_else_it_is():
    nodes = chain(300)
    root, patterns = Node(cache=nodes, first=nodes[0]), frozenset({Pattern("", ".cache")})
    before = canonical_bytes(Pruning(Encoder()).without(root, patterns))
    nodes[-1].n = -1
    assert canonical_bytes(Pruning(Encoder()).without(root, patterns)) != before


def test_a_semaphore_and_an_adapter_s_own_attributes_count():
    class Counting(logging.LoggerAdapter):
        pass

    def encoded():
        return encoder.encode(encoder.observed_attributes(subject))

    encoder, log = Encoder(), logging.getLogger("counting")
    subject = Node(seats=threading.BoundedSemaphore(2), log=Counting(log), plain=logging.LoggerAdapter(log))
    before = encoded()
    subject.seats.acquire()
    taken = encoded()
    subject.log.warned = 1
    assert len({before, taken, encoded()}) == 3
    assert encoder.standpoint.left_out == {"plain (LoggerAdapter)"}
