"""Follow the control run's calls, to learn what the other runs must vary and what they cannot."""

import sys
import threading
from collections import Counter
from types import FrameType
from typing import Any

from lzreplay.proof.callers import location_of
from lzreplay.proof.compiled import libraries_named_by, library_of
from lzreplay.proof.paths import Paths
from lzreplay.proof.reads import COMPILED, Reader
from lzreplay.proof.set_use import has_sets

_EVENTS_OF_A_NAME = 3
# By module and function. A pool's threads may have been started for another stream.
_TIMING = {
    "asyncio.base_events": {"call_later": "timers", "call_at": "timers"},
    "concurrent.futures.thread": {"submit": "concurrency"},
}


class Survey:
    """`sets_at` is the first function that uses sets. Compiled code, timers and pools are noted as reads.

    Calls of compiled code are many, so they are heard only in the first few events of each name,
    and in any event that reaches a function for the first time.
    """

    def __init__(self, reader: Reader, paths: Paths | None) -> None:
        self._reader, self._code, self._paths = reader, reader.code, paths
        self._events: Counter[str | None] = Counter()
        self._passed_over: set[object] = set()
        self._functions: dict[tuple[str, int], bool] = {}
        self._previous: dict[int, tuple[Any, Any]] = {}
        self.sets_at: str | None = None

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._previous[threading.get_ident()] = sys.gettrace(), sys.getprofile()
        if self._paths:
            self._paths.enter(stream, event)
        if self._events[event] < _EVENTS_OF_A_NAME:
            self._events[event] += 1
            sys.setprofile(self._on_any_call)
        sys.settrace(self._on_call)

    def leave(self, holder: object) -> None:
        if previous := self._previous.pop(threading.get_ident(), None):
            sys.settrace(previous[0])
            if sys.getprofile() is not previous[1]:
                sys.setprofile(previous[1])
            if self._paths:
                self._paths.leave(holder)

    def restart(self) -> None:
        pass

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        module = frame.f_globals.get("__name__")
        if module in self._passed_over:
            return None
        code = frame.f_code
        if module in _TIMING:
            if cause := _TIMING[module].get(code.co_name):
                self._note(frame, cause)
            return None
        function = code.co_filename, code.co_firstlineno
        if function not in self._functions:
            self._functions[function] = self._code.owns(frame)
            if self._functions[function]:
                self._meet(frame)
            elif not code.co_filename.startswith("<") or code.co_filename.startswith("<frozen"):
                self._passed_over.add(module)
        return self._paths.follow(frame, function) if self._paths and self._functions[function] else None

    def _meet(self, frame: FrameType) -> None:
        sys.setprofile(self._on_any_call)
        if frame.f_code.co_name == "<module>" or self._code.caller(frame).at_import:
            return
        if not self.sets_at and has_sets(frame):
            self.sets_at = location_of(frame)
        for library in libraries_named_by(frame):
            self._note(frame, COMPILED, library)

    def _on_any_call(self, frame: FrameType, event: str, function: object) -> None:
        if event == "c_call" and (library := library_of(function)):
            self._note(frame, COMPILED, library)

    def _note(self, frame: FrameType, cause: str, name: str | None = None) -> None:
        caller = self._reader.subject(frame)
        if caller and caller.frame and caller.via != "import" and not caller.at_import:
            self._reader.note(cause, caller, name)
