"""Say where a replay's commands part from the history's."""

import re
import shlex
from collections.abc import Callable
from typing import Any

from lzreplay.errors import ReplaySubjectError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.replay.run import Run
from lzreplay.text import describe_exception
from lzreplay_adapters.temporal.commands import Command
from lzreplay_adapters.temporal.engine import core_sentence, location_of
from lzreplay_adapters.temporal.history import COMMAND_EVENTS, History
from lzreplay_adapters.temporal.log import attributes_of
from lzreplay_adapters.temporal.matching import Matching, first_mismatch
from lzreplay_adapters.temporal.payloads import Values

UNKNOWN_WORKFLOW_ID = "lzreplay-unknown-workflow-id"

_SAFE_TO_DEPLOY = {"input", "result", "failure", "timeout", "retry_policy", "duration"}
_PERHAPS_CUT = ". If it was cut short, export it again"

# Given a recorded command, the name of one of its fields and a value of that field, the value decoded.
Decode = Callable[[Command, str, Any], Any]


class CommandCheck:
    """Adds the first finding for each label to the run."""

    def __init__(self, run: Run, history: History, values: Values, decode: Decode) -> None:
        self._run, self._history, self._values, self._decode = run, history, values, decode
        self._settled: set[str] = set()
        self._updates = {
            attributes_of(event).protocol_instance_id: event
            for event, name in zip(history.events, history.names, strict=True)
            if name == "WorkflowExecutionUpdateAccepted"
        }

    def compare_pairs(self, matching: Matching, before: int) -> None:
        for recorded, issued in matching.pairs:
            if recorded.event_id >= before:
                return
            if _sort(recorded) != _sort(issued):
                label = "workflow.outcome" if recorded.kind == "workflow" else f"{recorded.label}.type"
                self._add(recorded.event_id, label, str(recorded), str(issued))
                continue
            if issued.task < recorded.task:
                self._check_timing(recorded, issued)
            if recorded.fields != issued.fields:
                self._compare_fields(recorded, issued)

    def report_leftovers(self, matching: Matching, *, idle: bool) -> None:
        """A history that stops with an `idle` run looks the same as one cut amid its last commands."""
        for command in matching.missing:
            self._add(
                command.event_id, self._label(command), str(command), "nothing", "the replay never does this"
            )
        last_task = self._history.tasks[-1].started
        for command in matching.unexpected:
            last = idle and (command.task == last_task or command.kind == "local_activity")
            detail = "the history has no such command" + _PERHAPS_CUT * last
            self._add(command.task, self._label(command), "nothing", str(command), detail)

    def report_rejection(self, update_id: str, name: str, error: Exception) -> None:
        event_id = self._updates[update_id].event_id
        rejection = f"rejected: {describe_exception(error)}"
        self._add(event_id, f"update.{name}.validator", "accepted", rejection, location=location_of(error))

    def report_nondeterminism(
        self, matching: Matching, issued: list[Command], message: str, task: int
    ) -> None:
        """After it, ids shift and pairs mean nothing, so only what came before is compared."""
        if UNKNOWN_WORKFLOW_ID in message:
            raise ReplaySubjectError(
                'the workflow uses its own id, which this old history lacks. Add "workflowId" to event 1.'
            )
        recorded, given = first_mismatch(matching, issued)
        if recorded and recorded.task > task:
            recorded = None
        event_id = recorded.event_id if recorded else task
        message = core_sentence(message)
        named = re.search(r"event (\d+)$", message)
        if named and 0 < int(named[1]) <= len(self._history.names):
            event_id = int(named[1])
        elif marker := self._marker_named_in(message):
            event_id = marker
        if recorded is None or recorded.event_id != event_id:
            recorded, given = next((one for one in matching.recorded if one.event_id == event_id), None), None
        self.compare_pairs(matching, before=event_id)
        finding = ReplayDivergence(
            seq=event_id,
            event=self._history.names[event_id - 1],
            kind="command",
            label="workflow.commands",
            path="workflow.commands",
            expected=str(recorded or self._history.names[event_id - 1]),
            actual=str(given or "nothing that matches"),
            detail=self._about(f"open runs would get stuck. The Replayer says: {message}"),
        )
        self._run.diverge(finding, fatal=True)

    def _marker_named_in(self, message: str) -> int | None:
        for event in self._history.events:
            marker = event.marker_recorded_event_attributes
            if marker.marker_name == "core_patch" and "patch-data" in marker.details:
                patch = self._values.read(marker.details["patch-data"])[0]
                if isinstance(patch, dict) and f"change {patch.get('id')}," in message:
                    return event.event_id
        return None

    def _check_timing(self, recorded: Command, issued: Command) -> None:
        """The Replayer lets a command wait for its event, so it misses a wait that was removed."""
        between = self._history.names[issued.task : recorded.task]
        awaited = [
            name for name in between if not name.startswith("WorkflowTask") and name not in COMMAND_EVENTS
        ]
        if awaited and recorded.kind != "local_activity":
            self._add(
                recorded.event_id,
                f"{self._label(recorded)}.timing",
                f"in the task at event {recorded.task}",
                f"in the task at event {issued.task}",
                f"it no longer waits for {awaited[-1]}",
            )

    def _compare_fields(self, recorded: Command, issued: Command) -> None:
        for name, stored in recorded.fields.items():
            field, dot, rest = name.partition(".")
            if name not in issued.fields:
                continue
            candidates = [issued.fields.get(name), *issued.also.get(name, ())]
            label = f"{self._label(recorded)}.{field}"
            if stored in candidates or label in self._settled:
                continue
            if self._run.plan.rules.ignores(label):
                self._run.note("ignored", [label])
                continue
            expected = self._encode(name, self._decode(recorded, name, stored))
            actual = self._encode(name, candidates[0])
            if expected == actual or any(expected == self._encode(name, other) for other in candidates[1:]):
                continue
            if UNKNOWN_WORKFLOW_ID.encode() in actual:
                self._run.note("unobserved", [f"{label} (it uses the workflow id, which the history lacks)"])
                continue
            shown = ReplayDivergence(seq=0, kind="command", label=label + dot + rest).with_values(
                expected, actual
            )
            detail = self._advice(recorded, field)
            self._add(recorded.event_id, label, shown.expected, shown.actual, detail, path=shown.path)

    def _encode(self, name: str, value: Any) -> bytes:
        value = self._values.read(value)
        is_one_result = (
            name in ("result", "summary", "details") and isinstance(value, list) and len(value) < 2
        )
        return self._run.encoder.encode(next(iter(value), None) if is_one_result else value)

    def _advice(self, command: Command, field: str) -> str:
        kind, dot, _ = self._label(command).partition(".")
        # The first star takes in local activities.
        glob = shlex.quote("*" * (kind == "activity") + kind + ".*" * bool(dot) + f".{field}")
        if field == "headers":
            return f"give the worker's --interceptor, or accept it with --ignore {glob}"
        verdict = (
            "Temporal counts this as safe to deploy"
            if field in _SAFE_TO_DEPLOY
            else "the Replayer allows this"
        )
        return f"{verdict}, but behaviour changed. To accept all such changes: --ignore {glob}"

    def _label(self, command: Command) -> str:
        if command.kind == "update" and command.key in self._updates:
            return f"update.{attributes_of(self._updates[command.key]).accepted_request.input.name}"
        return command.label

    def _add(
        self, seq: int, label: str, expected: str | None, actual: str | None, detail: str = "", **more: Any
    ) -> None:
        if label not in self._settled:
            self._settled.add(label)
            place = {"seq": seq, "event": self._history.names[seq - 1], "path": label, **more}
            self._run.diverge(
                ReplayDivergence(
                    kind="command",
                    label=label,
                    expected=expected,
                    actual=actual,
                    detail=self._about(detail),
                    **place,
                )
            )

    def _about(self, detail: str) -> str:
        start = self._history.start
        return f"{start.workflow_type.name} {start.workflow_id}".strip() + f": {detail}" * bool(detail)


def _sort(command: Command) -> tuple[str, object]:
    return command.name, command.fields.get("outcome")
