"""Watch the user's module globals and class attributes for changes made by a replay.

A change that reaches an observed value shows as a divergence by itself, and one that does not is
usually a cache, a counter or a log. One kind is a fault even so: a container on the subject's class
that its handlers fill as if it were the instance's. Every instance shares it, and none is observed
to have it. It differs from a memo in that the line which writes it runs again once it is filled.
"""

import itertools
import linecache
import random
import re
import sys
import threading
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType, FunctionType, ModuleType
from typing import Any

from lzreplay.encoding import canonical_bytes
from lzreplay.errors import ReplayEncodingError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.proof.callers import UserCode
from lzreplay.proof.tracing import LineFollower

_CONTAINERS = (list, set, dict, deque, bytearray)
_SCALARS = (type(None), bool, int, float, str, bytes)
_DEPTH = 3
_MEMBERS = 200
_SHARED_ON_PURPOSE = re.compile(r"(?i:cache|memo(?!s?$)|^_*memo$|(^|_)log(ger|s)?$)|^[A-Z_0-9]+$")


class SharedState:
    """Compares the user's namespaces before and after a replay."""

    def __init__(self, code: UserCode) -> None:
        self._code = code
        self._namespaces: dict[str, tuple[Mapping[str, Any], dict[str, object]]] = {}
        self._holders: set[str] = set()
        self._last_kind: type = type(None)
        for name, module in list(sys.modules.items()):
            if isinstance(module, ModuleType) and name != "__main__" and code.owns_module(name):
                self._watch(name, vars(module))

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        pass

    def leave(self, holder: object) -> None:
        if type(holder) is not self._last_kind:
            self._last_kind = type(holder)
            for cls in type(holder).__mro__:
                self._holders.add(_full_name(cls))
                self._watch_class(cls)

    def restart(self) -> None:
        pass

    def changed(self) -> dict[str, bool]:
        """Each name whose value changed, and whether it may be state that belongs on the instance."""
        return {
            f"{owner}.{name}": owner in self._holders
            and _is_state(value, self._code)
            and not _SHARED_ON_PURPOSE.search(name)
            for owner, (namespace, before) in self._namespaces.items()
            for name, value in _entries(namespace)
            if before.get(name) != _sketch(value, self._code)
        }

    def _watch_class(self, cls: type) -> None:
        if self._code.owns_module(cls.__module__):
            self._watch(_full_name(cls), vars(cls))

    def _watch(self, owner: str, namespace: Mapping[str, Any]) -> None:
        if owner in self._namespaces:
            return
        entries = dict(_entries(namespace))
        self._namespaces[owner] = (
            namespace,
            {name: _sketch(value, self._code) for name, value in entries.items()},
        )
        for value in entries.values():
            if issubclass(type(value), type):
                self._watch_class(value)
            elif type(value) is FunctionType and self._code.owns_module(value.__module__):
                # A function that was sent by value has globals of its own.
                self._watch(value.__module__, value.__globals__)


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
        for cls in type(holder).__mro__:
            for name in self._suspects:
                owner, _, attribute = name.rpartition(".")
                if owner == _full_name(cls) and attribute in vars(cls):
                    yield name, vars(cls)[attribute]

    def _after_line(self, location: str | None, frame: FrameType, returned: object) -> None:
        if self._warm:
            for write in self._writes.values():
                # `setdefault` is how a memo is written in one line.
                write.repeated |= write.finding.location == location and not _is_memo_line(write.line)
            return
        for value in list(frame.f_locals.values()):
            for name, container in self._suspects_of(value):
                if name not in self._containers:
                    self._containers[name] = container, _sketch(container, self._code), _encoded(container)
        for name, (container, sketch, before) in self._containers.items():
            if name not in self._writes and location and _sketch(container, self._code) != sketch:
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


def _is_memo_line(line: str) -> bool:
    return ".setdefault(" in line and not re.search(r"\)(\.\w+\(|\[)", line)


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__.rpartition('<locals>.')[2]}"


def _entries(namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in list(namespace.items()):
        if isinstance(name, str) and not name.startswith("__") and not issubclass(type(value), ModuleType):
            yield name, value


def _is_state(value: object, code: UserCode) -> bool:
    kind = type(value)
    is_record = code.owns_module(kind.__module__) and not callable(value) and not hasattr(kind, "__get__")
    return issubclass(kind, _CONTAINERS) or is_record


def _sketch(value: Any, code: UserCode, depth: int = _DEPTH) -> object:
    """Enough of a value to tell, in this process, that it has changed. It runs none of the user's code."""
    kind = type(value)
    if kind in _SCALARS or kind is itertools.count:
        return repr(value) if kind in (float, itertools.count) else value
    if issubclass(kind, random.Random) and kind is not random.SystemRandom:
        return hash(random.Random.getstate(value))
    base: Any = next((base for base in (*_CONTAINERS, tuple) if issubclass(kind, base)), None)
    if base and depth:
        members = dict.values(value) if base is dict else base.__iter__(value)
        return base.__len__(value), [
            _sketch(one, code, depth - 1) for one in list(itertools.islice(members, _MEMBERS))
        ]
    if depth and kind is FunctionType:
        return _sketch(value.__defaults__, code, depth - 1)
    if depth and _is_state(value, code) and kind.__dictoffset__:
        return _sketch(object.__getattribute__(value, "__dict__"), code, depth)
    return id(value)


def _encoded(value: object) -> bytes | None:
    try:
        return canonical_bytes(value)
    except ReplayEncodingError:
        return None
