"""The clocks of `time` and `datetime`, and `time.sleep`."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType, ModuleType
from typing import Any, Protocol

from lzreplay._interception.in_place import redirect

_NS = 10**9
_TIMERS = ("monotonic", "perf_counter", "process_time", "thread_time")
# Taken now, since a test may later put a mock in the module.
_FUNCTIONS = dict(vars(time))

WallClock = Callable[[FrameType | None], int | None]
_wall_clocks: list[WallClock] = []


class Timekeeper(Protocol):
    def wall_ns(self, frame: FrameType | None) -> int | None:
        """Nanoseconds since 1970, for `time.time`, `datetime.now` and their kind."""

    def timer_ns(self, frame: FrameType | None) -> int | None:
        """For the clocks that only measure durations, such as `time.monotonic`."""

    def sleep(self, frame: FrameType | None, real: Callable[[float], None], seconds: float, /) -> None:
        """Do the work of `time.sleep`."""


def intercept_clock(stack: ExitStack, keeper: Timekeeper, *, bare: bool = False) -> Callable[[], None]:
    """Returns a function to call when the clock is set back. Raises RuntimeError if freezegun has the clock.

    `bare` is for a worker, where nobody needs time-machine's own use of pytest and dateutil.
    """
    set_back = intercept_wall_clock(stack, keeper.wall_ns, bare=bare)

    def as_text(frame: FrameType | None, real: Callable[..., str], /, *moment: object) -> str:
        if moment in ((), (None,)) and (now_ns := keeper.wall_ns(frame)) is not None:
            return time.asctime(time.localtime(now_ns // _NS))
        return real(*moment)

    def timer(in_seconds: bool, frame: FrameType | None, real: Callable[..., float], /, *clock: int) -> float:
        read = keeper.wall_ns if clock and clock[0] == time.CLOCK_REALTIME else keeper.timer_ns
        if (now_ns := read(frame)) is None:
            return real(*clock)
        return now_ns / _NS if in_seconds else now_ns

    handlers: dict[str, Callable[..., Any]] = {"sleep": keeper.sleep, "ctime": as_text, "asctime": as_text}
    for name in (*_TIMERS, "clock_gettime"):
        handlers |= {name: partial(timer, True), f"{name}_ns": partial(timer, False)}
    for name, handler in handlers.items():
        if name in _FUNCTIONS:
            redirect(stack, _FUNCTIONS[name], handler)
    return set_back


def wall_clock() -> WallClock | None:
    """What has taken over the wall clock, if anything. An interceptor on top of it passes calls on to it."""
    return _wall_clocks[-1] if _wall_clocks else None


def intercept_wall_clock(stack: ExitStack, read: WallClock, *, bare: bool) -> Callable[[], None]:
    """As `intercept_clock`, for `time.time` and `datetime.now` alone."""
    time_machine = _import_time_machine(bare=bare)
    # It patches the C functions behind the wall clock, those of `datetime` included.
    traveller = stack.enter_context(time_machine.travel(0))
    real_wall_ns = time_machine.escape_hatch.time.time_ns

    def wall_ns() -> int:
        now_ns = read(sys._getframe().f_back)
        return int(real_wall_ns()) if now_ns is None else now_ns

    traveller.time_ns = wall_ns
    _wall_clocks.append(read)
    stack.callback(_wall_clocks.remove, read)
    # A move makes `uuid` forget the last time that it used, which it never goes back before.
    return partial(traveller.move_to, 0)


def _import_time_machine(*, bare: bool) -> ModuleType:
    """It imports pytest and dateutil if it can, which would double the time that a worker takes to start."""
    with ExitStack() as stack:
        for extra in {"pytest", "dateutil"}.difference(sys.modules) if bare else ():
            sys.modules[extra] = None  # type: ignore[assignment]
            stack.callback(sys.modules.pop, extra)
        import time_machine
    return time_machine
