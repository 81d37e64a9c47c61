"""References back, in values and between rows that have no keys yet."""

import weakref
from types import SimpleNamespace

import pytest

from lzreplay import ReplayEncodingError, canonical_bytes
from lzreplay._encoding import Encoder, cell_digest, first_difference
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


def test_a_difference_shows_how_far_up_each_reference_leads():
    root = Node(kids=[kid := Node()])
    kid.up = root
    before = canonical_bytes(root)
    kid.up = kid
    found = first_difference(before, canonical_bytes(root))
    assert (found.path, found.expected, found.actual) == (
        ".kids[0].up",
        "<the Node 3 steps up>",
        "<the Node 1 step up>",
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


def clique(size):
    nodes = [Node() for _ in range(size)]
    for node in nodes:
        node.peers = [peer for peer in nodes if peer is not node]
    return nodes[0]


def chain(size):
    first = last = Node()
    for _ in range(size - 1):
        last.next = last = Node(previous=last)
    return first


def test_tangles_and_chains_work_up_to_their_limits():
    shared = [clique(2)] * 1100
    for value in clique(5), chain(199), shared:
        assert canonical_bytes(value) == defined_bytes(value)
    with pytest.raises(ReplayEncodingError, match="over 1,000 ways"):
        canonical_bytes(clique(12))
    with pytest.raises(ReplayEncodingError, match="200 objects"):
        canonical_bytes(chain(5000))
