"""Send the standard library's time and chance to the run that asks, and order the sets of async code.

The patches belong to the whole process, and change nothing for code that is not in a run. They go in
with the first `taken_over` block, and out with the last. A search holds one, to patch only once.
"""

import importlib._bootstrap
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from lzreplay._base.patches import set_for_now
from lzreplay._interception.chance import intercept_chance
from lzreplay._interception.clock import intercept_clock
from lzreplay._interception.sqlite_clock import intercept_sqlite_clock
from lzreplay.errors import ReplayUsageError
from lzreplay.sim._patching.async_modules import AsyncModules
from lzreplay.sim._patching.io import intercept_io
from lzreplay.sim._patching.time_and_chance import Ambient
from lzreplay.sim._scheduling.refusals import simulated_loop
from lzreplay.sim._scheduling.sets import copy_sets_in_order
from lzreplay.sim._scheduling.tasks import hash_connections_in_order
from lzreplay.sim._scheduling.timers import UPTIME_S

# These time real waits or name real files, as a step that is not async may have them do.
_REAL_CALLERS = frozenset(
    "asyncio concurrent lzreplay multiprocessing queue selectors socket subprocess tempfile threading".split()  # noqa: SIM905
)
# Of those, these make calls for the user, whose callback may be `time.sleep` itself.
_CALLERS_BACK = (
    "asyncio.events",
    "lzreplay.sim._patching.time_and_chance",
    "lzreplay.sim._scheduling.executors",
    "lzreplay.sim._scheduling.threads",
)
_GO_BETWEENS = ("random", "secrets", "uuid")


def _ambient_for(frame: FrameType | None) -> Ambient | None:
    ambient: Ambient | None = getattr(simulated_loop(), "ambient", None)
    if ambient is None:
        return None
    while frame and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    module = str(frame.f_globals.get("__name__")) if frame else ""
    return ambient if module in _CALLERS_BACK or module.partition(".")[0] not in _REAL_CALLERS else None


def _ambient_for_chance(frame: FrameType | None) -> Ambient | None:
    ambient = _ambient_for(frame)
    return None if ambient is None or ambient.imports else ambient


class _Switchboard:
    def wall_ns(self, frame: FrameType | None) -> int | None:
        return ambient.wall_ns(frame) if (ambient := _ambient_for(frame)) else None

    def timer_ns(self, frame: FrameType | None) -> int | None:
        return UPTIME_S * 10**9 + ambient.timer_ns(frame) if (ambient := _ambient_for(frame)) else None

    def sleep(self, frame: FrameType | None, real: Callable[[float], None], seconds: float) -> None:
        (ambient.sleep if (ambient := _ambient_for(frame)) else real)(seconds)

    def entropy(self, frame: FrameType | None) -> random.Random | None:
        return ambient.entropy if (ambient := _ambient_for_chance(frame)) else None

    def draw(
        self, name: str, frame: FrameType | None, real: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if ambient := _ambient_for_chance(frame):
            return ambient.draw(name, *args, **kwargs)
        return real(*args, **kwargs)


def _intercept_generators(stack: ExitStack) -> None:
    """Every method of a `random.Random` draws through `random` or `getrandbits`."""

    def drawing(real: Callable[..., Any]) -> Callable[..., Any]:
        def draw(generator: random.Random, /, *args: Any) -> Any:
            if ambient := _ambient_for_chance(sys._getframe().f_back):
                ambient.require_seeded(generator)
            return real(generator, *args)

        return draw

    def seeding(real: Callable[..., None]) -> Callable[..., None]:
        def seed(generator: random.Random, /, *args: Any, **kwargs: Any) -> None:
            real(generator, *args, **kwargs)
            if ambient := _ambient_for_chance(sys._getframe().f_back):
                given = args[0] if args else kwargs.get("a", kwargs.get("state"))
                ambient.note_seeded(generator, by_user=given is not None)

        return seed

    for wrap, names in ((drawing, ("random", "getrandbits", "getstate")), (seeding, ("seed", "setstate"))):
        for name in names:
            set_for_now(stack, random.Random, name, wrap(getattr(random.Random, name)))


def _intercept_imports(stack: ExitStack, modules: AsyncModules) -> None:
    """Libraries import parts of themselves when first used, which may be inside a run."""
    find_and_load = vars(importlib._bootstrap)["_find_and_load"]

    def load(name: str, *more: Any) -> Any:
        ambient: Ambient | None = getattr(simulated_loop(), "ambient", None)
        if ambient is None or name in sys.modules:
            return find_and_load(name, *more)
        ambient.imports += 1
        try:
            return find_and_load(name, *more)
        finally:
            ambient.imports -= 1
            if not ambient.imports:
                modules.patch_new()
                ambient.seed_numpy()

    set_for_now(stack, importlib._bootstrap, "_find_and_load", load)


class _Takeover:
    def __init__(self) -> None:
        switchboard, stack = _Switchboard(), ExitStack()
        try:
            self._set_clock_back = intercept_clock(stack, switchboard, bare=True)
        except RuntimeError as error:
            raise ReplayUsageError(f"a simulated run has its own clock, so stop freezegun: {error}") from None
        intercept_sqlite_clock(stack, switchboard.wall_ns)
        intercept_chance(stack, switchboard)
        _intercept_generators(stack)
        hash_connections_in_order(stack)
        copy_sets_in_order(stack)
        intercept_io(stack)
        self._stack, self._modules = stack, AsyncModules(stack)
        _intercept_imports(stack, self._modules)

    def undo(self) -> None:
        with self._stack:
            self._modules.patch_new()

    def prepare_for_run(self) -> None:
        self._set_clock_back()
        self._modules.patch_new()


_lock = threading.RLock()
_holders: list[_Takeover] = []


@contextmanager
def taken_over() -> Iterator[None]:
    with _lock:
        takeover = _holders[0] if _holders else _Takeover()
        _holders.append(takeover)
    try:
        with _lock:
            takeover.prepare_for_run()
        yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                takeover.undo()
