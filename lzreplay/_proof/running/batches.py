"""Spread a check that runs trials over the workers, and gather its report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lzreplay._check.executors import batches_of, open_executor
from lzreplay._check.report import Report
from lzreplay._check.session import Session
from lzreplay._fingerprint.checkpoints import StreamRecord
from lzreplay._proof.running.runners import MOST_AT_ONCE, cores
from lzreplay._proof.running.trial import TrialResult
from lzreplay.errors import ReplayProofError

# Only streams in one batch can be seen to affect each other, so the batches never depend on the workers.
MOST_STREAMS = 5000
# Each batch of a proof starts up to nine interpreters.
MOST_STREAMS_PROVED = 20_000


@dataclass
class BatchResult:
    report: Report
    records: list[StreamRecord]


def records_of(outcome: TrialResult) -> list[StreamRecord]:
    return [replayed.record for replayed in outcome.streams.values() if replayed.record]


def check_batches(
    session: Session,
    report: Report,
    phase: str,
    check: Callable[[int, Session, Sequence[str]], BatchResult],
    most_streams: int | None = None,
) -> dict[str, StreamRecord]:
    """Fill `report`, and return the expected records. `check` is told how many trials to run at once."""
    ids, records = session.stream_ids(), dict[str, StreamRecord]()
    batches = batches_of(ids, most_streams or MOST_STREAMS)
    with open_executor(session, len(batches)) as executor:
        jobs, at_once = session.check.jobs, min(len(batches), executor.width) or 1
        width = min(MOST_AT_ONCE, -(-max(cores() + 1, jobs) // at_once))
        session.begin(phase, len(ids))
        try:
            for result in executor.map(partial(check, width), batches):
                report.absorb(result.report)
                records |= {record.id: record for record in result.records}
                session.advance(result.report.streams)
        except ReplayProofError as error:
            # What was found before the failure still stands.
            report.errors.append((None, error))
    session.conclude(report)
    examples = report.example_streams() or ids[:1]
    report.baselines = {stream: records[stream] for stream in examples if stream in records}
    return records
