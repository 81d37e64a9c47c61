"""Results as one self-contained HTML page."""

import linecache
from functools import partial
from pathlib import Path

import jinja2

from lzreplay._base.text import Shown, printable
from lzreplay._check.report import Report
from lzreplay._project.results import ProjectReport
from lzreplay._report import terminal
from lzreplay._report.listings import changed_files, counted_files
from lzreplay._report.timeline import Timeline, build_timeline

_MOST_LISTED = 200
_CONTEXT_LINES = 2


def page(outcome: ProjectReport) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lzreplay._report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) in (str, Shown) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        outcome=outcome,
        words=terminal,
        timelines_of=_timelines,
        source_lines=partial(_source_lines, outcome.root),
        changed_files=partial(changed_files, outcome.root),
        counted_files=counted_files,
        most=_MOST_LISTED,
    )


def _timelines(report: Report) -> list[Timeline]:
    return [
        build_timeline(record, [finding for finding in report.findings if finding.stream == stream])
        for stream, record in report.baselines.items()
        if not report.mismatches
    ]


def _source_lines(root: Path, location: str) -> list[tuple[int, str, bool]]:
    """The number and text of the lines around `file:line`, and whether each is that line."""
    file, _, number = location.rpartition(":")
    line = int(number) if number.isdigit() else 0
    linecache.checkcache(str(root / file))
    numbered = list(enumerate(linecache.getlines(str(root / file)), 1))
    near = numbered[max(0, line - 1 - _CONTEXT_LINES) : line + _CONTEXT_LINES]
    return [(index, text.rstrip().expandtabs(4), index == line) for index, text in near]
