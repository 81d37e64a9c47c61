"""Tell whoever waits how far a check has come."""

from collections.abc import Iterator
from itertools import islice
from typing import Protocol

from lzreplay.fingerprint.event import ReplayEvent
from lzreplay.fingerprint.summary import BLOCK_EVENTS


class Progress(Protocol):
    def begin(self, phase: str, streams: int) -> None: ...

    def advance(self, *, streams: int = 0, events: int = 0) -> None: ...


def counted(events: Iterator[ReplayEvent], progress: Progress) -> Iterator[ReplayEvent]:
    while block := list(islice(events, BLOCK_EVENTS)):
        progress.advance(events=len(block))
        yield from block
