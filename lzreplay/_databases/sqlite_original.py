"""A real SQLite file's contents, and which of its tables a stream starts with.

A stream first gets none. If it does not make them all, it starts again with the others, less their rows.
Rows stay only in a table that no event inserts into, which a survey of the whole log finds out.
"""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field

from lzreplay._databases.mirror import quoted
from lzreplay._databases.sqlite_seeds import Keys, keys_of, report_matches
from lzreplay._databases.sqlite_tables import ask, copy


@dataclass
class Use:
    """The names, in lower case, that statements were prepared for."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    made: set[str] = field(default_factory=set)
    # By events alone. To delete is to update.
    inserted: set[str] = field(default_factory=set)
    updated: set[str] = field(default_factory=set)
    looked_up: set[str] = field(default_factory=set)
    # Before the first event: what was deleted from, and the keys that the tables written then had.
    cleared: set[str] = field(default_factory=set)
    seeds: dict[str, Keys] = field(default_factory=dict)

    def add(self, other: "Use") -> None:
        for name, value in vars(other).items():
            getattr(self, name).update(value)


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
        # Those that keep their rows though they are written, and those whose rows events cannot do without.
        self.pinned: set[str] = set()
        self.needed: set[str] = set()
        self._judged: set[tuple[bool, str]] = set()
        self._on_trial, self._trial = "", Use()
        self.matched: Keys = set()
        self._starts: dict[object, sqlite3.Connection] = {}
        self.next_stream()

    def next_stream(self) -> None:
        """Forget what the last stream needed, so that the order of streams makes no difference."""
        self._borrows, self._made, self._emptied = self._is_from_import, set[str](), set[str]()
        # Tables that are there only in case the subject looks for them, and hides the error.
        self.spare: set[str] = set()

    @property
    def with_rows(self) -> set[str]:
        return (self.kept | self.pinned) - self._emptied if self._borrows else set()

    def is_input(self, table: str, use: Use) -> bool:
        return table in self.with_rows - (self.so_far.updated if table in self.pinned else use.written)

    def learn(self, use: Use, *, lacks_tables: bool) -> bool:
        """Take in what a replay did. True if it must start again, from another start."""
        self.so_far.add(use)
        self._trial.add(use)
        if self._borrows:
            spoilt = self.with_rows & use.written - self.pinned
            self._emptied |= spoilt
            return bool(spoilt)
        missed = (self.filled - use.made) | (self.kept & use.read - use.written) | self.pinned
        if "*" not in use.written and (lacks_tables or missed):
            self._borrows, self._made = True, use.made
            self.spare = set() if lacks_tables else self.tables - use.made
        return self._borrows

    def needs_survey(self, use: Use) -> bool:
        if self.is_surveyed or "*" in use.written:
            return False
        return bool(self.filled & use.read - use.written or not use.written or self._doubtful(use))

    def judge_a_table(self, replay_all: Callable[[], None], set_up: set[str]) -> bool:
        """Settle one that is written but not rebuilt, if any is left. `set_up` has cleared those tables."""
        so_far = self.so_far
        self.pinned -= so_far.inserted
        waiting = {(table in so_far.updated, table) for table in self._doubtful(so_far)} - self._judged
        if not waiting:
            return False
        self._judged.add(first := min(waiting))
        table, seeds, made = first[1], dict(so_far.seeds), set(so_far.made)
        self.pinned.add(table)
        if set_up & {table, "*"}:
            return True
        self._on_trial, self._trial, self.matched = table, Use(), set()
        replay_all()
        self._on_trial, so_far.seeds, own = "", seeds, seeds.get(table, set())
        left = self._trial.seeds[table] if table in self._trial.seeds else keys_of(self.full, table)
        is_foreign = table not in so_far.inserted and len(left) > len(own)
        if is_foreign and self.matched - own:
            self.needed.add(table)
        # The rows of a list of migrations would keep the subject from making its tables.
        is_a_ledger = table not in so_far.looked_up and made - self._trial.made
        if not is_foreign or is_a_ledger or table in so_far.updated:
            self.pinned.remove(table)
        return True

    def _doubtful(self, use: Use) -> set[str]:
        """The tables that are used and written, and have real rows which the replay does not make."""

        def is_made(table: str, seeds: Keys) -> bool:
            beyond = f"SELECT 1 FROM {quoted(table)} LIMIT 1 OFFSET {len(seeds)}"
            return not ask(self.full, beyond) and keys_of(self.full, table) <= seeds

        tables = (self.filled & use.written & (use.read | use.updated)) - self.so_far.inserted
        return {
            one for one in tables if "*" not in use.written and not is_made(one, use.seeds.get(one, set()))
        }

    def start(self) -> sqlite3.Connection | None:
        if not self._borrows:
            return None
        if (key := (frozenset(self.with_rows), frozenset(self._made), self._on_trial)) not in self._starts:
            self._starts[key] = self._without_rows(*key[:2])
            if self._on_trial:
                report_matches(self._starts[key], self._on_trial)
        return self._starts[key]

    def close(self) -> None:
        for connection in self._starts.values():
            connection.close()

    def _without_rows(self, kept: frozenset[str], made: frozenset[str]) -> sqlite3.Connection:
        """A copy with rows only in `kept`. It lacks what the subject has `made`, which may have changed."""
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
