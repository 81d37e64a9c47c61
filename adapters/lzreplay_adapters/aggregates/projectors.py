"""Find the function that rebuilds a stream, from the stream's first event."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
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
    """Those given come first, then the events' own `mutate`, then the application's for snapshots.

    `first_events` decodes the first event of each stream, where there is a whole store to look through.
    """

    def __init__(
        self,
        app: Application[Any],
        given: Sequence[Projector],
        first_events: Callable[[], Iterable[object]] | None = None,
    ) -> None:
        for projector in given:
            _check_signature(projector)
        self._given, self._by_class, self._first_events = given, app.snapshotting_projectors, first_events
        self._is_of_use: dict[int, bool] = {}

    def start(self, event: object) -> tuple[Projector, Any] | None:
        """The first projector that makes an aggregate of `event`, and that aggregate.

        One that is meant for another kind of aggregate may raise. So an error counts only if no
        projector fits this stream, or if a given one fits no stream at all.
        """
        errors = []
        for projector, makes in self._candidates(event):
            try:
                aggregate = projector(None, [event])
            except Exception as error:
                errors.append((projector, error))
            else:
                if aggregate is not None and isinstance(aggregate, makes):
                    if projector not in self._given:
                        self._raise_if_of_no_use(errors)
                    return projector, aggregate
        if errors:
            # The likeliest to be meant is the one that got furthest.
            raise max((error for _, error in errors), key=_depth)
        return None

    @cached_property
    def rebuild_some_stream(self) -> bool:
        return any(map(self._fits_some_stream, [mutate, *self._given, *self._by_class.values()]))

    def _raise_if_of_no_use(self, errors: list[tuple[Projector, Exception]]) -> None:
        for projector, error in errors:
            if projector in self._given and not self._fits_some_stream(projector):
                raise error

    def _fits_some_stream(self, projector: Projector) -> bool:
        if self._first_events and id(projector) not in self._is_of_use:
            self._is_of_use[id(projector)] = any(_fits(projector, event) for event in self._first_events())
        return self._is_of_use.get(id(projector), True)

    def _candidates(self, event: object) -> Iterator[tuple[Projector, type]]:
        for projector in self._given:
            yield projector, object
        if hasattr(event, "mutate"):
            yield mutate, object
        for cls, projector in self._by_class.items():
            yield projector, cls


def _fits(projector: Projector, event: object) -> bool:
    with suppress(Exception):
        return projector(None, [event]) is not None
    return False


def _check_signature(projector: Projector) -> None:
    try:
        inspect.signature(projector).bind(None, [])
    except TypeError as error:
        raise ReplayUsageError(f"a projector is a function (aggregate, events): {error}") from None


def _depth(error: Exception) -> int:
    return len(list(traceback.walk_tb(error.__traceback__)))
