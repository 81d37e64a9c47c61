"""See, from inside the workflow, what its commands do not show."""

from contextlib import suppress
from typing import Any, Protocol

from temporalio import workflow
from temporalio.worker import WorkflowInboundInterceptor, WorkflowOutboundInterceptor

from lzreplay_adapters.temporal.payloads import Values
from lzreplay_adapters.temporal.state import sets_in


class Watcher(Protocol):
    instance: object
    values: Values

    def rejected(self, update_id: str, name: str, error: Exception) -> None: ...


def _sent(watcher: Watcher, value: Any) -> Any:
    for members in sets_in(value):
        # A value that cannot be converted is for the SDK to report.
        with suppress(Exception):
            watcher.values.add_set(workflow.payload_converter().to_payloads([members])[0])
    return value


class Inbound(WorkflowInboundInterceptor):
    def __init__(self, watcher: Watcher, next: WorkflowInboundInterceptor) -> None:
        super().__init__(next)
        self._watcher = watcher

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(self._watcher, outbound))

    async def execute_workflow(self, input: Any) -> Any:
        self._watcher.instance = workflow.instance()
        return _sent(self._watcher, await super().execute_workflow(input))

    async def handle_query(self, input: Any) -> Any:
        return _sent(self._watcher, await super().handle_query(input))

    async def handle_update_handler(self, input: Any) -> Any:
        return _sent(self._watcher, await super().handle_update_handler(input))

    def handle_update_validator(self, input: Any) -> None:
        try:
            super().handle_update_validator(input)
        except Exception as error:
            # The history says that it was accepted, so the replay goes on as if it were.
            self._watcher.rejected(input.id, input.update, error)


class _Outbound(WorkflowOutboundInterceptor):
    def __init__(self, watcher: Watcher, next: WorkflowOutboundInterceptor) -> None:
        super().__init__(next)
        self._watcher = watcher

    def _seen(self, input: Any) -> Any:
        _sent(self._watcher, [getattr(input, part, None) for part in ("args", "input", "memo")])
        return input

    def continue_as_new(self, input: Any) -> Any:
        return super().continue_as_new(self._seen(input))

    def start_activity(self, input: Any) -> Any:
        return super().start_activity(self._seen(input))

    def start_local_activity(self, input: Any) -> Any:
        return super().start_local_activity(self._seen(input))

    async def start_child_workflow(self, input: Any) -> Any:
        return await super().start_child_workflow(self._seen(input))

    async def start_nexus_operation(self, input: Any) -> Any:
        return await super().start_nexus_operation(self._seen(input))

    async def signal_child_workflow(self, input: Any) -> None:
        await super().signal_child_workflow(self._seen(input))

    async def signal_external_workflow(self, input: Any) -> None:
        await super().signal_external_workflow(self._seen(input))
