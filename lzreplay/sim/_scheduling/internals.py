"""The standard library's private names that the simulator relies on. A test checks each assumption.

`_network/socket_loop.py` also subclasses asyncio's selector loop and its transport.
"""

import asyncio.mixins
import functools
import queue
import selectors
import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context
from operator import attrgetter
from typing import Any

from lzreplay._base.patches import set_for_now

running_loop_or_none = asyncio._get_running_loop
run_handle = vars(asyncio.Handle)["_run"]
callback_of: Callable[[asyncio.Handle], object] = attrgetter("_callback")
context_of: Callable[[asyncio.Handle], Context] = attrgetter("_context")
# Unlike `future.exception()`, it does not mark the error as retrieved.
error_of: Callable[[asyncio.Future[Any]], BaseException | None] = attrgetter("_exception")
has_unretrieved_error: Callable[[asyncio.Future[Any]], bool] = attrgetter("_log_traceback")
GatheringFuture: Any = vars(asyncio.tasks)["_GatheringFuture"]
children_of: Callable[[Any], list[asyncio.Future[Any]]] = attrgetter("_children")
# The modules of asyncio's and anyio's task groups, and the list in which each keeps its children's errors.
GROUP_ERRORS = {"asyncio.taskgroups": "_errors", "anyio._backends._asyncio": "_exceptions"}
# The base of the selectors for poll and epoll.
PollLikeSelector: Any = vars(selectors)["_PollLikeSelector"]
# The compiled one waits on a lock of its own.
PythonSimpleQueue: Any = vars(queue)["_PySimpleQueue"]
size_of: Callable[[Any], int] = attrgetter("_max_workers")
is_shut_down: Callable[[Any], bool] = attrgetter("_shutdown")


def make_running(undo: ExitStack, loop: asyncio.AbstractEventLoop) -> None:
    """Make `loop` the running loop, even inside a task of another."""
    outer_loop = running_loop_or_none()
    if outer_loop and (outer_task := asyncio.current_task()):
        asyncio._leave_task(outer_loop, outer_task)
        undo.callback(asyncio._enter_task, outer_loop, outer_task)
    undo.callback(asyncio._set_running_loop, outer_loop)
    asyncio._set_running_loop(loop)


def on_binding_to_a_loop(undo: ExitStack, listener: Callable[[Callable[[], object]], None]) -> None:
    """asyncio's locks and queues keep to the first loop that uses them. `listener` gets what frees one."""
    mixin = vars(asyncio.mixins)["_LoopBoundMixin"]
    real_get_loop = mixin._get_loop

    def get_loop(primitive: Any) -> Any:
        if primitive._loop is None:
            listener(lambda: vars(primitive).pop("_loop", None))
        return real_get_loop(primitive)

    set_for_now(undo, mixin, "_get_loop", get_loop)


def initializer_of(executor: Any) -> Callable[[], object] | None:
    # Python 3.14 keeps it in a context for each worker.
    if hasattr(executor, "_create_worker_context"):
        return executor._create_worker_context().initialize  # type: ignore[no-any-return]
    return functools.partial(executor._initializer, *executor._initargs) if executor._initializer else None


def build_waits_on(undo: ExitStack, lock: type, clock: Callable[[Callable[[], float]], float]) -> None:
    """Have `threading` and `queue` wait on such a lock, and time their waits by `clock(real_clock)`."""
    set_for_now(undo, threading, "Lock", lock)
    # Conditions wait on one of these. Without `_CRLock`, an `RLock` is built on one too.
    set_for_now(undo, threading, "_allocate_lock", lock)
    set_for_now(undo, threading, "_CRLock", None)
    set_for_now(undo, queue, "SimpleQueue", PythonSimpleQueue)
    for module, name in ((threading, "_time"), (queue, "time")):
        set_for_now(undo, module, name, functools.partial(clock, vars(module)[name]))


def before_each_new_thread(undo: ExitStack, listener: Callable[[], None]) -> None:
    """For Python 3.11, which has no audit event for it."""
    start = vars(threading)["_start_new_thread"]

    def tell_and_start(*arguments: object) -> object:
        listener()
        return start(*arguments)

    set_for_now(undo, threading, "_start_new_thread", tell_and_start)
