"""An asyncio event loop on virtual time. It runs ordinary tasks, in an order that the tape decides."""

import asyncio
import contextvars
import itertools
import math
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from blake3 import blake3

from lzreplay._base.user_code import is_user_file
from lzreplay.errors import ReplayProofError
from lzreplay.sim._machines.io_loop import IoLoop
from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._recording.errors import StepLimitExceeded
from lzreplay.sim._scheduling.internals import callback_of, error_of, run_handle
from lzreplay.sim._scheduling.loop_errors import LoopErrors, Unseen
from lzreplay.sim._scheduling.process import PROCESS, Process
from lzreplay.sim._scheduling.refusals import WORKER, unsafe_call_error
from lzreplay.sim._scheduling.tasks import REAL_TASK, WATCHED_TYPES, OrderedFuture, OrderedTask
from lzreplay.sim._scheduling.timers import UPTIME_S, Timers

# A task may poll with sleep(0) until a timer fires, so a loop that is never idle must let time pass.
# After these, each iteration takes a nanosecond longer than the last, so even long waits end soon.
_FREE_ITERATIONS = 10_000
_CLEAN_UP_ROUNDS = 10
_CLEAN_UP_STEPS = 1000


class SimLoop(IoLoop):
    """`step_order` is a hash of the order in which tasks and timers have run."""

    def __init__(self, recorder: Decider) -> None:
        super().__init__(recorder)
        self.errors = LoopErrors()
        # The run's answers to the standard library's clocks and sources of chance.
        self.ambient: Any = None
        self.step_order = 0
        self._ready: deque[tuple[asyncio.Handle, Process | None]] = deque()
        self._frozen: list[tuple[asyncio.Handle, Process | None]] = []
        self._timers = Timers(recorder)
        # Held strongly, and in order, so that the garbage collector has no say in the run.
        self._tasks: dict[asyncio.Task[Any], Process | None] = {}
        self._generators: weakref.WeakKeyDictionary[AsyncGenerator[Any, Any], None] = (
            weakref.WeakKeyDictionary()
        )
        self._task_numbers, self._hashes = itertools.count(1), itertools.count()
        self._hash_salt: int | None = None
        self._readings = 0
        self._thread = threading.get_ident()
        self._task_factory: Any = None
        self._judged = self._closed = False

    def drive(
        self, finished: Callable[[], bool], max_steps: int, after_step: Callable[[], None] | None = None
    ) -> None:
        """Run until `finished`, until something fatal happens, or until nothing is left to run."""
        recorder, ready, errors = self._recorder, self._ready, self.errors
        steps = busy_iterations = 0
        while not finished():
            ready.extend(self.ready_io())
            if not ready:
                # This may drop a failed task, and so call a handler that makes something ready.
                errors.on_their_way.clear()
                if not (ready or self._timers.pending()):
                    return
            before_ns = recorder.now_ns
            due = self._timers.fire(idle=not ready)
            if recorder.now_ns != before_ns:
                # As in asyncio, what arrived while the loop slept comes before the timers.
                ready.extend(self.ready_io())
            for timer in due:
                ready.append((timer.handle, timer.process))
                self.step_order = hash((self.step_order, timer.serial))
            busy_iterations = busy_iterations + 1 if recorder.now_ns == before_ns else 0
            recorder.now_ns += max(0, busy_iterations - _FREE_ITERATIONS)
            for _ in range(len(ready)):
                if (steps := steps + 1) > max_steps:
                    recorder.halt(StepLimitExceeded(f"the scenario has not ended after {max_steps:,} steps"))
                self._step(*ready.popleft())
                if after_step and not (recorder.fatal or errors.first):
                    after_step()
                if not self._judged and (recorder.fatal or errors.first or finished()):
                    return

    def _step(self, handle: asyncio.Handle, process: Process | None) -> None:
        if handle.cancelled():
            return
        if process and not self._judged:
            # Put by first, so that clean-up still finds the handle if the draw is a mismatch.
            self._frozen.append((handle, process))
            if not process.survives_step():
                return
            self._frozen.pop()
        task = getattr(callback_of(handle), "__self__", None)
        self.step_order = hash((self.step_order, task.number if type(task) is OrderedTask else 0))
        try:
            run_handle(handle)
        except SystemExit as error:
            self.errors.fail(error)
        # On Python 3.12 a traceback keeps this frame, which must not keep a failed task from being dropped.
        del handle, task

    def kill(self, process: Process) -> None:
        """Freeze the tasks of a process where they stand: no `finally` block runs at a crash."""
        tasks = [task for task, owner in self._tasks.items() if owner is process]
        for task in tasks:
            self.errors.note_ended(task, process)
        self.errors.note_crash(process)
        process.alive = False
        for task in tasks:
            if not task.done():
                # Otherwise a queue or a lock would hand its next turn to the dead.
                task.cancel()

    def has_tasks(self, process: Process | None) -> bool:
        return any(owner is process and not task.done() for task, owner in self._tasks.items())

    def tasks_of(self, process: Process) -> list[asyncio.Task[Any]]:
        return [task for task, owner in self._tasks.items() if owner is process and not task.done()]

    def visible_tasks(self) -> list[asyncio.Task[Any]]:
        """A process sees its own tasks, and the scenario sees all."""
        process = PROCESS.get()
        return self.tasks_of(process) if process else self.waiting_tasks()

    def has_processes(self) -> bool:
        return any(self._tasks.values())

    def waiting_tasks(self) -> list[asyncio.Task[Any]]:
        return [task for task, owner in self._tasks.items() if not task.done() and (not owner or owner.alive)]

    def unseen_errors(self) -> list[Unseen]:
        """The exceptions that ended tasks which nobody awaited."""
        return list(
            self.errors.unseen(task for task, owner in self._tasks.items() if not owner or owner.alive)
        )

    def deliver_errors(self) -> None:
        """The scenario may end just as an error is on its way to the task that would handle it."""
        for _ in range(_CLEAN_UP_STEPS):
            if not self._ready or self._recorder.fatal or self.errors.first:
                break
            if all(each.excused for each in self.unseen_errors()):
                break
            self._step(*self._ready.popleft())
        self.errors.on_their_way.clear()

    def wind_down(self) -> None:
        """Cancel what is left, as `asyncio.run` does, but give up on what will not end."""
        self._judged = True
        self._ready.extend(self._frozen)
        for _ in range(_CLEAN_UP_ROUNDS):
            self._recorder.release()
            self.abort_connections()
            if not self._tasks and not self._ready:
                if not self._generators:
                    break
                for generator in list(self._generators):
                    self.finalize_generator(generator)
            else:
                for task in self._tasks:
                    task.cancel()
            try:
                self.drive(
                    lambda: not self._tasks and not self._ready, _CLEAN_UP_STEPS + 10 * len(self._tasks)
                )
            except StepLimitExceeded:
                continue
        self._closed = True

    def track_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        self._generators[generator] = None

    def finalize_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        self._generators.pop(generator, None)
        if not self._closed:
            self.call_soon_threadsafe(self.create_task, generator.aclose())

    def next_hash(self) -> int:
        return self._shuffled(next(self._hashes))

    def set_order(self, iterating: FrameType | None) -> Callable[[int], int]:
        """A key that shuffles serial numbers. A library may walk a set in one run only, so it cannot draw."""
        if iterating and (
            iterating.f_globals is vars(asyncio.tasks) or is_user_file(iterating.f_code.co_filename)
        ):
            self._draw_set_order()
        return self._shuffled

    def _draw_set_order(self) -> None:
        if self._hash_salt is None and not (self.ambient and self.ambient.imports):
            # A mismatch here ends the run after this step, rather than orphan a coroutine.
            with suppress(ReplayProofError):
                self._hash_salt = self._recorder.choose_int_less_than("scheduler.set_order", 256)

    def _shuffled(self, serial: int) -> int:
        if not self._hash_salt:
            return serial
        return int.from_bytes(blake3(b"%d %d" % (self._hash_salt, serial)).digest(3))

    def create_future(self) -> asyncio.Future[Any]:
        return OrderedFuture(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        number = next(self._task_numbers)
        if number == 2:
            # The order of a set of tasks is chance in real asyncio. With one task it cannot matter.
            self._draw_set_order()
        options = {key: value for key, value in options.items() if value is not None}
        name = options.pop("name", f"Task-{number}")
        if self._task_factory is not None:
            options.setdefault("eager_start", True)
        task = OrderedTask(coro, loop=self, name=name, **options)
        task.number = number
        self._adopt(task, options.get("context"))
        return task

    def _adopt(self, task: asyncio.Task[Any], context: contextvars.Context | None) -> None:
        self._tasks[task] = _process_of(context)
        task.add_done_callback(self._retire, context=contextvars.Context())

    def _retire(self, task: asyncio.Task[Any]) -> None:
        self.errors.note_ended(task, self._tasks.pop(task))

    def time(self) -> float:
        self._readings += 1
        return self._recorder.now_ns / 10**9

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        if threading.get_ident() != self._thread:
            self._fail_if_unsafe()
        return self.call_soon_threadsafe(callback, *args, context=context)

    def _fail_if_unsafe(self) -> None:
        """A real loop that is asleep does not wake for such a call, so its effect comes late or never."""
        process = PROCESS.get()
        if WORKER.loop is self and (not process or process.alive) and (error := unsafe_call_error()):
            self.errors.fail(error)

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        if threading.get_ident() != self._thread and WORKER.loop is not self:
            self.refuse_real("a call from another thread")
        task = getattr(callback, "__self__", None)
        # One that was not made by `create_task` first shows itself here.
        if type(task) is REAL_TASK and task not in self._tasks and not task.done():
            self._adopt(task, context)
        if (
            args
            and type(args[0]) in WATCHED_TYPES
            and error_of(args[0]) is not None
            and callback != self._retire
        ):
            self.errors.note_waiter(args[0])
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append((handle, _process_of(context)))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        handle = asyncio.TimerHandle(self._recorder.now_ns / 10**9 + delay, callback, args, self, context)
        return self._schedule(handle, delay, context, reading=None)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        if when >= UPTIME_S:
            # Counted from `time.monotonic()`, which on a real machine is the loop's clock too.
            when -= UPTIME_S + self._recorder.lead_ns / 10**9
        return self._schedule(handle, when - self._recorder.now_ns / 10**9, context, reading=self._readings)

    def _schedule(
        self, handle: asyncio.TimerHandle, delay_s: float, context: Any, *, reading: int | None
    ) -> asyncio.TimerHandle:
        if threading.get_ident() != self._thread:
            self._fail_if_unsafe()
        if math.isnan(delay_s):
            raise ValueError("a delay cannot be NaN")
        if delay_s < 1e18:
            delay_ns = round(max(delay_s, -1e18) * 10**9) or int(delay_s > 0)
            self._timers.add(self._recorder.now_ns + delay_ns, reading, handle, _process_of(context))
        return handle

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        """Cancelled timers are dropped when they reach the front."""

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # What is collected after the run has been judged comes at no fixed time.
        if not self._judged:
            self.errors.report(self, context)

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        self.errors.report_unhandled(context)

    def get_exception_handler(self) -> Any:
        return self.errors.handlers.get(PROCESS.get())

    def set_exception_handler(self, handler: Any) -> None:
        self.errors.handlers[PROCESS.get()] = handler

    def get_task_factory(self) -> Any:
        return self._task_factory

    def set_task_factory(self, factory: Any) -> None:
        if factory is not None and factory is not getattr(asyncio, "eager_task_factory", None):
            self.refuse("a custom task factory", "it makes the tasks itself, eager ones too")
        self._task_factory = factory

    def get_debug(self) -> bool:
        return False

    def set_debug(self, enabled: bool) -> None:
        """Debug mode times callbacks by the real clock, so it stays off."""

    def is_running(self) -> bool:
        return not self._closed

    def is_closed(self) -> bool:
        return self._closed


def _process_of(context: contextvars.Context | None) -> Process | None:
    return PROCESS.get() if context is None else context.get(PROCESS)
