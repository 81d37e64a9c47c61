"""Keep track of when the subject is running, and of what it reads from outside its log."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType

from lzreplay.fingerprint.event import INITIAL_SEQ
from lzreplay.proof.callers import Caller, UserCode, location_of
from lzreplay.proof.conditions import WATCHED, Conditions

OUTSIDE = ("filesystem", "network", "process", "machine")
# In place of a cause, for a file that is only written, as a log is.
OUTPUT = "output"
_READS_KEPT_FOR_A_STREAM = 64
_WORDS = {"random": "randomness", "process": "another program", "listing": "a folder's order"}


@dataclass(frozen=True, slots=True)
class Read:
    """`name` is a variable's or a file's. `early` is a read at import or while the source was opened.

    `indirect` is a variable that a library asked for by itself.
    """

    cause: str
    location: str | None
    name: str | None = None
    early: bool = False
    indirect: bool = False

    @property
    def key(self) -> str:
        """What one variation can single out. A variable has one value wherever it is read."""
        return self.name or self.location or ""

    def __str__(self) -> str:
        what = self.name or _WORDS.get(self.cause, f"the {self.cause}")
        return f"{what} ({'read before the replay, ' * self.early}{self.location})"


def reaches_outside(reads: Iterable[Read]) -> bool:
    """If so, two runs at once may spoil each other."""
    return any(read.cause in (*OUTSIDE, OUTPUT) and not read.early for read in reads)


# For each stream, or None for early reads, the seq at which each read was first made.
ReadsByStream = dict[str | None, dict[Read, int]]


class Reader:
    """Decides whether a call is the subject's, and so whether a variation applies to it."""

    def __init__(self, conditions: Conditions, code: UserCode, *, fresh: bool) -> None:
        self.conditions, self.code, self.fresh = conditions, code, fresh
        self.reads: ReadsByStream = {}
        self.active = True
        self._bystanders = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        self._places: dict[int, tuple[str, int]] = {}

    def enter(self, stream: str, seq: int) -> None:
        self._places[threading.get_ident()] = stream, seq

    def leave(self) -> None:
        self._places.pop(threading.get_ident(), None)

    def subject(self, frame: FrameType | None) -> Caller | None:
        """The caller at `frame`, if it is the subject or works for the subject."""
        thread = threading.get_ident()
        inside = thread in self._places
        if not self.active or (thread in self._bystanders and not inside):
            return None
        caller = self.code.caller(frame)
        # A library that is first imported here would keep a pinned value for the rest of the process.
        if caller.via == "logging" or (caller.via == "import" and not self.fresh):
            return None
        if inside:
            return caller
        # Between events, a library that the user's code calls may be opening our connection.
        for_subject = caller.at_import or self._places or caller.via in ("nothing", "stdlib")
        return caller if caller.frame and for_subject else None

    def place(self, caller: Caller) -> tuple[str | None, int]:
        """The stream and seq being replayed. A thread that the subject started shares its place."""
        if caller.at_import or caller.via == "import":
            return None, INITIAL_SEQ
        places = self._places.copy()
        return places.get(threading.get_ident()) or next(iter(places.values()), (None, INITIAL_SEQ))

    def note(self, cause: str, caller: Caller, name: str | None = None, *, indirect: bool = False) -> Read:
        stream, seq = self.place(caller)
        location = location_of(caller.frame) if caller.frame and caller.via != "import" else None
        read = Read(cause, location, name, early=stream is None, indirect=indirect)
        seen = self.reads.setdefault(stream, {})
        # Files' names are often data, so there may be no end to them.
        if cause in WATCHED or len(seen) < _READS_KEPT_FOR_A_STREAM:
            seen.setdefault(read, seq)
        return read
