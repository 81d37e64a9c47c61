"""One scratch SQLite database, which starts each stream anew."""

import os
import sqlite3
from contextlib import closing, suppress

from lzreplay._databases.sqlite_original import Original, Use
from lzreplay._databases.sqlite_seeds import keys_of
from lzreplay._databases.sqlite_tables import Link, SqliteReader, copy, disarm


class Database:
    """A scratch file at `path`, which stands for the file `name` if there is one, or else one in memory."""

    def __init__(self, name: str = "", path: str = "") -> None:
        self.name, self.path = name, path
        self._links: list[Link] = []
        self._ours: sqlite3.Connection | None = None
        # What each stream starts with, if not nothing, and what the file held before it was emptied.
        self.start: sqlite3.Connection | None = None
        self.original: Original | None = None
        self.use = Use()
        self.cleared_by_imports: set[str] = set()
        self.has_real_rows = self.is_from_import = self.is_given = False
        self.is_written = self.is_held = self.is_pooled = self.may_write = False
        # Whether no stream writes to the file, and whether `start` may hold the work of a constructor.
        self.is_input = self.was_taken_over = False
        self.reader: SqliteReader | None = None

    @property
    def is_state(self) -> bool:
        """Whether its tables are observed: it is held, or it is written and outlasts the event."""
        lasts = self.is_from_import or self.is_pooled or bool(self.path and not self.is_given)
        return not self.is_input and (self.is_held or (self.is_written and lasts))

    def set_rows_aside(self) -> None:
        assert self.start
        self.original = Original(self.start, is_from_import=self.is_from_import)
        self.start, self.has_real_rows = None, False

    def take_rows_back(self, *, is_input: bool) -> None:
        self.is_input = is_input
        if original := self.original:
            original.close()
            self.start, self.original, self.has_real_rows = original.full, None, True
            self.restart()

    def restart(self) -> None:
        self.reset(self.original.start() if self.original else self.start)

    def discard(self) -> None:
        """Empty it, since the subject has removed the file."""
        is_held = self.is_held
        self.reset(None)
        self.is_held = is_held
        self.mark_replaced()

    def mark_replaced(self) -> None:
        self.is_written = True
        self.use.cleared.add("*")
        self.use.written |= {"*", *(self.original.tables if self.original else ())}
        if self._ours:
            self._ours.close()
        self.reader = self._ours = None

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
            start = self.start
            if self.original and self.original.pinned and self.cleared_by_imports:
                start = self.original.start()
            self.reader = SqliteReader(
                self.links, self._is_input, self.is_spare, None if self.was_taken_over else start
            )
        return self.reader

    def is_spare(self, table: str) -> bool:
        return bool(self.original and table.lower() in self.original.spare - self.use.written)

    def _is_input(self, table: str) -> bool:
        return bool(self.original and self.original.is_input(table.lower(), self.use))

    def begin_events(self) -> None:
        """Note the rows that the constructor has left. An event may run one of its statements again."""
        if not self.original or self.original.is_surveyed:
            return
        connections = self.connections()
        if seeded := self.original.filled & self.use.written:
            with closing(sqlite3.Connection(self.path)) as file:
                viewer = next((one for one in connections if one.in_transaction), file)
                self.use.seeds = {table: keys_of(viewer, table) for table in seeded}
        for connection in connections:
            if authorize_anew := getattr(connection, "authorize_anew", None):
                authorize_anew()

    def keep_as_start(self) -> None:
        # Pages of a temporary database stay in memory until there are many.
        self.start = self.start or sqlite3.Connection("", check_same_thread=False)
        if self.path:
            with closing(sqlite3.Connection(self.path)) as file:
                copy(file, self.start)
        for connection in () if self.path else self.connections():
            if connection.in_transaction:
                connection.commit()
            copy(connection, self.start)

    def reset(self, start: sqlite3.Connection | None) -> None:
        """Give it the contents of `start`, in place, since a module may keep its connection open."""
        if self._ours:
            self._ours.close()
        self.reader = self._ours = None
        self.is_written = self.is_held = False
        self.use = Use()
        connections = self.connections()
        try:
            for connection in connections:
                connection.rollback()
                disarm(connection)
                connection.commit()
                if authorize_anew := getattr(connection, "authorize_anew", None):
                    authorize_anew()
            if self.path and not connections:
                self._remove()
            if not start and not connections:
                return
            with (
                closing(sqlite3.Connection(self.path, timeout=0)) as file,
                closing(sqlite3.Connection("")) as empty,
            ):
                copy(start or empty, file if self.path else connections[0])
        except sqlite3.OperationalError:
            if not connections:
                raise
            # A cursor that was left half read holds a lock.
            for connection in connections:
                connection.close()
            if self.path:
                self.reset(start)

    def close(self) -> None:
        for connection in filter(
            None, (self._ours, self.start, self.original, self.original and self.original.full)
        ):
            connection.close()
        if self.path:
            self._remove()

    def _remove(self) -> None:
        for ending in ("", "-wal", "-shm", "-journal"):
            with suppress(FileNotFoundError):
                os.remove(self.path + ending)
