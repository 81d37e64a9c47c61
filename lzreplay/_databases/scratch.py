"""All of a session's scratch databases, and what is done to them between streams."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from lzreplay._base.locations import database_kind, sqlite_path
from lzreplay._base.module_state import remember_modules
from lzreplay._base.user_code import raised_at
from lzreplay._databases.empty_lookups import EmptyLookups
from lzreplay._databases.handles import ends_of
from lzreplay._databases.hooks import django_connections
from lzreplay._databases.postgres_drivers import IDLE, READ_ONLY, ask, connection_classes, is_ours, options_of
from lzreplay._databases.postgres_schema import Schema
from lzreplay._databases.sqlite_database import Database
from lzreplay._databases.sqlite_files import OPENED_EARLY, SqliteDatabases, Watched, file_of, parse
from lzreplay._databases.sqlite_survey import keep_unwritten_tables
from lzreplay._databases.sqlite_tables import IN_USE, Link
from lzreplay._databases.sqlite_tables import ask as ask_sqlite
from lzreplay.errors import ReplaySubjectError, ReplayUsageError

if TYPE_CHECKING:
    from lzreplay._databases.watch import Watch

_NEEDS_SCRATCH = "Give --scratch-db URL, and its tables are rebuilt in a schema of their own there."
_ELSEWHERE = "Leave the schema out of each table's name, and do not set search_path."
_REFERENCE_DATA = (
    "Make and fill it in a --setup function, or read the real one through a connection of its own, with "
    f"options={READ_ONLY!r}. A subject that writes no table needs no --scratch-db."
)
# The server's codes for a missing table, a refused write, and a schema that is denied or missing.
_NO_SUCH_TABLE = "42P01"
_READ_ONLY, _NOT_ITS_SCHEMA = "25006", ("42501", "3F000")


class Scratch:
    def __init__(self, family: str, watch: "Watch") -> None:
        self._family, self._pid = family, os.getpid()
        self.sqlite = SqliteDatabases(family, watch)
        self.schema: Schema | None = None
        self.opened_by_imports: weakref.WeakSet[Any] = weakref.WeakSet()
        self.sessions: weakref.WeakSet[Any] = weakref.WeakSet()
        # The settings of each PostgreSQL connection that was sent to the scratch schema instead.
        self.diverted: list[dict[str, str]] = []
        self._locked: weakref.WeakSet[Any] = weakref.WeakSet()
        self._pooled: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lacks_tables = self._has_begun = self.has_locks = self.has_asyncpg = False
        self._making = threading.Lock()
        # Set once following the changed rows has missed one.
        self.reads_whole = False
        self.needs_survey = self._is_surveying = False
        self._put_modules_back: Callable[[], None] | None = None

    def serve(self, watch: "Watch") -> None:
        self._watch = self.sqlite.watch = watch
        # Another check may have other code and other events.
        for database in self.sqlite:
            database.take_rows_back(is_input=False)
        self.lookups = EmptyLookups(self.diverted)

    def remember_modules(self) -> None:
        self._put_modules_back = self._put_modules_back or remember_modules()

    def postgres(self) -> Schema:
        if not self._watch.url:
            raise ReplayUsageError(f"the subject keeps its state in PostgreSQL. {_NEEDS_SCRATCH}")
        with self._making:
            self.schema = self.schema or Schema(self._watch.url, self._family)
        self.schema.is_from_import |= self._watch.is_importing
        return self.schema

    def is_address(self, value: object) -> bool:
        """Whether the value names a database for which the subject was given a scratch one."""
        if not isinstance(value, str) or not value:
            return False
        names = ("host", "port", "dbname", "user", "password")
        parts = {one.get(name) for one in self.diverted for name in names}
        with suppress(ValueError, ReplayUsageError):
            if database_kind(value) == "postgresql":
                return unquote(urlsplit(value).path[1:]) in parts
            if self.diverted and (value in parts or any(f"dbname={one}" in value.split() for one in parts)):
                return True
            if (path := sqlite_path(value)) == ":memory:":
                return bool(self.sqlite.has_opened_memory)
            return bool(path) and os.path.realpath(path or "") in self.sqlite.files
        return False

    def hold(self, handle: Any) -> None:
        """Have the database behind a handle observed."""
        for end in ends_of(handle):
            if isinstance(end, sqlite3.Connection):
                if getattr(end, "may_write", True) and (isinstance(end, Watched) or Link.to(end).open()):
                    self._hold(end)
            elif not (url := getattr(end, "url", None)) or url.get_driver_name().startswith("psycopg"):
                self._hold_postgres(end)
            elif url.get_backend_name() == "sqlite":
                self._hold_sqlite_engine(end)
            elif not self._watch.only_reads:
                raise ReplaySubjectError(
                    f"the subject holds an engine for {url.drivername}, whose tables cannot be observed. "
                    "Use SQLite, or PostgreSQL through psycopg or psycopg2."
                )

    def accepts(self, connection: Any, record: Any) -> bool:
        """Whether the subject may have a connection that one of SQLAlchemy's pools hands out."""
        if isinstance(connection, sqlite3.Connection):
            if not self.sqlite.owns(connection) and file_of(connection):
                return False
            if not (database := self.sqlite.database_of(connection)).path:
                database.is_pooled = database.is_written = True
                self._watch.on_write()
                if database.is_from_import:
                    return True
        elif isinstance(connection, connection_classes()) and not self._watch.is_importing:
            is_guarded = self._is_in_schema(connection) or READ_ONLY in options_of(connection)
            if not is_guarded:
                return False
        if not self._watch.is_importing:
            self._pooled.add(record)
        return True

    def lock(self, connections: Iterable[Any]) -> None:
        """Until the batch of streams ends, let connections to the user's own databases only read."""
        for one in connections:
            self.has_locks = True
            if not isinstance(one, sqlite3.Connection):
                is_idle = not one.closed and one.info.transaction_status == IDLE
                if is_idle and not is_ours(one) and not self._is_in_schema(one):
                    before = ask(one, "SHOW default_transaction_read_only")
                    ask(one, "SET default_transaction_read_only = on")
                    self._locked.add(one)
                    self._watch.stack.callback(self._locked.discard, one)
                    self._watch.stack.callback(
                        _unlock, ask, one, f"SET default_transaction_read_only = {before}"
                    )
                continue
            # It may be closed, or belong to another thread.
            with suppress(sqlite3.Error):
                is_copy = self.sqlite.owns(one)
                if self.sqlite.is_only_read(self.sqlite.database_of(one)) if is_copy else file_of(one):
                    [(was_on,)] = ask_sqlite(one, "PRAGMA query_only")
                    ask_sqlite(one, "PRAGMA query_only = ON")
                    self._watch.stack.callback(_unlock, ask_sqlite, one, f"PRAGMA query_only = {was_on}")

    def explained(self, error: BaseException) -> BaseException:
        """Turn an error that our guards on the databases caused into advice. Any other is returned as is."""
        cause: Any = getattr(error, "orig", None) or error.__cause__ or error
        for one in (error, cause):
            name = getattr(one, "sqlite_errorname", None)
            state = getattr(one, "sqlstate", None) or getattr(one, "pgcode", None)
            self._lacks_tables |= name == "SQLITE_ERROR" and str(one).startswith("no such table")
            where = f" ({location})" if (location := raised_at(error)) else ""
            if state == _NOT_ITS_SCHEMA[0] and self.lookups.denied:
                table = str(one).splitlines()[0].rpartition(" ")[2]
                advice = (
                    f"uses the table {table}, which has rows in its own database that the scratch schema "
                    f"lacks. {_REFERENCE_DATA} If it can do without them, give --ignore {table}."
                )
                self.lookups.refusal = f"the subject{where} {advice}"
            elif name == "SQLITE_AUTH" and self.sqlite.has_refused:
                advice = "wrote to an attached file, which it may only read. Open it with sqlite3.connect."
            elif self._watch.only_reads and (name == "SQLITE_READONLY" or state == _READ_ONLY):
                advice = "tried to write to a database that is not a scratch one, and may only read it."
            elif name == "SQLITE_READONLY" and self.has_locks:
                advice = f"tried to write to a SQLite file. {OPENED_EARLY}"
            elif state == _READ_ONLY and self.has_asyncpg:
                advice = "wrote through asyncpg, which can only read here. Use psycopg and --scratch-db."
            elif state == _READ_ONLY and not self._watch.url:
                advice = f"tried to write to PostgreSQL, which it may only read. {_NEEDS_SCRATCH}"
            elif state == _READ_ONLY and self.has_locks:
                advice = f"tried to write to PostgreSQL. {OPENED_EARLY}"
            elif state in _NOT_ITS_SCHEMA and self.schema:
                advice = f"reached outside the scratch schema: {str(one).splitlines()[0]}. {_ELSEWHERE}"
            elif state == _NO_SUCH_TABLE and self.schema and not self._watch.only_reads:
                advice = f"lacks a table in the scratch schema: {str(one).splitlines()[0]}. {_REFERENCE_DATA}"
            else:
                continue
            return ReplaySubjectError(f"the subject{where} {advice}")
        return error

    def begin_stream(self) -> None:
        """The first time, keep what imports have made as the start of every stream."""
        for database in self.sqlite:
            if database.is_from_import and not database.start:
                database.cleared_by_imports |= database.use.cleared
                database.keep_as_start()
                database.reset(database.start)
            if database.original or (database.has_real_rows and database.may_write and not database.is_input):
                self.remember_modules()
        if self.schema and self.schema.is_from_import and not self._has_begun:
            self.schema.keep_as_start()
            self._has_begun = True

    def is_misled(self, database: Database) -> bool:
        """Whether the subject may be building its state on top of the rows of its real file."""
        # One that finds its work done already writes nothing.
        may_skip = database.may_write and database.use.read and not self.sqlite.is_only_read(database)
        return database.has_real_rows and not database.is_input and bool(database.is_state or may_skip)

    def end_stream(self, *, rebuilds: bool, saw_tables: bool) -> bool:
        """Put each database back to its start. True if the stream must be replayed again, from another."""
        for session in list(self.sessions):
            # One that is async can be closed only on its loop, which has gone.
            with suppress(Exception):
                session.close()
        for record in list(self._pooled):
            record.invalidate()
        self.sessions, self._pooled = weakref.WeakSet(), weakref.WeakSet()
        with IN_USE:
            again = self._restart_sqlite(rebuilds=rebuilds, saw_tables=saw_tables)
        if self.schema:
            self.schema.reset()
            if self.lookups.denied:
                self.schema.allow_reading()
        self._lacks_tables = False
        if self._put_modules_back and (again or self._is_surveying):
            self._put_modules_back()
        elif not again:
            self._put_modules_back = None
        return again

    def check_lookups(self, sizes: Mapping[str, int]) -> None:
        """Refuse lookups in tables that lack their real rows. `sizes` are those before the first event."""
        if not self._is_surveying:
            if self.lookups.refusal:
                raise ReplaySubjectError(self.lookups.refusal)
            if self._watch.has_setup and self.schema:
                self.lookups.filled.update(self.schema.saved)
            self.needs_survey |= self.lookups.doubts(sizes)

    def check_updates(self, database: Database, observed: Collection[str]) -> None:
        needed = database.original.needed if database.original and not self._is_surveying else ()
        if table := min((one for one in observed if one.lower() in needed), default=None):
            raise ReplaySubjectError(
                f"events update or delete rows of the table {table} that {os.path.relpath(database.name)} "
                "has and the replay does not make, so that work cannot be checked. Delete the table's rows "
                "and insert those to start from, in a --setup function or the constructor. If the subject "
                f"can do without them, give --ignore {table}."
            )

    def survey(self, replay_all: Callable[[], None]) -> None:
        """Replay the whole source, as often as it takes to learn which tables must keep their real rows."""
        self.needs_survey, self._is_surveying = False, True
        originals = {
            one: one.original for one in self.sqlite if one.original and not one.original.is_surveyed
        }
        try:
            keep_unwritten_tables(originals, replay_all)
            self.lookups.judge(replay_all)
        finally:
            self._is_surveying = False
        for database, original in originals.items():
            original.is_surveyed = True
            if not original.so_far.written:
                database.take_rows_back(is_input=True)

    def _restart_sqlite(self, *, rebuilds: bool, saw_tables: bool) -> bool:
        databases, again = list(self.sqlite), False
        for one in databases:
            if rebuilds and self.is_misled(one) and one.start:
                one.set_rows_aside()
                again = True
            elif one.original:
                lacks_tables = self._lacks_tables or (one.is_held and not saw_tables)
                again |= one.original.learn(one.use, lacks_tables=lacks_tables)
        if again:
            self.needs_survey = False
        elif not self._is_surveying:
            used = [one for one in databases if one.is_held or one.use.read or one.use.updated]
            self.needs_survey |= any(one.original and one.original.needs_survey(one.use) for one in used)
            again = self.needs_survey
        for one in databases:
            if one.original and not again:
                one.original.next_stream()
            if one.is_given:
                self.sqlite.files.pop(one.name).close()
            elif (one.is_written or one.reader or one.original) and (one.path or one.is_from_import):
                one.restart()
            one.is_held = False
        return again

    def close_all_but_the_imports(self) -> bool:
        """Close the databases, except those that the subject's modules hold. Say whether any is left."""
        for wrapper in django_connections():
            if self.sqlite.owns(wrapper.connection) or self._is_in_schema(wrapper.connection):
                wrapper.close()
        if self.schema and not self.schema.is_from_import:
            schema, self.schema = self.schema, None
            schema.drop()
        for name, database in list(self.sqlite.files.items()):
            is_prepared = database.is_from_import and not database.has_real_rows
            if not is_prepared and (
                (database.has_real_rows and not database.is_from_import) or not database.connections()
            ):
                self.sqlite.files.pop(name).close()
        if self.schema or self.sqlite.files or any(one.is_from_import for one in self.sqlite):
            return True
        self.close()
        return bool(self.opened_by_imports)

    def close(self) -> None:
        if os.getpid() == self._pid:
            self.sqlite.close()
            if schema := self.schema:
                self.schema = None
                schema.drop()

    def _hold(self, connection: sqlite3.Connection) -> None:
        if self.sqlite.owns(connection) or not self._watch.only_reads:
            database = self.sqlite.database_of(connection)
            database.is_held |= not self.sqlite.is_only_read(database) and not database.is_given

    def _hold_sqlite_engine(self, engine: Any) -> None:
        name, query = parse(engine.dialect.create_connect_args(engine.url)[0][0])
        busy = [
            one for one in self.sqlite if one.is_pooled and any(c.in_transaction for c in one.connections())
        ]
        if name:
            database = self.sqlite.file(name)
            is_input = query.get("mode") == "ro" or self.sqlite.is_only_read(database) or database.is_given
            database.is_held |= not is_input
        elif not busy and not engine.dialect.is_async:
            # Such an engine has one connection. To give it back would roll back its work, if it had any.
            with closing(engine.raw_connection()) as pooled:
                self._hold(pooled.driver_connection)

    def _hold_postgres(self, end: Any) -> None:
        if self._watch.only_reads:
            return
        # Both drivers' pools keep their idle connections there.
        connections: Any = [end] if isinstance(end, connection_classes()) else getattr(end, "_pool", ())
        # One that can only read is a source of reference data.
        writers = [one for one in connections if not one.closed and READ_ONLY not in options_of(one)]
        if self._watch.url and (writers or not connections):
            self.postgres().is_held = True
        for one in writers:
            if not self._is_in_schema(one) and (self._watch.url or one not in self._locked):
                raise ReplaySubjectError(
                    f"the subject holds a connection to its own PostgreSQL. {OPENED_EARLY}"
                )

    def _is_in_schema(self, connection: Any) -> bool:
        return self.schema is not None and connection in self.schema.open_connections()


def _unlock(run: Callable[[Any, str], object], connection: Any, statement: str) -> None:
    """Undo a lock, unless the subject has closed the connection. A transaction is rolled back first."""
    with suppress(Exception):
        if getattr(getattr(connection, "info", None), "transaction_status", IDLE) != IDLE:
            connection.rollback()
        run(connection, statement)
