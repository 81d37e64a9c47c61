"""Cut a source down to a few streams that cover as much."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

from lzreplay._actions.command_lines import suggest
from lzreplay._actions.export import check_of_export, rewriting_of, write_export
from lzreplay._base.atomic import refuse_to_replace_inputs
from lzreplay._base.locations import sqlite_path
from lzreplay._base.notes import Topic
from lzreplay._base.text import count
from lzreplay._check.check import Check
from lzreplay._check.picking import excluded
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._check.session import Session, open_session
from lzreplay._sampling.features import KINDS, described
from lzreplay._sampling.held import Held
from lzreplay._sampling.recipe import Recipe
from lzreplay._sampling.sampler import Sampler
from lzreplay._sources.source import Keep
from lzreplay.errors import ReplayProofError, ReplayUsageError

_FAULTS = Topic("faults", "The sample has streams that fail today", weakens_pass=False)
_OVER_BUDGET = Topic("over_budget", "Left out by --max-events")
_DATA_OVER_BUDGET = Topic("data_over_budget", "Pairs and values left out by --max-events")
_REACH_LOST = Topic("reach_lost", "No longer reached after scrubbing")
_DATA_LOST = Topic("values_lost", "Replaced by scrubbing, and so not covered")
_OUT_OF_REACH = Topic("not_covered", "Not covered, since the sample has another copy of the stream")
_BROKEN = Topic("broken_by_scrubbing", "Streams were left out, since --scrub makes them fail")
_REMOVED = Topic("removed", "Removed from the sample, since they are excluded", weakens_pass=False)
_RECIPE = Topic("recipe", "Keep this with the sample, to add to it later", weakens_pass=False)
_COUNTERS = Topic("counters", "Counters whose largest or smallest value is not in the sample")


@dataclass(frozen=True)
class Sample:
    """Write a sample of the check's source to `output`, or else to the source that its config names.

    A sample that is there is kept and added to, unless told to `overwrite` it.
    """

    name: ClassVar[str] = "sample"
    output: Path | str | None = None
    overwrite: bool = False

    def perform(self, check: Check, progress: Progress | None) -> Report:
        output = Path(self.output) if self.output else _configured_output(check)
        refuse_to_replace_inputs(output, check.source)
        with open_session(check, progress) as session:
            rewriting = rewriting_of(session.check)
            output = self._settled(output, check, session.source.export_suffix)
            refuse_to_replace_inputs(output, check.source, is_folder=not session.source.export_suffix)
            if rewriting.scrub or rewriting.key is not None:
                # A source that cannot do that says so now, before the long read.
                with TemporaryDirectory(prefix="lzreplay-") as folder:
                    write_export(session, Path(folder, f"none{session.source.export_suffix}"), {})
            recipe = Recipe(output, rewriting)
            held = Held() if self.overwrite else _held_at(session, output, recipe)
            if not rewriting.scrub and (stream := held.rewritten_stream(session)):
                raise ReplayUsageError(
                    f"{output} has other payloads than the source in stream {stream}, so nothing was added. "
                    "If it was scrubbed, give --scrub again. Otherwise, --force starts afresh."
                )
            sampler = Sampler(session, held, partial(_copy, session, output.name))
            report = sampler.survey()
            sampler.picks.list_in(report)
            if held.excluded:
                report.notes.pop("matched_nothing", None)  # The source may have erased them already.
            report.finish(session.source)
            if report.passed:
                sampler.choose(check.max_events)
            if report.passed and not sampler.lengths:
                message = f"no stream fits within --max-events {check.max_events}"
                if sampler.broken:
                    message = f"--scrub makes the replay fail: once scrubbed, {min(sampler.broken).name}"
                report.errors.append((None, ReplayUsageError(message)))
            if not report.passed:
                return replace(report, closing="Nothing was written.")
            notes = session.source.notes()
            if sampler.keep or held.excluded:
                if not self.output:
                    output.parent.mkdir(parents=True, exist_ok=True)
                notes = {**notes, **self._write(session, output, sampler.keep, held.excluded)}
                report.note(_RECIPE, map(os.path.relpath, recipe.save()))
                report.note(_REMOVED, held.excluded)
                report.next_steps = _next_steps(session, output, held, is_configured=not self.output)
        for topic, items in notes.items():
            report.note(topic, items)
        _describe(report, sampler, held, output)
        return report

    def _settled(self, output: Path, check: Check, suffix: str) -> Path:
        """The path to write, or what is wrong with it, before the long read."""
        if self.output:
            if suffix and not output.parent.is_dir():
                raise ReplayUsageError(f"cannot write {output}: there is no folder {output.parent}")
        elif suffix and (output.is_dir() or not (output.suffix or output.exists())):
            # A folder of stores, as for captured logs, gets one more.
            return output / f"sample-{check.name}{suffix}"
        elif self.overwrite and os.path.lexists(output):
            raise ReplayUsageError(f"{output} may be a real store. To replace it, also name it with -o.")
        return output

    def _write(self, session: Session, output: Path, keep: Keep, remove: set[str]) -> dict[str, set[str]]:
        anew = self.overwrite
        notes = write_export(
            session, output, keep, overwrite=anew, as_sample=True, add=not anew, remove=remove
        )
        if remove:
            with open_session(check_of_export(session, output)) as sample:
                if left := remove.intersection(sample.stream_ids()):
                    raise _refusal(
                        session, output, f"still has the stream {min(left)}, which its adapter kept"
                    )
        return notes


def _configured_output(check: Check) -> Path:
    if not check.configured:
        raise ReplayUsageError("name the file or folder to write the sample to, with -o")
    if (source := check.configured.source) == check.source:
        raise ReplayUsageError(
            f"name the store to take a sample of: lzreplay sample {check.name} --from SOURCE"
        )
    path = sqlite_path(source)
    if not path or "source" in check.templates or (not os.path.lexists(path) and {*path} & {*"*?{:"}):
        raise ReplayUsageError(
            f"the source of {check.name} is not one path of the project's, so no sample is written there. "
            "Name a path with -o."
        )
    return Path(path)


def _held_at(session: Session, output: Path, recipe: Recipe) -> Held:
    if not os.path.lexists(output) or (output.is_dir() and not any(output.iterdir())):
        return Held()
    if difference := recipe.difference():
        raise _refusal(session, output, f"{difference}. Nothing was changed")
    try:
        with open_session(check_of_export(session, output)) as earlier:
            return Held.by(earlier, excluded(session.check, earlier.source).all_left_out)
    except ReplayProofError as error:
        raise _refusal(session, output, f"is there already, and cannot be added to: {error}") from error


def _refusal(session: Session, output: Path, why: str) -> ReplayUsageError:
    check, purpose = session.check, "To make it anew"
    is_named = all(isinstance(one, str | None) for one in (check.scrub, check.encrypt_with))
    command = suggest(purpose, "sample", check, "-o", output, "--force").get(purpose) if is_named else None
    return ReplayUsageError(f"{output} {why.rstrip('.')}.\n{purpose}: {command or 'give --force'}")


@contextmanager
def _copy(session: Session, name: str, keep: Keep, *, scrubbed: bool) -> Iterator[Session]:
    if not scrubbed:
        session = replace(session, check=replace(session.check, scrub=None))
    with TemporaryDirectory(prefix="lzreplay-") as folder:
        path = Path(folder, name if session.source.export_suffix else "sample")
        write_export(session, path, keep, as_sample=True)
        with open_session(check_of_export(session, path)) as copy:
            yield copy


def _next_steps(session: Session, output: Path, held: Held, *, is_configured: bool) -> dict[str, str]:
    if is_configured and (configured := session.check.configured):
        check = replace(configured, configured=configured)
    else:
        check = replace(check_of_export(session, output), fingerprint=output.with_suffix(".lzfp"))
    if not isinstance(fingerprint := check.fingerprint, Path):
        return {}
    variable, setting = "", session.source.key_setting
    if key := session.check.encrypt_with:
        if setting in session.choice.options:
            check = replace(check, options={**check.options, setting: key})
        elif setting and isinstance(key, str) and key.isidentifier():
            variable = f'{setting}="${key}" '
        else:
            return {}
    again = "--extend" if held.events else "--force"
    if held.events and held.excluded and fingerprint.exists():
        check = replace(check, allow_deleted=True)
    steps = suggest("To fingerprint it", "record", check, *([again] if fingerprint.exists() else []))
    return {purpose: variable + command for purpose, command in steps.items()}


def _describe(report: Report, sampler: Sampler, held: Held, output: Path) -> None:
    """Turn the report of the source into that of the sample."""
    source = {"streams": report.streams, "events": report.events}
    report.streams, report.events = len(sampler.lengths), sum(sampler.lengths.values())
    size = f"{count(report.events, 'event')} in {count(report.streams, 'stream')}"
    whole = f"{count(source['events'], 'event')} in {count(source['streams'], 'stream')}"
    if held.excluded:
        report.summary = (
            f"removed {count(len(held.excluded), 'stream')} from {output} and added "
            f"{count(report.events - held.size, 'event')}, so it now has {size}"
        )
    elif not sampler.keep:
        report.summary = f"nothing was added to {output}, which has {size}"
    elif held.events:
        report.summary = (
            f"added {count(report.events - held.size, 'event')} to {output}, which now has {size}"
        )
    elif not sampler.is_one_log:
        report.summary = f"wrote {size} to {output}, out of {whole}"
    elif report.events < source["events"]:
        report.summary = (
            f"wrote the first {report.events:,} of {count(source['events'], 'event')} to {output}"
        )
    else:
        report.summary = f"no shorter prefix covers the log, so all its events were written to {output}"
    wanted = Counter(one.kind for one in sampler.wanted)
    covered = Counter(one.kind for one in sampler.wanted if one in sampler.covered)
    report.details |= {
        "output": str(output),
        "source": source,
        "added": {
            "streams": len(sampler.keep),
            "events": report.events - held.size,
            "by_hash": sampler.drawn,
        },
        "features": {kind: {"in_source": wanted[kind], "in_sample": covered[kind]} for kind in KINDS},
    }
    report.closing = f"It covers {covered.total():,} of the source's {count(wanted.total(), 'feature')}."
    if sampler.over_budget:
        report.details["events_to_cover_all"] = sampler.events_to_cover_all
        report.closing += f" --max-events {sampler.events_to_cover_all} would have room for the rest."
    for topics, features in [
        ((_FAULTS, _FAULTS), {one for one in sampler.covered if one.kind == "outcome"}),
        ((_BROKEN, _BROKEN), sampler.broken),
        ((_OVER_BUDGET, _DATA_OVER_BUDGET), sampler.over_budget),
        ((_REACH_LOST, _DATA_LOST), sampler.lost),
        ((_OUT_OF_REACH, _OUT_OF_REACH), sampler.out_of_reach),
        ((_COUNTERS, _COUNTERS), sampler.counters),
    ]:
        for is_of_data, text in described(features):
            report.note(topics[is_of_data], [text])
