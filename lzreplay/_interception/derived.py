"""A clock and chance that derive from the event being handled, for subjects that make events of their own."""

import copy
import operator
import os
import random
import re
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from types import FrameType
from typing import Any
from uuid import UUID

from lzreplay._base.patches import set_for_now
from lzreplay._base.user_code import format_location, is_user_class, is_user_frame
from lzreplay._interception.chance import intercept_chance
from lzreplay._interception.clock import intercept_wall_clock, wall_clock
from lzreplay._interception.lineage import follow_work
from lzreplay._interception.settings import read_through
from lzreplay._interception.sqlite_clock import intercept_sqlite_clock
from lzreplay.errors import ReplayUsageError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DEEPEST_COPY = 48
_STAMP_AS_TEXT = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.\d{6})?(Z|[+-]\d\d:\d\d)?")
_NODES = 2**48
_NUMBERS_OF_AN_ID = frozenset(
    "int fields time time_low time_mid time_hi_version clock_seq clock_seq_low node".split()  # noqa: SIM905
)
_BY_NUMBER = {vars(UUID)[f"__{name}__"].__code__ for name in ("int", "lt", "le", "gt", "ge")}


@dataclass
class _Moment:
    """What one thread's clock and chance follow from. `twins` has a varied id for each that it was dealt."""

    seed: str
    now: datetime
    heirs: int = 0
    generators: dict[str | None, random.Random] = field(default_factory=dict)
    twins: dict[int, UUID | None] = field(default_factory=dict)


class _Local(threading.local):
    moment: _Moment | None = None
    is_ours = False


class DerivedInputs:
    """Until `stack` closes, the clock and chance follow from the last `move_to`.

    That holds in this thread and in the work that it hands to others. `purpose(frame)` names what a call
    is for if it makes an id, and is otherwise None. Each purpose has a generator of its own, so that one
    more draw for another leaves its ids alone.

    `varied` is for `prove`. Calls with no purpose then get what they would have got, and
    `restamped` puts stamps right. An id is as ever, but gives another number when it is taken apart.
    """

    read_through = staticmethod(read_through)

    def __init__(
        self, stack: ExitStack, purpose: Callable[[FrameType | None], str | None], *, varied: bool
    ) -> None:
        self._purpose, self._varied, self._local = purpose, varied, _Local()
        self._local.is_ours, self._is_open = True, True
        stack.callback(setattr, self, "_is_open", False)
        self._underlying_ns = wall_clock()
        self._time_of_reading: dict[int, datetime] = {}
        self._stamps: dict[datetime, datetime] = {}
        # The `file:line` of each place where the user's code took a new id as text or bytes.
        self.ids_spelt_at: set[str] = set()
        try:
            self._set_back = intercept_wall_clock(stack, self.wall_ns, bare="pytest" not in sys.modules)
        except RuntimeError as error:
            raise ReplayUsageError(f"this subject needs a clock that follows its events: {error}") from None
        intercept_sqlite_clock(stack, self.wall_ns)
        intercept_chance(stack, self)
        follow_work(stack, self._inherit)
        if varied:
            self._vary_numbers_of_ids(stack)

    def is_our_thread(self) -> bool:
        return self._local.is_ours

    def move_to(self, seed: str, now: datetime | None = None) -> datetime:
        """The clock stands still at `now`, which is taken as UTC if it has no zone. The default is 1970."""
        now = _EPOCH if now is None else now.replace(tzinfo=now.tzinfo or UTC)
        self._local.moment = _Moment(seed, now)
        if not self._varied:
            self._time_of_reading.clear()
        self._set_back()
        return now

    def rest(self) -> None:
        """Let this thread's calls through until the next `move_to`."""
        self._local.moment = None

    def restamped(self, stamp: datetime) -> datetime:
        """The event's time in place of a stamp that was read from the clock, by whatever route."""
        for zoned in [stamp] if stamp.tzinfo else [stamp.replace(tzinfo=UTC), stamp.astimezone()]:
            # A reading that went through a float may be a microsecond out.
            for error in (0, -1, 1):
                if now := self._time_of_reading.get((zoned - _EPOCH) // _MICROSECOND + error):
                    derived = now.astimezone(stamp.tzinfo or UTC).replace(tzinfo=stamp.tzinfo)
                    if self._varied and derived != stamp:
                        self._stamps[stamp] = derived
                    return derived
        return stamp

    def with_stamps_put_right(self, value: Any) -> Any:
        """`value` itself, unless it holds a copy of a stamp that was `restamped`."""
        return _replaced(value, self._stamps, {}, _DEEPEST_COPY) if self._stamps else value

    def entropy(self, frame: FrameType | None) -> random.Random | None:
        if not (moment := self._moment()):
            return None
        if (purpose := self._purpose(frame)) is None and self._varied:
            return None
        if purpose not in moment.generators:
            moment.generators[purpose] = _Generator(ascii((moment.seed, purpose)))
            vars(moment.generators[purpose])["dealt"] = moment.twins
        return moment.generators[purpose]

    def draw(
        self, name: str, frame: FrameType | None, real: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        generator = self.entropy(frame)
        return (getattr(generator, name) if generator else real)(*args, **kwargs)

    def wall_ns(self, frame: FrameType | None) -> int | None:
        moment, underlying = self._moment(), self._underlying_ns
        if not moment:
            return underlying(frame) if underlying else None
        derived_ns = (moment.now - _EPOCH) // _MICROSECOND * 1000
        is_varied = self._varied and self._purpose(frame) is None
        now_ns = underlying(frame) if is_varied and underlying else derived_ns
        if now_ns is not None:
            self._time_of_reading[now_ns // 1000] = moment.now
        return now_ns

    def _moment(self) -> _Moment | None:
        return self._local.moment if self._is_open else None

    def _inherit(self) -> Callable[[], None] | None:
        if not (moment := self._moment()):
            return None
        moment.heirs += 1
        heirs = _Moment(f"{moment.seed} {moment.heirs}", moment.now)
        return lambda: vars(self._local).update(moment=heirs, is_ours=True)

    def _vary_numbers_of_ids(self, stack: ExitStack) -> None:
        def part(id: UUID, name: str, frame: FrameType) -> Any:
            if frame.f_code in _BY_NUMBER and frame.f_back:
                frame = frame.f_back
            moment, node = self._moment(), object.__getattribute__(id, "int") % _NODES
            if moment and node in moment.twins and is_user_frame(frame) and self._purpose(frame) is None:
                if name in _NUMBERS_OF_AN_ID:
                    id = moment.twins[node] = moment.twins[node] or UUID(bytes=os.urandom(16), version=4)
                else:
                    self.ids_spelt_at.add(format_location(frame.f_code.co_filename, frame.f_lineno))
            return object.__getattribute__(id, name)

        def get(id: UUID, name: str) -> Any:
            is_part = name in _NUMBERS_OF_AN_ID or name in ("hex", "bytes")
            return part(id, name, sys._getframe(1)) if is_part else object.__getattribute__(id, name)

        def as_text(id: UUID) -> str:
            part(id, "hex", sys._getframe(1))
            return text(id)

        text = UUID.__str__
        set_for_now(stack, UUID, "__getattribute__", get)
        set_for_now(stack, UUID, "__str__", as_text)


def _replaced(value: Any, stamps: dict[datetime, datetime], seen: dict[int, Any], depth: int) -> Any:
    """Nothing is changed in place. `seen` has each value so far and what it became, by id."""
    if isinstance(value, datetime):
        return stamps.get(value, value)
    if type(value) is str:
        return _STAMP_AS_TEXT.sub(partial(_respelt, stamps), value) if ":" in value else value
    if id(value) in seen or not depth:
        return seen.get(id(value), [value])[-1]
    seen[id(value)] = [new := value]
    within = partial(_replaced, stamps=stamps, seen=seen, depth=depth - 1)
    if type(value) in (list, tuple, set, frozenset):
        members = list(map(within, value))
        new = value if all(map(operator.is_, members, value)) else type(value)(members)
    elif isinstance(value, dict):
        if (items := within(old := list(value.items()))) is not old:
            (new := copy.copy(value)).clear()
            for key, member in items:
                new[key] = member
    elif is_user_class(type(value)) and type(own := getattr(value, "__dict__", None)) is dict:  # noqa: SIM102
        if (attributes := within(own)) is not own:
            vars(new := copy.copy(value)).update(attributes)
    seen[id(value)].append(new)
    return new


def _respelt(stamps: dict[datetime, datetime], found: re.Match[str]) -> str:
    """Only text that parses back to the very stamp is a copy of it."""
    with suppress(ValueError, KeyError):
        stamp = datetime.fromisoformat(found[0])
        right = stamps[stamp].astimezone(stamp.tzinfo) if stamp.tzinfo else stamps[stamp]
        text = right.isoformat(found[1])
        return text.replace("+00:00", "Z") if found[2] == "Z" else text
    return found[0]


class _Generator(random.Random):
    """Keeps the last six bytes of each draw, by which an id that was made of it is known."""

    dealt: dict[int, UUID | None]

    def randbytes(self, n: int) -> bytes:
        drawn = super().randbytes(n)
        self.dealt[int.from_bytes(drawn) % _NODES] = None
        return drawn
