"""One line of progress on standard error, if that is a terminal."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from lzreplay._check.progress import Progress

_REDRAW_S = 0.2


class _Line:
    def __init__(self) -> None:
        self._drawn_at = time.monotonic()
        self._width = 0
        self._phase, self._total = "starting", 0
        self._streams = self._events = 0

    def begin(self, phase: str, streams: int) -> None:
        self._phase, self._total = phase, streams
        self._streams = self._events = 0
        if not streams:
            self.draw(phase)

    def advance(self, *, streams: int = 0, events: int = 0) -> None:
        self._streams += streams
        self._events += events
        if (now := time.monotonic()) - self._drawn_at > _REDRAW_S:
            self._drawn_at = now
            parts = [f"{self._streams:,} of {self._total:,} streams"] if self._total > 1 else []
            if self._events:
                parts.append(f"{self._events:,} events")
            self.draw(f"{self._phase}: {', '.join(parts)}")

    def draw(self, text: str) -> None:
        if text or self._width:
            print(f"\r{text:<{self._width}}\r", end="", file=sys.stderr, flush=True)
        self._width = len(text)


@contextmanager
def show_progress() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    line = _Line()
    try:
        yield line
    finally:
        line.draw("")
