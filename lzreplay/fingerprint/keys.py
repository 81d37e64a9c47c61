"""The key without which no guess at a payload or a value can be tested against a fingerprint.

The key comes from the source, so the same source always gives the same file. The file holds it
once for each of several parts of the source, masked by that part's digest. Whoever has one part
intact has the key, however the rest has grown or changed. Anyone else must guess a whole part.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from blake3 import blake3

from lzreplay.encoding import Encoder, canonical_bytes
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.fingerprint.event import ReplayEvent
from lzreplay.fingerprint.summary import MARK_BYTES, ORDER_BYTES, LogReading, LogSummary, Selection

SECRET_VARIABLE = "LZREPLAY_KEY"
PART_EVENTS = 128
_MOST_PARTS = 16
_SPARE_PARTS = 3
_KEY_BYTES = 32
# No encoded value starts with this byte, so a sealed digest is never that of a cell.
_SEALED = b"\xc1"

EventsOf = Callable[[str], Iterable[ReplayEvent]]
# A stream's id, and some of its seqs.
Piece = tuple[str, tuple[int, ...]]


@dataclass(frozen=True)
class Part:
    pieces: tuple[Piece, ...]
    masked_key: bytes


@dataclass(frozen=True)
class Lock:
    """What a fingerprint stores of its key. `check` tells the right key from a wrong one."""

    parts: tuple[Part, ...]
    check: bytes
    needs_secret: bool


@dataclass(frozen=True)
class SourceKey:
    key: bytes
    lock: Lock

    def for_stream(self, stream: str) -> bytes:
        return blake3(stream.encode(errors="surrogatepass"), key=self.key).digest()

    def seal_digest(self, stream: str, digest: bytes) -> bytes:
        return blake3(_SEALED + digest, key=self.for_stream(stream)).digest()

    def seal(self, stream: str, log: LogSummary) -> LogSummary:
        """The summary as the file stores it."""
        hasher = blake3(key=self.for_stream(stream))

        def sealed(digest: bytes, length: int) -> bytes:
            hasher.reset()
            hasher.update(_SEALED + digest)
            return hasher.digest(length)

        starts = range(0, len(log.marks), MARK_BYTES)
        marks = b"".join([sealed(log.marks[start : start + MARK_BYTES], MARK_BYTES) for start in starts])
        digest, key_order = sealed(log.digest, len(log.digest)), sealed(log.key_order, ORDER_BYTES)
        return LogSummary(digest, log.count, log.seq_runs, marks, key_order)


def make_key(ids: Sequence[str], events_of: EventsOf, encoder: Encoder) -> SourceKey:
    secret = _secret()
    parts = [
        (tuple(pieces), _mask(secret, digests)) for pieces, digests in _read_parts(ids, events_of, encoder)
    ]
    key = _derive("key", [mask for _, mask in parts])
    masked = tuple(Part(pieces, _xor(key, mask)) for pieces, mask in parts)
    return SourceKey(key, Lock(masked, _derive("check", key), needs_secret=bool(secret)))


def recover_key(lock: Lock, events_of: EventsOf, encoder: Encoder) -> SourceKey | None:
    """None if no part of the source is as it was, or if the secret is another."""
    require_secret(lock)
    secret = _secret() if lock.needs_secret else b""
    for part in lock.parts:
        # Why a stream cannot be read is reported when its log is checked.
        with suppress(ReplayProofError):
            digests = [
                _digest(islice(Selection(events_of(stream), seqs), len(seqs)), encoder)
                for stream, seqs in part.pieces
            ]
            key = _xor(part.masked_key[:_KEY_BYTES], _mask(secret, digests))
            if _derive("check", key) == lock.check:
                return SourceKey(key, lock)
    return None


def require_secret(lock: Lock | None) -> None:
    if lock and lock.needs_secret and not _secret():
        raise ReplayUsageError(f"the fingerprint was recorded with {SECRET_VARIABLE}, which is not set")


def _read_parts(
    ids: Sequence[str], events_of: EventsOf, encoder: Encoder
) -> list[tuple[list[Piece], list[bytes]]]:
    """Parts that start at streams spread over `ids`. Only a source that is smaller has a short one."""
    most = min(_MOST_PARTS, len(ids) + _SPARE_PARTS)
    parts: list[tuple[list[Piece], list[bytes]]] = []
    pieces: list[Piece] = []
    digests: list[bytes] = []
    lacking = PART_EVENTS
    for position, stream in enumerate(ids):
        events = None
        # The replay reports a stream that cannot be read, and then nothing is recorded.
        with suppress(ReplayProofError):
            while len(parts) < most and position >= len(parts) * len(ids) // most:
                events = events or iter(events_of(stream))
                seqs: list[int] = []
                digest = _digest(_noting_seqs(islice(events, lacking), seqs), encoder)
                if seqs:
                    pieces.append((stream, tuple(seqs)))
                    digests.append(digest)
                if lacking := lacking - len(seqs):
                    break
                parts.append((pieces, digests))
                pieces, digests, lacking = [], [], PART_EVENTS
    return parts or [(pieces, digests)]


def _noting_seqs(events: Iterable[ReplayEvent], seqs: list[int]) -> Iterator[ReplayEvent]:
    for event in events:
        seqs.append(event.seq)
        yield event


def _digest(events: Iterable[ReplayEvent], encoder: Encoder) -> bytes:
    return LogReading(events, encoder, detailed=False).finish().digest


def _secret() -> bytes:
    return os.fsencode(os.environ.get(SECRET_VARIABLE, "").strip())


def _mask(secret: bytes, digests: list[bytes]) -> bytes:
    return _derive("mask", [secret, *digests])


def _derive(purpose: str, material: object) -> bytes:
    return blake3(canonical_bytes(material), derive_key_context=f"lzreplay fingerprint {purpose}").digest()


def _xor(one: bytes, other: bytes) -> bytes:
    return (int.from_bytes(one) ^ int.from_bytes(other)).to_bytes(_KEY_BYTES)
