"""Tables of a real SQLite file that the subject writes, though no event inserts into them.

The log cannot rebuild their rows. A rehearsal in which one of them has its real rows shows if they matter.
"""

import sqlite3
from contextlib import suppress
from typing import Any

from lzreplay._databases.mirror import quoted
from lzreplay._databases.sqlite_tables import ask

MATCHED = "lzreplay_matched"
Keys = set[tuple[Any, ...]]


def keys_of(connection: sqlite3.Connection, table: str) -> Keys:
    """A table with no primary key has its rows numbered."""
    with suppress(sqlite3.OperationalError):
        columns = ", ".join(f"+{one} AS c" for one in _key(connection, table)) or "row_number() OVER ()"
        return set(ask(connection, f"SELECT {columns} FROM {quoted(table)}"))
    return set()


def report_matches(connection: sqlite3.Connection, table: str) -> None:
    """Have `MATCHED` called with the key of each row that is updated or deleted."""
    key = ", ".join(f"OLD.{one}" for one in _key(connection, table) or ["rowid"])
    for change in ("UPDATE", "DELETE"):
        # A virtual table can have no trigger.
        with suppress(sqlite3.OperationalError):
            when = f"BEFORE {change} ON {quoted(table)}"
            connection.execute(f"CREATE TRIGGER {MATCHED}_{change} {when} BEGIN SELECT {MATCHED}({key}); END")


def _key(connection: sqlite3.Connection, table: str) -> list[str]:
    return [quoted(one[1]) for one in ask(connection, f"PRAGMA table_info({quoted(table)})") if one[5]]
