"""Follow the user's code line by line through a few events, to see where two runs part."""

import random
import socket
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from io import IOBase
from types import FrameType
from typing import Any

from lzreplay._base.user_code import is_user_frame
from lzreplay._proof.peeking import SMALL_OBJECTS, attributes_of, size_of
from lzreplay._proof.reads import caller_at, location_of
from lzreplay._proof.watching.writes import Allowance, PlaceWatch, TraceStep, ValuePlace, digest_of

# How many objects of the attributes and variables are digested in one event. They serve only for guesses
# and to choose among reads. It is a count and not a time, so that every machine names the same line.
_OBJECTS_FOR_AN_EVENT = 20_000
_OBJECTS_FOR_A_LINE = 60
# Once a trial has followed this many lines, it follows no further finding. Those it began are finished.
_LINES_FOR_A_TRIAL = 300_000
_PLAIN = (str, bytes, int, float, Decimal, date, list, tuple, dict)
_WAITING = (threading.Thread.join.__code__, threading.Event.wait.__code__, threading.Condition.wait.__code__)
_CALLS = {
    "timezone": "fromtimestamp astimezone timestamp localtime mktime ctime now today strftime",
    "filesystem": "open stat lstat access listdir scandir getcwd",
    "network": "getaddrinfo gethostbyname",
    "object_identity": "id hash",
    "process": "getpid getppid get_ident get_native_id gethostname uname cpu_count getrusage times waitpid",
    "clock": "monotonic monotonic_ns perf_counter perf_counter_ns process_time clock_gettime",
    "random": "urandom getrandom",
}
_THREADS = (
    "threading",
    "concurrent.futures.thread",
    "_threading_local",
    "asyncio.base_events",
    "asyncio.events",
)
_CAUSE_OF_CALL = {name: cause for cause, names in _CALLS.items() for name in names.split()}


@dataclass(frozen=True)
class Focus:
    """Events to trace, for the writes to one `place` or, with none, for all their values and reads."""

    seqs: range
    place: ValuePlace | None = None


class LineFollower:
    """Calls `after_line(location, frame, returned)` when a line of the user's has run on this thread.

    `waited` then says whether the line waited for another thread, which may have done the work.
    """

    def __init__(self, after_line: Callable[[str | None, FrameType, object], None]) -> None:
        self._after_line = after_line
        self._location: str | None = None
        self.waited = False
        self._previous = sys.gettrace()
        sys.settrace(self._trace)

    def stop(self) -> None:
        sys.settrace(self._previous)

    def _trace(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "call" and not is_user_frame(frame):
            self.waited |= frame.f_code in _WAITING
            return None
        self._after_line(self._location, frame, argument if event == "return" else None)
        self.waited = False
        # A coroutine that is resumed goes on in the middle of a line.
        if event in ("line", "call"):
            self._location = location_of(frame)
        elif event == "return":
            outer = caller_at(frame.f_back).frame
            self._location = location_of(outer) if outer else None
        return self._trace


class Tracer:
    """Gathers `steps` by stream, in order of seq."""

    def __init__(self, wanted: Mapping[str, Collection[Focus]]) -> None:
        self._allowance = Allowance()
        # By stream and seq, or by stream alone where a focus spans several events.
        self._foci: dict[tuple[str, int | None], list[Focus]] = defaultdict(list)
        for stream, foci in wanted.items():
            for one in foci:
                self._foci[stream, one.seqs.start if one.seqs.stop == one.seqs.start + 1 else None].append(
                    one
                )
        self._holders: dict[str, object] = {}
        self._lines_left = _LINES_FOR_A_TRIAL
        self._begun: set[tuple[str, range]] = set()
        self._open: dict[int, tuple[str, _EventTrace | None]] = {}
        self.steps: dict[str, list[TraceStep]] = {stream: [] for stream in wanted}

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        if stream not in self.steps:
            return
        foci = [focus for focus in self._foci.get((stream, None), ()) if seq in focus.seqs]
        foci += self._foci.get((stream, seq), ())
        if self._lines_left > 0:
            self._begun.update((stream, focus.seqs) for focus in foci)
        foci = [focus for focus in foci if (stream, focus.seqs) in self._begun]
        holder, steps, trace = self._holders.get(stream), self.steps[stream], None
        if foci:
            places = [focus.place for focus in foci if focus.place]
            watches = [PlaceWatch(one, seq, holder, steps, self._allowance) for one in places]
            trace = _EventTrace(seq, holder, steps, watches, everything=len(places) < len(foci))
        self._open[threading.get_ident()] = stream, trace

    def leave(self, holder: object) -> None:
        if opened := self._open.pop(threading.get_ident(), None):
            self._holders[opened[0]] = holder
            if opened[1]:
                opened[1].stop(holder)
                self._lines_left -= opened[1].lines


class _EventTrace:
    def __init__(
        self,
        seq: int,
        holder: object,
        steps: list[TraceStep],
        watches: Collection[PlaceWatch],
        *,
        everything: bool,
    ) -> None:
        self._seq, self._holder, self._steps, self._watches = seq, holder, steps, watches
        self._digests: dict[tuple[str, str], str | None] = {}
        self._seen: set[tuple[object, ...]] = set()
        self._everything, self._objects_left = everything, _OBJECTS_FOR_AN_EVENT
        self.lines = 0
        self._observe = getattr(getattr(type(holder), "observe", None), "__code__", None)
        self._is_observing = False
        self._profile = sys.getprofile()
        self._follower = LineFollower(self._after_line)
        if everything:
            sys.setprofile(self._on_call)

    def stop(self, holder: object) -> None:
        sys.setprofile(self._profile)
        self._follower.stop()
        for watch in self._watches:
            watch.finish(holder)

    def _after_line(self, location: str | None, frame: FrameType, returned: object) -> None:
        variables, function = {**frame.f_locals, "return": returned}, frame.f_code
        self.lines += 1
        # The event has been handled by then, and `observe` may go through the whole state.
        self._is_observing |= function is self._observe and location is None
        if not self._is_observing:
            for watch in self._watches:
                watch.after_line(None if self._follower.waited else location, variables.values())
        elif not self._everything or self._objects_left <= 0:
            self._follower.stop()
        if not self._everything:
            return
        if self._objects_left > 0:
            self._objects_left -= _OBJECTS_FOR_A_LINE
            self._note_changes(location, function.co_name, variables)
        if location is None:
            self._steps.append(TraceStep(self._seq, "call", function.co_name, location_of(frame)))
        if (line := (function.co_qualname, frame.f_lineno)) not in self._seen:
            self._seen.add(line)
            offset = (frame.f_lineno or 0) - function.co_firstlineno
            self._steps.append(
                TraceStep(self._seq, "line", function.co_qualname, location_of(frame), offset=offset)
            )

    def _note_changes(self, location: str | None, function: str, variables: Mapping[str, object]) -> None:
        if self._holder is None and function == "__init__":
            self._holder = variables.get("self")
        values = {("cell", name): value for name, value in attributes_of(self._holder).items()} | {
            ("local", f"{function}.{name}"): value
            for name, value in variables.items()
            if issubclass(type(value), _PLAIN)
        }
        for key, value in values.items():
            size = size_of(value)
            self._objects_left -= size if size <= SMALL_OBJECTS else 1
            digest = digest_of(value) if size <= SMALL_OBJECTS else _length(value)
            if digest != self._digests.get(key) and location:
                self._steps.append(TraceStep(self._seq, key[0], key[1], location, digest))
            self._digests[key] = digest

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        # An event loop's clock cannot be pinned, since the loop waits by it.
        is_loop_time = event == "call" and frame.f_code.co_qualname == "BaseEventLoop.time"
        cause = _cause_of(function) if event == "c_call" else "clock" if is_loop_time else None
        if cause:
            caller = caller_at(frame)
            # Libraries take ids for reasons of their own.
            incidental = cause == "object_identity" and caller.via != "nothing"
            # So do threads, locks and pools, which ask for their thread and count the cores.
            incidental |= cause == "process" and frame.f_globals.get("__name__") in _THREADS
            if caller.frame and caller.via != "import" and not incidental:
                step = TraceStep(self._seq, "read", cause, location_of(caller.frame))
                # A loop may make one read a million times.
                if self._steps[-1:] != [step]:
                    self._steps.append(step)


def _cause_of(function: Any) -> str | None:
    owner, name = type(getattr(function, "__self__", None)), function.__name__
    if issubclass(owner, random.Random):
        return "random"
    if issubclass(owner, socket.SocketType):
        return "network"
    if issubclass(owner, IOBase):
        # A pipe or a buffer in memory has no path.
        has_path = not isinstance(getattr(function.__self__, "name", 0), int)
        return "filesystem" if name.startswith("read") and has_path else None
    return "filesystem" if owner.__module__ == "sqlite3" else _CAUSE_OF_CALL.get(name)


def _length(value: Any) -> str:
    """What stands for the digest of a large value."""
    return f"{len(value)} members" if type(value) in (dict, list, tuple, set) else "large"
