"""Find the fewest events that still diverge in the same way."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from lzreplay._check.executors import batches_of
from lzreplay._check.report import Report
from lzreplay._check.session import Session
from lzreplay._fingerprint.divergence import CELL_KINDS, ReplayDivergence
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._proof.comparison.compare import both_sides, compare_streams, needs_real_paths
from lzreplay._proof.comparison.faults import refuse_to_pass, sort_faults
from lzreplay._proof.conditions import FIRST_VARIATIONS, Conditions, varying
from lzreplay._proof.determinism.proof import Proof, class_differences
from lzreplay._proof.explaining.disagreements import Disagreement, differences, key_of, symptom
from lzreplay._proof.revision.old_code import OldCode
from lzreplay._proof.running.batches import MOST_STREAMS, MOST_STREAMS_PROVED, records_of
from lzreplay._proof.running.runners import MOST_AT_ONCE, FreshInterpreters, cores, run_all
from lzreplay._proof.running.trial import Trial, TrialResult
from lzreplay._replay.plan import Plan
from lzreplay.errors import ReplayProofError, ReplayUsageError, ReplayWorkerError

_Item = TypeVar("_Item")
SeqsByStream = Mapping[str, Sequence[int] | None]

# Which runs show these faults is a matter of luck, so a short log is tried under more of them.
_BY_CHANCE = ("addresses", "random", "hash_seed")
_SHORT_LOG_EVENTS = 16
# What `compare` pins, and a plain test does not.
_UNPINNED = [
    Conditions(addresses=level, clock=level, random=level, listing=level, host=level, hash_seed=level)
    for level in (1, 2)
]


@dataclass(frozen=True)
class OldResults:
    """What the old code makes of a source. It has no `fingerprint` if it cannot replay all of it.

    `needs_pinning` says that the results depend on the clock or the like, so no plain run can match them.
    """

    fingerprint: ReplayFingerprint | None
    faults: list[ReplayDivergence]
    needs_pinning: bool = False


@dataclass
class Shrinker:
    """Works under `prove`, or under `compare` if there is `old_code`."""

    session: Session
    plan: Plan
    old_code: OldCode | None

    def __post_init__(self) -> None:
        width = min(MOST_AT_ONCE, cores() + 1)
        self.runner = FreshInterpreters(self.session, width, self.old_code)
        self._must_change_state = self._has_sound_stream = False

    def find(self, label: str | None, *, explain: bool) -> tuple[Report, Disagreement | None]:
        """The report so far and its first divergence, or the first of `label`. `explain` asks for lines."""
        report, ids = Report(self.plan.purpose, rules=self.plan.rules), self.session.stream_ids()
        self.session.begin("looking for a divergence", len(ids))
        for batch in batches_of(ids, MOST_STREAMS if self.old_code else MOST_STREAMS_PROVED):
            checked, found = self._check(dict.fromkeys(batch), explain)
            report.absorb(checked)
            self.session.advance(len(batch))
            if found := [one for one in found if label in (None, one.finding.label)]:
                return report, min(found, key=lambda one: (one.finding.seq, one.finding.stream))
        if report.findings:
            labels = sorted({finding.label for finding in report.findings if finding.label})
            raise ReplayUsageError(
                f"{label!r} does not diverge. These labels do: {', '.join(labels) or 'none'}"
            )
        if self.old_code and not self._has_sound_stream:
            refuse_to_pass(report, self.old_code.revision)
        return report, None

    def shrink(self, difference: Disagreement) -> dict[str, Sequence[int]]:
        """The seqs to keep, by stream. There are several streams only if one affects another."""
        stream, recurs = difference.finding.stream, partial(self._recurs, difference)
        streams = [stream]
        # A test of a log in which no event changes anything would be an error, even once the fault is gone.
        self._must_change_state = bool(self.old_code)
        if not (alone := recurs({stream: None})) and self.old_code:
            self._must_change_state = False
            alone = recurs({stream: None})
        if not alone:
            others = [other for other in difference.base.streams if other != stream]
            if not others or not recurs(difference.base.streams):
                what = f"{difference.finding.headline} ({difference.finding.place})"
                raise ReplayProofError(f"this does not happen every time, so it cannot be shrunk: {what}")
            streams += without_spares(others, lambda some: recurs(dict.fromkeys([stream, *some])))
        source = self.session.source
        keep: dict[str, Sequence[int]] = {
            opened.id: [event.seq for event in opened.events()] for opened in source.streams(streams)
        }
        while True:
            before = dict(keep)
            for one in streams:
                keep[one] = self._cut(difference, keep, one)
            # Cutting one stream may free events of another.
            if len(streams) == 1 or keep == before:
                return keep

    def old_results(self) -> OldResults:
        ids = self.session.stream_ids()
        old, _ = both_sides(self.plan, dict.fromkeys(ids))
        old = replace(old, plan=self.session.keyed(old.plan, ids))
        (outcome,) = run_all(self.runner, old)
        faults = [finding for replayed in outcome.streams.values() for finding in replayed.findings]
        if not outcome.ended or any(finding.blocking for finding in faults):
            return OldResults(None, faults)
        if self._needs_pinning(outcome):
            return OldResults(None, faults, needs_pinning=True)
        # The fingerprint has the old names, so its test must still apply the renames.
        plan = replace(old.plan, rules=old.plan.rules.without_renames())
        return OldResults(self.session.fingerprint(plan, records_of(outcome), values=False), faults)

    def _needs_pinning(self, control: TrialResult) -> bool:
        guarded = replace(control.trial, allowed=control.contacts)
        try:
            varied = run_all(self.runner, *map(guarded.varied, _UNPINNED))
        except ReplayProofError:
            return True
        return any(differences(control, one) or one.stops or not one.ended for one in varied)

    def _check(self, streams: SeqsByStream, explain: bool) -> tuple[Report, list[Disagreement]]:
        if not self.old_code:
            proof = Proof(
                self.runner, Trial(self.plan, streams, pinned=frozenset(self.session.check.pin_env))
            )
            proof.conduct(replays=2, here=None)
            return proof.report, proof.found
        report, found, sound = compare_streams(
            self.runner, self.plan, streams, self.old_code, explain=explain
        )
        if needs_real_paths(report, self.old_code):
            self.old_code = replace(self.old_code, real_paths=True)
            self.runner = FreshInterpreters(self.session, self.runner.width, self.old_code)
            return self._check(streams, explain)
        self._has_sound_stream |= bool(sound)
        return report, found

    def _cut(self, difference: Disagreement, keep: SeqsByStream, stream: str) -> Sequence[int]:
        def holds(seqs: Sequence[int]) -> bool:
            return self._recurs(difference, {**keep, stream: seqs}, len(seqs) <= _SHORT_LOG_EVENTS)

        def cut(seqs: Sequence[int]) -> Sequence[int]:
            # What follows the divergence is seldom needed.
            upto = [seq for seq in seqs if seq <= max(difference.finding.seq, seqs[0])]
            if len(upto) < len(seqs) and holds(upto):
                seqs = upto
            return (without_spares if self.session.source.can_drop_events else shortest_prefix)(seqs, holds)

        seqs = keep[stream] or ()
        if difference.finding.cause == "shared_state":
            return cut(seqs)
        # Two interpreters take every attempt. What one attempt leaves in them could fake the fault or
        # hide it, so the result must hold both there and in fresh ones.
        with self.runner.keeping_workers():
            draft = cut(seqs)
            is_steady = holds(draft)
        if len(draft) < len(seqs) and not holds(draft):
            return cut(seqs)
        # Objects lie elsewhere in an interpreter that has been used.
        return draft if is_steady and not difference.other.conditions.addresses else cut(draft)

    def _recurs(self, difference: Disagreement, streams: SeqsByStream, thorough: bool = False) -> bool:
        base, other = (
            replace(trial, streams=streams, quiet=True, values=False)
            for trial in (difference.base, difference.other)
        )
        is_it = partial(is_same_fault, difference.finding)
        try:
            if base.class_attributes:
                return any(is_it(one.finding) for one in class_differences(self.runner, base))
            if difference.base is difference.other:
                (outcome,) = run_all(self.runner, base)
                return any(map(is_it, outcome.streams[difference.finding.stream].findings))
            if self.old_code:
                old, new = run_all(self.runner, base, other)
                found = [one for one in differences(old, new) if one.is_of_a_cell]
                found += sort_faults(old, new, self.old_code, []).caused
                # The test expects what the old code gives, or else only that the new code replays.
                expected = old if old.ended else new
                changes = any(replayed.facts.changed_by_an_event for replayed in expected.streams.values())
                return any(is_it(one.finding) for one in found) and (changes or not self._must_change_state)
            with closing(
                self.runner.run([base, other, *(_other_chances(other) if thorough else ())])
            ) as outcomes:
                control = next(outcomes)
                return any(
                    is_it(one.finding) for outcome in outcomes for one in differences(control, outcome)
                )
        except ReplayWorkerError:
            # Without the events that were dropped, the subject crashed or hung: that is another fault.
            return False


def _other_chances(trial: Trial) -> list[Trial]:
    factors = trial.conditions.factors()
    if len(factors) != 1 or factors[0] not in _BY_CHANCE:
        return []
    only = trial.conditions.only
    levels = (varying(factors[0], level + 1, only) for level in range(FIRST_VARIATIONS))
    return [trial.under(conditions) for conditions in levels if conditions != trial.conditions]


def is_same_fault(original: ReplayDivergence, finding: ReplayDivergence) -> bool:
    if original.kind in CELL_KINDS and finding.restates:
        return (original.stream, original.label) == (finding.stream, finding.label)
    if (key_of(original), original.kind) != (key_of(finding), finding.kind):
        return False
    if original.kind == "raised":
        return (original.event, symptom(original)[:2]) == (finding.event, symptom(finding)[:2])
    return True


def without_spares(items: Sequence[_Item], holds: Callable[[Sequence[_Item]], bool]) -> list[_Item]:
    """A subsequence from which no one item can go. `holds(items)` must be true, and is never asked of none.

    Chunks go first, in halving sizes, so k needed items among n cost about 2k·log(n) tests. Later
    items go before earlier ones, since an event depends on those before it, not after. Single
    items are tried until a whole round frees none, because dropping one may free another.
    """
    kept, size = list(items), max(1, len(items) // 2)
    while True:
        before = len(kept)
        for start in reversed(range(0, len(kept), size)):
            candidate = kept[:start] + kept[start + size :]
            if candidate and holds(candidate):
                kept = candidate
        if size == 1 and len(kept) == before:
            return kept
        size = max(1, min(size, len(kept)) // 2)


def shortest_prefix(items: Sequence[_Item], holds: Callable[[Sequence[_Item]], bool]) -> list[_Item]:
    """`holds(items)` must be true. A fault that has shown stays in every longer prefix."""
    length = 1 + bisect_left(range(1, len(items)), True, key=lambda length: holds(items[:length]))
    return list(items[:length])
