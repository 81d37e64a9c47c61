"""A simulated process, which the tasks that it creates inherit, and what it does on each signal."""

import asyncio
import contextvars
import signal
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from lzreplay._workers.time_limit import Overdue
from lzreplay.errors import ReplayUsageError

_IGNORED = ("SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH", "SIGPIPE", "SIGXFSZ")
_STOPPING = ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU")
_UNCATCHABLE = ("SIGKILL", "SIGSTOP")


@dataclass(eq=False)
class Process:
    """One life, from a start to a crash. The scenario is one too, with no `main` and no `exit`.

    `handlers` are those of `signal.signal`, and `callbacks` those of `loop.add_signal_handler`.
    """

    risk_crash: Callable[[], None]
    node: str
    alive: bool = True
    exit: Callable[[], None] | None = None
    main: asyncio.Task[None] | None = None
    context: contextvars.Context = field(default_factory=contextvars.Context)
    handlers: dict[int, Any] = field(default_factory=dict)
    callbacks: dict[int, Callable[[], object]] = field(default_factory=dict)
    signalled: bool = False

    def survives_step(self) -> bool:
        if self.alive:
            self.risk_crash()
        return self.alive

    def handler_of(self, number: int) -> Any:
        default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
        return self.handlers.get(number, default)

    def set_handler(self, number: int, handler: Any) -> Any:
        if as_signal(number).name in _UNCATCHABLE:
            raise OSError(22, "Invalid argument")
        if not callable(handler) and handler not in (signal.SIG_DFL, signal.SIG_IGN):
            raise TypeError("signal handler must be signal.SIG_IGN, signal.SIG_DFL, or a callable object")
        previous, self.handlers[number] = self.handler_of(number), handler
        return previous

    def take_signal(self, number: int) -> None:
        """Do what Linux, Python and `asyncio.run` would do between them."""
        name, handler = as_signal(number).name, self.handler_of(number)
        if handler == signal.SIG_IGN or (handler == signal.SIG_DFL and name in _IGNORED):
            return
        self.signalled = True
        if handler != signal.SIG_DFL and handler is not signal.default_int_handler:
            self.run_handler(handler, int(number), None)
            if callback := self.callbacks.get(number):
                callback()
        elif name in _STOPPING:
            raise ReplayUsageError(f"{name} would pause a process, which is not simulated: use a partition")
        elif self.exit is None:
            raise ReplayUsageError(
                f"{name} has no handler, and would end the scenario itself: run that code with world.spawn"
            )
        elif handler == signal.SIG_DFL:
            self.exit()
        else:
            self._interrupt()

    def run_handler(self, handler: Callable[..., object], *arguments: object) -> None:
        try:
            handler(*arguments)
        except (SystemExit, KeyboardInterrupt) as error:
            if self.exit is None or isinstance(error, Overdue):
                raise
            self._interrupt()

    def _interrupt(self) -> None:
        assert self.main is not None and self.exit is not None
        if not self.main.cancel():
            self.exit()


def as_signal(number: int) -> signal.Signals:
    if not isinstance(number, int):
        raise TypeError(f"a signal is a number, such as signal.SIGTERM, not {number!r}")
    return signal.Signals(number)


class ProcessCrashed(BaseException):
    """Unwinds code whose process is dead. Nothing that it does on the way reaches the world."""


PROCESS: ContextVar["Process | None"] = ContextVar("lzreplay.sim._scheduling.process", default=None)


def require_alive() -> None:
    if (process := PROCESS.get()) and not process.alive:
        raise ProcessCrashed


def crash_point() -> None:
    """The calling process may crash here, as it may at every `await`, send and disk operation."""
    if (process := PROCESS.get()) and not process.survives_step():
        raise ProcessCrashed
