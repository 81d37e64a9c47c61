"""Commands and signals are compared with the fingerprint or the revision, and not only with the history."""

import pytest

from lzreplay import ReplayDivergenceError, ReplayFingerprint, ReplayHarness
from tests.support import ROOT, lzreplay_json
from tests.temporal.histories import (
    EDGES,
    HISTORIES,
    ORDER,
    TOUR,
    against_fingerprint,
    against_history,
    commit,
    edited_text,
    events_of,
    line_of,
    save,
)

LABELLED, NOTES, BROADCAST = EDGES / "labelled.json", EDGES / "notes.json", HISTORIES / "broadcast.json"
NO_TIMER = ("await workflow.sleep(timedelta(seconds=1))", "pass")


def with_timeout(edited, timeout):
    return edited("edge_workflows", "seconds=30", timeout).Labelled


def test_record_lists_a_safe_difference_from_the_history(edited):
    harness = ReplayHarness(with_timeout(edited, "seconds=60"))
    fingerprint = harness.record(LABELLED)
    assert harness.report.notes["differs_from_the_history"] == {"activity.echo.timeout in Labelled"}
    assert harness.check(LABELLED, fingerprint) == ()


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize(
    ("then", "shown"), [("milliseconds=60", "microseconds=60000"), ("seconds=30", "seconds=30")]
)
def test_a_change_after_an_accepted_one_is_caught(then, shown, values, edited):
    before, after = with_timeout(edited, "seconds=60"), with_timeout(edited, then)
    [finding] = against_fingerprint(before, after, LABELLED, values=values)
    assert (finding.kind, finding.label, finding.seq) == ("command", "activity.echo.timeout", 5)
    assert ("seconds=60" in (finding.expected or "")) == values
    assert shown in finding.actual


def test_compare_fails_for_what_the_change_does_to_a_command(tmp_path):
    def compare(timeout):
        (tmp_path / "flows.py").write_text(edited_text("edge_workflows", "seconds=30", timeout) + "# New\n")
        return lzreplay_json("compare", "flows:Labelled", LABELLED, "--against", "HEAD", cwd=tmp_path)

    commit(tmp_path, "flows.py", edited_text("edge_workflows", "seconds=30", "seconds=60"))
    assert compare("seconds=60")[0] == 0
    code, report = compare("seconds=30")
    [finding] = report["findings"]
    assert (code, finding["expected"], finding["actual"]) == (
        1,
        "timedelta(seconds=60)",
        "timedelta(seconds=30)",
    )
    assert finding["location"] == f"flows.py:{line_of('edge_workflows', 'charge the card')}"


def test_what_would_get_runs_stuck_fails_record_and_an_unchanged_compare(edited, tmp_path):
    with pytest.raises(ReplayDivergenceError, match="open runs would get stuck"):
        ReplayHarness(edited("workflows", *NO_TIMER).OrderSaga, ignore="workflow.*").record(ORDER)
    commit(tmp_path, "flows.py", edited_text("workflows", *NO_TIMER))
    code, report = lzreplay_json("compare", "flows:OrderSaga", ORDER, "--against", "HEAD", cwd=tmp_path)
    assert (code, [finding["label"] for finding in report["findings"]]) == (1, ["workflow.commands"])


def test_appended_events_that_would_get_a_run_stuck_are_caught(edited, tmp_path):
    earlier = save(tmp_path / "earlier.json", events_of(ORDER)[:25])
    harness = ReplayHarness(edited("workflows", *NO_TIMER).OrderSaga)
    [finding] = harness.check(ORDER, harness.record(earlier), allow_appended=True)
    assert (finding.label, finding.seq) == ("workflow.commands", 50)


def test_each_workflow_type_has_findings_of_its_own(edited):
    longer = ("sleep(0.01)", "sleep(9)")
    harness = ReplayHarness(edited("edge_workflows", *longer).WORKFLOWS)
    harness.check(EDGES, ReplayHarness(edited("edge_workflows").WORKFLOWS).record(EDGES))
    groups = [(group[0].type, group[0].label) for group in harness.report.groups()]
    assert sorted(groups) == [("Labelled", "timer.duration"), ("Tagged", "timer.duration")]


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("stride", [1, 100])
def test_one_of_several_like_commands_is_named_by_its_event(values, stride, edited):
    edit = ('to, "sale")', 'to, "news" if to == sorted(self.recipients)[1] else "sale")')
    before, after = edited("workflows").Broadcast, edited("workflows", *edit).Broadcast
    [finding] = against_fingerprint(before, after, BROADCAST, values=values, stride=stride)
    assert (finding.seq, finding.path, finding.expected, finding.actual) == (
        6,
        "activity.notify.input[1]",
        "'sale'",
        "'news'",
    )


def test_a_wait_that_was_removed_is_one_finding_which_its_label_picks(edited, cases_on_path):
    before, after = edited("odd_workflows"), edited("odd_workflows", "lambda: self.go", "lambda: True")
    history = HISTORIES.parent / "odd" / "failed-task.json"
    findings = against_fingerprint(before.Flaky, after.Flaky, history)
    assert [one.label for one in findings if one.kind == "command"] == ["activity.notify.timing"]
    findings = against_fingerprint(before.Flaky, after.Flaky, history, ignore="activity.notify.timing")
    assert [one.label for one in findings if one.kind == "command"] == []


@pytest.mark.parametrize("length", [4, 5, 6])
def test_a_history_cut_among_its_last_commands_is_listed_and_still_shows_a_change(length, edited, tmp_path):
    cut = save(tmp_path / "cut.json", events_of(BROADCAST)[:length])
    harness = ReplayHarness(edited("workflows").Broadcast)
    fingerprint = harness.record(cut)
    assert harness.report.notes["differs_from_the_history"] == {"activity.notify in Broadcast"}
    assert harness.check(cut, fingerprint) == ()
    assert ReplayHarness(edited("workflows", '"sale"', '"news"').Broadcast).check(cut, fingerprint)


def test_an_attribute_does_not_hide_behind_a_command_of_its_name(edited):
    def desk(number):
        new = f'self.memo = {number}; workflow.upsert_memo({{"a": 1}})'
        return edited("tour_workflows", "self.clerk.served += 1", new).Desk

    assert [one.label for one in against_fingerprint(desk(1), desk(2), TOUR / "desk-1.json")] == ["memo"]


@pytest.mark.parametrize(
    ("old", "new", "headline"),
    [
        ("def note(", "def add_note(", "signal note is not handled"),
        ("text: str", "text: int", "signal note cannot be decoded"),
    ],
)
def test_a_signal_that_is_no_longer_handled_is_caught(old, new, headline, edited):
    before, after = edited("edge_workflows").Notes, edited("edge_workflows", old, new).Notes
    [finding] = against_fingerprint(before, after, NOTES)
    assert (finding.headline, finding.event) == (headline, "WorkflowExecutionSignaled")
    assert [one.headline for one in against_history(after, NOTES, ignore="signal.stray.*")] == [headline]


def test_a_signal_that_was_never_handled_is_only_listed(edited):
    harness = ReplayHarness(edited("edge_workflows").Notes)
    assert harness.check(NOTES, harness.record(NOTES)) == ()
    assert harness.report.notes["signals_not_handled"] == {"signal.stray.handler in Notes"}


def test_a_handler_that_the_run_method_sets_handles_what_came_before(edited):
    edits = ("def note(", "def take(", "await workflow.sleep(1)")
    later = 'workflow.set_signal_handler("note", self.take); await workflow.sleep(1)'
    after = edited("edge_workflows", *edits, later).Notes
    assert against_fingerprint(edited("edge_workflows").Notes, after, NOTES) == []


def test_a_version_1_fingerprint_has_the_history_for_its_commands(edited):
    fingerprint = ReplayFingerprint.load(ROOT / "tests" / "golden" / "temporal" / "orders.lzfp")
    harness = ReplayHarness(edited("workflows", "days=3", "days=4").WORKFLOWS)
    assert {finding.label for finding in harness.check(HISTORIES, fingerprint)} == {"timer.duration"}
    assert "which signals were handled" in harness.report.notes["version_1_lacks"]
