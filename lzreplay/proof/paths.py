"""Pick, from many streams, a few that do all that the others do.

An event's path is every branch that it took in the user's code, with the rough sizes of the
containers that it worked on. Sizes count since a set of one member has no order to depend on.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from lzreplay.fingerprint.event import ReplayEvent
from lzreplay.proof.peeking import stored_attributes

# With no more streams than this, every one gets every variation.
FEW_STREAMS = 400
_STREAMS_OF_A_PATH = 8
_STREAMS_FOR_THEIR_VALUES = 100
_LONGEST_PATH = 5000
_SIZED = frozenset([list, tuple, dict, set, frozenset, deque])
_MANY = 4
_MEMBERS = 32


class Paths:
    def __init__(self) -> None:
        self._taken: dict[str, set[int]] = {}
        self._unknown: set[str] = set()
        self._stream = ""
        self._path: list[object] = []

    @property
    def is_too_long(self) -> bool:
        return len(self._path) > _LONGEST_PATH

    def enter(self, stream: str, event: str | None) -> None:
        self._stream, self._path = stream, [event]

    def called(self, function: CodeType) -> None:
        self.went_to((function.co_filename, function.co_firstlineno))

    def went_to(self, place: object) -> bool:
        """False once the path is too long to be worth following."""
        if len(self._path) > _LONGEST_PATH:
            return False
        self._path.append(place)
        return True

    def returned(self, frame: FrameType) -> None:
        values = frame.f_locals.values()
        self._path += _sizes(values)
        for value in values:
            if type(value) is ReplayEvent:
                self._path += _payload_sizes(value.payload)

    def leave(self, holder: object) -> None:
        if self.is_too_long:
            self._unknown.add(self._stream)
        self._path += _sizes(stored_attributes(holder).values())
        self._taken.setdefault(self._stream, set()).add(hash(tuple(self._path)))

    def sample(self, streams: Collection[str]) -> set[str]:
        """Several streams for each path, those whose paths are unknown, and some more at even steps."""
        ids = sorted(streams)
        picked = self._unknown.union(ids[:: len(ids) // _STREAMS_FOR_THEIR_VALUES or 1])
        picked.update(stream for stream in ids if stream not in self._taken)
        examples: Counter[int] = Counter()
        for stream, paths in sorted(self._taken.items()):
            if any(examples[path] < _STREAMS_OF_A_PATH for path in paths):
                picked.add(stream)
                examples.update(paths)
        return picked


def _sizes(values: Iterable[Any]) -> list[int]:
    return [min(len(value), _MANY) for value in values if type(value) in _SIZED]


def _payload_sizes(payload: Any) -> list[int]:
    members = islice(payload.values(), _MEMBERS) if type(payload) is dict else ()
    return _sizes([payload, *members])
