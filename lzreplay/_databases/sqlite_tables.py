"""Read a SQLite database's tables as the subject sees them, and learn which rows it touches.

Temporary triggers tell of each row. They write nothing, so the subject's counts and ids stay as they were.
"""

import sqlite3
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from lzreplay._databases.mirror import Reader, Rows, Shape, Touched, quoted

# Held while we use the subject's connections, so that a thread of its own cannot close one under us.
IN_USE = threading.RLock()
_TELL = "lzreplay_touched"
_TEXT = partial(str, encoding="utf-8", errors="surrogateescape")
_ticks = count(1)


class _Details(NamedTuple):
    """`address` lists the columns that find a row. A table that no trigger can follow is `read_whole`.

    REPLACE deletes rows and fires no trigger. So those that it may delete are looked up first, by each of
    the `conflicts`. A trigger must not name the columns of an index that can go, so there rows are `counted`.
    """

    table: str
    address: tuple[str, ...]
    read_whole: bool
    conflicts: tuple[str, ...]
    counted: bool


@dataclass
class Link:
    """What is known of one connection. `armed` holds the versions of the schemas that its triggers fit."""

    connection: Callable[[], sqlite3.Connection | None]
    armed: tuple[object, ...] = ()
    shapes: list[Shape] = field(default_factory=list)
    changes: int = 0
    last_write: int = 0
    id: int = field(default_factory=partial(next, _ticks))

    @classmethod
    def to(cls, connection: sqlite3.Connection) -> "Link":
        return cls(
            (lambda: connection) if type(connection) is sqlite3.Connection else weakref.ref(connection)
        )

    def open(self) -> sqlite3.Connection | None:
        with suppress(sqlite3.ProgrammingError):
            if (connection := self.connection()) is not None:
                connection.getlimit(sqlite3.SQLITE_LIMIT_ATTACHED)
                return connection
        return None


def ask(connection: sqlite3.Connection, query: str, parameters: Sequence[object] = ()) -> list[Any]:
    """Plain tuples, whatever factories the connection has."""
    factory, connection.text_factory = connection.text_factory, _TEXT
    try:
        return sqlite3.Cursor(connection).execute(query, parameters).fetchall()
    finally:
        connection.text_factory = factory


class SqliteReader(Reader):
    """`links` gives the connections that are open now, with one of ours last if the database is a file.

    A table that `is_input` shows no rows, and one that `is_spare` does not show. `start` is what set-up made.
    """

    def __init__(
        self,
        links: Callable[[], list[Link]],
        is_input: Callable[[str], bool],
        is_spare: Callable[[str], bool],
        start: sqlite3.Connection | None,
    ) -> None:
        super().__init__()
        self._links, self._is_input, self._is_spare, self._start = links, is_input, is_spare, start
        self._touched: Touched = {}
        self._is_stale = True
        for link in links():
            link.armed = ()

    def poll(self) -> tuple[Sequence[Shape], Touched]:
        links = {link.id: (link, one) for link in self._links() if (one := link.open())}
        for link, connection in links.values():
            self.check(link, connection)
        if not links:
            return [], {}
        # Only the connection that wrote can see rows that are not yet committed.
        link, self._connection = max(
            links.values(), key=lambda one: (one[1].in_transaction, one[0].last_write)
        )
        self._is_stale |= self.arm(link, self._connection)
        touched, self._touched = self._touched, {}
        if self._is_stale:
            touched = {shape.id: {None} for shape in link.shapes}
        self._is_stale, is_settled = False, not self._connection.in_transaction
        if self._uncommitted or not is_settled:
            [(mark,)] = ask(self._connection, "PRAGMA temp.user_version")
            if mark := self._with_rollbacks(touched, link.id, mark, is_settled=is_settled):
                # If the connection only reads, the rows are merely read again next time.
                with suppress(sqlite3.OperationalError):
                    ask(self._connection, f"PRAGMA temp.user_version = {mark}")
        shapes = [shape for shape in link.shapes if not self._is_spare(shape.name)]
        return shapes, touched | {shape.id: {None} for shape in shapes if shape.details.read_whole}

    def check(self, link: Link, connection: sqlite3.Connection) -> None:
        """Learn whether a connection has written without its triggers."""
        if connection.total_changes != link.changes:
            link.changes, link.last_write = connection.total_changes, next(_ticks)
            self._is_stale |= self.arm(link, connection)

    def arm(self, link: Link, connection: sqlite3.Connection) -> bool:
        """Give the connection triggers that fit its tables, and say whether it lacked them."""
        if link.armed == (versions := _versions(connection)):
            return False
        link.shapes = [
            shape for schema, _ in versions if schema != "temp" for shape in _shapes(connection, schema)
        ]
        if not link.armed:
            connection.create_function(_TELL, -1, self._tell)
        if not ask(connection, "PRAGMA query_only")[0][0]:
            disarm(connection)
            triggers = (trigger for shape in link.shapes for trigger in _triggers(shape))
            for trigger in triggers:
                ask(connection, f"CREATE TEMP TRIGGER {_TELL}_{next(_ticks)} {trigger}")
        link.armed = _versions(connection)
        return True

    def rows(self, shape: Shape, addresses: Iterable[Any] | None) -> Rows:
        return {} if self._is_input(shape.name) else self._rows(self._connection, shape, addresses)

    def rows_at_start(self, shape: Shape) -> Rows:
        # The stream may have made the table, or changed its columns.
        with suppress(sqlite3.OperationalError):
            if self._start and not self._is_input(shape.name) and shape in _shapes(self._start, "main"):
                return self._rows(self._start, shape, None)
        return {}

    def _rows(self, connection: sqlite3.Connection, shape: Shape, addresses: Iterable[Any] | None) -> Rows:
        address = shape.details.address
        # With a plus and an alias, no converter applies.
        columns = ", ".join(f"+{one} AS c" for one in (*address, *map(quoted, shape.columns)))
        query = f"SELECT {columns} FROM {shape.details.table}"
        if addresses is None:
            found = ask(connection, query)
        else:
            query += f" WHERE {' AND '.join(f'{one} = ?' for one in address)}"
            found = [row for one in addresses for row in ask(connection, query, one)]
        return {row[: len(address)] or at: row[len(address) :] for at, row in enumerate(found)}

    def views(self) -> list[str]:
        return [
            name for (name,) in ask(self._connection, "SELECT name FROM sqlite_master WHERE type = 'view'")
        ]

    def may_have(self, shape: Shape, count: int) -> bool:
        query = f"SELECT count(*) FROM {shape.details.table}"
        return not shape.details.counted or ask(self._connection, query) == [(count,)]

    def _tell(self, table: str, *address: Hashable) -> None:
        self._touched.setdefault(table, set()).add(address)


def disarm(connection: sqlite3.Connection) -> None:
    for (name,) in ask(connection, f"SELECT name FROM sqlite_temp_master WHERE name GLOB '{_TELL}_*'"):
        ask(connection, f"DROP TRIGGER IF EXISTS temp.{name}")


def _versions(connection: sqlite3.Connection) -> tuple[tuple[str, int], ...]:
    """A file that is attached can only be read, so it is no state."""
    attached = [name for at, name, file in ask(connection, "PRAGMA database_list") if at > 1 and not file]
    schemas = ["main", "temp", *attached]
    return tuple((one, ask(connection, f"PRAGMA {quoted(one)}.schema_version")[0][0]) for one in schemas)


def _shapes(connection: sqlite3.Connection, schema: str) -> Iterator[Shape]:
    def pragma(name: str, of: str) -> list[Any]:
        return ask(connection, f"PRAGMA {quoted(schema)}.{name}({quoted(of)})")

    tables = sorted(ask(connection, f"PRAGMA {quoted(schema)}.table_list"))
    for _, name, kind, _, lacks_rowid, _ in tables:
        if kind not in ("table", "virtual") or name.startswith("sqlite_"):
            continue
        columns = [
            (column, in_key) for _, column, *_, in_key, hidden in pragma("table_xinfo", name) if hidden != 1
        ]
        names = tuple(column for column, _ in columns)
        key = tuple(column for column, in_key in sorted(columns, key=lambda one: one[1]) if in_key)
        rowids = [one for one in ("rowid", "_rowid_", "oid") if one not in map(str.lower, names)]
        address = tuple(map(quoted, key) if lacks_rowid else rowids[:1])
        unique = [
            (index, origin) for _, index, is_unique, origin, _ in pragma("index_list", name) if is_unique
        ]
        conflicts = tuple(
            " AND ".join(
                f"{quoted(column)} = NEW.{quoted(column)} COLLATE {quoted(collation)}"
                for _, _, column, _, collation, is_key in pragma("index_xinfo", index)
                if is_key
            )
            for index, origin in unique
            if origin != "c"
        )
        table, read_whole = f"{quoted(schema)}.{quoted(name)}", kind == "virtual" or not address
        details = _Details(table, address, read_whole, conflicts, counted=len(conflicts) < len(unique))
        yield Shape(table, name if schema == "main" else f"{schema}.{name}", names, key, details)


def _triggers(shape: Shape) -> Iterator[str]:
    table, address, read_whole, conflicts, _ = shape.details

    def tell(row: str) -> str:
        literal = table.replace("'", "''")
        return f"SELECT {_TELL}('{literal}', {', '.join(row + one for one in address)})"

    if read_whole:
        return
    yield f"AFTER INSERT ON {table} BEGIN {tell('NEW.')}; END"
    yield f"AFTER UPDATE ON {table} BEGIN {tell('OLD.')}; {tell('NEW.')}; END"
    yield f"AFTER DELETE ON {table} BEGIN {tell('OLD.')}; END"
    if lookups := "".join(f"{tell('t.')} FROM {table} AS t WHERE {one}; " for one in conflicts):
        yield from (f"BEFORE {change} ON {table} BEGIN {lookups}END" for change in ("INSERT", "UPDATE"))


def copy(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    def refuse_to_wait(status: int, *_: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise sqlite3.OperationalError("database is locked")

    source.backup(target, progress=refuse_to_wait)
