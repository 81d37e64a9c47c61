"""Read canonical bytes back as a tree of nodes. No class is imported and no user code runs."""

import io
import re
import struct
import sys
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any

import msgpack

from lzreplay._encoding.wire import messagepack as frames
from lzreplay.errors import ReplayFormatError

# The kinds of each form's parts. None stands for any value.
PARTS: dict[str, tuple[str | None, ...]] = {
    "class": ("str",),
    "complex": ("float", "float"),
    "constant": ("str",),
    "custom": ("str", None),
    "date": ("str",),
    "datetime": ("str", None, "int64"),
    "decimal": ("str",),
    "deque": ("list", None),
    "enum": ("str", "str", None),
    "fraction": (None, None),
    "function": ("str",),
    "graph": (None, "list"),
    "int": ("bytes",),
    "ip_address": ("str",),
    "ip_interface": ("str",),
    "ip_network": ("str",),
    "link": ("str", "list"),
    "namedtuple": ("str", "dict", "list"),
    "ndarray": ("str", "list", None),
    "numpy_scalar": ("str", "list", None),
    "object": ("str", "dict"),
    "offset": ("int64", None),
    "ordered_dict": ("list", "list"),
    "path": ("str",),
    "record": ("str", "dict"),
    "secret": ("bytes",),
    "sentinel": ("str",),
    "set": ("dict",),
    "time": ("str", None, "int64"),
    "timedelta": (None,),
    "tuple": ("list",),
    "uuid": ("bytes",),
    "windows_path": ("str",),
    "zone": ("str",),
}
ELEMENT_FORMATS = {
    "b1": "?",
    "i1": "b",
    "i2": "h",
    "i4": "i",
    "i8": "q",
    "u1": "B",
    "u2": "H",
    "u4": "I",
    "u8": "Q",
    "f2": "e",
    "f4": "f",
    "f8": "d",
    "c8": "ff",
    "c16": "dd",
    "m8": "q",
    "M8": "q",
}
_WORTH_ABRIDGING_BYTES = 1024
_MAP_MARKERS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_ARRAY_MARKERS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_KINDS = {frames.kind(kind): kind for kind in PARTS}
_FORM = re.compile(b"[\x91-\x9f](?:%b)" % b"|".join(map(re.escape, _KINDS)))

_CLASS_AND_STATE = b"\x92%b\x92\x92%b" % (frames.kind("tuple"), frames.kind("class"))


@dataclass(frozen=True, slots=True)
class Decoded:
    """`content` is a leaf's value, the nodes of a list or form, or the pairs of nodes of a dict."""

    kind: str
    content: Any
    encoded: bytes


def decode(encoded: bytes) -> Decoded:
    try:
        unpacked = msgpack.unpackb(
            encoded, object_pairs_hook=tuple, strict_map_key=False, unicode_errors="surrogatepass"
        )
        node = _node(unpacked, 0)
    except (ValueError, TypeError, OverflowError, RecursionError, msgpack.UnpackException) as error:
        raise _damaged(error) from None
    if node.encoded != encoded:
        raise ReplayFormatError("a stored value is damaged: it is not in canonical form")
    return node


def _damaged(error: Exception) -> ReplayFormatError:
    return ReplayFormatError(f"a stored value is damaged: {str(error) or type(error).__name__}")


def lazily(encoded: bytes) -> Decoded:
    """Like `decode`, but a container's members are read only when they are asked for."""
    if encoded[0] not in _MAP_MARKERS and encoded[0] not in _ARRAY_MARKERS:
        return _decode_leaf(encoded) if len(encoded) < _WORTH_ABRIDGING_BYTES else decode(encoded)
    node, form = _Unread.__new__(_Unread), _FORM.match(encoded)
    kind = _KINDS[form[0][1:]] if form else "dict" if encoded[0] in _MAP_MARKERS else "list"
    object.__setattr__(node, "kind", kind)
    object.__setattr__(node, "encoded", encoded)
    return node


class _Unread(Decoded):
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        """Called for `content`, until that is set."""
        if name != "content":
            raise AttributeError(name)
        members = [lazily(member) for member in split(self.encoded)[self.kind in PARTS :]]
        try:
            if self.kind in PARTS:
                _check_form(self.kind, members)
        except ValueError as error:
            raise _damaged(error) from None
        content = list(zip(members[::2], members[1::2], strict=True)) if self.kind == "dict" else members
        object.__setattr__(self, "content", content)
        return content


_decode_leaf = lru_cache(maxsize=2**14)(decode)


def split(container: bytes, most: int = sys.maxsize) -> list[bytes]:
    """The first members of a list, or the first keys and values of a dict in turn."""
    cursor = msgpack.Unpacker(io.BytesIO(container), max_buffer_size=0, read_size=min(len(container), 2**14))
    is_map = container[0] in _MAP_MARKERS
    try:
        count = min(cursor.read_map_header() if is_map else cursor.read_array_header(), most)
        ends, skip, tell = [cursor.tell()], cursor.skip, cursor.tell
        for _ in range(2 * count if is_map else count):
            skip()
            ends.append(tell())
    except (ValueError, msgpack.UnpackException) as error:
        raise _damaged(error) from None
    return [container[start:end] for start, end in pairwise(ends)]


def abridged(encoded: bytes, most_members: int, depth: int = 0) -> bytes:
    """The value with each large container cut short, so that showing its start does not read it all."""
    if len(encoded) < _WORTH_ABRIDGING_BYTES or depth >= frames.MAX_DEPTH:
        return encoded
    is_map = encoded[0] in _MAP_MARKERS
    if not is_map and encoded[0] not in _ARRAY_MARKERS:
        return encoded
    members = split(encoded, max(most_members, 4))
    # An array's elements must fit its shape, and a named tuple's fields are shown in another order.
    if members[:1] in ([frames.kind("ndarray")], [frames.kind("namedtuple")]):
        return encoded
    step = 2 if is_map else 1
    for index in range(step - 1, len(members), step):
        members[index] = abridged(members[index], most_members, depth + 1)
    return (frames.map_head if is_map else frames.array_head)(len(members) // step) + b"".join(members)


def _node(value: Any, depth: int) -> Decoded:
    cls = type(value)
    if cls is not list and cls is not tuple:
        return leaf(value)
    if depth >= frames.MAX_DEPTH:
        raise ValueError("it is nested too deep")
    if cls is tuple:
        pairs = []
        for key, member in value:
            pairs.append((_node(key, depth + 1), _node(member, depth + 1)))
        return Decoded(
            "dict", pairs, frames.mapping([(key.encoded, member.encoded) for key, member in pairs])
        )
    is_form = bool(value) and type(value[0]) is msgpack.ExtType
    nodes = []
    for member in value[is_form:]:
        nodes.append(_node(member, depth + 1))
    members = [node.encoded for node in nodes]
    if not is_form:
        return Decoded("list", nodes, frames.array(members))
    kind = value[0].data.decode("ascii")
    _check_form(kind, nodes)
    return Decoded(kind, nodes, frames.array([frames.kind(kind), *members]))


def leaf(value: object) -> Decoded:
    match value:
        case None:
            return Decoded("none", None, frames.NIL)
        case bool():
            return Decoded("bool", value, frames.TRUE if value else frames.FALSE)
        case int():
            return Decoded("int64", value, frames.integer(value))
        case float():
            return Decoded("float", value, frames.real(value))
        case str():
            return Decoded("str", value, frames.text(value))
        case bytes():
            return Decoded("bytes", value, frames.binary(value))
    raise ValueError("it holds a MessagePack extension that is out of place")


def _check_form(kind: str, parts: list[Decoded]) -> None:
    if kind not in PARTS:
        raise ValueError(f"{kind!r} is not a kind of value that this release knows")
    wanted = PARTS[kind]
    fits = len(parts) == len(wanted) and all(
        one in (None, part.kind) for one, part in zip(wanted, parts, strict=True)
    )
    if fits and kind == "uuid":
        fits = len(parts[0].content) == 16
    elif fits and kind == "ordered_dict":
        fits = len(parts[0].content) == len(parts[1].content)
    elif fits and kind in ("ndarray", "numpy_scalar"):
        fits = _array_fits(*parts)
    if not fits:
        raise ValueError(f"a value of the kind {kind!r} has the wrong parts")


def as_object(node: Decoded) -> Decoded:
    """A pair of a class and a dict reads as an object. An adapter writes one so to leave a part of it out."""
    if node.kind != "tuple" or not node.encoded.startswith(_CLASS_AND_STATE):
        return node
    cls, state = node.content[0].content
    return Decoded("object", [cls.content[0], state], node.encoded) if state.kind == "dict" else node


def element_format(dtype: str) -> struct.Struct | None:
    """How one element of a numpy array is stored, if the elements are stored as bytes."""
    letters = ELEMENT_FORMATS.get(re.sub(r"\[.*", "", dtype))
    return struct.Struct(f"<{letters}") if letters else None


def _array_fits(dtype: Decoded, shape: Decoded, elements: Decoded) -> bool:
    if any(size.kind != "int64" or size.content < 0 for size in shape.content):
        return False
    count = prod(size.content for size in shape.content)
    if element := element_format(dtype.content):
        return elements.kind == "bytes" and len(elements.content) == count * element.size
    return elements.kind == "list" and (dtype.content == "struct" or len(elements.content) == count)
