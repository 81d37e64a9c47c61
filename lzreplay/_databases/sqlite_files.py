"""The subject's SQLite databases. It gets a private copy of each file, which starts each stream anew.

A file that it only reads keeps its rows. Once it writes to one, or holds it as its state, the stream
starts again with that database empty. If tables are then missing, it gets the file's, less their rows.
"""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from itertools import count
from types import FrameType
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from lzreplay._base.locations import sqlite_path
from lzreplay._base.patches import patch_calls
from lzreplay._databases.hooks import FOLDER
from lzreplay._databases.sqlite_tables import Link, SqliteReader, ask, disarm
from lzreplay.errors import ReplaySubjectError

if TYPE_CHECKING:
    from lzreplay._databases.watch import Watch

OPENED_EARLY = (
    "The connection was opened before the check, so it cannot be sent to a scratch database. "
    "Connect in the subject's constructor, or name the subject as module:name and do not import it first."
)
_ARGUMENTS = ("database", "timeout", "detect_types", "isolation_level", "check_same_thread", "factory")
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_ALTER_TABLE)
_PRAGMAS_THAT_WRITE = ("application_id", "auto_vacuum", "journal_mode", "schema_version", "user_version")
_numbers = count()


class Database:
    """A scratch file at `path`, which stands for the file `name` if there is one, or else one in memory."""

    def __init__(self, name: str = "", path: str = "") -> None:
        self.name, self.path = name, path
        self._links: list[Link] = []
        self._ours: sqlite3.Connection | None = None
        # What each stream starts with, if not nothing, and what the file held before it was emptied.
        self.start: sqlite3.Connection | None = None
        self.original: sqlite3.Connection | None = None
        self._tables: sqlite3.Connection | None = None
        self.has_real_rows = self.is_from_import = self.is_given = False
        self.is_written = self.is_held = self.is_pooled = self.has_borrowed_tables = False
        self.reader: SqliteReader | None = None

    @property
    def is_state(self) -> bool:
        """One in memory that the subject does not hold counts only if it outlasts the event."""
        lasts = self.is_from_import or self.is_pooled or bool(self.path and not self.is_given)
        return self.is_held or (self.is_written and lasts)

    def tables(self) -> sqlite3.Connection:
        """The original, less its rows."""
        assert self.original
        self._tables = self._tables or _without_rows(self.original)
        return self._tables

    def links(self) -> list[Link]:
        self._links = [link for link in self._links if link.open()]
        return self._links

    def connections(self) -> list[sqlite3.Connection]:
        return [one for link in self.links() if (one := link.open()) and one is not self._ours]

    def add(self, connection: sqlite3.Connection) -> Link:
        self._links.append(link := Link.to(connection))
        return link

    def read(self) -> SqliteReader:
        if self.reader is None:
            if self.path:
                self._ours = sqlite3.Connection(self.path, isolation_level=None, check_same_thread=False)
                self.add(self._ours)
            self.reader = SqliteReader(self.links)
        return self.reader

    def keep_as_start(self) -> None:
        # Pages of a temporary database stay in memory until there are many.
        self.start = self.start or sqlite3.Connection("", check_same_thread=False)
        if self.path:
            with closing(sqlite3.Connection(self.path)) as file:
                _copy(file, self.start)
        for connection in () if self.path else self.connections():
            if connection.in_transaction:
                connection.commit()
            _copy(connection, self.start)

    def reset(self, start: sqlite3.Connection | None) -> None:
        """A connection that a module keeps goes on to the next stream, so this works in place."""
        if self._ours:
            self._ours.close()
        self.reader = self._ours = None
        self.is_written = self.is_held = False
        connections = self.connections()
        try:
            for connection in connections:
                connection.rollback()
                disarm(connection)
                connection.commit()
                if isinstance(connection, Watched):
                    connection.authorize_anew()
            if self.path and not connections:
                self._remove()
            if not start and not connections:
                return
            with (
                closing(sqlite3.Connection(self.path, timeout=0)) as file,
                closing(sqlite3.Connection("")) as empty,
            ):
                _copy(start or empty, file if self.path else connections[0])
        except sqlite3.OperationalError:
            if not connections:
                raise
            # A cursor that was left half read holds a lock.
            for connection in connections:
                connection.close()
            if self.path:
                self.reset(start)

    def close(self) -> None:
        for connection in filter(None, (self._ours, self.start, self.original, self._tables)):
            connection.close()
        if self.path:
            self._remove()

    def _remove(self) -> None:
        for ending in ("", "-wal", "-shm", "-journal"):
            with suppress(FileNotFoundError):
                os.remove(self.path + ending)


class Watched(sqlite3.Connection):
    """A connection that the subject opened."""

    _lzreplay: "tuple[SqliteDatabases, Database, Link]"
    _authorizer: Callable[..., int] | None = None
    may_write = True

    def set_authorizer(self, authorizer_callback: Callable[..., int] | None) -> None:
        self._authorizer = authorizer_callback
        if hasattr(self, "_lzreplay"):
            self.authorize_anew()

    def authorize_anew(self) -> None:
        """Statements that were prepared before are asked about again."""
        owner, database, _ = self._lzreplay
        attached = vars(self).setdefault("_attached", [])
        super().set_authorizer(partial(owner.authorize, database, attached, self._authorizer))

    def close(self) -> None:
        self._leave()
        super().close()

    def __del__(self) -> None:
        with suppress(sqlite3.Error):
            self.close()

    def _leave(self) -> None:
        with suppress(AttributeError, sqlite3.ProgrammingError):
            _, database, link = self._lzreplay
            if database.reader:
                database.reader.check(link, self)


class SqliteDatabases:
    def __init__(self, family: str, watch: "Watch") -> None:
        self._family, self.watch = family, watch
        self._folder = ""
        self.files: dict[str, Database] = {}
        self.in_memory: list[Database] = []
        self._sees_files_until: object = None
        self.has_refused = False

    def __iter__(self) -> Iterator[Database]:
        self.in_memory = [one for one in self.in_memory if one.links()]
        return iter([*self.files.values(), *self.in_memory])

    def connect(self, real: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        given = dict(zip((*_ARGUMENTS, "cached_statements", "uri"), args, strict=False)) | named
        target = os.fsdecode(given.pop("database"))
        name, query = parse(target)
        if self.watch.is_importing and self._may_be_the_source(name):
            return real(*args, **named)
        if not name:
            self.in_memory.append(database := Database())
        else:
            database = self.file(name)
            target, given["uri"] = f"file:{quote(database.path)}?{urlencode(query)}", True
            if database.has_real_rows:
                # `prove` lists the files that the subject reads.
                sys.audit("sqlite3.connect", os.path.relpath(name))
        database.is_from_import |= self.watch.is_importing
        factory = _watched(given.get("factory", sqlite3.Connection))
        connection = real(target, **given | {"factory": factory, "check_same_thread": False})
        connection._lzreplay = self, database, (link := database.add(connection))
        connection.may_write = query.get("mode") != "ro" and "immutable" not in query
        connection.authorize_anew()
        # A file that is locked, or is no database, is for the subject to find out about.
        with suppress(sqlite3.DatabaseError):
            if self.is_only_read(database):
                ask(connection, "PRAGMA query_only = ON")
            if name and not connection.in_transaction:
                ask(connection, "PRAGMA synchronous = OFF")
            if database.reader:
                database.reader.arm(link, connection)
        return connection

    def is_only_read(self, database: Database) -> bool:
        return self.watch.only_reads and os.path.isabs(database.name) and not database.is_given

    def file(self, name: str) -> Database:
        if name not in self.files:
            self.files[name] = database = Database(name, self._new_path())
            # Only `open` finds the revision's file under `compare`, and SQLite might write to the original.
            for ending in ("", "-wal", "-journal") if os.path.isabs(name) else ():
                with suppress(FileNotFoundError), open(name + ending, "rb") as original:  # noqa: SIM117
                    with open(database.path + ending, "wb") as copy:
                        shutil.copyfileobj(original, copy)
            database.has_real_rows = os.path.exists(database.path) and os.path.getsize(database.path) > 0
        if self._sees_files_until is not self.watch.is_handling:
            self._sees_files_until = self.watch.is_handling
            handlers = {"stat": self._stat, "remove": self._remove, "unlink": self._remove}
            patch_calls(self.watch.stack, (), os, handlers)
        database = self.files[name]
        if database.has_real_rows and not database.start and not self.watch.is_importing:
            with suppress(sqlite3.DatabaseError):
                database.keep_as_start()
        return database

    def new_file(self) -> Database:
        database = Database(path := self._new_path(), path)
        self.files[path], database.is_given = database, True
        return database

    def owns(self, connection: object) -> bool:
        if not isinstance(connection, Watched):
            return False
        owner, database, _ = connection._lzreplay
        return owner is self and (not database.path or self.files.get(database.name) is database)

    def database_of(self, connection: sqlite3.Connection) -> Database:
        """One in memory that was opened before the check is taken over as it stands."""
        if isinstance(connection, Watched) and self.owns(connection):
            return connection._lzreplay[1]
        if known := next((one for one in self.in_memory if connection in one.connections()), None):
            return known
        if file := file_of(connection):
            raise ReplaySubjectError(f"the subject holds a connection to {file}. {OPENED_EARLY}")
        self.in_memory.append(database := Database())
        database.add(connection)
        database.is_from_import = True
        database.keep_as_start()
        return database

    def authorize(
        self, database: Database, attached: list[object], theirs: Callable[..., int] | None, *asked: Any
    ) -> int:
        action, subject, value, schema, _ = asked
        schema = subject if action == sqlite3.SQLITE_ALTER_TABLE else schema
        if action == sqlite3.SQLITE_ATTACH and subject not in ("", ":memory:"):
            attached.append(subject)
        elif action == sqlite3.SQLITE_PRAGMA and attached and value and schema not in ("main", "temp"):
            if subject.lower() in _PRAGMAS_THAT_WRITE and (schema or subject.lower() == "journal_mode"):
                return sqlite3.SQLITE_IGNORE
        # Reading a virtual table asks to update the list of tables.
        elif action in _WRITES and (action, subject) != (sqlite3.SQLITE_UPDATE, "sqlite_master"):
            if attached and schema not in ("main", "temp"):
                self.has_refused = True
                return sqlite3.SQLITE_DENY
            if schema != "temp" and not database.is_written and not self.is_only_read(database):
                database.is_written = True
                if database.path or database.is_from_import:
                    self.watch.on_write()
        return theirs(*asked) if theirs else sqlite3.SQLITE_OK

    def close(self) -> None:
        for database in self:
            database.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = ""

    def _new_path(self) -> str:
        if not self._folder:
            name = f"{FOLDER}{self._family}-{os.getpid()}-{next(_numbers)}"
            os.mkdir(folder := os.path.join(os.path.realpath(tempfile.gettempdir()), name), 0o700)
            self._folder = folder
        return os.path.join(self._folder, f"{next(_numbers)}.db")

    def _may_be_the_source(self, name: str) -> bool:
        """An application that a module makes as it loads may be what the events are read through."""
        path = sqlite_path(self.watch.source) if isinstance(self.watch.source, str) else None
        return bool(name and path) and os.path.realpath(path or "") == name

    def _known(self, path: Any, named: dict[str, Any]) -> Database | None:
        is_path = isinstance(path, str | os.PathLike) and named.get("dir_fd") is None
        return self.files.get(os.path.realpath(path)) if is_path else None

    def _stat(self, _: FrameType, real: Callable[..., Any], /, path: Any, **named: Any) -> Any:
        database = self._known(path, named)
        return real(database.path if database else path, **named)

    def _remove(self, _: FrameType, real: Callable[..., Any], /, path: Any, **named: Any) -> None:
        if (database := self._known(path, named)) and not database.is_given:
            os.lstat(database.path)
            is_held = database.is_held
            database.reset(None)
            database.is_written, database.is_held = True, is_held
        else:
            real(path, **named)


def file_of(connection: sqlite3.Connection) -> str:
    return str(ask(connection, "PRAGMA database_list")[0][2])


def _without_rows(full: sqlite3.Connection) -> sqlite3.Connection:
    bare = sqlite3.Connection("", isolation_level=None, check_same_thread=False)
    shadows = {name for _, name, kind, *_ in ask(full, "PRAGMA table_list") if kind == "shadow"}
    for name, statement in ask(full, "SELECT name, sql FROM sqlite_master ORDER BY type != 'table', rowid"):
        if name not in shadows and not name.startswith("sqlite_"):
            bare.execute(statement)
    bare.execute(f"PRAGMA user_version = {ask(full, 'PRAGMA user_version')[0][0]}")
    return bare


def parse(target: str) -> tuple[str, dict[str, str]]:
    """A file's real path, or the name of a database that is shared in memory, or nothing."""
    if not target.startswith("file:"):
        return ("" if target in ("", ":memory:") else os.path.realpath(target)), {}
    url = urlsplit(target)
    path, query = unquote(url.path), dict(parse_qsl(url.query))
    if path not in ("", ":memory:") and query.get("mode") != "memory" and query.get("vfs") != "memdb":
        return os.path.realpath(path), query
    is_shared = query.get("cache") == "shared" or (query.get("vfs") == "memdb" and path.startswith("/"))
    return (f"memory:{path}", {"cache": "shared"}) if is_shared else ("", {})


@cache
def _watched(factory: type) -> type:
    bases = (Watched,) if factory is sqlite3.Connection else (Watched, factory)
    return type(factory.__name__, bases, {"__module__": factory.__module__})


def _copy(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    def refuse_to_wait(status: int, *_: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise sqlite3.OperationalError("database is locked")

    source.backup(target, progress=refuse_to_wait)
