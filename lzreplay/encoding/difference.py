"""Where two encoded values first differ, and what each holds there."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count, zip_longest
from operator import ne

from lzreplay.encoding.decoding import Node, decode, element_format
from lzreplay.encoding.forms import CONTENTS
from lzreplay.encoding.rendering import ELLIPSIS, SECRET, printable, show, show_element, type_name
from lzreplay.text import Shown

VALUE_CHARACTERS = 200
KEY_CHARACTERS = 80
LEAD_CHARACTERS = 40

# A step of the path, and the member that it leads to on each side.
Step = tuple[str, Node | None, Node | None]


@dataclass(frozen=True)
class Difference:
    """`path` is as in `[3].price`, and empty at the root. A side with no such member is None."""

    path: str
    expected: str | None
    actual: str | None


def first_difference(expected: bytes, actual: bytes) -> Difference | None:
    left: Node | None = decode(expected)
    right: Node | None = decode(actual)
    if expected == actual:
        return None
    path = ""
    while left and right:
        if element := _element_difference(left, right):
            return Difference(path + element.path, element.expected, element.actual)
        if not (step := next(_steps(left, right), None)):
            one, other = _contrast(left, right)
            return Difference(path, Shown(one, type_name(left)), Shown(other, type_name(right)))
        path, left, right = path + step[0], step[1], step[2]
    return Difference(
        path,
        *(Shown(show(side, VALUE_CHARACTERS), type_name(side)) if side else None for side in (left, right)),
    )


def _same(left: Node | None, right: Node | None) -> bool:
    return left is not None and right is not None and left.encoded == right.encoded


def _steps(left: Node, right: Node) -> Iterator[Step]:
    """The members that differ, provided that the two are containers of one sort."""
    kind, one, other = left.kind, left.content, right.content
    if kind != right.kind:
        return
    if kind == "list":
        for position, (a, b) in enumerate(zip_longest(one, other)):
            if not _same(a, b):
                yield f"[{position}]", a, b
    elif kind == "dict":
        yield from ((f"[{show(key, KEY_CHARACTERS)}]", a, b) for key, a, b in _by_key(one, other))
    elif kind == "tuple" or (kind == "deque" and _same(one[1], other[1])):
        yield from _steps(one[0], other[0])
    elif kind == "deque":
        yield ".maxlen", one[1], other[1]
    elif kind == "set" and any(show(side, VALUE_CHARACTERS).endswith(ELLIPSIS) for side in (left, right)):
        for key, a, b in _by_key(one[0].content, other[0].content):
            yield f"{{{show(key, KEY_CHARACTERS)}}}", None if a is None else key, None if b is None else key
    elif kind == "ordered_dict":
        entries = [list(zip(keys.content, values.content, strict=True)) for keys, values in (one, other)]
        yield from ((f"[{show(key, KEY_CHARACTERS)}]", a, b) for key, a, b in _by_key(*entries))
        yield from ((f".keys(){step}", a, b) for step, a, b in _steps(one[0], other[0]))
    elif kind in ("object", "record", "namedtuple") and _same(one[0], other[0]):
        yield from ((_attribute_step(name), a, b) for name, a, b in _by_key(one[1].content, other[1].content))
    elif kind == "custom" and _same(one[0], other[0]):
        yield "", one[1], other[1]
    elif kind == "enum" and _same(one[0], other[0]) and _same(one[1], other[1]):
        yield ".value", one[2], other[2]
    elif kind == "ndarray" and _same(one[0], other[0]) and _same(one[1], other[1]):
        yield from ((f".flat{step}", a, b) for step, a, b in _steps(one[2], other[2]))


def _attribute_step(name: Node) -> str:
    if name.kind != "str":
        return f"[{show(name, KEY_CHARACTERS)}]"
    return "" if name.content == CONTENTS else f".{printable(name.content)}"


def _by_key(*sides: list[tuple[Node, Node]]) -> Iterator[tuple[Node, Node | None, Node | None]]:
    # Distinct keys, such as two NaNs, can have one encoding.
    rows: dict[tuple[bytes, int], tuple[Node, list[Node | None]]] = {}
    for side, entries in enumerate(sides):
        repeats = Counter[bytes]()
        for key, value in entries:
            repeats[key.encoded] += 1
            rows.setdefault((key.encoded, repeats[key.encoded]), (key, [None, None]))[1][side] = value
    return ((key, a, b) for key, (a, b) in rows.values() if not _same(a, b))


def _element_difference(left: Node, right: Node) -> Difference | None:
    if left.kind != "ndarray" or right.kind != "ndarray":
        return None
    (dtype, shape, one), (other_dtype, other_shape, other) = left.content, right.content
    element = element_format(dtype.content)
    if not element or not _same(dtype, other_dtype) or not _same(shape, other_shape):
        return None
    position = _shared(one.content, other.content) // element.size
    expected, actual = (
        show_element(element.unpack_from(side.content, position * element.size)) for side in (one, other)
    )
    index: list[int] = []
    for size in reversed(shape.content):
        position, along = divmod(position, size.content)
        index.insert(0, along)
    return Difference(str(index) if index else "", expected, actual) if expected != actual else None


def _contrast(left: Node, right: Node) -> tuple[str, str]:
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
