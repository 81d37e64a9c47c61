"""Save a source as files: as it is stored, or scrubbed and under another key."""

import os
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from lzreplay._base.atomic import refuse_to_replace_inputs
from lzreplay._base.notes import Topic
from lzreplay._base.text import count
from lzreplay._check.check import Check
from lzreplay._check.code import loaded_key, loaded_scrub
from lzreplay._check.privacy import public_words
from lzreplay._check.progress import Progress
from lzreplay._check.registry import choose
from lzreplay._check.report import Report
from lzreplay._check.session import Session, open_session
from lzreplay._fingerprint.divergence import SOLE_STREAM
from lzreplay._sources.removed_texts import RemovedTexts, texts_in
from lzreplay._sources.rewriting import Rewriting
from lzreplay._sources.source import Keep
from lzreplay.errors import ReplayProofError

_SCRUBBED = Topic("scrubbed", "Scrubbing changed", weakens_pass=False)
_ENCRYPTED = Topic("encrypted_with", weakens_pass=False)


@dataclass(frozen=True)
class Export:
    """Write the source's streams to `output`, with the check's `scrub` and `encrypt_with`, if any."""

    name: ClassVar[str] = "export"
    output: Path
    overwrite: bool = False

    def perform(self, check: Check, progress: Progress | None) -> Report:
        refuse_to_replace_inputs(self.output, check.source)
        with open_session(check) as session:
            ids = session.stream_ids()
            rewriting = rewriting_of(session.check)
            notes = _write(session, self.output, dict.fromkeys(ids), rewriting, self.overwrite)
        written = len(ids) - len(rewriting.streams_dropped)
        summary = f"exported {count(written, 'stream')} to {self.output}"
        details: dict[str, object] = {"output": str(self.output)}
        report = Report("export", streams=written, notes=notes, summary=summary, details=details)
        session.pick().list_in(report)
        return report


def rewriting_of(check: Check) -> Rewriting:
    """Load the check's `scrub` and `encrypt_with`, or raise what is wrong with them."""
    return Rewriting(loaded_scrub(check.scrub), loaded_key(check.encrypt_with))


def write_export(
    session: Session,
    output: Path,
    keep: Keep,
    *,
    overwrite: bool = False,
    as_sample: bool = False,
    add: bool = False,
    remove: Collection[str] = (),
) -> dict[str, set[str]]:
    """Write the streams in `keep`, with the check's scrub and key. Returns notes for the report.

    With `add`, an export that is at `output` keeps its other streams, less those to `remove`.
    If this raises, `output` is as it was.
    """
    adds = add and os.path.lexists(output)
    rewriting = replace(rewriting_of(session.check), as_sample=as_sample, adds=adds, removes=remove)
    return _write(session, output, keep, rewriting, overwrite or adds)


def _write(
    session: Session, output: Path, keep: Keep, rewriting: Rewriting, overwrite: bool
) -> dict[str, set[str]]:
    refuse_to_replace_inputs(
        output, session.check.source, is_folder=not session.source.export_suffix and not output.suffix
    )
    rewriting.replaying = lambda: session.watch.replaying(lambda: True)
    with closing(RemovedTexts()) as removed:
        rewriting.removed = removed if rewriting.scrub else None
        session.source.rewrite(output, keep, rewriting, overwrite=overwrite)
        if removed:
            _list_copies_left(session, output, rewriting, removed)
    notes = rewriting.notes
    if rewriting.scrub:
        notes[_SCRUBBED] = {
            f"{rewriting.payloads_changed:,} of {count(rewriting.payloads_scrubbed, 'payload')}"
        }
    if rewriting.key is not None:
        notes[_ENCRYPTED] = {"the key of --encrypt-with"}
    elif rewriting.scrub and session.source.encrypted:
        notes[_ENCRYPTED] = {"the source's own key. --encrypt-with takes another."}
    return notes


def _list_copies_left(session: Session, output: Path, rewriting: Rewriting, removed: RemovedTexts) -> None:
    """Read the export back, and name each place that has a text which the function took out of another."""
    words, ids = public_words(), 0
    try:
        with open_session(check_of_export(session, output)) as export:
            for id in export.source.each_stream_id():
                ids += removed.are_in(id) and id != SOLE_STREAM
                for stream in export.source.streams([id]):
                    for event in export.source.features(stream):
                        if isinstance(event, str):
                            continue
                        fields = event.payload if isinstance(event.payload, dict) else {"": event.payload}
                        for key, value in fields.items():
                            if any(map(removed.are_in, texts_in({key: value}))):
                                is_public = str(key).encode(errors="replace") in words
                                step = f".{key}" if is_public else "[*]" if key else ""
                                rewriting.copy_left(event.name + step)
    except ReplayProofError:
        rewriting.copy_left("perhaps any place, since the export could not be read back")
    if ids:
        rewriting.copy_left(count(ids, "stream id"))


def check_of_export(session: Session, log: Path) -> Check:
    """The same check of what `write_export` writes, which may need another adapter, options and key."""
    check = session.check
    named = check.adapter if check.adapter != session.choice.name else None
    known = choose(replace(session.request, source=str(log)), named, None).options
    options = {name: value for name, value in check.options.items() if name in known}
    return replace(
        check,
        source=str(log),
        source_key=check.encrypt_with or check.source_key,
        scrub=None,
        encrypt_with=None,
        streams=(),
        exclude_streams=(),
        exclude_types=(),
        adapter=named,
        options=options,
        configured=None,
    )
