"""How a run ended, all that it did, and where a second run parts from it."""

from __future__ import annotations

import asyncio
import dataclasses
import os
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from lzreplay._base.text import describe_exception, redact
from lzreplay._base.user_code import format_location, is_user_file, raised_at
from lzreplay._workers import WorkerDied
from lzreplay.errors import ReplayHangError, ReplayUsageError
from lzreplay.sim._recording.errors import DecisionMismatch, ReplayMismatch, StepLimitExceeded
from lzreplay.sim._recording.tape import (
    CHOICE_PREFIX,
    FAULT_PREFIX,
    RESERVED_PREFIX,
    DecisionTape,
    TraceEvent,
)
from lzreplay.sim._runs.case import RunOptions
from lzreplay.sim._runs.identity import Hashing, Runtime

if TYPE_CHECKING:
    from lzreplay._fingerprint.log import ReplayLog

StorableKind: TypeAlias = Literal["raised", "check_failed", "deadlock", "step_limit"]
FailureKind: TypeAlias = (
    StorableKind | Literal["timeout", "worker_crashed", "replay_diverged", "usage_error", "never_held"]
)
_REAL_CLOCK = (
    "This may be no bug: pydantic's compiled check reads the real clock, and the simulated one starts in "
    "2000. Compare with datetime.now() in a validator of your own."
)


@dataclass(frozen=True)
class RunFailure:
    """`origin` holds file names and lines, without folders, so that it is the same in every checkout."""

    kind: FailureKind
    message: str
    check: str | None = None
    error_type: str | None = None
    origin: str | None = None
    location: str | None = None
    divergence: ReplayMismatch | None = None
    cause: str | None = None
    traceback: str | None = field(default=None, repr=False, compare=False)

    @property
    def identity(self) -> tuple[str, str | None, str | None, str | None]:
        """Two runs fail the same way if this is equal. Messages may hold ids and addresses."""
        return self.kind, self.check, self.error_type, self.origin

    def adding(self, sentence: str) -> RunFailure:
        return dataclasses.replace(self, message=f"{self.message.rstrip('.')}. {sentence}")

    def __str__(self) -> str:
        check = f" in check {self.check}" if self.check else ""
        location = f" at {self.location}" if self.location else ""
        return f"{self.kind}{check}{location}: {self.message}"


@dataclass(frozen=True)
class RunReport:
    """The tape of a report that is `shrunk` no longer follows from its seed.

    `step_order` is a hash of the order in which tasks and timers ran. `excused` names the errors that were
    still on their way to a possible handler. A capsule keeps neither.
    """

    options: RunOptions
    failure: RunFailure | None
    trace: tuple[TraceEvent, ...] = field(repr=False)
    tape: DecisionTape = field(repr=False)
    tape_complete: bool = True
    shrunk: bool = False
    runtime: Runtime = field(default_factory=Runtime.current, repr=False)
    hashing: Hashing = field(default_factory=Hashing.current, repr=False)
    step_order: int = field(default=0, repr=False, compare=False)
    excused: tuple[str, ...] = field(default=(), compare=False)

    @property
    def seed(self) -> int:
        return self.options.seed

    @property
    def injected_faults(self) -> list[TraceEvent]:
        return [event for event in self.trace if event.name.startswith(FAULT_PREFIX)]

    def to_log(self, *patterns: str) -> ReplayLog:
        """The events whose names match a glob, numbered from 0. By default, the scenario's own."""
        from lzreplay._fingerprint.log import ReplayLog

        def wanted(name: str) -> bool:
            if not patterns:
                return not name.startswith(RESERVED_PREFIX)
            return any(fnmatchcase(name, pattern) for pattern in patterns)

        records = [(event.name, event.payload) for event in self.trace if wanted(event.name)]
        if not records:
            raise ReplayUsageError(
                "the trace has no event for a log. Add some with world.record, or take all with to_log('*')."
            )
        return ReplayLog.from_records(records)


def divergence_failure(mismatch: ReplayMismatch, location: str | None) -> RunFailure:
    return RunFailure("replay_diverged", redact(str(mismatch)), location=location, divergence=mismatch)


def worker_failure(error: ReplayHangError | WorkerDied) -> RunFailure:
    if isinstance(error, ReplayHangError):
        return RunFailure("timeout", str(error.first.detail), location=error.first.location)
    message = f"a worker process died ({error.how})"
    return RunFailure(
        "worker_crashed", message, error_type=f"exit {error.returncode}", location=error.location
    )


def error_failure(error: BaseException, check: str | None = None) -> RunFailure:
    full_story = _format_traceback(error)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, DecisionMismatch):
        return divergence_failure(error.mismatch, raised_at(error))
    if isinstance(error, StepLimitExceeded):
        return RunFailure("step_limit", str(error), check)
    if isinstance(error, ReplayUsageError):
        return RunFailure("usage_error", redact(str(error)), check, location=raised_at(error))
    if isinstance(error, RuntimeError) and "() cannot be called from a running event loop" in str(error):
        advice = "a scenario is already on the simulated loop. Make it async, and await."
        return RunFailure("usage_error", f"{error}: {advice}", check, location=raised_at(error))
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    failure = RunFailure(
        "check_failed" if check else "raised",
        str(describe_exception(error)),
        check,
        type(error).__qualname__,
        # The caller as well, since one helper may assert many different things.
        format_origin([place for place in lines if is_user_file(place[0])][-2:]),
        raised_at(error),
        traceback=full_story,
    )
    # An instance that is raised again, as a mock's is, would bring this run's lines to the next.
    error.__traceback__ = None
    return failure.adding(_REAL_CLOCK) if _is_pydantic_date_check(error) else failure


def name_error(error: BaseException) -> str:
    """Its type and its line, without the message, which may differ in every seed."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    location = raised_at(error)
    return f"{type(error).__qualname__} at {location}" if location else type(error).__qualname__


def _is_pydantic_date_check(error: Any) -> bool:
    core = sys.modules.get("pydantic_core")
    if core is None or not isinstance(error, core.ValidationError):
        return False
    return any(each["type"] in ("date_future", "datetime_future") for each in error.errors())


def _format_traceback(error: BaseException) -> str:
    entry = error.__traceback__
    while entry and entry.tb_next and not is_user_file(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    return redact("".join(traceback.format_exception(type(error), error, entry)))


def format_origin(places: Sequence[tuple[str, int]]) -> str | None:
    return " ".join(f"{os.path.basename(filename)}:{line}" for filename, line in places) or None


def compare_runs(first: RunReport, second: RunReport, *, lines_may_move: bool = False) -> RunFailure | None:
    """The `replay_diverged` failure for the earliest difference, if there is one."""
    mismatch = _first_mismatch(first, second, lines_may_move)
    if mismatch is None:
        return None
    location = second.failure.location if second.failure and second.failure.divergence is mismatch else None
    failure = divergence_failure(mismatch, location)
    for run, ending in (("recording", first.failure), ("replay", second.failure)):
        if ending and not ending.divergence and mismatch.part != "outcome":
            failure = failure.adding(f"The {run} ended in {ending}")
    return failure


def _first_mismatch(first: RunReport, second: RunReport, lines_may_move: bool) -> ReplayMismatch | None:
    shared = min(len(first.trace), len(second.trace))
    if mismatch := _trace_mismatch(first.trace[:shared], second.trace[:shared]):
        return mismatch
    if second.failure and second.failure.divergence:
        return second.failure.divergence
    identities = [
        run.failure and run.failure.identity[: 3 if lines_may_move else 4] for run in (first, second)
    ]
    if identities[0] != identities[1]:
        return ReplayMismatch(
            "outcome", _choices(first.trace[:shared]), shared, first.failure, second.failure
        )
    # Two runs that the watchdog killed had got different distances along the same way.
    if first.failure and first.failure.kind == "timeout":
        return None
    return _trace_mismatch(first.trace, second.trace)


def _trace_mismatch(
    expected: tuple[TraceEvent, ...], actual: tuple[TraceEvent, ...]
) -> ReplayMismatch | None:
    if expected == actual:
        return None
    index, events = next(
        (i, pair) for i, pair in enumerate(zip_longest(expected, actual)) if pair[0] != pair[1]
    )
    return ReplayMismatch("trace", _choices(expected[:index]), index, *events)


def _choices(trace: tuple[TraceEvent, ...]) -> int:
    return sum(event.name.startswith(CHOICE_PREFIX) for event in trace)


_WAITERS_SHOWN = 8


def deadlock_failure(tasks: list[asyncio.Task[Any]], check: str | None) -> RunFailure:
    places = [place for place in map(_waiting_at, tasks) if place]
    return RunFailure(
        "deadlock",
        f"every task is waiting, and no timer is set: {describe_waiters(tasks)}",
        check,
        origin=format_origin(sorted(set(places))),
        location=format_location(*places[-1]) if places else None,
    )


def describe_waiters(tasks: list[asyncio.Task[Any]]) -> str:
    waiters = [
        f"{task.get_name()} at {format_location(*place)}" if (place := _waiting_at(task)) else task.get_name()
        for task in tasks[:_WAITERS_SHOWN]
    ]
    more = len(tasks) - len(waiters)
    return ", ".join(waiters) + (f", and {more:,} more" if more else "")


def _waiting_at(task: asyncio.Task[Any]) -> tuple[str, int] | None:
    """The innermost line of the user's code in the task's chain of awaits."""
    place = None
    coroutine: Any = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        if is_user_file(frame.f_code.co_filename):
            place = frame.f_code.co_filename, frame.f_lineno
        coroutine = coroutine.cr_await
    return place
