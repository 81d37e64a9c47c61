"""A report as one self-contained HTML page."""

import linecache
import re
from pathlib import Path

import jinja2

from lzreplay.atomic import atomic_write
from lzreplay.errors import ReplayUsageError
from lzreplay.replay.report import Report
from lzreplay.report.terminal import group_title, note_lines, problem_lines, summary
from lzreplay.report.timeline import build_timeline
from lzreplay.text import Shown, printable

_MOST_LISTED = 200
_CONTEXT_LINES = 2
_OUR_PAGE = re.compile(rb"<!doctype html>.*<title>lzreplay \w+: ", re.S)
_HEAD_BYTES = 1024


def refuse_other_file(path: Path) -> None:
    """A page replaces only an earlier page, or a file that holds nothing."""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and not _OUR_PAGE.match(head):
            raise ReplayUsageError(f"{path} is not a report of lzreplay's, so --html will not replace it")


def write_page(report: Report, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lzreplay.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) in (str, Shown) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    timelines = [
        build_timeline(record, [finding for finding in report.findings if finding.stream == stream])
        for stream, record in report.baselines.items()
        if not report.mismatches
    ]
    page = environment.get_template("page.html").render(
        report=report,
        summary=summary(report),
        groups=[(group_title(group, report), group) for group in report.groups()],
        problems=problem_lines(report),
        notes=note_lines(report),
        timelines=timelines,
        next_steps=report.next_steps,
        source_lines=_source_lines,
        most=_MOST_LISTED,
    )
    refuse_other_file(path)
    with atomic_write(path, overwrite=True) as file:
        file.write(page.encode())


def _source_lines(location: str) -> list[tuple[int, str, bool]]:
    """The number and text of the lines around `file:line`, and whether each is that line."""
    file, _, number = location.rpartition(":")
    line = int(number) if number.isdigit() else 0
    numbered = list(enumerate(linecache.getlines(file), 1))
    near = numbered[max(0, line - 1 - _CONTEXT_LINES) : line + _CONTEXT_LINES]
    return [(index, text.rstrip().expandtabs(4), index == line) for index, text in near]
