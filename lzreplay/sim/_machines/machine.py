"""A simulated machine: its budget of memory, and the process that it runs, crashes and starts again."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from signal import Signals

from lzreplay.errors import ReplayUsageError
from lzreplay.sim._machines.disk import Disk, File, lose_power
from lzreplay.sim._machines.loop import SimLoop
from lzreplay.sim._network.hosts import SCENARIO
from lzreplay.sim._network.routes import Endpoint, Network
from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._recording.tape import FAULT_PREFIX, U64_LIMIT, require_int
from lzreplay.sim._scheduling.process import PROCESS, Process, require_alive
from lzreplay.sim._scheduling.refusals import simulated_loop


class Allocator:
    """A budget that the application charges its buffers to. It does not watch Python's own allocations."""

    def __init__(self, recorder: Decider, node: str) -> None:
        self._recorder, self._node = recorder, node
        self.used_bytes = 0

    def allocate(self, size_bytes: int) -> None:
        require_alive()
        require_int("the size", size_bytes, 0, U64_LIMIT - 1)
        faults = self._recorder.faults
        request = {"node": self._node, "size_bytes": size_bytes}
        self._recorder.emit("sim.memory.allocate", request)
        budget = faults.memory_budget_bytes
        if budget is not None and self.used_bytes + size_bytes > budget:
            raise MemoryError(f"{size_bytes} bytes are over budget: {self.used_bytes} of {budget} are in use")
        if self._recorder.inject("memory.failure", faults.allocation_failure, **request):
            raise MemoryError(f"injected failure to allocate {size_bytes} bytes")
        self.used_bytes += size_bytes

    def free(self, size_bytes: int) -> None:
        require_alive()
        if not 0 <= size_bytes <= self.used_bytes:
            raise ValueError(f"cannot free {size_bytes} bytes: {self.used_bytes} are in use")
        self._recorder.emit("sim.memory.free", {"node": self._node, "size_bytes": size_bytes})
        self.used_bytes -= size_bytes


@dataclass(frozen=True)
class Node:
    """What the application may use. Nothing here injects a fault."""

    name: str
    endpoint: Endpoint
    disk: Disk
    allocator: Allocator


class Machine:
    def __init__(self, recorder: Decider, network: Network, name: str) -> None:
        self._recorder, self._network = recorder, network
        self._files: dict[str, File] = {}
        self._main: Callable[[Node], object] | None = None
        self._process: Process | None = None
        self._pending_restart: asyncio.Handle | None = None
        self._crashes = True
        network.hosts.add(name)
        self.node = Node(
            name, Endpoint(network, name), Disk(recorder, name, self._files), Allocator(recorder, name)
        )

    def spawn(self, main: Callable[[Node], object], *, crashes: bool) -> None:
        if self._main is not None:
            raise ReplayUsageError(f"node {self.node.name!r} already has a process")
        if not callable(main):
            raise ReplayUsageError(
                "spawn takes a function of the node, so that it can call it after each crash"
            )
        self._main, self._crashes = main, crashes
        self._start(main)

    def crash(self) -> None:
        self._recorder.emit(FAULT_PREFIX + "process.crash", {"node": self.node.name})
        self._stop()

    def restart(self) -> None:
        if self._main is None:
            raise ReplayUsageError(f"node {self.node.name!r} has no process: spawn one first")
        if self._process is None:
            self._network.discard_arrived(self.node.name)
            self._start(self._main)

    def signal(self, number: int) -> None:
        loop, name = running_loop(), self.node.name
        if self._main is None and name != SCENARIO:
            raise ReplayUsageError(f"node {name!r} has no process: spawn one first")
        if not isinstance(number, int) or number not in set(Signals):
            raise ReplayUsageError(f"{number!r} is not a signal: give one such as signal.SIGTERM")
        self._recorder.emit(FAULT_PREFIX + "process.signal", {"node": name, "signal": Signals(number).name})
        if (process := loop.scenario if self._main is None else self._process) is None:
            return
        if callable(process.handler_of(number)):
            loop.call_soon(process.take_signal, number, context=process.context.copy())
        else:
            process.take_signal(number)

    def _start(self, main: Callable[[Node], object]) -> None:
        loop = running_loop()
        self._recorder.emit("sim.process.start", {"node": self.node.name})
        self._cancel_restart()
        self._network.wake(self.node.name)
        context = contextvars.copy_context()
        self._process = process = Process(
            self._risk_crash, node=self.node.name, exit=self._exit, context=context
        )
        context.run(PROCESS.set, process)
        process.main = loop.create_task(self._live(main, process), name=self.node.name, context=context)

    async def _live(self, main: Callable[[Node], object], process: Process) -> None:
        """A process outlives `main`, which may only have started things, unless a signal has ended `main`."""
        try:
            if inspect.isawaitable(started := main(self.node)):
                await started
        except BaseException as error:
            assert process.main is not None
            cancelled = isinstance(error, asyncio.CancelledError) and process.main.cancelling() > 0
            if not (process.signalled and (cancelled or isinstance(error, SystemExit))):
                if process.alive and not (cancelled or isinstance(error, KeyboardInterrupt | GeneratorExit)):
                    running_loop().errors.fail(error)
                raise
        if process.signalled and process.alive:
            # A signal that `main` sent to itself in its last step has yet to cancel it.
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
            # A further SIGINT cuts the clean-up short.
            with suppress(asyncio.CancelledError):
                await _clean_up(process)
            if process.alive:
                self._exit()

    def _risk_crash(self) -> None:
        faults = self._recorder.faults
        if not (self._crashes and faults.process_crash and self._is_busy()):
            return
        if self._recorder.inject("process.crash", faults.process_crash, node=self.node.name):
            self._stop()
            self._pending_restart = running_loop().call_later(
                faults.restart_delay_s, self.restart, context=contextvars.Context()
            )

    def _is_busy(self) -> bool:
        loop = running_loop()
        return loop.has_tasks(self._process) or bool(self._process and loop.kernel.sockets_of(self._process))

    def _stop(self) -> None:
        self._cancel_restart()
        recorder = self._recorder
        silent = self._process is not None and recorder.inject(
            "process.silent_crash", recorder.faults.silent_crash, node=self.node.name
        )
        self._end_process(silent=silent)
        lose_power(recorder, self.node.name, self._files)

    def _exit(self) -> None:
        """Unlike a crash, this leaves the machine running, so what was written and not synced is kept."""
        if self._process is not None:
            self._recorder.emit("sim.process.exit", {"node": self.node.name})
            self._end_process(silent=False)

    def _end_process(self, *, silent: bool) -> None:
        process, self._process = self._process, None
        if process is not None:
            loop = running_loop()
            loop.kill(process)
            for each in loop.kernel.sockets_of(process):
                if silent:
                    each.vanish()
                else:
                    each.close()
        if silent:
            self._network.silence(self.node.name)
        self._network.discard_arrived(self.node.name)
        self.node.allocator.used_bytes = 0

    def _cancel_restart(self) -> None:
        if self._pending_restart is not None:
            self._pending_restart.cancel()
            self._pending_restart = None


async def _clean_up(process: Process) -> None:
    """Do what `asyncio.run` does once the main function has ended."""
    loop = running_loop()
    others = [task for task in loop.tasks_of(process) if task is not process.main]
    for task in others:
        task.cancel()
    if others:
        await asyncio.wait(others)
    for task in others:
        if not task.cancelled() and (error := task.exception()):
            message = "unhandled exception during asyncio.run() shutdown"
            loop.call_exception_handler({"message": message, "exception": error, "task": task})
    await loop.join_executors()
    await asyncio.sleep(0)


def running_loop() -> SimLoop:
    loop = simulated_loop()
    if not isinstance(loop, SimLoop):
        raise ReplayUsageError("a process needs the simulated event loop: spawn it within run_sim_case")
    return loop
