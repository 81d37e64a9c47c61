"""Store a cell's value as edits of its previous one, so that large state is not kept whole each time."""

# Bytes to insert, or the (offset, length) of a stretch of the previous value.
Piece = bytes | tuple[int, int]

# A container's count comes first, and changes with every append.
_HEAD_BYTES = 16
_WORTH_COPYING_BYTES = 64


def make_delta(previous: bytes, value: bytes) -> list[Piece]:
    overlap = min(len(previous), len(value)) - _HEAD_BYTES
    if overlap < _WORTH_COPYING_BYTES:
        return [value]
    body = slice(_HEAD_BYTES, _HEAD_BYTES + overlap)
    prefix = _common_prefix(previous[body], value[body])
    room = overlap - prefix
    suffix = _common_prefix(previous[: -room - 1 : -1], value[: -room - 1 : -1])
    middle = value[_HEAD_BYTES + prefix : len(value) - suffix]
    return [value[:_HEAD_BYTES], (_HEAD_BYTES, prefix), middle, (len(previous) - suffix, suffix)]


def apply_delta(previous: bytes, pieces: list[Piece]) -> bytes:
    if sum(piece[1] for piece in pieces if not isinstance(piece, bytes)) > len(previous):
        raise ValueError("a value copies more than the previous one holds")
    return b"".join(
        piece if isinstance(piece, bytes) else previous[piece[0] : piece[0] + piece[1]] for piece in pieces
    )


def _common_prefix(left: bytes, right: bytes) -> int:
    differing_bits = (int.from_bytes(left) ^ int.from_bytes(right)).bit_length()
    return len(left) - (differing_bits + 7) // 8
