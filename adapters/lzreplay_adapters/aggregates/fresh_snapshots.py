"""Take a snapshot of a rebuilt aggregate in memory, and check that it loads back equal."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from lzreplay.errors import ReplayEncodingError, ReplayProofError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay_adapters.aggregates.codec import Entry
from lzreplay_adapters.aggregates.rebuild import Rebuild
from lzreplay_adapters.aggregates.snapshots import failure, report_fault
from lzreplay_adapters.aggregates.source import AggregateSource
from lzreplay_adapters.aggregates.state import differences

_REMEDY = "keep state that the transcoder gives back unchanged, or convert it in the snapshot class"


def check_fresh_snapshot(rebuild: Rebuild, source: AggregateSource, last: Entry, aggregate: object) -> None:
    snapshot_class = getattr(type(aggregate), "Snapshot", type(source.app).snapshot_class)
    if aggregate is None or snapshot_class is None:
        return
    faults = _faults(rebuild, source, snapshot_class, last, aggregate)
    if faults and _is_snapshotted(rebuild, source, type(aggregate)):
        for fault in faults:
            report_fault(rebuild.run, fault)


def _is_snapshotted(rebuild: Rebuild, source: AggregateSource, cls: type) -> bool:
    """Without an interval, only the store shows which aggregates `take_snapshot` is called for."""
    intervals = source.app.snapshotting_intervals
    if cls in intervals or rebuild.stream.kind() in source.kinds_with_snapshots:
        return True
    return not intervals and not source.kinds_with_snapshots


def _faults(
    rebuild: Rebuild, source: AggregateSource, snapshot_class: Any, last: Entry, aggregate: object
) -> list[ReplayDivergence]:
    assert source.app.snapshots
    mapper, encoder = source.app.snapshots.mapper, rebuild.run.encoder
    encoded = encoder.encode(rebuild.cells(aggregate))
    title = "a new snapshot cannot be stored"
    try:
        stored = mapper.to_stored_event(snapshot_class.take(aggregate))
        title = "a new snapshot would not load"
        loaded = rebuild.project(None, iter([mapper.to_domain_event(stored)]))
    except ReplayProofError:
        raise
    except Exception as error:
        return [failure(last, title, error, _REMEDY)]
    with suppress(ReplayEncodingError):
        if encoder.encode(rebuild.cells(loaded)) == encoded:
            return []
    if encoder.encode(rebuild.cells(aggregate)) != encoded:
        # `take` has trimmed the aggregate itself.
        aggregate = rebuild.aside(last, partial(rebuild.load, None, last.seq))
    sides = rebuild.cells(aggregate), rebuild.cells(loaded)
    return [
        replace(fault, title=f"{fault.label} would not survive a new snapshot", detail=_REMEDY)
        for fault in differences(*sides, encoder, last.seq, last.name, "snapshot")
    ]
