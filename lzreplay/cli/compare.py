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
    rename_option,
    source_options,
    stride_option,
    worker_options,
)
from lzreplay.cli.progress import show_progress
from lzreplay.cli.verdict import Verdict, bisect_option, json_option, timeout_option
from lzreplay.fingerprint.labels import LabelRules, parse_renames
from lzreplay.proof.compare import compare_target
from lzreplay.proof.labs import TIMEOUT_S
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
    plan = Plan("compare", stride or 1, LabelRules(ignore, parse_renames(rename)))
    workers = Workers(jobs, scheduler)
    with show_progress() as progress:
        report = compare_target(
            target, plan, against, workers=workers, timeout_s=timeout_s, progress=progress
        )
    steps = {}
    if report.outcome == "divergent":
        renames = [word for pair in rename for word in ("--rename", pair)]
        steps["To cut the log down to a test"] = command_line(
            "shrink", target, "--against", against, *renames, ignore=ignore
        )
    if report.outcome == "divergent" or "not_varied" in report.notes:
        steps["To look for a hidden input"] = command_line("prove", target, ignore=ignore)
    return conclude(report, steps, html)
