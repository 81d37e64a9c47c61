"""Refuse a subject that reads a PostgreSQL table which has rows in its own database, that the replay lacks.

Its lookups and updates would miss, and what it does with their results would go unchecked.
"""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

from lzreplay._base.loading import import_extra
from lzreplay._databases.mirror import quoted
from lzreplay._databases.postgres_drivers import OURS, READ_ONLY


class EmptyLookups:
    """`diverted` holds the settings of each connection that was sent to the scratch schema instead."""

    def __init__(self, diverted: list[dict[str, str]]) -> None:
        self._diverted = diverted
        # The tables that lack real rows, and those in which any event has written a row.
        self._empty: set[str] = set()
        self.filled: set[str] = set()
        self._judged: set[str] = set()
        # While these cannot be read, a replay that fails for it shows that it looks them up.
        self.denied: set[str] = set()
        self.refusal: str | None = None

    def doubts(self, sizes: Mapping[str, int]) -> bool:
        """Whether a rehearsal must judge any of the tables, which start with so many rows."""
        if new := set(sizes) - self._judged - self.filled:
            self._judged |= new
            self._empty |= self._with_more_rows({table: sizes[table] for table in new})
        return bool(self._empty)

    def judge(self, replay_all: Callable[[], None]) -> None:
        if self._empty:
            replay_all()
        self.denied, self._empty = self._empty - self.filled, set()
        try:
            if self.denied:
                replay_all()
        finally:
            self.denied = set()

    def _with_more_rows(self, sizes: Mapping[str, int]) -> set[str]:
        """The tables that have more rows in the subject's own database, as far as that can be read."""
        psycopg, found = import_extra("psycopg", "postgres"), set[str]()
        for asked in self._diverted:
            ours = {"application_name": OURS, "connect_timeout": "2"}
            settings: Any = asked | ours | {"options": f"{asked.get('options', '')} {READ_ONLY}"}
            with suppress(psycopg.Error), closing(psycopg.connect(**settings, autocommit=True)) as real:
                for table, size in sizes.items():
                    with suppress(psycopg.Error):
                        if real.execute(f"SELECT 1 FROM {quoted(table)} LIMIT 1 OFFSET {size}").fetchall():
                            found.add(table)
        return found
