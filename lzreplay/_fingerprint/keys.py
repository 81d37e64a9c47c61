"""The key without which no guess at a payload or a value can be tested against a fingerprint.

The key comes from the source, so the same source always gives the same file. The file holds it
once for each of several parts of the source, masked by that part's digest. Whoever has one part
intact has the key, however the rest has grown or changed. Anyone else must guess a whole part.

Erasing streams can break every part. So the file also holds one share of the key for each of a
sample of streams, masked by that stream's digest. Enough shares give the key too.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice

from blake3 import blake3

from lzreplay._encoding import Encoder, canonical_bytes
from lzreplay._fingerprint.event import ReplayEvent
from lzreplay._fingerprint.summary import MARK_BYTES, ORDER_BYTES, LogReading, LogSummary, Selection
from lzreplay._fingerprint.threshold import PRIME, point_on, secret_of
from lzreplay.errors import ReplayProofError, ReplayUsageError

SECRET_VARIABLE = "LZREPLAY_KEY"
PART_EVENTS = 128
_MOST_PARTS = 16
_SPARE_PARTS = 3
_MOST_SHARES = 128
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
class Shares:
    """Each of `points` is a stream, how many of its first events mask its share, and the masked share."""

    needed: int
    masked_key: bytes
    points: tuple[tuple[str, int, bytes], ...]


@dataclass(frozen=True)
class Lock:
    """What a fingerprint stores of its key. `check` tells the right key from a wrong one."""

    parts: tuple[Part, ...]
    check: bytes
    needs_secret: bool
    shares: Shares | None = None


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
    shares = _make_shares(key, secret, ids, events_of, encoder)
    return SourceKey(key, Lock(masked, _derive("check", key), bool(secret), shares))


def recover_key(lock: Lock, events_of: EventsOf, encoder: Encoder) -> SourceKey | None:
    """None if too little of the source is as it was, or if the secret is another."""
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
    keys = _keys_from_shares(lock.shares, secret, events_of, encoder) if lock.shares else ()
    return next((SourceKey(key, lock) for key in keys if _derive("check", key) == lock.check), None)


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


def _make_shares(
    key: bytes, secret: bytes, ids: Sequence[str], events_of: EventsOf, encoder: Encoder
) -> Shares | None:
    """As many are needed as surely hold a part's worth of events, but at most three in four."""
    if len(ids) < 2:
        return None
    sample = sorted(ids, key=lambda stream: blake3(stream.encode(errors="surrogatepass")).digest())
    starts = {id: _start_of(id, PART_EVENTS, secret, events_of, encoder) for id in sample[:_MOST_SHARES]}
    totals = accumulate(sorted(events for events, _ in starts.values()))
    needed = min(1 + sum(total < PART_EVENTS for total in totals), len(starts) * 3 // 4)
    coefficients = [_number(_derive("coefficient", [key, power])) for power in range(needed)]
    points = tuple(
        (stream, events, ((point_on(coefficients, x) + mask) % PRIME).to_bytes(_KEY_BYTES))
        for x, (stream, (events, mask)) in enumerate(starts.items(), 1)
    )
    return Shares(needed, _xor(key, _derive("shares", coefficients[0])), points)


def _keys_from_shares(
    shares: Shares, secret: bytes, events_of: EventsOf, encoder: Encoder
) -> Iterator[bytes]:
    """The key that each of several sets of shares gives. Each stream is missing from one of them."""
    points = []
    for x, (stream, events, masked) in enumerate(shares.points, 1):
        found, mask = _start_of(stream, events, secret, events_of, encoder)
        if found and found == events:
            points.append((x, _number(masked) - mask))
    spare = len(points) - shares.needed
    for start in range(0, len(points), spare or len(points)) if points and spare >= 0 else ():
        chosen = (points[start:] + points[:start])[: shares.needed]
        yield _xor(shares.masked_key[:_KEY_BYTES], _derive("shares", secret_of(dict(chosen))))


def _start_of(
    stream: str, most: int, secret: bytes, events_of: EventsOf, encoder: Encoder
) -> tuple[int, int]:
    """How many of the stream's first events there are, and the mask that they give."""
    try:
        log = LogReading(islice(events_of(stream), most), encoder, detailed=False).finish()
    except ReplayProofError:
        return 0, 0
    return log.count, _number(_derive("share mask", [secret, stream, log.digest]))


def _number(digest: bytes) -> int:
    return int.from_bytes(digest) % PRIME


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
