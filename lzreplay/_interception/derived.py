"""A clock and chance that derive from the event being handled, for subjects that make events of their own."""

import random
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import FrameType
from typing import Any

from lzreplay._interception.chance import intercept_chance
from lzreplay._interception.clock import intercept_wall_clock, wall_clock
from lzreplay.errors import ReplayUsageError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class DerivedInputs:
    """Until `stack` closes, this thread's clock and chance follow from the last `move_to`.

    `purpose(frame)` names what a call is for if it makes a stamp or an id, and is otherwise None. Each
    purpose has a generator of its own, so that one more draw for another leaves its ids alone. With
    `only_stamps`, calls with no purpose get what they would have got, so that `prove` can vary them.
    """

    def __init__(
        self, stack: ExitStack, purpose: Callable[[FrameType | None], str | None], *, only_stamps: bool
    ) -> None:
        self._purpose, self._only_stamps, self._thread = purpose, only_stamps, threading.get_ident()
        self._seed: str | None = None
        self._underlying_ns = wall_clock()
        try:
            self._set_back = intercept_wall_clock(stack, self._wall_ns, bare="pytest" not in sys.modules)
        except RuntimeError as error:
            raise ReplayUsageError(f"this subject needs a clock that follows its events: {error}") from None
        intercept_chance(stack, self)

    def move_to(self, seed: str, now: datetime | None = None) -> None:
        """The clock stands still at `now`, which is taken as UTC if it has no zone. The default is 1970."""
        self._seed, self._now = seed, _EPOCH if now is None else now.replace(tzinfo=now.tzinfo or UTC)
        self._generators: dict[str | None, random.Random] = {}
        self._readings_us: set[int] = set()
        self._set_back()

    def rest(self) -> None:
        """Let every call through until the next `move_to`."""
        self._seed = None

    def restamped(self, stamp: datetime) -> datetime:
        """The event's time in place of a stamp that was read from the clock, by whatever route."""
        in_zones = [stamp] if stamp.tzinfo else [stamp.replace(tzinfo=UTC), stamp.astimezone()]
        # A reading that went through a float may be a microsecond out.
        near = {(one - _EPOCH) // _MICROSECOND + error for one in in_zones for error in (-1, 0, 1)}
        if near.isdisjoint(self._readings_us):
            return stamp
        return self._now.astimezone(stamp.tzinfo or UTC).replace(tzinfo=stamp.tzinfo)

    def entropy(self, frame: FrameType | None) -> random.Random | None:
        if not self._applies():
            return None
        if (purpose := self._purpose(frame)) is None and self._only_stamps:
            return None
        if purpose not in self._generators:
            self._generators[purpose] = random.Random(ascii((self._seed, purpose)))
        return self._generators[purpose]

    def draw(
        self, name: str, frame: FrameType | None, real: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        generator = self.entropy(frame)
        return (getattr(generator, name) if generator else real)(*args, **kwargs)

    def _applies(self) -> bool:
        return self._seed is not None and threading.get_ident() == self._thread

    def _wall_ns(self, frame: FrameType | None) -> int | None:
        if not self._applies():
            return self._underlying_ns(frame) if self._underlying_ns else None
        if self._only_stamps and self._underlying_ns and self._purpose(frame) is None:
            now_ns = self._underlying_ns(frame)
        else:
            now_ns = (self._now - _EPOCH) // _MICROSECOND * 1000
        if now_ns is not None:
            self._readings_us.add(now_ns // 1000)
        return now_ns
