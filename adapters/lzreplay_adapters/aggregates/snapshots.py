"""Compare a replay with what the application would load from its stored snapshots, and from a new one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any

from eventsourcing.application import Application
from eventsourcing.persistence import StoredEvent

from lzreplay import INITIAL_SEQ, ReplayDivergence, ReplayProofError
from lzreplay.adapter import Run, describe_exception, raised_at
from lzreplay_adapters.aggregates.codec import RowEvent
from lzreplay_adapters.aggregates.projectors import Projector, mutate
from lzreplay_adapters.aggregates.source import AggregateSource, AggregateStream
from lzreplay_adapters.aggregates.state import AggregateState, Parted

_LAST_EVENTS_TRIED = 32
_NEW_REMEDY = "keep state that the transcoder gives back unchanged, or convert it in the snapshot class"
_REMEDY = "upcast the snapshot, or delete it"
_LOSES = "the snapshot loses something that later events rely on: delete it"


def snapshot_class_of(app: Application[Any], aggregate: object) -> Any:
    return getattr(type(aggregate), "Snapshot", type(app).snapshot_class)


def failure(place: ReplayDivergence, title: str | None, error: Exception) -> list[ReplayDivergence]:
    """The finding for an exception of the user's code. One of our own errors is raised again."""
    if isinstance(error, ReplayProofError):
        raise error
    return [replace(place, title=title, actual=describe_exception(error), location=raised_at(error))]


@dataclass(slots=True)
class RoundTrip:
    """Stores a snapshot in memory and loads it again. `read` gives a state, less what the user ignores."""

    app: Any
    project: Projector
    read: Callable[[object, int], AggregateState]

    def faults(
        self, state: AggregateState, place: ReplayDivergence, stored: StoredEvent | None = None
    ) -> tuple[list[ReplayDivergence], Parted]:
        """What is wrong with the `stored` snapshot of this state, or else with one that is taken now."""
        title = "a new snapshot cannot be stored"
        traits = state.traits()  # Before `take`, which may trim the aggregate itself.
        try:
            stored = stored or self._store(state.aggregate)
            title = "a new snapshot would not load"
            aggregate = self._load(stored)
        except Exception as error:
            return failure(replace(place, detail=_NEW_REMEDY), title, error), []
        loaded = self.read(aggregate, place.seq)
        if faults := state.differences(loaded, place):
            titled = "{} would not survive a new snapshot".format
            return [replace(one, title=titled(one.label), detail=_NEW_REMEDY) for one in faults], []
        return traits.lost_in(loaded, place, "a new snapshot", _NEW_REMEDY)

    def harm_of_parting(
        self, parted: Parted, place: ReplayDivergence, rows: Sequence[Any], decode: Callable[[Any], Any]
    ) -> list[ReplayDivergence]:
        """Try a snapshot before each of the last events, until that event changes a parted label wrongly.

        Holding an object twice is harmless if it is never changed, so the events must show that it is.
        """

        def replayed(count: int) -> Any:
            return self.project(None, map(decode, rows[:count]))

        aggregate, labels = None, set(chain(*parted))
        for count in range(max(1, len(rows) - _LAST_EVENTS_TRIED), len(rows)):
            try:
                aggregate = replayed(count) if aggregate is None else aggregate
                seq = (event := decode(rows[count])).originator_version
                resumed = self.read(self._load(self._store(aggregate), [event]), seq)
                is_mutated = self.project is mutate
                aggregate = mutate(aggregate, [decode(rows[count])]) if is_mutated else replayed(count + 1)
            except ReplayProofError:
                raise
            except Exception:
                # Between events that are saved together, there may be no state that can be stored.
                aggregate = None
                continue
            state = self.read(aggregate, seq)
            for fault in state.differences(resumed, replace(place, seq=seq, event=type(event).__qualname__)):
                # What differs between any two replays is not the snapshot's doing.
                if fault.label in labels and fault.label not in state.unlike(
                    self.read(replayed(count + 1), seq)
                ):
                    title = f"{fault.label} would differ once a snapshot splits an object that is held twice"
                    detail = "hold the object in one place, or join the copies again in the snapshot class"
                    return [replace(fault, title=title, detail=detail)]
        return []

    def _store(self, aggregate: object) -> Any:
        return self.app.snapshots.mapper.to_stored_event(
            snapshot_class_of(self.app, aggregate).take(aggregate)
        )

    def _load(self, stored: StoredEvent, later: Iterable[object] = ()) -> Any:
        return self.project(None, chain([self.app.snapshots.mapper.to_domain_event(stored)], later))


@dataclass(slots=True)
class Rebuild:
    """Builds and reads one aggregate for a check, apart from the replay that is fingerprinted."""

    run: Run
    stream: AggregateStream
    project: Projector
    _kept: tuple[int, Any] = INITIAL_SEQ, None

    def read(self, aggregate: object, seq: int) -> AggregateState:
        return AggregateState(aggregate, seq, self.run.encoder, self.run.without_ignored)

    def differ(self, one: object, other: object, seq: int) -> list[str]:
        return self.read(one, seq).unlike(self.read(other, seq))

    def load(self, snapshot: RowEvent | None, version: int) -> Any:
        """As `repository.get` would: one call of the projector, with a snapshot and the events after it."""
        first = [self.stream.snapshot_codec.decode(snapshot)] if snapshot else []
        later = self.events_between(snapshot.seq if snapshot else INITIAL_SEQ, version)
        return self.project(None, chain(first, later))

    def afresh(self, version: int) -> Any:
        """An aggregate that nothing else holds. Ask for versions in rising order."""
        if self.project is not mutate:
            return self.load(None, version)
        self._kept = version, mutate(self._kept[1], self.events_between(self._kept[0], version))
        return self._kept[1]

    def events_between(self, after: int, through: int) -> Iterator[Any]:
        return map(self.decode, self.stream.events_between(after, through))

    def decode(self, entry: RowEvent) -> Any:
        self.run.move_to(entry.seq, entry.name)
        return self.stream.codec.decode(entry)


class SnapshotCheck:
    """`due` is the version of the next stored snapshot. Each label is reported at the first that differs.

    The application loads the latest. Earlier ones are at fault only along with it, since deleting
    it would bring them back.
    """

    def __init__(self, rebuild: Rebuild, source: AggregateSource) -> None:
        self._rebuild, self._run, self._source = rebuild, rebuild.run, source
        self._snapshots = rebuild.stream.snapshots()
        self._faults: dict[str | None, ReplayDivergence] = {}
        self._wrong_versions: list[int] = []
        self._passed_over: list[int] = []
        self._latest: RowEvent | None = None
        self._loaded: object = None
        self._is_latest_wrong = False
        self._advance()

    def reach(self, event: RowEvent, aggregate: object) -> None:
        while self._next and self.due <= event.seq:
            if self.due == event.seq:
                self._latest = self._next
                self._keep(self._compare(self._next, _place(event.seq, event.name), aggregate))
            else:
                self._latest = None
                self._passed_over.append(self._next.seq)
            self._advance()

    def finish(self, last: RowEvent, aggregate: object) -> None:
        """Call this if the replay came to its end, before `report`."""
        final, place = self._rebuild.read(aggregate, last.seq), _place(last.seq, last.name)
        if self._next or self._passed_over:
            self._find_one_without_its_event()
        elif self._latest and not self._is_latest_wrong:
            with self._aside(place):
                self._keep(self._compare_at_the_end(self._latest, final, place))
        if aggregate is not None and snapshot_class_of(self._source.app, aggregate):
            self._check_a_new_one(final, place)

    def report(self) -> None:
        if self._is_latest_wrong and not self._next:
            for fault in self._faults.values():
                self._report(fault)
        elif self._faults:
            versions = ", ".join(map(str, self._wrong_versions))
            what = ", ".join(label or "it does not load" for label in self._faults)
            name = f"{self._run.facts.type} {self._run.stream.id} at version {versions} ({what})"
            self._run.note("wrong_snapshots_of_earlier_versions", [name])

    def _advance(self) -> None:
        self._next = next(self._snapshots, None)
        self.due = self._next.seq if self._next else math.inf

    def _aside(self, place: ReplayDivergence) -> Run:
        return self._run.handling(place.seq, place.event, lambda: None)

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

    def _compare(
        self, snapshot: RowEvent, place: ReplayDivergence, aggregate: object
    ) -> list[ReplayDivergence]:
        rebuild = self._rebuild
        try:
            self._loaded = rebuild.project(None, iter([rebuild.stream.snapshot_codec.decode(snapshot)]))
        except Exception as error:
            return failure(replace(place, detail=_REMEDY), "the stored snapshot does not load", error)
        stored, replayed = rebuild.read(self._loaded, place.seq), rebuild.read(aggregate, place.seq)

        def why(label: str | None) -> str:
            if label not in stored.cells:
                return "the snapshot lacks it:"
            return "if the replay is right," if label in replayed.cells else "only the snapshot has it:"

        return [
            replace(one, detail=f"{why(one.label)} {_REMEDY}") for one in stored.differences(replayed, place)
        ]

    def _compare_at_the_end(
        self, snapshot: RowEvent, final: AggregateState, place: ReplayDivergence
    ) -> list[ReplayDivergence]:
        """Compare the final state with that from the snapshot on, since equal values may behave apart."""
        rebuild, seq, aggregate = self._rebuild, place.seq, self._loaded
        try:
            if snapshot.seq < seq and rebuild.project is mutate:
                aggregate = mutate(aggregate, rebuild.events_between(snapshot.seq, seq))
            elif snapshot.seq < seq:
                aggregate = rebuild.load(snapshot, seq)
        except Exception as error:
            title = "the events after the stored snapshot do not apply to it"
            return failure(replace(place, detail=_LOSES), title, error)
        loaded = rebuild.read(aggregate, seq)
        if snapshot.seq == seq or not (faults := loaded.differences(final, place)):
            faults, parted = final.traits().lost_in(loaded, place, "the stored snapshot", _LOSES)
            self._note_parted(parted)
            return faults
        # What differs between any two replays, such as a reading of the clock, is not the snapshot's doing.
        unstable = final.unlike(rebuild.read(rebuild.load(None, seq), seq))
        return [
            replace(fault, title=f"{fault.label} differs when loaded from the stored snapshot", detail=_LOSES)
            for fault in faults
            if fault.label not in unstable
        ]

    def _check_a_new_one(self, final: AggregateState, place: ReplayDivergence) -> None:
        rebuild, source = self._rebuild, self._source
        trip = RoundTrip(source.app, rebuild.project, rebuild.read)
        faults, parted = trip.faults(final, place)
        if not faults and not parted:
            return
        # Without an interval, only the store shows which aggregates `take_snapshot` is called for.
        intervals = source.app.snapshotting_intervals or {}
        is_taken = type(final.aggregate) in intervals or rebuild.stream.kind() in source.kinds_with_snapshots
        if not is_taken and (intervals or source.kinds_with_snapshots):
            return
        if not faults:
            entries = list(rebuild.stream.events_between(INITIAL_SEQ, place.seq))
            with self._aside(place):
                faults = trip.harm_of_parting(parted, place, entries, rebuild.decode)
            self._note_parted([] if faults else parted)
        for fault in faults:
            self._report(fault, None if is_taken else "faults_if_a_snapshot_is_ever_taken")

    def _note_parted(self, parted: Parted) -> None:
        for pair in parted:
            what = f"{' and '.join(dict.fromkeys(pair))} of {self._run.facts.type}"
            self._run.note("shared_objects_that_a_snapshot_would_split", [what])

    def _report(self, fault: ReplayDivergence, only_under_topic: str | None = None) -> None:
        """Recording only warns, since a snapshot is no part of a fingerprint."""
        what = fault.title or f"{fault.label} differs from the stored snapshot"
        if only_under_topic or not self._run.wants("stored_state"):
            topic = only_under_topic or "snapshots_that_verify_will_reject"
            self._run.note(topic, [f"in {self._run.facts.type}, {what} ({fault.detail})"])
        else:
            self._run.diverge(replace(fault, title=fault.title or f"{what} after {fault.event}"))


@lru_cache(maxsize=4096)
def _place(seq: int, event: str) -> ReplayDivergence:
    return ReplayDivergence(seq=seq, event=event, kind="snapshot")
