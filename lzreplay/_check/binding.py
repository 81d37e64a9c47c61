"""Check that a source holds the logs that a fingerprint was recorded from, before anything runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lzreplay._base.text import count
from lzreplay._check.executors import Executor
from lzreplay._check.report import Report
from lzreplay._check.session import Session
from lzreplay._encoding import Encoder
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.keys import Lock, recover_key
from lzreplay._fingerprint.mismatch import explain_lost_key, explain_mismatch
from lzreplay._fingerprint.summary import LogReading, LogSummary, Selection
from lzreplay._replay.plan import Plan
from lzreplay._sources.source import Stream
from lzreplay.errors import ReplayLogMismatchError, ReplayProofError, ReplaySourceError


def with_its_key(session: Session, plan: Plan, fingerprint: ReplayFingerprint) -> Plan:
    """The plan, with the fingerprint's key if it has one and the source still gives it."""
    if not (lock := fingerprint.reader.lock):
        return plan
    present = set(session.source.stream_ids())
    key = recover_key(lock, lambda id: session.events_of(id) if id in present else (), plan.encoder())
    return replace(plan, key=key)


def is_recorded_log(plan: Plan, stream: str, log: LogSummary, recorded: LogSummary) -> bool:
    return (plan.key.seal_digest(stream, log.digest) if plan.key else log.digest) == recorded.digest


def reordered_keys(session: Session, plan: Plan, stream: str, recorded: LogSummary) -> bool:
    """Whether the log was saved again with the keys of its payloads in another order."""
    if not plan.key or not session.source.shows_key_order:
        return False
    events = Selection(session.events_of(stream), recorded.seqs())
    log = plan.key.seal(stream, LogReading(events, plan.encoder(), detailed=False, key_order=True).finish())
    # A log in memory may have been changed by the subject, which is a finding.
    return log.digest == recorded.digest and log.key_order != recorded.key_order


def check_binding(
    session: Session,
    executor: Executor,
    plan: Plan,
    fingerprint: ReplayFingerprint,
    *,
    present: Sequence[str],
    recorded: set[str],
) -> Report:
    """`present` are the source's streams, and `recorded` those that it should have."""
    report = Report("verify")
    lost = None if plan.key else fingerprint.reader.lock
    batches = (
        {stream: fingerprint.reader.log(stream) if stream in recorded else None for stream in ids}
        for ids in executor.split(present)
    )
    session.begin("reading", len(present))
    for found, streams in executor.map(
        _Binding(plan, session.check.allow_appended, has_lost_key=bool(lost)), batches
    ):
        report.absorb(found)
        session.advance(streams)
    # A file that cannot be read cannot say which stream it holds.
    nameless = any(stream not in recorded for stream, _ in report.errors)
    for stream in recorded.difference(present):
        if nameless:
            report.errors.append(
                (stream, ReplaySourceError("not found among the streams that could be read"))
            )
        else:
            message = f"the stream is gone, with its {count(fingerprint.reader.log(stream).count, 'event')}"
            report.mismatches.append(ReplayLogMismatchError(message, change="shrank", stream=stream))
    changes = {mismatch.change for mismatch in report.mismatches if hasattr(mismatch, "change")}
    if lost and report.errors:
        message = "no stream was replayed, since the fingerprint's key comes from what could not be read"
        report.errors.append((None, ReplaySourceError(message)))
    elif lost and changes <= {"grew"} and _lacks_a_stream_of_each_part(session, lost):
        message = (
            "the fingerprint's key comes from streams that this source lacks. Verify the source that it "
            "was recorded from, or record a fingerprint of this one."
        )
        report.errors.append((None, ReplaySourceError(message)))
    elif lost and changes <= {"grew"}:
        report.mismatches.append(explain_lost_key(lost))
    return report


def _lacks_a_stream_of_each_part(session: Session, lock: Lock) -> bool:
    """Whether no part of the key can be made from this source, as with an export of a few streams."""
    present = set(session.source.stream_ids())
    return all(any(stream not in present for stream, _ in part.pieces) for part in lock.parts)


@dataclass(frozen=True)
class _Binding:
    plan: Plan
    allow_appended: bool
    has_lost_key: bool

    def __call__(self, session: Session, batch: Mapping[str, LogSummary | None]) -> tuple[Report, int]:
        report, encoder = Report("verify"), self.plan.encoder()
        for stream in session.source.streams(list(batch)):
            recorded = batch[stream.id]
            try:
                if recorded is None:
                    self._note_new_stream(report, session, stream)
                elif self.has_lost_key or not self._matches(report, session, stream, recorded, encoder):
                    report.mismatches += self._explained(stream, recorded, encoder)
            except ReplayProofError as error:
                report.errors.append((stream.id, error))
        return report, len(batch)

    def _matches(
        self, report: Report, session: Session, stream: Stream, recorded: LogSummary, encoder: Encoder
    ) -> bool:
        if self.allow_appended:
            selection = Selection(session.events(stream), recorded.seqs())
            log = LogReading(selection, encoder, detailed=False).finish()
            if selection.left_out:
                report.unchecked_events += selection.left_out
                report.grown.append(stream.id)
        else:
            log = session.read(stream, encoder, self.plan).finish()
        return is_recorded_log(self.plan, stream.id, log, recorded)

    def _explained(
        self, stream: Stream, recorded: LogSummary, encoder: Encoder
    ) -> list[ReplayLogMismatchError]:
        key = self.plan.key
        as_stored = None if self.has_lost_key else partial(key.seal, stream.id) if key else lambda log: log
        mismatch = explain_mismatch(stream.id, recorded, stream.events, encoder, as_stored)
        return [mismatch] if mismatch else []

    def _note_new_stream(self, report: Report, session: Session, stream: Stream) -> None:
        events = sum(1 for _ in session.events(stream))
        if self.allow_appended:
            report.unchecked_streams += 1
            report.unchecked_events += events
            report.grown.append(stream.id)
        else:
            message = f"the log grew: the stream is new, with {count(events, 'event')}"
            report.mismatches.append(ReplayLogMismatchError(message, change="grew", stream=stream.id))
