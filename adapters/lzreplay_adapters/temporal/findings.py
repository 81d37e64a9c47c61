"""Say where a replay's commands part from the history's."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from lzreplay import ReplayDivergence
from lzreplay.adapter import Run, Shown, describe_exception, format_location
from lzreplay_adapters.temporal.commands import Command, Line
from lzreplay_adapters.temporal.defaults import as_stored
from lzreplay_adapters.temporal.interceptors import Seen
from lzreplay_adapters.temporal.internals import Logged
from lzreplay_adapters.temporal.log import attributes_of
from lzreplay_adapters.temporal.matching import Matching
from lzreplay_adapters.temporal.payloads import HistoryDecoder, describe_chain, location_of
from lzreplay_adapters.temporal.sets import places_of, sorted_at

UNKNOWN_WORKFLOW_ID = "lzreplay-unknown-workflow-id"

_SINGLE_PAYLOADS = ("result", "summary", "details")


def plain(text: str) -> Shown:
    """Words that hold no data, and so read the same where values are withheld."""
    return Shown(text, text)


NOTHING = plain("nothing")


class HistoryCheck:
    """Each `of_` method gives findings, and leaves it to the caller whether they fail the check."""

    def __init__(self, run: Run, matching: Matching, seen: Seen, logged: Logged) -> None:
        self.matching, self.history, self.seen = matching, matching.history, seen
        self._run, self._logged = run, logged
        self.location = cache(lambda line: format_location(*line) if line else None)
        self.updates: dict[str, Any] = {}
        self._signals: dict[str, list[int]] = defaultdict(list)
        for event, name in zip(self.history.events, self.history.names, strict=True):
            if name == "WorkflowExecutionUpdateAccepted":
                self.updates[attributes_of(event).protocol_instance_id] = event
            elif name == "WorkflowExecutionSignaled":
                self._signals[attributes_of(event).signal_name].append(event.event_id)

    def of_pair(self, recorded: Command, issued: Command) -> ReplayDivergence | None:
        """The replay's command names something else, or comes too early."""
        event_id, line = recorded.event_id, issued.origin.line
        if _sort(recorded) != _sort(issued):
            label = "workflow.outcome" if recorded.kind == "workflow" else f"{recorded.label}.type"
            return self.finding(event_id, label, shown(recorded), shown(issued), line)
        if issued.task < recorded.task and (awaited := self.matching.no_longer_awaited(recorded, issued)):
            then, now = (plain(f"in the task at event {one.task}") for one in (recorded, issued))
            label = f"{self.label(recorded)}.timing"
            return self.finding(event_id, label, then, now, line, detail=f"it no longer waits for {awaited}")
        return None

    def of_fields(
        self, recorded: Command, issued: Command, decoder: HistoryDecoder
    ) -> Iterator[ReplayDivergence]:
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
            if self._run.ignores(label):
                self._run.note("ignored", [label])
                continue
            values = [
                as_stored(name, self.read(issued, name, value, mark_sets=False))
                for value in (decoder.decode(recorded, name, stored), *candidates)
            ]
            expected, actual, *others = map(self._run.encoder.encode, values)
            if expected == actual or expected in others:
                continue
            if UNKNOWN_WORKFLOW_ID.encode() in actual:
                self._run.note("unobserved", [f"{label} (it uses the workflow id, which the history lacks)"])
                continue
            finding = self.finding(recorded.event_id, label, None, None, issued.origin.line)
            if found := self._run.difference(finding, *({part: one} if dot else one for one in values[:2])):
                yield found

    def of_missing(self, recorded: Command) -> ReplayDivergence:
        event_id, label, detail = recorded.event_id, self.label(recorded), "the replay never does this"
        return self.finding(event_id, label, shown(recorded), NOTHING, self.seen.waiting_at, detail=detail)

    def of_unexpected(self, issued: Command) -> ReplayDivergence:
        """A history that stops with an idle run looks the same as one cut amid its last commands."""
        detail = "the history has no such command"
        in_last_task = issued.task == self.history.tasks[-1].started
        if self.matching.idle and (in_last_task or issued.kind == "local_activity"):
            detail += ". If it was cut short, export it again"
        label, line = self.label(issued), issued.origin.line
        return self.finding(issued.task, label, NOTHING, shown(issued), line, detail=detail)

    def of_rejection(self, update_id: str) -> ReplayDivergence:
        event, error = self.updates[update_id], self.seen.rejections[update_id]
        label, actual = (
            f"update.{name_of_update(event)}.validator",
            Shown(f"rejected: {describe_exception(error)}", type(error).__name__),
        )
        return self.finding(
            event.event_id, label, plain("accepted"), actual, None, location=location_of(error)
        )

    def of_signals(self, task: int) -> Iterator[tuple[ReplayDivergence, int]]:
        """A finding for each signal that has not always reached a handler, and how often it has not."""
        for name, count in (self.seen.sent_signals - self.seen.handled_signals).items():
            event_ids = [event_id for event_id in self._signals[name] if event_id < task] or [task]
            event_id = event_ids[min(self.seen.handled_signals[name], len(event_ids) - 1)]
            error = self._logged.why_dropped(name)
            finding = self.finding(
                event_id,
                f"signal.{name}.handler",
                plain("handled"),
                Shown(f"dropped: {describe_chain(error)}", "dropped")
                if error
                else plain("no handler takes it"),
                self.seen.line_of_handler("signals", name),
                title=f"signal {name} {'cannot be decoded' if error else 'is not handled'}",
            )
            yield finding, count

    def read(self, issued: Command, name: str, stored: Any, *, mark_sets: bool) -> Any:
        """A value for that field of the command, sorted wherever the command holds a set.

        A cell marks its sets, since a list that becomes one loses its order. A history has no such marks.
        """
        value = self.seen.values.read(stored)
        if issued.origin.sets:
            sent = self.seen.values.read((issued.fields | issued.unrecorded).get(name))
            value = sorted_at(places_of(issued.origin.sets, name, sent), value, (name,), marked=mark_sets)
        if name in _SINGLE_PAYLOADS and isinstance(value, list) and len(value) < 2:
            return next(iter(value), None)
        return value

    def label(self, command: Command) -> str:
        if command.kind == "update" and command.key in self.updates:
            return f"update.{name_of_update(self.updates[command.key])}"
        return command.label

    def finding(
        self, seq: int, label: str, expected: str | None, actual: str | None, line: Line | None, **more: Any
    ) -> ReplayDivergence:
        more = {"path": label, "restates": True, "location": self.location(line), **more}
        event = self.history.names[seq - 1]
        more.setdefault("title", f"{label} differs from the history at {event}")
        return ReplayDivergence(
            seq=seq, event=event, kind="command", label=label, expected=expected, actual=actual, **more
        )


def shown(command: Command, more: str = "") -> Shown:
    """Where values are withheld, its label still says which command it is."""
    return Shown(f"{command}{more}", command.label)


def _sort(command: Command) -> tuple[str, object]:
    return command.name, command.fields.get("outcome")


def name_of_update(accepted: Any) -> str:
    return str(attributes_of(accepted).accepted_request.input.name)
