"""The part of a history that its log digest covers.

An SDK or CLI silently drops the fields that are newer than it is. So the digest covers a fixed list
of long-standing fields, which hold what a replay reads or is compared with, and an absent field
equals an empty one. Changing this list changes digests, and so breaks every stored fingerprint.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from temporalio.api.history.v1 import HistoryEvent

from lzreplay import ReplayEvent, ReplaySourceError

OTHER_EVENT = "OtherEvent"

_ACTIVITY_TIMEOUTS = "schedule_to_close_timeout schedule_to_start_timeout start_to_close_timeout"
_NEW_RUN = (
    "workflow_type task_queue input workflow_run_timeout workflow_task_timeout header memo search_attributes"
)
_POLICIES = "workflow_execution_timeout retry_policy cron_schedule"
_CHILD = "initiated_event_id workflow_execution"

_EVENTS = {
    "ActivityTaskCancelRequested": "scheduled_event_id",
    "ActivityTaskCanceled": "scheduled_event_id details",
    "ActivityTaskCompleted": "scheduled_event_id result",
    "ActivityTaskFailed": "scheduled_event_id failure retry_state",
    "ActivityTaskScheduled": "activity_id activity_type task_queue header input retry_policy "
    f"heartbeat_timeout {_ACTIVITY_TIMEOUTS}",
    "ActivityTaskStarted": "scheduled_event_id attempt",
    "ActivityTaskTimedOut": "scheduled_event_id failure retry_state",
    "ChildWorkflowExecutionCanceled": f"{_CHILD} details",
    "ChildWorkflowExecutionCompleted": f"{_CHILD} result",
    "ChildWorkflowExecutionFailed": f"{_CHILD} failure retry_state",
    "ChildWorkflowExecutionStarted": _CHILD,
    "ChildWorkflowExecutionTerminated": _CHILD,
    "ChildWorkflowExecutionTimedOut": f"{_CHILD} retry_state",
    "ExternalWorkflowExecutionCancelRequested": _CHILD,
    "ExternalWorkflowExecutionSignaled": _CHILD,
    "MarkerRecorded": "marker_name details failure",
    "NexusOperationCancelRequestCompleted": "requested_event_id",
    "NexusOperationCancelRequestFailed": "requested_event_id failure",
    "NexusOperationCancelRequested": "scheduled_event_id",
    "NexusOperationCanceled": "scheduled_event_id failure",
    "NexusOperationCompleted": "scheduled_event_id result",
    "NexusOperationFailed": "scheduled_event_id failure",
    "NexusOperationScheduled": "endpoint service operation input schedule_to_close_timeout nexus_header",
    "NexusOperationStarted": "scheduled_event_id operation_token",
    "NexusOperationTimedOut": "scheduled_event_id failure",
    "RequestCancelExternalWorkflowExecutionFailed": f"{_CHILD} cause",
    "RequestCancelExternalWorkflowExecutionInitiated": "workflow_execution child_workflow_only reason",
    "SignalExternalWorkflowExecutionFailed": f"{_CHILD} cause",
    "SignalExternalWorkflowExecutionInitiated": "workflow_execution signal_name input header",
    "StartChildWorkflowExecutionFailed": "initiated_event_id cause",
    "StartChildWorkflowExecutionInitiated": f"{_NEW_RUN} {_POLICIES} workflow_id parent_close_policy "
    "workflow_id_reuse_policy",
    "TimerCanceled": "timer_id",
    "TimerFired": "timer_id",
    "TimerStarted": "timer_id start_to_fire_timeout",
    "UpsertWorkflowSearchAttributes": "search_attributes",
    "WorkflowExecutionCancelRequested": "cause",
    "WorkflowExecutionCanceled": "details",
    "WorkflowExecutionCompleted": "result",
    "WorkflowExecutionContinuedAsNew": f"{_NEW_RUN} new_execution_run_id backoff_start_interval initiator",
    "WorkflowExecutionFailed": "failure retry_state",
    "WorkflowExecutionSignaled": "signal_name input header",
    # Not the workflow id, which an old server's history has only if it is given beside it.
    "WorkflowExecutionStarted": f"{_NEW_RUN} {_POLICIES} parent_workflow_execution attempt continued_failure "
    "continued_execution_run_id last_completion_result original_execution_run_id first_execution_run_id",
    "WorkflowExecutionTerminated": "reason details",
    "WorkflowExecutionTimedOut": "retry_state",
    "WorkflowExecutionUpdateAccepted": "protocol_instance_id accepted_request",
    "WorkflowExecutionUpdateAdmitted": "request",
    "WorkflowExecutionUpdateCompleted": "meta outcome",
    "WorkflowExecutionUpdateRejected": "protocol_instance_id failure",
    "WorkflowPropertiesModified": "upserted_memo",
    "WorkflowTaskCompleted": "started_event_id sdk_metadata",
    "WorkflowTaskFailed": "started_event_id base_run_id new_run_id",
    "WorkflowTaskScheduled": "",
    "WorkflowTaskStarted": "suggest_continue_as_new history_size_bytes",
    "WorkflowTaskTimedOut": "started_event_id",
}
_PARTS = {
    "ActivityFailureInfo": "activity_type activity_id retry_state",
    "ActivityType": "name",
    "ApplicationFailureInfo": "type non_retryable details",
    "CanceledFailureInfo": "details",
    "ChildWorkflowExecutionFailureInfo": "workflow_execution workflow_type retry_state",
    "Duration": "seconds nanos",
    "Failure": "message encoded_attributes cause application_failure_info timeout_failure_info "
    "canceled_failure_info activity_failure_info child_workflow_execution_failure_info",
    "Header": "fields",
    "Input": "header name args",
    "Memo": "fields",
    "Meta": "update_id",
    "Outcome": "success failure",
    "Payload": "metadata data",
    "Payloads": "payloads",
    "Request": "meta input",
    "RetryPolicy": "initial_interval backoff_coefficient maximum_interval maximum_attempts "
    "non_retryable_error_types",
    "SearchAttributes": "indexed_fields",
    "TaskQueue": "name",
    "TimeoutFailureInfo": "timeout_type last_heartbeat_details",
    "WorkflowExecution": "workflow_id run_id",
    "WorkflowTaskCompletedMetadata": "core_used_flags lang_used_flags",
    "WorkflowType": "name",
}
_NAMES = {
    field.name: name
    for field in HistoryEvent.DESCRIPTOR.fields
    if field.message_type and (name := field.message_type.name.removesuffix("EventAttributes")) in _EVENTS
}

_Read = Callable[[Any], Any]


def name_of(event: HistoryEvent) -> str:
    return _NAMES.get(event.WhichOneof("attributes") or "", OTHER_EVENT)


def attributes_of(event: HistoryEvent) -> Any:
    return getattr(event, event.WhichOneof("attributes") or "")


def log_event(event: HistoryEvent) -> ReplayEvent:
    name = name_of(event)
    try:
        covered = {} if name == OTHER_EVENT else _covered(attributes_of(event))
    except ReplaySourceError as error:
        raise ReplaySourceError(f"event {event.event_id}: {error}") from None
    time = event.event_time
    covered["event_time_ns"] = time.seconds * 10**9 + time.nanos
    return ReplayEvent(event.event_id, name, covered)


def _covered(message: Any) -> dict[str, Any]:
    readers = _readers(message.DESCRIPTOR)
    covered = {}
    for field, stored in message.ListFields():
        if (reader := readers.get(field)) and (value := reader[1](stored)):
            covered[reader[0]] = value
    return covered


def _payload(payload: Any) -> dict[str, Any]:
    metadata = payload.metadata
    if not metadata and not payload.data:
        raise ReplaySourceError(
            "a payload has no metadata and no data. Export the history with its payloads encoded."
        )
    return {"metadata": {key: metadata[key] for key in metadata}, "data": payload.data}


@cache
def _readers(message: Descriptor) -> dict[FieldDescriptor, tuple[str, _Read]]:
    names = (_EVENTS | _PARTS)[message.name.removesuffix("EventAttributes")].split()
    return {message.fields_by_name[name]: (name, _reader(message.fields_by_name[name])) for name in names}


def _reader(field: FieldDescriptor) -> _Read:
    member = field.message_type
    if member and member.GetOptions().map_entry:
        read_value = _reader(member.fields_by_name["value"])
        return lambda entries: {key: read_value(entries[key]) for key in entries}
    if field.name == "payloads":
        return lambda payloads: list(map(_payload, payloads))
    if member:
        return _covered
    return lambda value: value if isinstance(value, str | bytes | int | float) else list(value)
