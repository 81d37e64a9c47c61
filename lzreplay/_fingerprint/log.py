"""A log held in memory."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, overload

import msgpack

from lzreplay._encoding import Encoder, canonical_bytes, pack_if_plain
from lzreplay._fingerprint.event import ReplayEvent
from lzreplay._fingerprint.summary import LogReading, LogSummary, key_order_of
from lzreplay.errors import ReplayEncodingError, ReplaySourceError

__all__ = ["ReplayEvent", "ReplayLog"]


class ReplayLog(Sequence[ReplayEvent]):
    """Events in order of seq. `digest` always describes the payloads as they are now."""

    def __init__(self, events: Iterable[ReplayEvent] = ()) -> None:
        self.events = tuple(events)
        for position, event in enumerate(self.events):
            if not isinstance(event, ReplayEvent):
                raise ReplaySourceError(
                    f"entry {position} of the log is a {type(event).__name__}, not a ReplayEvent. "
                    "For (name, payload) pairs, use ReplayLog.from_records."
                )
        self._payloads = [event.payload for event in self.events]
        self._digest_payloads()

    @classmethod
    def of(cls, *events: ReplayEvent) -> Self:
        return cls(events)

    @classmethod
    def from_records(cls, records: Iterable[tuple[str, Any]]) -> Self:
        """Number (name, payload) pairs from 0."""
        return cls(ReplayEvent(seq, name, payload) for seq, (name, payload) in enumerate(records))

    @property
    def digest(self) -> str:
        return self.summarise().digest.hex()

    def summarise(self) -> LogSummary:
        if not self._is_untouched():
            self._digest_payloads()
        return self._summary

    def originals_if_touched(self) -> Iterator[tuple[ReplayEvent, bytes]]:
        """If a payload may have changed since the last summary, each event with its payload's bytes then."""
        if self._is_untouched():
            return
        encoded = bytes(self._encoded)
        cursor = msgpack.Unpacker(io.BytesIO(encoded), max_buffer_size=0)
        for event in self.events:
            for _ in range(cursor.read_array_header()):
                start = cursor.tell()
                cursor.skip()
            yield event, encoded[start : cursor.tell()]

    def _digest_payloads(self) -> None:
        self._encoded, plain = bytearray(), pack_if_plain(self._payloads)
        summary = LogReading(
            self.events, Encoder(), detailed=True, key_order=not plain, copy_to=self._encoded
        ).finish()
        self._summary = replace(summary, key_order=key_order_of(plain)) if plain else summary
        self._payload_bytes = plain or self._pack_payloads()

    def _pack_payloads(self) -> bytes:
        """Bytes that prove, by being equal to earlier ones, that no payload has changed."""
        return pack_if_plain(self._payloads) or canonical_bytes(self._payloads)

    def _is_untouched(self) -> bool:
        try:
            return self._pack_payloads() == self._payload_bytes
        except ReplayEncodingError:
            return False

    def __reduce__(self) -> tuple[Any, ...]:
        # The other process digests the payloads as it finds them.
        return type(self), (self.events,)

    def __len__(self) -> int:
        return len(self.events)

    def __iter__(self) -> Iterator[ReplayEvent]:
        return iter(self.events)

    @overload
    def __getitem__(self, index: int) -> ReplayEvent: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[ReplayEvent]: ...
    def __getitem__(self, index: int | slice) -> ReplayEvent | Sequence[ReplayEvent]:
        return self.events[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReplayLog) and self.digest == other.digest

    def __repr__(self) -> str:
        return f"<ReplayLog of {len(self):,} events>"


def is_untouched(value: object, earlier_bytes: bytes) -> bool:
    try:
        return canonical_bytes(value) == earlier_bytes
    except ReplayEncodingError:
        return False
