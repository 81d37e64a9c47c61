"""The arguments and options that the replaying commands share."""

import functools
import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from lzreplay.cli.conclusion import conclude
from lzreplay.cli.verdict import Verdict, privacy, privacy_options
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.replay.adapter import flag_of
from lzreplay.replay.registry import all_options
from lzreplay.replay.report import Report
from lzreplay.replay.session import Target
from lzreplay.text import redact

_Command = TypeVar("_Command", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)

stride_option = click.option(
    "--stride", type=click.IntRange(1), metavar="N", help="Checkpoint every Nth event."
)
ignore_option = click.option(
    "--ignore", multiple=True, metavar="LABEL", help="Leave out the labels that match this glob. Repeatable."
)
rename_option = click.option(
    "--rename", multiple=True, metavar="OLD=NEW", help="A label or a class has a new name. Repeatable."
)


def html_option(command: Callable[..., Verdict]) -> Callable[..., Verdict]:
    """`html`, for `conclude`. A check that cannot start writes its page too, so no stale pass is left."""

    @functools.wraps(command)
    def with_page(**arguments: Any) -> Verdict:
        html = arguments["html"]
        if html:
            from lzreplay.report.page import refuse_other_file

            refuse_other_file(html)
        try:
            return command(**arguments)
        except ReplayProofError as error:
            if html is None:
                raise
            return conclude(Report(command.__name__, errors=[(None, error)]), {}, html)

    return click.option("--html", type=FILE, help="Also write the report as one self-contained page.")(
        with_page
    )


def worker_options(command: _Command) -> _Command:
    """`jobs` and `scheduler`, for `Workers`."""
    scheduler = click.option("--scheduler", metavar="ADDRESS", help="Spread streams over a Dask cluster.")
    jobs = click.option(
        "--jobs",
        "-j",
        type=click.IntRange(1),
        default=1,
        metavar="N",
        help="Spread streams over N processes.",
    )
    return jobs(scheduler(command))


def source_options(command: _Command) -> _Command:
    """`--stream` and every adapter's options, which the command takes as `**reading`, for `make_target`.

    What is read may be private, so the options that govern showing it come too.
    """
    command = privacy_options(command)
    for option in reversed(all_options()):
        command = click.option(
            option.flag,
            option.name,
            help=option.help,
            multiple=option.shape == "many",
            is_flag=option.shape == "flag",
            metavar=option.metavar or ("MODULE:NAME" if option.kind == "code" else None),
        )(command)
    pick = click.option("--stream", multiple=True, metavar="ID", help="Take only this stream. Repeatable.")
    return pick(command)


def make_target(subject: str | None, source: str, reading: Mapping[str, Any]) -> Target:
    given = {name: value for name, value in reading.items() if value not in (None, False, ())}
    return Target(subject, source, streams=given.pop("stream", ()), options=given)


def command_line(command: str, target: Target, *more: str | Path, ignore: Iterable[str] = ()) -> str:
    """A command on the same subject and source, ready to paste, less any secrets."""
    secret = {option.name for option in all_options() if option.kind == "connection"}
    words = ["lzreplay", command, *filter(None, [target.subject]), redact(target.source), *map(str, more)]
    for name, value in [*target.options.items(), ("stream", target.streams), ("ignore", tuple(ignore))]:
        for one in () if name in secret else value if isinstance(value, tuple) else (value,):
            words += [flag_of(name)] if one is True else [flag_of(name), one]
    words += [flag_of(name) for name, given in privacy().items() if given]
    return shlex.join(words)


def rename_flags(rename: Mapping[str, str]) -> list[str]:
    return [word for old, new in rename.items() for word in ("--rename", f"{old}={new}")]


def refuse_to_replace_inputs(output: Path | None, *inputs: str | Path) -> None:
    """Not even --force lets a slip of the hand replace a store."""
    if not output or not output.exists():
        return
    for given in inputs:
        # A database URL ends with its file's path.
        path = str(given).partition(":///")[2].partition("?")[0] or given
        if os.path.exists(path) and output.samefile(path):
            raise ReplayUsageError(f"{output} is an input of this command, and will not be replaced")
