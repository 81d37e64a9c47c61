"""A workflow's commands as cells, to be compared with a fingerprint or a revision.

A cell that differs is worded as a finding about the command that it came from.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from temporalio.api.common.v1 import Payload

from lzreplay import ReplayDivergence
from lzreplay.adapter import Run, StreamFacts
from lzreplay_adapters.temporal.commands import Command
from lzreplay_adapters.temporal.findings import NOTHING, HistoryCheck
from lzreplay_adapters.temporal.matching import CommandPair
from lzreplay_adapters.temporal.payloads import PayloadReader

CURRENT_DETAILS, VERSIONING_BEHAVIOR = "workflow.current_details", "workflow.versioning_behavior"

_OF_NO_COMMAND = (CURRENT_DETAILS, VERSIONING_BEHAVIOR)
_SENT = ("input", "result", "memo", "upsert", "headers")
_FROM_THE_HISTORY = "the expected value is the history's, since the fingerprint does not hold it"
_SETTINGS_OF_VERSION_1 = ("input", "timeout", "retry_policy", "cancellation_type")


class CommandPlace(NamedTuple):
    """The event that recorded a command, and the line that gave it in the replay."""

    event_id: int
    event: str
    location: str | None


@dataclass
class CommandFacts(StreamFacts):
    """`places` and `oddities` go by label and checkpoint, and `differences` by label and event.

    `places` has the commands behind the cells of their fields, and `differences` the fields that
    differ from the history. An oddity is any other difference from it, which is a cell of its own.
    `settings` has, by label and checkpoint, the line of each value in a cell that no history holds.
    `of_commands` has the labels of all cells but the attributes and the answers to queries.
    """

    places: dict[tuple[str, int], list[CommandPlace]] = field(default_factory=dict)
    differences: dict[tuple[str | None, int], ReplayDivergence] = field(default_factory=dict)
    oddities: dict[tuple[str | None, int], ReplayDivergence] = field(default_factory=dict)
    of_commands: set[str] = field(default_factory=set)
    settings: dict[tuple[str, int], list[str | None]] = field(default_factory=dict)

    def may_be_added(self, label: str, *, whole: bool) -> bool:
        """State may be added, and so may a field of what is sent. A command or a setting of one may not."""
        if label in self.of_commands:
            return not whole and label.rpartition(".")[2] in _SENT
        return super().may_be_added(label, whole=whole)

    def added_to(self, finding: ReplayDivergence) -> ReplayDivergence:
        if finding.is_of_a_cell and (label := finding.label) and label not in _OF_NO_COMMAND:
            if oddity := self.oddities.get((label, finding.seq)):
                finding = _of_an_oddity(finding, oddity)
            elif lines := self.settings.get((label, finding.seq)):
                finding = _of_a_setting(finding, lines)
            elif places := self.places.get((label.rpartition(".")[0], finding.seq)):
                finding = self._of_a_field(finding, places)
        return super().added_to(finding)

    def _of_a_field(self, cell: ReplayDivergence, places: list[CommandPlace]) -> ReplayDivergence:
        label, path = cell.label or "", cell.path
        if len(places) > 1 and path and (named := re.match(r"\['event (\d+)'\]", path[len(label) :])):
            places = [place for place in places if place.event_id == int(named[1])] or places
            path = label + path[len(label) + named.end() :]
        place = next((one for one in places if (label, one.event_id) in self.differences), places[0])
        own = self.differences.get((label, place.event_id))
        has_no_values = cell.kind == "value" and cell.path is None
        # With values, a part that the baseline lacks has no `expected`, and the history's is not it.
        says_nothing = has_no_values or (cell.kind != "value" and cell.expected is None)
        if own and cell.cause is None and (says_nothing or cell.expected == own.expected):
            return replace(own, stream=cell.stream, detail=_FROM_THE_HISTORY if has_no_values else None)
        finding = replace(
            cell,
            kind="command",
            restates=True,
            seq=place.event_id,
            event=place.event,
            path=path,
            expected=NOTHING if cell.kind == "unexpected" else cell.expected,
            actual=NOTHING if cell.kind == "missing" else cell.actual,
            title=f"{label} differs at {place.event}",
            window=None,
        )
        location = place.location if own else _the_only([one.location for one in places])
        if cell.cause:
            return replace(finding, location=cell.location or location)
        return replace(finding, location=location, detail="it differs from the history too" if own else None)


def _the_only(locations: list[str | None]) -> str | None:
    """No line is better than the line of another command."""
    return locations[0] if len(set(locations)) == 1 else None


def _of_a_setting(cell: ReplayDivergence, lines: list[str | None]) -> ReplayDivergence:
    if index := re.match(r"\[(\d+)\]", (cell.path or "")[len(cell.label or "") :]):
        lines = lines[int(index[1]) :][:1]
    return replace(cell, location=cell.location or _the_only(lines))


def _of_an_oddity(cell: ReplayDivergence, oddity: ReplayDivergence) -> ReplayDivergence:
    if cell.cause:
        location = cell.location or oddity.location
        return replace(oddity, stream=cell.stream, cause=cell.cause, location=location, detail=cell.detail)
    if cell.kind == "unexpected":
        return replace(oddity, stream=cell.stream)
    # The baseline has an oddity here too, and the cells say how the two differ.
    title = f"{cell.label} differs at {oddity.event}"
    values = {"path": cell.path, "expected": cell.expected, "actual": cell.actual}
    return replace(oddity, stream=cell.stream, title=title, **values)  # type: ignore[arg-type]


class CommandCells:
    """Holds the commands since the last checkpoint.

    The fields of a command are observed once its event has come, under that event's label. So a
    command that is early, renamed, new or gone changes one cell, and not one for each field.
    """

    def __init__(self, run: Run, check: HistoryCheck, facts: CommandFacts, values: PayloadReader) -> None:
        self._run, self._check, self._facts, self._values = run, check, facts, values
        self._issued: list[Command] = []
        self._pairs: list[CommandPair] = []
        self._oddities: list[tuple[ReplayDivergence, object]] = []
        self._rejections: set[str] = set()

    def add(self, commands: list[Command]) -> None:
        self._check.matching.add(commands)
        self._issued += (command for command in commands if command.unrecorded)

    def end_task(self, task: int, *, final: bool) -> None:
        check = self._check
        pairs = check.matching.advance(None if final else task)
        self._pairs += pairs
        found = [finding for pair in pairs if (finding := check.of_pair(*pair))]
        for update_id in sorted(check.seen.rejections.keys() - self._rejections):
            self._rejections.add(update_id)
            found.append(check.of_rejection(update_id))
        self._oddities += ((finding, str(finding.actual)) for finding in found)
        if not final:
            return
        self._oddities += ((check.of_missing(one), one.event_id) for one in check.matching.missing())
        self._oddities += (
            (check.of_unexpected(one), {"task": one.task, **self._fields(one)})
            for one in check.matching.unexpected()
            # Its settings are cells already, and whether it is under way depends on the export's moment.
            if one.kind != "local_activity"
        )

    def forget(self) -> None:
        self._issued, self._pairs, self._oddities = [], [], []

    def add_to(self, cells: dict[str, object], task: int) -> None:
        self._add_unrecorded(cells, task)
        if self._run.version == 1:
            return
        self._add_fields(cells, task)
        oddities = defaultdict(list)
        for finding, value in [*self._oddities, *self._check.of_signals(task)]:
            oddities[finding.label or ""].append(value)
            self._facts.oddities.setdefault((finding.label, task), finding)
        for label, values in oddities.items():
            # An attribute may be called `timer` or `memo` too.
            cells[label] = [cells[label], *values] if label in cells else values

    def _add_unrecorded(self, cells: dict[str, object], task: int) -> None:
        lines = defaultdict(list)
        for command in self._issued:
            for name, stored in command.unrecorded.items():
                if self._run.version > 1:
                    value = self._check.read(command, name, stored, mark_sets=True)
                elif name in _SETTINGS_OF_VERSION_1:
                    value = self._values.read(stored)
                else:
                    continue
                label = f"{command.label}.{name}"
                cast(list[Any], cells.setdefault(label, [])).append(value)
                lines[label].append(self._check.location(command.origin.line))
        for label, locations in lines.items():
            self._facts.settings[label, task] = locations

    def _add_fields(self, cells: dict[str, object], task: int) -> None:
        check, groups = self._check, defaultdict(list)
        for recorded, issued in self._pairs:
            if issued.fields:
                event_id = recorded.event_id
                place = CommandPlace(
                    event_id, check.history.names[event_id - 1], check.location(issued.origin.line)
                )
                groups[check.label(recorded)].append((place, self._fields(issued)))
        for command, members in groups.items():
            self._facts.places[command, task] = [place for place, _ in members]
            (_, fields), *others = members
            if others:
                # Several commands with one label share a cell, which maps each one's event to its value.
                names = {name for _, one in members for name in one}
                fields = {
                    name: {f"event {place.event_id}": one.get(name) for place, one in members}
                    for name in names
                }
            for name, value in fields.items():
                cells[f"{command}.{name}"] = value

    def _fields(self, command: Command) -> dict[str, Any]:
        """Without those that are unset, so that a field which a newer SDK adds changes nothing."""
        fields: dict[str, Any] = {}
        for name, stored in command.fields.items():
            if stored:
                group, dot, part = name.partition(".")
                if dot:
                    fields.setdefault(group, {})[part] = stored
                else:
                    fields[name] = self._check.read(command, name, stored, mark_sets=True)
                # A new run's inherited attributes come from the history, and not every export has types.
                if "search_attributes" in (name, command.kind) and name not in command.also:
                    fields[name] = {key: _typed(stored[key], value) for key, value in fields[name].items()}
        return fields


def _typed(attribute: Payload, value: object) -> dict[str, object]:
    """A search attribute's type is not in its value: a keyword and a text are both strings."""
    return {"type": attribute.metadata.get("type", b"").decode(), "value": value}
