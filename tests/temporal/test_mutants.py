import json

import pytest

from lzreplay import ReplayHarness
from tests.support import lzreplay_json
from tests.temporal.histories import (
    HISTORIES,
    ODD,
    ORDER,
    TEMPORAL,
    against_fingerprint,
    against_history,
    edited_text,
)

MUTANTS = json.loads((TEMPORAL / "mutants.json").read_text())


def of_kind(kind):
    chosen = [mutant for mutant in MUTANTS if mutant["kind"] == kind]
    return pytest.mark.parametrize("mutant", chosen, ids=lambda mutant: mutant["name"])


@of_kind("bug")
def test_each_bug_is_caught_at_its_event(mutant, edited):
    history = HISTORIES / f"{mutant['history']}.json"
    options = {"observe_query": mutant["options"][1]} if "options" in mutant else {}
    # Whatever the hash seed, this set must not happen to come out sorted.
    new = "reversed(sorted(self.recipients))" if mutant["name"] == "set_iteration" else mutant["new"]
    changed = edited("workflows", mutant["old"], new).WORKFLOWS
    from_the_history = against_history(changed, history, **options)
    assert bool(from_the_history) != mutant["needs_fingerprint"]
    findings = against_fingerprint(edited("workflows").WORKFLOWS, changed, history, **options)
    assert (from_the_history or findings)[0].seq - mutant["near_event_id"] in (0, 2)
    assert any(finding.seq - mutant["near_event_id"] in (0, 2) for finding in findings)
    assert findings[0].blocking == mutant["stock_replayer_catches"]


@of_kind("harmless")
def test_each_harmless_edit_passes(mutant, edited, cases_on_path):
    before, after = edited("workflows").WORKFLOWS, edited("workflows", mutant["old"], mutant["new"]).WORKFLOWS
    for source, options in ((HISTORIES, {}), (ODD / "order-codec.json", {"codec": "codec:NonceCodec"})):
        fingerprint = ReplayHarness(before, observe_query="summary", **options).record(source)
        assert ReplayHarness(after, **options).check(source, fingerprint) == ()


@of_kind("rename")
def test_each_rename_passes_only_when_declared(mutant, edited):
    fingerprint = ReplayHarness(edited("workflows").WORKFLOWS).record(ORDER)
    after = edited("workflows", mutant["old"], mutant["new"]).WORKFLOWS
    old, new = (mutant[side].removeprefix("self.") for side in ("old", "new"))
    assert {finding.label for finding in ReplayHarness(after).check(ORDER, fingerprint)} == {old, new}
    assert ReplayHarness(after, rename={old: new}).check(ORDER, fingerprint) == ()


def test_the_odd_histories_pass(cases_on_path):
    import odd_workflows
    import workflows

    harness = ReplayHarness([*workflows.WORKFLOWS, odd_workflows.Flaky], codec="codec:NonceCodec")
    harness.verify(ODD, harness.record(ODD))
    assert harness.report.streams == 4


def test_a_finding_has_the_path_and_both_values(edited):
    changed = edited("workflows", "self.total - self.discount, str(", "self.total, str(")
    [finding] = against_fingerprint(edited("workflows").WORKFLOWS, changed.WORKFLOWS, ORDER)
    assert (finding.kind, finding.seq, finding.event) == ("command", 44, "ActivityTaskScheduled")
    assert (finding.path, finding.expected, finding.actual) == (
        "activity.charge.input[0]['cents']",
        "3066",
        "3406",
    )


def test_a_glob_accepts_its_class_and_nothing_else(edited):
    fingerprint = ReplayHarness(edited("workflows").WORKFLOWS).record(ORDER)
    shorter = ("timedelta(seconds=30)", "timedelta(seconds=3)")
    changed = edited("workflows", *shorter).WORKFLOWS
    glob = "*activity.*.timeout"
    harness = ReplayHarness(changed, ignore=glob)
    assert harness.check(ORDER, fingerprint) == ()
    assert "activity.charge.timeout" in harness.report.notes["ignored"]
    worse = edited("workflows", *shorter, "maximum_attempts=5", "maximum_attempts=1").WORKFLOWS
    assert [finding.label for finding in against_history(worse, ORDER, ignore=glob)] == [
        "activity.charge.retry_policy"
    ]


def test_what_would_get_runs_stuck_cannot_be_ignored(edited):
    changed = edited("workflows", "await workflow.sleep(timedelta(seconds=1))", "pass").WORKFLOWS
    [finding] = against_history(changed, ORDER, ignore="workflow.commands")
    assert (finding.seq, finding.expected, finding.actual) == (50, "timer 0:00:01", "child Shipment")
    assert finding.blocking


def test_a_change_before_a_structural_one_is_reported_too(edited):
    changed = edited("workflows", "await workflow.sleep(timedelta(seconds=1))", "pass", "days=3", "days=4")
    assert [finding.seq for finding in against_history(changed.WORKFLOWS, ORDER)] == [21, 50]


def test_an_exception_is_tied_to_its_task_and_line(tmp_path):
    text = edited_text("workflows", "self.total // 100", "self.total // 0")
    (tmp_path / "workflows.py").write_text(text)
    code, report = lzreplay_json("record", "workflows:WORKFLOWS", HISTORIES, "-o", "out", cwd=tmp_path)
    [finding] = report["findings"]
    line = text[: text.index("// 0")].count("\n") + 1
    assert (code, finding["kind"], finding["seq"], finding["location"]) == (
        1,
        "raised",
        48,
        f"workflows.py:{line}",
    )
    assert finding["actual"].startswith("ZeroDivisionError")
