"""A report for people, on one screen."""

from collections.abc import Iterator, Sequence

from lzreplay.fingerprint.divergence import SOLE_STREAM, ReplayDivergence
from lzreplay.notes import as_topic
from lzreplay.replay.report import Report
from lzreplay.text import count, redact

_GROUPS_IN_FULL = 4
_GROUPS_IN_BRIEF = 12
_PROBLEMS_SHOWN = 5
_ITEMS_SHOWN = 12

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


def report_lines(report: Report) -> list[str]:
    if report.refused:
        return "\n".join([f"error: {summary(report)}", *problem_lines(report)[1:]]).split("\n")
    if report.body is not None:
        return [
            f"{report.outcome}{'' if report.outcome == 'recorded' else ':'} {summary(report)}",
            *report.body,
        ]
    lines = [f"{report.outcome}: {summary(report)}"]
    groups = report.groups()
    for group in groups[:_GROUPS_IN_FULL]:
        lines += ["", group_title(group, report), *_example(group[0])]
    if rest := groups[_GROUPS_IN_FULL:]:
        lines += [
            "",
            *(
                f"{group_title(group, report)} ({_brief_place(group[0])})"
                for group in rest[:_GROUPS_IN_BRIEF]
            ),
        ]
        lines += _more(len(rest) - _GROUPS_IN_BRIEF)
    problems = problem_lines(report)
    for section in (problems[:_PROBLEMS_SHOWN] + _more(len(problems) - _PROBLEMS_SHOWN), note_lines(report)):
        lines += ["", *section] if section else []
    if report.closing:
        lines += ["", report.closing]
    if report.next_steps:
        lines.append("")
    for purpose, command in report.next_steps.items():
        lines += [f"{purpose}:", f"  {command}"]
    return lines


def summary(report: Report) -> str:
    """What the headline says after the outcome."""
    if report.refused:
        return redact(str(report.errors[0][1]))
    if report.summary:
        return report.summary
    size = f"{count(report.events, 'event')} in {count(report.streams, 'stream')}"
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
                text += f" in full ({size} were read)"
        case "log_mismatch" | "stride_mismatch":
            text = "the fingerprint does not belong to this run"
            if not report.streams:
                text += ", so nothing was replayed"
        case _:
            text = _PASSES[report.purpose].format(size)
            if report.unchecked_events or any(as_topic(topic).weakens_pass for topic in report.notes):
                text += ", apart from what is listed below"
    return text


def group_title(group: Sequence[ReplayDivergence], report: Report) -> str:
    streams = len({finding.stream for finding in group})
    return group[0].headline + f" in {streams:,} of {report.streams:,} streams" * (report.streams > 1)


def problem_lines(report: Report) -> list[str]:
    """Mismatches and errors, with one line for all the streams that share a message."""
    streams_by_message: dict[str, list[str | None]] = {}
    for stream, problem in [*((getattr(m, "stream", None), m) for m in report.mismatches), *report.errors]:
        streams_by_message.setdefault(redact(str(problem)), []).append(stream)
    return [
        message
        if first in (None, SOLE_STREAM)
        else f"stream {first}{f' and {len(rest):,} more' * bool(rest)}: {message}"
        for message, (first, *rest) in streams_by_message.items()
    ]


def note_lines(report: Report) -> list[str]:
    """How to read the values, and what the check left out."""
    has_values = any(finding.kind == "value" for finding in report.findings)
    lines = [_SIDES[report.purpose]] if has_values and report.purpose in _SIDES else []
    if report.rules.ignore and not report.mismatches:
        globs, labels = report.rules.ignore, sorted(report.notes.get("ignored", ()))
        matching = f" (by --ignore {', '.join(globs)})" * (sorted(globs) != labels)
        lines.append(f"Ignored: {_listed(labels) or 'nothing matched'}{matching}")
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
    for topic, items in sorted(report.notes.items()):
        if topic != "ignored":
            lines.append(f"{as_topic(topic).heading}: {_listed(sorted(items))}")
    return lines


def _brief_place(finding: ReplayDivergence) -> str:
    return f"{finding.type}, {finding.place}" if finding.type else finding.place


def _example(finding: ReplayDivergence) -> Iterator[str]:
    for name, text in [("at", finding.place), *finding.facts()]:
        yield f"  {name:<9}{text}"


def _listed(items: Sequence[str]) -> str:
    return ", ".join([*items[:_ITEMS_SHOWN], *_more(len(items) - _ITEMS_SHOWN)])


def _more(number: int) -> list[str]:
    return [f"and {number:,} more (--json lists all)"] if number > 0 else []
