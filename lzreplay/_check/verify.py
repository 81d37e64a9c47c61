"""Verify a whole source against its fingerprint."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lzreplay._base.notes import Topic
from lzreplay._base.options import flag_of
from lzreplay._check.addresses import judge_address
from lzreplay._check.binding import check_binding, is_recorded_log, reordered_keys, with_its_key
from lzreplay._check.check import Check
from lzreplay._check.executors import Executor, open_executor
from lzreplay._check.report import Report
from lzreplay._check.session import Session
from lzreplay._encoding import VERSION
from lzreplay._fingerprint.checkpoints import CheckpointWriter, StreamRecord
from lzreplay._fingerprint.comparison import Comparison
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.layout import Header
from lzreplay._fingerprint.leeway import Judge
from lzreplay._replay.plan import Plan
from lzreplay._replay.run import MATCHED_INSIDE, Run
from lzreplay.errors import (
    ReplayLogMismatchError,
    ReplayProofError,
    ReplaySourceError,
    ReplayStrideMismatchError,
    ReplayUsageError,
    ReplayWorkerError,
)

# Adapters add to this note what version 1 did not observe of their subjects.
_VERSION_1_LACKS = (
    "a key that keeps its payloads from being guessed",
    "the order of payloads' keys",
    "some state of cached properties, ORM objects and pandas values",
)
CANNOT_TELL = Topic(
    "may_only_have_additions", "To see whether these only have additions, record with --values or use compare"
)


def plan_to_verify(check: Check, header: Header, accept: Sequence[str] = ()) -> Plan:
    rules = LabelRules(
        # What was ignored when recording has no digests to compare with.
        ignore=tuple(dict.fromkeys((*header.ignore, *check.ignore))),
        rename=dict(pair for pair in check.rename.items() if pair not in header.renamed),
        accept=tuple(accept),
        allow_new=check.allow_new,
        exhaustive=check.name is not None,
        label_globs=frozenset(() if header.selectors else header.ignore),
        same_names=header.renamed,
    )
    return Plan("verify", check.stride or header.stride, rules, version=header.version, tracing=check.tracing)


def verify_source(session: Session, fingerprint: ReplayFingerprint, accept: Sequence[str] = ()) -> Report:
    """Differences pass where the selectors in `accept` pick them, and are in the report's `changes`."""
    check, header = session.check, fingerprint.header
    plan = plan_to_verify(check, header, accept)
    report = Report("verify", rules=plan.rules)
    picks = session.pick(fingerprint.stream_ids)
    present, recorded = picks.present, picks.wanted.intersection(fingerprint.stream_ids)
    report.unchecked_events = sum(
        fingerprint.reader.log(id).count for id in {*fingerprint.stream_ids} - recorded
    )
    plan = with_its_key(session, plan, fingerprint)
    with open_executor(session, len(present)) as executor:
        report.absorb(check_binding(session, executor, plan, fingerprint, present=present, recorded=recorded))
        if not report.mismatches and plan.stride != fingerprint.stride:
            mismatch = ReplayStrideMismatchError(
                expected_stride=fingerprint.stride, actual_stride=plan.stride
            )
            report.mismatches.append(mismatch)
        if not report.mismatches and not recorded:
            raise ReplayUsageError("the fingerprint has none of the streams that were picked")
        if not report.mismatches and (plan.key or not fingerprint.reader.lock):
            # Workers have readers of their own, so one may replay a log that another digested.
            is_bound = session.source.holds_still and check.jobs == 1 and not check.scheduler
            replay = _Replay(plan, is_bound)
            replay.into(report, session, executor, fingerprint, recorded)
            address = session.source.address()
            judge_address(report, plan.rules, replace(address, name=header.application), address)
    if report.outcome == "log_mismatch":
        read_as, recorded_as = session.header(plan, values=False).options, fingerprint.header.options
        changed = (name for name in {*read_as, *recorded_as} if read_as.get(name) != recorded_as.get(name))
        report.note("options_that_differ_from_the_recorded_ones", map(flag_of, changed))
    if plan.version == 1:
        report.note("version_1_lacks", _VERSION_1_LACKS)
    if not header.values:
        _admit_unseen_places(report, header)
    session.conclude(report)
    examples = [stream for stream in report.example_streams() if stream in recorded] or sorted(recorded)[:1]
    report.baselines = {stream: fingerprint.stream(stream) for stream in examples}
    omitted = sorted(map(flag_of, set(header.code_options) - session.code_options))
    if omitted and report.findings:
        raise ReplayUsageError(
            f"the fingerprint was recorded with {' and '.join(omitted)}, and the replay differs without it. "
            "Give it again, or record again if it is no longer needed."
        )
    if report.outcome != "ok":
        report.note("options_not_repeated", omitted)
    return report


def _admit_unseen_places(report: Report, header: Header) -> None:
    """Report the `--ignore` and `--allow-new` that a fingerprint without values cannot honour."""
    if late := sorted(report.selectors.get(MATCHED_INSIDE, set()).difference(header.ignore)):
        pruned = LabelRules(tuple(late), report.rules.rename)
        report.withdraw(one for one in report.unplaced if pruned.ignoring(one.label or "", one.type))
        flags = shlex.join(word for selector in late for word in ("--ignore", selector))
        message = (
            f"the fingerprint has digests of whole values, so it cannot leave out {', '.join(late)}. Record "
            f"it again from the code before the change, with {flags} or with --values. Or use compare."
        )
        report.errors.append((None, ReplayUsageError(message)))
    if report.rules.allow_new:
        report.note(CANNOT_TELL, (one.label or "" for one in report.unplaced))


@dataclass(frozen=True)
class _Replay:
    """`is_bound` says that the logs are surely those that were digested before."""

    plan: Plan
    is_bound: bool

    def into(
        self,
        report: Report,
        session: Session,
        executor: Executor,
        fingerprint: ReplayFingerprint,
        ids: set[str],
    ) -> None:
        unreadable = {stream for stream, _ in report.errors}
        batches = executor.split(sorted(ids - unreadable))
        records = ([fingerprint.stream(stream) for stream in batch] for batch in batches)
        session.begin("verifying", len(ids))
        try:
            for found in executor.map(self._recorded, records):
                report.absorb(found)
                session.advance(found.streams)
            if grown := sorted(set(report.grown).difference(stream for stream, _ in report.errors)):
                session.begin("replaying what is new", len(grown))
                for found in executor.map(self._whole, executor.split(grown)):
                    _add_new_faults(report, found)
                    session.advance(found.streams)
        except ReplayProofError as error:
            # What was found before the failure still stands.
            report.errors.append((None, error))

    def _recorded(self, session: Session, batch: Sequence[StreamRecord]) -> Report:
        plan, report = self.plan, Report("verify")
        records = {record.id: record for record in batch}
        comparisons: dict[str, Comparison] = {}

        def compare(stream: str) -> Comparison:
            judge = Judge(stream, plan.rules, lambda: (session.latest_run or run).facts)
            comparisons[stream] = Comparison(records[stream], judge, plan.stride)
            return comparisons[stream]

        def seqs_of(stream: str) -> Iterable[int] | None:
            return records[stream].log.seqs() if session.check.allow_appended else None

        known = {record.id: record.log for record in batch} if self.is_bound else None
        try:
            for run in session.replay(plan, list(records), compare, seqs_of, known):
                self._judge(report, session, run, records[run.stream.id], comparisons.pop(run.stream.id))
        except ReplayWorkerError as error:
            if (hung := session.latest_run) and hung.stream.id in comparisons:
                report.findings += map(hung.facts.added_to, comparisons[hung.stream.id].findings)
            if not report.findings:
                raise
            report.errors.append((None, error))
        return report

    def _judge(
        self, report: Report, session: Session, run: Run, record: StreamRecord, comparison: Comparison
    ) -> None:
        """Add a run to the report. If its log is not the recorded one, say that, and blame no code."""
        if run.log and not self.is_bound and not is_recorded_log(self.plan, record.id, run.log, record.log):
            report.errors.append((record.id, ReplaySourceError("the log changed while it was being checked")))
            return
        comparison.finish(ended=run.ended)
        run.note("ignored", comparison.ignored)
        if (comparison.findings or run.findings) and reordered_keys(
            session, self.plan, record.id, record.log
        ):
            message = (
                "the keys of its payloads are in another order than when it was recorded, and it now "
                "rebuilds differently. Check the log as it was first saved."
            )
            report.mismatches.append(ReplayLogMismatchError(message, change="changed", stream=record.id))
            run.findings.clear()
            comparison.findings.clear()
        report.add_run(run, comparison.findings)
        report.add_changes(comparison.judge.changes, self.plan.rules)

    def _whole(self, session: Session, ids: Sequence[str]) -> Report:
        """Replay grown streams in full. New events have no recorded values, but can still show a fault."""
        report = Report("verify")
        plan = replace(self.plan, final_only=True, version=VERSION)
        for run in session.replay(plan, ids, lambda _: CheckpointWriter(keep_values=False)):
            report.add_run(run)
        return report


def _add_new_faults(report: Report, whole: Report) -> None:
    """Add the faults that only the new events show. The counts are in the report already."""
    known = {(one.stream, one.kind, one.label) for one in report.findings}
    findings = [one for one in whole.findings if (one.stream, one.kind, one.label) not in known]
    # What only the new events reach was replayed, and so it counts as run.
    new_types = whole.reach.event_types.items()
    whole.reach.event_types = {name: n for name, n in new_types if name not in report.reach.event_types}
    report.absorb(replace(whole, findings=findings, streams=0, events=0, changed_by_an_event=False))
