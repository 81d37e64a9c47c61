"""Values as JSON. What JSON lacks is an object with one key, a tag that starts with `$`."""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from lzreplay.errors import ReplayUsageError

MAX_PAYLOAD_DEPTH = 32

canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode

# A datetime is also a date, so it comes first.
_TEXT_FORMS: dict[str, tuple[Any, Callable[[Any], str], Callable[[str], object]]] = {
    "$bytes": (bytes | bytearray, lambda data: data.hex(), bytes.fromhex),
    "$int": (int, hex, lambda text: int(text, 16)),
    "$float": (float, float.__repr__, float),
    "$str": (
        str,
        lambda text: text.encode(errors="surrogatepass").hex(),
        lambda text: bytes.fromhex(text).decode(errors="surrogatepass"),
    ),
    "$decimal": (Decimal, str, Decimal),
    "$uuid": (UUID, str, UUID),
    "$datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "$date": (date, date.isoformat, date.fromisoformat),
    "$time": (time, time.isoformat, time.fromisoformat),
    "$timedelta": (
        timedelta,
        lambda span: str(span // timedelta(microseconds=1)),
        lambda text: timedelta(microseconds=int(text)),
    ),
}


def to_json(value: object, depth: int = 0) -> Any:
    """Sets and mappings are sorted, so that neither the hash seed nor insertion order shows."""
    # The simulator's own events are all like this, and are most of a trace.
    if type(value) is dict and depth < MAX_PAYLOAD_DEPTH and all(map(_is_plain_field, value.items())):
        return value.copy()
    if isinstance(value, Enum):
        return to_json(value.value, depth)
    if _is_plain(value):
        return value
    for tag, (kind, write, _) in _TEXT_FORMS.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    if depth >= MAX_PAYLOAD_DEPTH:
        raise ReplayUsageError(
            f"cannot record a value that is cyclic or over {MAX_PAYLOAD_DEPTH} levels deep"
        )
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        pairs = [(to_json(key, depth + 1), to_json(member, depth + 1)) for key, member in value.items()]
        if all(isinstance(key, str) and not key.startswith("$") for key, _ in pairs):
            return dict(pairs)
        return {"$map": sorted(map(list, pairs), key=canonical_json)}
    if isinstance(value, list | tuple | Set):
        members = [to_json(member, depth + 1) for member in value]
        if isinstance(value, Set):
            return {"$set": sorted(members, key=canonical_json)}
        return members if isinstance(value, list) else {"$tuple": members}
    raise ReplayUsageError(
        f"cannot record a value of type {type(value).__name__}. Record what matters of it, as numbers, text, "
        "bytes, times, UUIDs, enums, dataclasses or collections of those."
    )


def _is_plain_field(field: tuple[object, object]) -> bool:
    key, value = field
    return type(key) is str and key.isidentifier() and type(value) in (str, int) and _is_plain(value)


def _is_plain(value: object) -> bool:
    if isinstance(value, str):
        return value.isascii() or not any("\ud800" <= char <= "\udfff" for char in value)
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or (isinstance(value, int) and abs(value) < 2**63)


def from_json(value: Any, *, hashable: bool = False) -> Any:
    """Undo `to_json`. A dataclass comes back as a dict, or as a tuple of pairs if it must be hashable."""
    if isinstance(value, list):
        members = [from_json(member, hashable=hashable) for member in value]
        return tuple(members) if hashable else members
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") for key in value):
        fields = {key: from_json(member, hashable=hashable) for key, member in value.items()}
        return tuple(fields.items()) if hashable else fields
    [(tag, content)] = value.items()
    if tag in _TEXT_FORMS and isinstance(content, str):
        return _TEXT_FORMS[tag][2](content)
    if not isinstance(content, list) or tag not in ("$tuple", "$set", "$map"):
        raise ValueError(f"{tag!r} is not a known tag, or has the wrong content")
    if tag == "$map":
        pairs = [(from_json(key, hashable=True), from_json(item, hashable=hashable)) for key, item in content]
        return tuple(pairs) if hashable else dict(pairs)
    members = [from_json(member, hashable=hashable or tag == "$set") for member in content]
    return frozenset(members) if tag == "$set" else tuple(members)
