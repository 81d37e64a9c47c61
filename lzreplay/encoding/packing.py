"""Shortcuts through C for plain data: None, bool, int, float, str, bytes, list and dict.

A strict pack accepts exactly those types and loses nothing, so equal packs prove equal values. It
is not canonical, because it keeps the order of keys and the bits of a NaN.
"""

import re
from collections.abc import Callable
from gc import get_referents
from typing import Any

import msgpack
import msgspec.msgpack

from lzreplay.encoding.definition import defined_bytes
from lzreplay.encoding.forms import Fields, Form, Items, Name, Pairs, Refusal
from lzreplay.encoding.leaves import LEAVES
from lzreplay.encoding.rules import CURRENT

NOT_PLAIN = (TypeError, ValueError, OverflowError, BufferError, RecursionError)
# Leaves room under the limit on nesting for the containers around a plain value.
PLAIN_DEPTH = 300
SHALLOW_DEPTH = 3

# Threads share this one packer, so its output serves only as evidence and is never hashed.
pack: Callable[[object], bytes] = msgpack.Packer(strict_types=True).pack
# These two are quicker but not strict, so they are for values whose types are known to be plain.
pack_known = msgspec.msgpack.Encoder().encode
_pack_sorted = msgspec.msgpack.Encoder(order="deterministic").encode
_FLOAT = 0xCB
_may_hold_nan = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]").search


def canonical_if_plain(value: object, packed: bytes) -> bytes | None:
    """The canonical bytes of a value that packs to `packed`, unless they need the definition."""
    if _FLOAT in packed and _may_hold_nan(packed):
        return None
    try:
        encoded = _pack_sorted(value)
    except NOT_PLAIN:
        return None
    size = len(packed)
    # The strict pack also lets msgpack's ExtType through, which comes out longer here.
    return None if len(encoded) != size or (size > PLAIN_DEPTH and _is_deep(value)) else encoded


def _is_deep(value: object) -> bool:
    level = [value]
    for depth in range(PLAIN_DEPTH):
        if not (level := get_referents(*level)):
            return False
        # A memoryview leads on to arbitrary objects. Most data ends before weeding them out would pay.
        if depth >= SHALLOW_DEPTH:
            level = [member for member in level if type(member) is dict or type(member) is list]
    return True


# No text or list of a user's begins with this in practice, so it sets forms apart from lists.
_FORM = b"\xc1form\xc1"
_PACKABLE = frozenset({type(None), bool, int, float, str, bytes, list, dict})


def _packable(value: Any) -> Any:
    while True:
        cls = type(value)
        if cls is Form or cls is Pairs:
            return [_FORM, *value]
        if cls is Fields:
            return dict(value)
        if cls is Items:
            return list(value)
        if cls is Name:
            return str(value)
        if (leaf := LEAVES[cls]) and (encoded := leaf(value)):
            return [_FORM, encoded]
        plan = CURRENT.plans[cls]
        if plan.simple_name and plan.layout:
            return [_FORM, "object", plan.simple_name, plan.layout.attributes(value)]
        value = CURRENT.describe(value)
        if type(value) in _PACKABLE:
            return value


# These call back into Python, so each serves one call at a time.
_idle_packers: list[Callable[[object], bytes]] = []


def witness(value: object) -> bytes:
    """Bytes that prove, by being equal before and after, that a value did not change.

    They hold in this process only, and unequal witnesses prove nothing.
    """
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = msgpack.Packer(strict_types=True, default=_packable).pack
    try:
        return packer(value)
    except (Refusal, *NOT_PLAIN):
        pass
    finally:
        _idle_packers.append(packer)
    return _FORM + defined_bytes(value)
