"""What a sample should cover of a run: its steps, what the workflow was given, its patches and its end."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lzreplay import ReplayEvent, ReplaySubjectError
from lzreplay_adapters.temporal.commands import Command, commands_by_event
from lzreplay_adapters.temporal.history import COMMAND_EVENTS, History
from lzreplay_adapters.temporal.internals import LOCAL_ACTIVITY_MARKER, PATCH_MARKER
from lzreplay_adapters.temporal.log import OTHER_EVENT, attributes_of
from lzreplay_adapters.temporal.payloads import HistoryDecoder, PayloadReader, message_fields

# These stand between any two steps, and would hide which followed which.
_ROUTINE = {"ActivityTaskStarted", *(f"WorkflowTask{verb}" for verb in ("Scheduled", "Started", "Completed"))}
# The fields that a workflow's code can read. Those of its own commands follow from these.
_GIVEN = {
    *("input", "result", "failure", "details", "memo", "retry_state", "attempt", "cron_schedule"),
    *("last_completion_result", "continued_failure"),
}


def run_features(
    history: History, decoder: HistoryDecoder, reader: PayloadReader
) -> Iterator[ReplayEvent | str]:
    kind = history.start.workflow_type.name
    commands = commands_by_event(history)

    def read(command: Command | None, name: str, value: Any) -> Any:
        # If the workflow needs a payload that cannot be decoded, the replay says so.
        with suppress(ReplaySubjectError):
            value = decoder.decode(command or Command("workflow"), name, value)
        return tuple(value) if isinstance(value := reader.read(value), list) else value

    for event, name in zip(history.events[: history.settled_length], history.names, strict=False):
        if name in _ROUTINE or name == OTHER_EVENT:
            continue
        attributes, command = attributes_of(event), commands.get(event.event_id)
        about, given = command.name if command else "", dict[str, Any]()
        if name == "MarkerRecorded":
            about, given = _of_marker(attributes, about)
        elif name == "WorkflowExecutionUpdateAccepted":
            request = attributes.accepted_request.input
            about, given = request.name, {"input": request.args}
        elif name not in COMMAND_EVENTS:
            about = getattr(attributes, "signal_name", about)
            given = {field: one for field, one in message_fields(attributes).items() if field in _GIVEN}
        payload = {field: read(command, field, value) for field, value in given.items()}
        yield ReplayEvent(event.event_id, f"{kind} {name} {about}".rstrip(), payload)
        last = f"{name} {about}".rstrip()
    if not history.closed:
        yield f"an open run of {kind}, after {last}"


def _of_marker(marker: Any, activity: str) -> tuple[str, dict[str, Any]]:
    """What it records, and what that gave the workflow."""
    name, key = PATCH_MARKER
    if marker.marker_name == name and key in marker.details:
        with suppress(ValueError, LookupError, TypeError):
            patch = json.loads(marker.details[key].payloads[0].data)
            return f"{'deprecated ' if patch.get('deprecated') else ''}patch {patch['id']}", {}
    if marker.marker_name != LOCAL_ACTIVITY_MARKER[0]:
        return marker.marker_name, {}
    if marker.HasField("failure"):
        return activity, {"failure": marker.failure}
    return activity, {"result": marker.details["result"]} if "result" in marker.details else {}
