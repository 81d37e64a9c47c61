"""Notice mappings whose order differs between runs.

A mapping's order is no part of its value, so it is never a finding. But code that takes the first
key, or shows the keys in turn, would depend on it.
"""

import os
import threading
from collections import Counter, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any
from zlib import crc32

from lzreplay._base.user_code import is_user_class
from lzreplay._proof.peeking import encoded, stored_attributes
from lzreplay._proof.watching.tracing import LineFollower

# A stream is looked at after every event until this many values have been visited, and then ever more rarely.
_VALUES_VISITED = 5000
_VALUES_VISITED_FOR_A_LINE = 2_000_000
_EVENTS_OF_A_NAME = 3
_DEPTH = 6
_SCALARS = frozenset([type(None), bool, int, float, str, bytes])


@dataclass(frozen=True, slots=True)
class Order:
    """The order of the keys in a label's mappings, from this seq on, or from this line of it."""

    seq: int
    digest: int
    location: str | None = None


@dataclass
class _Looks:
    names: Counter[str | None]
    events: int = 0
    visited: int = 0
    holder: object = None
    seq: int = 0
    is_due: bool = True


class Orders:
    """`seen` gives each change of order by stream and label. At the seqs in `streams`, each has its line."""

    def __init__(self, streams: Mapping[str, Collection[int]]) -> None:
        self._streams = streams
        self._looks: dict[str, _Looks] = {}
        self._open: dict[int, tuple[str, LineFollower | None]] = {}
        self._visited = 0
        self.seen: dict[tuple[str, str], list[Order]] = {}

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        if stream not in self._streams:
            return
        looks = self._looks.get(stream) or self._looks.setdefault(stream, _Looks(Counter()))
        looks.seq, looks.events = seq, looks.events + 1
        looks.names[event] += 1
        is_early = looks.visited < _VALUES_VISITED or looks.names[event] <= _EVENTS_OF_A_NAME
        looks.is_due = is_early or looks.events.bit_count() == 1

        def after_line(location: str | None, frame: FrameType, returned: object) -> None:
            holder = frame.f_locals.get("self") if looks.holder is None else looks.holder
            if looks.visited < _VALUES_VISITED_FOR_A_LINE:
                self._look(stream, holder, location)

        follower = LineFollower(after_line) if seq in self._streams[stream] else None
        self._open[threading.get_ident()] = stream, follower

    def leave(self, holder: object) -> None:
        if opened := self._open.pop(threading.get_ident(), None):
            stream, follower = opened
            if follower:
                follower.stop()
            self._looks[stream].holder = holder
            if self._looks[stream].is_due:
                self._look(stream, holder)

    def finish(self, stream: str) -> None:
        if (looks := self._looks.get(stream)) and not looks.is_due:
            self._look(stream, looks.holder)
        self._looks.pop(stream, None)

    def _look(self, stream: str, holder: object, location: str | None = None) -> None:
        looks, self._visited = self._looks[stream], 0
        for label, value in stored_attributes(holder).items():
            if type(value) not in _SCALARS and (digest := self._digest(value, 0, _DEPTH)):
                history = self.seen.setdefault((stream, label), [])
                if not history or history[-1].digest != digest:
                    history.append(Order(looks.seq, digest, location))
        looks.visited += self._visited + 1

    def _digest(self, value: Any, digest: int, depth: int) -> int:
        kind = type(value)
        if issubclass(kind, dict):
            members: Collection[object] = list(dict.values(value))
            if len(members) > 1 and not _holds_the_environment(value):
                digest = crc32(encoded(list(dict.keys(value))) or b"", digest)
        elif issubclass(kind, list | tuple | deque):
            members = list(value)
        else:
            members = stored_attributes(value).values() if is_user_class(kind) else ()
        self._visited += len(members)
        for member in members if depth else ():
            if type(member) not in _SCALARS:
                digest = self._digest(member, digest, depth - 1)
        return digest


def _holds_the_environment(mapping: dict[Any, Any]) -> bool:
    """As an application's settings do. Each run has other variables, in another order."""
    return 0 < len(os.environ) <= dict.__len__(mapping) and dict.keys(mapping) >= set(os.environ)


def first_parting(one: list[Order], other: list[Order]) -> Order | None:
    """The first of `other` that `one` does not have at that turn."""
    return next(
        (theirs for ours, theirs in zip(one, other, strict=False) if ours.digest != theirs.digest), None
    )
