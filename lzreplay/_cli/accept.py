"""The command that accepts one intended change."""

from typing import Any

import click

from lzreplay._cli.conclusion import run_and_conclude
from lzreplay._cli.options import CheckCommand, enter, flags_of_adapters, setting_flags, take_flags
from lzreplay._cli.verdict import Verdict, json_option
from lzreplay._project.checking import to_accept
from lzreplay._project.config import load_project


@click.command(cls=CheckCommand)
@click.argument("name")
@click.argument("selectors", nargs=-1, metavar="[SELECTOR]...")
@click.option("--why", required=True, metavar="TEXT", help="The reason for the change, for its reviewer.")
@json_option
def accept(name: str, selectors: tuple[str, ...], why: str, **given: Any) -> Verdict:
    """Accept one intended change in the check NAME, provided that nothing else differs.

    A SELECTOR is [TYPE:]LABEL[PATH], such as 'Order:lines[*].tax'. The fingerprint is recorded again, and
    a short file under .lzreplay/accepted lets the change pass compare until it is merged.
    It also keeps each --rename until then. The other flags are those of the run that failed.
    """
    from lzreplay._actions.accept import Accept

    enter(project := load_project())
    return run_and_conclude(to_accept(project, name, **take_flags(given)), Accept(selectors, why))


accept.params += setting_flags("verify", "compare") + flags_of_adapters()
