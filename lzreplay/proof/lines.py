"""Find the line of the user's code behind each difference.

For the clock, randomness and the environment, that is settled by experiment: each read is varied
alone. For the rest, the event is traced, and the line is the one that wrote the place that differs.
Where no line can be shown to have done so, the nearest one is named, and called a guess.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from lzreplay.errors import ReplayWorkerError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.event import INITIAL_SEQ
from lzreplay.proof.conditions import CONTROL, WATCHED
from lzreplay.proof.differences import Difference, Key, differences, pairs_of
from lzreplay.proof.inputs.environment import WHOLE_ENVIRONMENT
from lzreplay.proof.labs import Lab, run_all
from lzreplay.proof.reads import Read
from lzreplay.proof.tracing import Focus
from lzreplay.proof.trial import Outcome, Trial
from lzreplay.proof.writers import Line, only_writer, writer
from lzreplay.proof.writes import Place, Step

_READS_SINGLED_OUT = 16
_TRACED_OF_A_GROUP = 8
_TRACED_IN_FULL = 48
_PLACES_OF_AN_EVENT = 16
_EVENTS_TRACED = 50
_UNPINNED = ("filesystem", "network", "process", "concurrency", "object_identity", "clock", "random")


def blame_reads(lab: Lab, control: Outcome, varied: Outcome, found: Sequence[Difference]) -> list[Difference]:
    """`found` are the differences that `varied` showed, under one of the watched factors."""
    cause = varied.trial.conditions.factors()[0]
    reads = [read for read in (*varied.all_reads(), *control.all_reads()) if _is_varied(read, cause)]
    # Those with no line come last, and are mostly libraries being imported.
    keys = sorted(dict.fromkeys(read.key for read in reads), key=lambda key: not key)[:_READS_SINGLED_OUT]
    culprits: dict[Key, Difference] = {}
    if len(keys) > 1 and varied.trial.conditions.only is None:
        trials = (varied.trial.under(replace(varied.trial.conditions, only=key)) for key in keys)
        for alone in chain.from_iterable(differences(control, outcome) for outcome in lab.run(trials)):
            if alone.key not in culprits or alone.finding.seq <= culprits[alone.key].finding.seq:
                culprits[alone.key] = alone
    located = []
    for difference in found:
        if difference.key in culprits:
            difference = replace(difference, other=culprits[difference.key].other)
        suspects = [read for read in reads if difference.other.conditions.only in (None, read.key)]
        read = _latest(suspects, difference.finding, varied, control)
        if read and read.location:
            is_sure = len({one.key for one in suspects if one.location}) == 1
            difference = _at(_with_read(difference, read, varied), Line(read.location, is_sure))
        located.append(difference)
    return located


def trace_lines(lab: Lab, control: Outcome, found: Sequence[Difference]) -> list[Difference]:
    """Give a line to those that have none, and a cause to those that differ under equal conditions."""
    located = {difference.key: difference for difference in found}
    pending = [difference for difference in found if _needs_tracing(difference)]
    for base, other in pairs_of(pending):
        own = sorted((one for one in pending if one.other is other), key=lambda one: one.finding.seq)
        watched = _at_most(_PLACES_OF_AN_EVENT, own, lambda finding: (finding.stream, finding.seq))
        traced: dict[Key, Difference] = {}
        # Tracing is slow enough to look like a hang. The findings stand without their lines.
        with suppress(ReplayWorkerError):
            if base.old:
                traced |= _with_only_writers(lab, other, watched)
            if left := [one for one in watched if one.key not in traced]:
                traced |= _from_both_sides(lab, control, base, other, left)
        located |= _like_the_traced([one for one in own if one.key not in traced], traced.values()) | traced
    return list(located.values())


def _at_most(
    most: int, found: Sequence[Difference], group_of: Callable[[ReplayDivergence], object]
) -> list[Difference]:
    """The first few of each group, with the first of every group before the second of any."""
    counts, ranked = Counter[object](), []
    for difference in found:
        counts[group := group_of(difference.finding)] += 1
        if counts[group] <= most:
            ranked.append((counts[group], difference))
    return [difference for _, difference in sorted(ranked, key=lambda pair: pair[0])]


def _with_only_writers(lab: Lab, trial: Trial, found: Sequence[Difference]) -> dict[Key, Difference]:
    """Most values are written by one line, and then the old side need not be traced."""
    if not (cells := [one for one in found if _place_of(one, as_base=False)]):
        return {}
    (outcome,) = run_all(lab, _tracing(trial, cells, (), as_base=False))
    lines = ((one, only_writer(_steps_of(outcome, one), one.finding.label)) for one in cells)
    return {one.key: _at(one, line) for one, line in lines if line}


def _from_both_sides(
    lab: Lab, control: Outcome, base: Trial, other: Trial, found: Sequence[Difference]
) -> dict[Key, Difference]:
    sample = _at_most(_TRACED_OF_A_GROUP, found, attrgetter("headline"))[:_TRACED_IN_FULL]
    # Under `prove` the line may be that of a read, which only a full trace shows.
    watched = found if base.old else sample
    first, second = run_all(
        lab, *(_tracing(trial, watched, sample, as_base=trial is base) for trial in (base, other))
    )
    traced = {one.key: _from_steps(lab, control, one, first, second) for one in sample}
    for one in (one for one in watched if one.key not in traced):
        if line := _writer_of(one, _steps_of(first, one), _steps_of(second, one)):
            traced[one.key] = _at(one, line)
    return traced


def _writer_of(difference: Difference, expected: Sequence[Step], actual: Sequence[Step]) -> Line | None:
    label = difference.finding.label
    return writer(expected, actual, _base_label(difference), label, same_code=not difference.base.old)


def _like_the_traced(rest: Sequence[Difference], traced: Iterable[Difference]) -> dict[Key, Difference]:
    """Each takes the commonest answer for its headline or, failing that, for its event."""
    answers: dict[object, Counter[tuple[str | None, str | None]]] = defaultdict(Counter)
    for finding in (one.finding for one in traced):
        for group in (finding.headline, (finding.type, finding.event)):
            answers[group][finding.cause, finding.location] += 1
    located = {}
    for one in rest:
        if known := answers.get(one.finding.headline) or answers.get((one.finding.type, one.finding.event)):
            cause, location = known.most_common(1)[0][0]
            line = Line(location, is_sure=False) if location and not one.finding.location else None
            located[one.key] = _at(one.noting(cause=one.finding.cause or cause), line)
    return located


def _at(difference: Difference, line: Line | None) -> Difference:
    if not line:
        return difference
    remarks = [difference.finding.detail, line.remark, None if line.is_sure else "the line is a guess"]
    return difference.noting(location=line.location, detail="; ".join(filter(None, remarks)) or None)


def _is_varied(read: Read, cause: str) -> bool:
    return read.cause == cause and not (
        cause == "environment" and (read.early or read.name == WHOLE_ENVIRONMENT)
    )


def _latest(reads: Collection[Read], finding: ReplayDivergence, *outcomes: Outcome) -> Read | None:
    """The one that the stream came to last before the finding or, failing that, one from elsewhere."""
    for outcome in outcomes:
        seen = outcome.reads.get(finding.stream, {})
        if before := [read for read, seq in seen.items() if read in reads and seq <= finding.seq]:
            return max(reversed(before), key=lambda read: read.location is not None)
    return next(iter(reads), None)


def _with_read(difference: Difference, read: Read, varied: Outcome) -> Difference:
    finding = difference.finding
    details = [finding.detail, "the line ran before the replay began" if read.early else None]
    if read.cause == "environment" and read.name:
        value = varied.variables.get(read.name)
        how = f"with {read.name} unset" if value is None else f"with {read.name}={value!r}"
        details = [(finding.detail or "").replace("with other values in the environment", how)]
    if finding.kind == "raised" and finding.location not in (None, read.location):
        details.append(f"raised at {finding.location}")
    return difference.noting(location=read.location, detail="; ".join(filter(None, details)))


def _is_unstable(difference: Difference) -> bool:
    return difference.other.conditions == CONTROL and not difference.base.old


def _needs_tracing(difference: Difference) -> bool:
    finding = difference.finding
    return finding.location is None or (finding.cause is None and _is_unstable(difference))


def _tracing(
    trial: Trial, watched: Sequence[Difference], in_full: Sequence[Difference], *, as_base: bool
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


def _place_of(difference: Difference, *, as_base: bool) -> Place | None:
    finding = difference.finding
    if not difference.is_of_a_cell or not finding.label or difference.other.conditions.final_only:
        return None
    return Place(
        label=_base_label(difference) if as_base else finding.label,
        path=finding.path and finding.path.removeprefix(finding.label),
        shown=finding.expected if as_base else finding.actual,
        presence=finding.kind != "value" or (finding.expected is None) != (finding.actual is None),
    )


def _base_label(difference: Difference) -> str:
    label = difference.finding.label or ""
    return difference.other.plan.rules.old_label(label) or label


def _seqs_of(difference: Difference) -> range:
    """The events in which the value may have been written."""
    finding = difference.finding
    # An engine may issue a command some events before its history records it.
    if difference.other.conditions.final_only or finding.kind in ("command", "snapshot"):
        return range(INITIAL_SEQ, finding.seq + 1)
    return range(finding.window[0] if finding.window else finding.seq, finding.seq + 1)


def _steps_of(outcome: Outcome, difference: Difference) -> list[Step]:
    steps, seqs = outcome.steps[difference.finding.stream], _seqs_of(difference)
    first, end = (bisect_left(steps, seq, key=attrgetter("seq")) for seq in (seqs.start, seqs.stop))
    return steps[first:end]


def _from_steps(
    lab: Lab, control: Outcome, difference: Difference, first: Outcome, second: Outcome
) -> Difference:
    finding = difference.finding
    expected, actual = _steps_of(first, difference), _steps_of(second, difference)
    if finding.cause == "observation":
        return _at(difference, _written_by_observing(expected, actual))
    parted, same_code = _parted(expected, actual), not difference.base.old
    line = _writer_of(difference, expected, actual)
    line = line or _guess(finding, parted or (_parted(actual, expected) if same_code else []), actual)
    unstable = _is_unstable(difference) and finding.cause is None
    causes = _UNPINNED if unstable else [finding.cause]
    writes = [at for at, step in enumerate(actual) if step.digest and line and step.location == line.location]
    before = actual[: writes[-1]] if writes else actual
    reads = [step for step in before if step.kind == "read" and step.name in causes]
    telling = [read for read in reads if any(step.location == read.location for step in parted)]
    is_sure = bool(telling) or len({read.location for read in reads}) == 1
    if not telling and (lab.fresh or not unstable or not control.shared):
        telling = [read for read in reads if read.name not in WATCHED]
    if telling:
        return _at(difference.noting(cause=telling[-1].name), Line(telling[-1].location, is_sure))
    if finding.location:
        line = None
    if unstable:
        return _by_elimination(lab, control, difference, line)
    if (
        finding.cause in (*WATCHED, "timezone")
        and parted
        and (not line or line.location != parted[0].location)
    ):
        # The read was inside a library, so the nearest sign of it is the first value that differs.
        line = Line(parted[0].location, is_sure=False)
    return _at(difference, line)


def _guess(finding: ReplayDivergence, parted: Sequence[Step], steps: Sequence[Step]) -> Line | None:
    """The first line that gave anything another value, or else the event's handler."""
    cells = [step for step in parted if step.kind == "cell"]
    # What happens by chance need not happen again when it is traced.
    again = [step for step in reversed(steps) if _writes(step, finding.label)]
    # The event is decoded before it is handled, and observed after.
    calls = [step for step in steps if step.kind == "call" and step.seq == finding.seq]
    handlers = [step for step in reversed(calls) if step.name != "observe"] or calls
    nearest = [*(step for step in cells if _writes(step, finding.label)), *cells, *parted, *again, *handlers]
    return Line(nearest[0].location, is_sure=False) if nearest else None


def _by_elimination(lab: Lab, control: Outcome, difference: Difference, line: Line | None) -> Difference:
    """Two runs differed with everything pinned, and the event itself read nothing."""
    finding = difference.finding
    if not lab.fresh and control.shared:
        changed = f"{finding.detail}; the replay changes {', '.join(sorted(control.shared)[:3])}"
        return _at(difference.noting(cause="shared_state", detail=changed), line)
    outside = [read for read in control.all_reads() if read.cause in _UNPINNED and read.cause not in WATCHED]
    if read := _latest(outside, finding, control):
        return _at(difference.noting(cause=read.cause), Line(read.location, False) if read.location else line)
    by_address = lab.fresh or " at 0x" in (finding.actual or "")
    return _at(difference.noting(cause="object_identity" if by_address else None), line)


def _parted(expected: Sequence[Step], actual: Sequence[Step]) -> list[Step]:
    """The steps of `actual` that gave a name another value than it got at that turn in `expected`."""
    turns: dict[tuple[int, str, str], list[str | None]] = defaultdict(list)
    for step in reversed(expected):
        turns[step.seq, step.kind, step.name].append(step.digest)
    return [
        step
        for step in actual
        if step.digest
        and step.location
        and (not (left := turns[step.seq, step.kind, step.name]) or left.pop() != step.digest)
    ]


def _writes(step: Step, label: str | None) -> bool:
    return step.kind == "cell" and step.name.lstrip("_") == (label or "").lstrip("_")


def _written_by_observing(observed: Sequence[Step], unobserved: Sequence[Step]) -> Line | None:
    """The first write in a function that is not called at that event when nothing is observed."""
    called = {(step.seq, step.name) for step in unobserved if step.kind == "call"}
    observer = None
    for step in observed:
        if step.kind == "call":
            observer = None if (step.seq, step.name) in called else step
        elif observer and step.kind == "cell":
            return Line(step.location, is_sure=True)
    extra = (step for step in observed if step.kind == "call" and (step.seq, step.name) not in called)
    return next((Line(step.location, is_sure=False) for step in extra), None)
