"""The errors that reach the event loop, and those that end a task which nobody awaits."""

import asyncio
import contextvars
import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from lzreplay._base.user_code import is_user_file
from lzreplay.sim._scheduling.internals import (
    context_of,
    error_of,
    has_unretrieved_error,
)
from lzreplay.sim._scheduling.process import PROCESS, Process, ProcessCrashed

Handler = Callable[[Any, dict[str, Any]], object]


class ReportedToTheLoop(Exception):
    """What was given to `call_exception_handler` with a message and no exception."""


class Unseen(NamedTuple):
    """An error that nobody has taken. `held` says that a task group or a `gather` was to hand it over.

    It is `excused` if correct code could not have taken it yet: a crash came in the instant in which it
    was raised, or it is held and is the kind of error that faults provoke.
    """

    error: BaseException
    held: bool
    excused: bool


class LoopErrors:
    """`first` is the first error that nothing handled, which ends the run."""

    def __init__(self) -> None:
        self.first: BaseException | None = None
        # Each process would have a loop of its own, and so a handler of its own.
        self.handlers: dict[Process | None, Handler | None] = {}
        self._raised: WeakKeyDictionary[asyncio.Future[Any], Process | None] = WeakKeyDictionary()
        # A future reports its error as it is dropped. These have no handler to report to.
        self._kept: list[asyncio.Future[Any]] = []
        self._had_waiters: WeakKeyDictionary[asyncio.Future[Any], None] = WeakKeyDictionary()
        self._cut_off: set[asyncio.Future[Any]] = set()
        self._held: dict[asyncio.Future[Any], Callable[[], bool]] = {}
        self._insisted: list[asyncio.Future[Any]] = []
        self._gatherings: dict[asyncio.Future[Any], list[asyncio.Future[Any]]] = {}
        # Failed futures whose waiters have been woken since the loop was last idle.
        self.on_their_way: list[asyncio.Future[Any]] = []

    def fail(self, error: BaseException) -> None:
        if self.first is None and not isinstance(error, ProcessCrashed):
            self.first = error

    def report(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Give an error to the handler of the process that it comes from, or else to the scenario's."""
        handle = context.get("handle")
        variables = contextvars.copy_context() if handle is None else context_of(handle).copy()
        # A future may be dropped by any code, so it names its own process.
        process = getattr(context.get("future"), "_lzreplay_owner", variables.get(PROCESS))
        if process and not process.alive:
            return
        handler = self._handler_of(process)
        if handler is None:
            self.report_unhandled(context)
            return
        try:
            variables.run(PROCESS.set, process)
            variables.run(handler, loop, context)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.fail(error)

    def _handler_of(self, process: Process | None) -> Handler | None:
        return self.handlers.get(process) or self.handlers.get(None)

    def report_unhandled(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if not isinstance(error, BaseException):
            error = ReportedToTheLoop(context.get("message", "an error was reported to the event loop"))
        self.fail(error if error.__traceback__ else error.with_traceback(_users_line()))

    def note_raised(self, future: asyncio.Future[Any]) -> None:
        """`future` has been given an error, and answers for it in place of the task that raised it."""
        self._insisted = [each for each in self._insisted if error_of(each) is not error_of(future)]
        self._held = {
            task: holds for task, holds in self._held.items() if error_of(task) is not error_of(future)
        }
        self.note_ended(future, PROCESS.get())

    def note_ended(self, future: asyncio.Future[Any], owner: Process | None) -> None:
        if not has_unretrieved_error(future):
            return
        living = owner is None or owner.alive
        if living:
            self._raised[future] = owner
            future._lzreplay_owner = owner  # type: ignore[attr-defined]
        if not (living and self._handler_of(owner)):
            self._kept.append(future)

    def note_gathering(self, gathering: asyncio.Future[Any], children: list[asyncio.Future[Any]]) -> None:
        if len(self._gatherings) % 1024 == 1023:
            self._gatherings = {each: held for each, held in self._gatherings.items() if not each.done()}
        self._gatherings[gathering] = children

    def note_waiter(self, failed: asyncio.Future[Any]) -> None:
        self.on_their_way.append(failed)
        self._had_waiters[failed] = None

    def note_late_cancellation(self, future: asyncio.Future[Any]) -> None:
        """Clean-up cancels a task that it takes to be running, then gathers it and drops what comes back."""
        if has_unretrieved_error(future) and future not in self._had_waiters:
            self.insist_on(future)

    def insist_on(self, future: Any) -> None:
        """Count its error unless it comes to be `seen`, whatever else has taken it."""
        self._insisted.append(future)

    def note_held(self, task: asyncio.Future[Any], still_held: Callable[[], bool]) -> None:
        if len(self._held) % 64 == 63:
            self._held = {each: holds for each, holds in self._held.items() if holds()}
        self._held[task] = still_held

    def note_held_by_body(self, error: Exception, awaited: asyncio.Future[Any]) -> None:
        """The body of a task group has no future of its own, so make one to stand for it."""
        owner = PROCESS.get()
        if (owner and not owner.alive) or isinstance(error, StopIteration):
            return
        body = asyncio.Future[None](loop=awaited.get_loop())
        body.set_exception(error)
        body.exception()
        self._raised[body] = owner
        self.note_waiter(body)
        self.note_held(body, lambda: not awaited.done())

    def note_crash(self, process: Process) -> None:
        """Errors outlive their process. Nobody means to handle a failed assertion, even one just raised."""
        self._kept.extend(future for future, owner in self._raised.items() if owner is process)
        for future in self.on_their_way:
            if self._raised.get(future) is process:
                if isinstance(error_of(future), AssertionError):
                    self.insist_on(future)
                else:
                    self._cut_off.add(future)

    def unseen(self, just_ended: Iterable[asyncio.Future[Any]]) -> Iterator[Unseen]:
        """The exceptions that ended a task or a future, and that nobody has taken."""
        insisted = [future for future in self._insisted if not getattr(future, "seen", True)]
        failed = [future for future in (*self._raised, *just_ended) if has_unretrieved_error(future)]
        held = [task for task, holds in self._held.items() if holds() and not getattr(task, "seen", False)]
        if not (insisted or failed or held):
            return
        # With `return_exceptions`, `gather` takes its children's errors only once they have all ended.
        holding = {
            child for each, children in self._gatherings.items() if not each.done() for child in children
        }
        holding.update(held)
        for future in dict.fromkeys((*insisted, *failed, *held)):
            if (error := error_of(future)) is not None and not isinstance(error, ProcessCrashed):
                is_held = future in holding
                expected = is_held and future not in self.on_their_way and _is_failed_io(error)
                yield Unseen(error, is_held, excused=expected or future in self._cut_off)


def _is_failed_io(error: BaseException) -> bool:
    """Whether it is an OSError, as timeouts and lost connections are, or was raised `from` one."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_failed_io, error.exceptions))
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    return any(isinstance(each, OSError) for each in causes)


def _users_line() -> TracebackType | None:
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") == "lzreplay.sim._runs.execution":
            break
        if is_user_file(frame.f_code.co_filename):
            return TracebackType(None, frame, frame.f_lasti, line)
    return None
