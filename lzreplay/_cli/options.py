"""Turn a command line into a check. The flags are made from `Check`'s fields and the adapters' options."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from lzreplay._base.locations import as_seen_from, one_source
from lzreplay._base.options import Option, Typed
from lzreplay._check.check import SETTINGS, Check
from lzreplay._check.registry import broken_adapters, options_by_adapter
from lzreplay._cli.verdict import Verdict, json_option
from lzreplay._project.config import NAME, OWN_FILE, Project, find_project
from lzreplay._project.kinds import REPLAY, Kind
from lzreplay.errors import ReplayUsageError

FILE = click.Path(dir_okay=False, path_type=Path)

_SHORT_FLAGS = {"jobs": ["-j"]}
_PROJECT, _TYPED_IN = "lzreplay._project", "lzreplay.typed_in"


def check_command(*arguments: str) -> Callable[[Callable[..., Verdict]], click.Command]:
    """Make a command of a function that takes a check, and then its own options.

    `arguments` are the fields of the check that are given without a flag, in order. The name of a
    configured check stands for them.
    """

    def decorate(function: Callable[..., Verdict]) -> click.Command:
        @functools.wraps(function)
        def with_check(names: tuple[str, ...], **given: Any) -> Verdict:
            flags = take_flags(given)
            check = _from_words(names, arguments, function.__name__, flags)
            return function(check, **{name: as_typed_here(value) for name, value in given.items()})

        command = click.command(cls=CheckCommand)(json_option(with_check))
        metavar = f"(NAME | {' '.join(arguments).upper().replace('FINGERPRINT', 'FILE')})"
        command.params.insert(0, click.Argument(["names"], nargs=-1, metavar=metavar))
        command.params += setting_flags(function.__name__) + flags_of_adapters()
        return command

    return decorate


def named_check(name: str, command: str, kind: Kind = REPLAY, /, **flags: Any) -> Check | None:
    """The configured check of that name, with `flags` over it, or None if there is no such check.

    The rest of the command then runs from the project's root. See `as_typed_here` for its other paths.
    """
    if not NAME.fullmatch(name):
        return None
    try:
        project = find_project()
    except ReplayUsageError:
        if os.path.isfile(name):
            return None
        raise
    if not project or (name not in project.tables and os.path.exists(name)):
        return None
    if (actual := project.kind(name)) is not kind:
        raise ReplayUsageError(f"{name} is {actual.noun}. To run it: lzreplay {actual.command} {name}")
    enter(project)
    return project.check(name, command, **{key: as_typed_here(value) for key, value in flags.items()})


def enter(project: Project) -> None:
    """Run the rest of this command from the project's root."""
    context = click.get_current_context()
    context.meta[_PROJECT], context.meta[_TYPED_IN] = project, Path.cwd()
    context.with_resource(project.entered())


def as_typed_here(value: Any) -> Any:
    """A `Path` from the command line, which still names the same file once the root is entered."""
    meta = click.get_current_context().meta
    if isinstance(value, Path) and _PROJECT in meta and meta[_TYPED_IN] != meta[_PROJECT].root:
        return meta[_TYPED_IN] / value
    return value


def source_as_typed_here(source: str) -> str:
    """Likewise for a source, which may be a URL or a glob."""
    meta = click.get_current_context().meta
    return as_seen_from(str(meta[_TYPED_IN]), source) if _PROJECT in meta else source


def as_run_here(command: str) -> str:
    """A suggested command, for the folder that this one was typed in."""
    meta = click.get_current_context().meta
    folder = meta.get(_TYPED_IN, Path.cwd())
    project: Project = meta.get(_PROJECT) or Project(folder / OWN_FILE, {}, {})
    return project.as_run_from(folder, command)


def _from_words(
    words: tuple[str, ...], arguments: tuple[str, ...], command: str, flags: Mapping[str, Any]
) -> Check:
    needed = [argument for argument in arguments if not argument.startswith("[")]
    if len(words) == 1 or (len(words) == 2 and "fingerprint" in arguments):
        fingerprint = Path(words[-1]) if len(words) == 2 else None
        if check := named_check(words[0], command, **flags, fingerprint=fingerprint):
            return check
    if len(words) < len(needed):
        missing = needed[len(words)].upper().replace("FINGERPRINT", "FILE")
        raise click.UsageError(f"Missing argument '{missing}'.")
    has_optional = len(words) > len(needed) and (":" in words[0] or not os.path.isfile(words[0]))
    fields = [argument.strip("[]") for argument in arguments] if has_optional else needed
    # A shell makes several words of logs/*.
    start = fields.index("source")
    end = start + 1 + len(words) - len(fields)
    given = [*words[:start], one_source(words[start:end]), *words[end:]]
    return Check().with_keywords(**dict(zip(fields, given, strict=True)), **flags)


class _Flag(click.Option):
    """A setting of a check. `--help` lists it under each of the `adapters` that take it."""

    adapters: Mapping[str, Option] = {}


class CheckCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                adapters = parameter.adapters if isinstance(parameter, _Flag) else {}
                for name, option in adapters.items():
                    sections.setdefault(f"Options of the {name} adapter", []).append((record[0], option.help))
                if not adapters:
                    sections["Options"].append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError("\n".join([error.format_message(), *broken_adapters()]), ctx) from None


def setting_flags(*commands: str) -> list[click.Parameter]:
    """The flags of the settings that any of these commands takes."""
    options = [setting.option for setting in SETTINGS if {*commands} & {*setting.commands}]
    return [flag for option in options for flag in _flags([option])]


def take_flags(given: dict[str, Any]) -> dict[str, Any]:
    """Move the settings that were typed out of a command's parameters."""
    flags: dict[str, Any] = {}
    for parameter in click.get_current_context().command.params:
        if isinstance(parameter, _Flag) and parameter.name and (value := given.pop(parameter.name)):
            if parameter.hidden:
                flags[parameter.name.removeprefix("no_")] = False
            else:
                flags[parameter.name] = Typed(value if isinstance(value, tuple) else [value])
    if "reach_data" in flags:
        # A configured check runs from the project's root.
        flags["reach_data"] = Typed(map(os.path.abspath, flags["reach_data"]))
    return flags


def flags_of_adapters() -> list[click.Parameter]:
    """Several adapters may have an option of one name. The one that is chosen gives it its meaning."""
    by_name: dict[str, dict[str, Option]] = {}
    for adapter, options in options_by_adapter().items():
        for option in options:
            by_name.setdefault(option.name, {})[adapter] = option
    flags: list[click.Parameter] = []
    for adapters in by_name.values():
        for flag in _flags(adapters.values()):
            flag.adapters = adapters
            flags.append(flag)
    return flags


def _flags(options: Iterable[Option]) -> list[_Flag]:
    """The flag, and for a switch also the `--no-` flag that overrides a config."""
    first, are_switches = next(iter(options)), {option.shape == "flag" for option in options}
    names = [first.flag, *_SHORT_FLAGS.get(first.name, ()), first.name]
    if are_switches == {True}:
        off = _Flag([f"--no-{first.flag[2:]}"], is_flag=True, hidden=True)
        return [_Flag(names, help=first.help, is_flag=True), off]
    metavar = first.metavar or ("MODULE:NAME" if first.kind == "code" else None)
    optional: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if True in are_switches else {}
    return [_Flag(names, help=first.help, multiple=True, metavar=metavar, **optional)]
