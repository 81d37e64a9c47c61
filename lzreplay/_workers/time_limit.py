"""The one time limit: on each step of the user's code, such as an event, a submission or a simulated run.

A step that lasts too long is interrupted: by SIGALRM on the main thread, and elsewhere by an exception
that another thread plants. Neither stops compiled code. So a worker also keeps its step in a mapped
file, the heartbeat, and is killed by its parent when that stands still.
"""

import mmap
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar, copy_context
from itertools import takewhile
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from lzreplay._base.user_code import format_location, is_engine_module, is_user_file, raised_at
from lzreplay.errors import ReplayHangError, ReplayWorkerError

if TYPE_CHECKING:
    from concurrent.futures import Future

_Result = TypeVar("_Result")

TIMEOUT_S = 30.0
# Imports and sources are slow through no fault of the subject's, so they get this many times the limit.
PATIENCE = 20
_LONGEST_S = 10**8
# Progress is looked at this often within the limit. Counting looks spares each step a reading of the clock.
LOOKS = 4
# Whether it is inside a step, the limits there and outside, a count, and the seq, the stream and the event.
_BEAT = struct.Struct("<?ddQq200p200p")
HEARTBEAT_BYTES = _BEAT.size

# A stream, a seq, and the name of the event there.
Step = tuple[str, int, str | None]

# In a worker, this holds its heartbeat.
heartbeat: list[mmap.mmap] = []
# Told of a hang in a thread that could not be interrupted, so that whoever waits for it can stop.
_when_stuck: ContextVar[Callable[[ReplayWorkerError], None] | None] = ContextVar("when_stuck", default=None)
_innermost: dict[int, "TimeLimit | None"] = {}


class Overdue(KeyboardInterrupt):
    """Like Ctrl-C, it passes through `except Exception` and out of asyncio's tasks."""


class Beat(NamedTuple):
    """Where the work is, and how long it may stay there: 0 is for ever. `step` is the latest one."""

    limit_s: float
    is_inside: bool
    step: Step | None

    @classmethod
    def read(cls, data: bytes) -> Self:
        is_inside, inside_s, outside_s, steps, seq, stream, event = _BEAT.unpack(data)
        step = stream.decode(errors="ignore"), seq, event.decode(errors="ignore") or None
        return cls(inside_s if is_inside else outside_s, is_inside, step if steps else None)

    @property
    def place(self) -> str:
        from lzreplay._fingerprint.divergence import SOLE_STREAM

        if not self.step:
            return "before the replay began"
        stream, seq, event = self.step
        what = f"{event} at seq {seq}" if event else "building the subject"
        return f"{'on' if self.is_inside else 'after'} {what}" + (
            "" if stream == SOLE_STREAM else f" of stream {stream}"
        )

    def as_error(self, location: str | None) -> ReplayWorkerError:
        """The error for this hang: a finding if it is within a step, and otherwise a failure to run."""
        from lzreplay._fingerprint.divergence import ReplayDivergence

        advice = "If it is only slow, raise --timeout."
        if not (self.is_inside and self.step):
            line = f" ({location})" if location else ""
            return ReplayWorkerError(f"nothing happened for {self.limit_s:g} s {self.place}{line}. {advice}")
        stream, seq, event = self.step
        finding = ReplayDivergence(
            stream=stream,
            seq=seq,
            event=event,
            kind="timeout",
            location=location,
            title=f"the replay hung on {event}" if event else "the replay hung",
            detail=f"it had not ended after {self.limit_s:g} s. {advice}",
            blocking=True,
        )
        return ReplayHangError([finding])


class TimeLimit:
    """A block in which each step, from `enter` to `leave` in any thread, may last `limit_s`.

    One that lasts longer ends the block with `ReplayHangError`, even if the interruption was swallowed.
    """

    def __init__(self, limit_s: float | None) -> None:
        self._limit_s = min(limit_s or 0, _LONGEST_S)
        self._patience_s = PATIENCE * max(self._limit_s, 1) if limit_s else 0
        self._step: Step | None = None
        self._allowed_s, self._is_inside = self._patience_s, False
        self._steps = self._looks = self._looks_in_vain = self._rings = 0
        self._seen: object = None
        self._hung: tuple[Beat, str | None] | None = None
        self._heartbeat: mmap.mmap | None = None

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._step, self._allowed_s, self._is_inside = (stream, seq, event), self._limit_s, True
        if self._heartbeat is not None:
            self._beat()

    def leave(self) -> None:
        self._allowed_s, self._is_inside = self._patience_s, False
        if self._heartbeat is not None:
            self._heartbeat[0] = False
        if self._hung and sys.exception() is None and self._hung[0].step is self._step:
            raise Overdue

    def is_in_a_step(self) -> bool:
        return self._is_inside

    def pause(self) -> None:
        self._allowed_s = 0
        self._beat()

    def resume(self) -> None:
        self._allowed_s, self._is_inside = self._patience_s, False
        self._beat()

    def __enter__(self) -> Self:
        self._thread, self._undo, self._tracer = threading.get_ident(), ExitStack(), sys.gettrace()
        self._outer, _innermost[self._thread] = _innermost.get(self._thread), self
        self._heartbeat = heartbeat[0] if heartbeat else None
        self.resume()
        if (
            self._limit_s
            and sys.platform != "win32"
            and threading.current_thread() is threading.main_thread()
        ):
            self._look_by_signal()
        elif self._limit_s:
            self._look_from_a_thread()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.pause()
        self._undo.close()
        self._heartbeat = None
        del _innermost[self._thread]
        if outer := self._outer:
            _innermost[self._thread] = outer
            if not outer._is_inside:
                outer._seen = None
            outer._beat()
        if self._rings > 1:
            sys.settrace(self._tracer)
        if self._hung and (error is None or isinstance(error, Exception | Overdue)):
            beat, location = self._hung
            raise beat.as_error((isinstance(error, Overdue) and raised_at(error)) or location) from None

    def _beat(self) -> None:
        if self._heartbeat is None:
            return
        stream, seq, event = self._step or ("", 0, None)
        self._steps += self._step is not None
        _BEAT.pack_into(
            self._heartbeat,
            0,
            self._is_inside,
            self._allowed_s,
            self._allowed_s and self._patience_s,
            self._steps,
            seq,
            stream.encode("utf-8", "replace"),
            event.encode("utf-8", "replace") if event else b"",
        )

    def _is_overdue(self) -> bool:
        self._looks += 1
        # Each step is a new tuple, and the one that was seen is kept alive, so ids tell them apart.
        now = id(self._step), self._step, self._allowed_s
        self._looks_in_vain = self._looks_in_vain + 1 if now == self._seen else 0
        self._seen = now
        if _innermost.get(self._thread) is not self:
            self._looks_in_vain = 0
        if not self._allowed_s or self._looks_in_vain * self._limit_s < LOOKS * self._allowed_s:
            return False
        tops = sys._current_frames()
        if any(
            frame.f_globals.get("__name__") == "bdb" for frame, _ in traceback.walk_stack(tops[self._thread])
        ):
            # Somebody at a breakpoint is not a hang.
            self._allowed_s = self._patience_s = self._limit_s = 0
        elif not self._hung:
            in_turn = [tops.pop(self._thread), *tops.values()]
            location = next(filter(None, map(_line_in, in_turn)), None)
            self._hung = Beat(self._allowed_s, self._is_inside, self._step), location
        else:
            return True
        self._beat()
        return self._hung is not None

    def _look_by_signal(self) -> None:
        def ring(_: int, frame: FrameType | None) -> None:
            if not self._is_overdue():
                return
            self._rings += 1
            if self._rings > 1:
                # The first was swallowed, as by a retry loop. This one is raised again in the handler.
                sys.settrace(lambda *_: None)
                for each in takewhile(lambda each: not _is_ours(each), _called_by_us(frame)):
                    each.f_trace = raise_again
            raise Overdue

        def raise_again(frame: FrameType, event: str, _: object) -> Any:
            if event == "line" and self._allowed_s:
                raise Overdue
            return raise_again

        def put_back() -> None:
            to_next_look_s, _ = signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, outer_handler or signal.SIG_DFL)
            if outer_delay_s:
                # Such as pytest-timeout's.
                passed_s = (self._looks + 1) * period_s - to_next_look_s
                signal.setitimer(signal.ITIMER_REAL, max(outer_delay_s - passed_s, 0.001), outer_period_s)

        period_s = self._limit_s / LOOKS
        outer_handler = signal.signal(signal.SIGALRM, ring)
        outer_delay_s, outer_period_s = signal.setitimer(signal.ITIMER_REAL, period_s, period_s)
        self._undo.callback(put_back)

    def _look_from_a_thread(self) -> None:
        import ctypes

        ended, period_s, give_up = threading.Event(), self._limit_s / LOOKS, _when_stuck.get()

        def watch() -> None:
            while not ended.wait(period_s):
                if self._is_overdue() and self._hung:
                    thread, error = ctypes.c_ulong(self._thread), ctypes.py_object(Overdue)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)
                    # A thread that is blocked, as in a sleep, does not see it.
                    if give_up and self._looks_in_vain * period_s > self._allowed_s + 1:
                        give_up(self._hung[0].as_error(self._hung[1]))

        watcher = threading.Thread(target=watch, name="lzreplay-time-limit", daemon=True)
        watcher.start()
        self._undo.callback(watcher.join)
        self._undo.callback(ended.set)


def in_own_thread(function: Callable[[], _Result]) -> "Future[_Result]":
    """Call the function in a new thread. If it hangs beyond interruption, the future fails."""
    from concurrent.futures import Future, InvalidStateError

    future = Future[_Result]()

    def fail(error: BaseException) -> None:
        with suppress(InvalidStateError):
            future.set_exception(error)

    def work() -> None:
        _when_stuck.set(fail)
        try:
            future.set_result(function())
        except BaseException as error:
            fail(error)

    threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
    return future


def _is_ours(frame: FrameType) -> bool:
    return is_engine_module(frame.f_globals.get("__name__"))


def _called_by_us(top: FrameType | None) -> list[FrameType]:
    """A thread's frames, innermost first, within the outermost that is lzreplay's."""
    frames = [frame for frame, _ in traceback.walk_stack(top)]
    ours = [at for at, frame in enumerate(frames) if _is_ours(frame)]
    return frames[: max(ours, default=0)]


def _line_in(top: FrameType) -> str | None:
    """The innermost line of the user's that lzreplay has called, or else one at which a task waits."""
    frames = _called_by_us(top)
    if asyncio := sys.modules.get("asyncio"):
        loops = [frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "run_forever"]
        waits = [_awaiting(task.get_coro()) for loop in loops[:1] for task in asyncio.all_tasks(loop)]
        # The task that lzreplay made comes before those that the subject did.
        for chain in sorted(
            filter(None, waits), key=lambda chain: is_user_file(chain[-1].f_code.co_filename)
        ):
            frames += chain
    own = (frame for frame in frames if is_user_file(frame.f_code.co_filename))
    return next((format_location(frame.f_code.co_filename, frame.f_lineno) for frame in own), None)


def _awaiting(coroutine: Any) -> list[FrameType]:
    """The frames in which a coroutine waits, innermost first."""
    frame = getattr(coroutine, "cr_frame", None)
    return [*_awaiting(coroutine.cr_await), frame] if frame else []
