"""All use of `temporalio.bridge`, whose messages the SDK does not promise to keep stable."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from temporalio.api.failure.v1 import Failure
from temporalio.bridge.proto.child_workflow import ChildWorkflowCancellationType
from temporalio.bridge.proto.nexus import NexusOperationCancellationType
from temporalio.bridge.proto.workflow_activation import WorkflowActivation as Activation
from temporalio.bridge.proto.workflow_commands import ActivityCancellationType
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion as Completion

from lzreplay_adapters.temporal import commands, defaults
from lzreplay_adapters.temporal.commands import Command
from lzreplay_adapters.temporal.history import History

__all__ = [
    "Activation",
    "Completion",
    "IssuedCommands",
    "answer",
    "as_query",
    "is_clean_eviction",
    "is_eviction",
    "no_commands",
    "run_validators",
]

_CANCELS = {
    "cancel_timer": "timer",
    "request_cancel_activity": "activity",
    "request_cancel_local_activity": "local_activity",
    "cancel_child_workflow_execution": "child",
    "cancel_signal_workflow": "signal",
    "request_cancel_nexus_operation": "nexus",
}


def is_eviction(activation: Activation) -> bool:
    return any(job.HasField("remove_from_cache") for job in activation.jobs)


def is_clean_eviction(activation: Activation) -> bool:
    """Whether the core is done with the run because its history is over."""
    job = activation.jobs[0].remove_from_cache
    return job.reason in (job.CACHE_FULL, job.LANG_REQUESTED)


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
    """Gathers a replay's commands, each as the server would record it."""

    def __init__(self, history: History) -> None:
        self.commands: list[Command] = []
        self._history = history
        self._by_seq: dict[tuple[str, int], Command] = {}
        self._ended = False

    def add(self, completion: Completion, task: int) -> list[Command]:
        # The SDK goes on to rewrite the original's payloads in place.
        copy = Completion()
        copy.CopyFrom(completion)
        added = []
        for wrapper in copy.successful.commands:
            variant = wrapper.WhichOneof("variant") or ""
            message = getattr(wrapper, variant)
            if not (command := self._command(variant, message)):
                continue
            command.task = task
            # Older cores drop whatever follows the workflow's end.
            command.optional |= self._ended
            self._ended |= command.kind == "workflow"
            if wrapper.HasField("user_metadata"):
                command.fields |= commands.summaries(wrapper)
            if command.kind in _CANCELS.values():
                self._by_seq[command.kind, message.seq] = command
            added.append(command)
        self.commands += added
        return added

    def _command(self, variant: str, message: Any) -> Command | None:
        if variant in _CANCELS:
            return self._cancel(_CANCELS[variant], message)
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
                return Command("cancel_workflow", "", "", commands.target(message.workflow_execution))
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
                return commands.ending("is cancelled")
            case "continue_as_new_workflow_execution":
                return defaults.for_new_run(_continue_as_new(message), self._history)
        return None

    def _cancel(self, kind: str, message: Any) -> Command | None:
        started = self._by_seq.get((kind, message.child_workflow_seq if kind == "child" else message.seq))
        if not started:
            return None
        # What is cancelled in the task that started it never reaches the server.
        started.optional = True
        if kind in ("local_activity", "signal") or started.unrecorded.get("cancellation_type") == "ABANDON":
            return None
        if kind == "child":
            fields = {"workflow_id": started.fields["workflow_id"]}
            return Command("cancel_workflow", "", "", fields, cancels=started)
        return Command(f"cancel_{kind}", started.key, started.name, cancels=started)


def _cancellation(message: Any, choices: Any, default: str) -> commands.Fields:
    choice = choices.Name(message.cancellation_type)
    return {} if choice == default else {"cancellation_type": choice}


def _activity(message: Any) -> Command:
    fields = {
        "input": list(message.arguments),
        "task_queue": message.task_queue,
        **commands.timeouts(message, commands.ACTIVITY_TIMEOUTS),
        "retry_policy": commands.retry_policy(message, always=True),
        "headers": commands.headers(message.headers),
        "priority": commands.priority(message),
    }
    unrecorded = _cancellation(message, ActivityCancellationType, "TRY_CANCEL")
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
    return Command("local_activity", str(message.seq), message.activity_type, unrecorded=unrecorded)


def _child(message: Any) -> Command:
    fields = {
        "input": list(message.input),
        "task_queue": message.task_queue,
        "headers": commands.headers(message.headers),
        "memo": dict(message.memo),
        **commands.child_options(message),
    }
    unrecorded = _cancellation(message, ChildWorkflowCancellationType, "WAIT_CANCELLATION_COMPLETED")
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
    backoff = getattr(message, "backoff_start_interval", None)
    command = commands.ending(
        "continues as new",
        type=message.workflow_type,
        input=list(message.arguments),
        task_queue=message.task_queue,
        headers=commands.headers(message.headers),
        memo=dict(message.memo),
        search_attributes=commands.search_attributes(message.search_attributes),
        backoff=commands.duration(backoff) if backoff else timedelta(),
        **commands.timeouts(message, commands.NEW_RUN_TIMEOUTS),
    )
    if policy := commands.retry_policy(message):
        command.unrecorded = {"retry_policy": policy}
    return command
