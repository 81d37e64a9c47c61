"""Store a snapshot in memory and load it again, as the application would."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from eventsourcing.application import Application
from eventsourcing.persistence import StoredEvent

from lzreplay import ReplayDivergence, ReplayProofError
from lzreplay.adapter import describe_exception, raised_at
from lzreplay_adapters.aggregates.projectors import Projector, mutate
from lzreplay_adapters.aggregates.state import AggregateState, Parted

_LAST_EVENTS_TRIED = 32
_REMEDY = "keep state that the transcoder gives back unchanged, or convert it in the snapshot class"


def snapshot_class_of(app: Application[Any], aggregate: object) -> Any:
    return getattr(type(aggregate), "Snapshot", type(app).snapshot_class)


def failure(place: ReplayDivergence, title: str, error: Exception) -> list[ReplayDivergence]:
    """The finding for an exception of the user's code. One of our own errors is raised again."""
    if isinstance(error, ReplayProofError):
        raise error
    return [replace(place, title=title, actual=describe_exception(error), location=raised_at(error))]


@dataclass(slots=True)
class RoundTrip:
    """`read` gives the state of an aggregate at a version, less what the user ignores."""

    app: Any
    project: Projector
    read: Callable[[object, int], AggregateState]

    def faults(
        self, state: AggregateState, place: ReplayDivergence, stored: StoredEvent | None = None
    ) -> tuple[list[ReplayDivergence], Parted]:
        """What is wrong with the `stored` snapshot of this state, or else with one that is taken now."""
        place, title = replace(place, detail=_REMEDY), "a new snapshot cannot be stored"
        traits = state.traits()  # Before `take`, which may trim the aggregate itself.
        try:
            stored = stored or self._store(state.aggregate)
            title = "a new snapshot would not load"
            aggregate = self._load(stored)
        except Exception as error:
            return failure(place, title, error), []
        loaded = self.read(aggregate, place.seq)
        if faults := state.differences(loaded, place):
            return [replace(one, title=f"{one.label} would not survive a new snapshot") for one in faults], []
        return traits.lost_in(loaded, place, "a new snapshot")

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
                    title = f"{fault.label} would differ once a snapshot parts an object that is held twice"
                    detail = "hold the object in one place, or join the copies again in the snapshot class"
                    return [replace(fault, title=title, detail=detail)]
        return []

    def _store(self, aggregate: object) -> Any:
        return self.app.snapshots.mapper.to_stored_event(
            snapshot_class_of(self.app, aggregate).take(aggregate)
        )

    def _load(self, stored: StoredEvent, later: Iterable[object] = ()) -> Any:
        return self.project(None, chain([self.app.snapshots.mapper.to_domain_event(stored)], later))
