from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from lzreplay.atomic import atomic_write, refuse_existing
from lzreplay.cli.conclusion import conclude
from lzreplay.cli.options import (
    FILE,
    command_line,
    ignore_option,
    make_target,
    refuse_to_replace_inputs,
    rename_option,
    source_options,
    stride_option,
    worker_options,
)
from lzreplay.cli.progress import show_progress
from lzreplay.cli.verdict import Verdict, force_option, json_option, timeout_option
from lzreplay.encoding import VERSION
from lzreplay.errors import ReplayFormatError
from lzreplay.fingerprint.fingerprint import ReplayFingerprint
from lzreplay.fingerprint.keys import require_secret
from lzreplay.fingerprint.labels import LabelRules, parse_renames
from lzreplay.replay.executors import Workers
from lzreplay.replay.record import record_source
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.replay.session import Session, Target
from lzreplay.replay.time_limit import TIMEOUT_S
from lzreplay.replay.verify import as_recorded, verify_source


@click.command()
@click.argument("subject")
@click.argument("source")
@click.option("--output", "-o", type=FILE, required=True, help="Where to write the fingerprint.")
@stride_option
@click.option("--values", is_flag=True, help="Keep the observed values, to show both sides of a divergence.")
@force_option
@click.option("--extend", is_flag=True, help="Verify the fingerprint that is there, then add the new events.")
@ignore_option
@rename_option
@timeout_option(TIMEOUT_S, "event")
@worker_options
@json_option
@source_options
def record(
    subject: str,
    source: str,
    output: Path,
    stride: int | None,
    values: bool,
    force: bool,
    extend: bool,
    ignore: tuple[str, ...],
    rename: tuple[str, ...],
    timeout_s: float,
    jobs: int,
    scheduler: str | None,
    **reading: Any,
) -> Verdict:
    """Fingerprint what SOURCE rebuilds to under SUBJECT.

    SUBJECT is module:name. SOURCE is a file, a folder or a URL, and is only read.
    """
    target, workers = make_target(subject, source, reading), Workers(jobs, scheduler)
    refuse_to_replace_inputs(output, source)
    rules = LabelRules(ignore, parse_renames(rename))
    if extend:
        report = _extend(target, output, stride, rules, values=values, workers=workers, timeout_s=timeout_s)
    else:
        if not force:
            refuse_existing(output)
        _refuse_to_drop_secret(output)
        with show_progress() as progress, target.open(progress) as session:
            plan = Plan("record", stride or 1, rules)
            report = _write(
                session, plan, output, overwrite=force, values=values, workers=workers, timeout_s=timeout_s
            )
    steps = {"To check your next change": command_line("verify", target, output)}
    return conclude(report, steps if report.outcome == "recorded" else {})


def _refuse_to_drop_secret(output: Path) -> None:
    """A variable that a shell forgot must not turn a keyed fingerprint into one that can be guessed at."""
    if output.is_file():
        with suppress(ReplayFormatError), ReplayFingerprint.open(output) as earlier:
            require_secret(earlier.reader.lock)


def _extend(
    target: Target,
    output: Path,
    stride: int | None,
    rules: LabelRules,
    *,
    values: bool,
    workers: Workers,
    timeout_s: float,
) -> Report:
    with ReplayFingerprint.open(output) as earlier:
        header = earlier.header
    if not set(rules.ignore) <= set(header.ignore) or (target.streams and target.streams != header.streams):
        raise click.UsageError(
            "--extend keeps all that was recorded, so it takes no new --ignore or --stream."
        )
    # One session, so that what is added comes from the snapshot that was verified.
    with show_progress() as progress, ExitStack() as sessions:
        session = sessions.enter_context(as_recorded(target, header).open(progress))
        with ReplayFingerprint.open(output) as earlier:
            plan = Plan("verify", stride or header.stride, rules)
            verified = verify_source(
                session, plan, earlier, allow_appended=True, workers=workers, timeout_s=timeout_s
            )
        if verified.outcome != "ok":
            return verified
        if header.version < VERSION:
            # An adapter may read logs differently for the newer version.
            session = sessions.enter_context(session.spelled_out().open(progress))
        plan = Plan(
            "record", header.stride, LabelRules(header.ignore, dict(header.renamed) | dict(rules.rename))
        )
        return _write(
            session,
            plan,
            output,
            overwrite=True,
            values=values or header.values,
            workers=workers,
            timeout_s=timeout_s,
        )


class _Discard(Exception):
    """Leaves `atomic_write` without putting the draft in place."""


def _write(
    session: Session,
    plan: Plan,
    output: Path,
    *,
    overwrite: bool,
    values: bool,
    workers: Workers,
    timeout_s: float,
) -> Report:
    with suppress(_Discard), atomic_write(output, overwrite=overwrite) as file:
        report = record_source(session, plan, file, values=values, workers=workers, timeout_s=timeout_s)
        if report.outcome != "recorded":
            raise _Discard
    return report
