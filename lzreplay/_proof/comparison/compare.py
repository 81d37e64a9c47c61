"""Replay one source under a git revision and under the working tree.

Both sides run under the control's conditions, so a difference comes from the code, not from chance.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from blake3 import blake3

from lzreplay._base.loading import NotDefined
from lzreplay._base.notes import Topic
from lzreplay._base.revisions import checkout_of, copy_revision, files_of, merge_base
from lzreplay._base.user_code import is_project_path, loaded_files
from lzreplay._check.addresses import judge_address
from lzreplay._check.binding import with_its_key
from lzreplay._check.check import Check
from lzreplay._check.report import SNAPSHOT, Report
from lzreplay._check.session import Session, open_session
from lzreplay._check.verify import plan_to_verify
from lzreplay._fingerprint.checkpoints import CheckpointReader, StreamRecord
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.leeway import Accepted, StreamChanges
from lzreplay._proof.comparison.acceptances import Acceptance, Seal, code_files, pending_acceptances, seal_of
from lzreplay._proof.comparison.changed_lines import Change
from lzreplay._proof.comparison.faults import MENDED_STOP, refuse_to_pass, sort_faults
from lzreplay._proof.comparison.old_logs import add_old_logs, check_of_old_logs, replay_unreadable
from lzreplay._proof.conditions import WATCHED
from lzreplay._proof.determinism.proof import NOT_VARIED, add_streams
from lzreplay._proof.explaining.disagreements import (
    Disagreement,
    differences,
    new_errors,
    paired_properties,
    with_all_values,
)
from lzreplay._proof.explaining.lines import trace_lines
from lzreplay._proof.reads import OUTSIDE, reaches_outside
from lzreplay._proof.revision.old_code import OldCode
from lzreplay._proof.running.batches import MOST_STREAMS, BatchResult, check_batches, records_of
from lzreplay._proof.running.runners import FreshInterpreters, Runner, run_all
from lzreplay._proof.running.trial import Replayed, Trial, TrialResult
from lzreplay._reach.reach import Reach
from lzreplay._reach.tracer import Tracing
from lzreplay._replay.plan import Plan
from lzreplay._replay.run import MATCHED
from lzreplay.errors import ReplayProofError, ReplayUsageError

# A folder that was listed is among the files already.
_HIDDEN = {*WATCHED, *OUTSIDE} - {"listing"}
# Another program sees the real checkout, and there is no telling which files it reads.
_OPEN_TO_PROGRAMS = "changed_files_that_another_program_may_have_read_from_the_working_tree"
_LONE_PROPERTIES = Topic("properties_of_one_side", "Properties that only one side has", weakens_pass=False)
# Keeping each value of a longer stream is too slow, if all that it gives is a narrower `accept`.
_MOST_CHECKPOINTS_FOR_ADVICE = 10_000
_HONOURED = Topic("accepted")
_LAPSED = Topic(
    "acceptances_not_honoured",
    "Accept these again, since more has changed than was reviewed",
    weakens_pass=False,
)


def rules_to_compare(check: Check, old_code: OldCode) -> LabelRules:
    """The check's, with the renames that were accepted since the revision."""
    pending = pending_acceptances(check.name, old_code).values() if check.name else ()
    rename = {old: new for one in (*pending, check) for old, new in one.rename.items()}
    theirs = check.in_revision(old_code.in_copy) if check.in_revision else None
    # A rename that has merged must not apply again, since its old name may be in use for something else.
    renewed = {pair for one in pending for pair in one.rename.items()}
    merged = tuple(one for one in rename.items() if theirs and one in theirs.rename.items() - renewed)
    return LabelRules(
        check.ignore, dict(one for one in rename.items() if one not in merged), same_names=merged
    )


def compare_with(
    session: Session, old_code: OldCode, accept: Sequence[str] = (), change: Change | None = None
) -> Report:
    """Compare the revision with the working tree. In a finding, `expected` is the revision's value.

    Differences pass where `accept` picks them, or an acceptance of the check's that still holds.
    With a `change`, the report says which of its lines were reached.
    """
    check, name = session.check, session.check.name
    rules = replace(rules_to_compare(check, old_code), allow_new=check.allow_new, exhaustive=bool(name))
    pending, lapsed = pending_acceptances(name, old_code) if name else {}, dict[Path, Acceptance]()
    tracing = change.tracing(old=False, at_least=check.tracing) if change else check.tracing
    old_tracing = change.tracing(old=True) if change else None
    while True:
        earlier = {selector for acceptance in pending.values() for selector in acceptance.selectors}
        rules = replace(rules, accept=(*accept, *sorted(earlier)))
        plan = Plan("compare", check.stride or 1, rules, reads_properties=True, tracing=tracing)
        report, sound = _compare_source(session, plan, old_code, old_tracing)
        if of_old_logs := check_of_old_logs(session, old_code):
            if alone := replay_unreadable(session, report, old_code, plan):
                report, sound = alone, True
            try:
                with open_session(of_old_logs, session.progress) as old_session:
                    old_report, is_sound = _compare_source(old_session, plan, old_code, old_tracing)
            except ReplayProofError as error:
                old_report, is_sound = Report.refusal("compare", error), False
            add_old_logs(report, old_report, old_code, of_old_logs.source)
            sound |= is_sound
        for file, one in list(pending.items()):
            if not one.seal.covers(seal_of(session, report, one.selectors)):
                lapsed[file] = pending.pop(file)
        # Only a comparison without them can say what differs now, and on which line.
        if earlier <= {*accept, *chain(*(one.selectors for one in pending.values()))}:
            break
    if not sound:
        refuse_to_pass(report, old_code.revision)
    if of_old_logs:
        session.count_branches(report)
    if change and report.events:
        report.reach.changed_lines = change.lines(report.reach.of_the_revision or Reach(), report.reach)
    used = {selector for changes in report.changes for one in changes.accepted for selector in one.selectors}
    for file, acceptance in pending.items():
        if honoured := [selector for selector in acceptance.selectors if selector in used]:
            report.note(_HONOURED, [f"{' and '.join(honoured)} ({file})"])
        report.note("matched_nothing", (f"{one} ({file})" for one in acceptance.selectors if one not in used))
    report.note(_LAPSED, (str(file) for file, one in lapsed.items() if not earlier.issuperset(one.selectors)))
    return report


def _compare_source(
    session: Session, plan: Plan, old_code: OldCode, old_tracing: Tracing | None
) -> tuple[Report, bool]:
    """The report, and whether any stream was compared in full."""
    report = Report("compare", rules=plan.rules)
    compare = partial(_compare_batch, plan=plan, old_code=old_code, old_tracing=old_tracing)
    return report, bool(check_batches(session, report, "comparing", compare))


def seal_without_a_revision(session: Session) -> Seal:
    """It fits no logs, so a later comparison honours it for this very code alone."""
    plan = Plan("compare", session.check.stride or 1, session.check.rules, reads_properties=True)
    trial = Trial(plan, dict.fromkeys(session.stream_ids()[:MOST_STREAMS]))
    (outcome,) = run_all(FreshInterpreters(session, 1), trial)
    return seal_of(session, Report("compare", code_files=code_files(outcome)), ())


def unlike_the_revision(
    session: Session,
    fingerprint: ReplayFingerprint,
    old_code: OldCode,
    findings: Sequence[ReplayDivergence],
) -> list[ReplayDivergence]:
    """Those of `verify`'s findings whose label the revision does not rebuild as it was recorded either.

    Where an earlier acceptance moved the fingerprint, the comparison vets the label, so it is left out.
    """
    earlier = pending_acceptances(session.check.name or "", old_code).values()
    plan = plan_to_verify(session.check, fingerprint.header)
    moved = replace(plan.rules, accept=tuple(chain(*(one.selectors for one in earlier))))
    findings = [one for one in findings if not moved.accepting(one.label or "", one.type)]
    records = {finding.stream: fingerprint.stream(finding.stream) for finding in findings}
    if not records:
        return []
    plan, since = _for_the_revision(plan), rules_to_compare(session.check, old_code)
    # A fingerprint that was recorded after a rename has newer names than the revision.
    back = {new: old for old, new in fingerprint.header.renamed if since.rename.get(old) == new}
    plan = replace(plan, rules=replace(plan.rules, rename={**plan.rules.rename, **back}))
    plan = with_its_key(session, plan, fingerprint)
    trial = Trial(plan, {stream: list(record.log.seqs()) for stream, record in records.items()}, old=True)
    (old,) = run_all(FreshInterpreters(session, 1, old_code), trial)
    alike = set()
    for finding in findings:
        record, replayed = records[finding.stream], old.streams[finding.stream].record
        names = [finding.label or "", since.old_label(finding.label or "") or finding.label or ""]
        if replayed and _digests(names, record) == _digests(names, replayed):
            alike.add(finding)
    return [finding for finding in findings if finding not in alike]


def _digests(names: Sequence[str], record: StreamRecord) -> list[tuple[int, bytes | None]]:
    label = names[0] if names[0] in record.labels else names[1]
    return [(seq, changes[label]) for seq, changes in CheckpointReader(record) if label in changes]


@contextmanager
def old_code_for(session: Session, revision: str) -> Iterator[OldCode]:
    if not isinstance(session.check.subject, str):
        raise ReplayUsageError("to compare revisions, name the subject as module:name")
    checkout = _checkout_to_compare(session.check.subject)
    # A branch is not to blame for what its target has gained since.
    commit = merge_base(revision, checkout) if session.check.name else revision
    with copy_revision(commit, checkout) as copy:
        yield OldCode(revision, copy.commit, str(copy.checkout), str(copy.root))


def both_sides(plan: Plan, streams: Mapping[str, Sequence[int] | None]) -> tuple[Trial, Trial]:
    return Trial(_for_the_revision(plan), streams, old=True), Trial(plan, streams, quiet=False)


def _for_the_revision(plan: Plan) -> Plan:
    """The revision may have a class's new name already. A name that is both old and new is its old one."""
    rename = {old: new for old, new in plan.rules.rename.items() if new not in plan.rules.rename}
    return replace(plan, rules=replace(plan.rules.without_renames(), rename=rename), tracing=None)


def compare_streams(
    runner: Runner,
    plan: Plan,
    streams: Mapping[str, Sequence[int] | None],
    old_code: OldCode,
    *,
    explain: bool = True,
    addresses: bool = False,
    old_tracing: Tracing | None = None,
) -> tuple[Report, list[Disagreement], list[StreamRecord]]:
    """The report, its findings with the trials that they lie between, and the old side's records.

    A stream whose only result is a fault that both sides share has no record. Without
    `explain`, no further trial is run for the findings' values and lines.
    """
    # The working tree first, so that an error of both sides is not put down to the revision.
    rules = plan.rules
    # Judging every place takes every value, which is costly. So wait until a difference calls for them.
    sides = [replace(side, values=bool(rules.accept)) for side in reversed(both_sides(plan, streams))]
    sides[1] = replace(sides[1], plan=replace(sides[1].plan, tracing=old_tracing))
    new, old = run_all(runner, *sides)
    if reaches_outside(new.all_reads()) and (differences(old, new) or not new.ended) and runner.narrow():
        new, old = run_all(runner, *sides)
    is_short = all(len(replayed.events) <= _MOST_CHECKPOINTS_FOR_ADVICE for replayed in new.streams.values())
    is_judged = (rules.allow_new or (rules.exhaustive and is_short)) and _values_differ(old, new)
    if not rules.accept and (is_judged or any(_changes_form(old, new, stream) for stream in new.streams)):
        new, old = run_all(runner, *(replace(side, values=True, quiet=True) for side in sides))
    for side in (new, old):
        # The trials that explain a finding are made from these, and have a tracer of their own.
        side.trial = replace(side.trial, plan=replace(side.trial.plan, tracing=None))
    changes: list[StreamChanges] = []
    found = [one for one in differences(old, new, changes=changes) if one.is_of_a_cell]
    if explain:
        found = [
            replace(one, finding=new.streams[one.finding.stream].facts.added_to(one.finding))
            for one in with_all_values(runner, found)
        ]
        found = trace_lines(runner, new, found)
    faults = sort_faults(old, new, old_code, changes)
    report = Report("compare", findings=[difference.finding for difference in (*found, *faults.caused)])
    add_streams(report, new)
    report.reach.of_the_revision = old.reach if old_tracing else None
    faults.list_in(report, new)
    report.code_files = code_files(new) if rules.accept else set()
    # Checkpoints that are out of step have no label to accept.
    report.has_faults |= any(not one.finding.label for one in found)
    found += faults.caused
    broken = {one.finding.stream for one in faults.caused if not one.in_base and one.finding.kind != SNAPSHOT}
    if addresses:
        judge_address(report, rules, old.address, new.address)
    for one in changes:
        before, after = old.streams[one.stream], new.streams[one.stream]
        if one.stream in broken or before.error or after.error:
            one.log = None  # It was cut short, so it cannot tell whether an acceptance holds.
        one.accepted = [_sealed(accepted, after) for accepted in one.accepted]
        report.add_changes(one, rules)
        report.note("ignored", before.notes.get("ignored", ()))
        report.note(MATCHED, before.notes.get(MATCHED, ()))
        lone = (label for label, *values in paired_properties(before, after, rules) if None in values)
        report.note(_LONE_PROPERTIES, (f"{one.type}:{label}" if one.type else label for label in lone))
    for stream, error in new_errors(new, old):
        if not isinstance(error, NotDefined):
            report.errors.append((stream, old_code.blamed_for(error)))
    for topic, items in old.notes.items():
        report.note(topic, items)
    hidden = (read for read in new.all_reads() if not read.is_incidental and read.cause in _HIDDEN)
    report.note(NOT_VARIED, map(str, hidden))
    if any(read.cause == "process" for read in old.all_reads()):
        report.note(_OPEN_TO_PROGRAMS, old_code.changed_files())
    set_aside = faults.unsound - {finding.stream for finding in report.findings}
    return report, found, [record for record in records_of(old) if record.id not in set_aside]


def needs_real_paths(report: Report, old_code: OldCode) -> bool:
    """Whether the state holds a path made from `__file__`, which differs only because of the copy.

    The copy's paths are tried first, since they lead a C library to the revision's files too.
    """
    return not old_code.real_paths and any(old_code.shows_in(finding.expected) for finding in report.findings)


def _values_differ(old: TrialResult, new: TrialResult) -> bool:
    """Whether a checkpoint has a value on both sides that differs. Properties come with their values."""
    findings = (one.finding for one in differences(old, new) if one.finding.kind == "value")
    return any(one.label not in new.streams[one.stream].facts.properties for one in findings)


def _changes_form(old: TrialResult, new: TrialResult, stream: str) -> bool:
    """Whether a label of one side is a property or a class's default on the other, which have no digests."""
    before, after, rules = old.streams[stream], new.streams[stream], new.trial.plan.rules
    if not before.record or not after.record:
        return False
    old_forms = {*before.facts.properties, *(before.facts.defaults if rules.allow_new else ())}
    old_labels = set(before.record.labels)

    def under_both_names(labels: Iterable[str]) -> set[str | None]:
        return {name for label in labels for name in (label, rules.old_label(label))}

    is_attribute_now = (old_forms - old_labels) & under_both_names(after.record.labels)
    return bool(is_attribute_now or old_labels & under_both_names(after.facts.properties))


def _sealed(accepted: Accepted, replayed: Replayed) -> Accepted:
    """To accept a mended stop is to accept all that the stream goes on to show."""
    if accepted.label != MENDED_STOP or not replayed.record:
        return accepted
    shown = b"".join([replayed.record.body, *replayed.facts.properties.values()])
    return accepted._replace(digest=blake3(shown).digest(8))


def _compare_batch(
    width: int,
    session: Session,
    ids: Sequence[str],
    *,
    plan: Plan,
    old_code: OldCode,
    old_tracing: Tracing | None,
) -> BatchResult:
    if not os.path.isdir(old_code.root):
        raise ReplayUsageError(
            f"a worker cannot see the copy of {old_code.revision} in {old_code.root}. "
            "Set TMPDIR to a folder that the workers share, or use --jobs."
        )
    while True:
        runner = FreshInterpreters(session, width, old_code)
        is_first = ids[0] == session.stream_ids()[0]
        report, _, records = compare_streams(
            runner, plan, dict.fromkeys(ids), old_code, addresses=is_first, old_tracing=old_tracing
        )
        if not needs_real_paths(report, old_code):
            return BatchResult(report, records)
        old_code = replace(old_code, real_paths=True)


def _checkout_to_compare(subject: str) -> Path:
    """The one that the command runs in or, if no code came from there, the one that holds the subject."""
    files = {name: Path(file).resolve() for name, file in loaded_files().items() if is_project_path(file)}
    here = checkout_of(Path.cwd())
    if here and any(_is_part_of(here, file) for file in files.values()):
        return here
    home = files.get(subject.partition(":")[0])
    return (home and checkout_of(home)) or Path.cwd()


def _is_part_of(checkout: Path, file: Path) -> bool:
    """A file of a submodule is part of the checkout, and one of another repository within it is not."""
    if checkout_of(file) == checkout:
        return True
    return file.is_relative_to(checkout) and file in files_of(checkout, untracked=False)
