"""A `threading.Lock` whose waits give way to the rest of the simulation.

Events, conditions, semaphores, queues and `concurrent.futures` all wait on such a lock. Outside a
simulation it is an ordinary lock, since it may outlive the run that made it.
"""

import _thread
import inspect
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from lzreplay._base.user_code import is_user_file
from lzreplay.sim._scheduling.internals import build_waits_on
from lzreplay.sim._scheduling.refusals import simulated_loop
from lzreplay.sim._scheduling.threads import current_worker, threads_beside_loop

_REAL_LOCKS = _thread.LockType, _thread.RLock


class SimLock:
    def __init__(self, real: Any = None) -> None:
        self._real = real or _thread.allocate_lock()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._real.acquire(False):
            return True
        if not blocking:
            return False
        wait = simulated_wait()
        if wait is None:
            return bool(self._real.acquire(True, timeout))
        return wait(lambda: not self.locked(), None if timeout < 0 else timeout) and self.acquire(
            True, timeout
        )

    def release(self) -> None:
        self._real.release()

    def locked(self) -> bool:
        if isinstance(self._real, _thread.LockType):
            return self._real.locked()
        # A real RLock has no such method before Python 3.14.
        if free := self._real.acquire(False):
            self._real.release()
        return not free

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._real = _thread.allocate_lock()


def simulate_locks(undo: ExitStack) -> None:
    build_waits_on(undo, SimLock, _now_s)


def wrap_real_locks(undo: ExitStack) -> None:
    """The calling thread is about to pause, and may hold a lock that was made before the run.

    Whoever waited for that lock would never give way. So wrap those that its functions can name
    directly: in their modules, and on their `self` and its class.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not is_user_file(frame.f_code.co_filename):
            continue
        instance = frame.f_locals.get("self")
        for owner in sys.modules.get(frame.f_globals.get("__name__", "")), instance, *type(instance).__mro__:
            for name, value in list(getattr(owner, "__dict__", {}).items()):
                if type(value) in _REAL_LOCKS:
                    # A frozen object keeps its lock.
                    with suppress(AttributeError):
                        setattr(owner, name, SimLock(value))
                        undo.callback(setattr, owner, name, value)


def _now_s(real: Callable[[], float]) -> float:
    """What is left of a timeout must be measured on the clock by which the wait is timed."""
    loop = simulated_loop()
    return loop.time() if loop and simulated_wait() else real()


def simulated_wait() -> Callable[[Callable[[], bool], float | None], bool] | None:
    """How the caller waits for a condition, with a timeout. None if its waits are real."""
    if worker := current_worker():
        return worker.wait
    if (threads := threads_beside_loop()) is None:
        return None

    def block_loop(condition: Callable[[], bool], timeout_s: float | None) -> bool:
        if threads.block_loop(condition, timeout_s):
            return True
        if timeout_s is None:
            threads.loop.refuse(
                "a wait that blocks the loop for good", "no function in the executor can end it."
            )
        return False

    return block_loop
