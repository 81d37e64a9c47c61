"""Find out, by replaying the whole source, which tables of the user's SQLite files keep their rows."""

from collections.abc import Callable, Mapping
from functools import partial

from lzreplay._databases.sqlite_database import Database
from lzreplay._databases.sqlite_original import Original
from lzreplay._databases.sqlite_tables import IN_USE

_Tables = set[tuple[Database, str]]


def keep_unwritten_tables(originals: Mapping[Database, Original], replay_all: Callable[[], None]) -> None:
    """Have each database start with the rows of the tables that no stream writes.

    A subject may write a table only if it finds that one empty and another filled. So each that it
    reads is left empty in turn.
    """

    def unwritten() -> _Tables:
        return {
            (database, table)
            for database, one in originals.items()
            for table in one.filled & one.so_far.read - one.so_far.written
        }

    def keep(tables: _Tables) -> None:
        for database, original in originals.items():
            original.kept = {table for owner, table in tables if owner is database}
            original.next_stream()
            with IN_USE:
                database.restart()

    def rehearse(tables: _Tables) -> None:
        keep(tables)
        replay_all()

    tried: list[_Tables] = []
    found: _Tables = set()
    while originals:
        found = unwritten()
        in_order = sorted(found, key=lambda one: (one[0].name, one[1]))
        trials = [set(), found, *(found - {one} for one in in_order)]
        if (trial := next((one for one in trials if one not in tried), None)) is not None:
            tried.append(trial)
            rehearse(trial)
        elif not any(
            original.judge_a_table(partial(rehearse, found), database.cleared_by_imports)
            for database, original in originals.items()
        ):
            break
    keep(found)
