"""The part of the simulated loop that stands for the operating system: sockets, executors and signals."""

import asyncio
import contextvars
import functools
import inspect
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from lzreplay._base.patches import set_for_now
from lzreplay.sim._network.hosts import SCENARIO
from lzreplay.sim._network.routes import Network
from lzreplay.sim._network.socket_loop import SocketLoop
from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._scheduling.executors import DEFAULT_WORKERS, ThreadPool
from lzreplay.sim._scheduling.internals import is_shut_down
from lzreplay.sim._scheduling.locks import wrap_real_locks
from lzreplay.sim._scheduling.process import PROCESS, Process, as_signal, require_alive
from lzreplay.sim._scheduling.refusals import WORKER
from lzreplay.sim._scheduling.threads import Threads


class IoLoop(SocketLoop):
    """One loop serves every node, so what a real loop has once is kept here for each process."""

    def __init__(self, recorder: Decider) -> None:
        super().__init__(recorder)
        self.threads = Threads(self, recorder)
        self.scenario = Process(lambda: None, node=SCENARIO)
        self.after_run = ExitStack()
        self.threads.before_pause = functools.partial(wrap_real_locks, self.after_run)
        self._has_handlers = False
        self._pools: dict[tuple[Process, object], ThreadPool] = {}
        self.anyio_limiters: dict[Process, Any] = {}
        self._default_executors: dict[Process, ThreadPoolExecutor] = {}

    def simulate_io(self, undo: ExitStack, network: Network) -> None:
        self.attach(network)
        undo.enter_context(self.after_run)
        undo.callback(self.threads.stop)

    def process(self) -> Process:
        """The process of the calling code."""
        return PROCESS.get() or self.scenario

    def set_handler(self, number: int, handler: object) -> object:
        if not self._has_handlers:
            self._has_handlers = True
            _intercept_imported_senders(self.after_run)
        return self.process().set_handler(number, handler)

    def ready_io(self) -> list[tuple[asyncio.Handle, Process | None]]:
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
        if is_shut_down(executor):
            raise RuntimeError("cannot schedule new futures after shutdown")
        if (key := (self.process(), executor)) not in self._pools:
            self._pools[key] = ThreadPool.like(executor, self.threads, self.after_run)
        return self._pools[key].submit(functools.partial(func, *args))

    def pool(self, name: str | None, size: int) -> ThreadPool:
        if (key := (self.process(), name)) not in self._pools:
            self._pools[key] = ThreadPool(self.threads, size)
        return self._pools[key]

    async def join_executors(self) -> None:
        """Wait as Python does before it exits. It does not wait for anyio's threads."""
        for (process, name), pool in list(self._pools.items()):
            if process is self.process() and name != "anyio":
                await pool.join()

    def set_default_executor(self, executor: Any) -> None:
        if not isinstance(executor, ThreadPoolExecutor):
            raise TypeError("executor must be ThreadPoolExecutor instance")
        self._default_executors[self.process()] = executor

    def add_signal_handler(self, sig: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        if inspect.iscoroutine(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError("coroutines cannot be used with add_signal_handler()")
        if WORKER.loop:
            raise RuntimeError("set_wakeup_fd only works in main thread of the main interpreter")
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


def _intercept_imported_senders(undo: ExitStack) -> None:
    """Reach `from os import kill` too. The search is slow, so it waits until a run sets a handler."""
    for replacement in signal.raise_signal, os.kill:
        name, original = replacement.__name__, inspect.unwrap(replacement)
        for module in list(sys.modules.values()):
            if type(module) is ModuleType and vars(module).get(name) is original:
                set_for_now(undo, module, name, replacement)
