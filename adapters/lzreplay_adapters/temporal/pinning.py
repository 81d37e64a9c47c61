"""Work out from a history which build its run is pinned to, by the rules of Worker Versioning."""

from typing import Any

from temporalio.api.enums.v1 import VersioningBehavior

from lzreplay_adapters.temporal.history import History

_PINNED = VersioningBehavior.VERSIONING_BEHAVIOR_PINNED


def pinned_build(history: History) -> str:
    """The build id, or "" for a run that may yet move to any build, or whose pin this SDK cannot read.

    An override comes first. Without one, the worker that completed the last task has said.
    """
    build, is_pinned = "", False
    override = history.start.versioning_override if history.start.HasField("versioning_override") else None
    for event in history.events:
        if event.HasField("workflow_task_completed_event_attributes"):
            task = event.workflow_task_completed_event_attributes
            build = _build_id(task.deployment_version, task.worker_deployment_version, task.deployment)
            is_pinned = task.versioning_behavior == _PINNED
            # A move ends once a task has completed on its target.
            move = getattr(override, "one_time", None)
            if move and move.target_deployment_version.build_id == build != "":
                override = None
        elif event.HasField("workflow_execution_options_updated_event_attributes"):
            update = event.workflow_execution_options_updated_event_attributes
            if update.unset_versioning_override:
                override = None
            elif update.HasField("versioning_override"):
                override = update.versioning_override
    if override is None:
        return build if is_pinned else ""
    if override.HasField("pinned") or override.behavior == _PINNED:
        return _build_id(override.pinned.version, override.pinned_version, override.deployment) or build
    return ""


def _build_id(version: Any, name_dot_build: str, deployment: Any) -> str:
    """Servers have spelt a version in three ways. The newest comes first."""
    return str(version.build_id or name_dot_build.partition(".")[2] or deployment.build_id)
