"""Write a store as a SQLite file, which is the form of every export and private copy."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from lzreplay.adapter import atomic_path
from lzreplay_adapters.aggregates.places import EVENTS_TABLE
from lzreplay_adapters.aggregates.stores import OF_FOLDER, OURS, TEXT_IDS, Row, snapshots_table
from lzreplay_adapters.sqlite import quote

_COLUMNS = "originator_id, originator_version, topic, state"
_DEFINITION = (
    "(originator_id TEXT, originator_version INTEGER, topic TEXT, state BLOB, "
    "PRIMARY KEY (originator_id, originator_version))"
)


@contextmanager
def new_file(path: Path, *, overwrite: bool) -> Iterator[sqlite3.Connection]:
    with atomic_path(path, overwrite=overwrite, private=True) as draft:
        try:
            with closing(sqlite3.connect(draft)) as database, database:
                # The draft is thrown away on any failure.
                database.execute("PRAGMA journal_mode = OFF")
                yield database
        except sqlite3.Error as error:
            raise OSError(str(error)) from error


def write_store(
    database: sqlite3.Connection, table: str | None, events: Iterable[Row], snapshots: Iterable[Row]
) -> None:
    """Fill an empty database as `eventsourcing` would have. Events keep their positions."""
    names = quote(table or EVENTS_TABLE), quote(snapshots_table(table or EVENTS_TABLE))
    database.execute(f"CREATE TABLE {names[0]} {_DEFINITION}")
    database.execute(f"CREATE TABLE {names[1]} {_DEFINITION} WITHOUT ROWID")
    database.executemany(f"INSERT INTO {names[0]} ({_COLUMNS}, rowid) VALUES (?,?,?,?,?)", events)
    database.executemany(f"INSERT INTO {names[1]} VALUES (?,?,?,?)", (row[:4] for row in snapshots))


def mark_store(database: sqlite3.Connection, *, text_ids: bool, is_of_folder: bool = False) -> None:
    """Say in the database's header how its ids are to be read."""
    flags = (TEXT_IDS if text_ids else 0) | (OF_FOLDER if is_of_folder else 0)
    database.execute(f"PRAGMA application_id = {OURS}")
    database.execute(f"PRAGMA user_version = {flags}")


def mark_leader(database: sqlite3.Connection, name: str) -> None:
    """Say whose log it is, for a system that has several leaders."""
    database.execute("CREATE TABLE lzreplay_leader AS SELECT ? AS name", [name])
