"""Direct routes to the canonical bytes of the immutable values that state holds most often."""

from collections.abc import Callable
from datetime import UTC, datetime, timezone
from decimal import Decimal
from typing import Any

import msgspec.json

from lzreplay.encoding import frames, standard
from lzreplay.encoding.forms import Change
from lzreplay.encoding.registry import DEPENDENT_CACHES, ClassCache
from lzreplay.encoding.rules import CURRENT

# Gives None for a value that needs the general route.
Leaf = Callable[[Any], bytes | None]

_SHORT_TEXT_HEADS = [frames.text_head(size) for size in range(64)]
_DATETIME = frames.array_head(4) + frames.kind("datetime")
_DECIMAL = frames.array_head(2) + frames.kind("decimal")
_UUID = frames.array_head(2) + frames.kind("uuid") + frames.binary_head(16)
_UTC = frames.array([frames.kind("offset"), frames.integer(0), frames.NIL])
_quoted_iso = msgspec.json.Encoder().encode


def _datetime(value: datetime) -> bytes | None:
    if value.fold:
        return None
    # This is over ten times as quick as isoformat(), and differs only by writing UTC as Z.
    if value.tzinfo is UTC:
        text, zone = _quoted_iso(value)[1:-2] + b"+00:00", _UTC
    elif value.tzinfo is None:
        text, zone = _quoted_iso(value)[1:-1], frames.NIL
    else:
        return None
    return b"".join((_DATETIME, _SHORT_TEXT_HEADS[len(text)], text, zone, b"\0"))


def _decimal(value: Decimal) -> bytes | None:
    text = str(value)
    if len(text) >= len(_SHORT_TEXT_HEADS) or "e" in text:
        return None
    return _DECIMAL + _SHORT_TEXT_HEADS[len(text)] + text.encode()


def _uuid(value: Any) -> bytes:
    number: int = value.int
    return _UUID + number.to_bytes(16)


def _leaf_for(cls: type) -> Leaf | None:
    plan = CURRENT.plans[cls]
    # A registered encoder makes a plan ANYHOW.
    if plan.change is Change.ANYHOW:
        return None
    if cls is datetime and CURRENT.plans[timezone].change is Change.NEVER:
        return _datetime
    if cls is Decimal:
        return _decimal
    return _uuid if plan.describe is standard.RULES["uuid.UUID"].describe else None


LEAVES = ClassCache(_leaf_for)
DEPENDENT_CACHES.append(LEAVES)
