"""A workflow's commands as cells, so that they are compared with a fingerprint or a revision."""

from collections import defaultdict
from typing import Any, cast

from temporalio.api.common.v1 import Payload

from lzreplay import ReplayDivergence
from lzreplay.adapter import Run
from lzreplay_adapters.temporal.commands import Command
from lzreplay_adapters.temporal.facts import CommandFacts, Place, key_among_several
from lzreplay_adapters.temporal.findings import HistoryCheck
from lzreplay_adapters.temporal.matching import Pair
from lzreplay_adapters.temporal.payloads import Values

_SETTINGS_OF_VERSION_1 = ("input", "timeout", "retry_policy", "cancellation_type")


class CommandCells:
    """Holds the commands since the last checkpoint.

    The fields of a command are observed once its event has come, under that event's label. So a
    command that is early, renamed, new or gone changes one cell, and not one for each field.
    """

    def __init__(self, run: Run, check: HistoryCheck, facts: CommandFacts, values: Values) -> None:
        self._run, self._check, self._facts, self._values = run, check, facts, values
        self._issued: list[Command] = []
        self._pairs: list[Pair] = []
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
                place = Place(event_id, check.history.names[event_id - 1], check.location(issued.origin.line))
                groups[check.label(recorded)].append((place, self._fields(issued)))
        for command, members in groups.items():
            self._facts.places[command, task] = [place for place, _ in members]
            (_, fields), *others = members
            if others:
                names = {name for _, one in members for name in one}
                fields = {
                    name: {key_among_several(place.event_id): one.get(name) for place, one in members}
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
