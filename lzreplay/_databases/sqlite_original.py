"""A real SQLite file's contents, and which of its tables a stream starts with.

A stream first gets none. If it does not make them all, it starts again with the others, less their rows.
Rows stay only in a table that no stream writes, which a survey of the whole log finds out.
"""

import sqlite3
from dataclasses import dataclass, field

from lzreplay._databases.mirror import quoted
from lzreplay._databases.sqlite_tables import ask, copy


@dataclass
class Use:
    """The names, in lower case, that statements were prepared for."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    made: set[str] = field(default_factory=set)


class Original:
    def __init__(self, full: sqlite3.Connection, *, is_from_import: bool) -> None:
        self.full, self._is_from_import = full, is_from_import
        listed = ask(full, "PRAGMA main.table_list")
        self._shadows = {name for _, name, kind, *_ in listed if kind == "shadow"}
        names = [name for _, name, kind, *_ in listed if kind in ("table", "virtual")]
        self.tables = {name.lower() for name in names if not name.startswith("sqlite_")}
        self.filled = {one for one in self.tables if ask(full, f"SELECT 1 FROM {quoted(one)} LIMIT 1")}
        # The tables that keep their rows, and what all replays so far have done.
        self.kept: set[str] = set()
        self.so_far, self.is_surveyed = Use(), False
        self._starts: dict[object, sqlite3.Connection] = {}
        self.next_stream()

    def next_stream(self) -> None:
        """Each stream finds out for itself what it needs, so that their order does not show."""
        self._borrows, self._made, self._emptied = self._is_from_import, set[str](), set[str]()
        # Tables that are there only in case the subject looks for them, and hides the error.
        self.spare: set[str] = set()

    @property
    def with_rows(self) -> set[str]:
        return self.kept - self._emptied if self._borrows else set()

    def learn(self, use: Use, *, lacks_tables: bool) -> bool:
        """Take in what a replay did. True if it must start again, from another start."""
        self.so_far.read |= use.read
        self.so_far.written |= use.written
        if self._borrows:
            spoilt = self.with_rows & use.written
            self._emptied |= spoilt
            return bool(spoilt)
        missed = (self.filled - use.made) | (self.kept & use.read - use.written)
        if "*" not in use.written and (lacks_tables or missed):
            self._borrows, self._made = True, use.made
            self.spare = set() if lacks_tables else self.tables - use.made
        return self._borrows

    def needs_survey(self, use: Use) -> bool:
        looked_up = self.filled & use.read - use.written
        return not self.is_surveyed and "*" not in use.written and bool(looked_up or not use.written)

    def start(self) -> sqlite3.Connection | None:
        if not self._borrows:
            return None
        if (key := (frozenset(self.with_rows), frozenset(self._made))) not in self._starts:
            self._starts[key] = self._without_rows(*key)
        return self._starts[key]

    def close(self) -> None:
        for connection in self._starts.values():
            connection.close()

    def _without_rows(self, kept: frozenset[str], made: frozenset[str]) -> sqlite3.Connection:
        """What the subject makes itself is left to it, since it may now make it otherwise."""
        start = sqlite3.Connection("", isolation_level=None, check_same_thread=False)
        [(version,)] = ask(self.full, "PRAGMA user_version")
        if version and made & kept:
            made = frozenset()
        query = "SELECT type, name, lower(tbl_name), sql FROM sqlite_master ORDER BY type != 'table', rowid"
        objects = [
            (kind, name, table, statement)
            for kind, name, table, statement in ask(self.full, query)
            if name not in self._shadows and not name.startswith("sqlite_")
            if table not in kept or name.lower() in made - kept
        ]
        if kept:
            copy(self.full, start)
            for kind, name, *_ in objects:
                start.execute(f"DROP {kind} IF EXISTS {quoted(name)}")
            start.execute("VACUUM")
        for _, name, table, statement in objects:
            if made.isdisjoint((name.lower(), table)):
                start.execute(statement)
        start.execute(f"PRAGMA user_version = {0 if made else version}")
        return start
