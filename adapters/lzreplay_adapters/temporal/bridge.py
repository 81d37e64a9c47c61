"""All use of `temporalio.bridge`, whose messages the SDK does not promise to keep stable."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import chain, repeat
from typing import Any

from google.protobuf.message import Message
from temporalio.api.failure.v1 import Failure
from temporalio.bridge.proto.child_workflow import ChildWorkflowCancellationType
from temporalio.bridge.proto.nexus import NexusOperationCancellationType
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_commands import ActivityCancellationType, WorkflowCommand
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion

from lzreplay_adapters.temporal import commands, defaults
from lzreplay_adapters.temporal.bridge_fields import COMPARED, LEFT_OUT
from lzreplay_adapters.temporal.commands import Command, Origin
from lzreplay_adapters.temporal.history import History
from lzreplay_adapters.temporal.sets import SentSet

Activation = WorkflowActivation
Completion = WorkflowActivationCompletion

_CANCELS = {
    "cancel_timer": "timer",
    "request_cancel_activity": "activity",
    "request_cancel_local_activity": "local_activity",
    "cancel_child_workflow_execution": "child",
    "cancel_signal_workflow": "signal",
    "request_cancel_nexus_operation": "nexus",
}


@cache
def unknown_fields() -> dict[str, list[str]]:
    """By kind of command, the fields of this SDK that are neither compared nor left out on purpose."""
    unknown = {}
    for kind in WorkflowCommand.DESCRIPTOR.fields:
        known = [*COMPARED.get(kind.name, "").split(), *LEFT_OUT.get(kind.name, ())]
        parts = kind.message_type.fields if kind.message_type else ()
        if (names := [part.name for part in parts if part.name not in known]) or not known:
            unknown[kind.name] = names
    return unknown


def signals_in(activation: Activation) -> list[str]:
    return [job.signal_workflow.signal_name for job in activation.jobs if job.HasField("signal_workflow")]


def is_eviction(activation: Activation) -> bool:
    return any(job.HasField("remove_from_cache") for job in activation.jobs)


def is_clean_eviction(activation: Activation) -> bool:
    """Whether the core is done with the run because its history is over."""
    job = activation.jobs[0].remove_from_cache
    return job.reason in (job.CACHE_FULL, job.LANG_REQUESTED)


def versioning_behavior(completion: Completion) -> str:
    return commands.choice(completion.successful, "versioning_behavior")


def no_commands() -> Completion:
    completion = Completion()
    completion.successful.SetInParent()
    return completion


def run_validators(activation: Activation, accepted: Collection[str]) -> None:
    """A replay skips the validators, so it would not notice one that now rejects an accepted update."""
    for job in activation.jobs:
        if job.HasField("do_update") and job.do_update.protocol_instance_id in accepted:
            job.do_update.run_validator = True


def as_query(activation: Activation, name: str) -> Activation:
    """An activation at the same moment, whose only job is the query."""
    query = Activation()
    query.CopyFrom(activation)
    del query.jobs[:]
    job = query.jobs.add().query_workflow
    job.query_id = job.query_type = name
    return query


def answer(completion: Completion) -> Any:
    """The payload that a query returned, or its `Failure`."""
    for command in completion.successful.commands:
        if command.HasField("respond_to_query"):
            result = command.respond_to_query
            return result.failed if result.HasField("failed") else result.succeeded.response
    return completion.failed.failure if completion.HasField("failed") else Failure()


class IssuedCommands:
    """Gives a replay's commands, each as the server would record it. `unread` names what that leaves out."""

    def __init__(self, history: History) -> None:
        self.unread: set[str] = set()
        self._history = history
        self._by_seq: dict[tuple[str, int], Command] = {}
        self._local_sets: dict[tuple[object, ...], Sequence[SentSet]] = {}
        self._ended = False

    def read(
        self, completion: Completion, task: int, origins: Sequence[Origin], ending: Origin
    ) -> list[Command]:
        """`origins` has an entry for each command of the completion."""
        # The SDK goes on to rewrite the original's payloads in place.
        copy = Completion()
        copy.CopyFrom(completion)
        added = []
        for wrapper, origin in zip(copy.successful.commands, chain(origins, repeat(Origin())), strict=False):
            variant = wrapper.WhichOneof("variant") or ""
            message = getattr(wrapper, variant)
            if unknown_fields():
                self._note_unread(wrapper)
            if not (command := self._command(variant, message, task)):
                continue
            command.task = task
            command.origin = ending if command.kind == "workflow" and ending.line else origin
            # Older cores drop whatever follows the workflow's end.
            command.optional |= self._ended
            self._ended |= command.kind == "workflow"
            _add_descriptions(command, wrapper)
            if command.kind == "local_activity":
                self._keep_sets_for_retries(command, message)
            if command.kind in _CANCELS.values():
                self._by_seq[command.kind, message.seq] = command
            added.append(command)
        return added

    def _note_unread(self, wrapper: Any) -> None:
        for kind, message in wrapper.ListFields():
            if kind.name not in COMPARED:
                self.unread.add(f"{kind.name} (new in this SDK)")
            elif isinstance(message, Message):
                given = {part.name for part, _ in message.ListFields()}
                new = given.intersection(unknown_fields().get(kind.name, ()))
                self.unread.update(f"{kind.name}.{name} (new in this SDK)" for name in new)

    def _keep_sets_for_retries(self, command: Command, message: Any) -> None:
        """The SDK gives the command again after a long backoff, past every interceptor."""
        key = (command.name, *(payload.data for payload in message.arguments))
        if message.attempt > 1:
            command.origin = command.origin._replace(sets=self._local_sets.get(key, ()))
        elif command.origin.sets:
            self._local_sets[key] = command.origin.sets

    def _command(self, variant: str, message: Any, task: int) -> Command | None:
        if variant in _CANCELS:
            return self._cancel(_CANCELS[variant], message, task)
        match variant:
            case "schedule_activity":
                return defaults.for_activity(_activity(message), self._history)
            case "schedule_local_activity":
                return _local_activity(message)
            case "start_timer":
                fields = {"duration": commands.duration(message.start_to_fire_timeout)}
                return defaults.for_timer(Command("timer", str(message.seq), "", fields))
            case "start_child_workflow_execution":
                return defaults.for_child(_child(message))
            case "signal_external_workflow_execution":
                return _signal(message)
            case "request_cancel_external_workflow_execution":
                fields = commands.target(message.workflow_execution)
                return Command("cancel_workflow", "", "", fields, unrecorded=_settings(message, "reason"))
            case "schedule_nexus_operation":
                return defaults.for_nexus(_nexus(message), self._history)
            case "upsert_workflow_search_attributes":
                values = commands.search_attributes(message.search_attributes)
                return Command("search_attributes", "", "", {"upsert": values}) if values else None
            case "modify_workflow_properties":
                return Command("memo", "", "", {"upsert": dict(message.upserted_memo.fields)})
            case "update_response" if not message.HasField("accepted"):
                return _update(message)
            case "complete_workflow_execution":
                return commands.ending("completes", result=[message.result])
            case "fail_workflow_execution":
                return commands.ending("fails", failure=message.failure)
            case "cancel_workflow_execution":
                details = message.details.payloads if hasattr(message, "details") else ()
                return commands.ending("is cancelled", details=list(details))
            case "continue_as_new_workflow_execution":
                return defaults.for_new_run(_continue_as_new(message), self._history)
        return None

    def _cancel(self, kind: str, message: Any, task: int) -> Command | None:
        started = self._by_seq.get((kind, message.child_workflow_seq if kind == "child" else message.seq))
        if not started:
            return None
        # What is cancelled in the task that started it never reaches the server.
        started.optional |= started.task == task or kind == "local_activity"
        if kind in ("local_activity", "signal") or started.unrecorded.get("cancellation_type") == "ABANDON":
            return None
        if kind == "child":
            fields = {"workflow_id": started.fields["workflow_id"]}
            return Command(
                "cancel_workflow", "", "", fields, cancels=started, unrecorded=_settings(message, "reason")
            )
        return Command(f"cancel_{kind}", started.key, started.name, cancels=started)


def _add_descriptions(command: Command, wrapper: Any) -> None:
    if wrapper.HasField("user_metadata"):
        described = command.fields if command.kind in commands.DESCRIBED_KINDS else command.unrecorded
        described |= commands.summaries(wrapper)
    if markers := getattr(wrapper, "event_group_markers", None):
        groups = [marker.label for marker in markers if marker.HasField("label")]
        command.unrecorded |= {"event_groups": groups} if groups else {}


def _settings(message: Any, *names: str) -> commands.CommandFields:
    """Those of the named fields that are set, and that this SDK has."""
    settings = {}
    for part, value in message.ListFields():
        if part.name in names:
            settings[part.name] = commands.choice(message, part.name) if part.enum_type else value
    return settings


def _cancellation(message: Any, choices: Any, default: str) -> commands.CommandFields:
    choice = choices.Name(message.cancellation_type)
    return {} if choice == default else {"cancellation_type": choice}


def _activity(message: Any) -> Command:
    fields = commands.routed(message.arguments, message.task_queue, message.headers)
    fields |= commands.activity_options(message)
    unrecorded = _cancellation(message, ActivityCancellationType, "TRY_CANCEL")
    unrecorded |= _settings(message, "versioning_intent")
    return Command("activity", message.activity_id, message.activity_type, fields, unrecorded=unrecorded)


def _local_activity(message: Any) -> Command:
    unrecorded = {
        "input": list(message.arguments),
        "timeout": {
            name: commands.duration(getattr(message, f"{name}_timeout")) for name in commands.NEXUS_TIMEOUTS
        },
        "retry_policy": commands.retry_policy(message, always=True),
        **_cancellation(message, ActivityCancellationType, "TRY_CANCEL"),
    }
    if message.activity_id != str(message.seq):
        unrecorded["activity_id"] = message.activity_id
    if message.HasField("local_retry_threshold"):
        unrecorded["local_retry_threshold"] = commands.duration(message.local_retry_threshold)
    if headers := commands.headers(message.headers):
        unrecorded["headers"] = headers
    return Command("local_activity", str(message.seq), message.activity_type, unrecorded=unrecorded)


def _child(message: Any) -> Command:
    fields = commands.routed(message.input, message.task_queue, message.headers) | commands.child_options(
        message
    )
    unrecorded = _cancellation(message, ChildWorkflowCancellationType, "WAIT_CANCELLATION_COMPLETED")
    unrecorded |= _settings(message, "versioning_intent", "versioning_override")
    return Command("child", "", message.workflow_type, fields, unrecorded=unrecorded)


def _signal(message: Any) -> Command:
    fields = commands.target(message.workflow_execution)
    fields["workflow_id"] = fields["workflow_id"] or message.child_workflow_id
    fields |= {"input": list(message.args), "headers": commands.headers(message.headers)}
    return Command("signal", "", message.signal_name, fields)


def _nexus(message: Any) -> Command:
    unrecorded = _cancellation(message, NexusOperationCancellationType, "WAIT_CANCELLATION_COMPLETED")
    return Command("nexus", "", message.operation, commands.nexus_fields(message), unrecorded=unrecorded)


def _update(message: Any) -> Command:
    failed = message.HasField("rejected")
    fields = {
        "failure": message.rejected if failed else None,
        "result": [] if failed else [message.completed],
    }
    return Command("update", message.protocol_instance_id, "", fields)


def _continue_as_new(message: Any) -> Command:
    sent = commands.routed(message.arguments, message.task_queue, message.headers)
    command = commands.new_run(message, message.workflow_type, sent)
    command.unrecorded = _settings(message, "versioning_intent")
    if policy := commands.retry_policy(message):
        command.unrecorded["retry_policy"] = policy
    return command
