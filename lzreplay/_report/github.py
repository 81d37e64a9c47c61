"""Results as GitHub Actions takes them: annotations, and a job summary in Markdown."""

import html
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from lzreplay._base.revisions import checkout_of
from lzreplay._base.text import printable
from lzreplay._project.changes import CONFIG_CHANGES
from lzreplay._project.results import ProjectReport, Result
from lzreplay._report.terminal import (
    finding_lines,
    group_title,
    headline,
    new_groups,
    problem_lines,
    project_summary,
    sections,
)

# GitHub shows ten error annotations for a step, and drops a summary of over 1 MiB.
_MOST_ANNOTATIONS = 10
_MOST_CHARACTERS = 100_000


def annotations(outcome: ProjectReport) -> list[str]:
    """Workflow commands. A finding's is on its line, where that is known, and those come first."""
    workspace = checkout_of(outcome.root) or Path(os.environ.get("GITHUB_WORKSPACE", outcome.root))
    found: list[tuple[dict[str, str], Sequence[str]]] = []
    for results in outcome.by_check().values():
        said = set()
        for result in results:
            for location, lines in _faults(result, results):
                place = _place(location, outcome.root, workspace)
                if (location, *lines) in said:
                    continue
                said.add((location, *lines))
                found.append(({**place, "title": f"lzreplay {result.action} {result.name}"}, lines))
    found.sort(key=lambda one: "file" not in one[0])
    commands = [_command("error", properties, lines) for properties, lines in found[:_MOST_ANNOTATIONS]]
    commands += list(dict.fromkeys(_unreached(outcome, workspace)))[:_MOST_ANNOTATIONS]
    notes = ((one.name, one.report.notes.get(CONFIG_CHANGES, ())) for one in outcome.results)
    if changes := sorted({f"{name}: {change}" for name, some in notes for change in some}):
        commands.append(_command("warning", {"title": f"lzreplay: {CONFIG_CHANGES.heading}"}, changes))
    return commands


def job_summary(outcome: ProjectReport) -> str:
    title = f"{outcome.outcome}: {project_summary(outcome)}"
    lines = [
        f"## lzreplay {title}",
        "",
        "| Check | Action | Outcome | Streams | Events |",
        "|---|---|---|--:|--:|",
    ]
    for one in outcome.results:
        shown = one.report.outcome if one.report.passed else f"**{one.report.outcome}**"
        cells = [_markdown(one.name), one.action, shown, f"{one.report.streams:,}", f"{one.report.events:,}"]
        lines.append(f"| {' | '.join(cells)} |")
    left = _MOST_CHARACTERS
    for heading, body in sections(outcome):
        text = "\n".join(map(printable, body))[: max(left, 0)]
        left -= len(text)
        # Markdown is not read within <pre>.
        lines += ["", f"### {_markdown(heading)}", "", f"<pre>{html.escape(text, quote=False)}</pre>"]
    if left <= 0:
        lines += ["", "The rest is in the job's log."]
    return "\n".join([*lines, "", ""])


def defused(text: str) -> str:
    """Text in which the runner finds no workflow command, in either of its two spellings."""
    return re.sub(r"(?<![^\r\n])((?:[^\S\r\n]|\ufeff)*)::", r"\1\\::", text).replace("##[", "##\\[")


def _faults(result: Result, siblings: Sequence[Result]) -> Iterator[tuple[str | None, Sequence[str]]]:
    report = result.report
    for group in new_groups(result, siblings):
        yield group[0].location, [group_title(group, report), *finding_lines(group[0])]
    if not report.passed and (report.errors or not report.findings):
        yield None, problem_lines(report)[:_MOST_ANNOTATIONS] or [headline(report)]


def _unreached(outcome: ProjectReport, workspace: Path) -> Iterator[str]:
    for one in outcome.results:
        changed = one.report.reach.changed_lines
        for line in changed.unreached if changed else ():
            # A deleted line has no place in today's file.
            place = {} if line.is_deleted else _place(line.location, outcome.root, workspace)
            title = f"lzreplay {one.action} {one.name}"
            yield _command("warning", {**place, "title": title}, [f"No event reached the change at {line}."])


def _place(location: str | None, root: Path, workspace: Path) -> dict[str, str]:
    file, _, line = (location or "").rpartition(":")
    path = (root / file).resolve()
    if not line.isdecimal() or not path.is_relative_to(workspace):
        return {}
    return {"file": path.relative_to(workspace).as_posix(), "line": line}


def _command(level: str, properties: dict[str, str], lines: Sequence[str]) -> str:
    def escaped(text: str, characters: str) -> str:
        return re.sub(f"[{characters}]", lambda found: f"%{ord(found[0]):02X}", printable(text))

    listed = ",".join(f"{name}={escaped(value, '%:,')}" for name, value in properties.items())
    return f"::{level} {listed}::" + "%0A".join(escaped(line, "%") for line in lines)


def _markdown(text: str) -> str:
    return re.sub(r"[^\w .,:-]|\b_|_\b", lambda found: f"&#{ord(found[0])};", printable(text))
