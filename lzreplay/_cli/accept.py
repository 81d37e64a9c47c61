"""The command that accepts one intended change."""

import click

from lzreplay._cli.conclusion import run_and_conclude
from lzreplay._cli.options import enter
from lzreplay._cli.verdict import Verdict, json_option
from lzreplay._project.checking import to_accept
from lzreplay._project.config import load_project


@click.command()
@click.argument("name")
@click.argument("selectors", nargs=-1, required=True, metavar="SELECTOR...")
@click.option("--why", required=True, metavar="TEXT", help="The reason for the change, for its reviewer.")
@click.option("--against", metavar="REVISION", help="The branch that the change will be merged into.")
@json_option
def accept(name: str, selectors: tuple[str, ...], why: str, against: str | None) -> Verdict:
    """Accept one intended change in the check NAME, provided that nothing else differs.

    A SELECTOR is [TYPE:]LABEL[PATH], such as 'Order:lines[*].tax'. The fingerprint is recorded again, and
    a short file under .lzreplay/accepted lets the change pass compare until it is merged.
    """
    from lzreplay._actions.accept import Accept

    enter(project := load_project())
    return run_and_conclude(to_accept(project, name, against), Accept(selectors, why))
