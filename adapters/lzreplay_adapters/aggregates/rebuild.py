"""What the checks of one aggregate share: its run, its rows, its projector, and how to read its state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

from lzreplay import INITIAL_SEQ, ReplayEncodingError
from lzreplay.adapter import Cells, Run
from lzreplay_adapters.aggregates.codec import Entry
from lzreplay_adapters.aggregates.projectors import Projector
from lzreplay_adapters.aggregates.source import AggregateStream
from lzreplay_adapters.aggregates.state import cells_of, differing_labels
from lzreplay_adapters.aggregates.traits import Traits

_Result = TypeVar("_Result")


@dataclass(slots=True)
class Rebuild:
    run: Run
    stream: AggregateStream
    project: Projector

    def cells(self, aggregate: object) -> Cells:
        """Without those that the user ignores."""
        cells = cells_of(aggregate, self.run.encoder)
        return self.run.without_ignored(cells) if self.run.plan.rules.ignore else cells

    def differ(self, one: object, other: object, seq: int) -> list[str]:
        return differing_labels(self.cells(one), self.cells(other), self.run.encoder, seq)

    def load(self, snapshot: Entry | None, version: int) -> Any:
        """As `repository.get` would: one call of the projector, with a snapshot and the events after it."""
        first = [self.stream.snapshot_codec.decode(snapshot)] if snapshot else []
        later = self.events_between(snapshot.seq if snapshot else INITIAL_SEQ, version)
        return self.project(None, chain(first, later))

    def events_between(self, after: int, through: int) -> Iterator[Any]:
        return map(self.decode_aside, self.stream.events_between(after, through))

    def decode_aside(self, entry: Entry) -> Any:
        self.run.move_to(entry.seq, entry.name)
        return self.stream.codec.decode(entry)

    def aside(self, entry: Entry, check: Callable[[], _Result]) -> _Result:
        """Run the user's code for a check, outside the replay that is fingerprinted."""
        with self.run.handling(entry.seq, entry.name, lambda: None):
            return check()


class Final:
    """The state after the `last` event, read once for all the checks of snapshots."""

    def __init__(self, rebuild: Rebuild, last: Entry, aggregate: object) -> None:
        self.last, self.aggregate = last, aggregate
        self._cells, self._encoder = rebuild.cells(aggregate), rebuild.run.encoder
        self._encoded = self._encoder.encode(self._cells)

    @cached_property
    def traits(self) -> Traits:
        return Traits(self._cells, self._encoder)

    def equals(self, cells: Cells) -> bool:
        try:
            return self._encoder.encode(cells) == self._encoded
        except ReplayEncodingError:
            return False
