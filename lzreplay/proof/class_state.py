"""Tell state that was left on a class by mistake from a memo that is kept there.

Every instance shares such a container, and none is observed to have it, so no two replays differ.
It gives itself away in that the line which writes it runs again when it is already filled.
"""

import inspect
import linecache
import re
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from types import FrameType

from lzreplay.encoding import canonical_bytes
from lzreplay.errors import ReplayEncodingError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.proof.callers import UserCode
from lzreplay.proof.sharing import full_name, sketch
from lzreplay.proof.tracing import LineFollower


@dataclass
class _Write:
    finding: ReplayDivergence
    container: object
    line: str
    repeated: bool = False


class ClassState:
    """Finds the line that first writes each suspect, and whether a second replay runs it again."""

    def __init__(self, code: UserCode, suspects: Collection[str]) -> None:
        self._code, self._suspects = code, suspects
        self._containers: dict[str, tuple[object, object, bytes | None]] = {}
        self._writes: dict[str, _Write] = {}
        self._following: dict[int, LineFollower] = {}
        self._place: tuple[str, int, str | None] = ("", 0, None)
        self._warm = False

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._place = stream, seq, event
        again = any(
            (write.finding.stream, write.finding.seq) == (stream, seq) for write in self._writes.values()
        )
        if again if self._warm else len(self._writes) < len(self._suspects):
            self._following[threading.get_ident()] = LineFollower(self._code, self._after_line)

    def leave(self, holder: object) -> None:
        if follower := self._following.pop(threading.get_ident(), None):
            follower.stop()
        for name, container in self._suspects_of(holder):
            if name in self._writes and self._writes[name].container is not container:
                # A sandbox gives each run a class of its own.
                del self._writes[name]

    def restart(self) -> None:
        self._warm = True

    def findings(self) -> list[ReplayDivergence]:
        return [write.finding for write in self._writes.values() if write.repeated]

    def _suspects_of(self, holder: object) -> Iterator[tuple[str, object]]:
        # An `observe` says what counts as state, and what it shows would differ by itself.
        for cls in () if hasattr(type(holder), "observe") else type(holder).__mro__:
            for name in self._suspects:
                owner, _, attribute = name.rpartition(".")
                if owner == full_name(cls) and attribute in vars(cls) and not _is_class_var(cls, attribute):
                    yield name, vars(cls)[attribute]

    def _after_line(self, location: str | None, frame: FrameType, returned: object) -> None:
        if self._warm:
            for write in self._writes.values():
                write.repeated |= write.finding.location == location and not _is_deliberate(write)
            return
        for value in list(frame.f_locals.values()):
            for name, container in self._suspects_of(value):
                if name not in self._containers:
                    self._containers[name] = container, sketch(container, self._code), _encoded(container)
        for name, (container, first, before) in self._containers.items():
            if name not in self._writes and location and sketch(container, self._code) != first:
                file, _, number = location.rpartition(":")
                finding = self._finding(name, location).with_values(before, _encoded(container))
                self._writes[name] = _Write(finding, container, linecache.getline(file, int(number)))

    def _finding(self, name: str, location: str) -> ReplayDivergence:
        stream, seq, event = self._place
        return ReplayDivergence(
            stream=stream,
            seq=seq,
            event=event,
            kind="value",
            label=name.rpartition(".")[2],
            cause="shared_state",
            location=location,
            detail=f"{name} belongs to the class, so every instance shares it. Set it in __init__.",
        )


def _is_class_var(cls: type, attribute: str) -> bool:
    try:
        return "ClassVar" in str(inspect.get_annotations(cls).get(attribute))
    except NameError:
        # Python 3.14 evaluates annotations only now, and one may name what is imported for type checkers.
        return False


def _is_deliberate(write: _Write) -> bool:
    """Reaching it through the class shows that sharing is meant. A one-line memo runs even when filled."""
    line = write.line
    through_class = re.search(rf"(\b[A-Z]\w*|\bcls|__class__|type\(self\))\.{write.finding.label}\b", line)
    only_sets_default = ".setdefault(" in line and not re.search(r"\)(\.\w+\(|\[)", line)
    return bool(through_class or only_sets_default or re.search(r"\bif\b.* not in .*:.*=", line))


def _encoded(value: object) -> bytes | None:
    try:
        return canonical_bytes(value)
    except ReplayEncodingError:
        return None
