"""Digest a log as it streams past, into what a fingerprint keeps of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import msgpack
from blake3 import blake3

from lzreplay._encoding import Encoder, pack_if_plain
from lzreplay._fingerprint.event import INITIAL_SEQ, ReplayEvent
from lzreplay.errors import ReplayEncodingError, ReplaySourceError

BLOCK_EVENTS = 128
MARK_BYTES = 4
ORDER_BYTES = 8
_BLOCK_BYTES = 2**18
# Nothing warns that the next events are large.
_MOST_HELD = 8
# By the first byte of a MessagePack array.
_LONG_HEAD_BYTES = {0xDC: 3, 0xDD: 5}
_KEY_CONTEXT = b"lzreplay stream key\x00"


@dataclass(frozen=True, slots=True)
class LogSummary:
    """`seq_runs` packs (gap, length) pairs. `marks` holds short digests of the log's prefixes.

    The order of a payload's keys is no part of `digest`. `key_order` covers it, where it was asked for.
    """

    digest: bytes
    count: int
    seq_runs: bytes
    marks: bytes
    key_order: bytes = b""

    def seqs(self) -> Iterator[int]:
        numbers = msgpack.Unpacker(max_buffer_size=0, read_size=len(self.seq_runs) or 1)
        numbers.feed(self.seq_runs)
        end = 0
        for gap, length in zip(numbers, numbers, strict=False):
            yield from range(end + gap, end := end + gap + length)


def marked_count(mark_index: int) -> int:
    """How many events a mark covers: one more for each event of the first block, then a block more."""
    return mark_index + 1 if mark_index < BLOCK_EVENTS else (mark_index - BLOCK_EVENTS + 2) * BLOCK_EVENTS


class LogReading:
    """One pass over a log. Each event is digested before it is handed on, and none is kept.

    `key` comes from the first event. Marks and seqs are gathered only if `detailed`, and the order
    of the payloads' keys only if `key_order`.
    """

    def __init__(
        self,
        events: Iterable[ReplayEvent],
        encoder: Encoder,
        *,
        detailed: bool,
        key_order: bool = False,
        copy_to: bytearray | None = None,
    ) -> None:
        self._encoder, self._detailed, self._copy = encoder, detailed, copy_to
        self._source = iter(events)
        self._key_order = _KeyOrder() if key_order else None
        self._event_bytes = 1
        first = list(islice(self._source, 1))
        encoded = _encode(first, encoder)
        self.key = _stream_key(encoded)
        self._hasher = blake3(key=self.key)
        self._count = self._run_start = self._run_gap = 0
        self._last_seq = INITIAL_SEQ
        self._seq_runs, self._marks = bytearray(), bytearray()
        self._absorb(first, encoded)
        self._blocks = self._read_blocks()
        self.events: Iterator[ReplayEvent] = chain(first, chain.from_iterable(self._blocks))

    def finish(self) -> LogSummary:
        """Read whatever is left."""
        for _ in self._blocks:
            pass
        seq_runs = bytes(self._seq_runs) + self._open_run() if self._detailed else b""
        key_order = self._key_order.digest() if self._key_order else b""
        return LogSummary(self._hasher.digest(), self._count, seq_runs, bytes(self._marks), key_order)

    def _read_blocks(self) -> Iterator[list[ReplayEvent]]:
        while block := list(islice(self._source, self._block_events())):
            if self._detailed and self._count < BLOCK_EVENTS:
                for event in block:
                    self._absorb([event], _encode([event], self._encoder))
            else:
                self._absorb(block, _encode(block, self._encoder))
            yield block

    def _block_events(self) -> int:
        """As far as the next mark, unless the last events were so large that fewer should be held."""
        most = (
            _MOST_HELD if self._copy is None else BLOCK_EVENTS
        )  # A log that is copied is in memory already.
        return min(most, BLOCK_EVENTS - self._count % BLOCK_EVENTS, _BLOCK_BYTES // self._event_bytes + 1)

    def _absorb(self, block: list[ReplayEvent], encoded: bytes) -> None:
        last_seq = self._last_seq
        for event in block:
            if event.seq != (last_seq := last_seq + 1):
                self._last_seq, last_seq = last_seq - 1, event.seq
                self._skip_to(last_seq)
        self._last_seq = last_seq
        self._hasher.update(encoded)
        if self._copy is not None:
            self._copy += encoded
        if self._key_order:
            self._key_order.absorb(block)
        self._count += len(block)
        self._event_bytes = len(encoded) // (len(block) or 1) + 1
        if self._detailed and block and (self._count < BLOCK_EVENTS or self._count % BLOCK_EVENTS == 0):
            self._marks += self._hasher.digest(MARK_BYTES)

    def _skip_to(self, seq: int) -> None:
        if seq <= self._last_seq:
            raise ReplaySourceError(f"seqs must strictly increase, but {seq} follows {self._last_seq}")
        if self._detailed:
            self._seq_runs += self._open_run()
            self._run_start, self._run_gap = seq, seq - self._last_seq - 1

    def _open_run(self) -> bytes:
        length = self._last_seq + 1 - self._run_start
        return msgpack.packb(self._run_gap) + msgpack.packb(length) if length else b""


class _KeyOrder:
    """A digest of the payloads' plain parts, with the keys of each mapping in the order that it has."""

    def __init__(self) -> None:
        self._hasher = blake3()
        self._pack = msgpack.Packer(default=lambda _: None, unicode_errors="surrogatepass").pack

    def absorb(self, block: list[ReplayEvent]) -> None:
        payloads = [event.payload for event in block]
        self._hasher.update(_members(pack_if_plain(payloads) or self._pack(payloads)))

    def digest(self) -> bytes:
        return self._hasher.digest(ORDER_BYTES)


def key_order_of(packed_payloads: bytes) -> bytes:
    """The `key_order` of a whole log, from what `pack_if_plain` made of the list of its payloads."""
    return blake3(_members(packed_payloads)).digest(ORDER_BYTES)


def _members(packed_list: bytes) -> bytes:
    """The list without its head, so that the size of the blocks does not show."""
    return packed_list[_LONG_HEAD_BYTES.get(packed_list[0], 1) :]


class DigestedReading:
    """A pass over a log whose summary is known already."""

    def __init__(self, events: Iterable[ReplayEvent], encoder: Encoder, summary: LogSummary) -> None:
        rest = iter(events)
        self._first, self._encoder, self._summary = list(islice(rest, 1)), encoder, summary
        self.events: Iterator[ReplayEvent] = chain(self._first, rest)

    @cached_property
    def key(self) -> bytes:
        return _stream_key(_encode(self._first, self._encoder))

    def finish(self) -> LogSummary:
        return self._summary


def _stream_key(first_event: bytes) -> bytes:
    return blake3(_KEY_CONTEXT + first_event).digest()


def _encode(block: list[ReplayEvent], encoder: Encoder) -> bytes:
    try:
        return encoder.encode_records(block, ("seq", "name", "payload"))
    except ReplayEncodingError:
        for event in block:
            encode_payload(event, encoder)
        raise


def encode_payload(event: ReplayEvent, encoder: Encoder) -> bytes:
    try:
        return encoder.encode(event.payload)
    except ReplayEncodingError as error:
        error.label, error.seq = "payload", event.seq
        raise


class Selection:
    """Passes on the events whose seqs are wanted, and counts the others."""

    def __init__(self, events: Iterable[ReplayEvent], wanted: Iterable[int]) -> None:
        self._events, self._wanted = events, wanted
        self.left_out = 0
        self.first_left_out: int | None = None

    def __iter__(self) -> Iterator[ReplayEvent]:
        seqs = iter(self._wanted)
        wanted = next(seqs, None)
        for event in self._events:
            while wanted is not None and wanted < event.seq:
                wanted = next(seqs, None)
            if wanted == event.seq:
                yield event
            else:
                self.left_out += 1
                if self.first_left_out is None:
                    self.first_left_out = event.seq
