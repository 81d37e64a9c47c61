"""A store in a SQLite file, which is also the form that every store is exported in."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lzreplay import ReplaySourceError
from lzreplay_adapters.aggregates.tables import Row, Store, Table, quote, snapshots_table, spellings
from lzreplay_adapters.sqlite import SQLITE_ERRORS, connect_read_only, failure_cause

EVENTS_TABLE = "stored_events"
# A file that we wrote has this application id, and these flags as its user version.
_OURS, _TEXT_IDS, _OF_FOLDER = int.from_bytes(b"lzrp"), 1, 2
_COLUMNS = "originator_id, originator_version, topic, state"
_DEFINITION = (
    "(originator_id TEXT, originator_version INTEGER, topic TEXT, state BLOB, "
    "PRIMARY KEY (originator_id, originator_version))"
)


class SqliteStore(Store):
    """Rows past `head` are left out. SQLite has one writer at a time, so none commits below it."""

    position, placeholder = "rowid", "?"

    def __init__(self, path: str, table: str | None, *, text_ids: bool, head: int | None = None) -> None:
        self.name, self.text_ids = path, text_ids
        self._connection = connect_read_only(path)
        try:
            self._find_tables(table or EVENTS_TABLE, head)
            [(writer, flags)] = self.select("SELECT * FROM pragma_application_id, pragma_user_version")
            if writer == _OURS:
                self.text_ids |= bool(flags & _TEXT_IDS)
                self.is_of_folder = bool(flags & _OF_FOLDER)
        except BaseException:
            self._connection.close()
            raise

    def _find_tables(self, table: str, head: int | None) -> None:
        tables = [name for (name,) in self.select("SELECT name FROM sqlite_master WHERE type = 'table'")]
        if table not in tables:
            found = f"It has {', '.join(sorted(tables))}: pick one with --events-table." if tables else ""
            raise ReplaySourceError(f"{self.name} has no events: there is no table {table}. {found}".strip())
        events = self._events = quote(table)
        self._head: int = head or self.select(f"SELECT coalesce(max(rowid), 0) FROM {events}")[0][0]
        # The + keeps SQLite from choosing the rowid over the index of ids.
        self._visible = "1 = 1" if head is None else f"+rowid <= {head:d}"
        self.events = Table(self, f"SELECT {_COLUMNS}, rowid FROM {events} WHERE {self._visible}")
        self.snapshots = None
        if snapshots_table(table) in tables:
            of_later_event = (
                f"EXISTS (SELECT 1 FROM {events} e WHERE e.originator_id = s.originator_id "
                f"AND e.originator_version = s.originator_version AND e.rowid > {self._head:d})"
            )
            visible = "1 = 1" if head is None else f"NOT {of_later_event}"
            query = f"SELECT {_COLUMNS}, 0 FROM {quote(snapshots_table(table))} s WHERE {visible}"
            self.snapshots = Table(self, query)

    def likely_key(self, stream: str) -> str:
        return stream if self.text_ids else spellings(stream)[0]

    def keys(self) -> list[str]:
        query = f"SELECT DISTINCT originator_id FROM {self._events} WHERE {self._visible}"
        return [key for (key,) in self.select(query)]

    def select(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._connection.execute(query, parameters).fetchall()
        except SQLITE_ERRORS as error:
            raise ReplaySourceError(f"cannot read {self.name}: {failure_cause(error)}") from None
        finally:
            self._connection.check_unchanged()

    def among(self, keys: list[str]) -> tuple[str, list[Any]]:
        return f"IN ({', '.join('?' * len(keys))})", keys

    def view(self) -> Any:
        return self._head

    def close(self) -> None:
        self._connection.close()


def write_store(path: Path, table: str | None, events: Iterable[Row], snapshots: Iterable[Row]) -> None:
    """Fill a new file as `eventsourcing` would have. Events keep their positions."""
    table = table or EVENTS_TABLE
    names = quote(table), quote(snapshots_table(table))
    try:
        with closing(sqlite3.connect(path)) as connection, connection:
            # The file is a draft, which is thrown away on any failure.
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute(f"CREATE TABLE {names[0]} {_DEFINITION}")
            connection.execute(f"CREATE TABLE {names[1]} {_DEFINITION} WITHOUT ROWID")
            connection.executemany(f"INSERT INTO {names[0]} ({_COLUMNS}, rowid) VALUES (?,?,?,?,?)", events)
            connection.executemany(f"INSERT INTO {names[1]} VALUES (?,?,?,?)", (row[:4] for row in snapshots))
    except sqlite3.Error as error:
        raise OSError(str(error)) from error


def mark_store(path: Path, *, text_ids: bool, is_of_folder: bool = False) -> None:
    """Say in the file's header how its ids are to be read."""
    flags = (_TEXT_IDS if text_ids else 0) | (_OF_FOLDER if is_of_folder else 0)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA application_id = {_OURS}; PRAGMA user_version = {flags}"
        )
