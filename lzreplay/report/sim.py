"""Simulated runs as lines for people and as a JSON document. Each seed counts as a stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from lzreplay.sim.narration import describe_size, format_event, last_events
from lzreplay.sim.outcome import RunReport
from lzreplay.sim.search import FoundFailure, SearchResult
from lzreplay.text import count, redact

Description: TypeAlias = tuple[list[str], dict[str, object]]

_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class SavedFailure:
    """`commands` are what to do next, by name. `problem` is why a capsule could not be written."""

    found: FoundFailure
    capsule: Path | None
    commands: Mapping[str, str]
    problem: str | None = None


def describe_search(result: SearchResult, saved: Sequence[SavedFailure], seeds_wanted: int) -> Description:
    seeds, not_run = count(result.seeds_run, "seed"), seeds_wanted - result.seeds_run
    errors = [message for message in (result.error, *(each.problem for each in saved)) if message]
    if saved:
        failed = sum(len(each.found.seeds) for each in saved)
        lines = [f"divergent: {count(len(saved), 'distinct failure')}, in {failed:,} of {seeds}"]
    elif errors:
        lines = []
    else:
        lines = [f"ok: {seeds} passed and replayed exactly, with {count(result.choices, 'choice')}"]
    if lines and not_run:
        lines.append(f"The search stopped early: {not_run:,} of the seeds were not run.")
    for each in saved[:_FAILURES_SHOWN]:
        report = each.found.report
        size = f", after {describe_size(report)}" if report.tape_complete else ""
        lines += [
            "",
            *_failure_lines(report),
            f"  in {count(len(each.found.seeds), 'seed')}, first {report.seed}{size}",
        ]
        lines += [] if each.capsule else [f"  {line}" for line in last_events(report)]
        lines += [f"  {name}: {command}" for name, command in each.commands.items()]
    if len(saved) > _FAILURES_SHOWN:
        lines += ["", f"and {len(saved) - _FAILURES_SHOWN:,} more, whose capsules --json lists"]
    findings = [
        _finding(each.found.report, each.capsule)
        | {"seeds": each.found.seeds, "commands": dict(each.commands)}
        for each in saved
    ]
    document = _document(result.seeds_run, result.events, result.choices, findings, errors)
    return [*lines, *(f"error: {message}" for message in errors)], document | {"seeds_not_run": not_run}


def describe_replay(report: RunReport, path: Path, allowed: Sequence[str], whole_trace: bool) -> Description:
    exact = report.failure is None or report.failure.kind != "replay_diverged"
    if report.failure is None:
        lines = [f"ok: the run replayed exactly and passed, with {describe_size(report)}"]
    elif exact:
        lines = [f"divergent: the failure replayed exactly, with {describe_size(report)}"]
    else:
        lines = [f"divergent: the run no longer replays as {path} recorded it"]
    if allowed:
        lines.append(f"Not compared in the identity: {', '.join(allowed)}.")
    events = list(map(format_event, report.trace)) if whole_trace else last_events(report)
    lines += ["", *events] if events and (whole_trace or report.failure) else []
    lines += ["", *_failure_lines(report)] if report.failure else []
    return lines, _run_document(report, path) | {"exact": exact, "allowed_to_change": list(allowed)}


def describe_shrink(
    original: RunReport, shrunk: RunReport, path: Path, command: str, out_of_time: bool
) -> Description:
    lines = [f"recorded {path}: {describe_size(shrunk)}, down from {describe_size(original)}"]
    lines += ["The time limit was reached: shrinking the result may make it simpler still."] * out_of_time
    lines += ["", *events] if (events := last_events(shrunk)) else []
    lines += ["", *_failure_lines(shrunk), f"  replay: {command}"]
    before = {"decisions": len(original.tape), "injected_faults": len(original.injected_faults)}
    return lines, _run_document(shrunk, path) | {
        "before": before,
        "out_of_time": out_of_time,
        "commands": {"replay": command},
    }


def _failure_lines(report: RunReport) -> list[str]:
    first, *rest = str(report.failure).split("\n")
    return [first, *(f"    {line}" for line in rest)]


def _run_document(report: RunReport, path: Path) -> dict[str, object]:
    findings = [_finding(report, path)] if report.failure else []
    return _document(1, len(report.trace), len(report.tape), findings, [])


def _document(
    seeds: int, events: int, choices: int, findings: Sequence[object], errors: Sequence[str]
) -> dict[str, object]:
    listed = [{"stream": None, "message": message} for message in errors]
    return {"streams": seeds, "events": events, "choices": choices, "findings": findings, "errors": listed}


def _finding(report: RunReport, capsule: Path | None) -> dict[str, object]:
    failure = report.failure
    assert failure
    divergence = failure.divergence
    expected, actual = (divergence.expected, divergence.actual) if divergence else (None, None)
    return {
        "stream": str(report.seed),
        "seq": divergence and divergence.trace_index,
        "event": None,
        "kind": failure.kind,
        "label": failure.check,
        "path": None,
        "expected": expected and redact(str(expected)),
        "actual": actual and redact(str(actual)),
        "cause": failure.cause,
        "location": failure.location,
        "message": failure.message,
        "seed": report.seed,
        "tape_index": divergence and divergence.tape_index,
        "tape_complete": report.tape_complete,
        "decisions": len(report.tape),
        "injected_faults": len(report.injected_faults),
        "capsule": capsule and str(capsule),
    }
