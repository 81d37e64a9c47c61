"""Spell in JSON the values that JSON lacks, as in `{"$decimal": "1.50"}`.

The tags are a closed list, so reading one never imports or calls what a file names.
"""

import base64
import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgpack

from lzreplay_adapters.files.fields import SURROGATE
from lzreplay_adapters.files.json_values import LongNumber
from lzreplay_adapters.files.records import BadRecord


def lazily_message_type() -> Any:
    try:
        from lazily import IpcMessage
    except ImportError:
        raise BadRecord(
            "lazily is needed to decode this frame. On Python 3.12 or newer: pip install lazily"
        ) from None
    return IpcMessage


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _dict(pairs: list[Any]) -> dict[Any, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise BadRecord("a key appears twice in a $dict")
    return members


# For each type: its tag, the type that spells it, and the ways there and back.
_TAGS: dict[type, tuple[str, type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: ("$int", str, hex, lambda text: int(text, 16)),
    float: ("$float", str, repr, float),
    str: (
        "$str",
        str,
        lambda text: _base64(text.encode(errors="surrogatepass")),
        lambda text: _bytes(text).decode(errors="surrogatepass"),
    ),
    dict: ("$dict", list, lambda members: list(map(list, members.items())), _dict),
    bytes: ("$bytes", str, _base64, _bytes),
    Decimal: ("$decimal", str, str, Decimal),
    LongNumber: ("$number", str, str, LongNumber),
    UUID: ("$uuid", str, str, UUID),
    datetime: ("$datetime", str, datetime.isoformat, datetime.fromisoformat),
    date: ("$date", str, date.isoformat, date.fromisoformat),
    time: ("$time", str, time.isoformat, time.fromisoformat),
    timedelta: (
        "$timedelta",
        list,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: timedelta(*parts),
    ),
    msgpack.Timestamp: (
        "$msgpack_timestamp",
        list,
        lambda moment: [moment.seconds, moment.nanoseconds],
        lambda parts: msgpack.Timestamp(*parts),
    ),
    msgpack.ExtType: ("$msgpack_ext", list, list, lambda parts: msgpack.ExtType(*parts)),
}
_FRAME = "$lazily_frame"
_READERS = {name: (spelling, read) for name, spelling, _, read in _TAGS.values()}
_READERS[_FRAME] = dict, lambda wire: lazily_message_type().from_wire(wire)


def tag(value: Any) -> Any:
    cls = type(value)
    if cls is list:
        return [tag(member) for member in value]
    if cls is dict and all(type(key) is str and _is_plain(key) for key in value) and not _is_tagged(value):
        return {key: tag(member) for key, member in value.items()}
    if _is_plain(value):
        return value
    if cls in _TAGS:
        name, _, spell, _ = _TAGS[cls]
        return {name: tag(spell(value))}
    if cls.__module__.startswith("lazily.") and cls is lazily_message_type():
        return {_FRAME: tag(value.to_wire())}
    raise BadRecord(f"its payload holds a {cls.__name__}, which a log file cannot")


def untag(value: Any) -> Any:
    if type(value) is list:
        return [untag(member) for member in value]
    if type(value) is not dict:
        return value
    if not _is_tagged(value):
        return {key: untag(member) for key, member in value.items()}
    ((name, spelled),) = value.items()
    spelling, read = _READERS.get(name, (None, str))
    if type(spelled := untag(spelled)) is not spelling:
        raise BadRecord(f"not a valid {name}" if spelling else "a key that starts with $ is not a known tag")
    try:
        return read(spelled)
    except BadRecord:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError):
        raise BadRecord(f"not a valid {name}") from None


def _is_tagged(members: dict[Any, Any]) -> bool:
    return len(members) == 1 and str(next(iter(members))).startswith("$")


def _is_plain(value: Any) -> bool:
    """Whether JSON and msgpack both hold this scalar as it is."""
    cls = type(value)
    if cls is str:
        return bool(value.isascii() or not SURROGATE.search(value))
    if cls is int:
        return bool(-(2**63) <= value < 2**64)
    return math.isfinite(value) if cls is float else value is None or cls is bool
