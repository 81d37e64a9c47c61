"""Judge each place where a cell differs from its baseline: ignored, accepted, added, or a divergence.

A finding shows only a label's first differing place. What is let pass must never hide the next one, so
every place is judged, at every checkpoint, until one is refused.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from blake3 import blake3

from lzreplay.encoding.decoding import Node, lazily
from lzreplay.encoding.difference import Place, differing_places, members_of
from lzreplay.encoding.paths import ONE_OF_SEVERAL, selectors_of
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.labels import LabelRules
from lzreplay.fingerprint.summary import LogSummary
from lzreplay.text import Shown

Steps = tuple[str, ...]
# A label, and the steps to a place inside its value.
Spot = tuple[str, Steps]

_NOT_NEW = "the baseline has this too, at another time or in another stream, so it is not new"
_A_ROW = "the baseline's events add keys here too, or it has none, so this is a row of data and no new field"


class Facts(Protocol):
    """What a driver says of the stream."""

    @property
    def type(self) -> str | None: ...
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
    not pass if the rules are exhaustive, and otherwise the first few. `final_labels` were read only
    after the last event.
    """

    stream: str
    type: str | None = None
    log: LogSummary | None = None
    labels: Collection[str] = ()
    final_labels: Collection[str] = ()
    accepted: list[Accepted] = field(default_factory=list)
    added: dict[Spot, ReplayDivergence] = field(default_factory=dict)
    refused: set[Spot] = field(default_factory=set)
    ignored_by: set[str] = field(default_factory=set)

    def additions(self) -> Iterator[str]:
        """Each as a selector. Where values are private, its keys are too."""
        for label, steps in self.added:
            root = f"{self.type}:{label}" if self.type else label
            path = [
                "[*]" if step[0] == "[" and step[1:-1].isdecimal() else step
                for step in steps
                if not ONE_OF_SEVERAL.match(step)
            ]
            yield Shown(
                root + "".join(path), root + "".join(step if step[0] == "." else "[*]" for step in path)
            )

    def refuse(self, spot: Spot, why: str) -> Iterator[ReplayDivergence]:
        """Take back an addition. That gives a finding, unless its label has one."""
        finding = self.added.pop(spot)
        if all(label != spot[0] for label, _ in self.refused):
            yield replace(finding, detail=why)
        self.refused.add(spot)


class Judge:
    """Judges one stream. A driver may learn the stream's `facts` only as it replays, so they come late."""

    def __init__(self, stream: str, rules: LabelRules, facts: Callable[[], Facts]) -> None:
        self.rules, self._facts = rules, facts
        self.changes = StreamChanges(stream)
        self._standing: dict[str, dict[Steps, Accepted]] = {}
        self._new_keys: set[Spot] = set()

    def ignores(self, label: str) -> bool:
        selectors = selectors_of(self.rules.ignoring(label, self._facts().type), ())
        self.changes.ignored_by |= selectors
        return bool(selectors)

    def refusal(
        self, finding: ReplayDivergence, expected: bytes | None, actual: bytes | None, *, is_new: bool = False
    ) -> ReplayDivergence | None:
        """The finding with the first place that does not pass, if there is one.

        `is_new` says that the baseline never has the label. A value that is unknown is one place.
        """
        label, facts, rules = finding.label or "", self._facts(), self.rules
        ignoring, accepting = rules.ignoring(label, facts.type), rules.accepting(label, facts.type)
        standing, refusal = dict[Steps, Accepted](), None
        self.changes.type = facts.type
        for place in _places(expected, actual):
            if ignoring and (selectors := selectors_of(ignoring, place.steps)):
                self.changes.ignored_by |= selectors
            elif accepting and (selectors := selectors_of(accepting, place.steps)):
                digest = blake3(place.actual.encoded if place.actual else b"").digest(8)
                standing[place.steps] = Accepted(
                    finding.seq, finding.event, label, place.steps, digest, frozenset(selectors)
                )
            elif (
                rules.allow_new
                and (is_new or _is_addition(place))
                and facts.may_be_added(label, whole=is_new)
            ):
                if (label, place.steps) not in self.changes.added:
                    addition = _at(place, finding, expected, actual)
                    # A new label can be refused after its stream has ended, and its facts are gone.
                    self.changes.added[label, place.steps] = (
                        addition if place.steps else facts.added_to(addition)
                    )
                    self._new_keys.update([(label, place.steps)] if place.role == "key" else [])
            else:
                self.changes.refused.add((label, place.steps))
                refusal = refusal or _at(place, finding, expected, actual)
                if not rules.exhaustive:
                    break
        self.stand(finding, standing)
        return refusal

    def stand(self, finding: ReplayDivergence, standing: dict[Steps, Accepted]) -> None:
        """Note how the accepted places of a label have changed since it was last judged."""
        before = self._standing.get(finding.label or "", {})
        self._standing[finding.label or ""] = standing
        self.changes.accepted += (
            one
            for steps, one in standing.items()
            if steps not in before or before[steps].digest != one.digest
        )
        healed = (one for steps, one in before.items() if steps not in standing)
        self.changes.accepted += (one._replace(seq=finding.seq, digest=None) for one in healed)

    def finish(self, history: Callable[[str], Iterable[tuple[int, bytes]]]) -> list[ReplayDivergence]:
        """Refuse the additions that the baseline shows to be changes. `history` gives a label's values."""
        changes, findings = self.changes, list[ReplayDivergence]()
        by_label: dict[str, dict[Steps, list[str]]] = defaultdict(lambda: defaultdict(list))
        for label, steps in changes.added:
            if steps:
                by_label[label][steps[:-1]].append(steps[-1])
        for label, additions in by_label.items():
            for parent, shapes in _shapes(history(label), additions).items():
                is_table = len(shapes) > 1 or frozenset() in shapes
                for step in additions[parent]:
                    spot = label, (*parent, step)
                    came_later = changes.added[spot].seq > min(shapes.values())
                    if any(step in shape for shape in shapes):
                        findings += changes.refuse(spot, _NOT_NEW)
                    elif spot in self._new_keys and is_table and came_later:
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


def _places(expected: bytes | None, actual: bytes | None) -> Iterable[Place]:
    left, right = (lazily(side) if side else None for side in (expected, actual))
    return (
        differing_places(left, right) if left and right and expected != actual else [Place((), left, right)]
    )


def _is_addition(place: Place) -> bool:
    """An item of a list or a set is data, and so is a key that is no text."""
    return not place.expected and place.role != "item" and not ONE_OF_SEVERAL.fullmatch(place.steps[-1])


def _at(
    place: Place, finding: ReplayDivergence, expected: bytes | None, actual: bytes | None
) -> ReplayDivergence:
    if not expected or not actual or expected == actual:
        return finding.with_values(expected, actual)
    shown = place.shown()
    return replace(finding, path=f"{finding.label}{shown.path}", expected=shown.expected, actual=shown.actual)


def _shapes(
    history: Iterable[tuple[int, bytes]], parents: Collection[Steps]
) -> dict[Steps, dict[frozenset[str], int]]:
    """For each container, the sets of members that it ever has, each with the first seq at which it does."""
    on_the_way = {parent[:length] for parent in parents for length in range(len(parent) + 1)}
    shapes: dict[Steps, dict[frozenset[str], int]] = defaultdict(dict)
    last_seen: dict[Steps, bytes] = {}
    for seq, value in history:
        pending: list[tuple[Steps, Node]] = [((), lazily(value))]
        while pending:
            steps, node = pending.pop()
            if steps not in on_the_way or last_seen.get(steps) == node.encoded:
                continue
            last_seen[steps], members = node.encoded, members_of(node)
            if steps in parents and (members or node.kind in ("dict", "ordered_dict", "object")):
                shapes[steps].setdefault(frozenset(members), seq)
            pending += [((*steps, step), member) for step, member in members.items()]
    return shapes
