"""What the readers of records have in common."""

from collections.abc import Iterator
from typing import Any, Protocol

from lzreplay._base.json_documents import MAX_NESTING

MAX_RECORD_BYTES = 64 * 2**20

READABLE = "A log file is JSON Lines, a JSON array, CSV or TSV with a header, or msgpack, and may be gzipped."
TOO_LARGE = f"the record is larger than the limit of {MAX_RECORD_BYTES >> 20} MiB"
TOO_DEEP = f"the record is nested deeper than the limit of {MAX_NESTING} levels"

# Stream, seq, name and payload.
Entry = tuple[str, int, str, Any]


class BadRecord(ValueError):
    """The cause alone. Whoever catches it adds the place."""


class CutShort(BadRecord):
    """The bytes end inside a record, as they do for a moment while it is being written."""


class Records(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def place(self) -> str:
        """Where the record that is being read, or was last yielded, starts."""


def no_list(wrapper: str) -> str:
    return f"there is no list {wrapper!r} here. Name the list that holds the records with --records-field."
