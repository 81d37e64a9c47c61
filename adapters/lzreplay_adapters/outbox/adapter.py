"""The adapter for databases that no subject claims as its own store."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar, TypedDict

from lzreplay.adapter import Claim, Option, Request, Source
from lzreplay_adapters.files.adapter import FIELD_OPTIONS, FilesAdapter

_OWN_OPTIONS = (
    Option("table", "The outbox table or view.", metavar="[SCHEMA.]NAME"),
    Option("document", "Read this document of a lazily outbox as the only log.", metavar="HASH"),
)
_SQL_URL = re.compile(r"(?i)(sqlite|postgres|postgresql|mysql|mariadb|mssql|oracle)(\+\w+)?://")
_SQLITE_MAGIC = b"SQLite format 3\0"


class Keywords(TypedDict, total=False):
    table: str
    document: str


class OutboxAdapter(FilesAdapter):
    """Its options also apply to an outbox's export, which is a log file."""

    options: ClassVar[Sequence[Option]] = (*_OWN_OPTIONS, *FIELD_OPTIONS)

    @classmethod
    def claim(cls, request: Request) -> Claim:
        asked_for = any(option.name in request.options for option in _OWN_OPTIONS)
        is_ours = isinstance(request.source, str) and (asked_for or _is_database(request.source))
        return Claim.SOURCE if is_ours else Claim.NONE

    @classmethod
    def open(cls, request: Request) -> Source:
        if "://" not in request.source and not _is_database(request.source):
            return super().open(request)
        from lzreplay_adapters.outbox.source import open_outbox

        return open_outbox(request)


def _is_database(source: str) -> bool:
    # Closing a file drops this process's locks on it, so one that SQLite is using is not opened.
    if _SQL_URL.match(source) or any(os.path.exists(source + side) for side in ("-wal", "-journal")):
        return True
    if os.path.isfile(source):
        with suppress(OSError), open(source, "rb") as file:
            return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
    return False
