"""Work out from the stack whether a call is the subject's, and keep track of what the subject reads."""

import gc
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType

from lzreplay._base.text import Shown, redact
from lzreplay._base.user_code import format_location, is_engine_module, is_user_file, is_user_frame
from lzreplay._fingerprint.event import INITIAL_SEQ
from lzreplay._proof.conditions import WATCHED, Conditions

OUTSIDE = ("filesystem", "network", "process", "machine")
# What ends when is up to the system, so no two runs need agree on it.
TIMING = ("concurrency", "timers")
# In place of a cause, for a call into a library whose reads cannot be seen.
COMPILED = "compiled"
WHOLE_ENVIRONMENT = "the whole environment"
# In place of a cause, for a file that is only written, as a log is.
OUTPUT = "output"
_READS_KEPT_FOR_A_STREAM = 64
_WORDS = {
    "random": "randomness",
    "process": "another program",
    "listing": "a folder's order",
    "concurrency": "the order in which threads run",
    "timers": "the moment at which a timer fires",
}
# By name, since importing it would load asyncio in every worker.
OUR_LOOP = "lzreplay._replay.settling"
_LOGGERS = ("logging", "structlog", "loguru", "warnings", "linecache", "traceback")
# These look for installed packages and their data, as an import does.
_FINDERS = ("importlib.metadata", "importlib_metadata", "pkg_resources", "zoneinfo")


@dataclass(frozen=True, slots=True)
class Caller:
    """`frame` is the innermost one of the user's code, if any lies between the call and ours.

    `via` is what stands between the two: `nothing`, `stdlib`, a `library`, the `import` of a
    library, or `logging`. `at_import` says that a module of the user's is being imported.
    """

    frame: FrameType | None
    via: str
    at_import: bool = False


@dataclass(frozen=True, slots=True)
class Read:
    """`name` is a variable's or a file's. `early` is a read at import or while the source was opened.

    `indirect` is a variable that the user's code did not name. `by_library` is a read that a library
    outside the standard one made.
    """

    cause: str
    location: str | None
    name: str | None = None
    early: bool = False
    indirect: bool = False
    by_library: bool = False

    @property
    def key(self) -> str:
        """What one variation can single out. A variable has one value wherever it is read."""
        return self.name or self.location or ""

    @property
    def is_incidental(self) -> bool:
        """Whether it is a library's own business, such as its settings, and so noise in a report."""
        is_setting_up = self.early and self.by_library and self.cause in WATCHED and not self.name
        return not self.location or self.indirect or is_setting_up

    def __str__(self) -> str:
        what = self.name or _WORDS.get(self.cause, f"the {self.cause}")
        if self.cause == COMPILED:
            what = f"the clock and whatever else {self.name} reads in compiled code"
        when = "read before the replay, " if self.early else ""
        text = f"{what} ({when}{self.location})"
        # A file's name may be made from an event.
        return Shown(text, f"a file ({when}{self.location})") if self.cause == "filesystem" else text


def reaches_outside(reads: Iterable[Read]) -> bool:
    """Whether the replay uses files, programs or the network, so that two at once may spoil each other."""
    return any(read.cause in (*OUTSIDE, OUTPUT) and not read.early for read in reads)


def caller_at(frame: FrameType | None) -> Caller:
    via = "nothing"
    # The collector may call a monitor's callback under any line of the subject's.
    monitors = [getattr(callback, "__code__", None) for callback in gc.callbacks]
    for inner, module in _up_to_the_engine(frame):
        package, filename = module.partition(".")[0], inner.f_code.co_filename
        if inner.f_code in monitors:
            return Caller(None, "logging")
        if is_user_frame(inner):
            return Caller(inner, via, any(one.f_code.co_name == "<module>" for one in user_frames(inner)))
        if package in _LOGGERS:
            return Caller(None, "logging")
        if module.startswith(_FINDERS) or filename.startswith("<frozen importlib"):
            via = "import"
        elif package in sys.stdlib_module_names:
            via = "stdlib" if via == "nothing" else via
        elif via != "import" and not filename.startswith("<"):
            via = "library"
    return Caller(None, via)


def user_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """The user's frames from here outwards, as far as the engine's."""
    return (one for one, _ in _up_to_the_engine(frame) if is_user_frame(one))


def user_location(frame: FrameType | None) -> str | None:
    """The innermost line of the user's that led to this frame."""
    return next(map(location_of, user_frames(frame)), None)


def location_of(frame: FrameType) -> str:
    return format_location(frame.f_code.co_filename, frame.f_lineno)


def _up_to_the_engine(frame: FrameType | None) -> Iterator[tuple[FrameType, str]]:
    while frame:
        # The subject calls our event loop as it would call any other.
        if (module := str(frame.f_globals.get("__name__"))) == OUR_LOOP:
            module = "asyncio"
        # One interceptor may pass the subject's call on to another.
        if not module.startswith("lzreplay._interception."):
            if is_engine_module(module):
                return
            yield frame, module
        frame = frame.f_back


# For each stream, or None for early reads, the seq at which each read was first made.
ReadsByStream = dict[str | None, dict[Read, int]]


class Reader:
    """Decides whether a call is the subject's, and so whether a variation applies to it."""

    def __init__(self, conditions: Conditions, *, fresh: bool) -> None:
        self.conditions, self.fresh = conditions, fresh
        self.reads: ReadsByStream = {}
        self.active = True
        self.event: str | None = None
        self._bystanders = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        self._places: dict[int, tuple[str, int]] = {}

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self.event = event
        self._places[threading.get_ident()] = stream, seq

    def leave(self) -> None:
        self._places.pop(threading.get_ident(), None)

    def is_bystander(self) -> bool:
        """Whether this thread has nothing to do with the replay."""
        thread = threading.get_ident()
        return not self.active or (thread in self._bystanders and thread not in self._places)

    def subject(self, frame: FrameType | None) -> Caller | None:
        """The caller at `frame`, if it is the subject or works for the subject."""
        if self.is_bystander():
            return None
        caller = caller_at(frame)
        # A library that is first imported here would keep a pinned value for the rest of the process.
        if caller.via == "logging" or (caller.via == "import" and not self.fresh):
            return None
        if threading.get_ident() in self._places:
            return caller
        # Between events, a library that the user's code calls may be opening our connection.
        for_subject = caller.at_import or self._places or caller.via in ("nothing", "stdlib")
        return caller if caller.frame and for_subject else None

    def user(self, frame: FrameType | None) -> Caller | None:
        """The same, if a line of the user's led to the call, and not by importing a library."""
        caller = self.subject(frame)
        return caller if caller and caller.frame and caller.via != "import" else None

    def place(self, caller: Caller) -> tuple[str | None, int]:
        """The stream and seq being replayed. A thread that the subject started shares its place."""
        if caller.at_import or caller.via == "import":
            return None, INITIAL_SEQ
        places = self._places.copy()
        return places.get(threading.get_ident()) or next(iter(places.values()), (None, INITIAL_SEQ))

    def note(self, cause: str, caller: Caller, name: str | None = None, *, indirect: bool = False) -> Read:
        stream, seq = self.place(caller)
        location = location_of(caller.frame) if caller.frame and caller.via != "import" else None
        read = Read(cause, location, name, stream is None, indirect, by_library=caller.via == "library")
        seen = self.reads.setdefault(stream, {})
        # Files' names are often data, so there may be no end to them.
        if cause not in ("filesystem", OUTPUT) or len(seen) < _READS_KEPT_FOR_A_STREAM:
            seen.setdefault(read, seq)
        return read

    def note_at(self, cause: str, frame: FrameType | None) -> None:
        if caller := self.user(frame):
            self.note(cause, caller)

    def note_file(self, caller: Caller, path: object, cause: str = "filesystem") -> bool:
        """Note the file unless it is a library's or a descriptor, and return whether it was noted."""
        if not isinstance(path, str | bytes | os.PathLike) or path == ":memory:":
            return False
        name = redact(os.fsdecode(path))
        if os.path.isabs(name) and not is_user_file(os.path.join(name, "")):
            return False
        self.note(cause, caller, name)
        return True

    def level(self, factor: str, caller: Caller) -> int:
        """Note a read, and return the level at which the factor is varied for it."""
        return self.conditions.level_for(factor, self.note(factor, caller).key)
