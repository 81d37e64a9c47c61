"""Find the function that rebuilds a stream, from the stream's first event."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from eventsourcing.application import Application

from lzreplay.errors import ReplayUsageError

# As in `repository.get(id, projector_func=...)`: (aggregate or None, events) -> aggregate.
Projector = Callable[[Any, Iterable[Any]], Any]


def mutate(aggregate: Any, events: Iterable[Any]) -> Any:
    """The library's own projector, less its slow check of each event against a protocol."""
    for event in events:
        aggregate = event.mutate(aggregate)
    return aggregate


class Projectors:
    """Those given come first, then the events' own `mutate`, then the application's for snapshots."""

    def __init__(self, app: Application[Any], given: Sequence[Projector]) -> None:
        for projector in given:
            if not callable(projector):
                raise ReplayUsageError(
                    f"a projector is a function (aggregate, events), not a {type(projector).__name__}"
                )
        self._given, self._by_class = given, app.snapshotting_projectors

    def start(self, event: object) -> tuple[Projector, Any] | None:
        """The first projector that makes an aggregate of `event`, and that aggregate.

        One that is meant for another kind of aggregate may raise, so an error counts only if none fits.
        """
        errors = []
        for projector, makes in self._candidates(event):
            try:
                aggregate = projector(None, [event])
            except Exception as error:
                errors.append(error)
            else:
                if aggregate is not None and isinstance(aggregate, makes):
                    return projector, aggregate
        if errors:
            # The likeliest to be meant is the one that got furthest.
            raise max(errors, key=_depth)
        return None

    def _candidates(self, event: object) -> Iterator[tuple[Projector, type]]:
        for projector in self._given:
            yield projector, object
        if hasattr(event, "mutate"):
            yield mutate, object
        for cls, projector in self._by_class.items():
            yield projector, cls


def _depth(error: Exception) -> int:
    return len(list(traceback.walk_tb(error.__traceback__)))
