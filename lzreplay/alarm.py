"""Interrupt user code that hangs in this process, where a worker could not take its place.

It needs SIGALRM, so it does nothing on Windows or outside the main thread. Nor can it stop C code
that never looks for signals.
"""

import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_LONGEST_S = 10**8
_LOOKS_AT_PROGRESS = 4


class Overdue(KeyboardInterrupt):
    """Like Ctrl-C, it passes through `except Exception` and out of asyncio's tasks."""


@contextmanager
def alarm(limit_s: float | None, progress: Callable[[], object] | None = None) -> Iterator[None]:
    """Raise `Overdue` in the block each time that `limit_s` passes, and after it if it was swallowed.

    With `progress`, the time counts only while that gives the same answer.
    """
    if limit_s is None or sys.platform == "win32" or threading.current_thread() != threading.main_thread():
        yield
        return
    raised: list[Overdue] = []
    armed, tracer = True, sys.gettrace()
    looks = _LOOKS_AT_PROGRESS if progress else 1
    answers: deque[object] = deque(maxlen=looks + 1)

    def ring(_: int, frame: FrameType | None) -> None:
        nonlocal armed
        if progress:
            answers.append(progress())
            if answers.count(answers[-1]) <= looks:
                return
        # Somebody at a breakpoint is not a hang.
        armed &= not any(each.f_globals.get("__name__") == "bdb" for each, _ in traceback.walk_stack(frame))
        if armed:
            raised.append(Overdue(f"had not ended after {limit_s:g} s"))
            if len(raised) > 1:
                # The first was swallowed, as by a retry loop. This one is raised again in the handler.
                sys.settrace(lambda *_: None)
                for each, _line in traceback.walk_stack(frame):
                    if str(each.f_globals.get("__name__")).partition(".")[0] == "lzreplay":
                        break
                    each.f_trace = raise_again
            raise raised[-1]

    def raise_again(frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and armed:
            raise raised[0]
        return raise_again

    started, period_s = time.monotonic(), min(limit_s, _LONGEST_S) / looks
    outer_handler = signal.signal(signal.SIGALRM, ring)
    outer_delay_s, outer_period_s = signal.setitimer(signal.ITIMER_REAL, period_s, period_s)
    try:
        yield
    except Exception:
        if not raised:
            raise
    finally:
        armed = False
        if len(raised) > 1:
            sys.settrace(tracer)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer_handler or signal.SIG_DFL)
        if outer_delay_s:
            # Such as pytest-timeout's.
            left_s = max(started + outer_delay_s - time.monotonic(), 0.001)
            signal.setitimer(signal.ITIMER_REAL, left_s, outer_period_s)
    if raised:
        raise raised[0]
