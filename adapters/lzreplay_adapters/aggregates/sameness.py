"""A quick proof that two values would encode alike, which spares encoding both sides of each snapshot."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

from lzreplay.encoding import attributes
from lzreplay.errors import ReplayEncodingError

# For exactly these types, == tells all. It does not for 0.0 and -0.0, or 1.0 and 1.00.
_EXACT = frozenset({str, int, bytes, UUID, date, timedelta})
_DEPTH = 24


def is_surely_same(one: Any, other: Any, depth: int = _DEPTH) -> bool:
    """False proves nothing."""
    cls = type(one)
    if one is other or cls is not type(other):
        return one is other
    if cls in _EXACT:
        return bool(one == other)
    if cls is Decimal or cls is float:
        return repr(one) == repr(other)
    if cls is datetime:
        zone, other_zone = one.tzinfo, other.tzinfo
        same_zone = zone is other_zone or (
            type(zone) is type(other_zone) is timezone and repr(one) == repr(other)
        )
        return same_zone and one.fold == other.fold and one == other
    if cls is set or cls is frozenset:
        return {str}.issuperset(map(type, [*one, *other])) and one == other
    if not depth:
        return False
    if cls is dict:
        return _are_same(one, other, depth) and _are_same(one.values(), other.values(), depth)
    if cls is list or cls is tuple:
        return _are_same(one, other, depth)
    if not hasattr(cls, "__dataclass_fields__") or cls.__base__ is not object:
        return False
    try:
        return is_surely_same(attributes(one), attributes(other), depth - 1)
    except ReplayEncodingError:
        return False


def _are_same(ones: Any, others: Any, depth: int) -> bool:
    if len(ones) != len(others):
        return False
    for one, other in zip(ones, others, strict=True):
        if type(one) is str:
            if type(other) is not str or one != other:
                return False
        elif one is not other and not is_surely_same(one, other, depth - 1):
            return False
    return True
