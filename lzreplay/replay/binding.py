"""Check that a source holds the logs that a fingerprint was recorded from, before anything runs."""

from collections.abc import Mapping, Sequence
from functools import partial

from lzreplay.encoding import Encoder
from lzreplay.errors import ReplayLogMismatchError, ReplayProofError, ReplaySourceError
from lzreplay.fingerprint.fingerprint import ReplayFingerprint
from lzreplay.fingerprint.mismatch import explain_mismatch
from lzreplay.fingerprint.summary import LogReading, LogSummary, Selection
from lzreplay.replay.adapter import Stream
from lzreplay.replay.executors import Executor
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.replay.session import Session
from lzreplay.text import count


def check_binding(
    session: Session,
    executor: Executor,
    plan: Plan,
    fingerprint: ReplayFingerprint,
    *,
    present: Sequence[str],
    recorded: set[str],
    allow_appended: bool,
) -> Report:
    """`present` are the source's streams, and `recorded` those that it should have."""
    report = Report("verify")
    shares = (
        {stream: fingerprint.reader.log(stream) if stream in recorded else None for stream in ids}
        for ids in executor.split(present)
    )
    session.begin("reading", len(present))
    for found, streams in executor.map(
        partial(_bind_share, plan=plan, allow_appended=allow_appended), shares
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
    return report


def _bind_share(
    session: Session, share: Mapping[str, LogSummary | None], *, plan: Plan, allow_appended: bool
) -> tuple[Report, int]:
    report, encoder = Report("verify"), plan.encoder()
    for stream in session.source.streams(list(share)):
        recorded = share[stream.id]
        try:
            if recorded is None:
                _note_new_stream(report, session, stream, allow_appended)
            elif not _matches(report, session, stream, recorded, encoder, plan, allow_appended):
                report.mismatches.append(explain_mismatch(stream.id, recorded, stream.events, encoder))
        except ReplayProofError as error:
            report.errors.append((stream.id, error))
    return report, len(share)


def _matches(
    report: Report,
    session: Session,
    stream: Stream,
    recorded: LogSummary,
    encoder: Encoder,
    plan: Plan,
    allow_appended: bool,
) -> bool:
    if not allow_appended:
        return session.read(stream, encoder, plan).finish().digest == recorded.digest
    selection = Selection(session.events(stream), recorded.seqs())
    digest = LogReading(selection, encoder, detailed=False).finish().digest
    report.unchecked_events += selection.left_out
    return digest == recorded.digest


def _note_new_stream(report: Report, session: Session, stream: Stream, allow_appended: bool) -> None:
    events = sum(1 for _ in session.events(stream))
    if allow_appended:
        report.unchecked_streams += 1
        report.unchecked_events += events
    else:
        message = f"the log grew: the stream is new, with {count(events, 'event')}"
        report.mismatches.append(ReplayLogMismatchError(message, change="grew", stream=stream.id))
