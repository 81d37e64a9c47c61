"""Say where a replay's commands part from the history's."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from lzreplay.errors import ReplaySubjectError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.loading import format_location
from lzreplay.replay.run import Run
from lzreplay.text import describe_exception
from lzreplay_adapters.temporal.commands import Command, Line
from lzreplay_adapters.temporal.defaults import as_stored
from lzreplay_adapters.temporal.engine import Logged, core_sentence, describe_chain, location_of
from lzreplay_adapters.temporal.interceptors import Seen
from lzreplay_adapters.temporal.log import attributes_of
from lzreplay_adapters.temporal.matching import Matching
from lzreplay_adapters.temporal.sets import places_of, sorted_at

UNKNOWN_WORKFLOW_ID = "lzreplay-unknown-workflow-id"

_SINGLE_PAYLOADS = ("result", "summary", "details")
_STUCK = (
    "Temporal's Replayer fails here, so open runs would get stuck. "
    "Undo the change, or put it behind workflow.patched()"
)

# Given a recorded command, the name of one of its fields and a value of that field, the value decoded.
Decode = Callable[[Command, str, Any], Any]


class HistoryCheck:
    """Each `of_` method gives findings, and leaves it to the caller whether they fail the check."""

    def __init__(self, run: Run, matching: Matching, seen: Seen, logged: Logged) -> None:
        self.matching, self.history, self.seen = matching, matching.history, seen
        self._run, self._logged = run, logged
        self._locations: dict[Line, str] = {}
        self._updates: dict[str, Any] = {}
        self._signals: dict[str, list[int]] = defaultdict(list)
        for event, name in zip(self.history.events, self.history.names, strict=True):
            if name == "WorkflowExecutionUpdateAccepted":
                self._updates[attributes_of(event).protocol_instance_id] = event
            elif name == "WorkflowExecutionSignaled":
                self._signals[attributes_of(event).signal_name].append(event.event_id)
        self.has_signals = bool(self._signals)

    def of_pair(self, recorded: Command, issued: Command) -> ReplayDivergence | None:
        """The replay's command names something else, or comes too early."""
        event_id, line = recorded.event_id, issued.origin.line
        if _sort(recorded) != _sort(issued):
            label = "workflow.outcome" if recorded.kind == "workflow" else f"{recorded.label}.type"
            return self._finding(event_id, label, str(recorded), str(issued), line)
        if issued.task < recorded.task and (awaited := self.matching.no_longer_awaited(recorded, issued)):
            then, now = (f"in the task at event {one.task}" for one in (recorded, issued))
            label = f"{self.label(recorded)}.timing"
            return self._finding(event_id, label, then, now, line, detail=f"it no longer waits for {awaited}")
        return None

    def of_fields(self, recorded: Command, issued: Command, decode: Decode) -> Iterator[ReplayDivergence]:
        if recorded.fields == issued.fields or _sort(recorded) != _sort(issued):
            return
        for name in recorded.fields | issued.fields:
            stored = recorded.fields.get(name, [])
            candidates = [issued.fields.get(name, []), *issued.also.get(name, ())]
            # The core, and not the workflow, chooses the run of a child that it cancels.
            if stored in candidates or (name == "run_id" and name not in issued.fields):
                continue
            field, dot, part = name.partition(".")
            label = f"{self.label(recorded)}.{field}"
            if self._run.plan.rules.ignores(label):
                self._run.note("ignored", [label])
                continue
            expected, actual, *others = (
                self._run.encoder.encode(as_stored(name, self.read(issued, name, value)))
                for value in (decode(recorded, name, stored), *candidates)
            )
            if expected == actual or expected in others:
                continue
            if UNKNOWN_WORKFLOW_ID.encode() in actual:
                self._run.note("unobserved", [f"{label} (it uses the workflow id, which the history lacks)"])
                continue
            shown = ReplayDivergence(seq=0, kind="command", label=label + dot + part)
            shown = shown.with_values(expected, actual)
            yield self._finding(
                recorded.event_id, label, shown.expected, shown.actual, issued.origin.line, path=shown.path
            )

    def of_missing(self, recorded: Command) -> ReplayDivergence:
        event_id, label, detail = recorded.event_id, self.label(recorded), "the replay never does this"
        return self._finding(event_id, label, str(recorded), "nothing", self.seen.waiting_at, detail=detail)

    def of_unexpected(self, issued: Command) -> ReplayDivergence:
        """A history that stops with an idle run looks the same as one cut amid its last commands."""
        detail = "the history has no such command"
        in_last_task = issued.task == self.history.tasks[-1].started
        if self.matching.idle and (in_last_task or issued.kind == "local_activity"):
            detail += ". If it was cut short, export it again"
        label, line = self.label(issued), issued.origin.line
        return self._finding(issued.task, label, "nothing", str(issued), line, detail=detail)

    def of_rejection(self, update_id: str) -> ReplayDivergence:
        event, error = self._updates[update_id], self.seen.rejections[update_id]
        label, actual = f"update.{_name_of_update(event)}.validator", f"rejected: {describe_exception(error)}"
        return self._finding(event.event_id, label, "accepted", actual, None, location=location_of(error))

    def of_signals(self, task: int) -> Iterator[tuple[ReplayDivergence, int]]:
        """A finding for each signal that has not always reached a handler, and how often it has not."""
        if not self.has_signals:
            return
        for name, count in (self.seen.sent_signals - self.seen.handled_signals).items():
            event_ids = [event_id for event_id in self._signals[name] if event_id < task] or [task]
            event_id = event_ids[min(self.seen.handled_signals[name], len(event_ids) - 1)]
            error = self._logged.why_dropped(name)
            finding = self._finding(
                event_id,
                f"signal.{name}.handler",
                "handled",
                f"dropped: {describe_chain(error)}" if error else "no handler takes it",
                self.seen.line_of_handler("signals", name),
                title=f"signal {name} {'cannot be decoded' if error else 'is not handled'}",
            )
            yield finding, count

    def of_nondeterminism(self, message: str, task: int) -> ReplayDivergence:
        if UNKNOWN_WORKFLOW_ID in message:
            raise ReplaySubjectError(
                'the workflow uses its own id, which this old history lacks. Add "workflowId" to event 1.'
            )
        recorded, given = self.matching.first_mismatch()
        if recorded and recorded.task > task:
            recorded = None
        named = self._event_named_in(message := core_sentence(message))
        event_id = named or (recorded.event_id if recorded else task)
        if recorded and recorded.event_id == event_id:
            expected, actual = _told_apart(recorded, given)
        else:
            given = self._given_in_place_of(event_id) if named else given
            expected, actual = self._describe(event_id) if named else "nothing", str(given or "")
            if actual in ("", expected):
                actual = f"something else ({message})"
        line = (given and given.origin.line) or self.seen.waiting_at
        return self._finding(
            event_id, "workflow.commands", expected, actual, line, detail=_STUCK, blocking=True
        )

    def read(self, issued: Command, name: str, stored: Any) -> Any:
        """A value for that field of the command, sorted wherever the command holds a set."""
        value = self.seen.values.read(stored)
        if issued.origin.sets:
            sent = self.seen.values.read((issued.fields | issued.unrecorded).get(name))
            value = sorted_at(places_of(issued.origin.sets, name, sent), value, (name,))
        if name in _SINGLE_PAYLOADS and isinstance(value, list) and len(value) < 2:
            return next(iter(value), None)
        return value

    def label(self, command: Command) -> str:
        if command.kind == "update" and command.key in self._updates:
            return f"update.{_name_of_update(self._updates[command.key])}"
        return command.label

    def location(self, line: Line | None) -> str | None:
        if line and line not in self._locations:
            self._locations[line] = format_location(*line)
        return self._locations[line] if line else None

    def _event_named_in(self, message: str) -> int | None:
        named = re.search(r"event (\d+)$", message)
        if named and 0 < int(named[1]) <= len(self.history.names):
            return int(named[1])
        patched = (event for event in self.history.events if f"change {self._patch_id(event)}," in message)
        return next((event.event_id for event in patched), None)

    def _patch_id(self, event: Any) -> object:
        marker = event.marker_recorded_event_attributes
        if marker.marker_name != "core_patch" or "patch-data" not in marker.details:
            return None
        patch = self.seen.values.read(marker.details["patch-data"])[0]
        return patch.get("id") if isinstance(patch, dict) else None

    def _describe(self, event_id: int) -> str:
        event, name = self.history.events[event_id - 1], self.history.names[event_id - 1]
        if recorded := next((one for one in self.matching.recorded if one.event_id == event_id), None):
            return (
                f"{self.label(recorded).replace('.', ' ')} ends"
                if recorded.kind == "update"
                else str(recorded)
            )
        if name == "WorkflowExecutionUpdateAccepted":
            return f"update {_name_of_update(event)} is accepted"
        patch_id = self._patch_id(event)
        return name if patch_id is None else f"patch {patch_id}"

    def _given_in_place_of(self, event_id: int) -> Command | None:
        """The first command of the replay that no earlier event accounts for."""
        earlier = {id(issued) for recorded, issued in self.matching.pairs if recorded.event_id < event_id}
        left = (one for one in self.matching.issued if id(one) not in earlier and not one.optional)
        return next((one for one in left if not one.cancels), None)

    def _finding(
        self, seq: int, label: str, expected: str | None, actual: str | None, line: Line | None, **more: Any
    ) -> ReplayDivergence:
        more = {"path": label, "location": self.location(line), **more}
        event = self.history.names[seq - 1]
        return ReplayDivergence(
            seq=seq, event=event, kind="command", label=label, expected=expected, actual=actual, **more
        )


def _sort(command: Command) -> tuple[str, object]:
    return command.name, command.fields.get("outcome")


def _name_of_update(accepted: Any) -> str:
    return str(attributes_of(accepted).accepted_request.input.name)


def _told_apart(recorded: Command, given: Command | None) -> tuple[str, str]:
    if given is None or str(recorded) != str(given):
        return str(recorded), str(given or "nothing")
    expected, actual = (
        f"{one} with id {one.key or one.fields.get('workflow_id')}" for one in (recorded, given)
    )
    return expected, actual
