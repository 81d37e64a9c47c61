"""The errors that reach the event loop, and those that end a task which nobody awaits."""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any

from lzreplay.loading import is_user_file
from lzreplay.sim.lifetime import LIFETIME, Lifetime, ProcessCrashed

Handler = Callable[[Any, dict[str, Any]], object]


class ReportedToTheLoop(Exception):
    """What was given to `call_exception_handler` with a message and no exception."""


class LoopErrors:
    """`first` is the first error that nothing handled, which ends the run."""

    def __init__(self) -> None:
        self.first: BaseException | None = None
        # Each process would have a loop of its own, and so a handler of its own.
        self.handlers: dict[Lifetime | None, Handler | None] = {}
        self._raised: dict[asyncio.Future[Any], Lifetime | None] = {}
        # Kept, since each would report its error as it was collected.
        self._excused: list[asyncio.Future[Any]] = []
        self._had_waiters: set[asyncio.Future[Any]] = set()
        # Tasks whose errors count unless they are `seen`, whatever else has taken them.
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
        lifetime = LIFETIME.get() if handle is None else handle._context.get(LIFETIME)
        if lifetime and not lifetime.alive:
            return
        handler = self.handlers.get(lifetime) or self.handlers.get(None)
        if handler is None:
            self.report_unhandled(context)
            return
        try:
            if handle is None:
                handler(loop, context)
            else:
                handle._context.copy().run(handler, loop, context)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.fail(error)

    def report_unhandled(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if not isinstance(error, BaseException):
            error = ReportedToTheLoop(context.get("message", "an error was reported to the event loop"))
        self.fail(error if error.__traceback__ else error.with_traceback(_users_line()))

    def note_raised(self, future: asyncio.Future[Any]) -> None:
        self.note_ended(future, LIFETIME.get())

    def note_ended(self, future: asyncio.Future[Any], owner: Lifetime | None) -> None:
        if not future._log_traceback:
            return
        if owner is None or owner.alive:
            self._raised[future] = owner
        else:
            self._excused.append(future)

    def note_gathering(self, gathering: asyncio.Future[Any], children: list[asyncio.Future[Any]]) -> None:
        if len(self._gatherings) % 1024 == 1023:
            self._gatherings = {each: held for each, held in self._gatherings.items() if not each.done()}
        self._gatherings[gathering] = children

    def note_waiter(self, failed: asyncio.Future[Any]) -> None:
        self.on_their_way.append(failed)
        self._had_waiters.add(failed)

    def note_late_cancellation(self, future: asyncio.Future[Any]) -> None:
        """Clean-up cancels a task that it takes to be running, then gathers it and drops what comes back."""
        if future._log_traceback and future not in self._had_waiters:
            self._insisted.append(future)

    def note_crash(self, lifetime: Lifetime) -> None:
        """Errors outlive their process, unless one was being delivered, and might have been handled.

        Nobody means to handle a failed assertion, so that counts even while a task group holds it.
        """
        for future, owner in self._raised.items():
            if owner is lifetime and isinstance(future._exception, AssertionError):
                self._insisted.append(future)
        for future in self.on_their_way:
            if self._raised.get(future) is lifetime:
                del self._raised[future]
                self._excused.append(future)

    def unretrieved(self, just_ended: Iterable[asyncio.Future[Any]]) -> BaseException | None:
        """The first exception that ended a task or a future, and that nobody has taken."""
        for future in self._insisted:
            if not getattr(future, "seen", True):
                return future._exception
        failed = [future for future in (*self._raised, *just_ended) if future._log_traceback]
        if not failed:
            return None
        # With `return_exceptions`, `gather` takes its children's errors only once they have all ended.
        gathered = {child for each, held in self._gatherings.items() if not each.done() for child in held}
        errors = (
            future._exception for future in failed if future not in gathered or future in self.on_their_way
        )
        return next((error for error in errors if not isinstance(error, ProcessCrashed)), None)


def _users_line() -> TracebackType | None:
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") == "lzreplay.sim.execution":
            break
        if is_user_file(frame.f_code.co_filename):
            return TracebackType(None, frame, frame.f_lasti, line)
    return None
