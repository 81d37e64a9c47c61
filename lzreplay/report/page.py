"""A report as one self-contained HTML page."""

import linecache
from collections.abc import Mapping
from pathlib import Path

import jinja2

from lzreplay.atomic import atomic_write
from lzreplay.replay.report import Report
from lzreplay.report.terminal import group_title, headline, note_lines, problem_lines
from lzreplay.report.timeline import build_timeline
from lzreplay.text import printable

_MOST_LISTED = 200
_CONTEXT_LINES = 2


def write_page(report: Report, next_steps: Mapping[str, str], path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lzreplay.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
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
        summary=headline(report).partition(": ")[2],
        groups=[(group_title(group, report), group) for group in report.groups()],
        problems=problem_lines(report),
        notes=note_lines(report),
        timelines=timelines,
        next_steps=next_steps,
        source_lines=_source_lines,
        most=_MOST_LISTED,
    )
    with atomic_write(path, overwrite=True) as file:
        file.write(page.encode())


def _source_lines(location: str) -> list[tuple[int, str, bool]]:
    """The number and text of the lines around `file:line`, and whether each is that line."""
    file, _, number = location.rpartition(":")
    line = int(number) if number.isdigit() else 0
    numbered = list(enumerate(linecache.getlines(file), 1))
    near = numbered[max(0, line - 1 - _CONTEXT_LINES) : line + _CONTEXT_LINES]
    return [(index, text.rstrip().expandtabs(4), index == line) for index, text in near]
