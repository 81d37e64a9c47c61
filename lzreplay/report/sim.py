"""Simulated runs as lines for people and as a JSON document. Each seed counts as a stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from lzreplay.sim.narration import (
    describe_excused,
    describe_size,
    describe_variety,
    format_event,
    last_events,
)
from lzreplay.sim.outcome import RunFailure, RunReport
from lzreplay.sim.regressions import Retrial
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


@dataclass(frozen=True)
class RetriedCapsule:
    path: Path
    retrial: Retrial
    replay_command: str


def describe_search(
    result: SearchResult, saved: Sequence[SavedFailure], retried: Sequence[RetriedCapsule], seeds_wanted: int
) -> Description:
    not_run = seeds_wanted - result.seeds_run
    errors = [message for message in (result.error, *(each.problem for each in saved)) if message]
    still_failing = [failure for each in retried if (failure := each.retrial.report.failure)]
    lines = []
    if saved or still_failing or not errors:
        lines.append(_search_headline(result, still_failing))
        if result.seeds_run:
            lines.append(describe_variety(result))
        if result.excused:
            lines.append(describe_excused(result.excused))
        if not_run:
            lines.append(f"The search stopped early: {not_run:,} of the seeds were not run.")
    for shown_failure in saved[:_FAILURES_SHOWN]:
        lines += ["", *_saved_lines(shown_failure)]
    if len(saved) > _FAILURES_SHOWN:
        lines += ["", f"and {len(saved) - _FAILURES_SHOWN:,} more, whose capsules --json lists"]
    findings = [
        _finding(each.found.report, each.capsule)
        | {"seeds": each.found.seeds, "commands": dict(each.commands)}
        for each in saved
    ]
    shown = {each.found.failure.identity for each in saved}
    if retried and lines:
        lines.append("")
        for each in retried:
            report = each.retrial.report
            lines.append(f"{each.path}: {each.retrial}")
            if report.failure and report.failure.identity not in shown:
                shown.add(report.failure.identity)
                lines += [f"  {line}" for line in (*_failure_lines(report), f"replay: {each.replay_command}")]
                findings.append(
                    _finding(report, each.path) | {"seeds": [], "commands": {"replay": each.replay_command}}
                )
    document = _document(result.seeds_run, result.events, result.choices, findings, errors) | {
        "seeds_not_run": not_run,
        "schedules": result.schedules,
        "faults_fired": dict(sorted(result.faults_fired.items())),
        "excused": dict(sorted(result.excused.items())),
        "saved_capsules": list(map(_retrial_document, retried)),
    }
    return [*lines, *(f"error: {message}" for message in errors)], document


def _search_headline(result: SearchResult, still_failing: Sequence[RunFailure]) -> str:
    seeds = count(result.seeds_run, "seed")
    if result.failures:
        failed = len({seed for found in result.failures for seed in found.seeds})
        headline = f"divergent: {count(len(result.failures), 'distinct failure')}, in {failed:,} of {seeds}"
    elif still_failing:
        distinct = count(len({failure.identity for failure in still_failing}), "distinct failure")
        headline = f"divergent: {distinct}, in {count(len(still_failing), 'saved capsule')}"
    else:
        headline = f"ok: {seeds} passed and replayed exactly, with {count(result.choices, 'choice')}"
        if result.excused:
            headline += ", apart from what is listed below"
    if result.schedules == 1 < result.seeds_run and not (result.failures or still_failing):
        return f"{headline}, but every seed ran a single schedule"
    return headline


def _saved_lines(saved: SavedFailure) -> list[str]:
    report = saved.found.report
    lines = _failure_lines(report)
    if saved.found.failure.kind != "never_held":
        size = f", after {describe_size(report)}" if report.tape_complete else ""
        lines.append(f"  in {count(len(saved.found.seeds), 'seed')}, first {report.seed}{size}")
    if not saved.capsule:
        lines += [f"  {line}" for line in last_events(report)]
    return [*lines, *(f"  {name}: {command}" for name, command in saved.commands.items())]


def describe_retrial(
    retried: RetriedCapsule, allowed: Sequence[str], whole_trace: bool, search_command: str
) -> Description:
    report = retried.retrial.report
    lines = [f"{'divergent' if report.failure else 'ok'}: {retried.retrial}"]
    if report.failure is None:
        lines.append(
            f"An edit can also move a failure to other schedules. Search again with: {search_command}"
        )
    document = _run_document(report, retried.path) | {"exact": False, "allowed_to_change": list(allowed)}
    return [*lines, *_run_lines(report, whole_trace)], document | _retrial_document(retried)


def _retrial_document(retried: RetriedCapsule) -> dict[str, object]:
    retrial = retried.retrial
    return {
        "capsule": str(retried.path),
        "verdict": retrial.verdict,
        "decisions_followed": retrial.fitted,
        "changed": list(retrial.changed),
    }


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
    document = _run_document(report, path) | {"exact": exact, "allowed_to_change": list(allowed)}
    return [*lines, *_run_lines(report, whole_trace)], document


def _run_lines(report: RunReport, whole_trace: bool) -> list[str]:
    events = list(map(format_event, report.trace)) if whole_trace else last_events(report)
    lines = ["", *events] if events and (whole_trace or report.failure) else []
    if report.excused:
        lines.append(describe_excused(dict.fromkeys(report.excused, 1)))
    return [*lines, "", *_failure_lines(report)] if report.failure else lines


def describe_shrink(
    original: RunReport, shrunk: RunReport, path: Path, command: str, out_of_time: bool
) -> Description:
    lines = [f"recorded {path}: {describe_size(shrunk)}, down from {describe_size(original)}"]
    if out_of_time:
        lines.append("The time limit was reached: shrinking the result may make it simpler still.")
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
