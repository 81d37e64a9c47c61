"""Wait for the threads that a subject starts, until each has ended or has nothing to do."""

import queue
import sys
import threading
import weakref
from collections.abc import Collection
from functools import partial
from typing import Any

POLL_S = 0.001
# About five seconds. Polls are counted, since `prove` varies the clocks.
POLLS_OF_PATIENCE = 5000
SECOND_LOOK_S = 0.0001
BRIEF_WAIT_S = 1.0
# A timer that sets another each time is periodic, so one event gets only this many rounds of them.
TIMERS_IN_A_ROW = 8

Thread = threading.Thread

# The threads that run, by id. Comparing it with a copy is all that a subject without threads pays.
RUNNING: dict[int, Thread] = threading._active  # type: ignore[attr-defined]

_replaying = weakref.WeakSet[Thread]()
# A pool at module level starts its workers in one stream, and serves later ones with them.
_pool_workers = weakref.WeakSet[Thread]()
# The names of the work that has outlasted our patience, so that a server costs it only once.
_endless: set[str] = set()


def claim_this_thread() -> None:
    """Mark it as one of lzreplay's, which a replay in another thread must not wait for."""
    _replaying.add(threading.current_thread())


class StartedThreads:
    """There is nothing to wait for while `RUNNING` equals `when_quiet`."""

    def __init__(self) -> None:
        claim_this_thread()
        self.when_quiet = {
            key: thread for key, thread in RUNNING.copy().items() if thread not in _pool_workers
        }
        self._earlier = set(RUNNING.copy().values())
        self._others = set(self.when_quiet.values())
        self._left_running: set[str] = set()

    def settle(self, others: Collection[Thread] = ()) -> None:
        """`others` are threads that are known to be waited for in another way."""
        self._others.update(others)
        self._wait_for_work()
        for _ in range(TIMERS_IN_A_ROW):
            if not (timers := [thread for thread in self._started() if _is_due(thread)]):
                break
            for timer in sorted(timers, key=_delay_s):
                _cut_short(timer)
                self._wait_for_work()
        # A long timer may fire at any later event, and so be gone by the end.
        self._left_running.update(_name(thread) for thread in self._started() if _is_counting_down(thread))
        if not self._started():
            self.when_quiet = {key: one for key, one in RUNNING.copy().items() if not self._is_ours(one)}

    def unfinished(self) -> set[str]:
        """The names of the work that was not waited for, and of the stream's threads that still run."""
        return self._left_running.union(_name(one) for one in self._started() if one not in self._earlier)

    def _started(self) -> list[Thread]:
        return list(filter(self._is_ours, RUNNING.copy().values()))

    def _is_ours(self, thread: Thread) -> bool:
        return not (thread in self._others or thread in _replaying or _is_foreign(thread))

    def _wait_for_work(self) -> None:
        for _ in range(POLLS_OF_PATIENCE):
            if not (busy := self._busy()):
                # A pool's worker looks idle for a moment after it is handed a job.
                if worker := next((one for one in self._started() if one in _pool_workers), None):
                    worker.join(SECOND_LOOK_S)
                # One thread may also have woken another while they were being looked at.
                if not (busy := self._busy()):
                    return
            busy[0].join(POLL_S)
        for thread in self._busy():
            self._give_up_on(thread)

    def _busy(self) -> list[Thread]:
        busy = [thread for thread in self._started() if not _is_idle(thread)]
        for thread in busy:
            if _name(thread) in _endless:
                self._give_up_on(thread)
        return [thread for thread in busy if thread not in self._others]

    def _give_up_on(self, thread: Thread) -> None:
        self._others.add(thread)
        self._left_running.add(_name(thread))
        if thread not in _pool_workers:
            _endless.add(_name(thread))


def _is_timer(thread: Thread) -> bool:
    return type(thread).run is threading.Timer.run


def _delay_s(timer: Any) -> float:
    return float(timer.interval)


def _is_due(thread: Thread) -> bool:
    return _is_counting_down(thread) and _delay_s(thread) <= BRIEF_WAIT_S


# The standard library has no public way to ask or do any of these.


def _name(thread: Any) -> str:
    work = thread.function if _is_timer(thread) else getattr(thread, "_target", None) or type(thread)
    while isinstance(work, partial):
        work = work.func
    name = str(getattr(work, "__qualname__", type(work).__qualname__))
    return "ThreadPoolExecutor" if thread in _pool_workers else name


def _is_foreign(thread: Thread) -> bool:
    """Whether native code started it, so that it cannot be joined."""
    return isinstance(thread, threading._DummyThread)


def _cut_short(timer: Any) -> None:
    """Wake a timer without cancelling it, so that it calls its function now."""
    with timer.finished._cond:
        timer.finished._cond.notify_all()


def _frame_of(thread: Any) -> Any:
    return sys._current_frames().get(thread.ident)


def _is_counting_down(thread: Thread) -> bool:
    return _is_timer(thread) and _is_waiting_in(_frame_of(thread), "Timer.run")


def _is_waiting_in(frame: Any, function: str) -> bool:
    """Whether `frame` is in an `Event.wait` that the named function of `threading` has called."""
    for called in threading.Condition.wait, threading.Event.wait:
        if frame is None or frame.f_code is not called.__code__:
            return False
        frame = frame.f_back
    return frame is not None and frame.f_code.co_qualname == function


def _is_idle(thread: Any) -> bool:
    """Whether it waits for a job, a queue's next item or a signal, or is a timer that has yet to fire."""
    frame = _frame_of(thread)
    if frame is None or frame.f_back is None:
        return False
    worker = getattr(sys.modules.get("concurrent.futures.thread"), "_worker", None)
    target: Any = getattr(thread, "_target", None)
    if worker and target is worker:
        _pool_workers.add(thread)
        if frame.f_code is target.__code__:
            names = frame.f_locals
            return "work_item" not in names and "work_queue" in names and bool(names["work_queue"].empty())
    if frame.f_code is not threading.Condition.wait.__code__:
        return False
    names, caller = frame.f_locals, frame.f_back
    if "waiter" not in names or names["waiter"] not in names["self"]._waiters:
        return False
    if _is_waiting_in(frame, "Thread.start"):
        return False
    if names["timeout"] is None or names["timeout"] > BRIEF_WAIT_S:
        return True
    is_polling = caller.f_code is queue.Queue.get.__code__
    return is_polling or _is_waiting_in(frame, "Timer.run")
