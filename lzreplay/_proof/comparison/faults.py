"""Sort a driver's findings, such as exceptions and snapshot results, by whether the change caused them."""

import re
from dataclasses import dataclass, field, replace

from blake3 import blake3

from lzreplay._base.loading import NotDefined
from lzreplay._base.notes import Topic
from lzreplay._check.report import Report
from lzreplay._encoding.paths import picking
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.event import INITIAL_SEQ
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.leeway import Accepted, StreamChanges
from lzreplay._proof.explaining.disagreements import Disagreement
from lzreplay._proof.revision.old_code import OldCode
from lzreplay._proof.running.trial import Replayed, TrialResult
from lzreplay.errors import ReplayProofError

SHARED_FAULTS = "faults_under_both_versions"
NOT_IN_THE_REVISION = Topic(
    "not_in_the_revision", "Not in the revision, which could not replay these after a rollback"
)
HELD_TO_THE_SOURCE = "the revision cannot replay this far, so the source's own result is the baseline"
# What a selector calls an exception, or any other stop, that only the revision has.
MENDED_STOP = "__raised__"
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]+")


@dataclass
class SortedFaults:
    """`caused` fail the check. `shared` are alike on both sides, and `mended` are the revision's alone.

    `unsound` holds the streams that have a shared fault, or are `newer` than the revision's code.
    `unlike_the_source` fail the check too: they lie beyond the point that the revision reached.
    """

    caused: list[Disagreement] = field(default_factory=list)
    shared: list[ReplayDivergence] = field(default_factory=list)
    mended: list[ReplayDivergence] = field(default_factory=list)
    unsound: set[str] = field(default_factory=set)
    newer: list[str] = field(default_factory=list)
    unlike_the_source: list[ReplayDivergence] = field(default_factory=list)
    unreached_events: int = 0
    # Those that only the working tree reached.
    uncompared_events: int = 0
    changes: dict[str, StreamChanges] = field(default_factory=dict)

    def list_in(self, report: Report, new: TrialResult) -> None:
        report.findings += self.unlike_the_source
        failed = {finding.stream for finding in report.findings}
        for stream in self.newer:
            report.note(NOT_IN_THE_REVISION, [new.streams[stream].facts.type or stream])
            if stream not in failed:
                _leave_unchecked(report, new.streams[stream])
        report.note(SHARED_FAULTS, map(_without_values, self.shared))
        report.note("faults_that_the_change_mends", map(_without_values, self.mended))
        report.events -= self.unreached_events
        # Only a stop that the change mends can be accepted. It alone is `in_base`, of two different trials.
        report.has_faults = any(not one.in_base or one.base is one.other for one in self.caused)
        report.unchecked_events += self.unreached_events + self.uncompared_events


def sort_faults(
    old: TrialResult, new: TrialResult, old_code: OldCode, changes: list[StreamChanges]
) -> SortedFaults:
    """A stream's `changes` gain the stop that the working tree mends there, if it does."""
    faults = SortedFaults(changes={one.stream: one for one in changes})
    for stream, replayed in new.streams.items():
        if replayed.findings or old.streams[stream].findings:
            _sort_stream(faults, old, new, stream, old_code)
        if isinstance(old.streams[stream].error, NotDefined) and not replayed.error:
            faults.newer.append(stream)
            changes.append(faults.changes.setdefault(stream, StreamChanges(stream, replayed.facts.type)))
            _hold_to_the_source(faults, new, stream, INITIAL_SEQ)
    faults.unsound.update(faults.newer)
    return faults


def refuse_to_pass(report: Report, revision: str) -> None:
    """Make an error of a report in which no stream was compared in full, unless it has failed already."""
    if report.findings or any(stream for stream, _ in report.errors):
        return
    if SHARED_FAULTS in report.notes:
        message = (
            f"every stream has a fault that it also has under {revision}, so nothing was checked in full"
        )
        report.errors.insert(0, (None, ReplayProofError(message)))
    elif NOT_IN_THE_REVISION in report.notes:
        message = (
            f"{revision} has the code for none of the streams, so nothing was compared. "
            "Keep some logs in the source that it can read too."
        )
        report.errors.insert(0, (None, ReplayProofError(message)))


def _sort_stream(
    faults: SortedFaults, old: TrialResult, new: TrialResult, stream: str, old_code: OldCode
) -> None:
    before, after, revision = old.streams[stream], new.streams[stream], old_code.revision
    old_label = new.trial.plan.rules.old_label
    known = {_symptom(one, old_code): one for one in before.findings}
    gone = list(known.values())
    for finding in after.findings:
        as_before = _relabelled(finding, old_label(finding.label or ""))
        twin = known.get(_symptom(finding, old_code)) or known.get(_symptom(as_before, old_code))
        rivals = [twin] if twin else [one for one in gone if _place(one) in map(_place, (finding, as_before))]
        gone = [one for one in gone if one not in rivals]
        if not twin:
            remark = f"under {revision} it goes wrong in another way" if rivals else None
            faults.caused.append(Disagreement(_remarking(finding, remark), old.trial, new.trial))
        elif finding.blocking:
            finding = _remarking(finding, f"also under {revision}")
            faults.caused.append(Disagreement(finding, new.trial, new.trial, in_base=True))
        else:
            faults.shared.append(finding)
            # A finding that only restates a label is no fault, if the replay goes on.
            if not finding.restates or not after.ended:
                faults.unsound.add(stream)
            if finding is _stop_of(after):
                faults.unreached_events += _events_from(finding.seq, after)
    if after.error:
        return
    stop = _stop_of(after)
    for finding in (one for one in gone if not stop or one.seq <= stop.seq):
        shown = replace(finding, location=finding.location and old_code.shown(finding.location))
        if finding is not _stop_of(before):
            faults.mended.append(shown)
            continue
        _hold_to_the_source(faults, new, stream, finding.seq)
        if before.facts.lacks - after.facts.lacks:
            faults.newer.append(stream)
        elif stream in faults.changes and _is_accepted(
            shown, after, new.trial.plan.rules, faults.changes[stream]
        ):
            faults.mended.append(shown)
            faults.uncompared_events += _events_from(finding.seq, before)
        else:
            # The rest of the stream has nothing to be compared with, which must not pass for agreement.
            shown = _remarking(shown, f"only under {revision}, so later events were not compared")
            faults.caused.append(Disagreement(shown, old.trial, new.trial, in_base=True))


def _hold_to_the_source(faults: SortedFaults, new: TrialResult, stream: str, stop: int) -> None:
    """From the revision's `stop` on, compare the working tree with the source's own results."""
    facts, rules = new.streams[stream].facts, new.trial.plan.rules
    changes = faults.changes.get(stream) or StreamChanges(stream)
    for finding in (one for one in facts.unlike_the_source if one.seq >= stop):
        label = finding.label or ""
        if selectors := frozenset(picking(rules.accepting(label, facts.type))):
            digest = blake3(repr((finding.path, finding.actual)).encode()).digest(8)
            changes.accepted.append(Accepted(finding.seq, finding.event, label, (), digest, selectors))
        elif (label, ()) not in changes.refused:
            changes.refused.add((label, ()))
            held = replace(finding, stream=stream, type=facts.type, detail=HELD_TO_THE_SOURCE)
            faults.unlike_the_source.append(held)


def _leave_unchecked(report: Report, replayed: Replayed) -> None:
    events = replayed.record.log.count if replayed.record else 0
    report.streams, report.unchecked_streams = report.streams - 1, report.unchecked_streams + 1
    report.events, report.unchecked_events = report.events - events, report.unchecked_events + events


def _is_accepted(stop: ReplayDivergence, after: Replayed, rules: LabelRules, changes: StreamChanges) -> bool:
    selectors = frozenset(picking(rules.accepting(MENDED_STOP, after.facts.type)))
    if selectors:
        changes.accepted.append(Accepted(stop.seq, stop.event, MENDED_STOP, (), None, selectors))
    else:
        changes.refused.add((MENDED_STOP, ()))
    return bool(selectors)


def _events_from(first: int, replayed: Replayed) -> int:
    return sum(seq >= first for seq in replayed.record.log.seqs()) if replayed.record else 0


def _stop_of(replayed: Replayed) -> ReplayDivergence | None:
    """The finding that ended the replay early, if one did."""
    if replayed.ended or replayed.error:
        return None
    return max(reversed(replayed.findings), key=lambda one: (one.kind == "raised", one.seq), default=None)


def _place(finding: ReplayDivergence) -> tuple[object, ...]:
    return finding.seq, finding.kind, finding.label


def _symptom(finding: ReplayDivergence, old_code: OldCode) -> tuple[object, ...]:
    """What is alike in a fault that both sides share. Its line may move, and so may objects and files."""
    texts = (finding.path, finding.expected, finding.actual, finding.title, finding.detail)
    return *_place(finding), *(text and _ADDRESS.sub("", old_code.shown(text)) for text in texts)


def _relabelled(finding: ReplayDivergence, label: str | None) -> ReplayDivergence:
    if not label or not (present := finding.label):
        return finding
    path, title = (text and text.replace(present, label, 1) for text in (finding.path, finding.title))
    return replace(finding, label=label, path=path, title=title)


def _remarking(finding: ReplayDivergence, remark: str | None) -> ReplayDivergence:
    return replace(finding, detail="; ".join(filter(None, [finding.detail, remark])) or None)


def _without_values(finding: ReplayDivergence) -> str:
    place = ", ".join(filter(None, [finding.place, finding.location]))
    return f"{finding.headline} ({place})"
