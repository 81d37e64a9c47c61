from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from lzreplay.cli.conclusion import conclude
from lzreplay.cli.options import (
    FILE,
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
from lzreplay.cli.verdict import Verdict, bisect_option, json_option
from lzreplay.errors import ReplayLogMismatchError
from lzreplay.fingerprint.fingerprint import ReplayFingerprint
from lzreplay.fingerprint.labels import LabelRules, parse_renames
from lzreplay.fingerprint.layout import Header
from lzreplay.replay.executors import Workers
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.replay.session import Target
from lzreplay.replay.verify import as_recorded, verify_source


@click.command()
@click.argument("subject")
@click.argument("source")
@click.argument("file", type=FILE)
@stride_option
@click.option("--allow-appended", is_flag=True, help="Check the recorded events, and count the new ones.")
@ignore_option
@rename_option
@worker_options
@json_option
@html_option
@bisect_option
@source_options
def verify(
    subject: str,
    source: str,
    file: Path,
    stride: int | None,
    allow_appended: bool,
    ignore: tuple[str, ...],
    rename: tuple[str, ...],
    jobs: int,
    scheduler: str | None,
    html: Path | None,
    **reading: Any,
) -> Verdict:
    """Check that SOURCE still rebuilds to the fingerprint in FILE.

    The stride and the reading options are those that FILE was recorded with, unless given.
    """
    rules, workers = LabelRules(ignore, parse_renames(rename)), Workers(jobs, scheduler)
    with ReplayFingerprint.open(file) as fingerprint, show_progress() as progress:
        header = fingerprint.header
        plan = Plan("verify", stride or header.stride, rules)
        with as_recorded(make_target(subject, source, reading), header).open(progress) as session:
            report = verify_source(session, plan, fingerprint, allow_appended=allow_appended, workers=workers)
    return conclude(report, _next_steps(report, session.spelled_out(), file, header), html)


def _next_steps(report: Report, target: Target, file: Path, header: Header) -> dict[str, str]:
    if report.outcome == "divergent":
        settings = ["--stride", str(header.stride)] * (header.stride > 1) + ["--values"] * header.values
        whole = replace(target, streams=header.streams)
        renames = [word for pair in report.rules.rename.items() for word in ("--rename", "=".join(pair))]
        steps = {"To look for a hidden input": command_line("prove", target, ignore=report.rules.ignore)}
        if not header.values:
            steps["To see the old values, if the last commit had them"] = command_line(
                "compare", target, "--against", "HEAD", *renames, ignore=report.rules.ignore
            )
        steps["If the change is intended"] = command_line(
            "record", whole, "-o", file, "--force", *settings, ignore=header.ignore
        )
        return steps
    changes = {
        mismatch.change for mismatch in report.mismatches if isinstance(mismatch, ReplayLogMismatchError)
    }
    if changes == {"grew"}:
        return {
            "To check the recorded events": command_line("verify", target, file, "--allow-appended"),
            "To check them and add the new ones": command_line("record", target, "-o", file, "--extend"),
        }
    return {}
