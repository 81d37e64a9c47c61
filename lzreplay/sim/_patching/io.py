"""Bring the calls that go around the loop into the simulation. Outside a run they work as before.

Starlette and FastAPI call plain functions through `anyio.to_thread`, so that runs on the simulated threads
too. All of anyio's private names that it needs are here.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import asyncio
import asyncio.mixins
import contextvars
import functools
import importlib
import importlib.util
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any

from lzreplay._base.patches import patch_calls, set_for_now
from lzreplay.sim._machines.io_loop import IoLoop
from lzreplay.sim._network.sockets import Poll, descriptor_of, select_sockets
from lzreplay.sim._scheduling.internals import PollLikeSelector, on_binding_to_a_loop
from lzreplay.sim._scheduling.locks import simulate_locks
from lzreplay.sim._scheduling.process import require_alive
from lzreplay.sim._scheduling.refusals import WORKER, refuse_real_calls, simulated_loop, strict_loop


def intercept_io(undo: ExitStack) -> None:
    _intercept_sockets(undo)
    _refuse_selectors(undo)
    _intercept_signals(undo)
    refuse_real_calls(undo)
    on_binding_to_a_loop(undo, _unbind_after_the_run)
    simulate_locks(undo)
    simulate_anyio_threads(undo)


def _intercept(undo: ExitStack, module: ModuleType, name: str, simulated: Callable[..., Any]) -> None:
    """In the simulation's tasks, a call becomes `simulated(loop, ...)`. It may return NotImplemented."""

    def call(caller: object, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        loop = strict_loop()
        result = simulated(loop, *arguments, **options) if isinstance(loop, IoLoop) else NotImplemented
        return original(*arguments, **options) if result is NotImplemented else result

    patch_calls(undo, (), module, {name: call})


def _intercept_sockets(undo: ExitStack) -> None:
    # On the class itself, so that it holds however the class was imported.
    set_for_now(undo, socket.socket, "__new__", staticmethod(_new_socket))
    _intercept(undo, _socket, "getaddrinfo", lambda loop, *query: loop.kernel.hosts.getaddrinfo(*query))
    _intercept(undo, socket, "getnameinfo", lambda loop, *query: loop.kernel.hosts.getnameinfo(*query))
    _intercept(undo, socket, "gethostbyname", lambda loop, host: loop.kernel.hosts.resolve(host))
    _intercept(undo, socket, "gethostbyaddr", lambda loop, host: loop.kernel.hosts.gethostbyaddr(host))
    _intercept(undo, socket, "socketpair", lambda loop, *_, **__: loop.refuse_real("a socket pair"))
    _intercept(undo, socket, "gethostname", lambda loop: loop.process().node)
    _intercept(undo, select, "select", lambda loop, *files: select_sockets(loop, loop.kernel, *files))
    if hasattr(select, "poll"):
        _intercept(undo, select, "poll", lambda loop: Poll(loop, loop.kernel))


def _new_socket(
    cls: type[socket.socket],
    family: int = -1,
    type: int = -1,
    proto: int = -1,
    fileno: object = None,
    **_: object,
) -> socket.socket:
    loop = strict_loop()
    if not isinstance(loop, IoLoop) or cls is not socket.socket or fileno is not None:
        # In a task, the audit hook refuses it as it is initialized.
        return _socket.socket.__new__(cls)
    require_alive()
    flags = getattr(socket, "SOCK_NONBLOCK", 0) | getattr(socket, "SOCK_CLOEXEC", 0)
    kind = socket.SOCK_STREAM if type == -1 else type
    sock = loop.open_socket(
        loop.process(), socket.AF_INET if family == -1 else family, kind & ~flags, max(proto, 0)
    )
    if kind & getattr(socket, "SOCK_NONBLOCK", 0):
        sock.setblocking(False)
    return sock


def _refuse_selectors(undo: ExitStack) -> None:
    """A real selector would give a simulated socket an error that looks like the user's bug."""
    real_register = PollLikeSelector.register

    def register(selector: object, fileobj: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(loop := strict_loop(), IoLoop) and loop.kernel.has_issued(descriptor_of(fileobj)):
            loop.refuse("a selector of your own", "use the loop's add_reader, or select.select in a thread.")
        return real_register(selector, fileobj, *arguments, **options)

    set_for_now(undo, PollLikeSelector, "register", register)


def _unbind_after_the_run(unbind: Callable[[], object]) -> None:
    """A module's locks and queues outlive the run."""
    if isinstance(loop := simulated_loop(), IoLoop):
        loop.after_run.callback(unbind)


def _intercept_signals(undo: ExitStack) -> None:
    _intercept(undo, _signal, "signal", _set_handler)
    _intercept(undo, _signal, "getsignal", lambda loop, number: loop.process().handler_of(number))
    _intercept(undo, signal, "raise_signal", _raise_signal)
    _intercept(undo, os, "kill", _kill)


def _set_handler(loop: IoLoop, number: int, handler: object) -> object:
    # The time limit's signal stays real.
    if number == getattr(signal, "SIGALRM", None):
        return NotImplemented
    if WORKER.loop:
        raise ValueError("signal only works in main thread of the main interpreter")
    return loop.set_handler(number, handler)


def _raise_signal(loop: IoLoop, number: int) -> None:
    require_alive()
    process = loop.process()
    if WORKER.loop and callable(process.handler_of(number)):
        # Python runs handlers on the main thread.
        loop.call_soon_threadsafe(process.take_signal, number)
    else:
        process.take_signal(number)
    require_alive()


def _kill(loop: IoLoop, process_id: int, number: int) -> object:
    if process_id != os.getpid() or not number:
        return NotImplemented
    return _raise_signal(loop, number)  # type: ignore[func-returns-value]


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

    set_for_now(undo, backend, "run_sync_in_worker_thread", run_sync)
    set_for_now(undo, backend, "current_default_thread_limiter", default_limiter)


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
