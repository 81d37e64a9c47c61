"""A `threading.Lock` whose waits give way to the rest of the simulation.

Events, conditions, semaphores, queues and `concurrent.futures` all wait on such a lock. Outside a
simulation it is an ordinary lock, since it may outlive the run that made it.
"""

import _thread
import queue
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from lzreplay.patches import set_for_now
from lzreplay.sim.refusals import simulated_loop
from lzreplay.sim.threads import Threads, current_worker


class Lock:
    def __init__(self) -> None:
        self._real = _thread.allocate_lock()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._real.acquire(False):
            return True
        if not blocking:
            return False
        wait = _simulated_wait()
        if wait is None:
            return self._real.acquire(True, timeout)
        return wait(lambda: not self.locked(), None if timeout < 0 else timeout) and self._real.acquire(False)

    def release(self) -> None:
        self._real.release()

    def locked(self) -> bool:
        return self._real.locked()

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._real = _thread.allocate_lock()


def simulate_locks(undo: ExitStack) -> None:
    set_for_now(undo, threading, "Lock", Lock)
    # Conditions wait on one of these. Without `_CRLock`, an `RLock` is built on one too.
    set_for_now(undo, threading, "_allocate_lock", Lock)
    set_for_now(undo, threading, "_CRLock", None)
    # What is left of a timeout must be measured on the clock by which the wait is timed.
    set_for_now(undo, threading, "_time", partial(_now_s, vars(threading)["_time"]))
    set_for_now(undo, queue, "time", partial(_now_s, vars(queue)["time"]))


def _now_s(real: Callable[[], float]) -> float:
    loop = simulated_loop()
    return loop.time() if loop and _simulated_wait() else real()


def _simulated_wait() -> Callable[[Callable[[], bool], float | None], bool] | None:
    if worker := current_worker():
        return worker.wait
    loop = simulated_loop()
    threads: Threads | None = getattr(loop, "threads", None)
    if loop is None or loop.in_plain_code or threads is None or not threads.workers:
        return None

    def block_loop(condition: Callable[[], bool], timeout_s: float | None) -> bool:
        if threads.block_loop(condition, timeout_s):
            return True
        if timeout_s is None:
            loop.refuse("a wait that blocks the loop for good", "no function in the executor can end it.")
        return False

    return block_loop
