"""Check that a replay depends on its log alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from lzreplay.errors import ReplayUsageError
from lzreplay.proof import shares
from lzreplay.proof.examination import Examination
from lzreplay.proof.labs import TIMEOUT_S, FreshInterpreters, ThisProcess
from lzreplay.proof.shares import ShareResult, check_shares, records_of
from lzreplay.proof.trial import Trial
from lzreplay.replay.executors import Workers
from lzreplay.replay.progress import Progress
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.replay.session import Session, Target

_NEEDS_A_FRESH_PROCESS = ("hash seed", "cold process", "values read at import")


def prove_target(
    target: Target,
    plan: Plan,
    *,
    replays: int,
    fresh: bool,
    values: bool,
    workers: Workers,
    timeout_s: float = TIMEOUT_S,
    pin_env: Iterable[str] = (),
    progress: Progress | None = None,
) -> Report:
    """Replay at least `replays` times. On a pass, the report holds the fingerprint."""
    if type(replays) is not int or replays < 2:
        raise ReplayUsageError(f"a proof needs at least 2 replays, not {replays!r}")
    pinned, most_streams = variable_names(pin_env), shares.MOST_STREAMS_PROVED
    report = Report("prove", rules=plan.rules)
    with target.open(progress) as session:
        plan = session.keyed(plan, session.stream_ids())
        trial = Trial(plan, {}, quiet=False, values=values, pinned=pinned)
        check = partial(_prove_share, trial=trial, replays=replays, fresh=fresh, timeout_s=timeout_s)
        records = check_shares(
            session, workers if fresh else Workers(), report, "proving", check, most_streams
        )
        if report.outcome == "ok":
            report.fingerprint = session.fingerprint(plan, records.values(), values=values)
    if report.streams == 1:
        report.note("skipped", ["order of streams (there is only one)"])
    if report.streams > most_streams:
        report.note("skipped", [f"effects between streams in different batches of up to {most_streams:,}"])
    if fresh and getattr(target.subject, "__module__", None) == "__main__":
        report.note("skipped", ["values that __main__ read at its top level (it is not run again)"])
    if not fresh:
        report.note("skipped", (f"{what} (fresh=False)" for what in _NEEDS_A_FRESH_PROCESS))
    return report


def variable_names(pin_env: Iterable[str]) -> frozenset[str]:
    names = frozenset(pin_env)
    if any(not name or "=" in name for name in names):
        raise ReplayUsageError("--pin-env takes a variable's name alone. Set its value in the environment.")
    return names


def _prove_share(
    width: int,
    session: Session,
    ids: Sequence[str],
    *,
    trial: Trial,
    replays: int,
    fresh: bool,
    timeout_s: float,
) -> ShareResult:
    here = ThisProcess(session)
    lab = FreshInterpreters(session, width, timeout_s) if fresh else here
    examination = Examination(lab, replace(trial, streams=dict.fromkeys(ids)))
    examination.conduct(replays, here if fresh else None)
    return ShareResult(examination.report, records_of(examination.control))
