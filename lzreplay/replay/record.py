"""Record a fingerprint of a whole source."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from lzreplay.fingerprint.checkpoints import CheckpointWriter, StreamRecord
from lzreplay.fingerprint.labels import LabelRules
from lzreplay.fingerprint.layout import FingerprintWriter
from lzreplay.replay.executors import Workers, open_executor
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.replay.session import Session
from lzreplay.replay.time_limit import TimeLimit


def record_source(
    session: Session, plan: Plan, file: BinaryIO, *, values: bool, workers: Workers, timeout_s: float
) -> Report:
    """What is written to `file` is a fingerprint only if the report's outcome is `recorded`."""
    ids = session.stream_ids()
    report = Report("record", rules=plan.rules)
    header = session.header(plan, values=values)
    # A new fingerprint takes today's names.
    plan = session.keyed(replace(plan, rules=LabelRules(plan.rules.ignore)), ids)
    assert plan.key
    writer = FingerprintWriter(file, header, plan.key)
    with open_executor(session, workers, len(ids)) as executor:
        shares = executor.split(ids)
        task = partial(_record_share, plan=plan, values=values, timeout_s=timeout_s)
        session.begin("recording", len(ids))
        for found, records in executor.map(task, shares):
            report.absorb(found)
            session.advance(found.streams)
            for record in records:
                writer.add(record)
    report.finish(session.source)
    if report.outcome == "recorded":
        writer.finish()
    return report


def _record_share(
    session: Session, ids: Sequence[str], *, plan: Plan, values: bool, timeout_s: float
) -> tuple[Report, list[StreamRecord]]:
    report, records = Report("record"), []
    writers = {stream: CheckpointWriter(keep_values=values) for stream in ids}
    limit = TimeLimit(timeout_s)
    with limit.enforced():
        for run in session.replay(plan, ids, writers.__getitem__, limit=limit):
            report.add_run(run)
            if run.log:
                records.append(writers.pop(run.stream.id).finish(run.stream.id, run.log))
    return report, sorted(records, key=lambda record: record.id)
