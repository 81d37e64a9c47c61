"""A report for people, on one screen."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile

from lzreplay._actions.accept_advice import IF_INTENDED, IF_RENAMED
from lzreplay._actions.shared_differences import SHARED
from lzreplay._base.notes import as_topic
from lzreplay._base.text import count, redact
from lzreplay._check.report import Report
from lzreplay._fingerprint.divergence import SOLE_STREAM, ReplayDivergence
from lzreplay._project.results import ProjectReport, Result
from lzreplay._report.reach import reach_lists, tally_lines

_GROUPS_IN_FULL = 4
_GROUPS_IN_BRIEF = 12
_PROBLEMS_SHOWN = 5
_ITEMS_SHOWN = 12
_APART = ", apart from what is listed below"

_PASSES = {
    "record": "{}",
    "verify": "{} replayed as recorded",
    "prove": "{} replayed the same each time",
    "compare": "{} replayed the same under both versions",
}
_SIDES = {
    "prove": "Expected values are the control run's, and actual ones the varied run's.",
    "compare": "Expected values are the revision's, and actual ones the working tree's.",
}
Group = Sequence[ReplayDivergence]


def report_lines(report: Report) -> list[str]:
    steps = {command: purpose for purpose, command in report.next_steps.items()}
    if report.refused:
        lines = "\n".join([headline(report), *problem_lines(report)[1:]]).split("\n")
        return _paragraphs(lines, _step_lines(steps))
    if report.body is not None:
        return [headline(report), *report.body]
    return _paragraphs(
        [headline(report)], _body(report, report.groups(), note_lines(report)), _step_lines(steps)
    )


def project_lines(outcome: ProjectReport) -> list[str]:
    """A line for each action of each check, and then whatever more any of them has to say."""
    rows = [(one.name, one.action, one.report.outcome, brief(one.report)) for one in outcome.results]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    table = ["  " + "  ".join([*map(str.ljust, row, widths), row[-1]]) for row in rows]
    rest = ([f"== {heading} ==", *lines] for heading, lines in sections(outcome))
    return _paragraphs([f"{outcome.outcome}: {project_summary(outcome)}"], table, *rest)


def project_summary(outcome: ProjectReport) -> str:
    checks = outcome.by_check().values()
    if failed := sum(not all(one.report.passed for one in results) for results in checks):
        return f"{failed:,} of {count(len(checks), 'check')} did not pass"
    is_weakened = any(_is_weakened(one.report) or _shortfall(one.report) for one in outcome.results)
    return f"{count(len(checks), 'check')} passed{_APART if is_weakened else ''}"


def sections(outcome: ProjectReport) -> Iterator[tuple[str, list[str]]]:
    """Headings with their lines. What several actions of one check have to say is said once."""
    for name, results in outcome.by_check().items():
        notes = [note_lines(one.report, [other.report for other in results]) for one in results]
        noted = Counter(note for lines in notes for note in lines)
        actions_by_lines: dict[tuple[str, ...], list[str]] = {}
        for one, its_notes in zip(results, notes, strict=True):
            if one.report.body is None:
                own = [note for note in its_notes if noted[note] == 1]
                lines = _body(one.report, new_groups(one, results), own)
            else:
                lines = list(dropwhile(lambda line: not line, one.report.body))
            actions_by_lines.setdefault(tuple(lines), []).append(one.action)
        for said, actions in actions_by_lines.items():
            if said:
                yield f"{name}: {', '.join(actions)}", list(said)
        if shared := [note for note, times in noted.items() if times > 1]:
            yield name, shared
    if steps := next_steps(outcome):
        yield "next", _step_lines(steps)


def new_groups(result: Result, siblings: Sequence[Result]) -> list[Group]:
    """The result's findings, less those of `verify` that `compare` gives with both values and the line."""
    compared = (one.report for one in siblings if (result.action, one.action) == ("verify", "compare"))
    known = {(one.stream, one.seq, one.kind, one.label) for report in compared for one in report.findings}
    groups = result.report.groups()
    return [group for group in groups if any((f.stream, f.seq, f.kind, f.label) not in known for f in group)]


def next_steps(outcome: ProjectReport) -> dict[str, str]:
    """Each suggested command with its purpose, less those for an action that has just run."""
    commands: dict[str, str] = {}
    for name, results in outcome.by_check().items():
        # For one purpose, compare's advice is the best, since it knows paths and properties. But where
        # verify could not place a difference, it has asked the revision, and adds what only it sees.
        ranked = sorted(results, key=lambda one: (bool(one.report.unplaced), one.action == "compare"))
        reports = [one.report for one in ranked if one.report.body is None]
        steps = {purpose: command for report in reports for purpose, command in report.next_steps.items()}
        if len(reports) > 1 and any(map(_outlasts_accept, reports)):
            steps = {why: one for why, one in steps.items() if why not in (IF_INTENDED, IF_RENAMED)}
        if IF_INTENDED in steps:
            # `accept` takes in new events too, and extending would fail until it has run.
            steps = {why: one for why, one in steps.items() if "--extend" not in one.split()}
        done = tuple(f"lzreplay {one.action} {name} " for one in results) if len(results) > 1 else ()
        commands |= {command: why for why, command in steps.items() if not f"{command} ".startswith(done)}
    return commands


def headline(report: Report) -> str:
    # A corpus says, for instance, "recorded twice.json: ...".
    if shortfall := _shortfall(report):
        return f"ok, but {shortfall}: {_passed(report)}"
    colon = "" if report.body is not None and report.outcome == "recorded" else ":"
    return f"{report.outcome}{colon} {summary(report)}"


def brief(report: Report) -> str:
    return "the check could not run" if report.refused else summary(report)


def summary(report: Report) -> str:
    """What the headline says after the outcome."""
    if report.refused:
        return redact(str(report.errors[0][1]))
    if report.summary:
        return report.summary
    match report.outcome:
        case "divergent":
            diverged = len({finding.stream for finding in report.findings})
            share = f"{diverged:,} of {report.streams:,} streams" if report.streams > 1 else "the replay"
            text = f"{share} diverged"
            if report.errors:
                text += ", and part of the check could not run"
        case "error":
            text = "the check could not run"
            if report.events:
                text += f" in full ({_size(report)} were read)"
        case "log_mismatch" | "stride_mismatch":
            text = "the fingerprint does not belong to this run"
            if not report.streams:
                text += ", so nothing was replayed"
        case _:
            text = _passed(report)
            if shortfall := _shortfall(report):
                text += f", but {shortfall}"
    return text


def _size(report: Report) -> str:
    return f"{count(report.events, 'event')} in {count(report.streams, 'stream')}"


def _passed(report: Report) -> str:
    return _PASSES[report.purpose].format(_size(report)) + (_APART if _is_weakened(report) else "")


def _shortfall(report: Report) -> str | None:
    changed = report.reach.changed_lines
    return changed.shortfall if changed and report.passed else None


def group_title(group: Group, report: Report) -> str:
    if report.streams < 2 or report.body is not None:
        return group[0].headline
    streams = len({finding.stream for finding in group})
    return f"{group[0].headline} in {streams:,} of {report.streams:,} streams"


def finding_lines(finding: ReplayDivergence) -> list[str]:
    return [f"  {name:<9}{text}" for name, text in [("at", finding.place), *finding.facts()]]


def problem_lines(report: Report) -> list[str]:
    """Mismatches and errors, with one line for all the streams that share a message."""
    streams_by_message: dict[str, list[str | None]] = {}
    for stream, problem in [*((getattr(m, "stream", None), m) for m in report.mismatches), *report.errors]:
        streams_by_message.setdefault(redact(str(problem)), []).append(stream)
    lines = []
    for message, (first, *rest) in streams_by_message.items():
        others = f" and {len(rest):,} more" if rest else ""
        lines.append(message if first in (None, SOLE_STREAM) else f"stream {first}{others}: {message}")
    return lines


def note_lines(report: Report, siblings: Sequence[Report] = ()) -> list[str]:
    """How to read the values, and what the check left out."""
    has_values = any(finding.kind == "value" for finding in report.findings)
    lines = [_SIDES[report.purpose]] if has_values and report.purpose in _SIDES else []
    globs, labels = report.rules.ignore, sorted(report.notes.get("ignored", ()))
    if globs and labels and not report.mismatches:
        matching = f" (by --ignore {', '.join(globs)})" if sorted(globs) != labels else ""
        lines.append(f"Ignored: {_listed(labels)}{matching}")
    if report.rules.rename:
        lines.append(
            "Renamed: " + ", ".join(f"{old} is now {new}" for old, new in report.rules.rename.items())
        )
    if report.unchecked_events:
        line = f"Left unchecked: {count(report.unchecked_events, 'event')}"
        if report.unchecked_streams:
            line += f", including {count(report.unchecked_streams, 'whole stream')}"
        if report.grown and not report.mismatches:
            line += ". New events were replayed too, but have no recorded values."
        lines.append(line)
    if report.values_withheld and report.findings:
        why = "the source is encrypted. --show-values shows them" if report.encrypted else "of --redact"
        lines.append(f"Values are withheld because {why}.")
    # The adapter may list the same differences from the source in its own words.
    said = [items for one in (report, *siblings) for topic, items in one.notes.items() if topic != SHARED]
    for topic, items in sorted(report.notes.items()):
        if topic != "ignored" and not (topic == SHARED and items <= set().union(*said)):
            lines.append(f"{as_topic(topic).heading}: {_listed(sorted(items))}")
    if (changed := report.reach.changed_lines) and not changed.lines:
        lines.append("No line of replay code has changed.")
    lines += [f"{heading}: {_listed(items)}" for heading, items in reach_lists(report) if items]
    tallied = tally_lines(report)
    return lines + tallied[:_ITEMS_SHOWN] + _more(len(tallied) - _ITEMS_SHOWN)


def _brief_place(finding: ReplayDivergence) -> str:
    return f"{finding.type}, {finding.place}" if finding.type else finding.place


def _body(report: Report, groups: Sequence[Group], notes: Sequence[str]) -> list[str]:
    in_full, rest = groups[:_GROUPS_IN_FULL], groups[_GROUPS_IN_FULL:]
    in_brief = [f"{group_title(one, report)} ({_brief_place(one[0])})" for one in rest[:_GROUPS_IN_BRIEF]]
    problems = problem_lines(report)
    if report.refused:
        return "\n".join(problems).split("\n")
    return _paragraphs(
        *([group_title(group, report), *finding_lines(group[0])] for group in in_full),
        in_brief + _more(len(rest) - _GROUPS_IN_BRIEF),
        problems[:_PROBLEMS_SHOWN] + _more(len(problems) - _PROBLEMS_SHOWN),
        notes,
        [report.closing] if report.closing else [],
    )


def _outlasts_accept(report: Report) -> bool:
    has_hidden_input = any(finding.cause for finding in report.findings)
    # A proof's other findings are differences from a history, which pass once a baseline shares them.
    has_faults = report.has_faults and report.purpose != "prove"
    has_other_log = any(getattr(one, "change", None) != "grew" for one in report.mismatches)
    return bool(report.errors) or has_other_log or has_faults or has_hidden_input


def _is_weakened(report: Report) -> bool:
    return bool(report.unchecked_events) or any(as_topic(topic).weakens_pass for topic in report.notes)


def _step_lines(steps: Mapping[str, str]) -> list[str]:
    return [line for command, purpose in steps.items() for line in (f"{purpose}:", f"  {command}")]


def _paragraphs(*paragraphs: Sequence[str]) -> list[str]:
    return [line for lines in paragraphs if lines for line in ("", *lines)][1:]


def _listed(items: Sequence[str]) -> str:
    return ", ".join([*items[:_ITEMS_SHOWN], *_more(len(items) - _ITEMS_SHOWN)])


def _more(number: int) -> list[str]:
    return [f"and {number:,} more (--json lists all)"] if number > 0 else []
