"""Follow the control run's calls, to learn what the other runs must vary and what they cannot.

What it learns adds runs and notes. No finding comes from it.
"""

import dis
import functools
import mmap
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType
from typing import Any

from lzreplay._base.patches import monitor
from lzreplay._base.user_code import is_user_class, is_user_frame, loaded_files
from lzreplay._proof.peeking import full_name, stored_attributes
from lzreplay._proof.reads import COMPILED, Read, Reader, caller_at, location_of

_EVENTS_OF_A_NAME = 3
# Unlike a trace function, this can stop hearing of a function once it has been met. Python 3.11 lacks it.
_MONITORING: Any = getattr(sys, "monitoring", None)
# By module and function. A pool's threads may have been started for another stream.
_TIMING = {
    "asyncio.base_events": {"call_later": "timers", "call_at": "timers"},
    "concurrent.futures.thread": {"submit": "concurrency"},
}
_SET_NAMES = frozenset(["set", "frozenset", "hash", "union", "intersection", "difference", "keys"])
# A library that asks the system for any of these holds the function's name, for the linker.
_SYSTEM_CALLS = (b"clock_gettime", b"gettimeofday", b"GetSystemTimeAsFileTime", b"getenv", b"fopen")
_IMMUTABLE_TYPE_FLAG = 1 << 8


class Survey:
    """`sets_at` is the first function that uses sets. Compiled code, timers and pools are noted as reads.

    Calls of compiled code are many, so they are heard only in the first few events of each name,
    and in any event that reaches a function for the first time. Closing `patches` ends the survey.
    """

    def __init__(self, reader: Reader, patches: ExitStack) -> None:
        self._reader, self._stream = reader, ""
        self._events: Counter[str | None] = Counter()
        self._functions: set[tuple[str, int]] = set()
        self._passed_over: set[object] = set()
        # By thread, the trace and profile functions to put back.
        self._previous: dict[int, tuple[Any, Any]] = {}
        self.sets_at: str | None = None
        if _MONITORING:
            events = _MONITORING.events
            monitor(patches, {events.PY_START: self._on_start, events.PY_RESUME: self._on_start})

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._stream = stream
        self._previous[threading.get_ident()] = sys.gettrace(), sys.getprofile()
        if self._events[event] < _EVENTS_OF_A_NAME:
            self._events[event] += 1
            sys.setprofile(self._on_any_call)
        if not _MONITORING:
            sys.settrace(self._on_call)

    def leave(self, holder: object) -> None:
        if previous := self._previous.pop(threading.get_ident(), None):
            if not _MONITORING:
                sys.settrace(previous[0])
            if previous[1] is not sys.getprofile():
                sys.setprofile(previous[1])

    def _on_start(self, code: CodeType, offset: int) -> object:
        frame = sys._getframe(1)
        if threading.get_ident() in self._previous:
            self._on_call(frame, "call", None)
        is_unmet = is_user_frame(frame) and (code.co_filename, code.co_firstlineno) not in self._functions
        is_timing = code.co_name in _TIMING.get(frame.f_globals.get("__name__", ""), ())
        return None if is_unmet or is_timing else _MONITORING.DISABLE

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        # By module first, since asking a frame for its code is an audited event.
        if (module := frame.f_globals.get("__name__", "")) in self._passed_over:
            return
        code = frame.f_code
        if (function := (code.co_filename, code.co_firstlineno)) in self._functions:
            return
        if module in _TIMING:
            if code.co_name in _TIMING[module]:
                self._note(frame, _TIMING[module][code.co_name])
        elif is_user_frame(frame):
            self._functions.add(function)
            self._meet(frame)
        # Generated code, such as a dataclass's __init__, runs in the user's module.
        elif not code.co_filename.replace("<frozen", "").startswith("<"):
            self._passed_over.add(module)

    def _meet(self, frame: FrameType) -> None:
        sys.setprofile(self._on_any_call)
        if frame.f_code.co_name == "<module>" or caller_at(frame).at_import:
            return
        if not self.sets_at and _has_sets(frame):
            self.sets_at = location_of(frame)
        for library in _libraries_named_by(frame):
            self._note(frame, COMPILED, library)

    def _on_any_call(self, frame: FrameType, event: str, function: object) -> None:
        if event == "c_call" and (library := _library_of(function)):
            self._note(frame, COMPILED, library)
            # A library may run a class of the user's that has no code, as when it validates an event.
            owner: Any = frame.f_locals.get("self", frame.f_locals.get("cls"))
            cls = owner if issubclass(type(owner), type) else type(owner)
            if is_user_class(cls) and not caller_at(frame).frame:
                self._reader.reads.setdefault(self._stream, {}).setdefault(
                    Read(COMPILED, full_name(cls), library), 0
                )

    def _note(self, frame: FrameType, cause: str, name: str | None = None) -> None:
        if (caller := self._reader.user(frame)) and not caller.at_import:
            self._reader.note(cause, caller, name)


def _has_sets(frame: FrameType) -> bool:
    """Whether the function makes a set, is given one, or names one on `self` or in its module."""
    function, given = frame.f_code, frame.f_locals
    subject = given.get("self")
    spaces = [frame.f_globals, stored_attributes(subject), *map(vars, type(subject).__mro__)]
    named = [space.get(name) for space in spaces for name in function.co_names]
    return (
        not _SET_NAMES.isdisjoint(function.co_names)
        or any(type(value) in (set, frozenset) for value in (*function.co_consts, *given.values(), *named))
        or dis.opmap["BUILD_SET"] in function.co_code[::2]
    )


def _library_of(function: object) -> str | None:
    """The package of a compiled function, method or class, if that could read something by itself."""
    owner = getattr(function, "__self__", None)
    if isinstance(function, type) or owner is None or isinstance(owner, ModuleType):
        module = getattr(function, "__module__", None)
    else:
        cls = owner if isinstance(owner, type) else type(owner)
        name = getattr(function, "__name__", "")
        module = next((base.__module__ for base in cls.__mro__ if name in vars(base)), None)
    package = str(module).partition(".")[0]
    return package if package not in sys.stdlib_module_names and _reads_by_itself(package) else None


def _libraries_named_by(frame: FrameType) -> Iterator[str]:
    """Those of the compiled classes that a function names, since a profiler is not told of their calls."""
    names = frame.f_code.co_names
    values = [frame.f_globals.get(name) for name in names]
    values += [vars(one).get(name) for one in values if type(one) is ModuleType for name in names]
    for value in values:
        is_class = issubclass(type(value), type) and value.__flags__ & _IMMUTABLE_TYPE_FLAG  # type: ignore[union-attr]
        if (is_class or type(value) is BuiltinFunctionType) and (library := _library_of(value)):
            yield library


@functools.cache
def _reads_by_itself(package: str) -> bool:
    files = (file for name, file in loaded_files().items() if name.partition(".")[0] == package)
    return any(_names_a_system_call(file) for file in files if file.endswith(tuple(EXTENSION_SUFFIXES)))


def _names_a_system_call(path: str) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        # `time` is a common word, so it counts only in the linker's table, which has no two zeros in a row.
        within = max(contents.find(b"PyInit_"), 0)
        table = contents[contents.rfind(b"\0\0", 0, within) + 1 : contents.find(b"\0\0", within) + 1]
        return b"time\0" in table or any(contents.find(name + b"\0") >= 0 for name in _SYSTEM_CALLS)
