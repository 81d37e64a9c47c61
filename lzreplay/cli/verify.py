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
    rename_flags,
    rename_option,
    source_options,
    stride_option,
    worker_options,
)
from lzreplay.cli.progress import show_progress
from lzreplay.cli.verdict import Verdict, bisect_option, json_option, timeout_option
from lzreplay.encoding import VERSION
from lzreplay.fingerprint.divergence import CELL_KINDS
from lzreplay.fingerprint.fingerprint import ReplayFingerprint
from lzreplay.fingerprint.labels import LabelRules, parse_renames
from lzreplay.fingerprint.layout import Header
from lzreplay.replay.executors import Workers
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.replay.session import Target
from lzreplay.replay.time_limit import TIMEOUT_S
from lzreplay.replay.verify import as_recorded, verify_source


@click.command()
@click.argument("subject")
@click.argument("source")
@click.argument("file", type=FILE)
@stride_option
@click.option(
    "--allow-appended", is_flag=True, help="Compare the recorded events, and only replay the new ones."
)
@ignore_option
@rename_option
@timeout_option(TIMEOUT_S, "event")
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
    timeout_s: float,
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
            report = verify_source(
                session,
                plan,
                fingerprint,
                allow_appended=allow_appended,
                workers=workers,
                timeout_s=timeout_s,
            )
    return conclude(report, _next_steps(report, session.spelled_out(), file, header), html)


def _next_steps(report: Report, target: Target, file: Path, header: Header) -> dict[str, str]:
    """Only commands that can do what they are offered for."""
    ignore, renames = report.rules.ignore, rename_flags(report.rules.rename)
    whole = replace(target, streams=header.streams)
    extend = command_line("record", whole, "-o", file, "--extend", *renames)
    # It verifies first, and takes no label out.
    can_extend = set(ignore) <= set(header.ignore)
    steps = {}
    if report.outcome == "divergent":
        steps["To look for a hidden input"] = command_line("prove", target, ignore=ignore)
        if not header.values and any(finding.kind in CELL_KINDS for finding in report.findings):
            steps["To see the old values, if the last commit had them"] = command_line(
                "compare", target, "--against", "HEAD", *renames, ignore=ignore
            )
        if report.recording_would_clear:
            settings = ["--stride", str(header.stride)] if header.stride > 1 else []
            settings += ["--values"] if header.values else []
            settings += rename_flags(dict(header.renamed) | dict(report.rules.rename))
            steps["If the change is intended"] = command_line(
                "record", whole, "-o", file, "--force", *settings, ignore=ignore
            )
    elif report.mismatches and all(getattr(one, "change", None) == "grew" for one in report.mismatches):
        steps["To check the recorded events"] = command_line(
            "verify", target, file, "--allow-appended", *renames, ignore=set(ignore) - set(header.ignore)
        )
        if can_extend:
            steps["To check them and add the new ones"] = extend
    elif report.outcome == "ok" and header.version < VERSION and can_extend:
        steps["To upgrade the fingerprint"] = extend
    return steps
