"""The simulated loop's futures, tasks and connections.

Hashed by address, sets of them would come out in another order each run.
"""

import asyncio
import sys
from contextlib import ExitStack
from typing import Any

from lzreplay.sim.refusals import simulated_loop
from lzreplay.sim.stand_in_class import stand_in_class

# Their names in asyncio lead to our replacements while a simulation runs.
REAL_TASK, _all_tasks = asyncio.Task, asyncio.all_tasks
_GatheringFuture: Any = vars(asyncio.tasks)["_GatheringFuture"]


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

    def exception(self) -> BaseException | None:
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        self.seen |= self.done() and not caller.startswith(("asyncio.", "anyio."))
        return super().exception()


class _OrderedGathering(_Watched, _GatheringFuture):  # type: ignore[misc]
    def __init__(self, children: list[asyncio.Future[Any]], *, loop: Any) -> None:
        super().__init__(children, loop=loop)
        loop.errors.note_gathering(self, children)


WATCHED_TYPES = (OrderedTask, OrderedFuture, _OrderedGathering, REAL_TASK)


def _new_gathering(children: list[asyncio.Future[Any]], *, loop: Any) -> Any:
    # A real loop in another thread may call `gather` while a simulation runs.
    return (_OrderedGathering if loop is simulated_loop() else _GatheringFuture)(children, loop=loop)


def _new_task(coro: Any, *, loop: Any = None, **options: Any) -> Any:
    simulated: Any = simulated_loop()
    if simulated is None or loop not in (None, simulated):
        return REAL_TASK(coro, loop=loop, **options)
    return simulated.create_task(coro, **options)


def _tasks_of_this_process(loop: Any = None) -> set[asyncio.Task[Any]]:
    """The real `all_tasks` fills its set in an order that depends on addresses, and knows no processes."""
    simulated: Any = simulated_loop()
    return set(simulated.visible_tasks()) if simulated and loop in (None, simulated) else _all_tasks(loop)


def hash_connections_in_order(stack: ExitStack) -> None:
    """Servers keep these in sets of every kind. Each belongs to one loop, so none is older than the run."""
    for kind in (asyncio.BaseProtocol, asyncio.BaseTransport, asyncio.StreamReader, asyncio.StreamWriter):
        stack.callback(delattr, kind, "__hash__")
        kind.__hash__ = _connection_hash  # type: ignore[method-assign,assignment]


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


# Pairs of a thing of asyncio's and what takes its place.
REPLACEMENTS: list[tuple[object, object]] = [
    (REAL_TASK, stand_in_class(REAL_TASK, OrderedTask, _new_task)),
    (_GatheringFuture, stand_in_class(_GatheringFuture, _OrderedGathering, _new_gathering)),
    (_all_tasks, _tasks_of_this_process),
]
