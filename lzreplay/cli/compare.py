import itertools
import sys
from pathlib import Path
from typing import Any

import click

from lzreplay.cli.conclusion import conclude
from lzreplay.cli.options import (
    command_line,
    html_option,
    ignore_option,
    make_target,
    rename_flags,
    rename_option,
    source_options,
    stride_option,
    worker_options,
)
from lzreplay.cli.progress import show_progress
from lzreplay.cli.verdict import Verdict, bisect_option, json_option, timeout_option
from lzreplay.fingerprint.labels import parse_renames
from lzreplay.proof.compare import compare_session, rules_for
from lzreplay.proof.faults import SHARED_FAULTS
from lzreplay.proof.labs import TIMEOUT_S
from lzreplay.proof.new_code import importing_from_this_checkout, with_path
from lzreplay.proof.reproduction import ShrunkFiles
from lzreplay.replay.executors import Workers
from lzreplay.replay.run import Plan


@click.command()
@click.argument("subject")
@click.argument("source")
@click.option("--against", required=True, metavar="REVISION", help="The git revision that has the old code.")
@stride_option
@ignore_option
@rename_option
@timeout_option(TIMEOUT_S, "event")
@worker_options
@json_option
@html_option
@bisect_option
@source_options
def compare(
    subject: str,
    source: str,
    against: str,
    stride: int | None,
    ignore: tuple[str, ...],
    rename: tuple[str, ...],
    timeout_s: float,
    jobs: int,
    scheduler: str | None,
    html: Path | None,
    **reading: Any,
) -> Verdict:
    """Replay SOURCE under a git revision and under the working tree, and show what differs.

    The revision's value is shown as expected, and the working tree's as actual.
    """
    # Not even __pycache__ is added to the checkout.
    sys.dont_write_bytecode = True
    target = make_target(subject, source, reading)
    plan = Plan("compare", stride or 1, rules_for(ignore, parse_renames(rename)))
    workers = Workers(jobs, scheduler)
    with (
        importing_from_this_checkout() as folders,
        show_progress() as progress,
        target.open(progress) as session,
    ):
        report = compare_session(session, plan, against, workers=workers, timeout_s=timeout_s)
    timeout = [] if timeout_s == TIMEOUT_S else ["--timeout", f"{timeout_s:g}"]
    steps = {}
    if report.outcome == "divergent":
        renames = rename_flags(plan.rules.rename)
        more = ["--against", against, *renames, *timeout, *_free_output(session.source.export_suffix)]
        steps["To cut the log down to a test"] = command_line("shrink", target, *more, ignore=ignore)
    strides = ["--stride", str(stride)] if stride else []
    prove = with_path(folders, command_line("prove", target, *strides, *timeout, ignore=plan.rules.ignore))
    if report.outcome == "error" and SHARED_FAULTS in report.notes:
        steps["To see the faults"] = prove
    elif report.outcome == "divergent" or "not_varied" in report.notes:
        steps["To look for a hidden input"] = prove
    return conclude(report, steps, html)


def _free_output(suffix: str) -> list[str]:
    """The option that `shrink` needs if files of an earlier run have its usual names."""
    logs = (Path(f"shrunk{number if number > 1 else ''}{suffix}") for number in itertools.count(1))
    free = next(
        log for log in logs if not any(map(Path.exists, ShrunkFiles.beside(log, compared=True).all()))
    )
    return [] if free == Path(f"shrunk{suffix}") else ["--output", str(free)]
