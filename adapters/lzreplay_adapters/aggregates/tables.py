"""The two tables of a store, read in pages within one transaction."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from lzreplay import ReplaySourceError

# originator_id as stored, originator_version, topic, state, and the position (0 for a snapshot).
Row = tuple[str, int, str, bytes, int]

PAGE_ROWS = 2000
# In the store that is made of a folder, each file has this many positions to itself.
POSITIONS_PER_FILE = 2**40
_UNDASHED = re.compile(r"[0-9a-f]{32}").fullmatch
_DASHED = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch


def stream_id(key: str) -> str:
    """SQLite stores a UUID without its dashes, and PostgreSQL with them."""
    return f"{key[:8]}-{key[8:12]}-{key[12:16]}-{key[16:20]}-{key[20:]}" if _UNDASHED(key) else key


def is_uuid(stream: str) -> bool:
    return _DASHED(stream) is not None


def spellings(stream: str) -> tuple[str, ...]:
    return (stream.replace("-", ""), stream) if _DASHED(stream) else (stream,)


def snapshots_table(events_table: str) -> str:
    return events_table.removesuffix("events") + "snapshots"


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Table:
    """`query` selects rows, and ends with a condition that others can be added to."""

    def __init__(self, store: "Store", query: str) -> None:
        self._store, self._query = store, query

    def rows(self, stream: str) -> Iterator[Row]:
        for key in spellings(stream):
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
    name: str
    events: Table
    snapshots: Table | None
    text_ids: bool
    position: str
    placeholder: str

    def stream_ids(self) -> list[str]:
        keys = self.keys()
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

    def likely_key(self, stream: str) -> str:
        """How this store usually spells the id."""
        return stream

    def exported_key(self, key: str) -> str:
        """The id as `eventsourcing` would store it in SQLite."""
        return key

    @abstractmethod
    def keys(self) -> list[str]:
        """Each originator_id, as stored."""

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
