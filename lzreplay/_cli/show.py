from pathlib import Path

import click

from lzreplay._cli.options import named_check
from lzreplay._cli.verdict import Verdict, json_option, report_goes_to_terminal
from lzreplay._report.descriptions import describe
from lzreplay.errors import ReplayUsageError


@click.command()
@click.argument("file", metavar="(NAME | FILE)", type=click.Path(path_type=Path))
@click.option("--stream", metavar="ID", help="List this stream's checkpoints, with the labels that changed.")
@click.option("--redact", is_flag=True, help="Give each value's path and type, and not the value.")
@click.option(
    "--show-values", is_flag=True, help="Show values from an encrypted source, even off a terminal."
)
@json_option
def show(file: Path, stream: str | None, redact: bool, show_values: bool) -> Verdict:
    """Describe a fingerprint, a capsule or a corpus fixture.

    A source with one log has the stream id `log`.
    """
    if not file.is_file() and (check := named_check(str(file), "show")):
        if not isinstance(check.fingerprint, Path):
            raise ReplayUsageError(f"the check {file} has no `fingerprint` in the config")
        file, redact, show_values = (
            check.fingerprint,
            redact or check.redact,
            show_values or check.show_values,
        )
    shows = show_values or report_goes_to_terminal()
    return Verdict("ok", *describe(file, stream, redact=redact, show_values=shows))
