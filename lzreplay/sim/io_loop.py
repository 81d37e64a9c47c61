"""The part of the simulated loop that stands for the operating system: sockets, executors and signals."""

import _signal  # type: ignore[import-not-found]
import _socket
import asyncio
import contextvars
import functools
import inspect
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from lzreplay.patches import set_for_now, stand_in
from lzreplay.sim.executors import DEFAULT_WORKERS, Pool, simulate_anyio_threads
from lzreplay.sim.lifetime import LIFETIME, Lifetime, require_alive
from lzreplay.sim.locks import simulate_locks
from lzreplay.sim.network import Network
from lzreplay.sim.process import Process, as_signal
from lzreplay.sim.recorder import Recorder
from lzreplay.sim.refusals import simulated_loop, strict_loop
from lzreplay.sim.streams.hosts import SCENARIO
from lzreplay.sim.streams.loop import SocketLoop
from lzreplay.sim.streams.polling import Poll, select_sockets
from lzreplay.sim.threads import Threads


class IoLoop(SocketLoop):
    """One loop serves every node, so what a real loop has once is kept here for each process."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self.threads = Threads(self, recorder)
        self.scenario = Process(lambda: None, node=SCENARIO)
        self._later_patches = ExitStack()
        self._has_handlers = False
        self._pools: dict[tuple[Process, object], Pool] = {}
        self._default_executors: dict[Process, ThreadPoolExecutor] = {}

    def simulate_io(self, undo: ExitStack, network: Network) -> None:
        self.attach(network)
        _intercept_sockets(undo)
        _intercept_signals(undo)
        simulate_locks(undo, self.threads)
        simulate_anyio_threads(undo, _anyio_submit)
        undo.enter_context(self._later_patches)
        undo.callback(self.threads.stop)

    def process(self) -> Process:
        """The process of the calling code."""
        lifetime = LIFETIME.get()
        return lifetime if isinstance(lifetime, Process) else self.scenario

    def set_handler(self, number: int, handler: object) -> object:
        if not self._has_handlers:
            self._has_handlers = True
            _intercept_imported_senders(self._later_patches)
        return self.process().set_handler(number, handler)

    def ready_io(self) -> list[tuple[asyncio.Handle, Lifetime | None]]:
        """What a real loop would get from `select`, at the start of an iteration."""
        if not (self.kernel.sockets_made or self.threads.workers):
            return []
        ready = self.ready_sockets()
        self.threads.wake_waiters()
        return ready

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        require_alive()
        executor = executor or self._default_executors.get(self.process())
        if executor is None:
            return self.pool(None, DEFAULT_WORKERS).submit(functools.partial(func, *args))
        if not isinstance(executor, ThreadPoolExecutor):
            self.refuse_real(f"a {type(executor).__name__}")
        if executor._shutdown:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if (key := (self.process(), executor)) not in self._pools:
            self._pools[key] = Pool.like(executor, self.threads, self._later_patches)
        return self._pools[key].submit(functools.partial(func, *args))

    def pool(self, name: str | None, size: int) -> Pool:
        if (key := (self.process(), name)) not in self._pools:
            self._pools[key] = Pool(self.threads, size)
        return self._pools[key]

    def set_default_executor(self, executor: Any) -> None:
        if not isinstance(executor, ThreadPoolExecutor):
            raise TypeError("executor must be ThreadPoolExecutor instance")
        self._default_executors[self.process()] = executor

    def add_signal_handler(self, sig: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        if inspect.iscoroutine(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError("coroutines cannot be used with add_signal_handler()")
        process = self.process()
        try:
            self.set_handler(sig, _leave_to_the_loop)
        except OSError:
            raise RuntimeError(f"sig {sig:d} cannot be caught") from None
        process.callbacks[sig] = functools.partial(
            self.call_soon, process.run_handler, callback, *args, context=contextvars.copy_context()
        )

    def remove_signal_handler(self, sig: Any) -> bool:
        process = self.process()
        if process.callbacks.pop(as_signal(sig), None) is None:
            return False
        del process.handlers[sig]
        return True


def _leave_to_the_loop(number: int, frame: object) -> None:
    """The handler of a signal for which the loop has a callback."""


def _anyio_submit() -> Callable[..., Any] | None:
    loop = simulated_loop()
    # anyio's own limiter decides how many run at once.
    return loop.pool("anyio", sys.maxsize).submit if isinstance(loop, IoLoop) else None


def _intercept(undo: ExitStack, module: ModuleType, name: str, simulated: Callable[..., Any]) -> None:
    """In the simulation's tasks, a call becomes `simulated(loop, ...)`. It may return NotImplemented."""

    def call(caller: object, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        loop = strict_loop()
        result = simulated(loop, *arguments, **options) if isinstance(loop, IoLoop) else NotImplemented
        return original(*arguments, **options) if result is NotImplemented else result

    stand_in(undo, (), module, {name: call})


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


def _intercept_signals(undo: ExitStack) -> None:
    _intercept(undo, _signal, "signal", _set_handler)
    _intercept(undo, _signal, "getsignal", lambda loop, number: loop.process().handler_of(number))
    _intercept(undo, signal, "raise_signal", _raise_signal)
    _intercept(undo, os, "kill", _kill)


def _set_handler(loop: IoLoop, number: int, handler: object) -> object:
    # The watchdog's signal stays real.
    if number == getattr(signal, "SIGALRM", None):
        return NotImplemented
    return loop.set_handler(number, handler)


def _intercept_imported_senders(undo: ExitStack) -> None:
    """Reach `from os import kill` too. The search is slow, so it waits until a run sets a handler."""
    for replacement in signal.raise_signal, os.kill:
        name, original = replacement.__name__, inspect.unwrap(replacement)
        for module in list(sys.modules.values()):
            if type(module) is ModuleType and vars(module).get(name) is original:
                set_for_now(undo, module, name, replacement)


def _raise_signal(loop: IoLoop, number: int) -> None:
    require_alive()
    loop.process().take_signal(number)
    require_alive()


def _kill(loop: IoLoop, process_id: int, number: int) -> object:
    if process_id != os.getpid() or not number:
        return NotImplemented
    return _raise_signal(loop, number)  # type: ignore[func-returns-value]
