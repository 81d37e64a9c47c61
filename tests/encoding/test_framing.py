"""For each length that the bytes carry, a pair that collides as soon as that length is dropped.

A form's kind needs no such pair: kinds come from a closed set, and where one begins another (date,
time), what follows the shorter is never a letter.
"""

import dataclasses

import pytest

from lzreplay._encoding.rules.definition import defined_bytes, defined_digest
from lzreplay._encoding.wire import messagepack as frames


@dataclasses.dataclass
class Node:
    a: object


def node(a, **more):
    made = Node(a)
    vars(made).update(more)
    return made


def keys(count):
    return {f"{number:05}": 0 for number in range(count)}


def text_pair(size):
    # An int under 128 is one byte, so it can spell the letter that the text before it lost.
    pad = "x" * size
    return [pad + "a", ord("b"), pad + "cd"], [pad + "ab", pad + "c", ord("d")]


def binary_pair(size):
    pad, marker = b"x" * size, frames.binary_head(size)[:1]
    return [pad + b"a", pad + marker + pad], [pad + b"a" + marker + pad, pad]


PAIRS = [
    *(("text_head", f"text of {size}", *text_pair(size)) for size in (0, 40, 300, 70_000)),
    *(("binary_head", f"bytes of {size}", *binary_pair(size)) for size in (0, 300, 70_000)),
    ("text_head", "key and value", {"a": 98, "cd": 101}, {"ab": "c", 100: 101}),
    *(("array_head", f"list of {size}", [[0] * size, 1], [[0] * size + [1]]) for size in (0, 20, 70_000)),
    ("array_head", "tuple", ((1,), 2), ((1, 2),)),
    *(
        ("map_head", f"dict of {size}", {"a": keys(size), "b": 1}, {"a": keys(size) | {"b": 1}})
        for size in (0, 20, 70_000)
    ),
    ("map_head", "set", {"a": {"b"}, "c": None}, {"a": {"b", "c"}}),
    ("map_head", "attributes", node(node(1), b=2), node(node(1, b=2))),
]


def drop_length(monkeypatch, name):
    head = getattr(frames, name)
    monkeypatch.setattr(frames, name, lambda size: head(size)[:1] if len(head(size)) > 1 else head(0))


@pytest.mark.parametrize(("head", "left", "right"), [pytest.param(h, a, b, id=i) for h, i, a, b in PAIRS])
def test_the_pair_collides_only_without_the_length(head, left, right, monkeypatch):
    assert defined_bytes(left) != defined_bytes(right)
    assert defined_digest(left) != defined_digest(right)
    drop_length(monkeypatch, head)
    assert defined_bytes(left) == defined_bytes(right)


def test_the_lengths_also_frame_the_members_of_a_hashed_chunk(monkeypatch):
    left, right = ([*pair, *range(1000, 2000)] for pair in text_pair(0))
    assert defined_digest(left) != defined_digest(right)
    drop_length(monkeypatch, "text_head")
    assert defined_digest(left) == defined_digest(right)


def test_the_obvious_pair_would_not_have_noticed(monkeypatch):
    drop_length(monkeypatch, "text_head")
    assert defined_bytes(["a", "bc"]) != defined_bytes(["ab", "c"])
