"""Judge each place where a cell differs from its baseline: ignored, accepted, added, or a divergence.

A finding shows only a label's first differing place. What is let pass must never hide the next one, so
every place is judged, at every checkpoint, until one is refused.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from blake3 import blake3

from lzreplay._base.text import Shown
from lzreplay._encoding.paths import ONE_OF_SEVERAL, Patterns, hiding_absence, selectors_of
from lzreplay._encoding.reading.alignment import aligned
from lzreplay._encoding.reading.decoding import lazily
from lzreplay._encoding.reading.difference import Place, differing_places
from lzreplay._encoding.reading.links import LinkedValue, has_links
from lzreplay._encoding.reading.regions import Pair, Region, changed_regions, members_of
from lzreplay._encoding.stored import stored_without
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.summary import LogSummary

Steps = tuple[str, ...]
# A label, and the steps to a place inside its value.
Spot = tuple[str, Steps]

_NOT_NEW = "the baseline has this too, at another time or in another stream, so it is not new"
_RAISES = "a new exception cannot be accepted"
# What stands for the value of a property or a method that raised.
_RAISED = re.compile(r"<raised \w+>")
_A_ROW = "the baseline's events add keys here too, or it has none, so this is a row of data and no new field"


class Facts(Protocol):
    """What a driver says of the stream."""

    @property
    def type(self) -> str | None: ...
    @property
    def defaults(self) -> Mapping[str, bytes]: ...
    def may_be_added(self, label: str, *, whole: bool) -> bool: ...
    def added_to(self, finding: ReplayDivergence) -> ReplayDivergence: ...


class Accepted(NamedTuple):
    """From `seq` on, a place holds a value of this `digest`. With none, it no longer differs."""

    seq: int
    event: str | None
    label: str
    steps: Steps
    digest: bytes | None
    selectors: frozenset[str]


@dataclass
class StreamChanges:
    """How a stream differs from its baseline, whose `labels` these are.

    `added` has the finding that each addition would otherwise be. `refused` holds all places that did
    not pass if the rules are exhaustive, and otherwise the first few. The selectors in
    `ignored_by` hid a whole label, and those in `ignored_inside` a place.
    """

    stream: str
    type: str | None = None
    log: LogSummary | None = None
    labels: Collection[str] = ()
    accepted: list[Accepted] = field(default_factory=list)
    added: dict[Spot, ReplayDivergence] = field(default_factory=dict)
    refused: set[Spot] = field(default_factory=set)
    ignored_by: set[str] = field(default_factory=set)
    ignored_inside: set[str] = field(default_factory=set)
    newly_raises: bool = False

    def additions(self) -> Iterator[str]:
        """Each as a selector, which stands for all items and rows. Where values are private, a key is too."""
        for label, steps in self.added:
            root = f"{self.type}:{label}" if self.type else label
            path = [step if step[0] == "." else "[*]" for step in steps if not ONE_OF_SEVERAL.match(step)]
            yield Shown("".join([root, *path[:-1], *steps[-1:]]), "".join([root, *path]))

    def refuse(self, spot: Spot, why: str) -> Iterator[ReplayDivergence]:
        """Take back an addition. That gives a finding, unless its label has one."""
        finding = self.added.pop(spot)
        if all(label != spot[0] for label, _ in self.refused):
            yield replace(finding, detail=why)
        self.refused.add(spot)


class Judge:
    """Judges one stream. A driver may learn the stream's `facts` only as it replays, so they come late.

    `defaults` are those of the baseline's class. A fingerprint has none, so the replay's own stand in.
    """

    def __init__(
        self,
        stream: str,
        rules: LabelRules,
        facts: Callable[[], Facts],
        defaults: Mapping[str, bytes] | None = None,
    ) -> None:
        self.rules, self._facts, self._defaults = rules, facts, defaults
        self.changes = StreamChanges(stream)
        # For each label that differs: the values that were last judged, and the places accepted in them.
        self._judged: dict[str, Pair] = {}
        self._standing: dict[str, dict[Steps, Accepted]] = defaultdict(dict)

    def ignores(self, label: str) -> bool:
        selectors = selectors_of(self.rules.ignoring(label, self._facts().type), ())
        self.changes.ignored_by |= selectors
        return bool(selectors)

    def is_settled(self, label: str) -> bool:
        """Whether no later value of a label could be judged otherwise."""
        is_added = (label, ()) in self.changes.added and label not in (self._defaults or ())
        return is_added or (label, ()) in self.changes.refused

    def refusal(
        self, finding: ReplayDivergence, expected: bytes | None, actual: bytes | None, *, is_new: bool = False
    ) -> ReplayDivergence | None:
        """The finding with the first place that does not pass, if there is one.

        `is_new` says that the baseline never has the label. A value that is unknown is one place.
        """
        label, facts, rules = finding.label or "", self._facts(), self.rules
        ignoring, accepting = rules.ignoring(label, facts.type), rules.accepting(label, facts.type)
        changes, standing, refusal = self.changes, self._standing[label], None
        default = (facts.defaults if self._defaults is None else self._defaults).get(label)
        if is_new and rules.allow_new and default and actual and actual != default:
            # Whoever read the attribute before got the default, so its value has changed.
            finding, expected, is_new = replace(finding, kind="value"), default, False
            changes.added.pop((label, ()), None)
        changes.type = facts.type
        if expected and actual and expected != actual and (has_links(expected) or has_links(actual)):
            expected, actual = self._in_step(expected, actual, ignoring)
            if expected == actual:
                self.agree(finding.seq, label)
                return None
        before, self._judged[label] = self._judged.get(label), (expected, actual)
        regions = (
            changed_regions(before, (expected, actual))
            if before
            else [Region((), (None, None), (expected, actual))]
        )
        for region in regions:
            healed = {place.steps for place in _places(region.steps, region.before)} if standing else set()
            # The digests differ, so the whole is a place even if the values do not show it.
            for place in _places(region.steps, region.now, is_whole=region.now == (expected, actual)):
                healed.discard(place.steps)
                if ignoring and (selectors := _ignoring(ignoring, place)):
                    changes.ignored_inside |= selectors
                elif finding.kind == "value" and _newly_raises(place, expected, actual):
                    changes.newly_raises = True
                    changes.refused.add((label, place.steps))
                    refusal = refusal or replace(_at(place, finding, expected, actual), detail=_RAISES)
                elif accepting and (selectors := selectors_of(accepting, place.steps)):
                    self._accept(finding, place, selectors)
                elif rules.allow_new and not accepting and _is_new_table_entry(place):
                    continue
                elif (
                    rules.allow_new
                    and (is_new or _is_addition(place))
                    and facts.may_be_added(label, whole=is_new)
                ):
                    if (label, place.steps) not in changes.added:
                        addition = _at(place, finding, expected, actual)
                        # A new label can be refused after its stream has ended, and its facts are gone.
                        changes.added[label, place.steps] = facts.added_to(addition) if is_new else addition
                else:
                    changes.refused.add((label, place.steps))
                    refusal = refusal or _at(place, finding, expected, actual)
                    if not rules.exhaustive:
                        return refusal
            self._heal(finding.seq, label, [steps for steps in healed if steps in standing])
        return refusal

    def _in_step(self, expected: bytes, actual: bytes, ignoring: Patterns) -> tuple[bytes, bytes]:
        """Where an object is written depends on every link, even an ignored one, and is no difference."""
        if ignoring:
            (expected, one), (actual, other) = (stored_without(side, ignoring) for side in (expected, actual))
            self.changes.ignored_inside |= one | other
        return aligned(expected, actual)

    def agree(self, seq: int, label: str) -> None:
        """A label that differed is the same on both sides again."""
        self._judged.pop(label, None)
        self._heal(seq, label, list(self._standing[label]))

    def _accept(self, finding: ReplayDivergence, place: Place, selectors: set[str]) -> None:
        label, digest = finding.label or "", blake3(place.actual.encoded if place.actual else b"").digest(8)
        standing = self._standing[label]
        if place.steps not in standing or standing[place.steps].digest != digest:
            standing[place.steps] = Accepted(
                finding.seq, finding.event, label, place.steps, digest, frozenset(selectors)
            )
            self.changes.accepted.append(standing[place.steps])

    def _heal(self, seq: int, label: str, places: Iterable[Steps]) -> None:
        self.changes.accepted += (
            self._standing[label].pop(steps)._replace(seq=seq, digest=None) for steps in places
        )

    def finish(self, history: Callable[[str], Iterable[tuple[int, bytes]]]) -> list[ReplayDivergence]:
        """Refuse the additions that the baseline shows to be changes. `history` gives a label's values."""
        changes, findings = self.changes, list[ReplayDivergence]()
        by_label: dict[str, dict[Steps, list[str]]] = defaultdict(lambda: defaultdict(list))
        for label, steps in changes.added:
            if steps:
                by_label[label][steps[:-1]].append(steps[-1])
        for label, additions in by_label.items():
            for parent, past in _pasts(history(label), additions).items():
                for step in additions[parent]:
                    spot = label, (*parent, step)
                    if step in past.members:
                        findings += changes.refuse(spot, _NOT_NEW)
                    elif step.startswith("[") and past.is_table and changes.added[spot].seq > past.since:
                        findings += changes.refuse(spot, _A_ROW)
        changes.type = self._facts().type
        return findings


def refuse_known_labels(streams: Collection[StreamChanges]) -> Iterator[ReplayDivergence]:
    """An attribute that the baseline sets in some streams is not added by being set in others."""
    known = {(changes.type, label) for changes in streams for label in changes.labels}
    for changes in streams:
        for label, steps in list(changes.added):
            if not steps and (changes.type, label) in known:
                yield from changes.refuse((label, steps), _NOT_NEW)


def _places(steps: Steps, pair: Pair, *, is_whole: bool = False) -> Iterable[Place]:
    left, right = (lazily(side) if side else None for side in pair)
    if left and right and pair[0] != pair[1]:
        return (place._replace(steps=steps + place.steps) for place in differing_places(left, right))
    return [Place(steps, left, right)] if is_whole or pair[0] != pair[1] else []


def _ignoring(patterns: Patterns, place: Place) -> set[str]:
    selectors = selectors_of(patterns, place.steps)
    if not place.steps or (place.expected and place.actual):
        return selectors
    return hiding_absence(selectors) | selectors_of(patterns, place.steps[:-1])


def _newly_raises(place: Place, expected: bytes | None, actual: bytes | None) -> bool:
    """One that has only moved within a list is not new."""
    if not place.actual or place.actual.kind != "str" or not _RAISED.fullmatch(place.actual.content):
        return False
    return (actual or b"").count(place.actual.encoded) > (expected or b"").count(place.actual.encoded)


def _is_new_table_entry(place: Place) -> bool:
    """Whatever holds such an object differs too, and is judged in its stead."""
    return not place.expected and len(place.steps) == 1 and place.steps[0].startswith("{object ")


def _is_addition(place: Place) -> bool:
    """An attribute, or a key that is text. Any other key is data, as an item or a database's row is."""
    step, new = "".join(place.steps[-1:]), place.actual
    if step.startswith("[") and new and new.kind == "record" and new.content[0].content == "Row":
        return False
    return not place.expected and step.startswith((".", "['", '["')) and not ONE_OF_SEVERAL.fullmatch(step)


def _at(
    place: Place, finding: ReplayDivergence, expected: bytes | None, actual: bytes | None
) -> ReplayDivergence:
    if not expected or not actual or expected == actual:
        return finding.with_values(expected, actual)
    shown = place.shown()
    return replace(finding, path=f"{finding.label}{shown.path}", expected=shown.expected, actual=shown.actual)


@dataclass
class _Past:
    """A container of the baseline's: when it first appears, and every member that it ever has.

    A table is one whose members come or go, or that is ever empty.
    """

    since: int
    members: set[str]
    is_table: bool = False


def _pasts(history: Iterable[tuple[int, bytes]], parents: Collection[Steps]) -> dict[Steps, _Past]:
    on_the_way = {parent[:length] for parent in parents for length in range(len(parent) + 1)}
    pasts: dict[Steps, _Past] = {}
    previous = None
    for seq, value in history:
        # A link may stay as it is while its object changes, so nothing is passed over.
        targets = LinkedValue(value).targets if has_links(value) else {}
        pending: list[tuple[Steps, bytes | None, bytes]] = [((), None if targets else previous, value)]
        previous = value
        while pending:
            steps, before, now = pending.pop()
            now = targets[now].encoded if now in targets else now
            if steps not in on_the_way or not (members := members_of(now)):
                continue
            old = earlier.by_step if before and (earlier := members_of(before)) else {}
            if steps in parents and members.by_step.keys() != {""} and lazily(now).kind != "graph":
                names = members.by_step.keys()
                past = pasts.setdefault(steps, _Past(seq, set(names)))
                past.is_table = past.is_table or not names or names != past.members
                past.members.update(names)
            changed = members.by_step.items() - old.items()
            pending += [
                ((*steps, step) if step else steps, old.get(step), member) for step, member in changed
            ]
    return pasts
