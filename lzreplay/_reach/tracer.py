"""Note which lines and branches of the user's code run.

coverage.py's own tracer would switch off that of the user's test run, and cannot tell streams apart cheaply.
"""

import dis
import sys
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, lru_cache
from types import CodeType, FrameType
from typing import Any, Literal, Self, TypeVar

from lzreplay._base.patches import monitor
from lzreplay._base.user_code import is_user_file

# `lines` is the cheapest, and may give a line only to the first stream that runs it.
Detail = Literal["lines", "arcs", "jumps"]
# The first line and column of some code, and the line and column where it ends.
Span = tuple[tuple[int, int], tuple[int, int]]
_JUMPS = frozenset(dis.hasjrel)
# By thread, a frame within which nothing is traced. One that has ended is dropped when that is noticed.
_left_out: dict[int, FrameType] = {}
_Result = TypeVar("_Result")


@dataclass
class Trace:
    """What ran, other than to import a module. Each entry starts with the file's name, as its code has it.

    A function is given by its first line, which may be a decorator's, and its name. An arc goes from line
    to line. As in coverage.py, the negated first line of a function stands for its entry and its exit.
    A jump is a decision within a line too, such as that of `a if b else c`: the function's first line,
    and two offsets that mean something only to one version of Python. A span is that of an instruction.
    """

    functions: set[tuple[str, int, str]] = field(default_factory=set)
    lines: set[tuple[str, int]] = field(default_factory=set)
    arcs: set[tuple[str, int, int]] = field(default_factory=set)
    jumps: set[tuple[str, int, int, int]] = field(default_factory=set)
    spans: set[tuple[str, Span]] = field(default_factory=set)

    def absorb(self, other: "Trace") -> None:
        self.functions |= other.functions
        self.lines |= other.lines
        self.arcs |= other.arcs
        self.jumps |= other.jumps
        self.spans |= other.spans


@dataclass(frozen=True)
class Tracing:
    """What to trace. Lines are noted at every `detail`.

    With `files`, they are noted only where a file's path ends in one of those. Functions are noted in all.
    With `spans`, so are the instructions of at least each line that holds a decision.
    """

    detail: Detail
    files: Collection[str] | None = None
    spans: bool = False


class ReachTracer:
    """Traces within its block, on this thread and on those that start there.

    `before_line` is given the file, number and frame of each line about to run. It needs the detail `jumps`.
    """

    def __init__(
        self, tracing: Tracing, before_line: Callable[[str, int, FrameType], None] | None = None
    ) -> None:
        self._before_line = before_line
        self._detail, self._trace, self._undo = tracing.detail, Trace(), ExitStack()
        endings = ("",) if tracing.files is None else tuple(tracing.files)
        self._is_users = cache(is_user_file)
        self._is_wanted = cache(lambda file: is_user_file(file) and file.endswith(endings))
        self._passed_over: set[object] = set()
        self._has_spans = tracing.spans

    def take(self) -> Trace:
        """What has run since the last call."""
        taken, self._trace = self._trace, Trace()
        return taken

    def __enter__(self) -> Self:
        if monitoring := getattr(sys, "monitoring", None):
            self._monitor(monitoring)
        else:
            for module in (sys, threading):
                self._undo.callback(module.settrace, theirs := module.gettrace())
                module.settrace(self._on_call_beside(theirs))
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        _left_out.clear()

    def _enters(self, frame: FrameType, code: CodeType) -> bool:
        """Note the start of some of the user's code, and say whether it counts."""
        if _left_out and _is_left_out(frame):
            return False
        if code.co_name == "<module>":
            # A sandbox imports a module again for each stream, which must not pass for replaying it.
            _left_out[threading.get_ident()] = frame
            return False
        self._trace.functions.add((code.co_filename, code.co_firstlineno, code.co_name))
        return True

    def _note_instruction(self, code: CodeType, offset: int) -> None:
        if span := spans_of(code)[offset // 2]:
            self._trace.spans.add((code.co_filename, span))

    def _monitor(self, monitoring: Any) -> None:
        is_wanted, enough, events = self._is_wanted, monitoring.DISABLE, monitoring.events
        # By the id of a frame. An entry that is left over is replaced when another frame starts there.
        last_lines: dict[int, int] = {}

        def on_line_once(code: CodeType, line: int) -> object:
            if is_wanted(code.co_filename):
                if _left_out and _is_left_out(sys._getframe(1)):
                    return None
                self._trace.lines.add((code.co_filename, line))
            return enough

        def on_start_once(code: CodeType, _: int) -> object:
            is_done = not self._is_users(code.co_filename) or self._enters(sys._getframe(1), code)
            return enough if is_done else None

        def on_line(code: CodeType, line: int) -> object:
            if not is_wanted(file := code.co_filename):
                return enough
            if _left_out and _is_left_out(sys._getframe(1)):
                return None
            self._trace.lines.add((file, line))
            if self._before_line:
                self._before_line(file, line, sys._getframe(1))
            if self._detail == "arcs":
                frame = id(sys._getframe(1))
                self._trace.arcs.add((file, last_lines.get(frame, -code.co_firstlineno), line))
                last_lines[frame] = line
            return None

        def on_start(code: CodeType, _: int) -> object:
            if not self._is_users(code.co_filename):
                return enough
            last_lines.pop(id(frame := sys._getframe(1)), None)
            self._enters(frame, code)
            return None

        def on_return(code: CodeType, *_: object) -> object:
            if line := last_lines.pop(id(sys._getframe(1)), None):
                self._trace.arcs.add((code.co_filename, line, -code.co_firstlineno))
            return None if is_wanted(code.co_filename) else enough

        def on_branch(code: CodeType, start: int, end: int) -> object:
            if not is_wanted(file := code.co_filename):
                return enough
            if not _left_out or not _is_left_out(sys._getframe(1)):
                self._trace.jumps.add((file, code.co_firstlineno, start, end))
            return None

        def on_instruction(code: CodeType, offset: int) -> object:
            if is_wanted(code.co_filename):
                if _left_out and _is_left_out(sys._getframe(1)):
                    return None
                self._note_instruction(code, offset)
            return enough

        callbacks: dict[Detail, dict[int, Any]] = {
            "lines": {events.LINE: on_line_once, events.PY_START: on_start_once},
            "arcs": {events.LINE: on_line, events.PY_START: on_start, events.PY_RETURN: on_return},
            "jumps": {events.LINE: on_line, events.PY_START: on_start, events.BRANCH: on_branch},
        }
        finely = {events.INSTRUCTION: on_instruction} if self._has_spans else {}
        monitor(self._undo, callbacks[self._detail] | finely)

    def _on_call_beside(self, theirs: Any) -> Callable[[FrameType, str, Any], Any]:
        """For Python 3.11, which has room for one tracer. `theirs` still hears of everything."""
        is_wanted, passed_over = self._is_wanted, self._passed_over

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            follower = None
            if theirs:
                follower = theirs(frame, event, argument)
                # When it is called, coverage.py's tracer takes the thread for itself.
                if (usurper := sys.gettrace()) is not on_call:
                    sys.settrace(on_call if usurper is theirs else self._on_call_beside(usurper))
            # By module first, since asking a frame for its code is an audited event.
            if (module := frame.f_globals.get("__file__")) in passed_over:
                return follower
            if not self._is_users(file := (code := frame.f_code).co_filename):
                if file == module:
                    passed_over.add(module)
            elif self._enters(frame, code) and is_wanted(file):
                return self._follower(frame, follower)
            return follower

        return on_call

    def _follower(self, frame: FrameType, theirs: Any) -> Callable[[FrameType, str, Any], Any]:
        code, has_arcs = frame.f_code, self._detail == "arcs"
        file, first, instructions = code.co_filename, code.co_firstlineno, code.co_code
        is_resumed = instructions[frame.f_lasti + 1] != 0
        last_line, jumped_from = frame.f_lineno if is_resumed else -first, None
        has_jumps, fine_lines = self._detail == "jumps", _lines_that_decide(code) if self._has_spans else ()
        frame.f_trace_opcodes = has_jumps or frame.f_lineno in fine_lines

        def follow(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal last_line, jumped_from, theirs
            # A coroutine keeps its follower, whatever resumes it.
            if _left_out and _is_left_out(frame):
                theirs = theirs and theirs(frame, event, argument)
                return follow
            if event == "opcode":
                offset = frame.f_lasti
                if fine_lines:
                    self._note_instruction(code, offset)
                if jumped_from is not None:
                    self._trace.jumps.add((file, first, jumped_from, offset))
                # A long jump is traced at the instruction that extends its argument.
                while instructions[offset] == dis.EXTENDED_ARG:
                    offset += 2
                jumped_from = offset if has_jumps and instructions[offset] in _JUMPS else None
                return follow
            if event == "line":
                self._trace.lines.add((file, line := frame.f_lineno))
                if self._before_line:
                    self._before_line(file, line, frame)
                if has_arcs:
                    self._trace.arcs.add((file, last_line, line))
                if fine_lines:
                    frame.f_trace_opcodes = has_jumps or line in fine_lines
                last_line = line
            elif event == "return" and has_arcs and instructions[frame.f_lasti] == dis.opmap["RETURN_VALUE"]:
                self._trace.arcs.add((file, last_line, -first))
            theirs = theirs and theirs(frame, event, argument)
            return follow

        return follow


@lru_cache(maxsize=256)
def spans_of(code: CodeType) -> list[Span | None]:
    """The source of each instruction, where Python knows it."""
    return [
        ((line, column), (end_line, end_column))
        if line and end_line and column is not None and end_column
        else None
        for line, end_line, column, end_column in code.co_positions()
    ]


@lru_cache(maxsize=256)
def _lines_that_decide(code: CodeType) -> set[int | None]:
    """Those with a jump that more of the line follows."""
    jumping, deciding = set[int | None](), set[int | None]()
    for opcode, (line, *_) in zip(code.co_code[::2], code.co_positions(), strict=False):
        if opcode and line in jumping:
            deciding.add(line)
        if opcode in _JUMPS:
            jumping.add(line)
    return deciding


def untraced(call: Callable[[], _Result]) -> _Result:
    """Make a call in which nothing counts as reached."""
    _left_out[thread := threading.get_ident()] = sys._getframe()
    try:
        return call()
    finally:
        _left_out.pop(thread, None)


def _is_left_out(frame: FrameType) -> bool:
    if start := _left_out.get(thread := threading.get_ident()):
        outer: FrameType | None = frame
        while outer and outer is not start:
            outer = outer.f_back
        if not outer:
            _left_out.pop(thread, None)
    return thread in _left_out
