"""Turn the stock Replayer's failure into a finding that shows the two commands."""

import re
from typing import Any

from lzreplay import ReplayDivergence, ReplaySubjectError
from lzreplay.adapter import Shown
from lzreplay_adapters.temporal.commands import Command
from lzreplay_adapters.temporal.engine import core_sentence
from lzreplay_adapters.temporal.facts import NOTHING, plain
from lzreplay_adapters.temporal.findings import UNKNOWN_WORKFLOW_ID, HistoryCheck, name_of_update, shown
from lzreplay_adapters.temporal.matching import Matching

_STUCK = "Temporal's Replayer fails here, so open runs would get stuck. "
_ADVICE = _STUCK + "Undo the change, or put it behind workflow.patched()"
_UPDATE_ADVICE = _STUCK + "Keep a handler of that name, which takes the recorded arguments"


def stuck_finding(check: HistoryCheck, message: str, task: int) -> ReplayDivergence:
    """`message` is the Replayer's, and `task` the one that the replay had reached."""
    if UNKNOWN_WORKFLOW_ID in message:
        raise ReplaySubjectError(
            'the workflow uses its own id, which this old history lacks. Add "workflowId" to event 1.'
        )
    matching, message = check.matching, core_sentence(message)
    recorded, given = matching.first_mismatch()
    event_id = _event_named_in(message, check)
    if refused := _refused_update(check, event_id):
        return refused
    for pair in matching.pairs:
        is_first = not recorded or pair[0].task <= recorded.task
        if pair[0].kind == "local_activity" and pair[0].name != pair[1].name and is_first:
            # Reading the two sides in order leaves out local activities.
            recorded, given = pair
            break
    if recorded and recorded.task <= task and event_id in (None, recorded.event_id):
        event_id = recorded.event_id
        given = given or _given_in_place_of(event_id, matching)
        expected, actual = _told_apart(recorded, given)
    else:
        # A local activity is recorded when it ends, so the two sides in order do not show one that is gone.
        gone = (one.event_id for one in matching.missing() if one.kind == "local_activity")
        event_id = event_id or next(gone, None)
        given = _given_in_place_of(event_id, matching) if event_id else given
        expected = _described(event_id, check) if event_id else NOTHING
        actual = shown(given) if given else NOTHING
    if actual == expected:
        actual = Shown(f"something else ({message})", "something else")
    line = (given and given.origin.line) or check.seen.waiting_at
    return check.finding(
        event_id or task, "workflow.commands", expected, actual, line, detail=_ADVICE, blocking=True
    )


def _refused_update(check: HistoryCheck, event_id: int | None) -> ReplayDivergence | None:
    """The finding for an accepted update that the replay answers without running a handler."""
    for given in check.matching.issued:
        accepted = check.updates.get(given.key) if given.kind == "update" else None
        if accepted and given.key not in check.seen.handled_updates and event_id in (None, accepted.event_id):
            name = name_of_update(accepted)
            return check.finding(
                accepted.event_id,
                "workflow.commands",
                plain(f"update {name} is accepted"),
                plain(f"update {name} reaches no handler"),
                check.seen.line_of_handler("updates", name),
                detail=_UPDATE_ADVICE,
                blocking=True,
            )
    return None


def _event_named_in(message: str, check: HistoryCheck) -> int | None:
    named = re.search(r"event (\d+)$", message)
    if named and 0 < int(named[1]) <= len(check.history.events):
        return int(named[1])
    patched = (event for event in check.history.events if f"change {_patch_id(event, check)}," in message)
    return next((event.event_id for event in patched), None)


def _patch_id(event: Any, check: HistoryCheck) -> object:
    marker = event.marker_recorded_event_attributes
    if marker.marker_name != "core_patch" or "patch-data" not in marker.details:
        return None
    patch = check.seen.values.read(marker.details["patch-data"])[0]
    return patch.get("id") if isinstance(patch, dict) else None


def _described(event_id: int, check: HistoryCheck) -> Shown:
    event, name = check.history.events[event_id - 1], check.history.names[event_id - 1]
    recorded = next((one for one in check.matching.recorded if one.event_id == event_id), None)
    if recorded and recorded.kind == "update":
        return plain(f"{check.label(recorded).replace('.', ' ', 1)} ends")
    if recorded:
        return shown(recorded)
    if name == "WorkflowExecutionUpdateAccepted":
        return plain(f"update {name_of_update(event)} is accepted")
    patch_id = _patch_id(event, check)
    return plain(name) if patch_id is None else Shown(f"patch {patch_id}", "patch")


def _given_in_place_of(event_id: int, matching: Matching) -> Command | None:
    """The first command of the replay that no earlier event accounts for."""
    earlier = {id(issued) for recorded, issued in matching.pairs if recorded.event_id < event_id}
    left = (one for one in matching.issued if id(one) not in earlier)
    return next((one for one in left if not (one.optional or one.cancels)), None)


def _told_apart(recorded: Command, given: Command | None) -> tuple[Shown, Shown]:
    if given is None or str(recorded) != str(given):
        return shown(recorded), shown(given) if given else NOTHING
    expected, actual = (
        shown(one, f" with id {one.key or one.fields.get('workflow_id')}") for one in (recorded, given)
    )
    return expected, actual
