"""The one way to run a check."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Protocol

from lzreplay._check.check import Check
from lzreplay._check.privacy import as_shown
from lzreplay._check.progress import Progress
from lzreplay._check.registry import broken_adapters
from lzreplay._check.report import Report
from lzreplay.errors import ReplayProofError, ReplayUsageError


class Action(Protocol):
    name: ClassVar[str]

    def perform(self, check: Check, progress: Progress | None) -> Report: ...


def run(
    check: Check, action: Action, *, progress: Progress | None = None, on_terminal: bool = False
) -> Report:
    """Do something with a check, and report what came of it, even if it could not run.

    Private values are withheld, unless the check shows them or the report is to be read `on_terminal`.
    """
    try:
        report = action.perform(check, progress).with_hangs_as_findings()
    except ReplayProofError as error:
        report = Report.refusal(action.name, error)
    if check.reach_data:
        save_reach([report], Path(check.reach_data))
    if report.outcome == "error" and not report.events:
        # One of them may have been the right one.
        report.errors += [(None, ReplayUsageError(fault)) for fault in broken_adapters()]
    return as_shown(report, redact=check.redact, show_values=check.show_values or on_terminal)


def save_reach(reports: Sequence[Report], path: Path) -> None:
    """Write what the reports reached to one data file of coverage.py's. A failure is added to each."""
    from lzreplay._reach.branches import write_data

    try:
        if counts := [report.reach.counts for report in reports if report.reach.counts]:
            write_data(counts, path)
    except ReplayProofError as error:
        for report in reports:
            report.errors.append((None, error))
