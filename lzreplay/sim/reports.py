"""Turn simulated runs into a `Report`. Each seed counts as a stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lzreplay._base.text import count, redact
from lzreplay._check.report import Report
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay.errors import ReplayProofError
from lzreplay.sim._runs.outcome import RunFailure, RunReport
from lzreplay.sim._searching.retrials import Retrial
from lzreplay.sim._searching.search import FoundFailure, SearchResult
from lzreplay.sim.wording import (
    describe_excused,
    describe_size,
    describe_variety,
    format_event,
    last_events,
)

_FAILURES_SHOWN = 5
_PURPOSES = {"replay": "To replay it", "shrink": "To make it simpler", "run again": "To see it again"}


@dataclass(frozen=True, slots=True, kw_only=True)
class SimFinding(ReplayDivergence):
    """One distinct failure. `seeds` are all that failed this way, and `commands` what to do next."""

    seed: int
    seeds: Sequence[int]
    tape_index: int | None
    tape_complete: bool
    decisions: int
    injected_faults: int
    capsule: str | None
    commands: Mapping[str, str]
    message: str | None

    @property
    def place(self) -> str:
        return f"seed {self.seed}"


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


def search_report(
    result: SearchResult, saved: Sequence[SavedFailure], retried: Sequence[RetriedCapsule], seeds_wanted: int
) -> Report:
    not_run = seeds_wanted - result.seeds_run
    errors = [message for message in (result.error, *(each.problem for each in saved)) if message]
    still_failing = [failure for each in retried if (failure := each.retrial.report.failure)]
    lines = [describe_variety(result)] if result.seeds_run else []
    if result.excused:
        lines.append(describe_excused(result.excused))
    if not_run:
        lines.append(f"The search stopped early: {not_run:,} of the seeds were not run.")
    for shown_failure in saved[:_FAILURES_SHOWN]:
        lines += ["", *_saved_lines(shown_failure)]
    if len(saved) > _FAILURES_SHOWN:
        lines += ["", f"and {len(saved) - _FAILURES_SHOWN:,} more, whose capsules --json lists"]
    findings = [_finding(one.found.report, one.capsule, one.commands, one.found.seeds) for one in saved]
    shown = {each.found.failure.identity for each in saved}
    lines += [""] if retried else []
    for each in retried:
        run = each.retrial.report
        lines.append(f"{each.path}: {each.retrial}")
        if run.failure and run.failure.identity not in shown:
            shown.add(run.failure.identity)
            lines += [f"  {line}" for line in (*_failure_lines(run), f"replay: {each.replay_command}")]
            findings.append(_finding(run, each.path, {"replay": each.replay_command}))
    report = Report(
        "sim",
        streams=result.seeds_run,
        events=result.events,
        findings=list(findings),
        errors=[(None, ReplayProofError(message)) for message in errors],
        refused=bool(errors) and not findings,
        passed_as=None if findings else "ok",
        summary=_search_summary(result, still_failing),
        body=[*lines, *(f"error: {message}" for message in errors)],
        details={
            "choices": result.choices,
            "seeds_not_run": not_run,
            "schedules": result.schedules,
            "faults_fired": dict(sorted(result.faults_fired.items())),
            "excused": dict(sorted(result.excused.items())),
            "saved_capsules": list(map(_retrial_json, retried)),
        },
    )
    report.note("excused", result.excused)
    report.note("seeds_not_run", [f"{not_run:,}"] if not_run else [])
    if findings:
        report.next_steps = {_PURPOSES[name]: command for name, command in findings[0].commands.items()}
    return report


def _search_summary(result: SearchResult, still_failing: Sequence[RunFailure]) -> str:
    seeds = count(result.seeds_run, "seed")
    if result.failures:
        failed = len({seed for found in result.failures for seed in found.seeds})
        return f"{count(len(result.failures), 'distinct failure')}, in {failed:,} of {seeds}"
    if still_failing:
        distinct = count(len({failure.identity for failure in still_failing}), "distinct failure")
        return f"{distinct}, in {count(len(still_failing), 'saved capsule')}"
    summary = f"{seeds} passed and replayed exactly, with {count(result.choices, 'choice')}"
    if result.excused:
        summary += ", apart from what is listed below"
    if result.schedules == 1 < result.seeds_run:
        summary += ", but every seed ran a single schedule"
    return summary


def _saved_lines(saved: SavedFailure) -> list[str]:
    report = saved.found.report
    lines = _failure_lines(report)
    if saved.found.failure.kind != "never_held":
        size = f", after {describe_size(report)}" if report.tape_complete else ""
        lines.append(f"  in {count(len(saved.found.seeds), 'seed')}, first {report.seed}{size}")
    if not saved.capsule:
        lines += [f"  {line}" for line in last_events(report)]
    return [*lines, *(f"  {name}: {command}" for name, command in saved.commands.items())]


def retrial_report(
    retried: RetriedCapsule, allowed: Sequence[str], whole_trace: bool, search_command: str
) -> Report:
    run = retried.retrial.report
    lines = _run_lines(run, whole_trace)
    if run.failure is None:
        lines.insert(
            0, f"An edit can also move a failure to other schedules. Search again with: {search_command}"
        )
    report = _run_report("sim replay", run, retried.path, str(retried.retrial), lines)
    report.details |= {"exact": False, "allowed_to_change": list(allowed), **_retrial_json(retried)}
    return report


def _retrial_json(retried: RetriedCapsule) -> dict[str, object]:
    retrial = retried.retrial
    return {
        "capsule": str(retried.path),
        "verdict": retrial.verdict,
        "decisions_followed": retrial.fitted,
        "changed": list(retrial.changed),
    }


def replay_report(run: RunReport, path: Path, allowed: Sequence[str], whole_trace: bool) -> Report:
    exact = run.failure is None or run.failure.kind not in ("replay_diverged", "timeout")
    if run.failure is None:
        summary = f"the run replayed exactly and passed, with {describe_size(run)}"
    elif exact:
        summary = f"the failure replayed exactly, with {describe_size(run)}"
    else:
        summary = f"the run no longer replays as {path} recorded it"
    lines = [f"Not compared in the identity: {', '.join(allowed)}."] if allowed else []
    report = _run_report("sim replay", run, path, summary, lines + _run_lines(run, whole_trace))
    report.details |= {"exact": exact, "allowed_to_change": list(allowed)}
    return report


def _run_lines(report: RunReport, whole_trace: bool) -> list[str]:
    events = list(map(format_event, report.trace)) if whole_trace else last_events(report)
    lines = ["", *events] if events and (whole_trace or report.failure) else []
    if report.excused:
        lines.append(describe_excused(dict.fromkeys(report.excused, 1)))
    return [*lines, "", *_failure_lines(report)] if report.failure else lines


def shrink_report(
    original: RunReport, shrunk: RunReport, path: Path, command: str, out_of_time: bool
) -> Report:
    summary = f"{path}: {describe_size(shrunk)}, down from {describe_size(original)}"
    lines = (
        ["The time limit was reached: shrinking the result may make it simpler still."] if out_of_time else []
    )
    lines += [*_run_lines(shrunk, whole_trace=False), f"  replay: {command}"]
    report = _run_report("sim shrink", shrunk, path, summary, lines)
    before = {"decisions": len(original.tape), "injected_faults": len(original.injected_faults)}
    report.details |= {"before": before, "out_of_time": out_of_time, "commands": {"replay": command}}
    report.passed_as, report.next_steps = "recorded", {_PURPOSES["replay"]: command}
    return report


def _failure_lines(report: RunReport) -> list[str]:
    first, *rest = str(report.failure).split("\n")
    return [first, *(f"    {line}" for line in rest)]


def _run_report(purpose: str, run: RunReport, path: Path, summary: str, lines: list[str]) -> Report:
    return Report(
        purpose,
        streams=1,
        events=len(run.trace),
        findings=[_finding(run, path, {})] if run.failure else [],
        passed_as=None if run.failure else "ok",
        summary=summary,
        body=lines,
        details={"choices": len(run.tape)},
    )


def _finding(
    run: RunReport, capsule: Path | None, commands: Mapping[str, str], seeds: Sequence[int] = ()
) -> SimFinding:
    failure = run.failure
    assert failure
    mismatch, hung = failure.divergence, failure.kind == "timeout"
    what = "the run hung" if hung else failure.kind
    actual = mismatch and mismatch.actual and redact(str(mismatch.actual))
    return SimFinding(
        stream=str(run.seed),
        seq=mismatch.trace_index if mismatch else len(run.trace) - 1,
        kind=failure.kind,
        label=failure.check,
        expected=redact(str(mismatch.expected)) if mismatch and mismatch.expected else None,
        actual=(str(actual) if actual else None) if mismatch or hung else failure.message,
        detail=failure.message if mismatch or hung else None,
        cause=failure.cause,
        location=failure.location,
        title=f"{what} in check {failure.check}" if failure.check else what,
        blocking=hung,
        message=failure.message,
        seed=run.seed,
        seeds=list(seeds),
        tape_index=mismatch.tape_index if mismatch else None,
        tape_complete=run.tape_complete,
        decisions=len(run.tape),
        injected_faults=len(run.injected_faults),
        capsule=str(capsule) if capsule else None,
        commands=commands,
    )
