from dataclasses import dataclass
from functools import cached_property

import pytest

from lzreplay import ReplayHarness, ReplayLog, ReplayUsageError, fold
from tests.support import edit, git, lzreplay_json

LOG = ReplayLog.from_records([("added", 5), ("added", 7)])


def cart(combine):
    class Cart:
        def __init__(self):
            self.lines = []

        def apply(self, event):
            self.lines.append(event.payload)

        @property
        def total(self):
            return combine(self.lines)

        @cached_property
        def cached(self):
            return combine(self.lines)

        @property
        def through_a_cache(self):
            return self.cached if self.lines else None

        @property
        def remembered(self):
            if self.lines and "memo" not in vars(self):
                self.memo = combine(self.lines)
            return self.memo

        def method(self):
            return combine(self.lines)

        async def later(self):
            return combine(self.lines)

        def each(self):
            yield combine(self.lines)

        def priced(self, currency):
            return currency

        @property
        def broken(self):
            raise KeyError

    return Cart


@pytest.mark.parametrize(
    "name", ["total", "cached", "through_a_cache", "remembered", "method", "later", "each"]
)
def test_a_change_to_an_observed_member_is_caught(name):
    # Both raise for no lines, which is no fault.
    fingerprint = ReplayHarness(cart(max), observe=name).record(LOG)
    ReplayHarness(cart(max), observe=name).verify(LOG, fingerprint)
    (finding,) = ReplayHarness(cart(min), observe=name).check(LOG, fingerprint)
    assert (finding.label, finding.seq) == (name, 1)


def test_the_state_of_a_fold_is_what_is_observed():
    @dataclass(frozen=True)
    class Lines:
        lines: tuple = ()

        @property
        def total(self):
            return sum(self.lines)

    subject = fold(Lines(), lambda state, event: Lines((*state.lines, event.payload)))
    assert "total" in ReplayHarness(subject, observe="total").record(LOG).final.as_dict()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("totl", "observed nothing"), ("broken", "only raised"), ("priced", "takes arguments")],
)
def test_a_member_that_cannot_be_observed_is_an_error(name, cause):
    with pytest.raises(ReplayUsageError, match=cause):
        ReplayHarness(cart(max), observe=name).record(LOG)


def test_a_fingerprint_never_supplies_a_member_to_call():
    fingerprint = ReplayHarness(cart(max), observe="method").record(LOG)
    with pytest.raises(ReplayUsageError, match="recorded with --observe"):
        ReplayHarness(cart(max)).verify(LOG, fingerprint)


TILL = """
from dataclasses import dataclass

@dataclass
class Line:
    cents: int

    @property
    def tax(self):
        return self.cents * 19 // 100

class Till:
    def __init__(self):
        self.lines = {}

    def apply(self, event):
        self.lines = {**self.lines, event.seq: [Line(event.payload * 100)]}

    @property
    def big(self):
        return [seq for seq in sorted(self.lines) if seq]
"""


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("* 19", "* 91", [("Line.tax", "till.py:8")]),
        (
            "[seq for seq in sorted(self.lines) if seq]",
            "filter(lambda seq: not seq, self.lines)",
            [("big", "till.py:19")],
        ),
        ("[seq for seq in sorted(self.lines) if seq]", "object()", [("big", "till.py:19")]),
        (
            "**self.lines, event.seq: [Line(event.payload * 100)]",
            "event.seq: [Line(event.payload * 100)], **self.lines",
            [],
        ),
    ],
    ids=["of a child", "an iterator", "no encoding", "another order"],
)
def test_compare_reads_the_properties_of_the_final_state(tmp_path, old, new, found):
    (tmp_path / "till.py").write_text(TILL)
    (tmp_path / "log.jsonl").write_text('{"name": "sold", "payload": 5}\n{"name": "sold", "payload": 7}\n')
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "A till"]):
        git(*words, cwd=tmp_path)
    edit(tmp_path / "till.py", old, new)
    code, report = lzreplay_json("compare", "till:Till", "log.jsonl", "--against", "HEAD", cwd=tmp_path)
    assert (code, [(one["label"], one["location"]) for one in report["findings"]]) == (len(found), found)
