"""What becomes of each field of each command that the SDK gives.

A field is `COMPARED`, with the history or else with the baseline alone, or it is `LEFT_OUT` for the
reason given. One that is in neither comes from a newer SDK, and the report names it.
"""

_TIMEOUTS = "schedule_to_close_timeout schedule_to_start_timeout start_to_close_timeout"
_ACTIVITY = f"seq activity_id activity_type headers arguments {_TIMEOUTS} retry_policy cancellation_type"
_NEW_RUN = (
    "workflow_type task_queue workflow_run_timeout workflow_task_timeout memo headers search_attributes "
    "retry_policy versioning_intent"
)
COMPARED = {
    "user_metadata": "summary details",
    "event_group_markers": "label",
    "start_timer": "seq start_to_fire_timeout",
    "schedule_activity": f"{_ACTIVITY} task_queue heartbeat_timeout priority versioning_intent",
    "schedule_local_activity": f"{_ACTIVITY} local_retry_threshold",
    "start_child_workflow_execution": f"{_NEW_RUN} workflow_id input workflow_execution_timeout priority "
    "parent_close_policy cron_schedule workflow_id_reuse_policy cancellation_type versioning_override",
    "schedule_nexus_operation": f"endpoint service operation input {_TIMEOUTS} nexus_header "
    "cancellation_type",
    "signal_external_workflow_execution": "workflow_execution child_workflow_id signal_name args headers",
    "request_cancel_external_workflow_execution": "workflow_execution reason",
    "cancel_child_workflow_execution": "child_workflow_seq reason",
    "cancel_timer": "seq",
    "request_cancel_activity": "seq",
    "request_cancel_local_activity": "seq",
    "request_cancel_nexus_operation": "seq",
    "cancel_signal_workflow": "seq",
    "upsert_workflow_search_attributes": "search_attributes",
    "modify_workflow_properties": "upserted_memo",
    "update_response": "protocol_instance_id accepted rejected completed",
    "set_patch_marker": "patch_id",
    "respond_to_query": "succeeded failed",
    "complete_workflow_execution": "result",
    "fail_workflow_execution": "failure",
    "cancel_workflow_execution": "details",
    "continue_as_new_workflow_execution": f"{_NEW_RUN} arguments backoff_start_interval "
    "initial_versioning_behavior",
}

_COUNTER = {"seq": "it only counts the commands of its kind"}
_FROM_THE_CORE = "the SDK sets it, and a workflow cannot"
_OF_A_LOCAL_ACTIVITY = "attempt original_schedule_time include_arguments_in_marker local_activity_origin"
LEFT_OUT = {
    "event_group_markers": dict.fromkeys(["inbound_event", "inbound_update"], _FROM_THE_CORE),
    "schedule_activity": {"do_not_eagerly_execute": "it is a setting of the worker"},
    "schedule_local_activity": dict.fromkeys(_OF_A_LOCAL_ACTIVITY.split(), _FROM_THE_CORE),
    "start_child_workflow_execution": _COUNTER | {"namespace": _FROM_THE_CORE},
    "schedule_nexus_operation": _COUNTER,
    "signal_external_workflow_execution": _COUNTER,
    "request_cancel_external_workflow_execution": _COUNTER,
    "set_patch_marker": {"deprecated": "deprecating a patch is the step that lets its old branch go"},
    "respond_to_query": {"query_id": _FROM_THE_CORE},
}
