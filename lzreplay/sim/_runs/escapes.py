"""Find the line at which chance that the tape does not hold gets into a run.

The run is made again, twice or more, under a tracer that notes each line and the variables that it
changed. The first line with another result has read something from outside. This only explains a
divergence that was already found, so a line that differs harmlessly can be named but fails nothing.
"""

import asyncio
import itertools
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from lzreplay._base.user_code import format_location, is_user_file
from lzreplay._workers import Worker
from lzreplay.errors import ReplayWorkerError
from lzreplay.sim._recording.selectors import Exact
from lzreplay.sim._runs.case import SimCase
from lzreplay.sim._runs.execution import execute
from lzreplay.sim._runs.outcome import RunReport

_MAX_LINES = 200_000
_MAX_MEMBERS = 20
_TIME_LIMIT_S = 10
# What escaped may be a coin, which often falls the same way twice.
_COMPARISONS = 4
_LINES_NAMED = 3
_WAITING = -1
_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))


class _LineRun(NamedTuple):
    """A line that has just run, the line that follows it in its frame, and the variables that it changed."""

    file: str
    line: int
    next_line: int
    changes: dict[str, object]


def describe_escape(case: SimCase, report: RunReport, *, in_new_processes: bool = False) -> str | None:
    """A sentence that names the lines, if any are found. The user's own lines come before a library's."""
    trace = _trace_in_worker if in_new_processes else _trace
    for libraries in (False, True):
        # Objects that are kept alive cannot lend their addresses to the next run's.
        kept: list[object] = []
        first = trace(case, report, libraries, kept)
        for _ in range(1 if in_new_processes else _COMPARISONS):
            if places := _differences(first, trace(case, report, libraries, kept)):
                return f"With the same tape, runs first differ at {', then '.join(places)}."
    return None


def _differences(first: list[_LineRun], second: list[_LineRun]) -> list[str]:
    places: dict[str, str] = {}
    for one, other in zip(first, second, strict=False):
        if (one.file, one.line) != (other.file, other.line) or len(places) == _LINES_NAMED:
            break
        # Whether an `await` must wait is for the code that it awaits to explain.
        if (one.next_line == _WAITING) != (other.next_line == _WAITING):
            break
        if one != other:
            names = sorted(
                name
                for name in one.changes | other.changes
                if one.changes.get(name) != other.changes.get(name)
            )
            places.setdefault(format_location(one.file, one.line), ", ".join(names) or "the branch taken")
        if one.next_line != other.next_line:
            break
    return [f"{place} ({what})" for place, what in places.items()]


def _trace(case: SimCase, report: RunReport, libraries: bool, kept: list[object]) -> list[_LineRun]:
    tracer, outer = _LineTracer(libraries, kept), sys.gettrace()
    sys.settrace(tracer.enter)
    try:
        execute(case, report.options, Exact(report.tape), limit_s=_TIME_LIMIT_S)
    finally:
        sys.settrace(outer)
    return tracer.steps


def _trace_in_worker(case: SimCase, report: RunReport, libraries: bool, _: list[object]) -> list[_LineRun]:
    with suppress(ReplayWorkerError), Worker(report.hashing.environment) as worker:
        return worker.call(_trace, case, report, libraries, [])
    return []


class _LineTracer:
    def __init__(self, libraries: bool, kept: list[object]) -> None:
        self.steps: list[_LineRun] = []
        self._libraries, self._kept = libraries, kept
        self._serials: dict[int, int] = {}

    def enter(self, frame: FrameType, event: str, argument: object) -> Callable[..., Any] | None:
        file = frame.f_code.co_filename
        is_library = file.startswith(_LIBRARIES) and not _is_machinery(frame.f_globals.get("__name__"))
        if len(self.steps) >= _MAX_LINES or not (is_user_file(file) or (self._libraries and is_library)):
            return None
        line, before = frame.f_lineno, self._variables(frame)

        def step(frame: FrameType, event: str, result: object) -> Callable[..., Any] | None:
            nonlocal line, before
            if len(self.steps) >= _MAX_LINES:
                return None
            after = self._variables(frame)
            waits = event == "return" and issubclass(type(result), asyncio.Future)
            if event == "return":
                after["its result"] = self._outline(result)
            changes = {name: value for name, value in after.items() if before.get(name) != value}
            self.steps.append(_LineRun(file, line, _WAITING if waits else frame.f_lineno, changes))
            line, before = frame.f_lineno, after
            return step

        return step

    def _variables(self, frame: FrameType) -> dict[str, object]:
        # Names that are no identifiers are the compiler's and pytest's.
        return {name: self._outline(value) for name, value in frame.f_locals.items() if name.isidentifier()}

    def _outline(self, value: Any, depth: int = 2) -> object:
        """Enough of a value to see that it differs. An object goes by when it was first seen."""
        kind = type(value)
        if value is None or kind in (bool, int):
            return value
        if issubclass(kind, float):
            return float.hex(value)
        if kind in (str, bytes):
            return len(value), value[:100], value[-100:]
        if kind in (list, tuple, dict):
            members = itertools.islice(
                reversed(value.values() if kind is dict else value), _MAX_MEMBERS if depth else 0
            )
            return len(value), [self._outline(member, depth - 1) for member in members]
        if id(value) not in self._serials:
            self._serials[id(value)] = len(self._serials)
            self._kept.append(value)
        attributes = None
        if depth and not _is_machinery(kind.__module__):
            with suppress(AttributeError):
                attributes = self._outline(object.__getattribute__(value, "__dict__"), depth - 1)
        return self._serials[id(value)], attributes


def _is_machinery(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("lzreplay", "time_machine", "_pytest") or package in sys.stdlib_module_names
