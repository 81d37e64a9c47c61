"""Find the function that rebuilds a stream."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from eventsourcing.application import Application

from lzreplay import ReplayUsageError

# As in `repository.get(id, projector_func=...)`: (aggregate or None, events) -> aggregate.
Projector = Callable[[Any, Iterable[Any]], Any]
# Decodes one stream's events afresh.
Feed = Callable[[], Iterator[Any]]
Failures = list[tuple[Projector, Exception]]


def mutate(aggregate: Any, events: Iterable[Any]) -> Any:
    """The library's own projector, less its slow check of each event against a protocol."""
    for event in events:
        aggregate = event.mutate(aggregate)
    return aggregate


class Projectors:
    """Those given come first, then the events' own `mutate`, then the application's for snapshots.

    `feeds` lists every stream, where there is a whole store to look through.
    """

    def __init__(
        self,
        app: Application[Any],
        given: Sequence[Projector],
        feeds: Callable[[], Iterable[Feed]] | None = None,
    ) -> None:
        for projector in given:
            _check_signature(projector)
        self._given, self._feeds = given, feeds
        by_class = [(projector, cls) for cls, projector in app.snapshotting_projectors.items()]
        first: list[tuple[Projector, type]] = [(projector, object) for projector in given]
        self._functions, self._with_mutate = [*first, *by_class], [*first, (mutate, object), *by_class]
        self._is_of_use: dict[int, bool] = {}

    def start(self, event: object, whole_stream: Feed) -> tuple[Projector, Any] | None:
        """The first projector that makes an aggregate of the first `event` or else of them all, and that.

        One that is meant for another kind of aggregate may raise. So an error counts only if no
        projector fits this stream, or if a given one fits no stream at all.
        """
        candidates = self._with_mutate if hasattr(event, "mutate") else self._functions
        failures: Failures = []
        later_failures: Failures = []
        started = self._first_to_fit(candidates, lambda: iter([event]), failures)
        started = started or self._first_to_fit(self._functions, whole_stream, later_failures)
        if failures and not started:
            # The likeliest to be meant is the one that got furthest.
            raise max((error for _, error in (*later_failures, *failures)), key=_depth)
        if failures and started and started[0] not in self._given:
            self._raise_if_of_no_use(failures)
        return started

    def is_given(self, projector: Projector) -> bool:
        return projector in self._given

    def idle(self, chosen: Projector) -> list[str]:
        """The names of the given projectors, other than `chosen`, that rebuild no stream of the store."""
        if not self._given:
            return []
        others = (one for one in self._given if one is not chosen and not self._fits_some_stream(one))
        return [projector_name(one) for one in others]

    @cached_property
    def rebuild_some_stream(self) -> bool:
        return any(self._fits_some_stream(projector) for projector, _ in self._with_mutate)

    @staticmethod
    def _first_to_fit(
        candidates: Iterable[tuple[Projector, type]], feed: Feed, failures: Failures
    ) -> tuple[Projector, Any] | None:
        for projector, makes in candidates:
            try:
                aggregate = projector(None, feed())
            except Exception as error:
                failures.append((projector, error))
            else:
                if aggregate is not None and isinstance(aggregate, makes):
                    return projector, aggregate
        return None

    def _raise_if_of_no_use(self, failures: Failures) -> None:
        for projector, error in failures:
            if projector in self._given and not self._fits_some_stream(projector):
                raise error

    def _fits_some_stream(self, projector: Projector) -> bool:
        if self._feeds and id(projector) not in self._is_of_use:
            self._is_of_use[id(projector)] = any(
                _fits(projector, islice(feed(), 1)) or _fits(projector, feed()) for feed in self._feeds()
            )
        return self._is_of_use.get(id(projector), True)


def projector_name(projector: Projector) -> str:
    return getattr(projector, "__qualname__", type(projector).__qualname__)


def _fits(projector: Projector, events: Iterator[object]) -> bool:
    with suppress(Exception):
        return projector(None, events) is not None
    return False


def _check_signature(projector: Projector) -> None:
    try:
        inspect.signature(projector).bind(None, [])
    except TypeError as error:
        raise ReplayUsageError(f"a projector is a function (aggregate, events): {error}") from None


def _depth(error: Exception) -> int:
    return len(list(traceback.walk_tb(error.__traceback__)))
