"""A private copy of a source's events on disk, sorted by stream and seq.

One pass over the source fills it. That lets a stream be read again, by itself and in order,
however the source is laid out and whatever happens to it afterwards.
"""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from blake3 import blake3

from lzreplay import ReplayEvent, ReplaySourceError

# Stream, seq, name and payload.
Entry = tuple[str, int, str, Any]


class Spool:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @classmethod
    def empty(cls) -> Self:
        # SQLite unlinks a database with no name at once, so not even a kill leaves events behind.
        return cls(sqlite3.connect("", check_same_thread=False))

    @classmethod
    def attach(cls, copy: Path) -> Self:
        return cls(sqlite3.connect(f"{copy.as_uri()}?immutable=1", uri=True, check_same_thread=False))

    def fill(self, entries: Iterable[Entry]) -> None:
        rows = ((stream, seq, name, pickle.dumps(payload)) for stream, seq, name, payload in entries)
        with _temporary_storage(), self._database as database:
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("CREATE TABLE events (stream TEXT, seq INTEGER, name TEXT, payload BLOB)")
            database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
            database.execute("CREATE INDEX in_order ON events (stream, seq)")

    def first_repeat(self) -> tuple[str, int] | None:
        query = "SELECT stream, seq FROM events GROUP BY stream, seq HAVING count(*) > 1 LIMIT 1"
        repeat: tuple[str, int] | None = self._database.execute(query).fetchone()
        return repeat

    def may_hold(self, cls: type) -> bool:
        """False only if no payload holds an instance of `cls`, since a pickle names its classes."""
        query = "SELECT 1 FROM events WHERE instr(payload, ?) LIMIT 1"
        return self._database.execute(query, [cls.__name__.encode()]).fetchone() is not None

    def stream_ids(self) -> list[str]:
        return [stream for (stream,) in self._database.execute("SELECT DISTINCT stream FROM events")]

    def events(self, stream: str) -> Iterator[ReplayEvent]:
        query = "SELECT seq, name, payload FROM events WHERE stream = ? ORDER BY seq"
        for seq, name, payload in self._database.execute(query, [stream]):
            yield ReplayEvent(seq, name, pickle.loads(payload))

    def summary(self) -> tuple[int, bytes]:
        """The number of events, and a checksum of them."""
        count, hasher = 0, blake3()
        for *head, payload in self._database.execute("SELECT * FROM events"):
            count += 1
            hasher.update(ascii(head).encode() + payload)
        return count, hasher.digest()

    def copy_to(self, path: Path) -> None:
        with _temporary_storage(), closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA synchronous = OFF")
            self._database.backup(copy)

    def close(self) -> None:
        self._database.close()


@contextmanager
def _temporary_storage() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise ReplaySourceError(
            f"cannot keep a temporary copy of the events: {error}. Set TMPDIR to a folder with more room."
        ) from None
