"""See, from inside the workflow, what its commands do not show: their lines, their sets, and its handlers.

No interceptor sees a timer or an upsert, so this also wraps methods of the SDK's own workflow instance.
"""

import asyncio
import functools
import inspect
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal
from weakref import WeakKeyDictionary

import temporalio
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.exceptions import ApplicationError
from temporalio.worker import WorkflowInboundInterceptor, WorkflowOutboundInterceptor

from lzreplay.adapter import is_user_file, plain_function
from lzreplay_adapters.temporal.commands import Line, Origin
from lzreplay_adapters.temporal.internals import (
    HANDLER_SETTERS,
    PATCH_METHOD,
    RUNTIME_METHODS,
    definition,
    running_workflow,
)
from lzreplay_adapters.temporal.payloads import PayloadReader, causes
from lzreplay_adapters.temporal.sets import SentSet, sets_in

_INTERCEPTED = frozenset(name for name in vars(WorkflowOutboundInterceptor) if not name.startswith("_"))
_SDK_FOLDER = os.path.join(os.path.dirname(temporalio.__file__), "")
# Each step of a task begins here. Further out lies the SDK's loop, and then our own code.
_STEP = asyncio.Handle._run.__code__


@dataclass
class Seen:
    """What has been learnt of one run. `rejections` and `handled_updates` go by the update's id.

    `given` has an entry for each command of the current activation, in order. `coming` describes the one
    that the running code is about to give, and `ending` the workflow's last, before which other tasks may
    still give theirs. `details` is the text last given to `set_current_details`.

    `main` is the frame of the run method, and `waiting_at` its line after the last activation.
    `on_set` gets each set that the workflow sends, as a payload. While there is an `errand`, a query
    runs that in place of its handler.
    """

    values: PayloadReader
    on_set: Callable[[Payload], None] | None = None
    instance: object = None
    main: FrameType | None = None
    waiting_at: Line | None = None
    given: list[Origin] = field(default_factory=list)
    coming: Origin = field(default_factory=Origin)
    ending: Origin = field(default_factory=Origin)
    own_file: str = ""
    details: str = ""
    details_line: Line | None = None
    _task_lines: WeakKeyDictionary[Any, Line | None] = field(default_factory=WeakKeyDictionary)
    sent_signals: Counter[str] = field(default_factory=Counter)
    handled_signals: Counter[str] = field(default_factory=Counter)
    handled_updates: set[str] = field(default_factory=set)
    # The handlers that the run has set by itself, and those of any kind that it has called.
    handlers_set: list[object] = field(default_factory=list)
    handlers_run: set[object] = field(default_factory=set)
    # The answer to each call of a patch, by its id and whether the call was `deprecate_patch`.
    patches: dict[tuple[str, bool], bool] = field(default_factory=dict)
    rejections: dict[str, Exception] = field(default_factory=dict)
    sets_in_answer: Sequence[SentSet] = ()
    errand: Callable[[], None] | None = None

    def watch(self) -> None:
        """Call it while the run's interceptors are being set up."""
        runtime = running_workflow()
        add_command, create_task, upsert_memo, set_details = (
            getattr(runtime, one) for one in RUNTIME_METHODS
        )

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
            self.coming = Origin(None, self.sets_of("upsert", dict(updates)))
            try:
                return upsert_memo(updates, **kwargs)
            finally:
                self.coming = Origin()

        def noting_details(details: str) -> None:
            set_details(details)
            self.details, self.details_line = details, self.line_here()

        wrappers = noting_command, noting_task, noting_memo, noting_details
        vars(runtime).update(zip(RUNTIME_METHODS, wrappers, strict=True))
        vars(runtime)[PATCH_METHOD] = functools.partial(self._noting_patch, getattr(runtime, PATCH_METHOD))
        for name in HANDLER_SETTERS:
            vars(runtime)[name] = functools.partial(self._noting_handler, getattr(runtime, name))

    def _noting_patch(self, patch: Callable[..., bool], id: str, *, deprecated: bool, **kwargs: Any) -> bool:
        answer = self.patches[id, deprecated] = patch(id, deprecated=deprecated, **kwargs)
        return answer

    def _noting_handler(
        self, setter: Any, name: str | None, handler: object, *args: Any, **kwargs: Any
    ) -> None:
        self.handlers_set.append(handler)
        setter(name, handler, *args, **kwargs)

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

    def sets_of(self, name: str, value: object) -> list[SentSet]:
        """The sets in the value that a command's field is about to get."""
        sets = []
        for path, members in sets_in(value, (name,)):
            # A value that cannot be converted is for the SDK to report.
            with suppress(Exception):
                [payload] = workflow.payload_converter().to_payloads([members])
                if self.on_set and name not in ("failure", "upsert"):
                    self.on_set(payload)
                if isinstance(converted := self.values.read(payload), list):
                    sets.append(SentSet(path, converted))
        return sets

    def line_of_main(self) -> Line | None:
        return (self.main.f_code.co_filename, self.main.f_lineno) if self.main else None

    def line_of_handler(self, kind: Literal["signals", "updates"], name: str) -> Line | None:
        handlers = getattr(definition(type(self.instance)), kind, {})
        handler = handlers.get(name) or handlers.get(None)
        return _first_line(handler.fn) if handler else None

    def origin_of(self, error: BaseException) -> Origin:
        frames = [(frame.f_code.co_filename, at) for frame, at in traceback.walk_tb(error.__traceback__)]
        line = next((one for one in reversed(frames) if self.is_the_users(one[0])), None)
        failure: dict[str, Any] = {}
        for cause in reversed(causes(error)):
            details = list(cause.details) if isinstance(cause, ApplicationError) else []
            failure = {"cause": failure, "application_failure_info": {"details": details}}
        return Origin(line, self.sets_of("failure", failure))


class Inbound(WorkflowInboundInterceptor):
    def __init__(self, seen: Seen, next: WorkflowInboundInterceptor) -> None:
        super().__init__(next)
        self._seen = seen

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        self._seen.watch()
        super().init(_Outbound(self._seen, outbound))

    async def execute_workflow(self, input: Any) -> Any:
        seen, run_fn = self._seen, input.run_fn
        seen.instance = workflow.instance()
        seen.own_file = (_first_line(run_fn) or ("",))[0]

        @functools.wraps(run_fn)
        async def keeping_the_frame(*args: Any) -> Any:
            running = run_fn(*args)
            # Once it has returned, its frame still says at which line.
            seen.main = getattr(running, "cr_frame", None)
            return await running

        input.run_fn = keeping_the_frame
        try:
            result = await super().execute_workflow(input)
        except workflow.ContinueAsNewError:
            raise
        except (Exception, asyncio.CancelledError) as error:
            seen.ending = seen.origin_of(error)
            raise
        seen.ending = Origin(seen.line_of_main(), seen.sets_of("result", [result]))
        return result

    async def handle_signal(self, input: Any) -> None:
        self._seen.handled_signals[input.signal] += 1
        handler = workflow.get_signal_handler(input.signal) or workflow.get_dynamic_signal_handler()
        self._seen.handlers_run.add(plain_function(handler))
        await super().handle_signal(input)

    async def handle_query(self, input: Any) -> Any:
        if errand := self._seen.errand:
            return errand()
        answer = await super().handle_query(input)
        self._seen.sets_in_answer = self._seen.sets_of("result", [answer])
        return answer

    async def handle_update_handler(self, input: Any) -> Any:
        seen = self._seen
        seen.handled_updates.add(input.id)
        handler = workflow.get_update_handler(input.update) or workflow.get_dynamic_update_handler()
        seen.handlers_run.add(plain_function(handler))
        try:
            result = await super().handle_update_handler(input)
        except Exception as error:
            seen.coming = seen.origin_of(error)
            raise
        line = seen.line_of_handler("updates", input.update)
        seen.coming = Origin(line, seen.sets_of("result", [result]))
        return result

    def handle_update_validator(self, input: Any) -> None:
        try:
            super().handle_update_validator(input)
        except Exception as error:
            # The history says that it was accepted, so the replay goes on as if it were.
            self._seen.rejections[input.id] = error


class _Outbound(WorkflowOutboundInterceptor):
    def __init__(self, seen: Seen, next: WorkflowOutboundInterceptor) -> None:
        super().__init__(next)
        self._seen = seen

    def _sets(self, input: Any) -> list[SentSet]:
        arguments = input.args if hasattr(input, "args") else [input.input]
        sets = self._seen.sets_of("input", arguments)
        if memo := getattr(input, "memo", None):
            sets += self._seen.sets_of("memo", memo)
        return sets

    def _coming(self, input: Any) -> Any:
        self._seen.coming = Origin(None, self._sets(input))
        return input

    def continue_as_new(self, input: Any) -> Any:
        self._seen.ending = Origin(self._seen.line_here(), self._sets(input))
        return super().continue_as_new(input)

    def start_activity(self, input: Any) -> Any:
        return super().start_activity(self._coming(input))

    def start_local_activity(self, input: Any) -> Any:
        return super().start_local_activity(self._coming(input))

    async def start_child_workflow(self, input: Any) -> Any:
        return await super().start_child_workflow(self._coming(input))

    async def start_nexus_operation(self, input: Any) -> Any:
        return await super().start_nexus_operation(self._coming(input))

    async def signal_child_workflow(self, input: Any) -> None:
        await super().signal_child_workflow(self._coming(input))

    async def signal_external_workflow(self, input: Any) -> None:
        await super().signal_external_workflow(self._coming(input))


def _first_line(function: Any) -> Line | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else None


def _is_an_interceptors(frame: FrameType) -> bool:
    if frame.f_code.co_name not in _INTERCEPTED:
        return False
    return isinstance(frame.f_locals.get("self"), WorkflowOutboundInterceptor)
