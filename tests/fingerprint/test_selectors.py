import copy
import threading
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lzreplay import ReplayDivergence, ReplayEvent, ReplayHarness, ReplayLog, ReplayUsageError
from lzreplay._actions.running import run
from lzreplay._actions.verify import Verify
from lzreplay._check.check import Check
from lzreplay._encoding import Encoder, canonical_bytes, first_difference
from lzreplay._encoding.paths import Pruning
from lzreplay._fingerprint import layout
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.leeway import Judge
from lzreplay._replay.plan import StreamFacts

LOG = ReplayLog([ReplayEvent(seq, "step", seq) for seq in (1, 2, 3)])
Point = namedtuple("Point", "x y")


@dataclass
class Line:
    cents: int
    note: object = ""


class Bag(dict):
    pass


def subject(cells):
    """`cells` gives what is observed after so many events."""

    class Subject:
        count = 0

        def apply(self, event):
            self.count += 1

        def observe(self):
            return {"count": self.count, **cells(self.count)}

    return Subject


def verified(before, after, recorded=None, **options):
    fingerprint = ReplayHarness(subject(before), **recorded or {}).record(LOG)
    return run(Check(subject(after), LOG, fingerprint, **options), Verify())


def paths(report):
    return [(finding.seq, finding.path or finding.label) for finding in report.findings]


def without(selectors, label, value, type=None):
    kept = LabelRules(tuple(selectors)).without_ignored({label: value}, type, Encoder())
    return canonical_bytes(kept.cells)


@pytest.mark.parametrize(
    ("selector", "type", "label", "picked"),
    [
        ("status", "Order", "status", True),
        ("Order:status", "Order", "status", True),
        ("Order:status", "Invoice", "status", False),
        ("Order:status", None, "status", False),
        ("Ord*:stat*", "Order", "status", True),
        ("billing:Order:status", "billing:Order", "status", True),
        ("eu:total", None, "eu:total", True),
        ("Order:eu:total", "Order", "eu:total", True),
        ("rows[0]", None, "rows[0]", True),
        ("item[0-9]", None, "item3", True),
        ("row['status']", None, "rows", False),
        ("*activity.*.timeout", "Order", "local_activity.charge.timeout", True),
        ("**.request_id", None, "request_id", True),
        ("**.request_id", None, "event.Paid.request_id", True),
        ("**.request_id", None, "last_request_id", False),
        ("lines[*].note", None, "lines", False),
    ],
)
def test_a_selector_picks_whole_labels(selector, type, label, picked):
    assert LabelRules((selector,)).ignores(label, type) is picked


@pytest.mark.parametrize("glob", ["*.timeout", "query.*", "query.*.timeout", "q*.timeout"])
def test_a_glob_for_dotted_labels_does_not_reach_into_values(glob):
    value = {"timeout": 1, "inner": {"timeout": 1}}
    assert without([glob], "query", value) == canonical_bytes({"query": value})


@pytest.mark.parametrize(
    ("selector", "make"),
    [
        ("v[*].note", lambda free, kept: [Line(kept, free), Line(1, free)]),
        ("Order:v[0].coupon", lambda free, kept: [{"coupon": free, "cents": kept}]),
        ('v["a b"]', lambda free, kept: {"a b": free, "c": kept}),
        ("v['tmp-*']", lambda free, kept: {f"tmp-{free}": 0, "c": kept}),
        ("**.id", lambda free, kept: {"a": [(Line(kept, {"id": free}),)], "id": free}),
        ("v.**.note", lambda free, kept: {"a": {"b": Line(kept, free)}}),
        ("Order:v.*_at", lambda free, kept: SimpleNamespace(seen_at=free, paid=kept)),
        ("v[0].coupon", lambda free, kept: {"event 5": [{"coupon": free}], "event 6": [{"cents": kept}]}),
    ],
)
def test_one_place_is_left_out_and_the_rest_is_compared(selector, make):
    encoded = [without([selector], "v", make(*numbers), "Order") for numbers in [(1, 1), (2, 1), (1, 2)]]
    assert encoded[0] == encoded[1] != encoded[2]


@pytest.mark.parametrize("label", ["v", "a.b", "eu:rows[0]", "x['y"])
@pytest.mark.parametrize(
    "make",
    [
        lambda one, two: [one, two],
        lambda one, two: [two] + [0] * one,
        lambda one, two: Point(one, two),
        lambda one, two: deque([two], maxlen=one + 1),
        lambda one, two: OrderedDict(a=one, b=two),
        lambda one, two: OrderedDict([("a", two), ("b", 0)][:: 1 if one == 1 else -1]),
        lambda one, two: defaultdict(int, {(1, "a]"): one, None: two}),
        lambda one, two: Bag({"it's [x].y": one, "z": two}),
        lambda one, two: {"k" * 200: one, "z": two},
        lambda one, two: SimpleNamespace(**{"a.b c": one, "z": two}),
        lambda one, two: {*range(100), *range(100, 100 + one), -two},
        lambda one, two: numpy.array([[0, one], [two, 0]]),
        lambda one, two: numpy.array([str(one), two], dtype=object),
    ],
)
def test_the_path_of_a_finding_can_be_pasted(label, make):
    values = [make(*numbers) for numbers in [(1, 1), (2, 1), (1, 2)]]
    selector = f"Order:{label}{first_difference(*map(canonical_bytes, values[:2])).path}"
    encoded = [without([selector], label, value, "Order") for value in values]
    assert encoded[0] == encoded[1] != encoded[2]


VALUES = st.recursive(
    st.integers(0, 2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b.c", "]", 1]), inner, max_size=3)
        | st.builds(Line, inner, inner)
        | st.builds(Point, inner, inner)
    ),
    max_leaves=8,
)


@given(VALUES, VALUES)
def test_pasting_each_path_in_turn_leaves_no_difference(one, other):
    before, after = (lambda _: {"v": one}), (lambda _: {"v": other})
    selectors = []
    while (report := verified(before, after, {"values": True}, ignore=selectors)).findings:
        assert report.findings[0].path not in selectors
        selectors.append(report.findings[0].path)
    assert report.passed
    assert without(selectors, "v", one) == without(selectors, "v", other)


@given(st.lists(st.tuples(VALUES, VALUES), min_size=2, max_size=4))
def test_passing_over_what_has_not_changed_judges_as_a_whole_walk_does(steps):
    def judged(worth_cutting_bytes):
        rules = LabelRules(accept=("**.note", "v[0]", "**.a"), allow_new=True, exhaustive=True)
        judge = Judge("log", rules, StreamFacts)
        with patch("lzreplay._encoding.reading.regions._WORTH_CUTTING_BYTES", worth_cutting_bytes):
            for seq in range(len(steps)):
                # Each step changes one member, and leaves the others as they were.
                sides = [[pair[side] for pair in (steps[seq], *steps[:seq])] for side in (0, 1)]
                finding = ReplayDivergence(seq=seq, kind="value", label="v")
                judge.refusal(
                    finding, *(canonical_bytes([*side, number]) for number, side in enumerate(sides))
                )
        return set(judge.changes.accepted), judge.changes.added, judge.changes.refused

    assert judged(0) == judged(10**6)


def lines(note, last_cents=3):
    return lambda count: {"lines": [Line(last_cents if n == 3 else n, note) for n in range(1, count + 1)]}


@pytest.mark.parametrize("recorded", [{"ignore": "lines[*].note"}, {"values": True}])
def test_an_ignored_place_does_not_hide_a_later_change_in_the_same_value(recorded):
    assert verified(lines("a"), lines("b"), recorded, ignore="lines[*].note").passed
    report = verified(lines("a"), lines("b", last_cents=4), recorded, ignore="lines[*].note")
    assert paths(report) == [(3, "lines[2].cents" if "values" in recorded else "lines")]


@pytest.mark.parametrize("recorded", [{"ignore": "v[*]"}, {"values": True}])
@pytest.mark.parametrize("make", [list, dict.fromkeys])
def test_ignoring_every_item_does_not_hide_that_one_went(recorded, make):
    before, after = (lambda _: {"v": make("ab")}), (lambda _: {"v": make("a")})
    assert verified(before, after, recorded, ignore="v[*]").findings
    report = verified(lambda _: {"v": [1]}, lambda _: {"v": [2]}, recorded, ignore="v[*]")
    assert report.passed and report.notes["ignored"] == {"v[*]"}


def test_a_path_that_the_fingerprint_cannot_leave_out_is_an_error():
    report = verified(lines("a"), lines("b"), ignore="lines[*].note")
    assert report.outcome == "error"
    with pytest.raises(ReplayUsageError, match=r"with --ignore 'lines\[\*\].note' or with --values"):
        report.raise_unless_passed()


def test_a_selector_that_matched_nothing_is_reported():
    report = verified(
        lines("a"), lines("a"), {"values": True}, ignore=["**.note", "lines[*].nite", "X:count"]
    )
    assert report.notes["matched_nothing"] == {"--ignore lines[*].nite", "--ignore X:count"}


def test_what_cannot_be_encoded_can_be_left_out_by_its_path():
    def cells(count):
        return {"line": Line(count, threading.Lock())}

    assert verified(cells, cells, {"ignore": "line.note"}).passed


def test_leaving_out_a_place_does_not_change_the_subject():
    value = [Line(1, {"id": 1})]
    original = copy.deepcopy(value)
    without(["**.id"], "v", value)
    assert value == original


def test_a_renamed_label_keeps_its_ignored_place():
    def renamed(count):
        return {"rows": lines("b")(count)["lines"]}

    assert verified(lines("a"), renamed, {"ignore": "lines[*].note"}, rename=["lines=rows"]).passed


def test_what_an_earlier_release_ignored_is_still_only_a_glob_for_labels(monkeypatch):
    def cells(count):
        return {"line": Line(1, count)}

    with monkeypatch.context() as earlier:
        earlier.setattr(layout, "is_plain_glob", lambda _: True)
        earlier.setattr(Pruning, "without", lambda self, value, patterns: value)
        fingerprint = ReplayHarness(subject(cells), ignore="line.note").record(LOG)
    assert run(Check(subject(cells), LOG, fingerprint), Verify()).passed
    changed = subject(lambda count: {"line": Line(1, 0)})
    assert paths(run(Check(changed, LOG, fingerprint), Verify())) == [(1, "line")]


class TestAllowNew:
    def check(self, before, after, values=True):
        return verified(before, after, {"values": values}, allow_new=True)

    @pytest.mark.parametrize(
        ("before", "after", "added"),
        [
            (lambda n: {}, lambda n: {"coupon": n}, "coupon"),
            (lambda n: {}, lambda n: {"paid": True} if n > 1 else {}, "paid"),
            (lambda n: {"v": SimpleNamespace(a=n)}, lambda n: {"v": SimpleNamespace(a=n, b=0)}, "v.b"),
            (lambda n: {"v": [{"a": 1}] * n}, lambda n: {"v": [{"a": 1, "b": None}] * n}, "v[*]['b']"),
            (lambda n: {"v": {"a": n}}, lambda n: {"v": {"a": n} | ({"b": 1} if n > 1 else {})}, "v['b']"),
            (
                lambda n: {"v": namedtuple("P", "x")(n)},
                lambda n: {"v": namedtuple("P", "w x")(0, n)},
                "v.w",
            ),
        ],
    )
    def test_an_addition_passes_and_is_listed(self, before, after, added):
        report = self.check(before, after)
        assert (report.outcome, report.notes["added"]) == ("ok", {added})
        assert verified(before, after, {"values": True}).outcome == "divergent"

    @pytest.mark.parametrize(
        ("before", "after", "found"),
        [
            (lambda n: {"v": [1]}, lambda n: {"v": [1, 2]}, (-1, "v[1]")),
            (lambda n: {"v": {1}}, lambda n: {"v": {1, 2}}, (-1, "v")),
            (lambda n: {"v": {1: 1}}, lambda n: {"v": {1: 1, 2: 1}}, (-1, "v[2]")),
            (lambda n: {"v": {"a": 1}}, lambda n: {"v": {"b": 1}}, (-1, "v['a']")),
            (
                lambda n: {"v": {"a": 0, "z": 0}},
                lambda n: {"v": {"a": 0, "b": 0, "z": n // 3}},
                (3, "v['z']"),
            ),
            (lambda n: {"v": 1} if n > 2 else {}, lambda n: {"v": 1} if n > 1 else {}, (2, "v")),
            (
                lambda n: {"v": SimpleNamespace(**{"paid": 1} if n > 2 else {}, a=1)},
                lambda n: {"v": SimpleNamespace(**{"paid": 1} if n > 1 else {}, a=1)},
                (2, "v.paid"),
            ),
            (lambda n: {"v": {}}, lambda n: {"v": {"ann": 5} if n else {}}, (1, "v['ann']")),
            (
                lambda n: {"v": dict.fromkeys("ab"[:n], 1)},
                lambda n: {"v": dict.fromkeys("abc"[:n], 1)},
                (3, "v['c']"),
            ),
            (
                lambda n: {"v": OrderedDict(a=1, b=1)},
                lambda n: {"v": OrderedDict(b=1, a=1, c=1)},
                (-1, "v.keys()[0]"),
            ),
            (
                lambda n: {"v": namedtuple("P", "x y")(1, 1)},
                lambda n: {"v": namedtuple("P", "y x z")(1, 1, 1)},
                (-1, "v"),
            ),
        ],
    )
    def test_a_change_is_no_addition(self, before, after, found):
        assert paths(self.check(before, after)) == [found]

    def test_a_private_key_is_not_listed(self):
        before, after = (lambda n: {"v": {"a": n}}), (lambda n: {"v": {"a": n, "ann@example.org": 1}})
        report = verified(before, after, {"values": True}, allow_new=True, redact=True)
        assert report.notes["added"] == {"v[*]"}

    def test_a_fingerprint_without_values_passes_only_new_labels(self):
        assert self.check(lambda n: {}, lambda n: {"coupon": None}, values=False).passed
        report = self.check(lambda n: {"v": {"a": 1}}, lambda n: {"v": {"a": 1, "b": 1}}, values=False)
        assert (report.outcome, report.notes["may_only_have_additions"]) == ("divergent", {"v"})
