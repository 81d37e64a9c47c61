"""A SQLite file, which needs no extra."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from lzreplay import ReplaySourceError
from lzreplay_adapters.outbox.database import Column, Database, Table
from lzreplay_adapters.sqlite import connect_read_only, failure_cause, quote


@contextmanager
def open_sqlite(path: str) -> Iterator[Database]:
    with closing(connect_read_only(path)) as connection:
        # The default quotes the whole of a value that it cannot decode.
        connection.text_factory = bytes.decode
        try:
            yield SqliteDatabase(connection)
        except sqlite3.Error as error:
            raise ReplaySourceError(f"cannot read {path}: {failure_cause(error)}") from None


class SqliteDatabase:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def table_names(self) -> list[str]:
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        return [name for (name,) in self._connection.execute(query)]

    def table(self, name: str) -> Table | None:
        query = "SELECT name, upper(type), pk FROM pragma_table_xinfo(?) WHERE hidden != 1"
        found = self._connection.execute(query, [name]).fetchall()
        columns = [
            Column(column, "json" if "JSON" in declared else "integer" if "INT" in declared else "other")
            for column, declared, _ in found
        ]
        key = [column for column, _, in_key in found if in_key]
        return Table(None, name, columns, key, self._has_rowid(name)) if found else None

    def rows(self, table: Table, columns: Sequence[Column], order: Sequence[str]) -> Iterator[Sequence[Any]]:
        query = f"SELECT {', '.join(quote(column.name) for column in columns)} FROM {quote(table.name)}"
        if order:
            query += f" ORDER BY {', '.join(map(quote, order))}"
        return self._connection.execute(query)

    def _has_rowid(self, name: str) -> bool:
        # A view may have one too, which is always null.
        try:
            return self._connection.execute(f"SELECT rowid FROM {quote(name)}").fetchmany(1) != [(None,)]
        except sqlite3.OperationalError:
            return False
