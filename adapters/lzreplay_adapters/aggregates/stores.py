"""The two tables of a store in SQLite or PostgreSQL, read in pages within one transaction."""

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from lzreplay import ReplaySourceError
from lzreplay.adapter import PrivateCopy, import_extra
from lzreplay_adapters import postgres
from lzreplay_adapters.aggregates.places import APPLICATION, EVENTS_TABLE, Place
from lzreplay_adapters.sqlite import SQLITE_ERRORS, connect_read_only, failure_cause, quote

# originator_id as stored, originator_version, topic, state, and the position (0 for a snapshot).
Row = tuple[str, int, str, bytes, int]

PAGE_ROWS = 2000
# In the store that is made of a folder, each file has this many positions to itself.
POSITIONS_PER_FILE = 2**40
_UNDASHED = re.compile(r"[0-9a-f]{32}").fullmatch
_DASHED = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
# A file that we wrote has this application id, and these flags as its user version.
OURS, TEXT_IDS, OF_FOLDER = int.from_bytes(b"lzrp"), 1, 2
_POSTGRES_COLUMNS = "originator_id::text AS id_text, originator_version, topic, state"
_COLUMN_TYPES = (
    "SELECT attname::text, atttypid::regtype::text FROM pg_attribute WHERE attrelid = to_regclass(%s)"
)
_EVENT_TABLES = (
    "SELECT quote_ident(nspname) || '.' || quote_ident(relname), nspname::text, relname::text "
    "FROM pg_attribute JOIN pg_class c ON attrelid = c.oid JOIN pg_namespace n ON relnamespace = n.oid "
    "WHERE attname = 'originator_id' AND relkind IN ('r', 'p', 'v') AND relname !~ 'snapshots$' ORDER BY 1"
)


def stream_id(key: str) -> str:
    """SQLite stores a UUID without its dashes, and PostgreSQL with them."""
    return f"{key[:8]}-{key[8:12]}-{key[12:16]}-{key[16:20]}-{key[20:]}" if _UNDASHED(key) else key


def is_uuid(stream: str) -> bool:
    return _DASHED(stream) is not None


def spellings(stream: str) -> tuple[str, ...]:
    return (stream.replace("-", ""), stream) if _DASHED(stream) else (stream,)


def snapshots_table(events_table: str) -> str:
    return events_table.removesuffix("events") + "snapshots"


def _snapshots_of(table: str, columns: Collection[str]) -> str:
    return "snapshots" if APPLICATION in columns and table == EVENTS_TABLE else snapshots_table(table)


class EventTable:
    """`query` selects rows, and ends with a condition that others can be added to."""

    def __init__(self, store: "Store", query: str) -> None:
        self._store, self._query = store, query

    def rows(self, stream: str) -> Iterator[Row]:
        for key in map(self._store.as_stored, spellings(stream)):
            page = self._page("originator_id = ?", "originator_version", [key])
            if not page:
                continue
            yield from page
            while len(page) == PAGE_ROWS:
                after = "originator_id = ? AND originator_version > ?"
                yield from (page := self._page(after, "originator_version", [key, page[-1][1]]))
            return

    def rows_of_each(self, keys: list[str]) -> dict[str, list[Row]] | None:
        """By stored id, in one round trip, or None if that is too much to hold."""
        among, parameters = self._store.among(keys)
        page = self._page(f"originator_id {among}", "originator_id, originator_version", parameters)
        if len(page) == PAGE_ROWS:
            return None
        return {key: list(rows) for key, rows in groupby(page, itemgetter(0))}

    def in_order(self, file: str | None = None) -> Iterator[Row]:
        """All rows, or those that came from one `file` of a folder."""
        position = self._store.position
        # In SQLite's order, 0 follows the slash.
        within, ends = ("originator_id BETWEEN ? AND ?", [f"{file}/", f"{file}0"]) if file else ("1 = 1", [])
        yield from (page := self._page(within, position, ends))
        while len(page) == PAGE_ROWS:
            yield from (page := self._page(f"{within} AND {position} > ?", position, [*ends, page[-1][4]]))

    def _page(self, condition: str, order: str, parameters: list[Any]) -> list[Row]:
        condition = condition.replace("?", self._store.placeholder)
        query = f"{self._query} AND {condition} ORDER BY {order} LIMIT {PAGE_ROWS}"
        return self._store.select(query, parameters)


class Store(ABC):
    """`name` is safe to show. With `text_ids`, an id that reads as a UUID is still a str.

    In a store that `is_of_folder`, each id begins with the name of its file and a slash.
    """

    is_of_folder = False
    is_export = False
    # Whether it is a file that `eventsourcing.sqlite` keeps, whose table is the same for any application.
    is_nameless = False
    name: str
    events: EventTable
    snapshots: EventTable | None
    text_ids: bool
    position: str
    placeholder: str

    def stream_ids(self) -> list[str]:
        keys = list(self._keys())
        if not all(type(key) is str for key in keys):
            raise ReplaySourceError(
                f"{self.name} has an event whose originator_id is not text. If another persistence module "
                "wrote it, give env: as the source."
            )
        ids = list(map(stream_id, keys))
        if len(set(ids)) < len(ids):
            [(twice, _)] = Counter(ids).most_common(1)
            raise ReplaySourceError(f"{self.name} lists the id {twice} twice, as with dashes and without")
        return ids

    def each_stream_id(self) -> Iterator[str]:
        """One page at a time, unless an odd id calls for the checks of `stream_ids`."""
        is_checked = False
        for key in self._keys():
            if not is_checked and (type(key) is not str or key != self.likely_key(stream_id(key))):
                is_checked = bool(self.stream_ids())
            yield stream_id(key)

    def _keys(self) -> Iterator[str]:
        yield from (page := self.keys_after(None))
        while len(page) == PAGE_ROWS:
            yield from (page := self.keys_after(page[-1]))

    def likely_key(self, stream: str) -> str:
        """How this store usually spells the id."""
        return stream

    def as_stored(self, key: str) -> Any:
        """The value to compare the column of ids with."""
        return key

    def exported(self, row: Row) -> Row:
        """With its id as `eventsourcing` would store it in SQLite."""
        return row

    def _choose(self, places: Sequence[Place]) -> tuple[Place, dict[str, str], str] | None:
        """The first place with the application's events, its columns' types, and an SQL test for its rows."""
        others = None
        for place in places:
            columns = self._columns(place)
            if not columns.keys() >= {"originator_id", place.column}:
                continue
            if APPLICATION not in columns:
                return place, columns, "1 = 1"
            table, is_own = self._sql_name(place), f"{APPLICATION} = {self._literal(place.application)}"
            if self.select(f"SELECT 1 FROM {table} WHERE {is_own} LIMIT 1"):
                return place, columns, is_own
            others = self.select(f"SELECT DISTINCT {APPLICATION} FROM {table} ORDER BY 1")
        if others is None:
            return None
        found = f" It has those of {', '.join(str(name) for (name,) in others)}." if others else ""
        raise ReplaySourceError(
            f"{self.name} has no events of the application {places[0].application}.{found}"
        )

    def _lacks(self, table: str, tables: Collection[str]) -> ReplaySourceError:
        lack = f"{table} is no table of events" if table in tables else f"there is no table {table}"
        found = f" It has {', '.join(tables)}: pick one with --events-table." if tables else ""
        return ReplaySourceError(f"{self.name} has no events: {lack}.{found}")

    def _sql_name(self, place: Place) -> str:
        return quote(place.table)

    def _literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    @abstractmethod
    def _columns(self, place: Place) -> dict[str, str]:
        """The type of each column, if there is such a table."""

    @abstractmethod
    def keys_after(self, last: str | None) -> list[str]:
        """The next page of originator_ids, as stored."""

    @abstractmethod
    def select(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def among(self, keys: list[str]) -> tuple[str, list[Any]]:
        """The SQL that follows a column to test it against `keys`, and its parameters."""

    @abstractmethod
    def view(self) -> Any:
        """A token with which another process sees the same rows."""

    @abstractmethod
    def close(self) -> None: ...


class SqliteStore(Store):
    """Rows past `head` are left out. SQLite has one writer at a time, so none commits below it."""

    position, placeholder = "rowid", "?"

    def __init__(
        self,
        name: str,
        places: Sequence[Place] = (Place(),),
        *,
        text_ids: bool,
        head: int | None = None,
        copy: PrivateCopy | None = None,
    ) -> None:
        """`name` is the file's path, unless a private `copy` is read."""
        self.name, self.text_ids, self._copy = name, text_ids, copy
        self._connection: Any = copy.database if copy else connect_read_only(name)
        try:
            self._find_tables(places, head)
            [(writer, flags)] = self.select("SELECT * FROM pragma_application_id, pragma_user_version")
            if writer == OURS:
                self.is_export = True
                self.text_ids |= bool(flags & TEXT_IDS)
                self.is_of_folder = bool(flags & OF_FOLDER)
            # The library turns WAL mode on. An export, which may be of any kind of store, lacks it.
            self.is_nameless &= self.select("PRAGMA journal_mode") == [("wal",)]
        except BaseException:
            self.close()
            raise

    def _find_tables(self, places: Sequence[Place], head: int | None) -> None:
        if not (chosen := self._choose(places)):
            tables = self.select("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1")
            raise self._lacks(places[0].table, [name for (name,) in tables])
        place, columns, is_own = chosen
        events = self._events = quote(place.table)
        self.is_nameless = "id" not in columns
        # SQLAlchemy stores a UUID as its 16 bytes.
        self._has_binary_ids = columns["originator_id"] == "BINARY(16)"
        self._key = "lower(hex(originator_id))" if self._has_binary_ids else "originator_id"
        self.text_ids &= not (self._has_binary_ids or APPLICATION in columns)
        selected = f"SELECT {self._key}, originator_version, topic, state"
        self._head: int = head or self.select(f"SELECT coalesce(max(rowid), 0) FROM {events}")[0][0]
        # The + keeps SQLite from choosing the rowid over the index of ids.
        self._visible = is_own if head is None else f"{is_own} AND +rowid <= {head:d}"
        self.events = EventTable(self, f"{selected}, rowid FROM {events} WHERE {self._visible}")
        self.snapshots = None
        if self._columns(snapshots := Place(_snapshots_of(place.table, columns))):
            of_later_event = (
                f"EXISTS (SELECT 1 FROM {events} e WHERE {is_own} AND e.originator_id = s.originator_id "
                f"AND e.originator_version = s.originator_version AND e.rowid > {self._head:d})"
            )
            visible = is_own if head is None else f"{is_own} AND NOT {of_later_event}"
            self.snapshots = EventTable(
                self, f"{selected}, 0 FROM {quote(snapshots.table)} s WHERE {visible}"
            )

    def _columns(self, place: Place) -> dict[str, str]:
        return dict(self.select("SELECT lower(name), type FROM pragma_table_info(?)", [place.table]))

    def likely_key(self, stream: str) -> str:
        return stream if self.text_ids else spellings(stream)[0]

    def as_stored(self, key: str) -> Any:
        return bytes.fromhex(key) if self._has_binary_ids and _UNDASHED(key) else key

    def keys_after(self, last: str | None) -> list[str]:
        after, parameters = ("1 = 1", []) if last is None else ("originator_id > ?", [self.as_stored(last)])
        query = f"SELECT {self._key} FROM {self._events} WHERE {self._visible} AND {after}"
        query += f" GROUP BY originator_id ORDER BY originator_id LIMIT {PAGE_ROWS}"
        return [key for (key,) in self.select(query, parameters)]

    def select(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return list(self._connection.execute(query, parameters))
        except SQLITE_ERRORS as error:
            raise ReplaySourceError(f"cannot read {self.name}: {failure_cause(error)}") from None
        finally:
            if not self._copy:
                self._connection.check_unchanged()

    def among(self, keys: list[str]) -> tuple[str, list[Any]]:
        return f"IN ({', '.join('?' * len(keys))})", list(map(self.as_stored, keys))

    def view(self) -> Any:
        return self._copy.share() if self._copy else (os.path.abspath(self.name), self._head)

    def close(self) -> None:
        (self._copy or self._connection).close()


class PostgresStore(Store):
    """`view` names a snapshot that another connection has exported, and holds open."""

    placeholder = "%s"

    def __init__(
        self, name: str, settings: dict[str, Any], places: Sequence[Place], view: str | None
    ) -> None:
        self.name = name
        # The first failure ends the transaction, so it is the cause of each later one.
        self._first_cause: str | None = None
        self._psycopg = import_extra("psycopg", "postgres")
        settings = postgres.CONNECTION_DEFAULTS | settings
        try:
            # A pooler such as PgBouncer may not keep prepared statements.
            self._connection = self._psycopg.connect(**settings, prepare_threshold=None)
        except self._psycopg.Error as error:
            raise self._failure(error) from None
        try:
            self._begin(view)
            self._find_tables(places)
        except BaseException:
            self.close()
            raise

    def _begin(self, view: str | None) -> None:
        self._connection.read_only = True
        self._connection.isolation_level = self._psycopg.IsolationLevel.REPEATABLE_READ
        if view:
            self.select(f"SET TRANSACTION SNAPSHOT {self._psycopg.sql.quote(view)}")
        # The transaction is idle while the subject, or the workers, are busy.
        self.select("SET LOCAL idle_in_transaction_session_timeout = 0")
        self.select(postgres.REFUSE_HIDDEN_ROWS)

    def _find_tables(self, places: Sequence[Place]) -> None:
        if not (chosen := self._choose(places)):
            tables = {name: (schema, table) for name, schema, table in self.select(_EVENT_TABLES)}
            if places[0].table in tables:
                schema, table = tables[places[0].table]
                chosen = self._choose([replace(place, schema=schema, table=table) for place in places])
            if not chosen:
                raise self._lacks(self._sql_name(places[0]).replace("%%", "%"), tables)
        place, columns, is_own = chosen
        self.text_ids = columns["originator_id"] != "uuid"
        self.position = "notification_id" if "notification_id" in columns else "id"
        self._events = f"{self._sql_name(place)} WHERE {is_own}"
        self.events = EventTable(self, f"SELECT {_POSTGRES_COLUMNS}, {self.position} FROM {self._events}")
        snapshots = replace(place, table=_snapshots_of(place.table, columns))
        query = f"SELECT {_POSTGRES_COLUMNS}, 0 FROM {self._sql_name(snapshots)} WHERE {is_own}"
        self.snapshots = EventTable(self, query) if self._columns(snapshots) else None

    def _sql_name(self, place: Place) -> str:
        return ".".join(quote(name) for name in (place.schema, place.table) if name).replace("%", "%%")

    def _literal(self, text: str) -> str:
        return str(self._psycopg.sql.quote(text)).replace("%", "%%")

    def _columns(self, place: Place) -> dict[str, str]:
        return dict(self.select(_COLUMN_TYPES, [self._sql_name(place).replace("%%", "%")]))

    def exported(self, row: Row) -> Row:
        return row if self.text_ids else (row[0].replace("-", ""), *row[1:])

    def keys_after(self, last: str | None) -> list[str]:
        after, parameters = ("1 = 1", []) if last is None else ("originator_id > %s", [last])
        ids = f"SELECT DISTINCT originator_id FROM {self._events} AND {after} ORDER BY 1 LIMIT {PAGE_ROWS}"
        query = f"SELECT originator_id::text FROM ({ids}) ids ORDER BY ids.originator_id"
        return [key for (key,) in self.select(query, parameters)]

    def select(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            cursor = self._connection.execute(query, parameters, binary=True)
            return list(cursor.fetchall()) if cursor.description else []
        except self._psycopg.Error as error:
            raise self._failure(error) from None

    def among(self, keys: list[str]) -> tuple[str, list[Any]]:
        return "= ANY(?)", [keys]

    def view(self) -> Any:
        return self.select("SELECT pg_export_snapshot()")[0][0]

    def close(self) -> None:
        self._connection.close()

    def _failure(self, error: Exception) -> ReplaySourceError:
        self._first_cause = self._first_cause or postgres.failure_cause(error)
        return ReplaySourceError(f"cannot read {self.name}: {self._first_cause}")
