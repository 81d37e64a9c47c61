"""Turn a check's report into a command's verdict."""

from collections.abc import Mapping
from pathlib import Path

from lzreplay.cli.verdict import Verdict, privacy, report_goes_to_terminal
from lzreplay.errors import ReplayProofError
from lzreplay.replay.privacy import as_shown
from lzreplay.replay.report import Report
from lzreplay.report.document import report_document
from lzreplay.report.terminal import report_lines


def conclude(report: Report, next_steps: Mapping[str, str], html: Path | None = None) -> Verdict:
    """`next_steps` maps a purpose, such as "To find the cause", to a command that is ready to paste."""
    if html:
        from lzreplay.report.page import write_page

        try:
            write_page(as_shown(report, **privacy()), next_steps, html)
        except ReplayProofError as error:
            report.errors.append((None, error))
    report = as_shown(report, **privacy(on_terminal=report_goes_to_terminal()))
    lines = report_lines(report)
    if next_steps:
        lines.append("")
    for purpose, command in next_steps.items():
        lines += [f"{purpose}:", f"  {command}"]
    return Verdict(report.outcome, lines, report_document(report))
