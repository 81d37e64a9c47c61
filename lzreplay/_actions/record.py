"""Record a fingerprint of a whole source."""

import io
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, ClassVar

from lzreplay._actions.command_lines import suggest
from lzreplay._actions.verify import accept_to_verify, opened_fingerprint
from lzreplay._base.atomic import atomic_write, refuse_existing, refuse_to_replace_inputs
from lzreplay._base.notes import Topic
from lzreplay._base.text import count
from lzreplay._check.check import Check
from lzreplay._check.executors import open_executor
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._check.session import Session, open_session
from lzreplay._check.verify import verify_source
from lzreplay._encoding import VERSION
from lzreplay._fingerprint.checkpoints import CheckpointWriter, StreamRecord
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.keys import require_secret
from lzreplay._fingerprint.layout import FingerprintWriter, Header
from lzreplay._replay.plan import Plan
from lzreplay.errors import ReplayFormatError, ReplayProofError, ReplayUsageError

_CHANGED = Topic("changed", "Changed from the old fingerprint", weakens_pass=False)
DROPPED = Topic("dropped", "No longer in the fingerprint, since the check leaves them out or they are gone")


@dataclass(frozen=True)
class Record:
    """Write the check's fingerprint file or, if it names none, put a fingerprint in the report.

    With `extend`, the fingerprint that is there is verified first, and then the new events are added.
    """

    name: ClassVar[str] = "record"
    overwrite: bool = False
    extend: bool = False

    def perform(self, check: Check, progress: Progress | None) -> Report:
        if isinstance(check.fingerprint, Path):
            refuse_to_replace_inputs(check.fingerprint, check.source)
            if check.configured and check.configured.fingerprint == check.fingerprint:
                check.fingerprint.parent.mkdir(parents=True, exist_ok=True)
        report = _extend(check, progress) if self.extend else self._afresh(check, progress)
        if report.passed and check.fingerprint:
            later = replace(check, stride=None, ignore=(), rename={})
            report.next_steps = suggest("To check your next change", "verify", later)
        return report

    def _afresh(self, check: Check, progress: Progress | None) -> Report:
        with ExitStack() as stack:
            earlier = None
            if isinstance(check.fingerprint, Path) and not self.overwrite:
                refuse_existing(check.fingerprint)
            elif isinstance(check.fingerprint, Path) and check.fingerprint.is_file():
                with suppress(ReplayFormatError):
                    earlier = stack.enter_context(ReplayFingerprint.open(check.fingerprint))
                    # A variable that a shell forgot must not give a file that can be guessed at.
                    require_secret(earlier.reader.lock)
            with open_session(check, progress) as session:
                report = _write(session, overwrite=self.overwrite)
            if earlier and report.passed:
                with opened_fingerprint(check) as later:
                    _list_changes(report, check, progress, earlier, later)
        return report


def record_again(check: Check, progress: Progress | None) -> Report:
    """Put a new fingerprint in the report, recorded with the settings of the check's present one."""
    with opened_fingerprint(check) as earlier:
        header, ids = earlier.header, earlier.stream_ids
        require_secret(earlier.reader.lock)
    with open_session(check, progress, header) as session:
        again = _as_before(session.check, header, ignore=check.ignore)
    # An adapter may read logs differently for a newer version, so the header is not given again.
    with open_session(replace(again, fingerprint=None), progress) as session:
        return _write_again(session, header, ids)


def _write_again(session: Session, earlier: Header, ids: Iterable[str]) -> Report:
    report = _write(session, overwrite=True, earlier=earlier)
    if dropped := set(ids).difference(session.stream_ids()):
        report.note(DROPPED, [count(len(dropped), "stream")])
    return report


def _as_before(check: Check, header: Header, ignore: Sequence[str] = ()) -> Check:
    return replace(
        check,
        stride=header.stride,
        values=check.values or header.values,
        ignore=tuple(dict.fromkeys((*header.ignore, *ignore))),
        rename=dict(header.renamed) | dict(check.rename),
    )


def _list_changes(
    report: Report,
    check: Check,
    progress: Progress | None,
    earlier: ReplayFingerprint,
    later: ReplayFingerprint,
) -> None:
    """Say how the new fingerprint differs from the one that it replaced, with none of the values."""
    if earlier == later:
        report.note(_CHANGED, ["nothing"])
        return
    before, after = vars(earlier.header), vars(later.header)
    changes = [
        f"the setting {name}" for name in before if before[name] != after[name] and name != "selectors"
    ]
    old_ids, new_ids = set(earlier.stream_ids), set(later.stream_ids)
    for ids, what in [(new_ids - old_ids, "added"), (old_ids - new_ids, "dropped")]:
        changes += [f"{count(len(ids), 'stream')} {what}"] if ids else []
    lenient = replace(
        check, name=None, stride=None, ignore=(), allow_new=False, allow_appended=True, allow_deleted=True
    )
    try:
        with open_session(lenient, progress, earlier.header) as session:
            verified = verify_source(session, earlier)
    except ReplayProofError as error:
        verified = Report.refusal("verify", error)
    if grown := old_ids.intersection(verified.grown):
        changes.append(f"{count(len(grown), 'stream')} grew")
    if verified.mismatches:
        changes.append("the logs themselves, so their values were not compared")
    elif verified.errors:
        changes.append("perhaps values too, since the old fingerprint could not be verified in full")
    for group in verified.groups():
        kind = f"{group[0].type}: " if group[0].type else ""
        changes.append(f"{kind}{group[0].headline} in {len(group):,} of {count(verified.streams, 'stream')}")
    report.note(_CHANGED, changes or ["none of the values"])


def _extend(check: Check, progress: Progress | None) -> Report:
    # One session, so that what is added comes from the view of the source that was verified.
    with ExitStack() as sessions:
        with opened_fingerprint(check) as earlier:
            header, ids = earlier.header, earlier.stream_ids
            _refuse_to_narrow(check, header)
            session = sessions.enter_context(
                open_session(replace(check, allow_appended=True), progress, header)
            )
            verified = verify_source(session, earlier)
        if not verified.passed:
            verified.next_steps = accept_to_verify(verified, check)
            return verified
        session.check = _as_before(session.check, header)
        if header.version < VERSION:
            # An adapter may read logs differently for the newer version.
            session = sessions.enter_context(open_session(session.check, progress))
        return _write_again(session, header, ids)


def _refuse_to_narrow(check: Check, header: Header) -> None:
    if not set(check.ignore) <= set(header.ignore) or set(check.streams or header.streams) != set(
        header.streams
    ):
        raise ReplayUsageError(
            "--extend keeps all that was recorded, so it takes no new --ignore or --stream."
        )


class _Discard(Exception):
    """Leaves `atomic_write` without putting the draft in place."""


def _write(session: Session, *, overwrite: bool, earlier: Header | None = None) -> Report:
    plan = Plan("record", session.check.stride or 1, session.check.rules, tracing=session.check.tracing)
    if not isinstance(output := session.check.fingerprint, Path):
        report = record_source(session, plan, memory := io.BytesIO(), earlier)
        return replace(report, fingerprint=ReplayFingerprint(memory) if report.passed else None)
    with suppress(_Discard), atomic_write(output, overwrite=overwrite) as file:
        report = record_source(session, plan, file, earlier)
        if not report.passed:
            raise _Discard
    return report


def record_source(session: Session, plan: Plan, file: BinaryIO, earlier: Header | None = None) -> Report:
    """What is written to `file` is a fingerprint only if the report has passed."""
    ids, values = session.stream_ids(), session.check.values
    report = Report("record", rules=plan.rules)
    header = session.header(plan, values=values)
    if earlier:
        # What is left out for now must be missed once the check takes it again.
        header = replace(
            header,
            ignore=earlier.ignore,
            streams=earlier.streams,
            exclude_streams=earlier.exclude_streams,
            exclude_types=earlier.exclude_types,
        )
    # A new fingerprint takes today's names.
    plan = session.keyed(replace(plan, rules=plan.rules.without_renames()), ids)
    assert plan.key
    writer = FingerprintWriter(file, header, plan.key)
    with open_executor(session, len(ids)) as executor:
        session.begin("recording", len(ids))
        for found, records in executor.map(partial(_record_batch, plan, values), executor.split(ids)):
            report.absorb(found)
            session.advance(found.streams)
            for record in records:
                writer.add(record)
    session.conclude(report)
    if report.passed:
        writer.finish()
    return report


def _record_batch(
    plan: Plan, values: bool, session: Session, ids: Sequence[str]
) -> tuple[Report, list[StreamRecord]]:
    report, records = Report("record"), []
    writers: dict[str, CheckpointWriter] = {}

    def write(stream: str) -> CheckpointWriter:
        writers[stream] = CheckpointWriter(keep_values=values)
        return writers[stream]

    for run in session.replay(plan, ids, write):
        report.add_run(run)
        if run.log:
            records.append(writers.pop(run.stream.id).finish(run.stream.id, run.log))
    return report, records
