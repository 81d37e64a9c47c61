"""Name the forms that code may treat differently within one type: of a text, a number, a date or a list.

Each name comes from a short list, whatever the data, so a field has only a few dozen at most.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase, digits, printable
from typing import Any

# Each ASCII character stands for its class. Those that code splits on or escapes have classes of their own.
_CLASSES = dict.fromkeys(range(128), "\0") | {
    ord(character): members[0]
    for members in (
        *(f"~{printable}", ascii_lowercase, ascii_uppercase, digits),
        *(" ", "\n\r\t\v\f", "'", '"\\', "<>&", ",;", ".", "-", "+", "@", "/"),
    )
    for character in members
}
_MOST_PLACES = 4
_DATE = re.compile(r".{10}(?:(.)[0-9:]*([.,][0-9]*)?(Z|[+-][0-9:]*)?)?", re.DOTALL).match


def of_text(text: str) -> tuple[str, ...]:
    """Which letters it has, each other class of character, and whether it is padded or normalised."""
    forms = _of_classes(frozenset((stripped := text.strip()).translate(_CLASSES)))
    if text != stripped:
        forms += ("padded",)
    return forms if text.isascii() or unicodedata.is_normalized("NFKC", text) else (*forms, "not normalised")


@lru_cache(maxsize=1024)
def _of_classes(classes: frozenset[str]) -> tuple[str, ...]:
    others = {one if one.isascii() else _class_beyond_ascii(one) for one in classes.difference("aA0")}
    return (f"only {''.join(sorted(classes.intersection('aA0')))}", *(f"with {one}" for one in others))


def _class_beyond_ascii(character: str) -> str:
    reach = "Latin-1" if character <= "\xff" else "16 bits" if character <= "\uffff" else "more bits"
    return f"{unicodedata.category(character)[0]} in {reach}"


def of_number(number: float | Decimal) -> tuple[str, ...]:
    """Its sign, and its decimal places."""
    sign = "above zero" if number > 0 else "below zero" if number else "zero"
    exponent = (number if isinstance(number, Decimal) else Decimal(repr(number)).normalize()).as_tuple()[2]
    return sign, f"with {max(0, min(-int(exponent), _MOST_PLACES))} places"


def of_numeral(text: str, number: Decimal) -> tuple[str, ...]:
    forms = of_number(number)
    return (*forms, "with a leading zero") if text[0] == "0" and text[1:2].isdigit() else forms


def of_date(text: str) -> tuple[str, ...]:
    """Of a date in ISO format: what stands before its time, its precision and its offset."""
    parts = _DATE(text)
    assert parts
    return _of_date_parts(parts[1], min(len(parts[2] or ""), 10), parts[3] or "")


@lru_cache(maxsize=1024)
def _of_date_parts(separator: str | None, places: int, offset: str) -> tuple[str, ...]:
    hours, minutes = (part.strip("0") for part in (offset[1:3], offset[3:].replace(":", "")))
    zone = offset[:1] + ("minutes" if minutes else "hours" if hours else "")
    return f"date with {separator} and {places} places", f"date at {zone}"


def of_list(members: Collection[Any]) -> Iterator[str]:
    """Whether a member is repeated, and whether they are in order."""
    if len(members) > 1:
        try:
            distinct = len(set(members))
        except TypeError:
            distinct = len({repr(one) if isinstance(one, dict | list) else id(one) for one in members})
        yield "with a repeat" if distinct < len(members) else "with no repeat"
        if isinstance(members, list | tuple) and isinstance(members[0], str | int | float):
            with suppress(TypeError, ArithmeticError):
                yield "sorted" if sorted(members) == list(members) else "not sorted"
