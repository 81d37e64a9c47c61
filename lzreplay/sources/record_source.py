"""The source behind every `RecordReader`: its records, read once and then served from a private copy.

That lets a stream be read again, by itself and in order, however the records are laid out and
whatever happens to them afterwards.
"""

import pickle
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from blake3 import blake3

from lzreplay.errors import ReplayProofError, ReplaySourceError
from lzreplay.fingerprint.event import ReplayEvent
from lzreplay.sources.json_values import LongNumber, with_floats
from lzreplay.sources.layout import out_of_order
from lzreplay.sources.private_copy import PrivateCopy
from lzreplay.sources.reader import RecordReader
from lzreplay.sources.source import Decode, Source
from lzreplay.text import describe_exception, redact


@dataclass(frozen=True)
class Snapshot:
    """A worker on this machine shares `copy`. One elsewhere reads the source, and must find the same."""

    copy: Path
    count: int
    checksum: bytes
    unread_fields: list[str]


class RecordSource(Source):
    can_drop_events = True
    holds_still = True
    shows_key_order = True

    def __init__(self, reader: RecordReader) -> None:
        super().__init__(reader.request)
        self._snapshot: Snapshot | None = reader.request.token
        if self._snapshot and self._snapshot.copy.exists():
            self._copy, self._unread_fields = PrivateCopy(self._snapshot.copy), self._snapshot.unread_fields
            return
        self._copy = PrivateCopy()
        try:
            self._fill(reader)
        except BaseException:
            self.close()
            raise
        self._unread_fields = reader.layout.unread_fields()

    def stream_ids(self) -> Collection[str]:
        return [stream for (stream,) in self._copy.database.execute("SELECT DISTINCT stream FROM events")]

    def events(self, stream_id: str) -> Iterator[ReplayEvent]:
        query = "SELECT seq, name, payload FROM events WHERE stream = ? ORDER BY seq"
        for seq, name, payload in self._copy.database.execute(query, [stream_id]):
            yield ReplayEvent(seq, name, pickle.loads(payload))

    def decoder(self) -> Decode | None:
        """Subjects get plain floats. Those behind a version 1 fingerprint got long numbers, and kept them."""
        return _with_floats if self.request.version > 1 and self._may_hold_long_numbers else None

    def notes(self) -> Mapping[str, list[str]]:
        return {"fields_not_read": self._unread_fields}

    def worker_token(self) -> Snapshot:
        self._snapshot = self._snapshot or Snapshot(self._copy.share(), *self._summary(), self._unread_fields)
        return self._snapshot

    def close(self) -> None:
        self._copy.close()

    def _fill(self, reader: RecordReader) -> None:
        name, snapshot = redact(self.request.source), self._snapshot
        with self._copy.writing() as database, closing(_rows(reader)) as rows:
            database.execute("CREATE TABLE events (stream TEXT, seq INTEGER, name TEXT, payload BLOB)")
            wanted = islice(rows, snapshot.count if snapshot else None)
            database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", wanted)
            database.execute("CREATE INDEX in_order ON events (stream, seq)")
        reader.layout.finish()
        repeats = "SELECT stream, seq FROM events GROUP BY stream, seq HAVING count(*) > 1"
        if not reader.in_order and (repeat := database.execute(repeats).fetchone()):
            raise ReplaySourceError(f"{name}: {out_of_order(repeat[1], repeat[1], repeat[0])}")
        if snapshot and self._summary() != (snapshot.count, snapshot.checksum):
            raise ReplaySourceError(
                f"{name} changed before a worker could read it. Check an export of it, which holds still."
            )

    def _summary(self) -> tuple[int, bytes]:
        """The number of events, and a checksum of them."""
        count, hasher = 0, blake3()
        for *head, payload in self._copy.database.execute("SELECT stream, seq, name, payload FROM events"):
            count += 1
            hasher.update(ascii(head).encode() + payload)
        return count, hasher.digest()

    @cached_property
    def _may_hold_long_numbers(self) -> bool:
        # A pickle names its classes.
        query = "SELECT 1 FROM events WHERE instr(payload, ?)"
        return self._copy.database.execute(query, [LongNumber.__name__.encode()]).fetchone() is not None


def _rows(reader: RecordReader) -> Generator[tuple[Any, ...]]:
    location = reader.request.source
    records: Any = None
    try:
        for record in (records := reader.records(location, reader.request.options)):
            stream, seq, name, payload = reader.layout.entry(record)
            yield stream, seq, name, pickle.dumps(payload)
            reader.records_read += 1
    except ReplayProofError:
        raise
    except ValueError as error:
        raise ReplaySourceError(f"{reader.place()}: {redact(str(error))}") from None
    except Exception as error:
        raise ReplaySourceError(f"cannot read {redact(location)}: {describe_exception(error)}") from error
    finally:
        if isinstance(records, Generator):
            records.close()


def _with_floats(event: ReplayEvent) -> ReplayEvent:
    return ReplayEvent(event.seq, event.name, with_floats(event.payload))
