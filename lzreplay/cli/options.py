"""Turn a command line into a check. The flags are made from `Check`'s fields and the adapters' options."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lzreplay.cli.verdict import Verdict, json_option
from lzreplay.options import Option, Typed
from lzreplay.replay.check import SETTINGS, Check
from lzreplay.replay.registry import options_by_adapter

FILE = click.Path(dir_okay=False, path_type=Path)

_SHORT_FLAGS = {"jobs": ["-j"]}


def check_command(*arguments: str) -> Callable[[Callable[..., Verdict]], click.Command]:
    """Make a command of a function that takes a check, and then its own options.

    `arguments` are the fields of the check that are given without a flag, in order.
    """

    def decorate(function: Callable[..., Verdict]) -> click.Command:
        own = [one.option for one in SETTINGS if function.__name__ in one.commands]
        flags = [*(_flag([option]) for option in own), *_flags_of_adapters()]

        @functools.wraps(function)
        def with_check(names: tuple[str, ...], **given: Any) -> Verdict:
            typed = {flag.name: given.pop(flag.name) for flag in flags if flag.name}
            keywords = {name: _as_typed(value) for name, value in typed.items() if value}
            return function(_named(names, arguments).with_keywords(**keywords), **given)

        command = click.command()(json_option(with_check))
        metavar = " ".join(arguments).upper().replace("FINGERPRINT", "FILE")
        command.params = [click.Argument(["names"], nargs=-1, metavar=metavar), *command.params, *flags]
        return command

    return decorate


def _named(names: tuple[str, ...], arguments: tuple[str, ...]) -> Check:
    needed = [argument for argument in arguments if not argument.startswith("[")]
    if len(names) < len(needed):
        raise click.UsageError(
            f"Missing argument '{needed[len(names)].upper().replace('FINGERPRINT', 'FILE')}'."
        )
    if len(names) > len(arguments):
        raise click.UsageError(f"Got unexpected extra argument ({names[len(arguments)]})")
    fields = needed if len(names) == len(needed) else [argument.strip("[]") for argument in arguments]
    return Check().with_keywords(**dict(zip(fields, names, strict=True)))


def _as_typed(value: Any) -> Typed:
    return Typed(value if isinstance(value, tuple) else [value])


def _flags_of_adapters() -> list[click.Option]:
    """Several adapters may have an option of one name. The one that is chosen gives it its meaning."""
    by_name: dict[str, list[Option]] = {}
    for options in options_by_adapter().values():
        for option in options:
            by_name.setdefault(option.name, []).append(option)
    return list(map(_flag, by_name.values()))


def _flag(options: list[Option]) -> click.Option:
    first, are_flags = options[0], {option.shape == "flag" for option in options}
    names = [first.flag, *_SHORT_FLAGS.get(first.name, ()), first.name]
    help = " Or: ".join(dict.fromkeys(option.help for option in options))
    if are_flags == {True}:
        return click.Option(names, help=help, is_flag=True)
    metavar = first.metavar or ("MODULE:NAME" if first.kind == "code" else None)
    value_is_optional: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if True in are_flags else {}
    return click.Option(names, help=help, multiple=True, metavar=metavar, **value_is_optional)
