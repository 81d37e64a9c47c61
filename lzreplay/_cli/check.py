"""`lzreplay check`: run the configured checks."""

from typing import Any

import click

from lzreplay._cli.options import setting_flags, take_flags
from lzreplay._cli.outputs import output_options
from lzreplay._cli.progress import show_progress
from lzreplay._cli.verdict import Verdict, bisect_option, json_option, report_goes_to_terminal
from lzreplay._project.checking import check_project
from lzreplay._project.config import ACTIONS
from lzreplay._report.terminal import project_lines


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--run", type=click.Choice(ACTIONS), multiple=True, help="Run only this action. Repeatable.")
@output_options
@bisect_option
@json_option
def check(names: tuple[str, ...], run: tuple[str, ...], **given: Any) -> Verdict:
    """Run the named checks of the config, or all of them, side by side.

    A flag overrides the config, in each check that has a use for it.
    """
    with show_progress() as progress:
        outcome = check_project(
            *names, run=run, progress=progress, on_terminal=report_goes_to_terminal(), **take_flags(given)
        )
    shown = outcome.on_terminal()
    return Verdict(outcome.outcome, project_lines(shown), shown.to_json(), outcome)


check.params += setting_flags(*ACTIONS)
