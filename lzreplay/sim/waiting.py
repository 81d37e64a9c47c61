"""Where the tasks of a stuck run are waiting."""

import asyncio
from typing import Any

from lzreplay.sim.outcome import RunFailure, format_origin
from lzreplay.user_code import format_location, is_user_file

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
