"""A clock that starts at a fixed moment for each stream, and ticks whenever it is read."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from types import FrameType
from zlib import crc32

from lzreplay._interception.clock import intercept_clock
from lzreplay._interception.sqlite_clock import intercept_sqlite_clock
from lzreplay._proof.reads import Caller, Reader

_NS = 10**9
_CENTURY_NS = 100 * 365 * 86_400 * _NS
_IMPORT_LEAD_NS = 100 * _NS
# A start, or None for the real time, and the seconds between two reads. Together they cover
# every weekday, day and night, the ends of a month and a year, and both sides of any deadline.
_SETTINGS = [
    ("2031-03-12T10:20:30.123456Z", 0.001),
    ("2088-02-29T03:07:11.500001Z", 1.7),
    ("1999-12-31T23:59:58.000002Z", 3701.3),
    ("2037-08-01T17:45:03.750003Z", 61.1),
    ("2012-10-15T06:33:47.250004Z", 0.000013),
    ("2043-06-23T21:12:24.900005Z", 90_000.7),
    (None, 0.4),
    ("2019-12-26T13:01:36.400007Z", 11.3),
    ("2050-01-01T00:00:00.000008Z", 601.9),
]


def describe_clock(level: int) -> str:
    start, _ = _SETTINGS[level % len(_SETTINGS)]
    return f"with the clock at {start[:19] + 'Z' if start else 'the real time'}"


class PinnedClock:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._ticks: Counter[str | None] = Counter()
        self._slept_ns: Counter[str | None] = Counter()
        self._starts_ns = [
            round(datetime.fromisoformat(start).timestamp() * _NS) if start else time.time_ns()
            for start, _ in _SETTINGS
        ]

    def install(self, stack: ExitStack) -> None:
        """Raises RuntimeError if freezegun has the clock."""
        intercept_clock(stack, self, bare=self._reader.fresh)
        intercept_sqlite_clock(stack, self.wall_ns)

    def forget(self, stream: str) -> None:
        del self._ticks[stream], self._slept_ns[stream]

    def wall_ns(self, frame: FrameType | None) -> int | None:
        caller = self._reader.subject(frame)
        return self._read_ns(caller) if caller else None

    def timer_ns(self, frame: FrameType | None) -> int | None:
        caller = self._reader.subject(frame)
        if not caller or not caller.frame:
            return None
        if caller.via == "nothing":
            return self._read_ns(caller)
        # Event loops, locks and clients time their waits with these. But a cache may expire by them.
        package = str(frame and frame.f_globals.get("__name__")).partition(".")[0]
        if caller.via == "library" and package not in sys.stdlib_module_names and not caller.at_import:
            self._reader.note("machine", caller, f"the timer that {package} reads")
        return None

    def sleep(self, frame: FrameType | None, real: Callable[[float], None], seconds: float) -> None:
        real(seconds)
        caller = self._reader.subject(frame)
        if caller and caller.via == "nothing":
            self._slept_ns[self._reader.place(caller)[0]] += int(seconds * _NS)

    def _read_ns(self, caller: Caller) -> int:
        level = self._reader.level("clock", caller) % len(_SETTINGS)
        start_ns, tick_ns = self._starts_ns[level], int(_SETTINGS[level][1] * _NS)
        stream, _ = self._reader.place(caller)
        # No two reads are equal, since code divides by the time between them.
        elapsed_ns = self._ticks[stream] * tick_ns + self._slept_ns[stream]
        self._ticks[stream] += 1
        offset_ns = -_IMPORT_LEAD_NS if stream is None else crc32(ascii(stream).encode()) % 100_000 * 1000
        return start_ns + offset_ns + elapsed_ns % _CENTURY_NS
