"""What becomes of each field of each command that the SDK gives.

A field is `compared`, with the history or else with the baseline alone, or it is `left_out` for the
reason given. One that is in neither list comes from a newer SDK, and the report names it.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class CommandFields:
    compared: str
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> frozenset[str]:
        return frozenset([*self.compared.split(), *self.left_out])


_TIMEOUTS = "schedule_to_close_timeout schedule_to_start_timeout start_to_close_timeout"
_ACTIVITY = f"seq activity_id activity_type headers arguments {_TIMEOUTS} retry_policy cancellation_type"
_NEW_RUN = (
    "workflow_type task_queue workflow_run_timeout workflow_task_timeout memo headers search_attributes "
    "retry_policy versioning_intent"
)
_COUNTER = {"seq": "it only counts the commands of its kind"}
_FROM_THE_CORE = "the SDK sets it, and a workflow cannot"

FIELDS = {
    "user_metadata": CommandFields("summary details"),
    "event_group_markers": CommandFields(
        "label", dict.fromkeys(["inbound_event", "inbound_update"], _FROM_THE_CORE)
    ),
    "start_timer": CommandFields("seq start_to_fire_timeout"),
    "schedule_activity": CommandFields(
        f"{_ACTIVITY} task_queue heartbeat_timeout priority versioning_intent",
        {"do_not_eagerly_execute": "it is a setting of the worker"},
    ),
    "schedule_local_activity": CommandFields(
        f"{_ACTIVITY} local_retry_threshold",
        dict.fromkeys(
            ["attempt", "original_schedule_time", "include_arguments_in_marker", "local_activity_origin"],
            _FROM_THE_CORE,
        ),
    ),
    "start_child_workflow_execution": CommandFields(
        f"{_NEW_RUN} workflow_id input workflow_execution_timeout parent_close_policy cron_schedule "
        "workflow_id_reuse_policy cancellation_type priority versioning_override",
        _COUNTER | {"namespace": _FROM_THE_CORE},
    ),
    "schedule_nexus_operation": CommandFields(
        f"endpoint service operation input {_TIMEOUTS} nexus_header cancellation_type", _COUNTER
    ),
    "signal_external_workflow_execution": CommandFields(
        "workflow_execution child_workflow_id signal_name args headers", _COUNTER
    ),
    "request_cancel_external_workflow_execution": CommandFields("workflow_execution reason", _COUNTER),
    "cancel_child_workflow_execution": CommandFields("child_workflow_seq reason"),
    "cancel_timer": CommandFields("seq"),
    "request_cancel_activity": CommandFields("seq"),
    "request_cancel_local_activity": CommandFields("seq"),
    "request_cancel_nexus_operation": CommandFields("seq"),
    "cancel_signal_workflow": CommandFields("seq"),
    "upsert_workflow_search_attributes": CommandFields("search_attributes"),
    "modify_workflow_properties": CommandFields("upserted_memo"),
    "update_response": CommandFields("protocol_instance_id accepted rejected completed"),
    "set_patch_marker": CommandFields(
        "patch_id", {"deprecated": "deprecating a patch is the step that lets its old branch go"}
    ),
    "respond_to_query": CommandFields("succeeded failed", {"query_id": _FROM_THE_CORE}),
    "complete_workflow_execution": CommandFields("result"),
    "fail_workflow_execution": CommandFields("failure"),
    "cancel_workflow_execution": CommandFields("details"),
    "continue_as_new_workflow_execution": CommandFields(
        f"{_NEW_RUN} arguments backoff_start_interval initial_versioning_behavior"
    ),
}
