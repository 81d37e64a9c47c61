from pathlib import Path
from typing import Any

import click

from lzreplay.cli.conclusion import conclude
from lzreplay.cli.options import (
    command_line,
    html_option,
    ignore_option,
    make_target,
    source_options,
    stride_option,
    worker_options,
)
from lzreplay.cli.progress import show_progress
from lzreplay.cli.verdict import Verdict, bisect_option, json_option, timeout_option
from lzreplay.fingerprint.labels import LabelRules
from lzreplay.proof import prove_target
from lzreplay.proof.labs import TIMEOUT_S
from lzreplay.replay.executors import Workers
from lzreplay.replay.run import Plan

pin_env_option = click.option(
    "--pin-env", multiple=True, metavar="NAME", help="Never vary this environment variable. May be repeated."
)


@click.command()
@click.argument("subject")
@click.argument("source")
@click.option(
    "--replays", type=click.IntRange(2), default=2, metavar="N", help="Replay at least N times, each varied."
)
@stride_option
@ignore_option
@pin_env_option
@timeout_option(TIMEOUT_S, "event")
@worker_options
@json_option
@html_option
@bisect_option
@source_options
def prove(
    subject: str,
    source: str,
    replays: int,
    stride: int | None,
    ignore: tuple[str, ...],
    pin_env: tuple[str, ...],
    timeout_s: float,
    jobs: int,
    scheduler: str | None,
    html: Path | None,
    **reading: Any,
) -> Verdict:
    """Check that what SOURCE rebuilds to depends on SOURCE alone.

    It is replayed in fresh interpreters, with the clock, randomness, time zone, hash seed,
    environment and more varied. A difference is reported with its cause and its line.
    """
    target, plan = make_target(subject, source, reading), Plan("prove", stride or 1, LabelRules(ignore))
    with show_progress() as progress:
        report = prove_target(
            target,
            plan,
            replays=replays,
            fresh=True,
            values=False,
            workers=Workers(jobs, scheduler),
            timeout_s=timeout_s,
            pin_env=pin_env,
            progress=progress,
        )
    steps, pins = {}, [word for name in pin_env for word in ("--pin-env", name)]
    if report.outcome == "divergent":
        steps["To cut the log down to a test"] = command_line("shrink", target, *pins, ignore=ignore)
    elif report.outcome == "ok":
        steps["To catch later changes"] = command_line("record", target, "-o", "replay.lzfp", ignore=ignore)
    return conclude(report, steps, html)
