"""Stand-ins for thread pools: `run_in_executor`'s, and the one that anyio keeps for itself."""

import asyncio
import concurrent.futures
import contextvars
import functools
import importlib
import importlib.util
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from lzreplay.sim.lifetime import LIFETIME, ProcessCrashed, require_alive
from lzreplay.sim.locks import simulated_wait
from lzreplay.sim.threads import Threads, Worker

# The most that a default executor has on any machine. The real number depends on the cores.
DEFAULT_WORKERS = 32
_ANYIO_WORKERS = 40

_Job = tuple[concurrent.futures.Future[Any], Callable[[], object]]


class Pool:
    """One process's share of an executor. Like the real one, it prefers an idle thread to a new one."""

    def __init__(self, threads: Threads, size: int, initializer: Callable[[], object] | None = None) -> None:
        self._threads, self._unstarted, self._initializer = threads, size, initializer
        self._idle: deque[Worker] = deque()
        self._queue: deque[_Job] = deque()
        self._busy = 0

    @classmethod
    def like(cls, executor: Any, threads: Threads, undo: ExitStack) -> "Pool":
        """With the size and the initializer of a `ThreadPoolExecutor`, whose `shutdown` then waits for it."""
        # Python 3.14 keeps the initializer in a context for each worker.
        if hasattr(executor, "_create_worker_context"):
            initializer = executor._create_worker_context().initialize
        else:
            initializer = executor._initializer and functools.partial(
                executor._initializer, *executor._initargs
            )
        pool, owner, shut_down = (
            cls(threads, executor._max_workers, initializer),
            LIFETIME.get(),
            executor.shutdown,
        )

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
            self._feed(Worker(self._threads), self._initializer)
        return asyncio.wrap_future(future, loop=self._threads.loop)

    def shut_down(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            for future, _ in self._queue:
                future.cancel()
        if wait and (wait_until := simulated_wait()):
            wait_until(lambda: not self._busy, None)

    def _feed(self, worker: Worker, initializer: Callable[[], object] | None = None) -> None:
        if self._queue:
            worker.assign(functools.partial(self._work, worker, initializer, *self._queue.popleft()))
        else:
            self._idle.append(worker)

    def _work(
        self,
        worker: Worker,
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
        self._feed(worker)


def simulate_anyio_threads(undo: ExitStack, submit: Callable[[], Callable[..., Any] | None]) -> None:
    """Starlette and FastAPI run plain functions on anyio's threads, which asyncio knows nothing of.

    `submit()` gives the function that takes a job, or None outside the simulation.
    """
    if (backend := _anyio_backend()) is None:
        return
    original, shared_limiter = backend.run_sync_in_worker_thread, backend.current_default_thread_limiter
    limiters: dict[object, Any] = {}

    def default_limiter() -> Any:
        """One for each process, since a crashed one never gives its tokens back."""
        if (process := LIFETIME.get()) is None:
            return shared_limiter()
        if process not in limiters:
            limiters[process] = backend.create_capacity_limiter(_ANYIO_WORKERS)
        return limiters[process]

    async def run_sync(
        function: Any, arguments: Any, abandon_on_cancel: bool = False, limiter: Any = None
    ) -> Any:
        if (start := submit()) is None:
            return await original(function, arguments, abandon_on_cancel, limiter)
        await backend.checkpoint()
        async with limiter or default_limiter():
            with backend.create_cancel_scope(shield=not abandon_on_cancel) as scope:
                watched = scope if abandon_on_cancel else scope._parent_scope or scope
                job = functools.partial(
                    _as_anyio_worker, asyncio.get_running_loop(), watched, function, arguments
                )
                running = start(functools.partial(contextvars.copy_context().run, job))
                return await (running if abandon_on_cancel else _to_its_end(running))

    stand_ins = {"run_sync_in_worker_thread": run_sync, "current_default_thread_limiter": default_limiter}
    for name, replacement in stand_ins.items():
        # Not `set_for_now`, which would put a bound method back in the place of a classmethod.
        undo.callback(setattr, backend, name, vars(backend)[name])
        setattr(backend, name, replacement)


async def _to_its_end(running: asyncio.Future[Any]) -> Any:
    """A task that is cancelled still waits for the function, as it does in anyio."""
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        while not running.done():
            require_alive()
            with suppress(asyncio.CancelledError):
                await asyncio.shield(asyncio.gather(running, return_exceptions=True))
        raise


@functools.cache
def _anyio_backend() -> Any:
    """Imported before the run, since a scenario may be the first to import anyio."""
    if importlib.util.find_spec("anyio") is None:
        return None
    with suppress(ImportError, AttributeError):
        return importlib.import_module("anyio._backends._asyncio").AsyncIOBackend
    return None


def _as_anyio_worker(loop: asyncio.AbstractEventLoop, scope: object, function: Any, arguments: Any) -> Any:
    """Set the thread up so that `anyio.from_thread` works in it."""
    core = importlib.import_module("anyio._core._eventloop")
    with core.claim_worker_thread(_anyio_backend(), loop):
        core.threadlocals.current_cancel_scope = scope
        try:
            return function(*arguments)
        finally:
            del core.threadlocals.current_cancel_scope
