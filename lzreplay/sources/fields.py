"""Find one field in a record, and read it as a seq, a name or a stream id."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from lzreplay.fingerprint.event import MAX_SEQ
from lzreplay.sources.json_values import DECODERS, parse_text
from lzreplay.sources.records import BadRecord

ABSENT: Any = object()

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LARGEST_EXACT_FLOAT = 2**53
# An id of Redis Streams: milliseconds, and a count within them. Eight digits are a date.
_PAIR = re.compile(r"(?![0-9]{8}-)([0-9]+)-([0-9]{1,6})")
SURROGATE = re.compile("[\ud800-\udfff]")


def find(record: dict[Any, Any], path: str, decoder: json.JSONDecoder = DECODERS["float"]) -> Any:
    """A key with dots in it comes before a path of keys. A path may lead into JSON held as text."""
    if (value := record.get(path, ABSENT)) is not ABSENT or not record or "." not in path:
        return value
    for dot in re.finditer(r"\.", path):
        members = _members(record.get(path[: dot.start()]), decoder)
        if (value := find(members, path[dot.end() :], decoder)) is not ABSENT:
            break
    return value


def field_paths(record: dict[Any, Any], branches: Collection[str], prefix: str = "") -> Iterator[str]:
    """The record's keys, with the paths of their members in place of those that are `branches`."""
    for key, value in record.items():
        if (path := f"{prefix}{key}") in branches and (members := _members(value, DECODERS["float"])):
            yield from field_paths(members, branches, f"{path}.")
        else:
            yield path


def _members(value: Any, decoder: json.JSONDecoder) -> dict[Any, Any]:
    if type(value) is str:
        with suppress(json.JSONDecodeError):
            value = parse_text(value, decoder)
    return value if type(value) is dict else {}


def as_seq(value: Any, field: str) -> int:
    """Exports spell whole numbers in many ways. A time counts the microseconds since 1970."""
    seq = value
    if type(value) is str:
        with suppress(ValueError):
            seq = _parse_seq(value)
    elif _is_whole(value):
        seq = int(value)
    if type(seq) is datetime:
        seq = (seq.replace(tzinfo=seq.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    if type(seq) is not int or not 0 <= seq <= MAX_SEQ:
        raise BadRecord(
            f"the seq in {field!r} is {kind_of(value)}, and must be a whole number from 0 to 2**63 - 1, "
            "or a time. If another field orders the events, name it with --seq-field."
        )
    return seq


def _parse_seq(text: str) -> int | datetime:
    if text.isascii() and text.isdigit():
        return int(text)
    if pair := _PAIR.fullmatch(text):
        return int(pair[1]) * 10**6 + int(pair[2])
    return datetime.fromisoformat(text)


def _is_whole(value: Any) -> bool:
    if type(value) is float:
        return value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT
    return type(value) is Decimal and value.is_finite() and value.adjusted() < 20 and value == int(value)


def as_text(value: Any, what: str, field: str) -> str:
    text = (
        str(value) if type(value) in (int, UUID, Decimal) else value.hex() if type(value) is bytes else value
    )
    if type(text) is not str or not text or (not text.isascii() and SURROGATE.search(text)):
        raise BadRecord(
            f"the {what} in {field!r} is {kind_of(value)}, and must be non-empty text. "
            f"If another field holds it, name that with --{what}-field."
        )
    return text


def kind_of(value: object) -> str:
    """What an error says in place of a value, which may be private."""
    if value is None:
        return "null"
    if isinstance(value, str):
        return "text with a lone surrogate" if SURROGATE.search(value) else "text" if value else "empty text"
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, int | float | Decimal):
        return "a number"
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return f"of the type {type(value).__name__}"


def show(key: object) -> str:
    """For what reports show anyway: the name of a field, a seq, a stream's id or a format's version."""
    return kind_of(key) if key is None or isinstance(key, dict | list) else repr(key)[:60]
