"""A stand-in for a thread pool, whose threads take turns with the loop."""

import asyncio
import concurrent.futures
import functools
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from lzreplay.sim._scheduling.internals import initializer_of, size_of
from lzreplay.sim._scheduling.locks import simulated_wait
from lzreplay.sim._scheduling.process import PROCESS, ProcessCrashed
from lzreplay.sim._scheduling.threads import SimThread, Threads

# The most that a default executor has on any machine. The real number depends on the cores.
DEFAULT_WORKERS = 32

_Call = tuple[concurrent.futures.Future[Any], Callable[[], object]]


class ThreadPool:
    """One process's share of an executor. Like the real one, it prefers an idle thread to a new one."""

    def __init__(self, threads: Threads, size: int, initializer: Callable[[], object] | None = None) -> None:
        self._threads, self._unstarted, self._initializer = threads, size, initializer
        self._idle: deque[SimThread] = deque()
        self._queue: deque[_Call] = deque()
        self._busy = 0
        self._job_ended: asyncio.Event | None = None

    @classmethod
    def like(cls, executor: Any, threads: Threads, undo: ExitStack) -> "ThreadPool":
        """With the size and the initializer of a `ThreadPoolExecutor`, whose `shutdown` then waits for it."""
        pool = cls(threads, size_of(executor), initializer_of(executor))
        owner, shut_down = PROCESS.get(), executor.shutdown

        def shut_down_both(*arguments: Any, **options: Any) -> None:
            shut_down(*arguments, **options)
            if owner is None or owner.alive:
                pool.shut_down(*arguments, **options)

        undo.callback(vars(executor).pop, "shutdown", None)
        executor.shutdown = shut_down_both
        return pool

    def submit(self, function: Callable[[], object]) -> asyncio.Future[Any]:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._queue.append((future, function))
        self._busy += 1
        if self._idle:
            self._feed(self._idle.popleft())
        elif self._unstarted:
            self._unstarted -= 1
            self._feed(SimThread(self._threads), self._initializer)
        return asyncio.wrap_future(future, loop=self._threads.loop)

    def shut_down(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            for future, _ in self._queue:
                future.cancel()
        if wait and (wait_until := simulated_wait()):
            wait_until(lambda: not self._busy, None)

    async def join(self) -> None:
        while self._busy:
            self._job_ended = asyncio.Event()
            await self._job_ended.wait()

    def _feed(self, worker: SimThread, initializer: Callable[[], object] | None = None) -> None:
        if self._queue:
            worker.assign(functools.partial(self._work, worker, initializer, *self._queue.popleft()))
        else:
            self._idle.append(worker)

    def _work(
        self,
        worker: SimThread,
        initializer: Callable[[], object] | None,
        future: concurrent.futures.Future[Any],
        function: Callable[[], object],
    ) -> None:
        report: Callable[[], object] = future.cancel
        try:
            if initializer is not None:
                initializer()
            if future.set_running_or_notify_cancel():
                report = functools.partial(future.set_result, function())
        except ProcessCrashed:
            return
        except BaseException as error:
            report = functools.partial(future.set_exception, error)
        # Other things may happen between a function's last line and the news of it.
        worker.sleep(0)
        report()
        self._busy -= 1
        if self._job_ended:
            self._threads.loop.call_soon_threadsafe(self._job_ended.set)
        self._feed(worker)
