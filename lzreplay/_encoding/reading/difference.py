"""Where two encoded values differ, and what each holds there."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count, product, zip_longest
from operator import ne
from typing import NamedTuple

from lzreplay._base.text import Shown
from lzreplay._encoding.reading.alignment import aligned
from lzreplay._encoding.reading.decoding import Decoded, as_object, decode, element_format, leaf
from lzreplay._encoding.reading.rendering import ELLIPSIS, SECRET, printable, show, table_step, type_name
from lzreplay._encoding.wire.terms import CONTENTS

VALUE_CHARACTERS = 200
KEY_CHARACTERS = 80
LEAD_CHARACTERS = 40
ORDER_STEP = ".keys()"


@dataclass(frozen=True)
class Difference:
    """`path` is as in `[3].price`, and empty at the root. A side with no such member is None."""

    path: str
    expected: str | None
    actual: str | None


class Place(NamedTuple):
    """The steps to a member, as in `("[3]", ".price")`, and what each side holds there."""

    steps: tuple[str, ...]
    expected: Decoded | None
    actual: Decoded | None

    def shown(self) -> Difference:
        left, right = self.expected, self.actual
        if left and right:
            one, other = _contrast(left, right)
            return Difference(
                "".join(self.steps), Shown(one, type_name(left)), Shown(other, type_name(right))
            )
        sides = (
            Shown(show(side, VALUE_CHARACTERS), type_name(side)) if side else None for side in (left, right)
        )
        return Difference("".join(self.steps), *sides)


def first_difference(expected: bytes, actual: bytes) -> Difference | None:
    sides = decode(expected), decode(actual)
    if (in_step := aligned(expected, actual)) != (expected, actual) and in_step[0] != in_step[1]:
        sides = decode(in_step[0]), decode(in_step[1])
    place = next(differing_places(*sides), None)
    return place.shown() if place else None


def differing_places(expected: Decoded, actual: Decoded) -> Iterator[Place]:
    """Every innermost place where two values differ, in order. Outside these places, the two are equal."""
    root = [] if _same(expected, actual) else [Place((), expected, actual)]
    open_places: list[tuple[tuple[str, ...], Iterator[Place]]] = [((), iter(root))]
    while open_places:
        lead, places = open_places[-1]
        if not (place := next(places, None)):
            open_places.pop()
            continue
        inner = _inside(place.expected, place.actual) if place.expected and place.actual else iter(())
        if first := next(inner, None):
            open_places.append((lead + place.steps, chain([first], inner)))
        else:
            yield Place(lead + place.steps, place.expected, place.actual)


def key_step(key: Decoded) -> str:
    return f"[{show(key, KEY_CHARACTERS)}]"


def attribute_step(name: Decoded) -> str:
    if name.kind != "str":
        return key_step(name)
    return "" if name.content == CONTENTS else f".{printable(name.content)}"


def _same(left: Decoded | None, right: Decoded | None) -> bool:
    return left is not None and right is not None and left.encoded == right.encoded


def _inside(left: Decoded, right: Decoded) -> Iterator[Place]:
    """The members that differ. If the two differ in more than their members, there are none."""
    if "graph" in (left.kind, right.kind):
        yield from _graphs(left, right)
        return
    left, right = as_object(left), as_object(right)
    kind, one, other = left.kind, left.content, right.content
    if kind != right.kind:
        return
    if kind == "list":
        yield from _items(one, other)
    elif kind in ("dict", "ordered_dict"):
        for key, a, b in _by_key(_entries(left), _entries(right)):
            yield Place((key_step(key),), a, b)
        if kind == "ordered_dict":
            yield from _items(*_in_both(one[0], other[0]), ORDER_STEP)
    elif kind in ("tuple", "deque"):
        if kind == "deque" and not _same(one[1], other[1]):
            yield Place((".maxlen",), one[1], other[1])
        yield from _items(one[0].content, other[0].content)
    elif kind == "set" and any(show(side, VALUE_CHARACTERS).endswith(ELLIPSIS) for side in (left, right)):
        for key, a, b in _by_key(one[0].content, other[0].content):
            yield Place((f"{{{show(key, KEY_CHARACTERS)}}}",), a and key, b and key)
    elif kind in ("object", "record", "namedtuple") and _same(one[0], other[0]):
        if kind != "namedtuple" or not any(_items(*_in_both(one[2], other[2]))):
            for name, a, b in _by_key(one[1].content, other[1].content):
                step = attribute_step(name)
                yield Place((step,) if step else (), a, b)
    elif kind == "custom" and _same(one[0], other[0]):
        yield Place((), one[1], other[1])
    elif kind == "enum" and _same(one[0], other[0]) and _same(one[1], other[1]):
        yield Place((".value",), one[2], other[2])
    elif kind == "ndarray" and _same(one[0], other[0]) and _same(one[1], other[1]):
        yield from _elements(one[0].content, one[1].content, one[2], other[2])


def _graphs(*sides: Decoded) -> Iterator[Place]:
    roots = [side.content[0] if side.kind == "graph" else side for side in sides]
    if not _same(*roots):
        yield Place((), *roots)
    tables: Iterator[list[Decoded]] = (
        side.content[1].content if side.kind == "graph" else [] for side in sides
    )
    for position, (a, b) in enumerate(zip_longest(*tables)):
        if not _same(a, b):
            yield Place((table_step(position),), a, b)


def _items(left: list[Decoded], right: list[Decoded], *lead: str) -> Iterator[Place]:
    for position, (a, b) in enumerate(zip_longest(left, right)):
        if not _same(a, b):
            yield Place((*lead, f"[{position}]"), a, b)


def _entries(mapping: Decoded) -> list[tuple[Decoded, Decoded]]:
    if mapping.kind == "dict":
        return list(mapping.content)
    return list(zip(*(part.content for part in mapping.content), strict=True))


def _in_both(left: Decoded, right: Decoded) -> tuple[list[Decoded], list[Decoded]]:
    """The names that two lists share, in the order of each."""
    shared = {name.encoded for name in left.content} & {name.encoded for name in right.content}
    one, other = ([name for name in side.content if name.encoded in shared] for side in (left, right))
    return one, other


def _by_key(
    *sides: list[tuple[Decoded, Decoded]],
) -> Iterator[tuple[Decoded, Decoded | None, Decoded | None]]:
    # Distinct keys, such as two NaNs, can have one encoding.
    rows: dict[tuple[bytes, int], tuple[Decoded, list[Decoded | None]]] = {}
    for side, entries in enumerate(sides):
        repeats = Counter[bytes]()
        for key, value in entries:
            repeats[key.encoded] += 1
            rows.setdefault((key.encoded, repeats[key.encoded]), (key, [None, None]))[1][side] = value
    return ((key, a, b) for key, (a, b) in rows.values() if not _same(a, b))


def _elements(dtype: str, shape: list[Decoded], left: Decoded, right: Decoded) -> Iterator[Place]:
    if not (element := element_format(dtype)):
        yield from _items(left.content, right.content, ".flat")
        return
    indexes = product(*(range(size.content) for size in shape))
    for start, index in zip(count(0, element.size), indexes):
        one, other = (side.content[start : start + element.size] for side in (left, right))
        if one != other:
            sides = (_number(element.unpack(side)) for side in (one, other))
            yield Place((str(list(index)),) if index else (), next(sides), next(sides))


def _number(parts: tuple[object, ...]) -> Decoded:
    if len(parts) == 1:
        return leaf(parts[0])
    numbers = list(map(leaf, parts))
    return Decoded("complex", numbers, b"".join(number.encoded for number in numbers))


def _contrast(left: Decoded, right: Decoded) -> tuple[str, str]:
    """Two texts that a reader can tell apart."""
    one, other = show(left, VALUE_CHARACTERS), show(right, VALUE_CHARACTERS)
    if _shared(one, other) > VALUE_CHARACTERS - LEAD_CHARACTERS:
        one, other = show(left, sys.maxsize), show(right, sys.maxsize)
    if one == other == SECRET:
        return one, "<another secret>"
    if one != other and unicodedata.normalize("NFKC", one) == unicodedata.normalize("NFKC", other):
        one, other = (text.encode("ascii", "backslashreplace").decode() for text in (one, other))
    if max(len(one), len(other)) > VALUE_CHARACTERS:
        start = max(_shared(one, other) - LEAD_CHARACTERS, 0)
        one, other = _window(one, start), _window(other, start)
    return one, other if other != one else f"{other} (of another type, or differing in a hidden part)"


def _window(text: str, start: int) -> str:
    end = start + VALUE_CHARACTERS - 2 * len(ELLIPSIS)
    return ELLIPSIS * (start > 0) + text[start:end] + ELLIPSIS * (end < len(text))


def _shared(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the common prefix."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))
