"""Follow the user's code line by line through a few events, to see where two runs part."""

import random
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from io import IOBase
from types import FrameType
from typing import Any

from lzreplay.encoding import attributes, canonical_digest
from lzreplay.errors import ReplayEncodingError
from lzreplay.proof.callers import UserCode, location_of

# Of our own work. Temporal takes a task that runs for two seconds to be deadlocked.
_BUDGET_FOR_AN_EVENT_S = 0.3
_PLAIN = (str, bytes, int, float, Decimal, date, list, tuple, dict)
_CALLS = {
    "timezone": "fromtimestamp astimezone timestamp localtime mktime ctime now today strftime",
    "filesystem": "open stat lstat access listdir scandir getcwd",
    "network": "getaddrinfo gethostbyname",
    "object_identity": "id hash",
    "process": "getpid getppid get_ident get_native_id gethostname uname cpu_count getrusage times waitpid",
    "clock": "monotonic monotonic_ns perf_counter perf_counter_ns process_time clock_gettime",
    "random": "urandom getrandom",
}
_CAUSE_OF_CALL = {name: cause for cause, names in _CALLS.items() for name in names.split()}


@dataclass(frozen=True, slots=True)
class Step:
    """A `call` of a handler, a `read` of the input `name`, or a new value of a `cell` or a `local`."""

    seq: int
    kind: str
    name: str
    location: str
    digest: str | None = None


class LineFollower:
    """Calls `after_line(location, frame, returned)` when a line of the user's has run on this thread."""

    def __init__(self, code: UserCode, after_line: Callable[[str | None, FrameType, object], None]) -> None:
        self._code, self._after_line = code, after_line
        self._location: str | None = None
        self._previous = sys.gettrace()
        sys.settrace(self._trace)

    def stop(self) -> None:
        sys.settrace(self._previous)

    def _trace(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "call" and not self._code.owns(frame):
            return None
        self._after_line(self._location, frame, argument if event == "return" else None)
        if event == "line":
            self._location = location_of(frame)
        elif event == "return":
            outer = self._code.caller(frame.f_back).frame
            self._location = location_of(outer) if outer else None
        return self._trace


class Tracer:
    """Gathers `steps` for the seqs in `wanted`, by stream."""

    def __init__(self, code: UserCode, wanted: Mapping[str, Collection[range]]) -> None:
        self._code, self._wanted = code, wanted
        self._holders: dict[str, object] = {}
        self._open: dict[int, tuple[str, _EventTrace | None]] = {}
        self.steps: dict[str, list[Step]] = {stream: [] for stream in wanted}

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        if stream in self._wanted:
            traced = any(seq in seqs for seqs in self._wanted[stream])
            trace = (
                _EventTrace(self._code, seq, self._holders.get(stream), self.steps[stream])
                if traced
                else None
            )
            self._open[threading.get_ident()] = stream, trace

    def leave(self, holder: object) -> None:
        if opened := self._open.pop(threading.get_ident(), None):
            self._holders[opened[0]] = holder
            if opened[1]:
                opened[1].stop()

    def restart(self) -> None:
        self._holders.clear()
        self.steps = {stream: [] for stream in self._wanted}


class _EventTrace:
    def __init__(self, code: UserCode, seq: int, holder: object, steps: list[Step]) -> None:
        self._code, self._seq, self._holder, self._steps = code, seq, holder, steps
        self._digests: dict[tuple[str, str], str | None] = {}
        self._left_s = _BUDGET_FOR_AN_EVENT_S
        self._profile = sys.getprofile()
        self._follower = LineFollower(code, self._after_line)
        sys.setprofile(self._on_call)

    def stop(self) -> None:
        sys.setprofile(self._profile)
        self._follower.stop()

    def _after_line(self, location: str | None, frame: FrameType, returned: object) -> None:
        if self._left_s > 0:
            started_at = time.thread_time()
            self._note_changes(location, frame, returned)
            self._left_s -= time.thread_time() - started_at

    def _note_changes(self, location: str | None, frame: FrameType, returned: object) -> None:
        if location is None:
            self._steps.append(Step(self._seq, "call", frame.f_code.co_name, location_of(frame)))
        if self._holder is None and frame.f_code.co_name == "__init__":
            self._holder = frame.f_locals.get("self")
        local_values = {**frame.f_locals, "return": returned}
        values = {("cell", name): value for name, value in _attributes(self._holder).items()} | {
            ("local", f"{frame.f_code.co_name}.{name}"): value
            for name, value in local_values.items()
            if issubclass(type(value), _PLAIN)
        }
        for key, value in values.items():
            digest = _digest(value)
            if digest != self._digests.get(key) and location:
                self._steps.append(Step(self._seq, key[0], key[1], location, digest))
            self._digests[key] = digest

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        # An event loop's clock cannot be pinned, since the loop waits by it.
        is_loop_time = event == "call" and frame.f_code.co_qualname == "BaseEventLoop.time"
        cause = _cause_of(function) if event == "c_call" else "clock" if is_loop_time else None
        if cause and self._left_s > 0:
            caller = self._code.caller(frame)
            # Libraries take ids for reasons of their own.
            incidental = cause == "object_identity" and caller.via != "nothing"
            if caller.frame and caller.via != "import" and not incidental:
                self._steps.append(Step(self._seq, "read", cause, location_of(caller.frame)))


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


def _attributes(holder: object) -> dict[str, object]:
    try:
        return {} if holder is None else attributes(holder)
    except ReplayEncodingError:
        return {}


def _digest(value: object) -> str | None:
    try:
        return canonical_digest(value)
    except ReplayEncodingError:
        return None
