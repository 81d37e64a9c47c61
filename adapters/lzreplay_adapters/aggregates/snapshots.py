"""Compare what the application would load from an aggregate's stored snapshots with its replay."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from lzreplay import ReplayDivergence, ReplayProofError
from lzreplay.adapter import MAX_SEQ, Cells, Run, describe_exception, raised_at
from lzreplay_adapters.aggregates.codec import Entry
from lzreplay_adapters.aggregates.projectors import mutate
from lzreplay_adapters.aggregates.rebuild import Final, Rebuild
from lzreplay_adapters.aggregates.round_trips import lost_types
from lzreplay_adapters.aggregates.state import differences

_REMEDY = "upcast the snapshot, or delete it"
_DOES_NOT_LOAD = "the stored snapshot does not load"


class StoredSnapshots:
    """`due` is the version of the next one. Each label is reported at the first snapshot where it differs.

    The application loads the latest. Earlier ones are at fault only along with it, since deleting
    it would bring them back.
    """

    def __init__(self, rebuild: Rebuild) -> None:
        self._rebuild, self._snapshots = rebuild, rebuild.stream.snapshots()
        self._faults: dict[str | None, ReplayDivergence] = {}
        self._wrong_versions: list[int] = []
        self._passed_over: list[int] = []
        self._latest: Entry | None = None
        self._loaded: object = None
        self._is_latest_wrong = False
        self._advance()

    def reach(self, event: Entry, aggregate: object) -> None:
        while self._next and self.due <= event.seq:
            if self.due == event.seq:
                self._latest = self._next
                self._keep(list(self._compare(self._next, event, aggregate)))
            else:
                self._latest = None
                self._passed_over.append(self.due)
            self._advance()

    def finish(self, final: Final) -> None:
        """Call this if the replay came to its end, before `report`."""
        if self._next or self._passed_over:
            self._find_one_without_its_event()
        elif self._latest and not self._is_latest_wrong:
            self._keep(
                self._rebuild.aside(final.last, partial(self._compare_at_the_end, self._latest, final))
            )

    def report(self) -> None:
        run = self._rebuild.run
        if self._is_latest_wrong and not self._next:
            for fault in self._faults.values():
                report_fault(run, fault)
        elif self._faults:
            versions = ", ".join(map(str, self._wrong_versions))
            what = ", ".join(label or "it does not load" for label in self._faults)
            name = f"{run.facts.type} {run.stream.id} at version {versions} ({what})"
            run.note("wrong_snapshots_that_get_loads_for_an_earlier_version", [name])

    def _advance(self) -> None:
        self._next = next(self._snapshots, None)
        self.due = self._next.seq if self._next else MAX_SEQ

    def _keep(self, faults: list[ReplayDivergence]) -> None:
        self._is_latest_wrong = bool(faults)
        if faults:
            self._wrong_versions.append(faults[0].seq)
        for fault in faults:
            self._faults.setdefault(fault.label, fault)

    def _find_one_without_its_event(self) -> None:
        """A snapshot of an event that this run leaves out is no fault, but one of no event at all is."""
        versions = {*self._passed_over, *(entry.seq for entry in self._snapshots)}
        versions.update([self._next.seq] if self._next else [])
        versions.difference_update(entry.seq for entry in self._rebuild.stream.events())
        if versions:
            title, detail = "a stored snapshot has no event at its version", "delete the snapshot"
            self._next = None
            self._keep([ReplayDivergence(seq=min(versions), kind="snapshot", title=title, detail=detail)])

    def _compare(self, snapshot: Entry, event: Entry, aggregate: object) -> Iterator[ReplayDivergence]:
        rebuild = self._rebuild
        try:
            self._loaded = rebuild.project(None, iter([rebuild.stream.snapshot_codec.decode(snapshot)]))
        except ReplayProofError:
            raise
        except Exception as error:
            yield failure(event, _DOES_NOT_LOAD, error, _REMEDY)
            return
        stored, replayed = rebuild.cells(self._loaded), rebuild.cells(aggregate)
        for fault in differences(stored, replayed, rebuild.run.encoder, event.seq, event.name, "snapshot"):
            if fault.label not in stored:
                yield replace(fault, detail=f"the snapshot lacks it: {_REMEDY}")
            elif fault.label not in replayed:
                yield replace(fault, detail=f"only the snapshot has it: {_REMEDY}")
            else:
                yield replace(fault, detail=f"if the replay is right, {_REMEDY}")

    def _compare_at_the_end(self, snapshot: Entry, final: Final) -> list[ReplayDivergence]:
        """Equal values can still behave apart, as where two attributes were one object."""
        rebuild, detail = self._rebuild, "the snapshot loses something that later events rely on: delete it"
        last = final.last
        try:
            if snapshot.seq == last.seq:
                loaded = self._loaded
            elif rebuild.project is mutate:
                loaded = mutate(self._loaded, rebuild.events_between(snapshot.seq, last.seq))
            else:
                loaded = rebuild.load(snapshot, last.seq)
        except ReplayProofError:
            raise
        except Exception as error:
            return [failure(last, "the events after the stored snapshot do not apply to it", error, detail)]
        cells = rebuild.cells(loaded)
        if snapshot.seq == last.seq or final.equals(cells):
            return self._losses(final, cells, detail) if final.traits.found else []
        sides = cells, rebuild.cells(final.aggregate)
        faults = list(differences(*sides, rebuild.run.encoder, last.seq, last.name, "snapshot"))
        # What differs between any two replays, such as a reading of the clock, is not the snapshot's doing.
        unstable = rebuild.differ(rebuild.load(None, last.seq), final.aggregate, last.seq)
        return [
            replace(fault, title=f"{fault.label} differs when loaded from the stored snapshot", detail=detail)
            for fault in faults
            if fault.label not in unstable
        ]

    def _losses(self, final: Final, loaded: Cells, detail: str) -> list[ReplayDivergence]:
        losses = final.traits.lost_in(loaded)
        if not losses.types and not losses.parted:
            return []
        note_parted(self._rebuild.run, losses.parted)
        place = ReplayDivergence(seq=final.last.seq, event=final.last.name, kind="snapshot", detail=detail)
        return lost_types(losses.types, place, "the stored snapshot")


def note_parted(run: Run, parted: Iterable[tuple[str, str]]) -> None:
    pairs = (" and ".join(dict.fromkeys(pair)) for pair in parted)
    run.note("shared_objects_that_a_snapshot_parts", (f"{pair} of {run.facts.type}" for pair in pairs))


def failure(event: Entry, title: str, error: Exception, remedy: str) -> ReplayDivergence:
    return ReplayDivergence(
        seq=event.seq,
        event=event.name,
        kind="snapshot",
        title=title,
        actual=describe_exception(error),
        location=raised_at(error),
        detail=remedy,
    )


def report_fault(run: Run, fault: ReplayDivergence) -> None:
    """Recording only warns, since a snapshot is no part of a fingerprint."""
    if not run.wants("stored_state"):
        run.note("snapshots_that_verify_will_reject", [brief(run, fault)])
    else:
        run.diverge(fault)


def brief(run: Run, fault: ReplayDivergence) -> str:
    what = fault.title or f"{fault.label} differs from the stored snapshot"
    return f"in {run.facts.type}, {what} ({fault.detail})"
