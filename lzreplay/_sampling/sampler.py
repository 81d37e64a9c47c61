"""Decide what to add to a sample: whole streams, or a longer prefix of a single log."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import takewhile
from statistics import median
from typing import Protocol

from lzreplay._check.picking import Picks, excluded
from lzreplay._check.report import Report
from lzreplay._check.session import Session
from lzreplay._fingerprint.event import MAX_SEQ
from lzreplay._sampling.choosing import choose
from lzreplay._sampling.features import CODE, Feature, Witness, Witnesses
from lzreplay._sampling.held import Held
from lzreplay._sampling.payloads import Place
from lzreplay._sampling.survey import Survey, survey_each, survey_source
from lzreplay._sources.source import Keep

_LONGEST_DRAWN_IN_MEDIANS = 10


class OpenCopy(Protocol):
    def __call__(self, keep: Keep, /, *, scrubbed: bool) -> AbstractContextManager[Session]:
        """Open a copy of these streams, under the sample's key."""


class Sampler:
    """Call `survey`, and if its report has no errors, `choose`.

    Of the source's `wanted` features, the sample then has the `covered` ones. Of the others, some are
    `lost` to scrubbing, some are `out_of_reach` of what may be added, and the rest were over the budget.
    `broken` has the failures that scrubbing would cause, whose streams are not taken.
    """

    def __init__(self, session: Session, held: Held, open_copy: OpenCopy) -> None:
        self._session, self._held, self._open_copy = session, held, open_copy
        self._tallies: dict[str, Place] = {}
        self.keep: dict[str, Sequence[int] | None] = {}
        self.lengths = {id: len(events) for id, events in held.events.items()}
        self.lost, self.out_of_reach, self.counters = set[Feature](), set[Feature](), set[Feature]()
        self.broken, self._unfit = set[Feature](), set[str]()
        self.drawn = self.events_to_cover_all = 0

    def survey(self) -> Report:
        """Replay the whole source. The report counts it, and has its errors."""
        streams, ids, self.picks, self.is_one_log = _listed(self._session)
        self._whole = whole = survey_source(self._session, ids, streams, by_seq=self.is_one_log)
        for name, place in whole.payloads.items():
            tally = self._tallies[name] = Place()
            tally.absorb(place)
            paths = tally.settle(is_one_log=self.is_one_log)
            self.counters.update(Feature("extreme", name, path) for path in paths)
        self.wanted = whole.features(whole, self._tallies)
        self.covered = set[Feature]().union(*self._features(self._held.surveys).values())
        return whole.report

    def choose(self, max_events: int | None) -> None:
        budget = math.inf if max_events is None else max_events - self._held.size
        if needed := {one: witness for one, witness in self.wanted.items() if one not in self.covered}:
            (self._choose_prefix if self.is_one_log else self._choose_streams)(needed, budget)
        self.lost -= self.covered
        self.out_of_reach -= self.covered

    @property
    def over_budget(self) -> set[Feature]:
        return self.wanted.keys() - self.covered - self.lost - self.out_of_reach

    def _choose_streams(self, needed: Witnesses, budget: float) -> None:
        drawn = [] if self._held.events else self._drawn()
        firsts = {one: first for one, first in self._whole.first_to_run.items() if one in needed}
        candidates = {*needed.values(), *firsts.values(), *drawn}
        ids = sorted(one.stream for one in candidates)
        if self._session.check.jobs > 1 or self._session.check.scheduler:
            survey_each(self._session, ids, by_seq=False)  # It fills the caches of this process too.
        found = self._features(survey_each(self._session, ids, by_seq=False))
        # Code that does not run a second time is behind a cache. Which stream ran it depended on the split.
        cached = {one for one in firsts if one not in found[needed[one].stream]}
        # So did the margins there, which are therefore not asked for.
        for feature, witness in list(needed.items()):
            if feature.kind == "boundary" and feature not in found[witness.stream]:
                del needed[feature], self.wanted[feature]
        witnesses = needed | {one: firsts[one] for one in cached}
        candidates = {*witnesses.values(), *drawn}
        found = self._as_written({one.stream: found[one.stream] for one in candidates}, needed)
        covers = {one: set(found[one.stream]) for one in candidates}
        for feature in cached:
            covers[firsts[feature]].add(feature)
        self.lost = needed.keys() - set().union(*covers.values())
        held = self._held.events
        self.covered |= {one for one in cached if firsts[one].size == len(held.get(firsts[one].stream, ()))}
        needed = {one: witness for one, witness in needed.items() if one not in self.covered}
        costs = {one: one.size - len(held.get(one.stream, ())) for one in candidates}
        usable = {
            one for one in candidates if costs[one] > 0 and self._held.is_continued(one.stream, self._session)
        }
        gains = {one: covers[one] & needed.keys() for one in usable}
        self.out_of_reach = needed.keys() - self.lost - set().union(*gains.values())
        chosen = choose(gains, costs, math.inf)
        self.events_to_cover_all = self._held.size + sum(map(costs.__getitem__, chosen))
        if self.events_to_cover_all - self._held.size > budget:
            chosen = choose(gains, costs, budget)
        budget -= sum(map(costs.__getitem__, chosen))
        for one in drawn:
            if one not in chosen and one.size <= budget and one.stream not in self._unfit:
                chosen.append(one)
                budget, self.drawn = budget - one.size, self.drawn + 1
        for one in sorted(chosen, key=lambda one: one.stream):
            self.keep[one.stream], self.lengths[one.stream] = None, one.size
            self.covered |= covers[one]

    def _choose_prefix(self, needed: Witnesses, budget: float) -> None:
        stream, last_seq = max(needed.values()).stream, max(needed.values()).size
        if not self._held.is_continued(stream, self._session):
            self.out_of_reach = set(needed)
            return
        all_seqs = (event.seq for event in self._session.events_of(stream))
        seqs = [next(all_seqs), *takewhile(lambda seq: seq <= last_seq, all_seqs)]
        after: Witnesses = {}
        if self._session.check.scrub or self._session.check.encrypt_with:
            again = survey_each(self._session, [stream], by_seq=True, last_seq=seqs[-1])
            before = self._features(again)[stream]
            after = self._as_written({stream: before}, needed, seqs)[stream]
            if self._unfit:
                self.lost = set(needed)
                return
            self.lost = {
                one for one in needed if one not in after and (one in before or one.kind not in CODE)
            }
        first_seqs = {one: after.get(one, at).size for one, at in needed.items() if one not in self.lost}
        held = len(self._held.events.get(stream, ()))

        def length_to(seq: int) -> int:
            return max(1, sum(one <= seq for one in seqs))

        length = length_to(max(first_seqs.values(), default=0))
        self.events_to_cover_all = self._held.size + max(0, length - held)
        length = int(min(length, held + budget))
        if length > held and first_seqs:
            self.keep[stream], self.lengths[stream] = seqs[:length], length
        if length := self.lengths.get(stream, 0):
            last_seq = seqs[length - 1] if length <= len(seqs) else MAX_SEQ
            self.covered.update(one for one, seq in first_seqs.items() if seq <= last_seq)
            self.covered.update(one for one, at in after.items() if at.size <= last_seq)

    def _as_written(
        self, before: dict[str, Witnesses], needed: Witnesses, seqs: Sequence[int] | None = None
    ) -> dict[str, Witnesses]:
        """Each stream's features, once scrubbed. A stream is never taken for one that it would lose.

        The code of the source's own cipher or codec stops being `needed` if the sample has another.
        """

        def of_copy(*, scrubbed: bool) -> dict[str, Witnesses]:
            with self._open_copy(dict.fromkeys(sorted(before), seqs), scrubbed=scrubbed) as copy:
                return self._features(survey_each(copy, copy.stream_ids(), by_seq=self.is_one_log))

        if self._session.check.encrypt_with:
            rekeyed = of_copy(scrubbed=False)
            for one in {one for id in rekeyed for one in before[id].keys() - rekeyed[id] if one.kind in CODE}:
                self.wanted.pop(one, None)
                needed.pop(one, None)
        if not self._session.check.scrub:
            return before
        after = of_copy(scrubbed=True)
        for id in list(after):
            if failures := {one for one in after[id].keys() - before[id] if one.kind == "outcome"}:
                self.broken |= failures
                del after[id]
        # The copy lacks the streams that could not be scrubbed at all.
        self._unfit = before.keys() - after
        return {id: after.get(id, {}) for id in before}

    def _drawn(self) -> list[Witness]:
        """The streams with the lowest lots, shortest first, less any that is far longer than most."""
        longest = _LONGEST_DRAWN_IN_MEDIANS * median(one.size for one in self._whole.drawn)
        return sorted(one for one in self._whole.drawn if one.size <= longest)

    def _features(self, surveys: Mapping[str, Survey]) -> dict[str, Witnesses]:
        for survey in surveys.values():
            self._whole.report.errors += survey.report.errors
        return {id: survey.features(self._whole, self._tallies) for id, survey in surveys.items()}


def _listed(session: Session) -> tuple[int, Iterable[str], Picks, bool]:
    """How many streams to survey, their ids, those left out, and whether a prefix of one log will do."""
    check, source = session.check, session.source
    in_source = sum(1 for _ in source.each_stream_id())
    is_one_log = in_source == 1 and session.driver.checkpoints_each_event
    if in_source > 1 and not (check.streams or source.left_out()):
        picks = excluded(check, source)
        if in_source > len(left_out := picks.all_left_out):
            ids = (id for id in source.each_stream_id() if id not in left_out)
            return in_source - len(left_out), ids, picks, False
    picks = session.pick()
    return len(picks.present), picks.present, picks, is_one_log
