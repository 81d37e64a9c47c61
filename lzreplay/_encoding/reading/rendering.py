"""Show canonical bytes much as Python would show the value."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from lzreplay._base.text import Shown
from lzreplay._encoding.reading.decoding import Decoded, abridged, as_object, decode, element_format
from lzreplay._encoding.wire.terms import CONTENTS

ELLIPSIS = "..."
SECRET = "<secret>"
DECIMAL_INT_BYTES = 4096
CALLS = {
    "complex": "complex",
    "date": "date",
    "decimal": "Decimal",
    "fraction": "Fraction",
    "ip_address": "ip_address",
    "ip_interface": "ip_interface",
    "ip_network": "ip_network",
    "path": "Path",
    "windows_path": "PureWindowsPath",
    "zone": "ZoneInfo",
}

# Text, or a node that is still to be shown.
Piece = str | Decoded


def render(encoded: bytes, limit: int = 200) -> str:
    """At most `limit` characters. Attributes and keys are in the encoding's order, which is sorted."""
    # Each member takes three characters at least, with its comma.
    node = decode(abridged(encoded, limit // 3 + 1))
    return Shown(show(node, limit), type_name(node))


def type_name(node: Decoded) -> str:
    if node.kind in ("object", "record", "namedtuple", "custom", "enum"):
        return printable(node.content[0].content)
    return {"none": "None", "int64": "int", "decimal": "Decimal", "uuid": "UUID"}.get(node.kind, node.kind)


def show(node: Decoded, limit: int) -> str:
    shown: list[str] = []
    length, open_nodes = 0, [_pieces(node)]
    while open_nodes and length <= limit:
        piece = next(open_nodes[-1], None)
        if piece is None:
            open_nodes.pop()
        elif isinstance(piece, Decoded):
            open_nodes.append(_pieces(piece))
        else:
            shown.append(piece)
            length += len(piece)
    text = "".join(shown)
    return text if length <= limit else (text[: max(limit - len(ELLIPSIS), 0)] + ELLIPSIS)[:limit]


def printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def show_element(numbers: tuple[Any, ...]) -> str:
    return repr(complex(*numbers) if len(numbers) == 2 else numbers[0])


def _joined(opening: str, members: Iterable[Iterable[Piece]], closing: str) -> Iterator[Piece]:
    yield opening
    for position, member in enumerate(members):
        if position:
            yield ", "
        yield from member
    yield closing


def _call(name: str, arguments: Iterable[Iterable[Piece]]) -> Iterator[Piece]:
    return _joined(f"{printable(name)}(", arguments, ")")


def _entries(pairs: Iterable[tuple[Decoded, Decoded]]) -> Iterator[Piece]:
    return _joined("{", ((key, ": ", value) for key, value in pairs), "}")


def _pieces(node: Decoded) -> Iterator[Piece]:
    node = as_object(node)
    kind, parts = node.kind, node.content
    if not isinstance(parts, list):
        return iter([repr(parts)])
    if kind in CALLS:
        return _call(CALLS[kind], zip(parts))
    match kind:
        case "list":
            return _joined("[", zip(parts), "]")
        case "dict":
            return _entries(parts)
        case "tuple":
            return _joined("(", zip(parts[0].content), ",)" if len(parts[0].content) == 1 else ")")
        case "set":
            members = [(member,) for member, _ in parts[0].content]
            return _joined("{", members, "}") if members else iter(["set()"])
        case "deque":
            return _call("deque", [parts[:1], *_unless(parts[1], None, "maxlen")])
        case "ordered_dict":
            return _call("OrderedDict", [_entries(zip(parts[0].content, parts[1].content, strict=True))])
        case "object" | "record" | "namedtuple":
            return _call(parts[0].content, _attributes(*parts[1:]))
        case "graph":
            return iter(parts[:1])
        case "link":
            return _link(parts[0].content, parts[1].content)
        case "custom":
            return _call(parts[0].content, [parts[1:]])
        case "datetime" | "time":
            in_the_text = parts[1].kind == "offset" and parts[1].content[1].kind == "none"
            zone = [] if in_the_text else _unless(parts[1], None, "tzinfo")
            return _call(kind, [parts[:1], *zone, *_unless(parts[2], 0, "fold")])
        case "offset":
            return _call("timezone", [[_timedelta(parts[0])], *_unless(parts[1], None, "name")])
        case "ndarray" | "numpy_scalar":
            return _array(kind, *parts)
        case "enum" if not parts[1].content:
            return _call(parts[0].content, [parts[2:]])
    return iter([_word(kind, parts)])


def _word(kind: str, parts: list[Decoded]) -> str:
    first = parts[0].content
    match kind:
        case "enum":
            return printable(f"{first}.{parts[1].content}")
        case "int":
            number = int.from_bytes(first, signed=True)
            # str() refuses an int of over 4,300 digits.
            return str(Decimal(number)) if len(first) <= DECIMAL_INT_BYTES else hex(number)
        case "uuid":
            digits = first.hex()
            return f"UUID('{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}')"
        case "timedelta":
            return _timedelta(parts[0])
        case "secret":
            return SECRET
        case "constant":
            return printable(first)
    return f"<{kind} {printable(first)}>"


def table_step(position: object) -> str:
    return f"{{object {position}}}"


def _link(name: str, steps: list[Decoded]) -> Iterator[Piece]:
    yield f"<the {printable(name)} at {'' if steps else 'the top'}"
    for step in steps:
        if step.kind == "str":
            yield "" if step.content == CONTENTS else f".{printable(step.content)}"
        else:
            yield table_step(step.content) if step.kind == "int64" else step
    yield ">"


def _unless(part: Decoded, usual: object, keyword: str) -> list[tuple[Piece, ...]]:
    return [] if part.content == usual else [(f"{keyword}=", part)]


def _timedelta(part: Decoded) -> str:
    if part.kind != "int64":
        return f"timedelta(microseconds={_word('int', part.content) if part.kind == 'int' else '?'})"
    seconds, microseconds = divmod(part.content, 10**6)
    amounts = zip(("days", "seconds", "microseconds"), (*divmod(seconds, 86_400), microseconds), strict=True)
    return f"timedelta({', '.join(f'{unit}={amount}' for unit, amount in amounts if amount) or 0})"


def _attributes(state: Decoded, order: Decoded | None = None) -> Iterator[Iterable[Piece]]:
    ranks = {name.encoded: rank for rank, name in enumerate(order.content)} if order else {}
    for name, value in sorted(state.content, key=lambda pair: ranks.get(pair[0].encoded, len(ranks))):
        if name.content != CONTENTS:
            yield printable(name.content) if name.kind == "str" else name, "=", value
        elif value.kind == "record" and value.content[0].content == "exception":
            yield from _exception(value.content[1])
        else:
            yield [value]


def _exception(state: Decoded) -> Iterator[Iterable[Piece]]:
    others = []
    for name, value in state.content:
        if name.content == "args" and value.kind == "list":
            yield from zip(value.content)
        elif name.kind == "str":
            others.append((printable(name.content), "=", value))
    yield from others


def _array(kind: str, dtype: Decoded, shape: Decoded, elements: Decoded) -> Iterator[Piece]:
    shown: Iterable[Piece] = [elements]
    if element := element_format(dtype.content):
        numbers = zip(map(show_element, element.iter_unpack(elements.content)))
        shown = _joined("[", numbers, "]") if kind == "ndarray" else _joined("", numbers, "")
    if kind == "numpy_scalar":
        return _call("numpy.scalar", [shown, ("dtype=", dtype)])
    return _call("array", [("shape=", shape), ("dtype=", dtype), shown])
