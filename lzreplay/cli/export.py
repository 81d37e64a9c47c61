from pathlib import Path
from typing import Any

import click

from lzreplay.cli.options import make_target, refuse_to_replace_inputs, source_options
from lzreplay.cli.verdict import Verdict, force_option, json_option
from lzreplay.text import count


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="[SUBJECT] SOURCE")
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), required=True, help="The file or folder to write."
)
@force_option
@json_option
@source_options
def export(names: tuple[str, ...], output: Path, force: bool, **reading: Any) -> Verdict:
    """Save SOURCE as files that give the same log digests. What is encrypted stays encrypted.

    An eventsourcing store needs its application as SUBJECT.
    """
    if len(names) > 2:
        raise click.UsageError("export takes a SOURCE, with at most a SUBJECT before it.")
    refuse_to_replace_inputs(output, names[-1])
    with make_target(names[0] if len(names) == 2 else None, names[-1], reading).open() as session:
        ids = session.stream_ids()
        session.source.export(output, dict.fromkeys(ids), overwrite=force)
    document = {"streams": len(ids), "output": str(output)}
    return Verdict("ok", [f"ok: exported {count(len(ids), 'stream')} to {output}"], document)
