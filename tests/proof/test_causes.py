import importlib.util
import logging
import os
import random
import shutil
import time
from datetime import date

import pytest

from lzreplay import (
    ReplayDivergenceError,
    ReplayHarness,
    ReplayLog,
    ReplaySubjectError,
    ReplayUsageError,
    fold,
)
from lzreplay._proof import reads
from tests.proof import subjects as s

SEEN_IN_ONE_PROCESS = {
    "clock": [
        s.Today,
        s.ClockAmongLogging,
        s.Weekend,
        s.Expired,
        s.Stopwatch,
        s.CachedClock,
        s.RememberedDay,
        s.Async,
        s.LoopTime,
        s.AfterManyFiles,
        s.December,
        s.LocalHour,
        s.InSqlite,
    ],
    "random": [s.DefaultFactory, s.CoinFlip, s.RareSample, s.Token, s.UnseededGenerator, s.InThread],
    "timezone": [s.LocalTime],
    "environment": [
        s.Rate,
        s.Mode,
        s.FromACopy,
        s.RaisesOnOtherValues,
        s.KeyOfATable,
        s.ThroughAHelper,
        s.ComparedWithPayload,
    ],
    "filesystem": [s.FolderOrder, s.GlobOrder],
    "host": [s.HostName],
    "object_identity": [s.Address],
    "shared_state": [s.Serial, s.MutableDefault, s.ClassList, s.ClassSet],
    "observation": [s.CountsLooks],
}
SEEN_IN_FRESH_ONES = {
    "clock": [s.ClockAtImport],
    "random": [s.InsideNumpy],
    "hash_seed": [s.SetOrder],
    "object_identity": [s.ObjectOrder],
    "shared_state": [s.Serial],
    "process": [s.ProcessId],
}
CASES = [
    pytest.param(subject, cause, fresh, id=f"{subject.__name__}-{'fresh' if fresh else 'here'}")
    for fresh, table in [(False, SEEN_IN_ONE_PROCESS), (True, SEEN_IN_FRESH_ONES)]
    for cause, subjects in table.items()
    for subject in subjects
]


def findings(subject, log=None, *, fresh=False, **options):
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(subject, **options).prove(log or s.log(), fresh=fresh)
    return caught.value.divergences


@pytest.mark.parametrize(("subject", "cause", "fresh"), CASES)
def test_a_hidden_input_is_reported_once_with_its_cause_and_line(subject, cause, fresh):
    (finding,) = findings(subject, fresh=fresh)
    assert finding.cause == cause
    assert finding.location.endswith(s.line_of(subject))
    assert finding.seq == (2 if cause == "observation" else 1)
    assert finding.actual not in (None, finding.expected)


@pytest.mark.parametrize("fresh", [False, True])
def test_logging_caching_and_seeding_pass_with_the_fingerprint_that_record_gives(fresh):
    harness = ReplayHarness(s.Harmless, stride=2, values=True)
    proved = harness.prove(s.log(), fresh=fresh)
    notes = {topic: " ".join(items) for topic, items in harness.report.notes.items()}
    assert proved == harness.record(s.log())
    assert "LZ_TEST_VERBOSE" in notes["read_without_effect"]
    assert "subjects.HANDLED" in notes["changed_without_effect"]
    assert ("hash seed" in notes["skipped"]) != fresh


@pytest.mark.parametrize("zone", ["LZA-13", "LZB+12"])
def test_todays_date_is_the_clocks_doing_in_any_time_zone(zone, monkeypatch):
    monkeypatch.setenv("TZ", zone)
    time.tzset()
    try:
        assert findings(s.Today)[0].cause == "clock"
    finally:
        monkeypatch.undo()
        time.tzset()


def test_a_subject_that_uses_sets_gets_more_hash_seeds():
    class Pair(s.Sound):
        def add(self, payload):
            # These two have one order under the first six seeds.
            first, second = "a12", "b12"
            self.value = next(iter({first, second}))

    assert findings(Pair, fresh=True)[0].cause == "hash_seed"


def test_two_faults_each_get_their_own_cause():
    class Both(s.Sound):
        def add(self, payload):
            self.total = random.random()
            self.value = time.time()

    assert {one.label: one.cause for one in findings(Both)} == {"total": "random", "value": "clock"}
    assert [one.label for one in findings(Both, ignore="total")] == ["value"]


def test_a_fault_that_needs_two_factors_is_still_reported():
    class NeedsBoth(s.Sound):
        def add(self, payload):
            self.value = date.today().year > 2080 and os.environ.get("LZ_TEST_MODE") is not None

    (finding,) = findings(NeedsBoth)
    assert (finding.cause, finding.expected, finding.actual) == (None, "False", "True")
    assert "no one factor" in finding.detail


def test_a_missing_variable_is_blamed_for_what_it_raises():
    class Requires(s.Sound):
        def add(self, payload):
            self.value = os.environ["LZ_TEST_REQUIRED"]

    (finding,) = findings(Requires)
    assert (finding.kind, finding.cause) == ("raised", "environment")
    assert "does not happen with LZ_TEST_REQUIRED='7'" in finding.detail


def test_what_always_raises_has_no_cause():
    class Raises(s.Sound):
        def add(self, payload):
            raise KeyError(object())

    (finding,) = findings(Raises)
    assert (finding.kind, finding.seq, finding.cause) == ("raised", 1, None)


def test_state_in_a_closure_is_shared_state():
    built = []

    def factory():
        built.append(subject := s.Sound())
        subject.total = len(built)
        return subject

    (finding,) = findings(factory)
    assert (finding.seq, finding.cause) == (-1, "shared_state")


def test_a_reducer_is_blamed_like_a_method():
    def reducer(state, event):
        return [*state, time.time_ns()]

    (finding,) = findings(fold([], reducer))
    assert (finding.cause, finding.path) == ("clock", "state[0]")
    assert finding.location.endswith(f"test_causes.py:{reducer.__code__.co_firstlineno + 1}")


def test_the_values_of_a_large_cell_are_those_of_the_first_divergence():
    class Ledger:
        def __init__(self):
            self.rows = []

        def apply(self, event):
            self.rows.append(date.today() if event.seq == 300 else f"{event.seq:0100}")

    (finding,) = findings(Ledger, ReplayLog.from_records([("row", None)] * 320), stride=7)
    assert (finding.path, finding.window) == ("rows[300]", (294, 300))
    assert (finding.expected, finding.actual) == ("date('2031-03-12')", "date('2088-02-29')")


@pytest.mark.parametrize("fresh", [False, True])
def test_a_payload_that_is_changed_later_is_reported_once(fresh):
    (finding,) = findings(s.KeepsPayload, fresh=fresh)
    assert (finding.kind, finding.seq, finding.cause) == ("event_mutated", 0, None)


@pytest.mark.parametrize("fresh", [False, True])
def test_a_reused_instance_is_refused(fresh):
    instance = s.Sound()
    with pytest.raises(ReplaySubjectError, match="same Sound instance"):
        ReplayHarness(lambda: instance).prove(s.log(), fresh=fresh)


def test_a_class_attribute_can_be_ignored():
    harness = ReplayHarness(s.ClassList, ignore="history")
    assert harness.prove(s.log(), fresh=False)
    assert sorted(harness.report.notes) == ["changed_without_effect", "skipped"]


def test_a_class_attribute_that_observe_leaves_out_is_no_state():
    class Observed(s.ClassList):
        def observe(self):
            return {"total": self.total}

    assert ReplayHarness(Observed).prove(s.log(), fresh=False)


def test_one_replay_proves_nothing():
    with pytest.raises(ReplayUsageError, match="at least 2"):
        ReplayHarness(s.Sound).prove(s.log(), replays=1)


def test_this_process_is_left_as_it_was(caplog):
    def state():
        functions = (
            time.monotonic,
            random.random,
            os.urandom,
            s.pick,
            s.stopwatch,
            type(os.environ),
        )
        return functions, random.getstate(), dict(os.environ), time.tzname, dict(s.REMEMBERED)

    before, started = state(), time.time()
    with caplog.at_level(logging.WARNING):
        for subject in (s.CoinFlip, s.CachedClock, s.RememberedDay, s.ClockAmongLogging):
            findings(subject)
    assert state() == before
    assert s.first_seen.cache_info().currsize == 0
    assert all(started <= record.created <= time.time() for record in caplog.records)


def test_a_librarys_own_variable_counts_if_it_changes_a_value_and_not_if_it_only_breaks_the_library(
    monkeypatch,
):
    class Home(s.Sound):
        def add(self, payload):
            self.value = os.path.expanduser("~/orders")

    class Runs(s.Sound):
        def add(self, payload):
            self.value = os.path.basename(shutil.which("git"))

    monkeypatch.setenv("HOME", "/home/someone")
    (finding,) = findings(Home)
    assert (finding.cause, finding.actual, finding.detail) == (
        "environment",
        "'7/orders'",
        "seen with HOME='7'",
    )
    assert ReplayHarness(Runs).prove(s.log(), fresh=False)


def test_the_module_that_runs_async_subjects_is_known_by_its_right_name():
    assert importlib.util.find_spec(reads.OUR_LOOP)
