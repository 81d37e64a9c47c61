"""Read a field as an event's position in its stream."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from lzreplay._fingerprint.event import MAX_SEQ
from lzreplay._sources.fields import kind_of
from lzreplay._sources.records import BadRecord
from lzreplay.errors import ReplaySourceError

# A seq, and text that orders the events which share it. The text is empty where a seq says it all.
Position = tuple[int, str]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LARGEST_EXACT_FLOAT = 2**53
# An id of Redis Streams: milliseconds, and a count within them. It is not 20240131-5 or 12-2023.
_PAIR = re.compile(r"(?![0-9]{8}-|0[0-9]|[0-9]{1,2}-(?:19|20)[0-9]{2}$)([0-9]+)-([0-9]+)")
_COUNTS_IN_A_SEQ = 10**6
_BELOW_A_MICROSECOND = re.compile(r"[.,][0-9]{6}([0-9]+)")


def position_of(value: Any, field: str) -> Position:
    """Exports spell whole numbers in many ways. A time counts the microseconds since 1970."""
    seq, finer = -1, ""
    if type(value) is str:
        with suppress(ValueError):
            seq, finer = _parse(value.strip())
    elif type(value) is datetime:
        seq = _microseconds(value)
    elif _is_whole(value):
        seq = int(value)
    if seq < 0:
        raise BadRecord(
            f"the seq in {field!r} is {kind_of(value)}, and must be a whole number from 0 up, or an ISO 8601 "
            "time from 1970 on. If another field orders the events, name it with --seq-field."
        )
    return (
        (seq, finer) if seq < MAX_SEQ or (seq, finer) == (MAX_SEQ, "") else (MAX_SEQ, _sortable(seq) + finer)
    )


def renumbered(events: Iterable[tuple[int, str, int, str]]) -> Iterator[tuple[int, int]]:
    """Given each event's id, stream and position, in order, yield the ids whose seqs change, with those.

    An event whose seq is taken, or too large, gets the next one. Later events change no earlier seq.
    """
    last_stream, last = None, -1
    for id, stream, seq, finer in events:
        if stream != last_stream:
            last_stream, last = stream, -1
        last = last + 1 if seq == MAX_SEQ and finer else max(seq, last + 1)
        if last > MAX_SEQ:
            raise ReplaySourceError(
                f"in stream {stream!r}, the seqs run up to 2**63 - 1 and past it, which leaves none for the "
                "later events. Name another field with --seq-field."
            )
        if last != seq:
            yield id, last


def _parse(text: str) -> Position:
    if text.isascii() and text.isdigit():
        return int(text), ""
    if pair := _PAIR.fullmatch(text):
        start, count = int(pair[1]) * _COUNTS_IN_A_SEQ, int(pair[2])
        if count < _COUNTS_IN_A_SEQ:
            return start + count, ""
        return start + _COUNTS_IN_A_SEQ - 1, _sortable(count)
    finer = _BELOW_A_MICROSECOND.search(text)
    # RFC 3339 allows t and z, and BigQuery writes UTC.
    time = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    return _microseconds(time), finer[1].rstrip("0") if finer else ""


def _microseconds(time: datetime) -> int:
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def _sortable(number: int) -> str:
    return f"{len(str(number)):04}{number}"


def _is_whole(value: Any) -> bool:
    if type(value) is float:
        return value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT
    if type(value) is Decimal and value.is_finite():
        # A large number with an exponent has lost its last digits.
        return (value.adjusted() < 19 or "E" not in str(value)) and value == int(value)
    return type(value) is int
