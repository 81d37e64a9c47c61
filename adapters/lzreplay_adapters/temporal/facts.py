"""Word a cell that differs from the baseline as a finding about the command that it came from."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lzreplay import ReplayDivergence
from lzreplay.adapter import Shown, StreamFacts

CURRENT_DETAILS, VERSIONING_BEHAVIOR = "workflow.current_details", "workflow.versioning_behavior"

_OF_NO_COMMAND = (CURRENT_DETAILS, VERSIONING_BEHAVIOR)
_SENT = ("input", "result", "memo", "upsert", "headers")
_CELL_KINDS = ("value", "missing", "unexpected")
_FROM_THE_HISTORY = "the expected value is the history's, since the fingerprint does not hold it"


def plain(text: str) -> Shown:
    """Words that hold no data, and so read the same where values are withheld."""
    return Shown(text, text)


NOTHING = plain("nothing")


class Place(NamedTuple):
    """The event that recorded a command, and the line that gave it in the replay."""

    event_id: int
    event: str
    location: str | None


def key_among_several(event_id: int) -> str:
    """Where a checkpoint has several commands with one label, their cell maps this to each value."""
    return f"event {event_id}"


@dataclass
class CommandFacts(StreamFacts):
    """`places` and `oddities` go by label and checkpoint, and `differences` by label and event.

    `places` has the commands behind the cells of their fields, and `differences` the fields that
    differ from the history. An oddity is any other difference from it, which is a cell of its own.
    `settings` has, by label and checkpoint, the line of each value in a cell that no history holds.
    `of_commands` has the labels of all cells but the attributes and the answers to queries.
    """

    places: dict[tuple[str, int], list[Place]] = field(default_factory=dict)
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
        if finding.kind in _CELL_KINDS and (label := finding.label) and label not in _OF_NO_COMMAND:
            if oddity := self.oddities.get((label, finding.seq)):
                finding = _of_an_oddity(finding, oddity)
            elif lines := self.settings.get((label, finding.seq)):
                finding = _of_a_setting(finding, lines)
            elif places := self.places.get((label.rpartition(".")[0], finding.seq)):
                finding = self._of_a_field(finding, places)
        return super().added_to(finding)

    def _of_a_field(self, cell: ReplayDivergence, places: list[Place]) -> ReplayDivergence:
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
