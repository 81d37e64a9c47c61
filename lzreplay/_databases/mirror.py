"""Our copy of a table, whose digest follows the rows that change, and what a reader of tables does."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from blake3 import blake3

from lzreplay._encoding import Encoder
from lzreplay._encoding.wire import messagepack as frames
from lzreplay._encoding.wire.terms import Pairs, StandIn, record
from lzreplay._fingerprint.delta import SortedBytes

Rows = Mapping[Hashable, Sequence[object]]
Entry = tuple[bytes, bytes]
# For each table, the addresses of the rows that may have changed. None among them stands for all.
Touched = dict[Hashable, set[Hashable]]


class Shape(NamedTuple):
    """A table. Its rows are read anew whenever any of this changes. `details` are the reader's own."""

    id: Hashable
    name: str
    columns: tuple[str, ...]
    key: tuple[str, ...]
    details: Any


class Reader:
    """Reads one database. A row has an address, such as its rowid, which is not part of the state."""

    def __init__(self) -> None:
        self._viewer: object = None
        self._uncommitted: list[tuple[int, Touched]] = []
        self._last_mark = 0

    def poll(self) -> tuple[Sequence[Shape], Touched]:
        """The tables, and what may have changed in them since the last call."""
        raise NotImplementedError

    def rows(self, shape: Shape, addresses: Iterable[Hashable] | None) -> Rows:
        raise NotImplementedError

    def rows_at_start(self, shape: Shape) -> Rows:
        """Those that imports and `--setup` made."""
        raise NotImplementedError

    def views(self) -> list[str]:
        """Their names, as of the last `poll`."""
        raise NotImplementedError

    def may_have(self, shape: Shape, count: int) -> bool:
        """False if the table has lost rows that `poll` could not tell of."""
        return True

    def release(self) -> None:
        """Let go of the subject's connection, which may be waiting to be collected."""
        vars(self).pop("_connection", None)

    def _with_rollbacks(self, touched: Touched, viewer: object, mark: int, *, is_settled: bool) -> int | None:
        """Add the rows that a rollback has put back, for which no trigger fires.

        Give the mark, if any, to leave in the open transaction. A rollback takes that back with the rows,
        so the `mark` that is found there says how much still stands.
        """
        stands = mark if viewer == self._viewer else 0
        while self._uncommitted and self._uncommitted[-1][0] > stands:
            for table, addresses in self._uncommitted.pop()[1].items():
                touched.setdefault(table, set()).update(addresses)
        self._viewer = viewer
        if is_settled:
            self._uncommitted.clear()
        if is_settled or not touched:
            return None
        self._last_mark = max(self._last_mark, mark) + 1
        self._uncommitted.append((self._last_mark, touched))
        return self._last_mark


class Mirror:
    """Its value maps each key to its row. Without a key it is a list of the rows, in an order of ours.

    `prune` takes what is ignored out of a mapping of key to row. A row that was there at the `start`
    is no work of the replay, and may hold the time of the set-up. It shows only once it changes or goes.
    """

    def __init__(self, shape: Shape, encoder: Encoder, prune: Callable[[Pairs], Any], start: Rows) -> None:
        self.shape, self._encode, self._prune = shape, encoder.encode, prune
        # A key that is ignored, such as a random id, cannot tell the rows apart either.
        sample = self._pruned("*", record("Row", **dict.fromkeys(shape.columns)))
        is_keyed = sample is None or len(sample) < 3 or set(shape.key) <= set(sample[2])
        self._key_at = [shape.columns.index(name) for name in shape.key] if is_keyed else []
        self._entries: dict[Hashable, tuple[bytes, bytes] | None] = {}
        self._sum = 0
        self.value = SortedBytes(frames.map_head if self._key_at else frames.array_head)
        self._absent: Counter[Entry] = Counter()
        self._marks: dict[Entry, Entry] = {}
        for values in start.values():
            if entry := self._entry(values):
                row = self._pruned("*", record("Row", **dict(zip(shape.columns, values, strict=True))))
                key = self._encode(record("Replaced", key=[values[at] for at in self._key_at] or row))
                self._marks[entry] = (b"\1" + key, key + self._encode(None)) if self._key_at else (b"", key)
                self._count(entry, -1)

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def digest(self) -> bytes:
        """The sum of the rows' hashes, which neither their order nor their history affects."""
        return bytes([bool(self._key_at)]) + (self._sum % 2**512).to_bytes(64)

    def update(self, rows: Rows, addresses: Iterable[Hashable] | None) -> None:
        """`rows` holds all that are at these addresses, or in the table if that is None."""
        for address in {*rows, *(self._entries if addresses is None else addresses)}:
            old, new = self._entries.pop(address, None), None
            if address in rows:
                new = self._entries[address] = self._entry(rows[address])
            if old and old != new:
                self._count(old, -1)
            if new and old != new:
                self._count(new, 1)

    def _count(self, entry: Entry, step: int) -> None:
        if entry in self._marks:
            before = self._absent[entry]
            self._absent[entry] -= step
            if max(before, before - step) > 0:
                entry, step = self._marks[entry], -step
        self._sum += step * _hash(entry[1])
        (self.value.add if step > 0 else self.value.remove)(entry)

    def _entry(self, values: Sequence[object]) -> tuple[bytes, bytes] | None:
        """The row's rank in a canonical mapping, where text comes first, and its bytes there."""
        parts = tuple(values[at] for at in self._key_at)
        key = parts[0] if len(parts) == 1 else parts or "*"
        row = self._pruned(key, record("Row", **dict(zip(self.shape.columns, values, strict=True))))
        if row is None:
            return None
        if not parts:
            return b"", self._encode(row)
        encoded = self._encode(key)
        rank = b"\0" + key.encode(errors="surrogatepass") if type(key) is str else b"\1" + encoded
        return rank, encoded + self._encode(row)

    def _pruned(self, key: object, row: Any) -> Any:
        rows = self._prune(Pairs([key], [row]))
        return next(iter((rows.shown if isinstance(rows, StandIn) else rows).values), None)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _hash(encoded: bytes) -> int:
    return int.from_bytes(blake3(encoded).digest(64))
