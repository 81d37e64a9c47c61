"""The subject's SQLite connections. Each one to a file reaches a private copy."""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import count
from types import FrameType
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from lzreplay._base.locations import sqlite_path
from lzreplay._base.patches import patch_calls
from lzreplay._databases.file_calls import FOLDER
from lzreplay._databases.sqlite_database import Database
from lzreplay._databases.sqlite_seeds import MATCHED
from lzreplay._databases.sqlite_tables import IN_USE, Link, ask
from lzreplay.errors import ReplaySubjectError

if TYPE_CHECKING:
    from lzreplay._databases.watch import Watch

OPENED_EARLY = (
    "The connection was opened before the check, so it cannot be sent to a scratch database. "
    "Connect in the subject's constructor, or name the subject as module:name and do not import it first."
)
_ARGUMENTS = ("database", "timeout", "detect_types", "isolation_level", "check_same_thread", "factory")
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_ALTER_TABLE)
_CREATIONS = tuple(
    getattr(sqlite3, f"SQLITE_CREATE_{kind}") for kind in ("TABLE", "VTABLE", "VIEW", "INDEX", "TRIGGER")
)
_PRAGMAS_THAT_WRITE = ("application_id", "auto_vacuum", "journal_mode", "schema_version", "user_version")
_numbers = count()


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
        """Set the authorizer again, so that SQLite also asks about statements that are already prepared."""
        owner, database, _ = self._lzreplay
        attached = vars(self).setdefault("_attached", [])
        super().set_authorizer(partial(owner.authorize, database, attached, self._authorizer))

    def close(self) -> None:
        # A daemon thread that Python has stopped may hold the lock for good.
        if sys.is_finalizing():
            return
        with IN_USE:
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
        self.has_refused = self.has_opened_memory = False

    def __iter__(self) -> Iterator[Database]:
        for gone in [one for one in self.in_memory if not one.links()]:
            self.in_memory.remove(gone)
            gone.close()
        return iter([*self.files.values(), *self.in_memory])

    def connect(self, real: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        given = dict(zip((*_ARGUMENTS, "cached_statements", "uri"), args, strict=False)) | named
        target = os.fsdecode(given.pop("database"))
        name, query = parse(target)
        if self.watch.is_importing and self._may_be_the_source(name):
            return real(*args, **named)
        if not name:
            self.in_memory.append(database := Database())
            self.has_opened_memory = True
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
        database.may_write |= connection.may_write
        connection.authorize_anew()
        connection.create_function(MATCHED, -1, partial(self._matched, database))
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
            patch_calls(self.watch.stack, (), os, {"stat": self._stat})
        database = self.files[name]
        if database.has_real_rows and not database.start and not self.watch.is_importing:
            with suppress(sqlite3.DatabaseError):
                database.keep_as_start()
            self.watch.scratch.remember_modules()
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
        """The connection's database. One in memory that predates the check is taken over as it stands."""
        if isinstance(connection, Watched) and self.owns(connection):
            return connection._lzreplay[1]
        if known := next((one for one in self.in_memory if connection in one.connections()), None):
            return known
        if file := file_of(connection):
            raise ReplaySubjectError(f"the subject holds a connection to {file}. {OPENED_EARLY}")
        self.in_memory.append(database := Database())
        database.add(connection)
        database.is_from_import = database.was_taken_over = True
        database.keep_as_start()
        return database

    def authorize(
        self, database: Database, attached: list[object], theirs: Callable[..., int] | None, *asked: Any
    ) -> int:
        action, subject, value, schema, _ = asked
        schema = subject if action == sqlite3.SQLITE_ALTER_TABLE else schema
        if sys._getframe(1).f_code is ask.__code__:
            return sqlite3.SQLITE_OK
        if action == sqlite3.SQLITE_READ:
            database.use.read.add(subject.lower())
            if not self.watch.is_building:
                database.use.looked_up.add(subject.lower())
        elif action in _CREATIONS:
            database.use.made.add(subject.lower())
        elif action == sqlite3.SQLITE_ATTACH and subject not in ("", ":memory:"):
            attached.append(subject)
        elif action == sqlite3.SQLITE_PRAGMA and attached and value and schema not in ("main", "temp"):
            if subject.lower() in _PRAGMAS_THAT_WRITE and (schema or subject.lower() == "journal_mode"):
                return sqlite3.SQLITE_IGNORE
        # Reading a virtual table asks to update the list of tables.
        elif action in _WRITES and (action, subject) != (sqlite3.SQLITE_UPDATE, "sqlite_master"):
            if attached and schema not in ("main", "temp"):
                self.has_refused = True
                return sqlite3.SQLITE_DENY
            if schema != "temp" and not self.is_only_read(database):
                use, table = (
                    database.use,
                    (value if action == sqlite3.SQLITE_ALTER_TABLE else subject).lower(),
                )
                use.written.add(table)
                if not self.watch.is_building:
                    (use.inserted if action == sqlite3.SQLITE_INSERT else use.updated).add(table)
                elif action == sqlite3.SQLITE_DELETE:
                    use.cleared.add(table)
                database.is_written, database.is_input = True, False
                if database.path or database.is_from_import:
                    self.watch.on_write()
        return theirs(*asked) if theirs else sqlite3.SQLITE_OK

    def close(self) -> None:
        for database in self:
            database.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = ""

    def _matched(self, database: Database, *key: object) -> None:
        if database.original and not self.watch.is_building:
            database.original.matched.add(key)

    def _new_path(self) -> str:
        if not self._folder:
            name = f"{FOLDER}{self._family}-{os.getpid()}-{next(_numbers)}"
            os.mkdir(folder := os.path.join(os.path.realpath(tempfile.gettempdir()), name), 0o700)
            self._folder = folder
        return os.path.join(self._folder, f"{next(_numbers)}.db")

    def _may_be_the_source(self, name: str) -> bool:
        """Whether this is the source's file, which an application made at import may need to read."""
        path = sqlite_path(self.watch.source) if isinstance(self.watch.source, str) else None
        return bool(name and path) and os.path.realpath(path or "") == name

    def _stat(self, _: FrameType, real: Callable[..., Any], /, path: Any, **named: Any) -> Any:
        is_path = isinstance(path, str | os.PathLike) and named.get("dir_fd") is None
        database = self.files.get(os.path.realpath(path)) if is_path else None
        return real(database.path if database else path, **named)


def file_of(connection: sqlite3.Connection) -> str:
    return str(ask(connection, "PRAGMA database_list")[0][2])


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
