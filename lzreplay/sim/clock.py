"""Virtual time, in the shapes that `time` and `datetime` give it."""

from datetime import UTC, datetime, timedelta, tzinfo

from lzreplay.sim.faults import to_nanoseconds
from lzreplay.sim.recorder import Recorder
from lzreplay.sim.tape import U64_LIMIT, require_int
from lzreplay.sim.threads import sleep_among_threads

EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


class Clock:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def monotonic_ns(self) -> int:
        return self._recorder.now_ns

    def monotonic(self) -> float:
        return self._recorder.now_ns / 10**9

    def time(self) -> float:
        return EPOCH.timestamp() + self.monotonic()

    def now(self, tz: tzinfo = UTC) -> datetime:
        return (EPOCH + timedelta(microseconds=self._recorder.now_ns // 1000)).astimezone(tz)

    def advance_ns(self, duration_ns: int) -> None:
        require_int("the duration", duration_ns, 0, U64_LIMIT - 1)
        self._recorder.now_ns += duration_ns

    def sleep(self, duration_s: float) -> None:
        """Let time pass at once. Like `time.sleep`, it lets no other task run, unless it is on a thread."""
        duration_ns = to_nanoseconds("the duration", duration_s)
        if not sleep_among_threads(duration_ns):
            self._recorder.now_ns += duration_ns
