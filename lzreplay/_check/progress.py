"""Tell whoever waits how far a check has come."""

from collections.abc import Iterator
from typing import Protocol

from lzreplay._fingerprint.event import ReplayEvent
from lzreplay._fingerprint.summary import BLOCK_EVENTS


class Progress(Protocol):
    def begin(self, phase: str, streams: int) -> None: ...

    def advance(self, *, streams: int = 0, events: int = 0) -> None: ...


def counted(events: Iterator[ReplayEvent], progress: Progress) -> Iterator[ReplayEvent]:
    count = 0
    for count, event in enumerate(events, 1):
        if count % BLOCK_EVENTS == 0:
            progress.advance(events=BLOCK_EVENTS)
        yield event
    progress.advance(events=count % BLOCK_EVENTS)
