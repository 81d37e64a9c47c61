"""Store a snapshot in memory and load it again, as the application would."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from eventsourcing.application import Application
from eventsourcing.persistence import Mapper, StoredEvent

from lzreplay import ReplayDivergence, ReplayProofError
from lzreplay.adapter import Cells, Encoder
from lzreplay_adapters.aggregates.projectors import Projector, mutate
from lzreplay_adapters.aggregates.state import differences, differing_labels

_LAST_EVENTS_TRIED = 32


def snapshot_class_of(app: Application[Any], aggregate: object) -> Any:
    return getattr(type(aggregate), "Snapshot", type(app).snapshot_class)


@dataclass(slots=True)
class RoundTrip:
    """`cells` reads an aggregate, less what the user ignores."""

    snapshot_class: Any
    mapper: Mapper[Any]
    project: Projector
    cells: Callable[[object], Cells]
    encoder: Encoder

    def store(self, aggregate: object) -> StoredEvent:
        return self.mapper.to_stored_event(self.snapshot_class.take(aggregate))

    def load(self, stored: StoredEvent, later: Iterable[object] = ()) -> Any:
        return self.project(None, chain([self.mapper.to_domain_event(stored)], later))

    def harm_of_parting(
        self, labels: Collection[str], rows: Sequence[Any], decode: Callable[[Any], Any]
    ) -> ReplayDivergence | None:
        """Try a snapshot before each of the last events, until one makes that event change `labels` wrongly.

        Holding an object twice is harmless if it is never changed, so the events must show that it is.
        """

        def replayed(count: int) -> Any:
            return self.project(None, map(decode, rows[:count]))

        state = None
        for count in range(max(1, len(rows) - _LAST_EVENTS_TRIED), len(rows)):
            try:
                state = replayed(count) if state is None else state
                event = decode(rows[count])
                resumed = self.cells(self.load(self.store(state), [event]))
                state = (
                    mutate(state, [decode(rows[count])]) if self.project is mutate else replayed(count + 1)
                )
            except ReplayProofError:
                raise
            except Exception:
                # Between events that are saved together, there may be no state that can be stored.
                state = None
                continue
            seq, cells = event.originator_version, self.cells(state)
            for fault in differences(cells, resumed, self.encoder, seq, type(event).__qualname__, "snapshot"):
                # What differs between any two replays is not the snapshot's doing.
                if fault.label in labels and fault.label not in differing_labels(
                    cells, self.cells(replayed(count + 1)), self.encoder, seq
                ):
                    title = f"{fault.label} would differ once a snapshot parts an object that is held twice"
                    detail = "hold the object in one place, or join the copies again in the snapshot class"
                    return replace(fault, title=title, detail=detail)
        return None


def lost_types(types: dict[str, str], place: ReplayDivergence, snapshot: str) -> list[ReplayDivergence]:
    return [
        replace(place, label=label, title=f"the {name} in {label} comes back from {snapshot} as another type")
        for label, name in types.items()
    ]
