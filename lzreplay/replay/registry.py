"""Find the installed adapters, and settle which one reads a source, with which options."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from lzreplay.errors import ReplayUsageError
from lzreplay.fingerprint.layout import Header
from lzreplay.fingerprint.log import ReplayLog
from lzreplay.replay.adapter import Adapter, Claim, Option, Request, flag_of
from lzreplay.replay.memory import MemoryAdapter
from lzreplay.text import redact


@cache
def installed_adapters() -> Mapping[str, Adapter]:
    from importlib.metadata import entry_points

    points = sorted(entry_points(group="lzreplay.adapters"), key=lambda point: point.name)
    return {point.name: point.load() for point in points}


def all_options() -> list[Option]:
    by_name = {option.name: option for adapter in installed_adapters().values() for option in adapter.options}
    return list(by_name.values())


def choose_adapter(request: Request, recorded: Header | None) -> tuple[str, Adapter, dict[str, Any]]:
    """The adapter's name, the adapter, and the options given laid over those that it recorded with."""
    adapters = {"memory": MemoryAdapter()} if isinstance(request.source, ReplayLog) else installed_adapters()

    def options_for(name: str) -> dict[str, Any]:
        stored = recorded.options if recorded and recorded.adapter == name else {}
        # Whatever a file says, it never supplies an option that names code.
        readable = {option.name for option in adapters[name].options if option.kind == "reading"}
        return {key: value for key, value in stored.items() if key in readable} | dict(request.options)

    claims = {
        name: adapter.claim(Request(request.subject, request.source, options_for(name)))
        for name, adapter in adapters.items()
    }
    name = max(claims, key=claims.__getitem__)
    if claims[name] is Claim.NONE:
        shown = (
            redact(request.source)
            if isinstance(request.source, str)
            else f"a {type(request.source).__name__}"
        )
        raise ReplayUsageError(f"no adapter reads {shown} for this subject")
    return name, adapters[name], _shape(name, adapters[name], options_for(name))


def _shape(name: str, adapter: Adapter, options: Mapping[str, Any]) -> dict[str, Any]:
    known = {option.name: option for option in adapter.options}
    shaped = {}
    for key, value in options.items():
        if key not in known:
            takes = ", ".join(option.flag for option in known.values()) or "no options"
            raise ReplayUsageError(f"{flag_of(key)} does not apply here: the {name} adapter takes {takes}")
        if known[key].shape == "many":
            value = tuple(value) if isinstance(value, list | tuple) else (value,)
        shaped[key] = value
    return shaped
