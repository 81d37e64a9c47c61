"""Hold a change to the logs that the revision has in git, where the change replaces them.

Logs that the new code wrote cannot show that it no longer reads those that the old code wrote.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from blake3 import blake3

from lzreplay._base.locations import as_seen_from, database_kind, files_of, one_source, sqlite_path
from lzreplay._base.notes import Topic
from lzreplay._base.text import count, describe_exception
from lzreplay._check.addresses import APPLICATION
from lzreplay._check.check import Check
from lzreplay._check.report import SNAPSHOT, Report
from lzreplay._check.session import Session
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.event import INITIAL_SEQ
from lzreplay._fingerprint.leeway import Accepted, StreamChanges
from lzreplay._proof.comparison.acceptances import OLD_LOGS, code_files
from lzreplay._proof.determinism.proof import add_streams
from lzreplay._proof.revision.old_code import OldCode, UnreadableInRevision
from lzreplay._proof.running.batches import BatchResult, check_batches, records_of
from lzreplay._proof.running.runners import FreshInterpreters, run_all
from lzreplay._proof.running.trial import Trial
from lzreplay._replay.plan import Plan

# What follows the id of each of their streams.
OF_OLD_LOGS = " (old logs)"
_COMPARED = Topic("old_logs", "Also compared, since the change replaces them", weakens_pass=False)
_GIVEN_UP = Topic("faults_in_the_old_logs", "Accepted faults in the old logs")
_UNREAD = Topic("unreadable_in_the_revision", "Replayed, but not compared")


def check_of_old_logs(session: Session, old_code: OldCode) -> Check | None:
    """The check with the revision's source, read as it was then. None if today's source holds all of it."""
    check = session.check
    theirs = check.in_revision(old_code.in_copy) if check.in_revision else None
    if not theirs or not theirs.source or not check.configured or check.source != check.configured.source:
        return None
    if check.streams != check.configured.streams and {*check.streams} & {*session.stream_ids()}:
        return None  # The run asks about single streams of today's source.
    source = as_seen_from(old_code.working_folder(), _relative(_spelt_out(session, theirs.source)))
    today = _files(_spelt_out(session, check.source))
    # What git does not hold is a link that leads out of the copy.
    tracked = filter(old_code.holds, _files(source))
    if not any(old_code.in_checkout(file) not in today or old_code.differs(file) for file in tracked):
        return None
    reading = {name for name, option in session.choice.options.items() if option.kind == "reading"}
    dropped = reading.intersection(check.configured.options).difference(check.templates)
    options = {name: one for name, one in theirs.options.items() if name in reading}
    options |= {name: one for name, one in check.options.items() if name not in dropped}
    return replace(
        check,
        source=source,
        options=options,
        shared=frozenset(options),
        streams=theirs.streams if check.streams == check.configured.streams else check.streams,
        exclude_streams=(*theirs.exclude_streams, *check.exclude_streams),
    )


def _spelt_out(session: Session, source: str) -> str:
    return one_source(files) if (files := session.source.files_named(source)) else source


def _relative(source: str) -> str:
    """Make the source relative, since an absolute path would lead out of the revision's copy."""
    if not (path := sqlite_path(source)):
        return source
    folder, name = os.path.split(path)
    if os.path.isabs(path):
        near = os.path.relpath(os.path.join(os.path.realpath(folder), name))
        return f"sqlite:///{quote(near)}" if database_kind(source) == "sqlite" else near
    here = os.path.join(os.getcwd(), "")
    return source.replace("{" + here, "{").replace("," + here, ",")


def _files(source: str) -> set[str]:
    try:
        return set(map(os.path.realpath, files_of(path))) if (path := sqlite_path(source)) else set()
    except OSError:
        return set()


def replay_unreadable(session: Session, report: Report, old_code: OldCode, plan: Plan) -> Report | None:
    """The report, with a finding that can be accepted if the revision cannot read the new logs.

    The working tree still replays them, and an acceptance holds only for the values that it gave.
    """
    unread = {stream: error for stream, error in report.errors if isinstance(error, UnreadableInRevision)}
    if not unread:
        return None
    rules = report.rules
    alone = Report("compare", rules=rules)
    check_batches(session, alone, "replaying", partial(_replay_alone, plan=plan))
    changes = [one for one in alone.changes if None in unread or one.stream in unread]
    if None in unread:
        alone.findings = list(dict.fromkeys([*report.findings, *alone.findings]))
        alone.has_faults |= report.has_faults
        report = replace(alone, changes=[one for one in report.changes if one.refused])
    report.errors = [one for one in report.errors if not isinstance(one[1], UnreadableInRevision)]
    title = f"{old_code.revision} cannot read the new logs, so it could not be rolled back to"
    if OLD_LOGS in rules.accept:
        report.changes += changes
        report.unchecked_events += sum(one.log.count for one in changes if one.log)
        report.note(_UNREAD, [f"{count(len(changes), 'stream')} that {old_code.revision} cannot read"])
    else:
        cause = str(next(iter(unread.values())))
        report.findings.append(
            ReplayDivergence(stream=OLD_LOGS, seq=INITIAL_SEQ, kind="raised", title=title, actual=cause)
        )
        report.changes.append(StreamChanges(OLD_LOGS, refused={(OLD_LOGS, ())}))
    return report


def _replay_alone(width: int, session: Session, ids: Sequence[str], *, plan: Plan) -> BatchResult:
    (new,) = run_all(FreshInterpreters(session, width), Trial(plan, dict.fromkeys(ids)))
    findings = [one for replayed in new.streams.values() for one in replayed.findings]
    report = Report("compare", findings=findings, has_faults=bool(findings), code_files=code_files(new))
    add_streams(report, new)
    for record in records_of(new):
        shown = b"".join([record.body, *new.streams[record.id].facts.properties.values()])
        accepted = Accepted(INITIAL_SEQ, None, OLD_LOGS, (), blake3(shown).digest(8), frozenset([OLD_LOGS]))
        report.changes.append(StreamChanges(record.id, log=record.log, accepted=[accepted]))
    return BatchResult(report, [])


def add_old_logs(report: Report, old: Report, old_code: OldCode, source: str) -> None:
    """Add the comparison of the old logs to that of today's. Any fault in them can be accepted."""
    report.note(_COMPARED, [old_code.shown(source)])
    raising = {one.stream for one in old.changes if one.newly_raises}
    faults = [
        one
        for one in old.findings
        if one.kind == SNAPSHOT
        or (old.has_faults and (not one.is_of_a_cell or not one.label or one.stream in raising))
    ]
    # A stream that has not changed was judged already, and must not unseal what was accepted for it.
    logs = {(one.stream, one.log.digest) for one in report.changes if one.log}
    judged = raising | {one.stream for one in old.changes if one.log and (one.stream, one.log.digest) in logs}
    judged.add(APPLICATION)
    findings = [one for one in old.findings if one.stream not in judged and one not in faults]
    changes = [
        replace(one, stream=one.stream + OF_OLD_LOGS) for one in old.changes if one.stream not in judged
    ]
    for stream, error in old.errors:
        title, text = "the revision's logs cannot be checked", old_code.shown(describe_exception(error))
        faults.append(
            ReplayDivergence(stream=stream or "all", seq=INITIAL_SEQ, kind="raised", title=title, actual=text)
        )
    if faults and OLD_LOGS in report.rules.accept:
        selectors = frozenset([OLD_LOGS])
        accepted = [Accepted(one.seq, one.event, OLD_LOGS, (one.stream,), b"", selectors) for one in faults]
        changes.append(StreamChanges(OLD_LOGS, accepted=accepted))
        report.note(_GIVEN_UP, (one.headline for one in faults))
    elif faults:
        findings += faults
        changes.append(StreamChanges(OLD_LOGS, refused={(OLD_LOGS, ())}))
    old.notes.pop("matched_nothing", None)
    findings = [replace(one, stream=one.stream + OF_OLD_LOGS) for one in findings]
    report.absorb(replace(old, findings=findings, changes=changes, errors=[], has_faults=False))
    report.encrypted |= old.encrypted
