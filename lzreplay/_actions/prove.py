"""Check that a replay depends on its log alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from lzreplay._actions.command_lines import suggest
from lzreplay._actions.compare import Compare
from lzreplay._actions.shared_differences import list_shared_differences
from lzreplay._check.check import Check
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._check.session import Session, open_session
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._proof.conditions import CONTROL
from lzreplay._proof.determinism.proof import Proof
from lzreplay._proof.running import batches
from lzreplay._proof.running.batches import BatchResult, check_batches, records_of
from lzreplay._proof.running.runners import FreshInterpreters, ThisProcess, run_all
from lzreplay._proof.running.trial import Trial
from lzreplay._replay.plan import Plan

_NEEDS_A_FRESH_PROCESS = ("hash seed", "a first replay in a new process", "values read at import")


@dataclass(frozen=True)
class Prove:
    """On a pass, the report holds the fingerprint."""

    name: ClassVar[str] = "prove"

    def perform(self, check: Check, progress: Progress | None) -> Report:
        if not check.fresh:
            check = replace(check, jobs=1, scheduler=None)
        plan = Plan("prove", check.stride or 1, LabelRules(check.ignore, allow_new=check.allow_new))
        report, most_streams = Report("prove", rules=plan.rules), batches.MOST_STREAMS_PROVED
        with open_session(check, progress) as session:
            plan = session.keyed(plan, session.stream_ids())
            trial = Trial(plan, {}, quiet=False, values=check.values, pinned=frozenset(check.pin_env))
            records = check_batches(session, report, "proving", partial(_prove_batch, trial), most_streams)
            list_shared_differences(check, report, Compare())
            if report.passed:
                report.fingerprint = session.fingerprint(plan, records.values(), values=check.values)
        if report.streams == 1:
            report.note("skipped", ["order of streams (there is only one)"])
        if report.streams > most_streams:
            report.note(
                "skipped", [f"effects between streams in different batches of up to {most_streams:,}"]
            )
        if check.fresh and getattr(check.subject, "__module__", None) == "__main__":
            report.note("skipped", ["values that __main__ read at its top level (it is not run again)"])
        if not check.fresh:
            report.note("skipped", (f"{what} (fresh=False)" for what in _NEEDS_A_FRESH_PROCESS))
        if report.outcome == "divergent":
            # With the config's revision, `shrink` would look for what `compare` finds.
            against = "" if check.configured and check.configured.against else None
            shrinking = replace(check, against=against, rename={})
            report.next_steps = suggest("To cut the log down to a test", "shrink", shrinking)
        elif report.passed and not check.fingerprint:
            recording = replace(check, fingerprint=Path("replay.lzfp"))
            report.next_steps = suggest("To catch later changes", "record", recording)
        return report


def _prove_batch(trial: Trial, width: int, session: Session, ids: Sequence[str]) -> BatchResult:
    here, fresh = ThisProcess(session), session.check.fresh
    runner = FreshInterpreters(session, width) if fresh else here
    proof = Proof(runner, replace(trial, streams=dict.fromkeys(ids)))
    proof.conduct(session.check.replays, here if fresh else None)
    if tracing := session.check.tracing:
        # In a run of its own, since the proof's runs have other tracers, and Python 3.11 has room for one.
        again = proof.control.trial.varied(CONTROL)
        (traced,) = run_all(runner, replace(again, plan=replace(again.plan, tracing=tracing)))
        proof.report.reach.trace = traced.reach.trace
    return BatchResult(proof.report, records_of(proof.control))
