"""Write a check back as a command, for the next steps that reports suggest."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from lzreplay._base.options import flag_of
from lzreplay._base.text import redact
from lzreplay._check.check import SETTINGS, Check
from lzreplay._check.registry import options_by_adapter


def suggest(purpose: str, command: str, check: Check, *more: str | Path) -> dict[str, str]:
    """One entry for `Report.next_steps`, or none if the check holds objects that a shell cannot name."""
    code = [check.subject, check.source, check.setup or "", *_each(tuple(check.options.values()))]
    if not all(isinstance(one, str | int | float) for one in code) or not isinstance(
        check.fingerprint, Path | None
    ):
        return {}
    return {purpose: shlex.join(["lzreplay", command, *arguments(command, check, *more)])}


def arguments(command: str, check: Check, *more: str | Path) -> list[str]:
    """The words after the command, less any secrets. A name stands for all that the config says."""
    base = check.configured
    if not base or (base.subject, base.source) != (check.subject, check.source):
        base, words = Check(), [check.subject, redact(check.source)]
    else:
        words = [check.name]
    if check.fingerprint != base.fingerprint and command in ("record", "verify"):
        words += ["-o", check.fingerprint] if command == "record" else [check.fingerprint]
    words += more
    secret = {one.name for own in options_by_adapter().values() for one in own if one.kind == "connection"}
    for name, value in check.options.items():
        if (
            name not in secret
            and name not in check.templates
            and _each(value) != _each(base.options.get(name))
        ):
            words += _flags(name, value, base.options.get(name))
    commands = {"verify", "compare"} if command == "accept" else {command}
    for setting in SETTINGS:
        value, configured = getattr(check, setting.field), getattr(base, setting.field)
        if not commands.isdisjoint(setting.commands) and value != configured:
            words += _flags(setting.option.name, value, configured)
    return list(map(str, words))


def _flags(name: str, value: object, configured: object) -> list[str]:
    if value is False and configured:
        return [flag_of(f"no_{name}")]
    flag, words = flag_of(name), []
    for one in _each(value):
        if isinstance(one, bool | None):
            words += [flag] if one else []
        else:
            words += [flag, f"{one:g}" if isinstance(one, float) else redact(str(one))]
    return words


def _each(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return [f"{old}={new}" for old, new in value.items()]
    return [one for part in value for one in _each(part)] if isinstance(value, list | tuple) else [value]
