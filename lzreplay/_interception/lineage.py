"""Follow work into the threads and pools that a thread hands it to."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from lzreplay._base.patches import set_for_now


def follow_work(stack: ExitStack, inherit: Callable[[], Callable[[], None] | None]) -> None:
    """`inherit` is called where work is handed over. What it returns is called where the work runs, first."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit
    submitting = threading.local()

    def inheriting(work: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **named: Any) -> Any:
            assert begin
            begin()
            return work(*args, **named)

        return run if (begin := inherit()) else work

    def start_heir(thread: Any) -> None:
        # Whether a job needs a new worker is a matter of timing.
        if not getattr(submitting, "is_so", False):
            thread.run = inheriting(thread.run)
        start(thread)

    def submit_heir(pool: Any, work: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        submitting.is_so = True
        try:
            return submit(pool, inheriting(work), *args, **named)
        finally:
            submitting.is_so = False

    set_for_now(stack, threading.Thread, "start", start_heir)
    set_for_now(stack, ThreadPoolExecutor, "submit", submit_heir)
