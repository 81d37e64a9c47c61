"""Replay one source under a git revision and under the working tree.

Both sides run under the control's conditions, so a difference comes from the code, not from chance.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from lzreplay.errors import ReplayUsageError
from lzreplay.fingerprint.checkpoints import StreamRecord
from lzreplay.fingerprint.labels import LabelRules
from lzreplay.proof.conditions import WATCHED
from lzreplay.proof.differences import Difference, differences, new_errors, with_all_values
from lzreplay.proof.examination import NOT_VARIED, add_streams
from lzreplay.proof.faults import refuse_to_pass, sort_faults
from lzreplay.proof.labs import FreshInterpreters, Lab, run_all
from lzreplay.proof.lines import trace_lines
from lzreplay.proof.old_code import OldCode
from lzreplay.proof.reads import OUTSIDE, reaches_outside
from lzreplay.proof.shares import ShareResult, check_shares, records_of
from lzreplay.proof.trial import Outcome, Trial
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.replay.session import Session
from lzreplay.revisions import checkout_of, copy_revision, files_of
from lzreplay.user_code import is_project_path, loaded_files

# A folder that was listed is among the files already.
_HIDDEN = {*WATCHED, *OUTSIDE} - {"listing"}
# Another program sees the real checkout, and there is no telling which files it reads.
_OPEN_TO_PROGRAMS = "changed_files_that_another_program_may_have_read_from_the_working_tree"


def compare_session(session: Session, plan: Plan, revision: str) -> Report:
    """Compare the revision with the working tree. In a finding, `expected` is the revision's value."""
    report = Report("compare", rules=plan.rules)
    with old_code_for(session, revision) as old_code:
        check = partial(_compare_share, plan=plan, old_code=old_code)
        sound = check_shares(session, report, "comparing", check)
    if not sound:
        refuse_to_pass(report, revision)
    return report


@contextmanager
def old_code_for(session: Session, revision: str) -> Iterator[OldCode]:
    if not isinstance(session.check.subject, str):
        raise ReplayUsageError("to compare revisions, name the subject as module:name")
    with copy_revision(revision, _checkout_to_compare(session.check.subject)) as copy:
        yield OldCode(revision, copy.commit, str(copy.checkout), str(copy.root))


def rules_for(ignore: Sequence[str], rename: Mapping[str, str]) -> LabelRules:
    """A label that is ignored by its old name is ignored by its new one too."""
    given = LabelRules(tuple(ignore), rename)
    renamed = (new for old, new in rename.items() if given.ignores(old) and not given.ignores(new))
    return replace(given, ignore=(*ignore, *renamed))


def both_sides(plan: Plan, streams: Mapping[str, Sequence[int] | None]) -> tuple[Trial, Trial]:
    # The old code has the old names already.
    old_plan = replace(plan, rules=LabelRules(plan.rules.ignore))
    return Trial(old_plan, streams, old=True), Trial(plan, streams, quiet=False)


def compare_streams(
    lab: Lab,
    plan: Plan,
    streams: Mapping[str, Sequence[int] | None],
    old_code: OldCode,
    *,
    explain: bool = True,
) -> tuple[Report, list[Difference], list[StreamRecord]]:
    """The report, its findings with the trials that they lie between, and the old side's records.

    A stream whose only result is a fault that both sides share has no record. Without
    `explain`, no further trial is run for the findings' values and lines.
    """
    # The working tree first, so that an error of both sides is not put down to the revision.
    sides = list(reversed(both_sides(plan, streams)))
    new, old = run_all(lab, *sides)
    if lab.width > 1 and reaches_outside(new.all_reads()) and (differences(old, new) or _stopped(new)):
        lab.width = 1
        new, old = run_all(lab, *sides)
    found = [one for one in differences(old, new) if one.is_of_a_cell]
    if explain:
        found = [
            replace(one, finding=new.streams[one.finding.stream].facts.added_to(one.finding))
            for one in with_all_values(lab, found)
        ]
        found = trace_lines(lab, new, found)
    faults = sort_faults(old, new, old_code)
    found += faults.caused
    report = Report("compare", findings=[difference.finding for difference in found])
    add_streams(report, new)
    faults.list_in(report)
    report.errors += [(stream, old_code.blamed_for(error)) for stream, error in new_errors(new, old)]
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


def _stopped(outcome: Outcome) -> bool:
    return not all(replayed.ended for replayed in outcome.streams.values())


def _compare_share(
    width: int, session: Session, ids: Sequence[str], *, plan: Plan, old_code: OldCode
) -> ShareResult:
    if not os.path.isdir(old_code.root):
        raise ReplayUsageError(
            f"a worker cannot see the copy of {old_code.revision} in {old_code.root}. "
            "Set TMPDIR to a folder that the workers share, or use --jobs."
        )
    while True:
        lab = FreshInterpreters(session, width, old_code)
        report, _, records = compare_streams(lab, plan, dict.fromkeys(ids), old_code)
        if not needs_real_paths(report, old_code):
            return ShareResult(report, records)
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
