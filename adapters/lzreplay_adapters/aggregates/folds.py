"""The state after each event, as one call of the projector with `None` and the events so far gives it.

That is how the library calls a projector. Making such a call for each event takes quadratic time, so
a stream is fed one event at a time if a trial shows that this comes to the same.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from lzreplay import ReplayProofError
from lzreplay.adapter import raised_at
from lzreplay_adapters.aggregates.codec import Entry
from lzreplay_adapters.aggregates.projectors import Projector

_EACH_TRIED_UP_TO = 8

Decode = Callable[[Entry], Any]
# The labels at which two aggregates differ, at a seq.
Differ = Callable[[object, object, int], list[str]]


@dataclass(frozen=True)
class Raised:
    """Stands for the aggregate where its projector refuses the events so far."""

    projector_raised: str


class Fold:
    """`state` is the aggregate as last built. `reached` is the event that a failed call had come to."""

    state: Any = None
    reached: Entry | None = None

    def advance(self, event: Any) -> None:
        self.state = event.mutate(self.state)

    def current(self) -> Any:
        return self.state


class Stepwise(Fold):
    def __init__(self, project: Projector, container: Callable[[list[Any]], Iterable[Any]] = iter) -> None:
        self._project, self._container = project, container

    def advance(self, event: Any) -> None:
        self.state = self._project(self.state, self._container([event]))


class FromStart(Fold):
    """Calls the projector afresh, whenever the state is asked for."""

    def __init__(self, project: Projector, entries: Sequence[Entry], decode: Decode) -> None:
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


def can_go_stepwise(project: Projector, entries: Sequence[Entry], decode: Decode, differ: Differ) -> bool:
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
