"""What a workflow asked the server to do, in one form for the history's side and the replay's."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from temporalio.api.enums.v1 import ContinueAsNewInitiator, ParentClosePolicy, WorkflowIdReusePolicy

from lzreplay_adapters.temporal.history import COMMAND_EVENTS, ENDINGS, History
from lzreplay_adapters.temporal.internals import LOCAL_ACTIVITY_MARKER
from lzreplay_adapters.temporal.log import attributes_of
from lzreplay_adapters.temporal.sets import SentSet

CommandFields = dict[str, Any]
# A file's name, and a line's number.
Line = tuple[str, int]

NO_TIME = timedelta()
NEXUS_TIMEOUTS = ("schedule_to_close", "start_to_close", "schedule_to_start")
ACTIVITY_TIMEOUTS = (*NEXUS_TIMEOUTS, "heartbeat")
NEW_RUN_TIMEOUTS = ("workflow_run", "workflow_task")
CHILD_TIMEOUTS = ("workflow_execution", *NEW_RUN_TIMEOUTS)
# Only some versions of the core record the summary of a local activity, or of a cancellation.
DESCRIBED_KINDS = ("activity", "child", "nexus", "timer")
# The server and the SDK's core keep these up to date, so they say nothing about the workflow's code.
SYSTEM_ATTRIBUTES = ("Temporal", "BuildIds", "BinaryChecksums")
# Span ids are drawn afresh in each replay.
TRACING_HEADERS = frozenset(
    {
        "_tracer-data",
        "__openai_span",
        "_temporal-langsmith-context",
        "dd_trace_span",
        "traceparent",
        "tracestate",
    }
)


class Origin(NamedTuple):
    """The line that gave a command, and the sets that it was given."""

    line: Line | None = None
    sets: Sequence[SentSet] = ()


@dataclass(slots=True)
class Command:
    """Commands of one `kind` and `key` pair off in order, and are then compared by `fields`.

    A field's name up to its first dot is its label. Its value may hold payloads. `name` is the
    type of the activity, child, signal, update or operation, and never the user's data.
    """

    kind: str
    key: str = ""
    name: str = ""
    fields: CommandFields = field(default_factory=dict)
    task: int = 0

    # Of a recorded command.
    event_id: int = 0
    # Of a replayed one: other values that a server may store for a field, whether it may rightly
    # never reach the server, what it cancels, and its settings that no history holds.
    also: dict[str, list[Any]] = field(default_factory=dict)
    optional: bool = False
    cancels: "Command | None" = None
    unrecorded: CommandFields = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)

    @property
    def label(self) -> str:
        if self.fields.get("outcome") == "continues as new":
            return "continue_as_new"
        return f"{self.kind}.{self.name}" if self.name else self.kind

    def __str__(self) -> str:
        if self.kind == "workflow":
            return f"the workflow {self.fields['outcome']}"
        what = self.name or self.fields.get("duration") or self.fields.get("workflow_id", "")
        return f"{self.kind.replace('_', ' ')} {what}".rstrip()


def duration(stored: Any) -> timedelta:
    return timedelta(0, stored.seconds, stored.nanos // 1000)


def timeouts(message: Any, names: tuple[str, ...]) -> CommandFields:
    """An older SDK lacks some of a Nexus operation's, on both sides alike."""
    stored = {name: getattr(message, f"{name}_timeout", None) for name in names}
    return {f"timeout.{name}": duration(value) for name, value in stored.items() if value is not None}


def retry_policy(message: Any, *, always: bool = False) -> CommandFields | None:
    """With the server's defaults in place of what is unset."""
    if not always and not message.HasField("retry_policy"):
        return None
    policy = message.retry_policy
    initial = duration(policy.initial_interval) or timedelta(seconds=1)
    return {
        "initial_interval": initial,
        "backoff_coefficient": policy.backoff_coefficient or 2.0,
        "maximum_interval": duration(policy.maximum_interval) or 100 * initial,
        "maximum_attempts": policy.maximum_attempts,
        "non_retryable_error_types": sorted(policy.non_retryable_error_types),
    }


def priority(message: Any) -> CommandFields:
    return {part.name: value for part, value in message.priority.ListFields()}


def headers(stored: Mapping[str, Any]) -> CommandFields:
    return {key: stored[key] for key in stored if key not in TRACING_HEADERS}


def memo(message: Any) -> CommandFields:
    return dict(getattr(message.memo, "fields", message.memo))


def search_attributes(stored: Any) -> CommandFields:
    stored = getattr(stored, "indexed_fields", stored)
    return {key: stored[key] for key in stored if not key.startswith(SYSTEM_ATTRIBUTES)}


def routed(arguments: Iterable[Any], task_queue: str, header: Mapping[str, Any]) -> CommandFields:
    """The fields of each command that sends arguments to a task queue."""
    return {"input": list(arguments), "task_queue": task_queue, "headers": headers(header)}


def activity_options(message: Any) -> CommandFields:
    policies = {"retry_policy": retry_policy(message, always=True), "priority": priority(message)}
    return timeouts(message, ACTIVITY_TIMEOUTS) | policies


def child_options(message: Any) -> CommandFields:
    """Those that the command and the event spell alike. An unset policy means the first one."""
    close, reuse = message.parent_close_policy or 1, message.workflow_id_reuse_policy or 1
    return {
        "memo": memo(message),
        "workflow_id": message.workflow_id,
        **timeouts(message, CHILD_TIMEOUTS),
        "retry_policy": retry_policy(message),
        "parent_close_policy": _enum_name(ParentClosePolicy, close),
        "id_reuse_policy": _enum_name(WorkflowIdReusePolicy, reuse),
        "cron_schedule": message.cron_schedule,
        "search_attributes": search_attributes(message.search_attributes),
        "priority": priority(message),
    }


def _enum_name(enum: Any, number: int) -> str:
    return str(enum.Name(number)).partition("POLICY_")[2] if number in enum.values() else str(number)


def choice(message: Any, name: str) -> str:
    """The name of an enum field's value. It is empty if the field is unset, or newer than the SDK."""
    if not (number := getattr(message, name, 0)):
        return ""
    value = message.DESCRIPTOR.fields_by_name[name].enum_type.values_by_number.get(number)
    return str(value.name).rpartition("BEHAVIOR_")[2] if value else str(number)


def summaries(message: Any) -> CommandFields:
    metadata = message.user_metadata
    return {part.name: [payload] for part, payload in metadata.ListFields()}


def recorded_commands(history: History) -> Iterator[Command]:
    task = 0
    by_event_id: dict[int, Command] = {}
    for event, name in zip(history.events, history.names, strict=True):
        if name == "WorkflowTaskCompleted":
            task = event.event_id - 1
        elif name in COMMAND_EVENTS and (command := _recorded(name, attributes_of(event), by_event_id)):
            command.task, command.event_id = task, event.event_id
            if event.HasField("user_metadata") and command.kind in DESCRIBED_KINDS:
                command.fields |= summaries(event)
            by_event_id[event.event_id] = command
            yield command


def still_open(history: History, recorded: list[Command]) -> list[Command]:
    """What was started, and by the end of the history has neither closed nor been cancelled."""
    closed = {other for _, name, other in history.references() if not name.endswith("Started")}
    cancelled = {one.fields["workflow_id"] for one in recorded if one.kind == "cancel_workflow"}
    return [
        command
        for command in recorded
        if command.event_id not in closed and command.fields.get("workflow_id") not in cancelled
    ]


def _recorded(name: str, stored: Any, earlier: Mapping[int, Command]) -> Command | None:
    if name in ENDINGS:
        return _ending(name, stored)
    match name:
        case "ActivityTaskScheduled":
            fields = _routed(stored) | activity_options(stored)
            return Command("activity", stored.activity_id, stored.activity_type.name, fields)
        case "TimerStarted":
            return Command("timer", stored.timer_id, "", {"duration": duration(stored.start_to_fire_timeout)})
        case "TimerCanceled":
            return Command("cancel_timer", stored.timer_id)
        case "StartChildWorkflowExecutionInitiated":
            return Command("child", "", stored.workflow_type.name, _routed(stored) | child_options(stored))
        case "SignalExternalWorkflowExecutionInitiated":
            sent = {"input": list(stored.input.payloads), "headers": headers(stored.header.fields)}
            return Command("signal", "", stored.signal_name, target(stored.workflow_execution, stored) | sent)
        case "RequestCancelExternalWorkflowExecutionInitiated":
            return Command("cancel_workflow", "", "", target(stored.workflow_execution, stored))
        case "ActivityTaskCancelRequested" | "NexusOperationCancelRequested":
            started = earlier.get(stored.scheduled_event_id)
            return Command(f"cancel_{started.kind}", started.key, started.name) if started else None
        case "NexusOperationScheduled":
            return Command("nexus", "", stored.operation, nexus_fields(stored))
        case "UpsertWorkflowSearchAttributes":
            values = search_attributes(stored.search_attributes)
            return Command("search_attributes", "", "", {"upsert": values}) if values else None
        case "WorkflowPropertiesModified":
            return Command("memo", "", "", {"upsert": dict(stored.upserted_memo.fields)})
        case "WorkflowExecutionUpdateCompleted":
            outcome = stored.outcome
            failure = outcome.failure if outcome.HasField("failure") else None
            fields = {"failure": failure, "result": list(outcome.success.payloads)}
            return Command("update", stored.meta.update_id, "", fields)
        case "MarkerRecorded" if stored.marker_name == LOCAL_ACTIVITY_MARKER[0]:
            return _local_activity(stored)
    return None


def _local_activity(marker: Any) -> Command | None:
    try:
        data = json.loads(dict(marker.details)[LOCAL_ACTIVITY_MARKER[1]].payloads[0].data)
        return Command("local_activity", str(data["seq"]), str(data["activity_type"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        return None  # The Replayer reports a marker that it cannot read.


def _routed(stored: Any) -> CommandFields:
    return routed(stored.input.payloads, stored.task_queue.name, stored.header.fields)


def target(execution: Any, command: Any = None) -> CommandFields:
    """The core, and not the workflow, chooses the run id of a child."""
    run_id = "" if getattr(command, "child_workflow_only", False) else execution.run_id
    return {"workflow_id": execution.workflow_id, "run_id": run_id}


def nexus_fields(message: Any) -> CommandFields:
    return {
        "endpoint": message.endpoint,
        "service": message.service,
        "input": [message.input],
        **timeouts(message, NEXUS_TIMEOUTS),
        "headers": {key.lower(): value for key, value in headers(message.nexus_header).items()},
    }


def ending(outcome: str, **fields: Any) -> Command:
    return Command("workflow", "", "", {"outcome": outcome, **fields})


def _ending(name: str, stored: Any) -> Command:
    match name:
        case "WorkflowExecutionCompleted":
            return ending("completes", result=list(stored.result.payloads))
        case "WorkflowExecutionFailed":
            return ending("fails", failure=stored.failure)
        case "WorkflowExecutionCanceled":
            return ending("is cancelled", details=list(stored.details.payloads))
    if stored.initiator > ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW:
        # An old server records the end of a cron or retried run this way.
        if stored.HasField("failure"):
            return ending("fails", failure=stored.failure)
        return ending("completes", result=list(stored.last_completion_result.payloads))
    return new_run(stored, stored.workflow_type.name, _routed(stored))


def new_run(message: Any, workflow_type: str, sent: CommandFields) -> Command:
    """An older SDK's command has no backoff."""
    backoff = getattr(message, "backoff_start_interval", None)
    return ending(
        "continues as new",
        type=workflow_type,
        **sent,
        memo=memo(message),
        **timeouts(message, NEW_RUN_TIMEOUTS),
        search_attributes=search_attributes(message.search_attributes),
        backoff=duration(backoff) if backoff else NO_TIME,
        versioning_behavior=choice(message, "initial_versioning_behavior"),
    )


def commands_by_event(history: History) -> dict[int, Command]:
    """For each event, the command that it records or answers."""
    commands = {command.event_id: command for command in recorded_commands(history)}
    return commands | {
        event_id: commands[other] for event_id, _, other in history.references() if other in commands
    }
