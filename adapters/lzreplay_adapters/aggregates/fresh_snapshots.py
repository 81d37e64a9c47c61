"""Take a snapshot of a rebuilt aggregate in memory, and check that it loads back the same."""

from dataclasses import replace
from functools import partial

from lzreplay import ReplayDivergence, ReplayProofError
from lzreplay.adapter import Cells
from lzreplay_adapters.aggregates.codec import Entry
from lzreplay_adapters.aggregates.rebuild import Final, Rebuild
from lzreplay_adapters.aggregates.round_trips import RoundTrip, lost_types, snapshot_class_of
from lzreplay_adapters.aggregates.snapshots import brief, failure, note_parted, report_fault
from lzreplay_adapters.aggregates.source import AggregateSource
from lzreplay_adapters.aggregates.state import differences

_REMEDY = "keep state that the transcoder gives back unchanged, or convert it in the snapshot class"


def check_fresh_snapshot(rebuild: Rebuild, source: AggregateSource, final: Final) -> None:
    run, snapshot_class = rebuild.run, snapshot_class_of(source.app, final.aggregate)
    if final.aggregate is None or snapshot_class is None:
        return
    assert source.app.snapshots
    trip = RoundTrip(snapshot_class, source.app.snapshots.mapper, rebuild.project, rebuild.cells, run.encoder)
    faults, parted = _faults(rebuild, trip, final)
    if not faults and not parted:
        return
    # Without an interval, only the store shows which aggregates `take_snapshot` is called for.
    intervals = source.app.snapshotting_intervals
    if type(final.aggregate) in intervals or rebuild.stream.kind() in source.kinds_with_snapshots:
        for fault in faults or _harm_of_parting(rebuild, trip, final.last, parted):
            report_fault(run, fault)
    elif not intervals and not source.kinds_with_snapshots:
        faults = faults or _harm_of_parting(rebuild, trip, final.last, parted)
        run.note("faults_if_a_snapshot_is_ever_taken", (brief(run, fault) for fault in faults))


def _faults(
    rebuild: Rebuild, trip: RoundTrip, final: Final
) -> tuple[list[ReplayDivergence], list[tuple[str, str]]]:
    """The faults, and the pairs of labels whose shared object is parted."""
    title = "a new snapshot cannot be stored"
    try:
        stored = trip.store(final.aggregate)
        title = "a new snapshot would not load"
        aggregate = trip.load(stored)
    except ReplayProofError:
        raise
    except Exception as error:
        return [failure(final.last, title, error, _REMEDY)], []
    loaded = rebuild.cells(aggregate)
    if not final.equals(loaded):
        return _differences(rebuild, final, loaded), []
    if not final.traits.found:
        return [], []
    losses = final.traits.lost_in(loaded)
    if not losses.types:
        return [], losses.parted
    place = ReplayDivergence(seq=final.last.seq, event=final.last.name, kind="snapshot", detail=_REMEDY)
    return lost_types(losses.types, place, "a new snapshot"), losses.parted


def _differences(rebuild: Rebuild, final: Final, loaded: Cells) -> list[ReplayDivergence]:
    last, cells = final.last, rebuild.cells(final.aggregate)
    if not final.equals(cells):
        # `take` has trimmed the aggregate itself.
        cells = rebuild.cells(rebuild.aside(last, partial(rebuild.load, None, last.seq)))
    return [
        replace(fault, title=f"{fault.label} would not survive a new snapshot", detail=_REMEDY)
        for fault in differences(cells, loaded, rebuild.run.encoder, last.seq, last.name, "snapshot")
    ]


def _harm_of_parting(
    rebuild: Rebuild, trip: RoundTrip, last: Entry, parted: list[tuple[str, str]]
) -> list[ReplayDivergence]:
    labels = {label for pair in parted for label in pair}
    entries = [entry for entry in rebuild.stream.events() if entry.seq <= last.seq]
    if harm := rebuild.aside(last, partial(trip.harm_of_parting, labels, entries, rebuild.decode_aside)):
        return [harm]
    note_parted(rebuild.run, parted)
    return []
