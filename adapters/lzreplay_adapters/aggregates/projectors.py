"""Find the function that rebuilds a stream, and get the state after each event from it.

That state is what one call gives, with `None` and the events so far, as in the library. A call for each
event takes quadratic time, so a stream is fed one event at a time if a trial shows that to be the same.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from eventsourcing.application import Application

from lzreplay import ReplayProofError, ReplayUsageError
from lzreplay.adapter import raised_at
from lzreplay_adapters.aggregates.codec import RowEvent

# As in `repository.get(id, projector_func=...)`: (aggregate or None, events) -> aggregate.
Projector = Callable[[Any, Iterable[Any]], Any]
# Decodes one stream's events afresh.
Feed = Callable[[], Iterator[Any]]
Failures = list[tuple[Projector, Exception]]
_EACH_TRIED_UP_TO = 8

DecodeRow = Callable[[RowEvent], Any]
# The labels at which two aggregates differ, at a seq.
Differ = Callable[[object, object, int], list[str]]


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
        by_class = [(projector, cls) for cls, projector in (app.snapshotting_projectors or {}).items()]
        first: list[tuple[Projector, type]] = [(projector, object) for projector in given]
        self._functions, self._with_mutate = [*first, *by_class], [*first, (mutate, object), *by_class]
        self._is_of_use: dict[int, bool] = {}

    def start(self, event: object, whole_stream: Feed) -> tuple[Projector, Any] | None:
        """The first projector that makes an aggregate of `event`, or else of the stream, with that aggregate.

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
        for projector, error in failures if started and started[0] not in self._given else ():
            if projector in self._given and not self._fits_some_stream(projector):
                raise error
        return started

    def is_given(self, projector: Projector) -> bool:
        return projector in self._given

    def idle(self, chosen: Projector) -> list[str]:
        """The names of the given projectors, other than `chosen`, that rebuild no stream of the store."""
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


def latest_event(_: object, events: Iterable[Any]) -> Any:
    """Projects a log to its latest event, so that its transcodings and upcasters are still checked."""
    *_, last = events
    return last


@dataclass(frozen=True)
class Raised:
    """Stands for the aggregate where its projector refuses the events so far. Its name is in digests."""

    projector_raised: str


class Folding:
    """`state` is the aggregate as last built. `reached` is the event that a failed call had come to."""

    state: Any = None
    reached: RowEvent | None = None

    def advance(self, event: Any) -> None:
        self.state = event.mutate(self.state)

    def current(self) -> Any:
        return self.state


class Stepwise(Folding):
    def __init__(self, project: Projector, container: Callable[[list[Any]], Iterable[Any]] = iter) -> None:
        self._project, self._container = project, container

    def advance(self, event: Any) -> None:
        self.state = self._project(self.state, self._container([event]))


class FromStart(Folding):
    """Calls the projector afresh, whenever the state is asked for."""

    def __init__(self, project: Projector, entries: Sequence[RowEvent], decode: DecodeRow) -> None:
        self._project, self._entries, self._decode = project, entries, decode
        self._count = self._built_count = 0

    def advance(self, event: Any) -> None:
        self._count += 1

    def current(self) -> Any:
        if self._built_count != self._count:
            self.state, self._built_count = self._build(), self._count
        self.reached = None
        return self.state

    def _build(self) -> Any:
        try:
            return self._project(None, self._feed())
        except ReplayProofError:
            raise
        except Exception as error:
            # Events that are saved together may make no sense apart, so only the whole stream must load.
            if self._count == len(self._entries) or self._whole_stream_fails_like(error):
                raise
            return Raised(type(error).__name__)

    def _feed(self) -> Iterator[Any]:
        for entry in islice(self._entries, self._count):
            self.reached = entry
            yield self._decode(entry)

    def _whole_stream_fails_like(self, error: Exception) -> bool:
        try:
            self._project(None, map(self._decode, self._entries))
        except Exception as other:
            return (type(other), raised_at(other)) == (type(error), raised_at(error))
        return False


def can_go_stepwise(
    project: Projector, entries: Sequence[RowEvent], decode: DecodeRow, differ: Differ
) -> bool:
    """Whether one event at a time gives what one call does, at the start, at each doubling and at the end."""

    def in_one_call(count: int) -> Any:
        return _attempt(project, None, map(decode, islice(entries, count)))

    state = None
    for count, entry in enumerate(entries, 1):
        state = _attempt(project, state, map(decode, [entry]))
        if type(state) is Raised:
            return bool(state == in_one_call(count) == in_one_call(len(entries)))
        if count > 1 and (count <= _EACH_TRIED_UP_TO or count.bit_count() == 1 or count == len(entries)):
            expected = in_one_call(count)
            labels = set(differ(expected, state, entry.seq))
            # What differs between any two calls, such as a reading of the clock, says nothing of the feeding.
            if labels and labels.difference(differ(expected, in_one_call(count), entry.seq)):
                return False
    return True


def _attempt(project: Projector, state: Any, events: Iterator[Any]) -> Any:
    try:
        return project(state, events)
    except ReplayProofError:
        raise
    except Exception as error:
        return Raised(type(error).__name__)
