"""Bring the calls that go around the loop into the simulation. Outside a run they work as before."""

import _signal  # type: ignore[import-not-found]
import _socket
import asyncio.mixins
import os
import select
import selectors
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from lzreplay.patches import patch_calls, set_for_now
from lzreplay.sim.anyio_threads import simulate_anyio_threads
from lzreplay.sim.io_loop import IoLoop
from lzreplay.sim.lifetime import require_alive
from lzreplay.sim.locks import simulate_locks
from lzreplay.sim.refusals import WORKER, refuse_new_threads, simulated_loop, strict_loop
from lzreplay.sim.streams.polling import Poll, descriptor_of, select_sockets


def intercept_io(undo: ExitStack) -> None:
    _intercept_sockets(undo)
    _refuse_selectors(undo)
    _intercept_signals(undo)
    refuse_new_threads(undo)
    _unbind_after_each_run(undo)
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
    undo.callback(delattr, socket.socket, "__new__")
    socket.socket.__new__ = staticmethod(_new_socket)  # type: ignore[method-assign,assignment]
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
    # The base of the selectors for poll and epoll.
    base = vars(selectors)["_PollLikeSelector"]
    real_register = base.register

    def register(selector: object, fileobj: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(loop := strict_loop(), IoLoop) and loop.kernel.has_issued(descriptor_of(fileobj)):
            loop.refuse("a selector of your own", "use the loop's add_reader, or select.select in a thread.")
        return real_register(selector, fileobj, *arguments, **options)

    set_for_now(undo, base, "register", register)


def _unbind_after_each_run(undo: ExitStack) -> None:
    """asyncio's locks and queues keep to the first loop that uses them, and a module's outlive the run."""
    mixin = vars(asyncio.mixins)["_LoopBoundMixin"]
    real_get_loop = mixin._get_loop

    def get_loop(primitive: Any) -> Any:
        if primitive._loop is None and isinstance(loop := simulated_loop(), IoLoop):
            loop.after_run.callback(vars(primitive).pop, "_loop", None)
        return real_get_loop(primitive)

    set_for_now(undo, mixin, "_get_loop", get_loop)


def _intercept_signals(undo: ExitStack) -> None:
    _intercept(undo, _signal, "signal", _set_handler)
    _intercept(undo, _signal, "getsignal", lambda loop, number: loop.process().handler_of(number))
    _intercept(undo, signal, "raise_signal", _raise_signal)
    _intercept(undo, os, "kill", _kill)


def _set_handler(loop: IoLoop, number: int, handler: object) -> object:
    # The watchdog's signal stays real.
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
