"""Verify a whole source against its fingerprint."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from lzreplay.errors import ReplayProofError, ReplaySourceError, ReplayStrideMismatchError, ReplayUsageError
from lzreplay.fingerprint.checkpoints import StreamRecord
from lzreplay.fingerprint.comparison import Comparison
from lzreplay.fingerprint.fingerprint import ReplayFingerprint
from lzreplay.fingerprint.labels import LabelRules
from lzreplay.fingerprint.layout import Header
from lzreplay.replay.adapter import flag_of
from lzreplay.replay.binding import check_binding
from lzreplay.replay.costs import CheckpointCosts
from lzreplay.replay.executors import Executor, Workers, open_executor
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.replay.session import Session, Target, pick_streams


def as_recorded(target: Target, header: Header) -> Target:
    """Read the source as the fingerprint's was read, except where `target` says otherwise."""
    return replace(target, recorded=header, streams=target.streams or header.streams)


def verify_source(
    session: Session, plan: Plan, fingerprint: ReplayFingerprint, *, allow_appended: bool, workers: Workers
) -> Report:
    # A label that was ignored when recording has no digests to compare with.
    ignore = tuple(dict.fromkeys((*fingerprint.header.ignore, *plan.rules.ignore)))
    rename = dict(pair for pair in plan.rules.rename.items() if pair not in fingerprint.header.renamed)
    plan = replace(plan, rules=LabelRules(ignore, rename), version=fingerprint.header.version)
    report = Report("verify", rules=plan.rules)
    present = session.stream_ids(also_known=fingerprint.stream_ids)
    recorded = _streams_to_check(session, fingerprint, present, report)
    with open_executor(session, workers, len(present)) as executor:
        bound = check_binding(
            session,
            executor,
            plan,
            fingerprint,
            present=present,
            recorded=recorded,
            allow_appended=allow_appended,
        )
        report.absorb(bound)
        if not report.mismatches and plan.stride != fingerprint.stride:
            mismatch = ReplayStrideMismatchError(
                expected_stride=fingerprint.stride, actual_stride=plan.stride
            )
            report.mismatches.append(mismatch)
        if not report.mismatches and not recorded:
            raise ReplayUsageError("the fingerprint has none of the streams that were picked")
        if not report.mismatches:
            ids = sorted(recorded.difference(stream for stream, _ in report.errors))
            # Workers have readers of their own, so one may replay a log that another digested.
            is_bound = session.source.holds_still and workers == Workers()
            task = partial(_verify_share, plan=plan, allow_appended=allow_appended, is_bound=is_bound)
            _replay(session, executor, task, fingerprint, ids, report)
    report.sort()
    examples = report.example_streams() or sorted(recorded)[:1]
    report.baselines = {stream: fingerprint.stream(stream) for stream in examples}
    if report.outcome != "ok":
        omitted = set(fingerprint.header.code_options).difference(session.request.options)
        report.note("options_not_repeated", map(flag_of, omitted))
    return report


def _streams_to_check(
    session: Session, fingerprint: ReplayFingerprint, present: Sequence[str], report: Report
) -> set[str]:
    recorded = set(fingerprint.stream_ids)
    if not session.target.streams:
        return recorded
    picked = pick_streams(session.target.streams, recorded.union(present))
    report.note("only_streams", picked)
    report.unchecked_streams = len(recorded - picked)
    report.unchecked_events = sum(fingerprint.reader.log(stream).count for stream in recorded - picked)
    return recorded & picked


def _replay(
    session: Session,
    executor: Executor,
    task: Callable[[Session, Sequence[StreamRecord]], Report],
    fingerprint: ReplayFingerprint,
    ids: Sequence[str],
    report: Report,
) -> None:
    shares = ([fingerprint.stream(stream) for stream in share] for share in executor.split(ids))
    session.begin("verifying", len(ids))
    try:
        for found in executor.map(task, shares):
            report.absorb(found)
            session.advance(found.streams)
    except ReplayProofError as error:
        # What was found before the failure still stands.
        report.errors.append((None, error))


def _verify_share(
    session: Session, share: Sequence[StreamRecord], *, plan: Plan, allow_appended: bool, is_bound: bool
) -> Report:
    """Unless the logs are surely those that were digested before, they are digested again."""
    report, costs = Report("verify"), CheckpointCosts()
    records = {record.id: record for record in share}
    comparisons: dict[str, Comparison] = {}

    def compare(stream: str) -> Comparison:
        return comparisons.setdefault(stream, Comparison(records[stream], plan.rules, plan.stride))

    def seqs_of(stream: str) -> Iterable[int] | None:
        return records[stream].log.seqs() if allow_appended else None

    known = {record.id: record.log for record in share} if is_bound else None
    for run in session.replay(plan, list(records), compare, seqs_of, costs, known):
        comparison = comparisons.pop(run.stream.id)
        if run.log and run.log.digest != records[run.stream.id].log.digest:
            # Its findings would blame the subject for another log.
            report.errors.append(
                (run.stream.id, ReplaySourceError("the log changed while it was being checked"))
            )
            continue
        if run.ended:
            comparison.finish()
        run.note("ignored", comparison.ignored)
        report.add_run(run, comparison.findings)
    report.add_costs(costs.elapsed_s(), costs.seconds_by_label())
    return report
