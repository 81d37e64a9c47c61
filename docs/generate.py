"""Write the reference pages for the commands and the config from the code. `make docs` runs this.

It reads click's objects and never their formatted help, which differs between versions of click.
"""

# ruff: noqa: E501 (a row of a Markdown table cannot be wrapped)

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from lzreplay._base.options import Option
from lzreplay._check.check import SETTINGS, Check
from lzreplay._check.registry import installed
from lzreplay._cli.main import COMMANDS, cli
from lzreplay._cli.options import flags_of_adapters, setting_flags
from lzreplay._project.kinds import CORPUS, REPLAY, SIMULATION, Kind

REFERENCE = Path(__file__).parent / "reference"
_NOTICE = "<!-- Written by docs/generate.py. Edit that or the help texts, then run `make docs`. -->"
_STATED_DEFAULT = re.compile(r" Default: (.*)\.$|  \[default: (.*)\]$")

_COMMANDS_INTRO = """\
`lzreplay COMMAND --help` describes one command, and `lzreplay --version` names the release and the core in use.
[Reports](reports.md) has the exit codes and the JSON.

| Argument | Meaning |
|---|---|
| `SUBJECT` | The code to replay, as `module:name`. It is imported with the working directory first on the path, and its `src/` last. It may be an `eventsourcing` application, Temporal workflows (a class, a list, or a module named without a colon), or a [plain subject](api.md#subjects). |
| `SOURCE` | A file, a folder, a glob or a URL. It is only read. |
| `NAME`, `CHECK` | The name of a check in [the config](config.md). It stands for all of that check's arguments and settings, as in `lzreplay verify shop`. |

A flag that is not repeatable may be given only once. No command replaces its own input, even with `--force`."""

_SETTINGS_INTRO = """\
Each setting is also a key of [the config](config.md), with underscores for hyphens. A flag overrides the
config, and the `--no-` form of a switch turns off one that the config turns on."""

_ADAPTERS_INTRO = """\
Each kind of source or subject adds flags of its own, and so may [an adapter that you install](adapters.md).
`verify` reads the source with the options that the fingerprint was recorded with, unless you give others.
An option that names code, such as `--projector`, `--observe` or `--setup`, is never stored, so give it each time."""

_CONFIG_INTRO = """\
The config is `[tool.lzreplay]` in `pyproject.toml`, or `lzreplay.toml` without that prefix. Each check is a table,
such as `[tool.lzreplay.checks.shop]`. [Projects](projects.md) has an example, and the rules for paths and variables.

The first keys of each kind say what is checked, and belong in one check's table. Any other key may also stand above
the checks, as a default for those that have a use for it. A key that takes a list also takes a single value.
In a meaning, N stands for the key's value."""

_ARGUMENTS = {
    "subject": ("`module:name`", "The code to replay."),
    "source": ("text, or a list of files", "The logs: a file, a folder, a glob or a URL."),
    "fingerprint": ("text", "The file that `record` writes and `verify` reads."),
    "engine": ("`module:name`", "The [engine](corpus.md), or its factory."),
    "corpus": ("text", "The folder of fixtures."),
    "scenario": ("`module:name`", "A [function of a `World`, or a `SimCase`](simulation.md)."),
}
_ADAPTER_PAGES = {
    "aggregates": "[`eventsourcing`](eventsourcing.md)",
    "files": "[log files](log-files.md)",
    "outbox": "[tables](outboxes.md)",
    "temporal": "[Temporal](temporal.md)",
}


def pages() -> dict[Path, str]:
    parts = {"commands.md": _commands_page(), "config.md": _config_page()}
    return {REFERENCE / name: "\n\n".join(paragraphs) + "\n" for name, paragraphs in parts.items()}


def _commands_page() -> Iterator[str]:
    yield from ("# Commands", _NOTICE, _COMMANDS_INTRO)
    yield _table(("Command", "Job"), ((f"[`{name}`](#{name})", job) for name, job in COMMANDS.items()))
    for name in COMMANDS:
        yield from _section(name)
    yield from ("## Settings", _SETTINGS_INTRO)
    yield _flag_table(setting.option for setting in SETTINGS)
    yield from ("## Adapters' flags", _ADAPTERS_INTRO)
    for users, options in _adapter_options().items():
        yield from (f"For {users}:", _flag_table(options))


def _command(name: str) -> click.Command:
    command: click.Command | None = cli
    for word in name.split():
        assert isinstance(command, click.Group)
        command = command.get_command(click.Context(cli), word)
    assert command
    return command


def _section(name: str) -> Iterator[str]:
    command = _command(name)
    yield f"{'#' * (1 + len(name.split()))} {name}"
    description = [_wrapped(_as_markdown(one)) for one in inspect.cleandoc(command.help or "").split("\n\n")]
    if isinstance(command, click.Group):
        yield from description
        for member in command.commands:
            yield from _section(f"{name} {member}")
        return
    arguments = (one for one in command.params if isinstance(one, click.Argument))
    yield f"`{' '.join(['lzreplay', name, *(one.metavar or one.opts[0].upper() for one in arguments)])}`"
    yield from description
    # Settings and adapters' flags are all of one class, and each is described once, at the end.
    shared = type(setting_flags("record")[0])
    flags = [one for one in command.params if isinstance(one, click.Option)]
    yield _table(("Flag", "Meaning"), (_own_flag(one) for one in flags if not isinstance(one, shared)))
    taken = {one.name for one in flags if isinstance(one, shared)}
    if settings := [f"`{one.option.flag}`" for one in SETTINGS if one.option.name in taken]:
        yield _wrapped(f"[Settings](#settings): {', '.join(settings)}.")
    if any(one.name in taken for one in flags_of_adapters()):
        yield "It also takes [the adapters' flags](#adapters-flags)."


def _own_flag(flag: click.Option) -> tuple[str, str]:
    if flag.is_flag:
        value = None
    elif isinstance(flag.type, click.Choice):
        value = "|".join(flag.type.choices)
    else:
        value = flag.metavar or ("PATH" if isinstance(flag.type, click.Path) else "TEXT")
    meaning, default = _split_default(flag.help or "")
    if flag.show_default:
        default = f"{flag.default:g}"
    if default:
        meaning += f" Default: {default}."
    if flag.required:
        meaning += " Required."
    return _spelling(flag.opts, value), _as_markdown(meaning)


def _flag_table(options: Iterable[Option]) -> str:
    every_flag = [*flags_of_adapters(), *setting_flags(*COMMANDS)]
    spellings = {flag.name: flag.opts for flag in every_flag}
    rows = []
    for option in options:
        if option.shape == "flag":
            spelt = f"`{option.flag}`, `--no-{option.flag[2:]}`"
        else:
            value = option.metavar or ("MODULE:NAME" if option.kind == "code" else "TEXT")
            spelt = _spelling(spellings[option.name], value)
        rows.append((spelt, _as_markdown(option.help)))
    return _table(("Flag", "Meaning"), rows)


def _spelling(flags: Sequence[str], value: str | None) -> str:
    *short, long = sorted(flags, key=len)
    return ", ".join(f"`{one}`" for one in [*short, f"{long} {value}" if value else long])


def _adapter_options() -> dict[str, list[Option]]:
    """The options of our own adapters, each once, under the adapters that take it."""
    users: dict[Option, list[str]] = {}
    for name, adapter in installed().adapters.items():
        if adapter.__module__.startswith("lzreplay_adapters."):
            for option in adapter.options:
                users.setdefault(option, []).append(_ADAPTER_PAGES[name])
    grouped: dict[str, list[Option]] = {}
    for option, pages in users.items():
        grouped.setdefault(" and ".join(pages), []).append(option)
    return grouped


def _config_page() -> Iterator[str]:
    yield from ("# Config", _NOTICE, _CONFIG_INTRO)
    yield "## A replay"
    yield _key_table(REPLAY, [REPLAY.options()["run"], *(setting.option for setting in SETTINGS)])
    for users, options in _adapter_options().items():
        yield from (f"For {users}:", _key_table(None, options))
    for kind in (CORPUS, SIMULATION):
        yield from (f"## {kind.noun.capitalize()}", _key_table(kind, kind.options().values()))


def _key_table(kind: Kind | None, options: Iterable[Option]) -> str:
    rows, helps = [], {}
    if kind:
        for key in kind.arguments:
            type_, meaning = _ARGUMENTS[key]
            rows.append((f"`{key}`", type_, "required" if key in kind.needs else "", meaning))
        # The keys of corpora and simulations mean what the flags of their commands do.
        helps = {one.name: one.help for one in _command(kind.command).params if isinstance(one, click.Option)}
    for option in options:
        meaning, default = _split_default(option.help or helps[option.name] or "")
        meaning = _as_markdown(meaning.removesuffix(" Repeatable."))
        rows.append((f"`{option.name}`", _type_of(option), default or _default_of(option), meaning))
    return _table(("Key", "Type", "Default", "Meaning"), rows)


def _type_of(option: Option) -> str:
    if option.shape == "flag":
        return "boolean"
    one = {str: "text", int: "integer", float: "number"}[option.type]
    if option.type is str and (option.metavar or option.kind == "code"):
        form = option.metavar or "MODULE:NAME"
        one = f"`{form.replace('MODULE:NAME', 'module:name')}`" if not form.isalpha() else one
    return f"list of {one}" if option.shape == "many" else one


def _default_of(option: Option) -> str:
    if option.shape == "flag":
        return "false"
    default = next((getattr(Check, one.field) for one in SETTINGS if one.option is option), None)
    return str(default) if default else ""


def _split_default(help_text: str) -> tuple[str, str | None]:
    stated = _STATED_DEFAULT.search(help_text)
    return (help_text[: stated.start()], stated[1] or stated[2]) if stated else (help_text, None)


def _as_markdown(help_text: str) -> str:
    """Set flags and selectors as code, since Markdown would read their dashes and stars."""
    return re.sub(r"'?(--[a-z][\w-]*|\w+:\w+\[\*\]\.\w+|\[TYPE:\]LABEL\[PATH\])'?", r"`\1`", help_text)


def _wrapped(paragraph: str) -> str:
    return textwrap.fill(" ".join(paragraph.split()), 120, break_on_hyphens=False)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = ("| " + " | ".join(one.replace("|", r"\|") for one in row) + " |" for row in (head, *rows))
    return "\n".join([first, "|---" * len(head) + "|", *rest])


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
