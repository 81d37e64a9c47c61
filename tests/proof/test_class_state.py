"""A container on the subject's class is judged by how it is used, never by its name or its line's text."""

import typing
from collections import Counter, OrderedDict, defaultdict
from typing import ClassVar as Shared

import pytest
from cachetools import LRUCache
from sortedcontainers import SortedList

from lzreplay import ReplayDivergenceError, ReplayHarness
from tests.proof import subjects as s


def subject(name, container, use, annotation=None):
    def add(self, payload):
        use(self, payload["n"])

    annotations = {} if annotation is None else {name: annotation}
    return type("Order", (s.Sound,), {name: container, "add": add, "__annotations__": annotations})


def with_a_comment(self, number):
    self.lines.append(number)  # as in Order.lines, if x not in y: z = 1


def once_each(self, number):
    if number not in self.lines:
        self.lines.append(number)


def by_key(self, number):
    self.lines[number] = "added"


def counting(self, number):
    self.metrics["added"] += 1


def memo(self, number):
    if number not in self.lines:
        self.lines[number] = [number * 2]
    self.value = self.lines[number]


def memo_with_a_default(self, number):
    self.value = self.lines.setdefault(number, {"twice": number * 2})


STATE = {
    "a comment": ("lines", [], with_a_comment),
    "called metrics": ("metrics", [], lambda self, n: self.metrics.append(n)),
    "called a cache": ("cache", set(), lambda self, n: self.cache.add(n)),
    "in capitals": ("LINES", [], lambda self, n: self.LINES.append(n)),
    "without repeats": ("lines", [], once_each),
    "of a library": ("lines", SortedList(), lambda self, n: self.lines.add(n)),
    "by key": ("lines", {}, by_key),
    "in order": ("lines", OrderedDict(), by_key),
    "a counter": ("metrics", Counter(), counting),
    "lists by key": ("lines", {}, lambda self, n: self.lines.setdefault("all", []).append(n)),
    "sets by key": ("lines", defaultdict(set), lambda self, n: self.lines["all"].add(n)),
}
SHARED = {
    "a memo": ("lines", {}, memo),
    "a memo with a default": ("lines", {}, memo_with_a_default),
    "a memo of a library": ("lines", LRUCache(10), memo),
    "reached through the class": ("lines", [], lambda self, n: type(self).lines.append(n)),
    "a ClassVar": ("lines", [], with_a_comment, Shared[list]),
    "a ClassVar by another name": ("lines", [], with_a_comment, "Shared[list[Unknown]]"),
    "a ClassVar by its module": ("lines", [], with_a_comment, f"{typing.__name__}.ClassVar"),
}


@pytest.mark.parametrize("case", STATE)
def test_a_container_that_instances_fill_is_shared_state(case):
    name, container, use = STATE[case]
    cls = subject(name, container, use, "NoClassVar")
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(cls).prove(s.log(), fresh=False)
    (finding,) = caught.value.divergences
    assert (finding.label, finding.cause, finding.seq) == (name, "shared_state", 1)
    last_line = max(line or 0 for *_, line in use.__code__.co_lines())
    assert finding.location.endswith(f"test_class_state.py:{last_line}")
    assert vars(cls)[name] is container


@pytest.mark.parametrize("case", SHARED)
def test_a_memo_and_what_is_plainly_shared_are_only_listed(case):
    harness = ReplayHarness(subject(*SHARED[case]))
    harness.prove(s.log(), fresh=False)
    assert f"{__name__}.Order.lines" in harness.report.notes["changed_without_effect"]


class Cart:
    lines = []  # noqa: RUF012


def fill_a_cart(self, payload):
    self.carts = {"all": [Cart()]}
    self.carts["all"][0].lines.append(payload["n"])


def test_a_container_on_the_class_of_an_object_that_the_subject_holds_is_shared_state():
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(type("Shop", (s.Sound,), {"add": fill_a_cart})).prove(s.log(), fresh=False)
    (finding,) = caught.value.divergences
    assert (finding.label, finding.cause, finding.seq) == ("lines", "shared_state", 1)
    assert finding.location.endswith(f":{fill_a_cart.__code__.co_firstlineno + 2}")


def test_one_on_the_class_of_an_object_that_is_no_part_of_the_state_is_only_listed():
    harness = ReplayHarness(subject("unused", None, lambda self, n: Cart().lines.append(n)))
    harness.prove(s.log(), fresh=False)
    assert f"{__name__}.Cart.lines" in harness.report.notes["changed_without_effect"]
