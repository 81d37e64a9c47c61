"""Run a check for a command, and turn its report into the command's verdict."""

from dataclasses import replace
from pathlib import Path

from lzreplay._actions.running import Action
from lzreplay._check.check import Check
from lzreplay._check.report import Report
from lzreplay._cli.options import as_run_here
from lzreplay._cli.progress import show_progress
from lzreplay._cli.verdict import Verdict, report_goes_to_terminal
from lzreplay._project.changes import note_changes
from lzreplay._project.config import load_project
from lzreplay._project.results import ProjectReport, Result, result_of
from lzreplay._report.terminal import report_lines
from lzreplay.errors import ReplayUsageError


def run_and_conclude(check: Check, action: Action) -> Verdict:
    with show_progress() as progress:
        result = result_of(check, action, progress=progress, on_terminal=report_goes_to_terminal())
    if check.configured and action.name in ("verify", "compare"):
        against = check.against if check.against != check.configured.against else None
        note_changes(load_project(), [result], against)
    shown = result.for_terminal or result.report
    shown.next_steps = {purpose: as_run_here(command) for purpose, command in shown.next_steps.items()}
    return _verdict(result)


def failure(command: str, message: str) -> Verdict:
    """The verdict of a command that could not start, or did not finish."""
    verdict = _verdict(Result("lzreplay", command, Report.refusal(command, ReplayUsageError(message))))
    return replace(verdict, document={**verdict.document, "checks": []}) if command == "check" else verdict


def _verdict(result: Result) -> Verdict:
    report = result.for_terminal or result.report
    return Verdict(
        report.outcome, report_lines(report), report.to_json(), ProjectReport([result], Path.cwd())
    )
