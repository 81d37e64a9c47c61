"""Where two trials of the same streams disagree."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lzreplay._fingerprint.checkpoints import CheckpointReader, StreamRecord
from lzreplay._fingerprint.comparison import Comparison
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.leeway import Judge, StreamChanges
from lzreplay._proof.running.runners import Runner, run_all
from lzreplay._proof.running.trial import Replayed, Trial, TrialResult
from lzreplay.errors import ReplayProofError, ReplaySourceError

# A stream, a kind of finding, and a label.
Key = tuple[str, str, str | None]


@dataclass(frozen=True)
class Disagreement:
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
        return self.finding.is_of_a_cell

    def noting(self, **known: str | None) -> "Disagreement":
        return replace(self, finding=replace(self.finding, **known))  # type: ignore[arg-type]


def key_of(finding: ReplayDivergence) -> Key:
    return finding.stream, "cell" if finding.is_of_a_cell else finding.kind, finding.label


def symptom(finding: ReplayDivergence) -> tuple[object, ...]:
    """What two runs share if they went wrong in the same way. A message may hold an address."""
    if finding.kind == "raised":
        return finding.kind, (finding.actual or "").partition(":")[0], finding.location
    return finding.kind, finding.label, finding.path, finding.expected, finding.actual


def differences(
    base: TrialResult, other: TrialResult, *, changes: list[StreamChanges] | None = None
) -> list[Disagreement]:
    """Compare two trials. `changes` gains each stream's accepted and refused places."""
    found, plan = [], other.trial.plan
    # Two runs of one program have nothing new.
    rules = plan.rules if base.trial.old else replace(plan.rules, allow_new=False)
    for stream, varied in other.streams.items():
        control = base.streams[stream]
        if _is_same_log(control, varied):
            judge = Judge(stream, rules, partial(getattr, varied, "facts"), control.facts.defaults)
            cells = [
                *_cell_findings(control, varied, other.trial, judge),
                *_property_findings(control, varied, judge),
            ]
            found += [Disagreement(finding, base.trial, other.trial) for finding in cells]
            if changes is not None:
                changes.append(judge.changes)
            for side, rival in [(varied, control), (control, varied)]:
                own = _findings_of_one(side, rival, other.trial)
                found += [Disagreement(finding, base.trial, other.trial, side is control) for finding in own]
    return found


def new_errors(base: TrialResult, other: TrialResult) -> Iterator[tuple[str, ReplayProofError]]:
    """Why streams that the first trial could check could not be compared with the second."""
    for stream, varied in other.streams.items():
        control = base.streams[stream]
        # A subject that changes a log in memory has been reported for that.
        mutated = any(finding.kind == "event_mutated" for finding in (*control.findings, *varied.findings))
        if varied.error and not control.error:
            yield stream, varied.error
        elif not control.error and not mutated and not _is_same_log(control, varied):
            yield stream, ReplaySourceError("the log itself was read differently by two of the runs")


def with_all_values(runner: Runner, found: Sequence[Disagreement]) -> list[Disagreement]:
    """Run again for the values that were too large to keep. Both still come from one pair of runs."""
    filled = {difference.key: difference for difference in found}
    lacking = [difference for difference in found if _lacks_values(difference.finding)]
    for base, other in pairs_of(lacking):
        wanted: dict[str, dict[int, set[str]]] = {}
        for finding in (one.finding for one in lacking if one.other is other):
            label = finding.label or ""
            labels = wanted.setdefault(finding.stream, {}).setdefault(finding.seq, set())
            labels.update((label, other.plan.rules.old_label(label) or label))
        outcomes = run_all(runner, *(replace(trial, wanted=wanted, quiet=True) for trial in (base, other)))
        for again in differences(*outcomes):
            first = filled.get(again.key)
            if first and first.other is other and first.finding.seq == again.finding.seq:
                values = again.finding
                filled[again.key] = first.noting(
                    path=values.path, expected=values.expected, actual=values.actual
                )
    return list(filled.values())


def pairs_of(found: Sequence[Disagreement]) -> list[tuple[Trial, Trial]]:
    return list({id(difference.other): (difference.base, difference.other) for difference in found}.values())


def _lacks_values(finding: ReplayDivergence) -> bool:
    if finding.kind == "value":
        return finding.path is None
    return finding.is_of_a_cell and bool(finding.label) and not (finding.expected or finding.actual)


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


def _cell_findings(
    control: Replayed, varied: Replayed, trial: Trial, judge: Judge
) -> Iterator[ReplayDivergence]:
    assert control.record and varied.record
    judge.changes.type, judge.changes.log = varied.facts.type, varied.record.log
    # A property that has become an attribute is not new.
    judge.changes.labels = (*control.record.labels, *control.facts.properties)
    if (control.record.body, control.record.labels) == (varied.record.body, varied.record.labels):
        return
    complete = control.ended and varied.ended
    if trial.conditions.final_only:
        findings = _final_findings(control.record, varied.record, varied.events) if complete else []
    else:
        comparison, reader = (
            Comparison(control.record, judge, trial.plan.stride),
            CheckpointReader(varied.record),
        )
        for (seq, digests), event in zip(reader, varied.events, strict=True):
            comparison.accept(seq, event, digests, reader.values.get)
        comparison.finish(ended=complete)
        # Where a run stopped early, that is the finding, and its checkpoints are bound to run out.
        findings = [finding for finding in comparison.findings if complete or finding.label]
    for finding in findings:
        label, seq = finding.label or "", finding.seq
        if label and _lacks_values(finding):
            expected = control.value_at(judge.rules.old_label(label) or label, seq) or control.value_at(
                label, seq
            )
            yield finding.with_values(expected, varied.value_at(label, seq))
        else:
            yield finding


def _property_findings(control: Replayed, varied: Replayed, judge: Judge) -> Iterator[ReplayDivergence]:
    """Compare the properties that both sides have."""
    seq, event = varied.facts.final
    for label, expected, actual in paired_properties(control, varied, judge.rules):
        finding = ReplayDivergence(
            stream=judge.changes.stream, seq=seq, event=event, kind="value", label=label
        )
        if (
            expected
            and actual
            and expected != actual
            and (refusal := judge.refusal(finding, expected, actual))
        ):
            yield refusal


def paired_properties(
    control: Replayed, varied: Replayed, rules: LabelRules
) -> Iterator[tuple[str, bytes | None, bytes | None]]:
    """Each property of the final states, with its value on each side that has the name in any form."""
    if not control.ended or not varied.ended:
        return
    before, after = dict(control.facts.properties), varied.facts.properties
    predecessors = _of_replaced_classes(before, after)
    for label, actual in after.items():
        names = [predecessors.get(label) or rules.old_label(label) or label, label]
        expected = before.pop(names[0], None) or before.pop(label, None)
        yield label, expected or _final_attribute(control, names), actual
    for label, expected in before.items():
        names = [rules.rename.get(label, label), label]
        yield label, expected, _final_attribute(varied, names)


def _of_replaced_classes(before: Collection[str], after: Collection[str]) -> dict[str, str]:
    """The old label of each property whose class has given way to another, as `Line.tax` to `Item.tax`.

    Labels come in the order of their objects in the state, which pairs several such classes.
    """

    def lone(labels: Collection[str], others: Collection[str]) -> list[str]:
        classes = {"", *(label.rpartition(".")[0] for label in others)}
        return [label for label in labels if label.rpartition(".")[0] not in classes]

    gone, pairs = lone(before, after), {}
    for label in lone(after, before):
        if old := next((one for one in gone if one.endswith(label[label.rindex(".") :])), None):
            pairs[label] = old
            gone.remove(old)
    return pairs


def _final_attribute(replayed: Replayed, names: Sequence[str]) -> bytes | None:
    """The value of the first of these that the final state has, if the trial kept values."""
    values = replayed.facts.defaults
    if replayed.record and not set(names).isdisjoint(replayed.record.labels):
        deque(reader := CheckpointReader(replayed.record), maxlen=0)
        values = {**values, **reader.values}
    return next((values[name] for name in names if name in values), None)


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
