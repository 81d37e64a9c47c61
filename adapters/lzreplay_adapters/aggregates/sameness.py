"""A quick proof that two values would encode alike, which spares encoding both sides of each snapshot."""

from collections.abc import Iterable, Iterator, Mapping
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
        return {str}.issuperset(map(type, [*one, *other])) and are_surely_same_cells(one, other, depth)
    if cls is list or cls is tuple:
        return len(one) == len(other) and _are_same(one, iter(other), depth)
    if not hasattr(cls, "__dataclass_fields__") or cls.__base__ is not object:
        return False
    try:
        return are_surely_same_cells(attributes(one), attributes(other), depth)
    except ReplayEncodingError:
        return False


def are_surely_same_cells(ones: Mapping[str, Any], others: Mapping[str, Any], depth: int = _DEPTH) -> bool:
    return ones.keys() == others.keys() and _are_same(ones.values(), map(others.__getitem__, ones), depth)


def _are_same(ones: Iterable[Any], others: Iterator[Any], depth: int) -> bool:
    for one in ones:
        other = next(others)
        if one is other:
            continue
        if (cls := type(one)) in _EXACT:
            if cls is not type(other) or one != other:
                return False
        elif not is_surely_same(one, other, depth - 1):
            return False
    return True
