"""Find the line of the user's code behind each difference, by tracing its event on both sides.

The line is the one that wrote the place that differs. Where no line can be shown to have done so,
the nearest one is named, and called a guess.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.event import INITIAL_SEQ
from lzreplay._proof.conditions import CONTROL, WATCHED
from lzreplay._proof.explaining.disagreements import Disagreement, Key, pairs_of
from lzreplay._proof.explaining.writers import (
    Blamed,
    nearest_line,
    only_writer,
    parting_steps,
    reads_before,
    writer,
    written_by_observing,
)
from lzreplay._proof.reads import Read
from lzreplay._proof.running.runners import Runner, run_all
from lzreplay._proof.running.trial import Trial, TrialResult
from lzreplay._proof.watching.tracing import Focus
from lzreplay._proof.watching.writes import TraceStep, ValuePlace
from lzreplay.errors import ReplayWorkerError

_TRACED_OF_A_GROUP = 8
_TRACED_IN_FULL = 48
_PLACES_OF_AN_EVENT = 16
_EVENTS_TRACED = 50
_UNPINNED = ("filesystem", "network", "process", "concurrency", "object_identity", "clock", "random")


def trace_lines(runner: Runner, control: TrialResult, found: Sequence[Disagreement]) -> list[Disagreement]:
    """Give a line to those that have none, and a cause to those that differ under equal conditions."""
    located = {difference.key: difference for difference in found}
    pending = [one for one in found if not one.finding.location or _is_unexplained(one)]
    for base, other in pairs_of(pending):
        own = sorted((one for one in pending if one.other is other), key=lambda one: one.finding.seq)
        watched = _at_most(_PLACES_OF_AN_EVENT, own, lambda finding: (finding.stream, finding.seq))
        traced: dict[Key, Disagreement] = {}
        # Tracing is slow enough to look like a hang. The findings stand without their lines.
        with suppress(ReplayWorkerError):
            if base.old:
                traced |= _with_only_writers(runner, other, watched)
            if left := [one for one in watched if one.key not in traced]:
                traced |= _from_both_sides(runner, control, base, other, left)
        located |= _like_the_traced([one for one in own if one.key not in traced], traced.values()) | traced
    return list(located.values())


def _at_most(
    most: int, found: Sequence[Disagreement], group_of: Callable[[ReplayDivergence], object]
) -> list[Disagreement]:
    """The first few of each group, with the first of every group before the second of any."""
    counts, ranked = Counter[object](), []
    for difference in found:
        counts[group := group_of(difference.finding)] += 1
        if counts[group] <= most:
            ranked.append((counts[group], difference))
    return [difference for _, difference in sorted(ranked, key=lambda pair: pair[0])]


def _with_only_writers(
    runner: Runner, trial: Trial, found: Sequence[Disagreement]
) -> dict[Key, Disagreement]:
    """Locate the findings whose value only one line writes, which spares tracing the old side."""
    if not (cells := [one for one in found if _place_of(one, as_base=False)]):
        return {}
    (outcome,) = run_all(runner, _tracing(trial, cells, (), as_base=False))
    lines = ((one, only_writer(_steps_of(outcome, one), one.finding.label)) for one in cells)
    return {one.key: at_line(one, line) for one, line in lines if line}


def _from_both_sides(
    runner: Runner, control: TrialResult, base: Trial, other: Trial, found: Sequence[Disagreement]
) -> dict[Key, Disagreement]:
    sample = _at_most(_TRACED_OF_A_GROUP, found, attrgetter("headline"))[:_TRACED_IN_FULL]
    # Under `prove` the line may be that of a read, which only a full trace shows.
    watched = found if base.old else sample
    first, second = run_all(
        runner, *(_tracing(trial, watched, sample, as_base=trial is base) for trial in (base, other))
    )
    traced = {one.key: _from_steps(runner, control, one, first, second) for one in sample}
    for one in (one for one in watched if one.key not in traced):
        if line := _writer_of(one, _steps_of(first, one), _steps_of(second, one)):
            traced[one.key] = at_line(one, line)
    return traced


def _writer_of(
    difference: Disagreement, expected: Sequence[TraceStep], actual: Sequence[TraceStep]
) -> Blamed | None:
    label = difference.finding.label
    return writer(expected, actual, _base_label(difference), label, same_code=not difference.base.old)


def _like_the_traced(rest: Sequence[Disagreement], traced: Iterable[Disagreement]) -> dict[Key, Disagreement]:
    """Each takes the commonest answer for its headline or, failing that, for its event."""
    answers: dict[object, Counter[tuple[str | None, str | None]]] = defaultdict(Counter)
    for finding in (one.finding for one in traced):
        for group in (finding.headline, (finding.type, finding.event)):
            answers[group][finding.cause, finding.location] += 1
    located = {}
    for one in rest:
        if known := answers.get(one.finding.headline) or answers.get((one.finding.type, one.finding.event)):
            cause, location = known.most_common(1)[0][0]
            line = Blamed(location, is_sure=False) if location and not one.finding.location else None
            located[one.key] = at_line(one.noting(cause=one.finding.cause or cause), line)
    return located


def with_remarks(difference: Disagreement, *remarks: str | None) -> Disagreement:
    return difference.noting(detail="; ".join(filter(None, [difference.finding.detail, *remarks])) or None)


def at_line(difference: Disagreement, line: Blamed | None) -> Disagreement:
    if not line:
        return difference
    guess = None if line.is_sure else "the line is a guess"
    return with_remarks(difference.noting(location=line.location), line.remark, guess)


def latest_read(reads: Collection[Read], finding: ReplayDivergence, *outcomes: TrialResult) -> Read | None:
    """The one that the stream came to last before the finding or, failing that, one from elsewhere."""
    for outcome in outcomes:
        seen = outcome.reads.get(finding.stream, {})
        if before := [read for read, seq in seen.items() if read in reads and seq <= finding.seq]:
            return max(reversed(before), key=lambda read: read.location is not None)
    return next(iter(reads), None)


def _is_unexplained(difference: Disagreement) -> bool:
    """Whether it lies between two runs of the same code under the same conditions, and has no cause yet."""
    return difference.other.conditions == CONTROL and not difference.base.old and not difference.finding.cause


def _tracing(
    trial: Trial, watched: Sequence[Disagreement], in_full: Sequence[Disagreement], *, as_base: bool
) -> Trial:
    """The trial, made to follow the places of `watched`, and everything in the last events of `in_full`."""
    traced: dict[str, list[Focus]] = {difference.finding.stream: [] for difference in watched}
    for difference in watched:
        if place := _place_of(difference, as_base=as_base):
            traced[difference.finding.stream].append(Focus(_seqs_of(difference), place))
    for difference in in_full:
        seqs = _seqs_of(difference)
        last = range(max(seqs.start, seqs.stop - 1 - _EVENTS_TRACED), seqs.stop)
        traced[difference.finding.stream].append(Focus(last))
    return replace(trial, traced=traced, quiet=True, values=False)


def _place_of(difference: Disagreement, *, as_base: bool) -> ValuePlace | None:
    finding = difference.finding
    if not difference.is_of_a_cell or not finding.label or difference.other.conditions.final_only:
        return None
    return ValuePlace(
        label=_base_label(difference) if as_base else finding.label,
        path=finding.path and finding.path.removeprefix(finding.label),
        shown=finding.expected if as_base else finding.actual,
        presence=finding.kind != "value" or (finding.expected is None) != (finding.actual is None),
    )


def _base_label(difference: Disagreement) -> str:
    label = difference.finding.label or ""
    return difference.other.plan.rules.old_label(label) or label


def _seqs_of(difference: Disagreement) -> range:
    """The events in which the value may have been written."""
    finding = difference.finding
    # A driver may check a label long after it was written.
    if difference.other.conditions.final_only or (finding.label and not difference.is_of_a_cell):
        return range(INITIAL_SEQ, finding.seq + 1)
    return range(finding.window[0] if finding.window else finding.seq, finding.seq + 1)


def _steps_of(outcome: TrialResult, difference: Disagreement) -> list[TraceStep]:
    steps, seqs = outcome.steps[difference.finding.stream], _seqs_of(difference)
    first, end = (bisect_left(steps, seq, key=attrgetter("seq")) for seq in (seqs.start, seqs.stop))
    return steps[first:end]


def _from_steps(
    runner: Runner, control: TrialResult, difference: Disagreement, *sides: TrialResult
) -> Disagreement:
    """Name the read that made the two sides part or, if there is none, the write."""
    finding, is_unexplained = difference.finding, _is_unexplained(difference)
    expected, actual = (_steps_of(side, difference) for side in sides)
    if finding.cause == "observation":
        return at_line(difference, written_by_observing(expected, actual))
    parted = parting_steps(expected, actual)
    nearby = parted or ([] if difference.base.old else parting_steps(actual, expected))
    line = _writer_of(difference, expected, actual) or nearest_line(finding, nearby, actual)
    reads = reads_before(line, actual, _UNPINNED if is_unexplained else [finding.cause])
    if telling := [read for read in reads if any(step.location == read.location for step in parted)]:
        return at_line(difference.noting(cause=telling[-1].name), Blamed(telling[-1].location, is_sure=True))
    # In one process, what an earlier run left behind is a likelier cause than a read with no visible effect.
    if is_unexplained and not runner.fresh and control.shared:
        changed = f"the replay changes {', '.join(sorted(control.shared)[:3])}"
        difference = with_remarks(difference.noting(cause="shared_state"), changed)
    elif unpinned := [read for read in reads if read.name not in WATCHED]:
        is_sure = len({read.location for read in reads}) == 1
        return at_line(difference.noting(cause=unpinned[-1].name), Blamed(unpinned[-1].location, is_sure))
    elif is_unexplained:
        # The event itself read nothing, but an earlier one may have. Addresses are what remains.
        outside = [one for one in control.all_reads() if one.cause in _UNPINNED and one.cause not in WATCHED]
        read = latest_read(outside, finding, control)
        difference = difference.noting(cause=read.cause if read else "object_identity")
        if read and read.location:
            return at_line(difference, Blamed(read.location, is_sure=False))
        if not read and not runner.fresh:
            difference = with_remarks(difference, "state that a library keeps between runs would look alike")
    elif (
        finding.cause in (*WATCHED, "timezone") and parted and (line and line.location) != parted[0].location
    ):
        # The read was inside a library, so the nearest sign of it is the first value that differs.
        line = Blamed(parted[0].location, is_sure=False)
    return difference if finding.location else at_line(difference, line)
