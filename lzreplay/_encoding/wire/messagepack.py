"""The bytes of each leaf and container: MessagePack, always in its shortest spelling."""

import struct

NIL, FALSE, TRUE = b"\xc0", b"\xc2", b"\xc3"
NAN = b"\xcb\x7f\xf8\0\0\0\0\0\0"
KIND_EXTENSION, TREE_EXTENSION = 0, 1
MAX_DEPTH = 400
BYTES = [bytes([number]) for number in range(256)]
FIXED_EXTENSIONS = {1: b"\xd4", 2: b"\xd5", 4: b"\xd6", 8: b"\xd7", 16: b"\xd8"}
INTEGERS = range(-(1 << 63), 1 << 64)
SIGNED = (0xD0, 1), (0xD1, 2), (0xD2, 4), (0xD3, 8)


def _sized(size: int, *markers: tuple[int, int]) -> bytes:
    for marker, width in markers:
        if size < 1 << 8 * width:
            return BYTES[marker] + size.to_bytes(width)
    raise OverflowError("a length must be under 2**32")


def text_head(size: int) -> bytes:
    return BYTES[0xA0 | size] if size < 32 else _sized(size, (0xD9, 1), (0xDA, 2), (0xDB, 4))


def binary_head(size: int) -> bytes:
    return _sized(size, (0xC4, 1), (0xC5, 2), (0xC6, 4))


def array_head(count: int) -> bytes:
    return BYTES[0x90 | count] if count < 16 else _sized(count, (0xDC, 2), (0xDD, 4))


def map_head(count: int) -> bytes:
    return BYTES[0x80 | count] if count < 16 else _sized(count, (0xDE, 2), (0xDF, 4))


def extension_head(size: int, code: int) -> bytes:
    return (FIXED_EXTENSIONS.get(size) or b"\xc7" + BYTES[size]) + BYTES[code]


def text(value: str) -> bytes:
    body = value.encode("utf-8", "surrogatepass")
    return text_head(len(body)) + body


def binary(value: bytes) -> bytes:
    return binary_head(len(value)) + value


def kind(name: str) -> bytes:
    return extension_head(len(name), KIND_EXTENSION) + name.encode("ascii")


def real(value: float) -> bytes:
    return NAN if value != value else b"\xcb" + struct.pack(">d", value)


def integer(value: int) -> bytes:
    if -32 <= value < 128:
        return value.to_bytes(1, signed=True)
    if value > 0:
        return _sized(value, (0xCC, 1), (0xCD, 2), (0xCE, 4), (0xCF, 8))
    marker, width = next(pair for pair in SIGNED if value >= -(1 << 8 * pair[1] - 1))
    return BYTES[marker] + value.to_bytes(width, signed=True)


def leaf(encoded: bytes) -> bytes:
    return encoded


def array(members: list[bytes]) -> bytes:
    return array_head(len(members)) + b"".join(members)


def mapping(entries: list[tuple[bytes, bytes]]) -> bytes:
    return map_head(len(entries)) + b"".join([key + value for key, value in sorted(entries, key=_rank)])


TEXT_HEAD_BYTES = dict.fromkeys(range(0xA0, 0xC0), 1) | {0xD9: 2, 0xDA: 3, 0xDB: 5}


def _rank(entry: tuple[bytes, bytes]) -> tuple[bool, bytes, bytes]:
    """Text keys come first, by code point, which is the order that C encoders can produce."""
    key, value = entry
    head_bytes = TEXT_HEAD_BYTES.get(key[0], 0)
    return not head_bytes, key[head_bytes:], value
