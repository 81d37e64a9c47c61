"""Run a check for a command, and turn its report into the command's verdict."""

from dataclasses import replace
from pathlib import Path

import click

from lzreplay.actions.running import Action, run
from lzreplay.cli.options import FILE
from lzreplay.cli.progress import show_progress
from lzreplay.cli.verdict import Verdict, report_goes_to_terminal
from lzreplay.errors import ReplayProofError
from lzreplay.replay.check import Check
from lzreplay.replay.privacy import as_shown
from lzreplay.replay.report import Report
from lzreplay.report.terminal import report_lines

html_option = click.option("--html", type=FILE, help="Also write the report as one self-contained page.")


def run_and_conclude(check: Check, action: Action, html: Path | None = None) -> Verdict:
    """A check that cannot start writes its page too, so that no stale pass is left."""
    if html:
        from lzreplay.report.page import refuse_other_file, write_page

        refuse_other_file(html)
    with show_progress() as progress:
        report = run(check, action, progress=progress, on_terminal=report_goes_to_terminal())
    if html:
        try:
            write_page(as_shown(report, redact=check.redact, show_values=check.show_values), html)
        except ReplayProofError as error:
            report = replace(report, errors=[*report.errors, (None, error)])
    return conclude(report)


def conclude(report: Report) -> Verdict:
    return Verdict(report.outcome, report_lines(report), report.to_json())
