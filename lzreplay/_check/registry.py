"""Find the installed adapters, and settle which read the source and replay the subject."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from pkgutil import resolve_name
from typing import Any

from lzreplay._base.adapter_points import adapter_points
from lzreplay._base.options import Option, flag_of
from lzreplay._base.text import describe_exception, redact
from lzreplay._check.check import SETTINGS
from lzreplay._fingerprint.layout import Header
from lzreplay._replay.driver import PlainDriver
from lzreplay._replay.memory import MemorySource
from lzreplay._sources.source import Adapter, Request
from lzreplay.errors import ReplayUsageError

# The flags of the commands themselves, which are no part of a check.
_COMMANDS_OWN = {"bisect", "extend", "force", "help", "html", "json", "junit", "label", "output", "why"}


@dataclass(frozen=True)
class Installed:
    """`broken` says why each of the other adapters could not be loaded."""

    adapters: dict[str, type[Adapter]]
    broken: dict[str, str]


@cache
def installed() -> Installed:
    found = Installed({"memory": MemorySource}, {})
    for point in sorted(adapter_points(), key=lambda point: point.name):
        try:
            adapter = checked_adapter(resolve_name(f"{point.module}:{point.attribute}"))
        except (Exception, SystemExit) as error:
            found.broken[point.name] = describe_exception(error)
        else:
            # Where two packages use one name, neither hides the other.
            name = f"{point.module}.{point.name}" if point.name in found.adapters else point.name
            found.adapters[name] = adapter
    return found


def checked_adapter(adapter: Any) -> type[Adapter]:
    if not isinstance(adapter, type) or not issubclass(adapter, Adapter):
        raise TypeError("an adapter is a subclass of RecordReader, Source, Driver or Adapter")
    ours = _COMMANDS_OWN.union(*({one.field, one.option.name} for one in SETTINGS))
    for option in adapter.options:
        if option.name in ours or not option.name.isidentifier() or not option.name.islower():
            raise TypeError(f"an adapter's option cannot be named {option.name!r}")
    return adapter


def options_by_adapter() -> dict[str, tuple[Option, ...]]:
    return {name: tuple(adapter.options) for name, adapter in installed().adapters.items()}


def broken_adapters() -> list[str]:
    return [f"The adapter {name} could not be loaded: {why}" for name, why in installed().broken.items()]


@dataclass(frozen=True)
class Choice:
    """The adapter that reads the source, with its `name`, and the one that replays the subject."""

    name: str
    reader: type[Adapter]
    replayer: type[Adapter]

    @property
    def options(self) -> dict[str, Option]:
        return {option.name: option for option in (*self.reader.options, *self.replayer.options)}

    def converted(self, given: Mapping[str, Any], recorded: Header | None) -> dict[str, Any]:
        """The options given, laid over those that the fingerprint was recorded with."""
        known = self.options
        for name in given.keys() - known.keys():
            takes = ", ".join(option.flag for option in known.values()) or "no options"
            near = get_close_matches(name, [*known, *(one.option.name for one in SETTINGS)], 1, 0.8)
            hint = f". Did you mean {flag_of(near[0])}?" if near else ""
            raise ReplayUsageError(
                f"{flag_of(name)} does not apply here: the {self.name} adapter takes {takes}{hint}"
            )
        merged = _stored(self.name, known, recorded) | dict(given)
        return {name: known[name].convert(value) for name, value in merged.items()}


def choose(request: Request, named: str | None, recorded: Header | None) -> Choice:
    """The source picks its reader, and the subject its replayer. `named` is the user's `--adapter`."""
    adapters, broken = installed().adapters, installed().broken
    recorded_by = recorded.adapter if recorded else None
    if needed := next((name for name in (named, recorded_by) if name in broken), None):
        raise ReplayUsageError(f"the adapter {needed} could not be loaded: {broken[needed]}")
    if named and named not in adapters:
        raise ReplayUsageError(f"there is no adapter named {named!r}. There are: {', '.join(adapters)}")

    def claim(name: str) -> int:
        stored = _stored(name, {option.name: option for option in adapters[name].options}, recorded)
        return adapters[name].claim(replace(request, options=stored | dict(request.options)))

    reads = named and _defines(adapters[named], "open")
    source = (
        redact(request.source) if isinstance(request.source, str) else f"a {type(request.source).__name__}"
    )
    reader = named if reads else _surest(claim, recorded_by, f"read {source}")
    if not reader:
        raise ReplayUsageError(f"no adapter reads {source} for this subject")
    replayer = named
    if not named or reads:
        subject = request.subject
        replayer = _surest(lambda name: adapters[name].accepts(subject), reader, "replay the subject")
    return Choice(reader, adapters[reader], adapters[replayer] if replayer else PlainDriver)


def _defines(adapter: type[Adapter], method: str) -> bool:
    return any(method in vars(base) for base in adapter.__mro__ if base is not Adapter)


def _stored(name: str, options: Mapping[str, Option], recorded: Header | None) -> dict[str, Any]:
    stored = recorded.options if recorded and recorded.adapter == name else {}
    # Whatever a file says, it never supplies an option that names code.
    return {key: value for key, value in stored.items() if key in options and options[key].kind == "reading"}


def _surest(claim: Callable[[str], int], preferred: str | None, job: str) -> str | None:
    claims = {}
    for name in installed().adapters:
        try:
            claims[name] = claim(name)
        except Exception as error:
            # It may still serve those who name it, and its fault is shown if the check cannot run.
            installed().broken.setdefault(f"{name} (as it looked at the check)", describe_exception(error))
    most = max(claims.values())
    surest = [name for name, one in claims.items() if most and one == most]
    if preferred in surest:
        return preferred
    if len(surest) > 1:
        raise ReplayUsageError(
            f"the adapters {' and '.join(surest)} can each {job}. Pick one with --adapter."
        )
    return next(iter(surest), None)
