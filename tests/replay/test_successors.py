"""What `apply` returns: the next state, a child, or something else."""

import dataclasses
import typing

import attrs
import msgspec
import pandas
import pydantic
import pyrsistent
import pytest

from lzreplay import ReplayHarness, ReplayLog

LOG = ReplayLog.from_records([("added", 500), ("placed", None), ("paid", 200)])


def first_divergence(make):
    """`make(fee)` gives a subject, and the fee is the planted bug."""
    fingerprint = ReplayHarness(make(0)).record(LOG)
    unchanged = ReplayHarness(make(0))
    assert unchanged.check(LOG, fingerprint) == ()
    assert not unchanged.report.notes
    first = ReplayHarness(make(1)).check(LOG, fingerprint)[0]
    return first.seq, first.label


def plain(name, members):
    return type(name, (), {**members, "__init__": lambda self, **given: vars(self).update(given)})


STYLES = {
    "dataclass": lambda name, members: dataclasses.dataclass(frozen=True)(type(name, (), members)),
    "attrs": lambda name, members: attrs.frozen(type(name, (), members)),
    "pydantic": lambda name, members: type(pydantic.BaseModel)(
        name, (pydantic.BaseModel,), members, frozen=True
    ),
    "mutable pydantic": lambda name, members: type(pydantic.BaseModel)(name, (pydantic.BaseModel,), members),
    "msgspec": lambda name, members: type(msgspec.Struct)(name, (msgspec.Struct,), members, frozen=True),
    "pyrsistent": lambda name, members: type(pyrsistent.PClass)(
        name, (pyrsistent.PClass,), {**members, "cents": pyrsistent.field(initial=0)}
    ),
    "plain": plain,
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("log_starts_with_the_transition", [False, True])
def test_a_successor_of_another_class_is_followed(style, log_starts_with_the_transition):
    def define(name, apply):
        members = {"__module__": __name__, "__annotations__": {"cents": int}, "cents": 0, "apply": apply}
        return STYLES[style](name, members)

    def make(fee):
        def drafting(self, event):
            if event.name == "added" and not log_starts_with_the_transition:
                return draft(cents=event.payload)
            return placed(cents=self.cents)

        def paying(self, event):
            return placed(cents=self.cents - event.payload - fee) if event.name == "paid" else self

        draft, placed = define("Draft", drafting), define("Placed", paying)
        return draft

    assert first_divergence(make) == (2, "cents")


def paying(fee):
    class Placed:
        def __init__(self, history):
            self.history = history

        def apply(self, event):
            self.history.append((event.payload or 0) + fee * (event.name == "paid"))

    return Placed


def test_a_mutable_subject_that_returns_itself_may_return_its_successor():
    def make(fee):
        class Draft:
            def __init__(self):
                self.history = []

            def apply(self, event):
                self.history.append(event.name)
                return self if event.name == "added" else paying(fee)(self.history)

        return Draft

    assert first_divergence(make) == (2, "history")


def test_a_frozen_subject_may_share_a_list_with_its_successor():
    def make(fee):
        @attrs.frozen
        class Draft:
            history: list = attrs.Factory(list)

            def apply(self, event):
                self.history.append(event.name)
                return paying(fee)(self.history)

        return Draft

    assert first_divergence(make) == (2, "history")


@pytest.mark.parametrize("wrap", [lambda due: {"closed": due}, lambda due: (due, ["send a receipt"])])
def test_a_last_state_that_takes_no_events_is_observed(wrap):
    def make(fee):
        class Open(typing.NamedTuple):
            due: int = 0

            def apply(self, event):
                return wrap(self.due + fee) if event.name == "paid" else Open(self.due + 1)

        return Open

    assert first_divergence(make) == (2, "<returned>")


@pytest.mark.parametrize("returned", [lambda self: self.children[-1], lambda self: pandas.Series([1])])
def test_a_child_or_a_value_with_an_apply_method_is_no_successor(returned):
    def make(fee):
        class Parent:
            def __init__(self):
                self.children, self.count = [paying(0)([])], 0

            def apply(self, event):
                self.count += event.seq + fee * (event.name == "paid")
                return returned(self)

        return Parent

    assert first_divergence(make) == (2, "count")


def test_a_child_that_is_let_go_is_named_and_not_followed():
    class Parent:
        def __init__(self):
            self.children, self.count = [paying(0)([])], 0

        def apply(self, event):
            self.count += 1
            return self.children.pop() if event.name == "placed" else None

    harness = ReplayHarness(Parent)
    harness.record(LOG)
    assert set(harness.report.notes["returned_by_apply_and_not_replayed"]) == {"Placed"}


@dataclasses.dataclass
class Step:
    state: object
    effects: list


class Command:
    def apply(self, target):
        raise AssertionError("a command is no state")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda old, new: (new, ["notify"]),
        lambda old, new: ([Command()], new),
        lambda old, new: (old, new),
        lambda old, new: {"ok": (new, Command())},
        lambda old, new: Step(new, [lambda: None]),
    ],
)
def test_a_successor_inside_a_result_is_followed(wrap):
    def make(fee):
        @attrs.frozen
        class Account:
            cents: int = 0
            seen: list = attrs.Factory(list)

            def apply(self, event):
                self.seen.append(event.seq)
                return wrap(self, attrs.evolve(self, cents=self.cents + 1 + fee * (event.name == "paid")))

        return Account

    assert first_divergence(make) == (2, "cents")


def test_a_successor_of_another_class_is_followed_as_the_first_of_a_pair():
    def make(fee):
        @attrs.frozen
        class Draft:
            history: list = attrs.Factory(list)

            def apply(self, event):
                return (paying(fee)(self.history) if event.name == "placed" else self), [Command()]

        return Draft

    assert first_divergence(make) == (2, "history")


@pytest.mark.parametrize(("is_kept", "named"), [(True, set()), (False, {"Node"})])
def test_what_a_changing_subject_wraps_is_named_unless_it_keeps_it(is_kept, named):
    class Node:
        def __init__(self):
            self.children = []

        def apply(self, event):
            self.children.append(Node())
            return (self.children[-1] if is_kept else Node()), "added"

        def observe(self):
            counts.append(len(self.children))
            return {"count": counts[-1]}

    counts, harness = [], ReplayHarness(Node)
    harness.record(LOG)
    assert counts[-1] == 3
    assert set(harness.report.notes.get("returned_by_apply_and_not_replayed", ())) == named
