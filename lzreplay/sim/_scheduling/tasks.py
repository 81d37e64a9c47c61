"""The simulated loop's futures, tasks and connections.

Hashed by address, sets of them would come out in another order each run.
"""

import asyncio
import concurrent.futures
import queue
import sys
import traceback
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

from lzreplay._base.patches import set_for_now
from lzreplay.sim._scheduling.internals import (
    GROUP_ERRORS,
    GatheringFuture,
    PythonSimpleQueue,
    children_of,
    has_unretrieved_error,
)
from lzreplay.sim._scheduling.loop_errors import LoopErrors
from lzreplay.sim._scheduling.refusals import simulated_loop
from lzreplay.sim._scheduling.sets import stand_in_class

# Their names in asyncio lead to our replacements while a simulation runs.
REAL_TASK, _all_tasks = asyncio.Task, asyncio.all_tasks
_run_coroutine_threadsafe = asyncio.run_coroutine_threadsafe


class _Ordered:
    def __init__(self, *arguments: Any, loop: Any, **options: Any) -> None:
        self._hash: int = loop.next_hash()
        super().__init__(*arguments, loop=loop, **options)  # type: ignore[call-arg]

    def __hash__(self) -> int:
        return self._hash

    def cancel(self: Any, msg: object = None) -> bool:
        """asyncio takes the cancelling of a future that has failed for a sign that its error was seen."""
        if self.done():
            self.get_loop().errors.note_late_cancellation(self)
            return False
        return super().cancel(msg)  # type: ignore[misc,no-any-return]


class _Watched(_Ordered):
    """`gather` and `shield` take an error from its task, so only their future shows if anybody sees it."""

    def set_exception(self: Any, error: Any) -> None:
        super().set_exception(error)  # type: ignore[misc]
        if isinstance(error, Exception) and error.__traceback__:
            self.get_loop().errors.note_raised(self)


class OrderedFuture(_Watched, asyncio.Future[Any]):
    pass


class OrderedTask(_Ordered, asyncio.Task[Any]):
    """`seen` says that its outcome was awaited or asked for, and not just collected by asyncio or anyio."""

    number = 0
    seen = False

    def result(self) -> Any:
        self.seen = self.done()
        return super().result()

    def cancel(self: Any, msg: object = None) -> bool:
        """A task group whose body has raised cancels its tasks, and holds the error until they end."""
        if isinstance(error := sys.exception(), Exception) and not self.done() and _is_leaving_group(error):
            self.get_loop().errors.note_held_by_body(error, self)
        return super().cancel(msg)

    def __await__(self) -> Generator[Any, None, Any]:
        # Awaiting a task that has already ended does not call `result`.
        self.seen |= self.done()
        return super().__await__()

    def exception(self: Any) -> BaseException | None:
        frame = sys._getframe(1)
        caller = str(frame.f_globals.get("__name__"))
        self.seen |= self.done() and not caller.startswith(("asyncio.", "anyio."))
        error = super().exception()
        if error is not None and caller in GROUP_ERRORS:
            group, name = frame.f_locals.get("self"), GROUP_ERRORS[caller]
            self.get_loop().errors.note_held(self, lambda: error in (getattr(group, name, None) or ()))
        return error


def _is_leaving_group(error: Exception) -> bool:
    return any(
        frame.f_code.co_qualname == "TaskGroup.__aexit__"
        and frame.f_globals.get("__name__") in GROUP_ERRORS
        and any(value is error for value in frame.f_locals.values())
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


class _OrderedGathering(_Watched, GatheringFuture):  # type: ignore[misc]
    def __init__(self, children: list[asyncio.Future[Any]], *, loop: Any) -> None:
        super().__init__(children, loop=loop)
        loop.errors.note_gathering(self, children)

    def cancel(self, msg: object = None) -> bool:
        """A `gather` that is cancelled never hands over the errors that it has collected."""
        for child in () if self.done() else children_of(self):
            if isinstance(child, OrderedTask) and has_unretrieved_error(child):
                self.get_loop().errors.note_held(child, lambda: True)
        return super().cancel(msg)


class _ThreadsafeOutcome(concurrent.futures.Future[Any]):
    """What `run_coroutine_threadsafe` returns. It is `seen` while a thread waits for it, too."""

    errors: LoopErrors
    seen = False

    def set_exception(self, exception: BaseException | None) -> None:
        self.errors.insist_on(self)
        super().set_exception(exception)

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.seen = True
        try:
            return super().exception(timeout)
        finally:
            self.seen = self.done()


WATCHED_TYPES = (OrderedTask, OrderedFuture, _OrderedGathering, REAL_TASK)


def _new_gathering(children: list[asyncio.Future[Any]], *, loop: Any) -> Any:
    # A real loop in another thread may call `gather` while a simulation runs.
    return (_OrderedGathering if loop is simulated_loop() else GatheringFuture)(children, loop=loop)


def _new_task(coro: Any, *, loop: Any = None, **options: Any) -> Any:
    simulated: Any = simulated_loop()
    if simulated is None or loop not in (None, simulated):
        return REAL_TASK(coro, loop=loop, **options)
    return simulated.create_task(coro, **options)


def _run_watched(coro: Any, loop: Any) -> concurrent.futures.Future[Any]:
    future: Any = _run_coroutine_threadsafe(coro, loop)
    simulated: Any = simulated_loop()
    if loop is simulated:
        future.__class__, future.errors = _ThreadsafeOutcome, simulated.errors
    return future  # type: ignore[no-any-return]


def _tasks_of_this_process(loop: Any = None) -> set[asyncio.Task[Any]]:
    """The real `all_tasks` fills its set in an order that depends on addresses, and knows no processes."""
    simulated: Any = simulated_loop()
    return set(simulated.visible_tasks()) if simulated and loop in (None, simulated) else _all_tasks(loop)


def hash_connections_in_order(stack: ExitStack) -> None:
    """Servers keep these in sets of every kind. Each belongs to one loop, so none is older than the run."""
    for kind in (asyncio.BaseProtocol, asyncio.BaseTransport, asyncio.StreamReader, asyncio.StreamWriter):
        set_for_now(stack, kind, "__hash__", _connection_hash)


def _connection_hash(connection: object) -> int:
    attributes = getattr(connection, "__dict__", None)
    if attributes is None:
        return object.__hash__(connection)
    if "_lzreplay_hash" not in attributes:
        simulated: Any = simulated_loop()
        if simulated is None:
            return object.__hash__(connection)
        attributes["_lzreplay_hash"] = simulated.next_hash()
    return int(attributes["_lzreplay_hash"])


# Pairs of a thing of the standard library's and what takes its place.
REPLACEMENTS: list[tuple[object, object]] = [
    (REAL_TASK, stand_in_class(REAL_TASK, OrderedTask, _new_task)),
    (GatheringFuture, stand_in_class(GatheringFuture, _OrderedGathering, _new_gathering)),
    (_all_tasks, _tasks_of_this_process),
    (_run_coroutine_threadsafe, _run_watched),
    (queue.SimpleQueue, PythonSimpleQueue),
]
