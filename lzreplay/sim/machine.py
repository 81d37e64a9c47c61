"""A simulated machine, and the process that it runs, crashes and starts again."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from dataclasses import dataclass

from lzreplay.errors import ReplayUsageError
from lzreplay.sim.allocator import Allocator
from lzreplay.sim.disk import Disk, File, lose_power
from lzreplay.sim.lifetime import LIFETIME, Lifetime
from lzreplay.sim.loop import SimLoop
from lzreplay.sim.network import Endpoint, Network
from lzreplay.sim.recorder import Recorder
from lzreplay.sim.tape import FAULT_PREFIX


@dataclass(frozen=True)
class Node:
    """What the application may use. Nothing here injects a fault."""

    name: str
    endpoint: Endpoint
    disk: Disk
    allocator: Allocator


class Machine:
    def __init__(self, recorder: Recorder, network: Network, name: str) -> None:
        self._recorder, self._network = recorder, network
        self._files: dict[str, File] = {}
        self._main: Callable[[Node], object] | None = None
        self._lifetime: Lifetime | None = None
        self._pending_restart: asyncio.Handle | None = None
        self._crashes = True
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
        if self._lifetime is None:
            self._network.discard_arrived(self.node.name)
            self._start(self._main)

    def _start(self, main: Callable[[Node], object]) -> None:
        loop = _running_loop()
        self._recorder.emit("sim.process.start", {"node": self.node.name})
        self._cancel_restart()
        self._lifetime = Lifetime(self._risk_crash)
        context = contextvars.copy_context()
        context.run(LIFETIME.set, self._lifetime)
        task = loop.create_task(self._live(main), name=self.node.name, context=context)
        # The loop takes an error in a callback for the end of the run.
        task.add_done_callback(lambda task: task.cancelled() or task.result(), context=context)

    async def _live(self, main: Callable[[Node], object]) -> None:
        if inspect.isawaitable(started := main(self.node)):
            await started

    def _risk_crash(self) -> None:
        faults = self._recorder.faults
        if not (self._crashes and faults.process_crash and _running_loop().has_tasks(self._lifetime)):
            return
        if self._recorder.inject("process.crash", faults.process_crash, node=self.node.name):
            self._stop()
            self._pending_restart = _running_loop().call_later(
                faults.restart_delay_s, self.restart, context=contextvars.Context()
            )

    def _stop(self) -> None:
        self._cancel_restart()
        if self._lifetime is not None:
            _running_loop().kill(self._lifetime)
            self._lifetime = None
        self._network.discard_arrived(self.node.name)
        self.node.allocator.used_bytes = 0
        lose_power(self._recorder, self.node.name, self._files)

    def _cancel_restart(self) -> None:
        if self._pending_restart is not None:
            self._pending_restart.cancel()
            self._pending_restart = None


def _running_loop() -> SimLoop:
    loop = asyncio._get_running_loop()
    if not isinstance(loop, SimLoop):
        raise ReplayUsageError("a process needs the simulated event loop: spawn it within run_sim_case")
    return loop
