"""Run a case once, on the simulated loop, and say how it ended."""

import asyncio
import gc
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from lzreplay.alarm import Overdue, alarm
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.loading import format_location, is_user_file, raised_at
from lzreplay.sim.case import RunOptions, SimCase, Step
from lzreplay.sim.loop import SimLoop
from lzreplay.sim.ordering import ordering_asyncio
from lzreplay.sim.outcome import RunFailure, RunReport, error_failure, timeout_failure
from lzreplay.sim.recorder import RunAborted
from lzreplay.sim.refusals import refuse_blocking_calls
from lzreplay.sim.selectors import Selector
from lzreplay.sim.tape import TraceEvent
from lzreplay.sim.waiting import deadlock_failure, describe_waiters
from lzreplay.sim.world import World

# Ends a loop of plain code, which takes no steps, before it has filled the memory.
MAX_TRACE_EVENTS = 2_000_000


def execute(
    case: SimCase,
    options: RunOptions,
    selector: Selector | None = None,
    observer: Callable[[TraceEvent], None] | None = None,
    *,
    alarm_s: float | None = None,
) -> RunReport:
    """Selections come from `selector` if there is one, and otherwise from the seed.

    `alarm_s` stands in for the watchdog where there is no worker to kill.
    """
    world = World(options.seed, seed_schedule=options.seed_schedule, faults=options.faults)
    world.selector, world.observer = selector or world.selector, observer
    world.max_events = max(options.max_steps, MAX_TRACE_EVENTS)
    loop = SimLoop(world)
    with _running(loop, world):
        try:
            with alarm(alarm_s):
                failure = _Execution(case, world, loop).run(options.max_steps)
            return RunReport(options, failure, world.trace(), world.tape())
        except Overdue as overdue:
            failure = timeout_failure(alarm_s, raised_at(overdue))
            return RunReport(options, failure, world.trace(), (), tape_complete=False)
        finally:
            with suppress(Overdue), alarm(alarm_s):
                loop.wind_down()


class _Execution:
    def __init__(self, case: SimCase, world: World, loop: SimLoop) -> None:
        self._case, self._world, self._loop = case, world, loop
        self._check: str | None = None
        self._refuted = self._awaited = False
        self._error: BaseException | None = None

    def run(self, max_steps: int) -> RunFailure | None:
        world, loop = self._world, self._loop
        earlier_threads = set(threading.enumerate())
        ended: list[object] = []
        loop.create_task(self._main(), name="scenario").add_done_callback(ended.append)
        # Whatever is raised here is kept in `world.fatal`.
        with suppress(ReplayProofError, RunAborted):
            loop.drive(lambda: bool(ended), max_steps)
            loop.deliver_errors()
        failure = self._failure(stuck=not ended)
        with suppress(ReplayProofError):
            waited = failure is not None and (not ended or failure.error_type == "TimeoutError")
            if waited and set(threading.enumerate()) - earlier_threads - set(loop.threads.workers):
                loop.refuse_real("waiting for a thread")
            world.finish_replay()
        if world.fatal is None:
            return failure
        failure = error_failure(world.fatal, self._check)
        if failure.kind == "step_limit" and (waiting := loop.waiting_tasks()):
            return failure.adding(f"Still running: {describe_waiters(waiting)}")
        return failure

    async def _main(self) -> None:
        case, world = self._case, self._world
        try:
            arguments = (world,) if case.init is None else (world, await self._call(case.init, world))
            await self._call(case.scenario, *arguments)
            for self._check, check in case.named_checks.items():
                world.emit("sim.check", self._check)
                verdict = await self._call(check, *arguments)
                if verdict is not None and not verdict:
                    self._refuted = True
                    break
            if not self._awaited and self._loop.has_processes():
                raise ReplayUsageError(
                    "a process was spawned and never ran: make the scenario async, and await while it works"
                )
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._error = error

    async def _call(self, step: Step, *arguments: object) -> object:
        self._loop.in_plain_code = True
        try:
            result = step(*arguments)
        finally:
            self._loop.in_plain_code = False
        if inspect.isawaitable(result):
            self._awaited = True
            return await result
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise ReplayUsageError(f"{result.__name__} gave a generator, which would never run")
        return result

    def _failure(self, *, stuck: bool) -> RunFailure | None:
        """A task that died unnoticed comes before the deadlock or failed check that it may have caused."""
        if self._error is not None and self._check is None:
            return error_failure(self._error)
        if unnoticed := self._loop.error or self._loop.unretrieved_error():
            return error_failure(unnoticed)
        if self._error is not None:
            return error_failure(self._error, self._check)
        if self._refuted:
            return RunFailure("check_failed", "the check returned a false value", self._check)
        return deadlock_failure(self._loop.waiting_tasks(), self._check) if stuck else None


def scenario_line() -> str | None:
    """The innermost line of the user's code that the current run is in."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is execute.__code__:
            break
        if is_user_file(frame.f_code.co_filename):
            return format_location(frame.f_code.co_filename, line)
    return None


@contextmanager
def _running(loop: SimLoop, world: World) -> Iterator[None]:
    """Make `loop` the running loop, even inside another, and silence two sources of chance."""
    refuse_blocking_calls()
    with ExitStack() as undo:
        outer_loop = asyncio._get_running_loop()
        if outer_loop and (outer_task := asyncio.current_task()):
            asyncio._leave_task(outer_loop, outer_task)
            undo.callback(asyncio._enter_task, outer_loop, outer_task)
        undo.callback(asyncio._set_running_loop, outer_loop)
        asyncio._set_running_loop(loop)
        undo.callback(sys.set_asyncgen_hooks, *sys.get_asyncgen_hooks())
        sys.set_asyncgen_hooks(loop.track_generator, loop.finalize_generator)
        # The collector runs finalizers at times that depend on all that the process did before.
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        undo.enter_context(ordering_asyncio())
        loop.simulate_io(undo, world._network)
        yield
