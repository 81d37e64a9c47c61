"""Pick, from many streams, a few that do all that the others do.

An event's path is every instruction of the user's code that it ran, with the rough sizes of the
containers that it worked on. Sizes count since a set of one member has no order to depend on.
"""

import sys
from collections import Counter, deque
from collections.abc import Collection, Iterable
from itertools import islice
from types import FrameType
from typing import Any

from lzreplay.fingerprint.event import ReplayEvent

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
        # Python 3.12 sends no instructions unless some frame asked for them before tracing began.
        sys._getframe().f_trace_opcodes = True

    def enter(self, stream: str, event: str | None) -> None:
        self._stream, self._path = stream, [event]

    def follow(self, frame: FrameType, function: object) -> Any:
        """The trace function for a frame of the user's."""
        if len(self._path) > _LONGEST_PATH:
            return None
        self._path.append(function)
        frame.f_trace = self._on_step
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return self._on_step

    def leave(self, holder: object) -> None:
        if len(self._path) > _LONGEST_PATH:
            self._unknown.add(self._stream)
        if type(holder).__dictoffset__:
            self._path += _sizes(object.__getattribute__(holder, "__dict__").values())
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

    def _on_step(self, frame: FrameType, event: str, argument: object) -> Any:
        path = self._path
        path.append(frame.f_lasti)
        if event == "return":
            values = frame.f_locals.values()
            path += _sizes(values)
            for value in values:
                if type(value) is ReplayEvent:
                    path += _payload_sizes(value.payload)
        elif len(path) > _LONGEST_PATH:
            frame.f_trace_opcodes = False
        return self._on_step


def _sizes(values: Iterable[Any]) -> list[int]:
    return [min(len(value), _MANY) for value in values if type(value) in _SIZED]


def _payload_sizes(payload: Any) -> list[int]:
    members = islice(payload.values(), _MEMBERS) if type(payload) is dict else ()
    return _sizes([payload, *members])
