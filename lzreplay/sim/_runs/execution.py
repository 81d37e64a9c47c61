"""Run a case once, on the simulated loop, and say how it ended."""

import functools
import gc
import inspect
import logging
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from lzreplay._base.user_code import format_location, is_user_file
from lzreplay._workers import Worker, WorkerDied, tell_parent
from lzreplay._workers.time_limit import TimeLimit
from lzreplay.errors import ReplayHangError, ReplayProofError, ReplayUsageError
from lzreplay.sim._machines.loop import SimLoop
from lzreplay.sim._machines.world import World
from lzreplay.sim._patching.takeover import taken_over
from lzreplay.sim._patching.time_and_chance import Ambient
from lzreplay.sim._recording.decider import RunAborted
from lzreplay.sim._recording.selectors import Selector
from lzreplay.sim._recording.tape import TraceEvent
from lzreplay.sim._runs.case import RunOptions, SimCase, Stage
from lzreplay.sim._runs.identity import Hashing
from lzreplay.sim._runs.outcome import (
    RunFailure,
    RunReport,
    deadlock_failure,
    describe_waiters,
    error_failure,
    name_error,
    worker_failure,
)
from lzreplay.sim._scheduling.internals import make_running

# Ends a loop of plain code, which takes no steps, before it has filled the memory.
MAX_TRACE_EVENTS = 2_000_000
_NEVER_HANDED_OVER = (
    "A task group or a gather held this error, and never handed it over. "
    "If it is expected, catch it inside its task."
)


def execute(
    case: SimCase,
    options: RunOptions,
    selector: Selector | None = None,
    observer: Callable[[TraceEvent], None] | None = None,
    *,
    limit_s: float | None = None,
) -> RunReport:
    """Selections come from `selector` if there is one, and otherwise from the seed."""
    world = World(options.seed, seed_schedule=options.seed_schedule, faults=options.faults)
    world.selector, world.observer = selector or world.selector, observer
    world.max_events = max(options.max_steps, MAX_TRACE_EVENTS)
    loop, trace = SimLoop(world), tuple[TraceEvent, ...]()
    try:
        with TimeLimit(limit_s) as limit, _running(loop, world, options.seed):
            try:
                limit.enter(str(options.seed), 0, "the run")
                failure = _Execution(case, world, loop).run(options.max_steps)
                excused = tuple(name_error(each.error) for each in loop.unseen_errors() if each.excused)
            finally:
                limit.enter(str(options.seed), 0, "the run's clean-up")
                trace, tape, step_order = world.trace(), world.tape(), loop.step_order
                with _logging_silenced() if loop.kernel.sockets_made else nullcontext():
                    loop.wind_down()
                limit.pause()
    except ReplayHangError as hang:
        return RunReport(options, worker_failure(hang), trace, (), tape_complete=False)
    return RunReport(options, failure, trace, tape, step_order=step_order, excused=excused)


def execute_in_worker(
    case: SimCase,
    options: RunOptions,
    selector: Selector | None,
    hashing: Hashing,
    limit_s: float | None,
    *,
    keep_prefix: bool = True,
) -> RunReport:
    """To keep the trace of a run that dies, the worker sends each event as it happens, which slows it."""
    with Worker(hashing.environment) as worker:
        hashing, observer = worker.call(Hashing.current), tell_parent if keep_prefix else None
        try:
            return worker.call(functools.partial(execute, limit_s=limit_s), case, options, selector, observer)
        except (ReplayHangError, WorkerDied) as error:
            trace = tuple(worker.news())
            return RunReport(options, worker_failure(error), trace, (), tape_complete=False, hashing=hashing)


class _Execution:
    def __init__(self, case: SimCase, world: World, loop: SimLoop) -> None:
        self._case, self._world, self._loop = case, world, loop
        self._check: str | None = None
        self._refuted = self._awaited = False
        self._error: BaseException | None = None
        self._broken_invariant: RunFailure | None = None

    def run(self, max_steps: int) -> RunFailure | None:
        world, loop = self._world, self._loop
        earlier_threads = set(threading.enumerate())
        ended: list[object] = []
        loop.create_task(self._main(), name="scenario").add_done_callback(ended.append)
        # Whatever is raised here is kept in `world.fatal`.
        with suppress(ReplayProofError, RunAborted):
            loop.drive(lambda: bool(ended or self._broken_invariant), max_steps, self._check_invariants)
            if not self._broken_invariant:
                loop.deliver_errors()
        failure = self._failure(stuck=not ended)
        with suppress(ReplayProofError):
            waited = failure is not None and (
                failure.kind == "deadlock" or failure.error_type == "TimeoutError"
            )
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
            for name, invariant in case.named_invariants.items():
                world.invariant(name, functools.partial(invariant, *arguments))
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

    def _check_invariants(self) -> None:
        if not self._world.invariants:
            return
        for name, holds, _ in self._world.invariants:
            try:
                verdict = holds()
                if inspect.iscoroutine(verdict):
                    verdict.close()
                if (
                    inspect.isawaitable(verdict)
                    or inspect.isgenerator(verdict)
                    or inspect.isasyncgen(verdict)
                ):
                    raise ReplayUsageError(
                        f"invariant {name!r} must answer at once: it cannot await or yield"
                    )
                if verdict is not None and not verdict:
                    self._broken_invariant = RunFailure("check_failed", "the invariant is false", name)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                self._broken_invariant = error_failure(error, name)
            if self._broken_invariant:
                return

    async def _call(self, step: Stage, *arguments: object) -> object:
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
        if self._broken_invariant:
            return self._broken_invariant
        if self._loop.errors.first:
            return error_failure(self._loop.errors.first)
        for unseen in self._loop.unseen_errors():
            if not unseen.excused:
                failure = error_failure(unseen.error)
                return failure.adding(_NEVER_HANDED_OVER) if unseen.held else failure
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
def _logging_silenced() -> Iterator[None]:
    """Clean-up is off the record, and a server that is cancelled would log a traceback for each seed."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(level)


@contextmanager
def _running(loop: SimLoop, world: World, seed: int) -> Iterator[None]:
    """Make `loop` the running loop, even inside another, and give it the time and the chance."""
    with taken_over(), ExitStack() as undo:
        make_running(undo, loop)
        undo.callback(sys.set_asyncgen_hooks, *sys.get_asyncgen_hooks())
        sys.set_asyncgen_hooks(loop.track_generator, loop.finalize_generator)
        # The collector runs finalizers at times that depend on all that the process did before.
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        loop.ambient = Ambient(world, undo, seed)
        loop.simulate_io(undo, world._network)
        yield
