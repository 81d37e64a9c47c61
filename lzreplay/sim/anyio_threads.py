"""Run `anyio.to_thread` on the simulated threads. Starlette and FastAPI call plain functions through it.

This module holds all of anyio's private names that this needs.
"""

import asyncio
import contextvars
import functools
import importlib
import importlib.util
import sys
from contextlib import ExitStack, suppress
from typing import Any

from lzreplay.sim.io_loop import IoLoop
from lzreplay.sim.lifetime import require_alive
from lzreplay.sim.refusals import simulated_loop

_DEFAULT_TOKENS = 40


def simulate_anyio_threads(undo: ExitStack) -> None:
    if (backend := _anyio_backend()) is None:
        return
    real_run_sync, real_limiter = backend.run_sync_in_worker_thread, backend.current_default_thread_limiter

    def default_limiter() -> Any:
        """One for each process, since a crashed one never gives its tokens back."""
        if not isinstance(loop := simulated_loop(), IoLoop):
            return real_limiter()
        if (process := loop.process()) not in loop.anyio_limiters:
            loop.anyio_limiters[process] = backend.create_capacity_limiter(_DEFAULT_TOKENS)
        return loop.anyio_limiters[process]

    async def run_sync(
        function: Any, arguments: Any, abandon_on_cancel: bool = False, limiter: Any = None
    ) -> Any:
        if not isinstance(loop := simulated_loop(), IoLoop):
            return await real_run_sync(function, arguments, abandon_on_cancel, limiter)
        await backend.checkpoint()
        async with limiter or default_limiter():
            with backend.create_cancel_scope(shield=not abandon_on_cancel) as scope:
                watched = scope if abandon_on_cancel else scope._parent_scope or scope
                job = functools.partial(_as_anyio_worker, loop, watched, function, arguments)
                # The limiter decides how many run at once, so the pool has no limit.
                pool = loop.pool("anyio", sys.maxsize)
                running = pool.submit(functools.partial(contextvars.copy_context().run, job))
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
