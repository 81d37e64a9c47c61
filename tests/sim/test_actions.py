from pathlib import Path

from lzreplay._actions.running import run
from lzreplay._report.terminal import report_lines
from lzreplay.sim.actions import ReplaySimulation, SearchSeeds, scenario_check


def unlucky(world):
    assert world.choose_int_less_than("number", 4) != 3, "a secret"


def test_a_search_and_a_replay_report_like_any_check(tmp_path):
    check = scenario_check(unlucky).with_keywords(jobs=1)
    [finding] = run(check, SearchSeeds(20, capsules=tmp_path)).findings
    assert "test_actions.py:" in finding.location and "a secret" in finding.actual
    report = run(check.with_keywords(redact=True), ReplaySimulation(Path(finding.capsule)))
    assert (report.outcome, report.details["exact"]) == ("divergent", True)
    assert "a secret" not in f"{report.to_json()}{report_lines(report)}"
