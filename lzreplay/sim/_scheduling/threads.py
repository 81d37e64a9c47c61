"""Real threads that take turns with the loop, so that only the tape decides what runs when.

A worker keeps its turn until its function ends, sleeps or waits. It is a real thread so that it can
stop in the middle of a function, and so that thread-local state is its own.
"""

import _thread
import asyncio
import contextvars
import ctypes
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

from lzreplay.errors import ReplayProofError
from lzreplay.sim._recording.decider import Decider, RunAborted
from lzreplay.sim._recording.errors import UnsupportedInSimulation
from lzreplay.sim._scheduling.process import PROCESS, ProcessCrashed
from lzreplay.sim._scheduling.refusals import WORKER, RefusingLoop, simulated_loop, stack_of

_STALL_S = 2.5
_GRACE_S = 0.5
# One time in this many, a thread runs before any time has passed.
_PROMPT_ODDS = 4


class Threads:
    def __init__(self, loop: RefusingLoop, recorder: Decider) -> None:
        self.loop, self.recorder = loop, recorder
        self.workers: list[SimThread] = []
        self.before_pause: Callable[[], None] = lambda: None

    def draw_delay_ns(self) -> int:
        recorder, longest_s = self.recorder, self.recorder.faults.max_thread_delay_s
        if not longest_s or not recorder.choose_int_less_than("thread.delayed", _PROMPT_ODDS):
            return 0
        return recorder.choose_delay_ns("thread.delay", 0, longest_s)

    def wake_waiters(self) -> None:
        for worker in self.workers:
            worker.wake_if_satisfied()

    def block_loop(self, condition: Callable[[], bool], timeout_s: float | None) -> bool:
        """Run only the workers, as when the loop's own thread waits for one. False if none can help."""
        recorder = self.recorder
        deadline_ns = None if timeout_s is None else recorder.now_ns + round(timeout_s * 10**9)
        while not condition():
            self.wake_waiters()
            due = [(due_ns, each) for each in self.workers if (due_ns := each.due_ns()) is not None]
            due_ns, worker = min(due, key=lambda pair: pair[0], default=(deadline_ns, None))
            if due_ns is None or worker is None or (deadline_ns is not None and due_ns > deadline_ns):
                recorder.now_ns = max(recorder.now_ns, deadline_ns or 0)
                return False
            recorder.now_ns = max(recorder.now_ns, due_ns)
            worker.take_turn()
        return True

    def stop(self) -> None:
        for worker in self.workers:
            worker.stop()
        self.workers.clear()


class SimThread(threading.Thread):
    """Belongs to the process that made it."""

    def __init__(self, threads: Threads) -> None:
        super().__init__(name=f"simulated_{len(threads.workers)}", daemon=True)
        self._threads, self._process = threads, PROCESS.get()
        self._go, self._back = _thread.allocate_lock(), _thread.allocate_lock()
        self._go.acquire()
        self._back.acquire()
        self._job: Callable[[], None] | None = None
        self._condition: Callable[[], bool] | None = None
        self._turn: tuple[int, asyncio.Handle] | None = None
        self._has_turn = self._stopping = False
        self._loop_context = contextvars.Context()
        self._loop_context.run(PROCESS.set, self._process)
        with threads.loop.allowing_real_calls():
            self.start()
        threads.workers.append(self)

    def assign(self, job: Callable[[], None]) -> None:
        """Start `job`, which must not raise, at a chosen later moment."""
        self._job = job
        self._schedule(self._threads.draw_delay_ns())

    def sleep(self, duration_ns: int) -> None:
        self._schedule(duration_ns + self._threads.draw_delay_ns())
        self._threads.before_pause()
        self._give_way()

    def wait(self, condition: Callable[[], bool], timeout_s: float | None) -> bool:
        """Let the rest of the world run until `condition` holds. False if the time was up first."""
        recorder = self._threads.recorder
        deadline_ns = None if timeout_s is None else recorder.now_ns + round(timeout_s * 10**9)
        while not condition():
            if deadline_ns is not None:
                if recorder.now_ns >= deadline_ns:
                    return False
                self._schedule(deadline_ns - recorder.now_ns)
            self._condition = condition
            self._threads.before_pause()
            self._give_way()
        return True

    def wake_if_satisfied(self) -> None:
        if self._condition is not None and self._is_living() and self._condition():
            self._condition = None
            self._schedule(self._threads.draw_delay_ns())

    def due_ns(self) -> int | None:
        return self._turn[0] if self._turn and self._is_living() else None

    def take_turn(self) -> None:
        """Called on the loop's thread, which waits until the worker gives way."""
        self._unschedule()
        if self._has_turn or not self.is_alive():
            return
        self._condition, self._has_turn = None, True
        self._go.release()
        try:
            progress = None
            while not self._back.acquire(timeout=_STALL_S):
                progress, before = self._progress(), progress
                if progress is not None and progress == before:
                    self._refuse_stall()
        except KeyboardInterrupt as interruption:
            raise interruption.with_traceback(self._whereabouts()) from None
        self._has_turn = False

    def stop(self) -> None:
        """Unwind the function that it is in, if any."""
        self._stopping = True
        if self._has_turn:
            # It has not given way: the watchdog has rung, or it waits for something real.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self.ident or 0), ctypes.py_object(ProcessCrashed)
            )
        else:
            self._go.release()
        with self._threads.loop.allowing_real_calls():
            self.join(_GRACE_S)

    def run(self) -> None:
        WORKER.loop = self._threads.loop
        PROCESS.set(self._process)
        try:
            self._go.acquire()
            while not self._stopping:
                job, self._job = self._job, None
                assert job is not None
                job()
                del job
                self._give_way()
        except ProcessCrashed:
            pass
        except (ReplayProofError, RunAborted):
            # The recorder keeps the error, and the loop ends the run when it has the turn.
            self._back.release()
        finally:
            WORKER.loop = None

    def _give_way(self) -> None:
        if not self._stopping:
            self._back.release()
            self._go.acquire()
        if self._stopping:
            raise ProcessCrashed

    def _is_living(self) -> bool:
        return self._process is None or self._process.alive

    def _schedule(self, delay_ns: int) -> None:
        self._unschedule()
        handle = self._threads.loop.call_later(delay_ns / 10**9, self.take_turn, context=self._loop_context)
        self._turn = self._threads.recorder.now_ns + delay_ns, handle

    def _unschedule(self) -> None:
        if self._turn is not None:
            self._turn[1].cancel()
            self._turn = None

    def _progress(self) -> object:
        """Stays the same while the thread is blocked. None while somebody is at a breakpoint in it."""
        frames = [frame for frame, _ in traceback.walk_tb(self._whereabouts())]
        if any(frame.f_globals.get("__name__") == "bdb" for frame in frames):
            return None
        return [(frame, frame.f_lasti) for frame in frames], os.times()[:2]

    def _refuse_stall(self) -> None:
        error = UnsupportedInSimulation(
            "a function in the executor is waiting in real time for something that is not simulated. "
            "If that is a lock or a queue, create it inside the scenario, as with threading.Lock()."
        )
        self._threads.recorder.halt(error.with_traceback(self._whereabouts()))

    def _whereabouts(self) -> TracebackType | None:
        return stack_of(sys._current_frames().get(self.ident or 0))


def current_worker() -> SimThread | None:
    thread: Any = threading.current_thread() if WORKER.loop else None
    return thread if isinstance(thread, SimThread) else None


def sleep_among_threads(duration_ns: int) -> bool:
    """Let the other threads run while the caller sleeps. False if there are none, and no time has passed."""
    if worker := current_worker():
        worker.sleep(duration_ns)
    elif threads := threads_beside_loop():
        threads.block_loop(lambda: False, duration_ns / 10**9)
    else:
        return False
    return True


def threads_beside_loop() -> Threads | None:
    """The run's workers, if it has any and the caller is one of its tasks."""
    threads: Threads | None = getattr(simulated_loop(), "threads", None)
    return threads if threads and threads.workers and not threads.loop.in_plain_code else None
