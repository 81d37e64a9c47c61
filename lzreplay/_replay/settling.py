"""An event loop that can finish the work that an event started: callbacks, tasks and timers.

A replay has no gaps between its events, so each is treated as if a quiet spell followed it. The
loop's clock skips ahead to its timers, unless a thread or a socket may be about to answer.
"""

import asyncio
import selectors
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

# A timer that runs for longer than this may undo what the event did, so the state before it counts too.
BRIEF_TIMER_S = 1.0
LONGEST_TIMER_S = 30.0
PATIENCE_S = 30.0
POLL_S = 0.001
# Whatever sets this many timers, each after the last has fired, is periodic, and gets fewer from then on.
TIMERS_IN_A_ROW, TIMERS_ONCE_PERIODIC = 256, 8
# The same for turns of the loop, where a task never waits for anything.
TURNS_IN_A_ROW, TURNS_ONCE_ENDLESS = 100_000, 100

Task = asyncio.Task[Any]


class _Timer(NamedTuple):
    delay_s: float
    name: str
    # The origin of the task, or the name of the callback, that set it. What `apply` sets has none.
    origin: object


class SettlingLoop(asyncio.SelectorEventLoop):
    """Without `skips_time`, timers keep to the real clock and `settle` does not wait for them."""

    def __init__(self, *, skips_time: bool) -> None:
        self._sockets = selectors.DefaultSelector()
        super().__init__(self._sockets)
        # Tasks that are not meant to end. They run until they wait for something other than a timer.
        self.background: set[Task] = set()
        # Stored with each task that fails, to say what was being replayed.
        self.place: Any = None
        # The threads that `run_in_executor` has started.
        self.pool_threads: set[threading.Thread] = set()
        self._skips_time, self._skipped_s = skips_time, 0.0
        self._own_sockets, self._earlier_threads = len(self._sockets.get_map()), set(threading.enumerate())
        self._jobs: set[asyncio.Future[Any]] = set()
        self._timers: dict[asyncio.TimerHandle, _Timer] = {}
        self._distant_timers = weakref.WeakKeyDictionary[asyncio.TimerHandle, _Timer]()
        self._in_a_row, self._periodic = Counter[object](), set[object]()
        # A task's origin is the first task of the line that led to it.
        self._origins: dict[Task, object] = {}
        self._settling: Task | None = None
        self._turn_limit = TURNS_IN_A_ROW
        self._failures: list[tuple[Any, Task | BaseException]] = []

    def time(self) -> float:
        return self.real_time() + self._skipped_s

    def real_time(self) -> float:
        return super().time()

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        task = asyncio.current_task(self)
        if not self._skips_time or (task and task is self._settling):
            return super().call_at(when, callback, *args, context=context)
        name = name_of_task(callback)
        timer = _Timer(when - self.time(), name, self._origins.get(task) if task else name)
        place, in_a_row = self.place, self._in_a_row[timer.origin] + 1
        timers = self._timers if timer.delay_s <= LONGEST_TIMER_S else self._distant_timers
        if timers is self._distant_timers and str(getattr(callback, "__module__", "")).startswith("asyncio."):
            # It is the sleep or the timeout of a task, whose own name says more.
            return super().call_at(when, callback, *args, context=context)

        def fire() -> None:
            del timers[handle]
            so_far = self._in_a_row[timer.origin]
            self._in_a_row[timer.origin] = max(so_far, in_a_row if place == self.place else 1)
            callback(*args)

        handle = super().call_at(when, fire, context=context)
        timers[handle] = timer
        return handle

    def create_task(self, coro: Any, **options: Any) -> Task:
        task = super().create_task(coro, **options)
        # The task that makes a call of the subject's is started from outside, and is always awaited.
        if self.is_running():
            starter = asyncio.current_task(self)
            self._origins[task] = self._origins.get(starter, task) if starter else name_of_task(task)
            task.add_done_callback(self._keep_if_failed)
        return task

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        before = set(threading.enumerate())
        job = super().run_in_executor(executor, func, *args)
        # A pool's threads are busy only while it has a job.
        self.pool_threads.update(set(threading.enumerate()) - before)
        self._earlier_threads.update(self.pool_threads)
        return job

    def create_future(self) -> asyncio.Future[Any]:
        future = super().create_future()
        # Every job in a pool is awaited through `wrap_future`, which tells the loop nothing else.
        if sys._getframe(1).f_code is asyncio.wrap_future.__code__:
            self._jobs.add(future)
            future.add_done_callback(self._jobs.discard)
        return future

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if "handle" in context and "exception" in context and self._skips_time:
            self._failures.append((self.place, context["exception"]))
        else:
            super().default_exception_handler(context)

    def next_event(self, place: object) -> None:
        self.place = place
        self._in_a_row.clear()

    async def settle(
        self, timers_up_to_s: float = BRIEF_TIMER_S, *, finish_within_s: float | None = None
    ) -> bool:
        """Run until only a later event could give the loop work. Says whether there was any.

        With `finish_within_s`, every task but those in `background` must end, or this raises
        `TimeoutError`. Without it, a task that outlasts `PATIENCE_S` joins `background`.
        """
        deadline = self.real_time() + (finish_within_s or PATIENCE_S)
        self._settling, worked = asyncio.current_task(), False
        try:
            while True:
                await self._run_what_is_ready()
                must_finish = self.unfinished() if finish_within_s else set()
                busy = self._busy_outside()
                # A thread may have answered and ended since the last turn.
                if not busy and _has_ready_callbacks(self) and self._turn_limit == TURNS_IN_A_ROW:
                    continue
                timer = None if busy else self._next_timer(timers_up_to_s)
                if not (busy or timer or must_finish):
                    return worked
                if self.real_time() > deadline:
                    if finish_within_s:
                        raise TimeoutError
                    self.background.update(self.unfinished())
                    self._jobs.clear()
                    return worked
                worked = True
                if timer:
                    self._skipped_s += max(0.0, timer.when() - self.time())
                    await asyncio.sleep(0)
                else:
                    await asyncio.wait(busy or must_finish, timeout=POLL_S)
        finally:
            self._settling = None

    def is_idle(self) -> bool:
        """Whether `settle` would find nothing to do, as is usual and quick to tell."""
        return not (self._timers or self._busy_outside() or _has_ready_callbacks(self))

    def has_callback_due(self) -> bool:
        return _has_ready_callbacks(self)

    def is_endless(self) -> bool:
        """Whether a task never waits for anything, so that a callback is always due."""
        return self._turn_limit == TURNS_ONCE_ENDLESS

    def has_timer_due(self) -> bool:
        return self._next_timer(LONGEST_TIMER_S) is not None

    def unfinished(self) -> set[Task]:
        return asyncio.all_tasks(self) - self.background - {asyncio.current_task(self)}

    def cancel_unfinished(self) -> list[str]:
        """Cancel each task that `settle` waits for, and name them."""
        return sorted({name_of_task(task) for task in self.unfinished() if task.cancel()})

    def still_waiting(self, but: Task | None) -> set[str]:
        """The names of the tasks that have not ended, and of the timers that were too far off."""
        distant = {timer.name for handle, timer in self._distant_timers.items() if not handle.cancelled()}
        return distant.union(map(name_of_task, asyncio.all_tasks(self) - {but}))

    def unhandled_failures(self) -> Iterator[tuple[Any, BaseException]]:
        """The place and exception of each callback that raised, and each such task that nothing awaited."""
        for place, failed in self._failures:
            if isinstance(failed, BaseException):
                yield place, failed
            elif _failed_unnoticed(failed) and (error := failed.exception()):
                yield place, error

    def _keep_if_failed(self, task: Task) -> None:
        self.background.discard(task)
        del self._origins[task]
        if _failed_unnoticed(task):
            self._failures.append((self.place, task))

    async def _run_what_is_ready(self) -> None:
        for _ in range(self._turn_limit):
            await asyncio.sleep(0)
            if not _has_ready_callbacks(self):
                return
        self._turn_limit = TURNS_ONCE_ENDLESS

    def _busy_outside(self) -> set[asyncio.Future[Any]]:
        """What may be waiting for a thread or a socket, which only real time can answer."""
        if len(self._sockets.get_map()) == self._own_sockets and self._earlier_threads.issuperset(
            threading.enumerate()
        ):
            return set(self._jobs)
        return self._jobs.union(task for task in self.unfinished() if not _waits_within_the_loop(task))

    def _next_timer(self, longest_s: float) -> asyncio.TimerHandle | None:
        due = []
        for handle, timer in list(self._timers.items()):
            if handle.cancelled():
                del self._timers[handle]
            elif timer.delay_s <= longest_s and self._may_fire_again(timer.origin):
                due.append(handle)
        return min(due, default=None)

    def _may_fire_again(self, origin: object) -> bool:
        if origin is not None and self._in_a_row[origin] >= TIMERS_IN_A_ROW:
            self._periodic.add(origin)
        return origin not in self._periodic or self._in_a_row[origin] < TIMERS_ONCE_PERIODIC


def name_of_task(work: Any) -> str:
    """The name of a task's function, or of a callback."""
    if isinstance(work, asyncio.Task):
        work = work.get_coro()
    while isinstance(work, partial):
        work = work.func
    return str(getattr(work, "__qualname__", type(work).__qualname__))


def _waits_within_the_loop(task: Task) -> bool:
    """Whether the task sleeps, or waits for a queue's next item."""
    waiting: Any = task.get_coro()
    while hasattr(getattr(waiting, "cr_await", None), "cr_await"):
        waiting = waiting.cr_await
    return getattr(waiting, "cr_code", None) in (asyncio.sleep.__code__, asyncio.Queue.get.__code__)


# asyncio has no public way to ask either of these.


def _has_ready_callbacks(loop: Any) -> bool:
    return bool(loop._ready)


def _failed_unnoticed(task: Any) -> bool:
    return bool(task._log_traceback)
