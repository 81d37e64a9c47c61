"""See, from inside the workflow, what its commands do not show."""

import asyncio
import functools
import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.exceptions import ApplicationError
from temporalio.worker import WorkflowInboundInterceptor, WorkflowOutboundInterceptor

from lzreplay_adapters.temporal.commands import Line, Origin
from lzreplay_adapters.temporal.engine import causes
from lzreplay_adapters.temporal.origins import Origins
from lzreplay_adapters.temporal.payloads import Values
from lzreplay_adapters.temporal.sets import SentSet, sets_in
from lzreplay_adapters.temporal.subject import definition


@dataclass
class Seen:
    """What has been learnt of one run. `rejections` and `handled_updates` go by the update's id.

    `main` is the frame of the run method, and `waiting_at` its line after the last activation.
    `on_set` gets each set that the workflow sends, as a payload. While there is an `errand`, a query
    runs that in place of its handler.
    """

    values: Values
    on_set: Callable[[Payload], None] | None = None
    instance: object = None
    main: FrameType | None = None
    waiting_at: Line | None = None
    origins: Origins = field(default_factory=Origins)
    sent_signals: Counter[str] = field(default_factory=Counter)
    handled_signals: Counter[str] = field(default_factory=Counter)
    handled_updates: set[str] = field(default_factory=set)
    rejections: dict[str, Exception] = field(default_factory=dict)
    sets_in_answer: Sequence[SentSet] = ()
    errand: Callable[[], None] | None = None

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
        line = next((one for one in reversed(frames) if self.origins.is_the_users(one[0])), None)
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
        self._seen.origins.watch(self._seen.sets_of)
        super().init(_Outbound(self._seen, outbound))

    async def execute_workflow(self, input: Any) -> Any:
        seen, run_fn = self._seen, input.run_fn
        seen.instance = workflow.instance()
        seen.origins.own_file = (_first_line(run_fn) or ("",))[0]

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
            seen.origins.ending = seen.origin_of(error)
            raise
        seen.origins.ending = Origin(seen.line_of_main(), seen.sets_of("result", [result]))
        return result

    async def handle_signal(self, input: Any) -> None:
        self._seen.handled_signals[input.signal] += 1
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
        try:
            result = await super().handle_update_handler(input)
        except Exception as error:
            seen.origins.coming = seen.origin_of(error)
            raise
        line = seen.line_of_handler("updates", input.update)
        seen.origins.coming = Origin(line, seen.sets_of("result", [result]))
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
        self._seen.origins.coming = Origin(None, self._sets(input))
        return input

    def continue_as_new(self, input: Any) -> Any:
        origins = self._seen.origins
        origins.ending = Origin(origins.line_here(), self._sets(input))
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
