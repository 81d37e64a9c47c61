"""Store a cell's value as edits of its previous one, so that large state is not kept whole each time."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter

# Bytes to insert, or the (offset, length) of a stretch of the previous value.
Piece = bytes | tuple[int, int]

# A container's count comes first, and changes with every append.
_HEAD_BYTES = 16
_WORTH_COPYING_BYTES = 64
_WORTH_PUTTING_OFF_BYTES = 2**14
_CHUNK_ENTRIES = 256

# What an entry is sorted by, and its bytes.
Entry = tuple[bytes, bytes]


class SortedBytes:
    """A large container that knows its own edits, so that they cost nothing for the entries that stay.

    Its bytes are `head(count)`, and then each entry's in order.
    """

    def __init__(self, head: Callable[[int], bytes]) -> None:
        self._head, self._count = head, 0
        self._chunks: list[list[Entry]] = []
        self._sizes: list[int] = []
        # How many copies of each entry were gained since the edits were last taken, if they ever were.
        self._gains: Counter[Entry] | None = None
        self._taken_head_bytes = 0

    def __bytes__(self) -> bytes:
        return self._head(self._count) + b"".join(map(itemgetter(1), chain.from_iterable(self._chunks)))

    def add(self, entry: Entry) -> None:
        if not self._chunks:
            self._chunks, self._sizes, at = [[]], [0], 0
        else:
            at = self._chunk_of(entry)
        insort(chunk := self._chunks[at], entry)
        self._count_in(at, entry, 1)
        if len(chunk) > 2 * _CHUNK_ENTRIES:
            self._chunks[at : at + 1] = halves = [chunk[:_CHUNK_ENTRIES], chunk[_CHUNK_ENTRIES:]]
            self._sizes[at : at + 1] = map(_size, halves)

    def remove(self, entry: Entry) -> None:
        chunk = self._chunks[at := self._chunk_of(entry)]
        del chunk[bisect_left(chunk, entry)]
        self._count_in(at, entry, -1)
        if not chunk:
            del self._chunks[at], self._sizes[at]

    def take_edits(self) -> list[Piece]:
        """The delta from the value at the last call."""
        gains, self._gains, head = self._gains, Counter(), self._head(self._count)
        old_at, new_at, self._taken_head_bytes = self._taken_head_bytes, 0, len(head)
        if gains is None:
            return [bytes(self)]
        pieces: list[Piece] = [head]
        for entry, gain in sorted(gains.items()):
            same = self._offset_of(entry) - new_at
            if gain:
                pieces += [(old_at, same), entry[1] * gain]
                old_at += same + len(entry[1]) * max(-gain, 0)
                new_at += same + len(entry[1]) * max(gain, 0)
        pieces.append((old_at, sum(self._sizes) - new_at))
        return [piece for piece in pieces if (piece if isinstance(piece, bytes) else piece[1])]

    def _count_in(self, at: int, entry: Entry, gain: int) -> None:
        self._count += gain
        self._sizes[at] += gain * len(entry[1])
        if self._gains is not None:
            self._gains[entry] += gain

    def _chunk_of(self, entry: Entry) -> int:
        return min(bisect_left(self._chunks, entry, key=itemgetter(-1)), len(self._chunks) - 1)

    def _offset_of(self, entry: Entry) -> int:
        if not self._chunks:
            return 0
        chunk = self._chunks[at := self._chunk_of(entry)]
        return sum(self._sizes[: at + 1]) - _size(chunk[bisect_left(chunk, entry) :])


class EditedValues(Mapping[str, bytes]):
    """Values that follow their deltas. A large one is put together only when it is asked for."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._waiting: dict[str, tuple[int, list[list[Piece]]]] = {}

    def __getitem__(self, label: str) -> bytes:
        for pieces in self._waiting.pop(label, (0, ()))[1]:
            self._values[label] = apply_delta(self._values[label], pieces)
        return self._values[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def edit(self, label: str, pieces: list[Piece] | None) -> None:
        previous = self._values.pop(label, b"")
        size, deltas = self._waiting.pop(label, (len(previous), []))
        if pieces is None:
            return
        if not deltas and size < _WORTH_PUTTING_OFF_BYTES:
            self._values[label] = apply_delta(previous, pieces)
            return
        _refuse_overreach(size, pieces)
        deltas.append(pieces)
        size = sum(
            len(one if isinstance(one, bytes) else range(size)[one[0] : one[0] + one[1]]) for one in pieces
        )
        self._values[label], self._waiting[label] = previous, (size, deltas)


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
    _refuse_overreach(len(previous), pieces)
    return b"".join(
        piece if isinstance(piece, bytes) else previous[piece[0] : piece[0] + piece[1]] for piece in pieces
    )


def _refuse_overreach(size: int, pieces: list[Piece]) -> None:
    if sum(piece[1] for piece in pieces if not isinstance(piece, bytes)) > size:
        raise ValueError("a value copies more than the previous one holds")


def _size(entries: Sequence[Entry]) -> int:
    return sum(map(len, map(itemgetter(1), entries)))


def _common_prefix(left: bytes, right: bytes) -> int:
    differing_bits = (int.from_bytes(left) ^ int.from_bytes(right)).bit_length()
    return len(left) - (differing_bits + 7) // 8
