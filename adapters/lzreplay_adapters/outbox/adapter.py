"""The adapter for databases that no subject claims as its own store."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lzreplay.adapter import Claim, FieldKeywords, Option, RecordReader, Request, database_kind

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
    def claim(cls, request: Request) -> Claim:
        # SQLAlchemy has more dialects than can be listed.
        if isinstance(request.source, str) and "table" in request.options:
            return Claim.SOURCE
        return super().claim(request)

    @classmethod
    def owns(cls, location: str) -> bool:
        if kind := database_kind(location):
            return kind in cls.schemes
        # Closing a file drops this process's locks on it, so one that SQLite is using is not opened.
        if any(os.path.exists(location + side) for side in ("-wal", "-journal")):
            return True
        if os.path.isfile(location):
            with suppress(OSError), open(location, "rb") as file:
                return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
        return False

    def records(self, location: str, options: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        from lzreplay_adapters.outbox.rows import open_rows

        with open_rows(self, location, options) as self._rows:
            yield from self._rows

    def place(self) -> str:
        return self._rows.place() if self._rows else super().place()
