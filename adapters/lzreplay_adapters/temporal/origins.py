"""Note, for each command as the workflow gives it, the line that gave it and the sets that it holds.

No interceptor sees a timer or an upsert, so this wraps methods of the SDK's own workflow instance.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import temporalio
from temporalio import workflow
from temporalio.worker import WorkflowOutboundInterceptor

from lzreplay.adapter import is_user_file
from lzreplay_adapters.temporal.commands import Line, Origin
from lzreplay_adapters.temporal.sets import SentSet

_INTERCEPTED = frozenset(name for name in vars(WorkflowOutboundInterceptor) if not name.startswith("_"))
_SDK_FOLDER = os.path.join(os.path.dirname(temporalio.__file__), "")
# Each step of a task begins here. Further out lies the SDK's loop, and then our own code.
_STEP = asyncio.Handle._run.__code__


class Origins:
    """`given` has an entry for each command of the current activation, in order.

    `coming` describes the command that the running code is about to give. `ending` describes the
    workflow's last one, before which other tasks may still give theirs. `details` is the text last
    given to `set_current_details`.
    """

    def __init__(self) -> None:
        self.given: list[Origin] = []
        self.coming = self.ending = Origin()
        self.own_file = self.details = ""
        self.details_line: Line | None = None
        self._task_lines: WeakKeyDictionary[Any, Line | None] = WeakKeyDictionary()

    def watch(self, sets_of: Callable[[str, object], Sequence[SentSet]]) -> None:
        """Call it while the run's interceptors are being set up."""
        runtime: Any = workflow._Runtime.current()
        add_command, create_task = runtime._add_command, runtime.create_task
        upsert_memo, set_details = runtime.workflow_upsert_memo, runtime.workflow_set_current_details

        def noting_command() -> Any:
            command = add_command()
            coming, self.coming = self.coming, Origin()
            self.given.append(Origin(coming.line or self.line_here(), coming.sets))
            return command

        def noting_task(*args: Any, **kwargs: Any) -> Any:
            task = create_task(*args, **kwargs)
            self._task_lines[task] = self.line_here()
            return task

        def noting_memo(updates: Any, **kwargs: Any) -> Any:
            self.coming = Origin(None, sets_of("upsert", dict(updates)))
            try:
                return upsert_memo(updates, **kwargs)
            finally:
                self.coming = Origin()

        def noting_details(details: str) -> None:
            set_details(details)
            self.details, self.details_line = details, self.line_here()

        runtime._add_command, runtime.create_task = noting_command, noting_task
        runtime.workflow_upsert_memo, runtime.workflow_set_current_details = noting_memo, noting_details

    def line_here(self) -> Line | None:
        """The user's innermost line or, in a task that runs only a library, the line that began the task."""
        frame: FrameType | None = sys._getframe(1)
        while frame and (code := frame.f_code) is not _STEP:
            if self.is_the_users(code.co_filename) and not _is_an_interceptors(frame):
                return code.co_filename, frame.f_lineno
            frame = frame.f_back
        task = asyncio.current_task() if frame else None
        return self._task_lines.get(task) if task else None

    def is_the_users(self, filename: str) -> bool:
        return filename == self.own_file or (is_user_file(filename) and not filename.startswith(_SDK_FOLDER))


def _is_an_interceptors(frame: FrameType) -> bool:
    if frame.f_code.co_name not in _INTERCEPTED:
        return False
    return isinstance(frame.f_locals.get("self"), WorkflowOutboundInterceptor)
