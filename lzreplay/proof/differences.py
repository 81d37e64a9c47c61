"""Where two trials of the same streams disagree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lzreplay.errors import ReplayProofError, ReplaySourceError
from lzreplay.fingerprint.checkpoints import CheckpointReader, StreamRecord
from lzreplay.fingerprint.comparison import compare_records
from lzreplay.fingerprint.divergence import CELL_KINDS, ReplayDivergence
from lzreplay.proof.labs import Lab, run_all
from lzreplay.proof.trial import Outcome, Replayed, Trial

# A stream, a kind of finding, and a label.
Key = tuple[str, str, str | None]


@dataclass(frozen=True)
class Difference:
    """A finding, and the two trials that it lies between. `in_base` is one that only the first made."""

    finding: ReplayDivergence
    base: Trial
    other: Trial
    in_base: bool = False

    @property
    def key(self) -> Key:
        return key_of(self.finding)

    @property
    def is_of_a_cell(self) -> bool:
        """As opposed to a finding of the driver's own."""
        return self.finding.kind in CELL_KINDS

    def noting(self, **known: str | None) -> "Difference":
        return replace(self, finding=replace(self.finding, **known))  # type: ignore[arg-type]


def key_of(finding: ReplayDivergence) -> Key:
    return finding.stream, "cell" if finding.kind in CELL_KINDS else finding.kind, finding.label


def symptom(finding: ReplayDivergence) -> tuple[object, ...]:
    """What two runs share if they went wrong in the same way. A message may hold an address."""
    if finding.kind == "raised":
        return finding.kind, (finding.actual or "").partition(":")[0], finding.location
    return finding.kind, finding.label, finding.path, finding.expected, finding.actual


def differences(base: Outcome, other: Outcome) -> list[Difference]:
    found = []
    for stream, varied in other.streams.items():
        control = base.streams[stream]
        if _is_same_log(control, varied):
            cells = _cell_findings(control, varied, other.trial)
            found += [Difference(finding, base.trial, other.trial) for finding in cells]
            for side, rival in [(varied, control), (control, varied)]:
                own = _findings_of_one(side, rival, other.trial)
                found += [Difference(finding, base.trial, other.trial, side is control) for finding in own]
    return found


def new_errors(base: Outcome, other: Outcome) -> Iterator[tuple[str, ReplayProofError]]:
    """Why streams that the first trial could check could not be compared with the second."""
    for stream, varied in other.streams.items():
        control = base.streams[stream]
        # A subject that changes a log in memory has been reported for that.
        mutated = any(finding.kind == "event_mutated" for finding in (*control.findings, *varied.findings))
        if varied.error and not control.error:
            yield stream, varied.error
        elif not control.error and not mutated and not _is_same_log(control, varied):
            yield stream, ReplaySourceError("the log itself was read differently by two of the runs")


def with_all_values(lab: Lab, found: Sequence[Difference]) -> list[Difference]:
    """Run again for the values that were too large to keep. Both still come from one pair of runs."""
    filled = {difference.key: difference for difference in found}
    lacking = [difference for difference in found if _lacks_values(difference.finding)]
    for base, other in pairs_of(lacking):
        wanted: dict[str, dict[int, set[str]]] = {}
        for finding in (one.finding for one in lacking if one.other is other):
            label = finding.label or ""
            labels = wanted.setdefault(finding.stream, {}).setdefault(finding.seq, set())
            labels.update((label, other.plan.rules.old_label(label) or label))
        outcomes = run_all(lab, *(replace(trial, wanted=wanted, quiet=True) for trial in (base, other)))
        for again in differences(*outcomes):
            first = filled.get(again.key)
            if first and first.other is other and first.finding.seq == again.finding.seq:
                values = again.finding
                filled[again.key] = first.noting(
                    path=values.path, expected=values.expected, actual=values.actual
                )
    return list(filled.values())


def pairs_of(found: Sequence[Difference]) -> list[tuple[Trial, Trial]]:
    return list({id(difference.other): (difference.base, difference.other) for difference in found}.values())


def _lacks_values(finding: ReplayDivergence) -> bool:
    if finding.kind == "value":
        return finding.path is None
    return finding.kind in CELL_KINDS and bool(finding.label) and not (finding.expected or finding.actual)


def _is_same_log(control: Replayed, varied: Replayed) -> bool:
    return bool(control.record and varied.record and control.record.log.digest == varied.record.log.digest)


def _findings_of_one(side: Replayed, rival: Replayed, trial: Trial) -> Iterator[ReplayDivergence]:
    """The driver's findings that the rival had the chance to make, and did not."""
    if rival.error:
        return
    shared = {(finding.seq, symptom(finding)) for finding in rival.findings}
    stopped_at = None if rival.ended else max((finding.seq for finding in rival.findings), default=None)
    for finding in side.findings:
        out_of_reach = stopped_at is not None and finding.seq > stopped_at
        # An `observe` that raises does so later when it is called less.
        unobserved = trial.conditions.final_only and not side.ended and not rival.ended
        if (finding.seq, symptom(finding)) not in shared and not out_of_reach and not unobserved:
            yield finding


def _cell_findings(control: Replayed, varied: Replayed, trial: Trial) -> Iterator[ReplayDivergence]:
    assert control.record and varied.record
    if (control.record.body, control.record.labels) == (varied.record.body, varied.record.labels):
        return
    complete = control.ended and varied.ended
    rules = trial.plan.rules
    if trial.conditions.final_only:
        findings = _final_findings(control.record, varied.record, varied.events) if complete else []
    else:
        names = dict(zip((seq for seq, _ in CheckpointReader(varied.record)), varied.events, strict=True))
        comparison = compare_records(
            control.record, varied.record, rules, trial.plan.stride, event_names=names, complete=complete
        )
        # Where a run stopped early, that is the finding, and its checkpoints are bound to run out.
        findings = [finding for finding in comparison.findings if complete or finding.label]
    for finding in findings:
        label, seq = finding.label or "", finding.seq
        expected = control.value_at(rules.old_label(label) or label, seq) or control.value_at(label, seq)
        yield finding.with_values(expected, varied.value_at(label, seq)) if label else finding


def _final_findings(
    control: StreamRecord, varied: StreamRecord, events: Sequence[str | None]
) -> list[ReplayDivergence]:
    if not events:
        return []
    (_, expected), (seq, actual) = _final_digests(control), _final_digests(varied)
    return [
        ReplayDivergence(
            stream=control.id,
            seq=seq,
            event=events[-1],
            kind="missing" if not actual.get(label) else "value" if expected.get(label) else "unexpected",
            label=label,
        )
        for label in sorted(expected.keys() | actual.keys())
        if expected.get(label) != actual.get(label)
    ]


def _final_digests(record: StreamRecord) -> tuple[int, dict[str, bytes | None]]:
    last, digests = 0, dict[str, bytes | None]()
    for seq, changes in CheckpointReader(record):
        last = seq
        digests.update(changes)
    return last, digests
