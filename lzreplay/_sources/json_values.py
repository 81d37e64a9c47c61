"""Decode JSON so that two different documents never give one value."""

import json
from collections.abc import Callable
from decimal import Context, Decimal, InvalidOperation
from typing import Any, Self

from lzreplay._base.json_documents import MAX_NESTING, nests_too_deeply, unique_keys
from lzreplay._sources.records import TOO_DEEP, BadRecord

_DIGITS_IN_ANY_FLOAT = 15


class LongNumber(float):
    """A number with more digits than a float holds, as the log digest and exports see it.

    The names of the class and of its attribute are part of that digest. Subjects get a plain float.
    """

    digits: Decimal

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.digits = Context(prec=len(text), Emin=-(10**8), Emax=10**8).normalize(Decimal(text))
        return number

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self),)

    def __repr__(self) -> str:
        return str(self.digits)


def _parse_decimal(text: str) -> Decimal:
    try:
        written = Decimal(text)
    except InvalidOperation:
        written = None
    if written is None or abs(written.adjusted()) >= 10**7:
        raise BadRecord("the exponent of a number is out of range")
    return written


def _parse_float(text: str) -> float:
    number = float(text)
    if (len(text) <= _DIGITS_IN_ANY_FLOAT and 1e-300 < abs(number) < 1e300) or repr(number) == text:
        return number
    written = _parse_decimal(text)
    # Some writers print a float with more digits than it needs.
    spellings = repr(number), f"{number:.{len(written.as_tuple().digits)}g}"
    return number if written in map(Decimal, spellings) else LongNumber(text)


# By the value of the `numbers` option.
DECODERS = {
    "float": json.JSONDecoder(object_pairs_hook=unique_keys, parse_float=_parse_float),
    "decimal": json.JSONDecoder(object_pairs_hook=unique_keys, parse_float=_parse_decimal),
}


def parse_text(text: Any, decoder: json.JSONDecoder) -> Any:
    """The value of JSON held as text or UTF-8. Raises `json.JSONDecodeError` if it is not JSON."""
    try:
        value = decoder.decode(text if type(text) is str else text.decode())
    except RecursionError:
        raise BadRecord(TOO_DEEP) from None
    if len(text) > MAX_NESTING and nests_too_deeply(value):
        raise BadRecord(TOO_DEEP)
    return value


def with_floats(value: Any) -> Any:
    """`value`, with a plain float for each long number."""
    return _with_numbers(value, float)


def with_decimals(value: Any) -> Any:
    """`value`, with a `Decimal` for each float, as msgpack and a column of floats give them."""
    return _with_numbers(value, lambda number: Decimal(repr(number)))


def _with_numbers(value: Any, convert: Callable[[float], object]) -> Any:
    if type(value) is dict:
        return {key: _with_numbers(member, convert) for key, member in value.items()}
    if type(value) is list:
        return [_with_numbers(member, convert) for member in value]
    return convert(value) if isinstance(value, float) else value
