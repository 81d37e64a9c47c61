"""One run's history, checked for the faults that would hang or mislead the Replayer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent

from lzreplay import ReplaySourceError
from lzreplay_adapters.temporal.log import OTHER_EVENT, attributes_of, log_event, name_of

# Ten times the length at which a server terminates a run.
MAX_EVENTS = 500_000

ENDINGS = {f"WorkflowExecution{end}" for end in ("Completed", "Failed", "Canceled", "ContinuedAsNew")}
_FORCED_ENDINGS = {"WorkflowExecutionTerminated", "WorkflowExecutionTimedOut"}
_TASK_RESULTS = {"WorkflowTaskCompleted", "WorkflowTaskFailed", "WorkflowTaskTimedOut"}
COMMAND_EVENTS = ENDINGS | {
    "ActivityTaskCancelRequested",
    "ActivityTaskScheduled",
    "MarkerRecorded",
    "NexusOperationCancelRequested",
    "NexusOperationScheduled",
    "RequestCancelExternalWorkflowExecutionInitiated",
    "SignalExternalWorkflowExecutionInitiated",
    "StartChildWorkflowExecutionInitiated",
    "TimerCanceled",
    "TimerStarted",
    "UpsertWorkflowSearchAttributes",
    "WorkflowExecutionUpdateAccepted",
    "WorkflowExecutionUpdateCompleted",
    "WorkflowPropertiesModified",
}
# The server writes each of these together with a workflow task, unless one is already due.
_WAKING_EVENTS = {
    "TimerFired",
    *(f"ActivityTask{verb}" for verb in ("Completed", "Failed", "TimedOut")),
    *(f"ChildWorkflowExecution{verb}" for verb in ("Started", "Completed", "Failed")),
}
# These call for no workflow task.
_QUIET_EVENTS = COMMAND_EVENTS | {"WorkflowTaskCompleted", OTHER_EVENT}
_ENDS = "Completed Failed TimedOut Canceled"
# For an event that refers to an earlier one, the name of that. Its last word names the field with its id.
_REFERENCES = {
    subject + verb: opener
    for subject, verbs, opener in [
        ("WorkflowTask", "Started Completed", "WorkflowTaskScheduled"),
        ("ActivityTask", f"Started CancelRequested {_ENDS}", "ActivityTaskScheduled"),
        ("NexusOperation", f"Started CancelRequested {_ENDS}", "NexusOperationScheduled"),
        ("Timer", "Fired Canceled", "TimerStarted"),
        ("ChildWorkflowExecution", f"Started Terminated {_ENDS}", "StartChildWorkflowExecutionInitiated"),
        ("StartChildWorkflowExecution", "Failed", "StartChildWorkflowExecutionInitiated"),
        ("ExternalWorkflowExecution", "Signaled", "SignalExternalWorkflowExecutionInitiated"),
    ]
    for verb in verbs.split()
}
_ID_FIELDS = {
    name: re.findall("[A-Z][a-z]+", one)[-1].lower() + "_event_id" for name, one in _REFERENCES.items()
}
_PAUSE = "workflow_execution_paused_event_attributes"
_ATTRIBUTES_OF_TYPE = {
    number: f"{name.removeprefix('EVENT_TYPE_').lower()}_event_attributes"
    for name, number in EventType.items()
}


@dataclass(frozen=True)
class WorkflowTask:
    """A completed workflow task: the ids of its start, and of the last event that it wrote."""

    started: int
    last: int


class History:
    """Event ids count from 1, so event `n` is `events[n - 1]`."""

    def __init__(self, events: Sequence[HistoryEvent]) -> None:
        self.events = list(events)
        self.names = list(map(name_of, self.events))

    @property
    def start(self) -> Any:
        return self.events[0].workflow_execution_started_event_attributes

    @property
    def closed(self) -> bool:
        return self.names[-1] in ENDINGS | _FORCED_ENDINGS

    def attributes(self, name: str) -> list[Any]:
        return [attributes_of(self.events[at]) for at, other in enumerate(self.names) if other == name]

    def references(self) -> Iterator[tuple[int, str, int]]:
        """The id and name of each event that refers to an earlier one, with the id of that."""
        for event, name in zip(self.events, self.names, strict=True):
            if name in _REFERENCES:
                yield event.event_id, name, getattr(attributes_of(event), _ID_FIELDS[name])

    def run_ids(self) -> list[str]:
        """The first run's id, and then that of each reset. The last one names this run."""
        resets = [failed.new_run_id for failed in self.attributes("WorkflowTaskFailed") if failed.new_run_id]
        return [self.start.original_execution_run_id, *resets]

    @cached_property
    def tasks(self) -> list[WorkflowTask]:
        tasks: list[WorkflowTask] = []
        for event_id, name in enumerate(self.names, 1):
            if name == "WorkflowTaskCompleted":
                tasks.append(WorkflowTask(event_id - 1, event_id))
            elif name in COMMAND_EVENTS and tasks:
                tasks[-1] = WorkflowTask(tasks[-1].started, event_id)
        return tasks

    def completed_part(self, length: int) -> "History | None":
        """Its first `length` events, up to the end of the last workflow task that they hold whole."""
        end = max((task.last for task in self.tasks if task.last <= length), default=0)
        return self if end == len(self.events) else History(self.events[:end]) if end else None

    @cached_property
    def settled_length(self) -> int:
        """Its length without a last task that no event called for.

        A server shows such a task while it delivers an update, and forgets it if the update is rejected.
        """
        length = len(self.names) - (self.names[-1] == "WorkflowTaskStarted")
        if self.names[length - 1] == "WorkflowTaskScheduled" and self.names[length - 2] in _QUIET_EVENTS:
            return length - 1
        return len(self.names)

    def with_true_ending(self, successor: "History") -> "History":
        """The time-skipping server has a retried or cron run continue as new, which no Replayer takes."""
        start, last = successor.start, self.events[-1]
        ending = attributes_of(last)
        if start.initiator or not (
            start.attempt > 1 or (start.cron_schedule and ending.backoff_start_interval.ByteSize())
        ):
            return self
        kind, outcome = "completed", {"result": start.last_completion_result}
        if start.HasField("continued_failure"):
            kind, outcome = "failed", {"failure": start.continued_failure}
        fields: dict[str, Any] = {
            "event_type": f"EVENT_TYPE_WORKFLOW_EXECUTION_{kind.upper()}",
            f"workflow_execution_{kind}_event_attributes": outcome
            | {"new_execution_run_id": ending.new_execution_run_id},
        }
        return History(
            [*self.events[:-1], HistoryEvent(event_id=last.event_id, event_time=last.event_time, **fields)]
        )

    def extends(self, other: "History") -> bool:
        shared = zip(self.events, other.events[: other.settled_length], strict=False)
        is_longer = (self.settled_length, len(self.events)) >= (other.settled_length, len(other.events))
        return is_longer and all(log_event(a) == log_event(b) for a, b in shared)


def checked_history(events: Sequence[HistoryEvent], workflow_id: str = "") -> History:
    """`workflow_id` fills in for a server too old to have written it in the first event."""
    if not events:
        raise ReplaySourceError("the history has no events")
    if len(events) > MAX_EVENTS:
        raise ReplaySourceError(f"the history is longer than the limit of {MAX_EVENTS:,} events")
    history = History(events)
    _check_events(history)
    _check_tasks(history.names)
    _check_references(history)
    _check_end(history)
    history.start.workflow_id = history.start.workflow_id or workflow_id
    return _without_retried_task(history)


def _check_events(history: History) -> None:
    for event_id, event in enumerate(history.events, 1):
        if event.event_id != event_id:
            raise ReplaySourceError(
                f"event {event.event_id} stands where event {event_id} should: "
                "the history is cut, out of order or missing a page"
            )
        stored = event.WhichOneof("attributes")
        if stored != _ATTRIBUTES_OF_TYPE.get(event.event_type) and (stored or not event.worker_may_ignore):
            raise ReplaySourceError(
                f"event {event_id} has an unknown type, or lacks the attributes of its type. "
                "If a newer server wrote it, upgrade temporalio."
            )
        if not event.HasField("event_time"):
            raise ReplaySourceError(f"event {event_id} has no time")
    if history.names[0] != "WorkflowExecutionStarted" or history.names.count(history.names[0]) > 1:
        raise ReplaySourceError("a history has one WorkflowExecutionStarted event, and it comes first")
    start = history.start
    if not (start.workflow_type.name and start.task_queue.name and start.original_execution_run_id):
        raise ReplaySourceError("event 1 lacks the workflow type, the task queue or the original run id")


def _check_tasks(names: Sequence[str]) -> None:
    scheduled = completed = False
    for event_id, (before, name) in enumerate(pairwise(names), 2):
        if (
            before in ENDINGS | _FORCED_ENDINGS
            or (before == "WorkflowTaskStarted" and name not in _TASK_RESULTS | _FORCED_ENDINGS)
            or (name == "WorkflowTaskCompleted" and before != "WorkflowTaskStarted")
            or (name == "WorkflowTaskStarted" and not scheduled)
            or (name in COMMAND_EVENTS and not completed)
        ):
            raise ReplaySourceError(f"event {event_id}, {name}, cannot follow {before}")
        scheduled = name == "WorkflowTaskScheduled" or (scheduled and name not in _TASK_RESULTS)
        completed = name == "WorkflowTaskCompleted" or (completed and name != "WorkflowTaskStarted")


def _check_references(history: History) -> None:
    """The Replayer would blame the workflow for an event that points to the wrong one."""
    for event_id, name, other in history.references():
        if not 0 < other < event_id or history.names[other - 1] != _REFERENCES[name]:
            raise ReplaySourceError(
                f"event {event_id} refers to event {other}, which is no {_REFERENCES[name]}"
            )


def _check_end(history: History) -> None:
    if history.names[-1] not in _WAKING_EVENTS:
        return
    last_task_event = next(
        (name for name in reversed(history.names) if name.startswith("WorkflowTask")), None
    )
    paused = any(event.WhichOneof("attributes") == _PAUSE for event in history.events)
    if last_task_event == "WorkflowTaskCompleted" and not paused:
        raise ReplaySourceError(
            f"the history is cut after event {len(history.names)}: no server stops at {history.names[-1]}"
        )


def _without_retried_task(history: History) -> History:
    """A server shows the retry of a failed task before it stores it, and may then store another."""
    length = len(history.names) - (history.names[-1] == "WorkflowTaskStarted")
    if history.events[length - 1].workflow_task_scheduled_event_attributes.attempt > 1:
        return History(history.events[: length - 1])
    return history
