"""Follow the control run's calls, to learn what the other runs must vary and what they cannot."""

import sys
import threading
from collections import Counter
from contextlib import ExitStack
from types import FrameType
from typing import Any

from lzreplay.proof.call_hooks import CallHooks
from lzreplay.proof.callers import location_of
from lzreplay.proof.compiled import libraries_named_by, library_of
from lzreplay.proof.reads import COMPILED, Read, Reader
from lzreplay.proof.set_use import has_sets
from lzreplay.proof.sharing import full_name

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

    def __init__(self, reader: Reader, patches: ExitStack) -> None:
        self._reader, self._code = reader, reader.code
        self._events: Counter[str | None] = Counter()
        self._functions: set[tuple[str, int]] = set()
        self._profilers: dict[int, Any] = {}
        self._stream = ""
        self.sets_at: str | None = None
        self._hooks = CallHooks(self._on_call, patches)

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._stream = stream
        self._profilers[threading.get_ident()] = sys.getprofile()
        if self._events[event] < _EVENTS_OF_A_NAME:
            self._events[event] += 1
            sys.setprofile(self._on_any_call)
        self._hooks.start()

    def leave(self, holder: object) -> None:
        if threading.get_ident() in self._profilers:
            self._hooks.stop()
            if (profiler := self._profilers.pop(threading.get_ident())) is not sys.getprofile():
                sys.setprofile(profiler)

    def restart(self) -> None:
        pass

    def _on_call(self, frame: FrameType) -> bool | None:
        code = frame.f_code
        function = code.co_filename, code.co_firstlineno
        if function in self._functions:
            return True
        if timing := _TIMING.get(frame.f_globals.get("__name__", "")):
            if code.co_name in timing:
                self._note(frame, timing[code.co_name])
            return False
        if not self._code.owns(frame):
            return None
        if threading.get_ident() in self._profilers:
            self._functions.add(function)
            self._meet(frame)
        return True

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
            # A library may run a class of the user's that has no code, as when it validates an event.
            owner: Any = frame.f_locals.get("self", frame.f_locals.get("cls"))
            cls = owner if issubclass(type(owner), type) else type(owner)
            if self._code.owns_class(cls) and not self._code.caller(frame).frame:
                self._reader.reads.setdefault(self._stream, {}).setdefault(
                    Read(COMPILED, full_name(cls), library), 0
                )

    def _note(self, frame: FrameType, cause: str, name: str | None = None) -> None:
        caller = self._reader.subject(frame)
        if caller and caller.frame and caller.via != "import" and not caller.at_import:
            self._reader.note(cause, caller, name)
