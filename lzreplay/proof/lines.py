"""Find the line of the user's code behind each difference.

For the clock, randomness and the environment, that is settled by experiment: each read is varied
alone. For the rest, both runs are traced through the event, to where their values part.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.event import INITIAL_SEQ
from lzreplay.proof.conditions import CONTROL, WATCHED
from lzreplay.proof.differences import Difference, Key, differences, pairs_of
from lzreplay.proof.inputs.environment import WHOLE_ENVIRONMENT
from lzreplay.proof.labs import Lab, run_all
from lzreplay.proof.reads import Read
from lzreplay.proof.tracing import Step
from lzreplay.proof.trial import Outcome, Trial

_READS_SINGLED_OUT = 16
_TRACED_OF_A_GROUP = 8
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
        located.append(_with_read(difference, read, varied) if read and read.location else difference)
    return located


def trace_lines(lab: Lab, control: Outcome, found: Sequence[Difference]) -> list[Difference]:
    """Give a line to those that have none, and a cause to those that differ under equal conditions."""
    located = {difference.key: difference for difference in found}
    pending = [difference for difference in found if _needs_tracing(difference)]
    for base, other in pairs_of(pending):
        groups: dict[str, list[Difference]] = defaultdict(list)
        for difference in pending:
            if difference.other is other:
                groups[difference.finding.headline].append(difference)
        sample = [one.finding for group in groups.values() for one in group[:_TRACED_OF_A_GROUP]]
        first, second = _trace(lab, base, other, sample)
        for group in groups.values():
            traced = [_from_steps(lab, control, one, first, second) for one in group[:_TRACED_OF_A_GROUP]]
            # Like findings in the other streams take the answer that most of the sample gave.
            answers = Counter((one.finding.cause, one.finding.location) for one in traced)
            cause, location = answers.most_common(1)[0][0]
            rest = [one.noting(cause=cause, location=location) for one in group[_TRACED_OF_A_GROUP:]]
            located |= {one.key: one for one in (*traced, *rest)}
    return list(located.values())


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
    if finding.location not in (None, read.location):
        details.append(f"raised at {finding.location}")
    return difference.noting(location=read.location, detail="; ".join(filter(None, details)))


def _is_unstable(difference: Difference) -> bool:
    return difference.other.conditions == CONTROL and not difference.base.old


def _needs_tracing(difference: Difference) -> bool:
    finding = difference.finding
    return finding.location is None or (finding.cause is None and _is_unstable(difference))


def _trace(lab: Lab, base: Trial, other: Trial, findings: Sequence[ReplayDivergence]) -> list[Outcome]:
    traced: dict[str, list[range]] = defaultdict(list)
    for finding in findings:
        traced[finding.stream].append(_seqs_to_trace(finding, other))
    return run_all(
        lab, *(replace(trial, traced=dict(traced), quiet=True, values=False) for trial in (base, other))
    )


def _seqs_to_trace(finding: ReplayDivergence, trial: Trial) -> range:
    if trial.conditions.final_only:
        return range(
            INITIAL_SEQ if finding.seq < _EVENTS_TRACED else finding.seq - _EVENTS_TRACED, finding.seq + 1
        )
    first = finding.window[0] if finding.window else finding.seq
    # An engine may issue a command some events before its history records it.
    if finding.kind in ("command", "snapshot"):
        first = INITIAL_SEQ
    return range(max(first, finding.seq - _EVENTS_TRACED), finding.seq + 1)


def _from_steps(
    lab: Lab, control: Outcome, difference: Difference, first: Outcome, second: Outcome
) -> Difference:
    finding, seqs = difference.finding, _seqs_to_trace(difference.finding, difference.other)
    expected, actual = (
        [step for step in side.steps[finding.stream] if step.seq in seqs] for side in (first, second)
    )
    if finding.cause == "observation":
        return difference.noting(location=_written_by_observing(expected, actual))
    parted = _parted(expected, actual)
    write = _write_of(finding.label, parted)
    if not write and not difference.base.old:
        write = _write_of(finding.label, _parted(actual, expected))
    # What happens by chance need not happen again when it is traced.
    write = write or next((step for step in reversed(actual) if _writes(step, finding.label)), None)
    handler = next((step for step in actual if step.kind == "call" and step.seq == finding.seq), None)
    location = finding.location or next((step.location for step in (write, handler) if step), None)
    unstable = _is_unstable(difference) and finding.cause is None
    causes = _UNPINNED if unstable else [finding.cause]
    before = actual[: actual.index(write)] if write in actual else actual
    reads = [step for step in before if step.kind == "read" and step.name in causes]
    telling = [read for read in reads if any(step.location == read.location for step in parted)]
    if not telling and (lab.fresh or not unstable or not control.shared):
        telling = [read for read in reads if read.name not in WATCHED]
    if telling:
        return difference.noting(cause=telling[-1].name, location=telling[-1].location)
    if unstable:
        return _by_elimination(lab, control, difference, location)
    if finding.cause in (*WATCHED, "timezone") and parted:
        # The read was inside a library, so the nearest sign of it is the first value that differs.
        location = parted[0].location
    return difference.noting(location=location)


def _by_elimination(lab: Lab, control: Outcome, difference: Difference, location: str | None) -> Difference:
    """Two runs differed with everything pinned, and the event itself read nothing."""
    finding = difference.finding
    if not lab.fresh and control.shared:
        changed = f"{finding.detail}; the replay changes {', '.join(sorted(control.shared)[:3])}"
        return difference.noting(cause="shared_state", location=location, detail=changed)
    outside = [read for read in control.all_reads() if read.cause in _UNPINNED and read.cause not in WATCHED]
    if read := _latest(outside, finding, control):
        return difference.noting(cause=read.cause, location=read.location)
    by_address = lab.fresh or " at 0x" in (finding.actual or "")
    return difference.noting(cause="object_identity" if by_address else None, location=location)


def _parted(expected: Sequence[Step], actual: Sequence[Step]) -> list[Step]:
    """The steps of `actual` that gave a name another value than it got at that turn in `expected`."""
    turns: dict[tuple[int, str, str], list[str | None]] = defaultdict(list)
    for step in reversed(expected):
        turns[step.seq, step.kind, step.name].append(step.digest)
    return [
        step
        for step in actual
        if step.digest and (not (left := turns[step.seq, step.kind, step.name]) or left.pop() != step.digest)
    ]


def _write_of(label: str | None, parted: Sequence[Step]) -> Step | None:
    cells = [step for step in parted if step.kind == "cell"]
    return next(iter([step for step in cells if _writes(step, label)] or cells or parted), None)


def _writes(step: Step, label: str | None) -> bool:
    return step.kind == "cell" and step.name.lstrip("_") == (label or "").lstrip("_")


def _written_by_observing(observed: Sequence[Step], unobserved: Sequence[Step]) -> str | None:
    """The first write in a function that is not called at that event when nothing is observed."""
    called = {(step.seq, step.name) for step in unobserved if step.kind == "call"}
    observer = None
    for step in observed:
        if step.kind == "call":
            observer = None if (step.seq, step.name) in called else step
        elif observer and step.kind == "cell":
            return step.location
    extra = (step for step in observed if step.kind == "call" and (step.seq, step.name) not in called)
    return next((step.location for step in extra), None)
