"""One life of a simulated process, from a start to a crash. The tasks that it creates inherit it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass


class ProcessCrashed(BaseException):
    """Unwinds code whose process is dead. Nothing that it does on the way reaches the world."""


@dataclass(eq=False)
class Lifetime:
    risk_crash: Callable[[], None]
    alive: bool = True

    def survives_step(self) -> bool:
        if self.alive:
            self.risk_crash()
        return self.alive


LIFETIME: ContextVar[Lifetime | None] = ContextVar("lzreplay.sim.lifetime", default=None)


def require_alive() -> None:
    if (lifetime := LIFETIME.get()) and not lifetime.alive:
        raise ProcessCrashed


def crash_point() -> None:
    """The calling process may crash here, as it may at every `await`, send and disk operation."""
    if (lifetime := LIFETIME.get()) and not lifetime.survives_step():
        raise ProcessCrashed
