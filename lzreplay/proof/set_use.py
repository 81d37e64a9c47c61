"""Notice whether the subject's code has to do with sets, and so deserves more hash seeds."""

import dis
import sys
import threading
from collections import Counter
from types import CodeType, FrameType
from typing import Any

from lzreplay.proof.callers import UserCode

_EVENTS_OF_A_NAME = 3
_NAMES = frozenset(["set", "frozenset", "hash"])


class SetUse:
    """It looks at the functions that the first few events of each name call, since that slows them."""

    def __init__(self, code: UserCode) -> None:
        self._code = code
        self._events: Counter[str | None] = Counter()
        self._functions: set[CodeType] = set()
        self._previous: dict[int, Any] = {}
        self.seen = False

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        if not self.seen and self._events[event] < _EVENTS_OF_A_NAME:
            self._events[event] += 1
            self._previous[threading.get_ident()] = sys.gettrace()
            sys.settrace(self._on_call)

    def leave(self, holder: object) -> None:
        if threading.get_ident() in self._previous:
            sys.settrace(self._previous.pop(threading.get_ident()))

    def restart(self) -> None:
        pass

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        function = frame.f_code
        if function not in self._functions:
            self._functions.add(function)
            self.seen |= self._code.owns(frame) and _has_sets(frame)


def _has_sets(frame: FrameType) -> bool:
    function, subject = frame.f_code, frame.f_locals.get("self")
    spaces = [frame.f_globals, *map(vars, type(subject).__mro__)]
    named = (space.get(name) for space in spaces for name in function.co_names)
    return (
        not _NAMES.isdisjoint(function.co_names)
        or any(type(value) in (set, frozenset) for value in (*function.co_consts, *named))
        or dis.opmap["BUILD_SET"] in function.co_code[::2]
    )
