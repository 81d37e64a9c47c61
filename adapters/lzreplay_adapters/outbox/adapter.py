"""The adapter for databases that no subject claims as its own store."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lzreplay.adapter import FieldKeywords, Option, RecordReader, database_kind, sqlite_path

_SQLITE_MAGIC = b"SQLite format 3\0"


class Keywords(FieldKeywords, total=False):
    table: str
    document: str


class OutboxAdapter(RecordReader):
    schemes = ("sqlite", "postgresql", "mysql", "mariadb", "mssql", "oracle")
    options = (
        Option("table", "The outbox table or view.", metavar="[SCHEMA.]NAME"),
        Option("document", "Read this document of a lazily outbox as the only log.", metavar="HASH"),
    )
    in_order = False

    _rows: Any = None

    @classmethod
    def owns(cls, location: str) -> bool:
        if (kind := database_kind(location)) not in (None, "file"):
            from importlib.metadata import entry_points

            dialects = (point.name.partition(".")[0] for point in entry_points(group="sqlalchemy.dialects"))
            return kind in cls.schemes or kind in dialects
        path = sqlite_path(location) or location
        # Closing a file drops this process's locks on it, so one that SQLite is using is not opened.
        if any(os.path.exists(path + side) for side in ("-wal", "-journal")):
            return True
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
        return False

    @classmethod
    def is_export(cls, location: str) -> bool:
        """Any log file may be, since databases' own tools export tables too."""
        return database_kind(location) in (None, "file")

    def records(self, location: str, options: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        from lzreplay_adapters.outbox.rows import open_rows

        with open_rows(self, location, options) as self._rows:
            yield from self._rows

    def place(self) -> str:
        return self._rows.place() if self._rows else super().place()
