"""The source behind every `RecordReader`: its records, read once and then served from a private copy.

That lets a stream be read again, by itself and in order, however the records are laid out and
whatever happens to them afterwards.
"""

import os
import pickle
import sqlite3
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blake3 import blake3

from lzreplay._base.text import describe_exception, redact
from lzreplay._fingerprint.divergence import SOLE_STREAM
from lzreplay._fingerprint.event import ReplayEvent
from lzreplay._sources.json_values import LongNumber, with_floats
from lzreplay._sources.positions import Position, renumbered
from lzreplay._sources.private_copy import PrivateCopy
from lzreplay._sources.source import Decode, Source, without_secrets
from lzreplay.errors import ReplayProofError, ReplaySourceError

if TYPE_CHECKING:
    from lzreplay._sources.reader import RecordReader

# `place` is kept only for a record that is out of order, as the second of two with one seq must be.
_CREATE = "CREATE TABLE events (stream TEXT, seq INTEGER, finer TEXT, place BLOB, name TEXT, payload BLOB)"


@dataclass(frozen=True)
class WorkerToken:
    """A worker on this machine shares `copy`. One elsewhere reads the source, and must find the same."""

    copy: Path
    count: int
    checksum: bytes
    notes: dict[str, list[str]]


class RecordSource(Source):
    can_drop_events = True
    holds_still = True
    shows_key_order = True

    def __init__(self, reader: "RecordReader") -> None:
        super().__init__(reader.request)
        self._notes: dict[str, list[str]]
        self._token: WorkerToken | None = reader.request.token
        if self._token and self._token.copy.exists():
            self._copy, self._notes = PrivateCopy(self._token.copy), self._token.notes
            return
        self._copy = PrivateCopy()
        try:
            self._fill(reader)
        except BaseException:
            self.close()
            raise
        self._notes = {"fields_not_read": reader.layout.unread_fields(), **reader.notes}

    def stream_ids(self) -> Collection[str]:
        return list(self.each_stream_id())

    def each_stream_id(self) -> Iterator[str]:
        query = "SELECT DISTINCT stream FROM events ORDER BY stream"
        return (stream for (stream,) in self._copy.database.execute(query))

    def events(self, stream_id: str) -> Iterator[ReplayEvent]:
        query = "SELECT seq, name, payload FROM events WHERE stream = ? ORDER BY seq"
        for seq, name, payload in self._copy.database.execute(query, [stream_id]):
            yield ReplayEvent(seq, name, pickle.loads(payload))

    def decoder(self) -> Decode | None:
        """Subjects get plain floats. Those behind a version 1 fingerprint got long numbers, and kept them."""
        return _with_floats if self.request.version > 1 and self._may_hold_long_numbers else None

    def notes(self) -> Mapping[str, list[str]]:
        return self._notes

    def worker_token(self) -> WorkerToken:
        self._token = self._token or WorkerToken(self._copy.share(), *self._summary(), self._notes)
        return self._token

    def close(self) -> None:
        self._copy.close()

    def _fill(self, reader: "RecordReader") -> None:
        name, token = redact(self.request.source), self._token
        with self._copy.writing() as database, closing(_rows(reader)) as rows:
            database.execute(_CREATE)
            wanted = islice(rows, token.count if token else None)
            database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", wanted)
            reader.layout.finish()
            database.execute("CREATE INDEX in_order ON events (stream, seq, finer)")
            _refuse_repeats(database)
            _renumber(database)
        if token and self._summary() != (token.count, token.checksum):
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


def _rows(reader: "RecordReader") -> Generator[tuple[Any, ...]]:
    location = reader.request.source
    records: Any = None
    furthest: dict[str, Position] = {}
    try:
        for record in (records := reader.records(location, reader.request.options)):
            stream, position, name, payload = reader.layout.entry(record)
            if position > furthest.get(stream, (-1, "")):
                furthest[stream], place = position, None
            else:
                place = os.fsencode(reader.place())
            yield stream, *position, place, name, pickle.dumps(payload)
            reader.records_read += 1
    except ReplayProofError:
        raise
    except ValueError as error:
        raise ReplaySourceError(f"{reader.place()}: {without_secrets(redact(str(error)), reader)}") from None
    except Exception as error:
        cause = without_secrets(describe_exception(error), reader)
        raise ReplaySourceError(f"cannot read {redact(location)}: {cause}") from error
    finally:
        if isinstance(records, Generator):
            records.close()


def _refuse_repeats(database: sqlite3.Connection) -> None:
    query = """SELECT stream, seq, finer, place FROM events AS later WHERE place IS NOT NULL AND EXISTS (
        SELECT 1 FROM events WHERE (stream, seq, finer) = (later.stream, later.seq, later.finer)
        AND rowid < later.rowid)"""
    if repeat := database.execute(query).fetchone():
        stream, seq, finer, place = repeat
        where = "" if stream == SOLE_STREAM else f" in stream {stream!r}"
        raise ReplaySourceError(
            f"{os.fsdecode(place)}: {'this seq' if finer else f'seq {seq}'} appears twice{where}, so the "
            "order would be a guess. If this is several logs in one, split them with --stream-field. If "
            "another field orders the events, name it with --seq-field."
        )


def _renumber(database: sqlite3.Connection) -> None:
    """Give a seq to each event whose position is finer or larger than a seq can be."""
    if database.execute("SELECT 1 FROM events WHERE finer != ''").fetchone():
        events = database.execute("SELECT rowid, stream, seq, finer FROM events ORDER BY stream, seq, finer")
        database.execute("CREATE TABLE changes (id INTEGER PRIMARY KEY, seq INTEGER)")
        database.executemany("INSERT INTO changes VALUES (?, ?)", renumbered(events))
        database.execute(
            "UPDATE events SET seq = (SELECT seq FROM changes WHERE id = events.rowid) "
            "WHERE rowid IN (SELECT id FROM changes)"
        )


def _with_floats(event: ReplayEvent) -> ReplayEvent:
    return ReplayEvent(event.seq, event.name, with_floats(event.payload))
