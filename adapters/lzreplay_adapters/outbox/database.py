"""What reading an outbox asks of a database."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol


@dataclass(frozen=True)
class Column:
    """One that holds `json` is read as text. So is one of a type that only its `database` knows."""

    name: str
    holds: Literal["json", "database", "integer", "other"]


@dataclass(frozen=True)
class Table:
    schema: str | None
    name: str
    columns: list[Column]
    key: list[str]
    # Whether SQLite numbers its rows in a column `rowid`, which `columns` leaves out.
    has_rowid: bool = False


class Database(Protocol):
    """A read-only view of one moment. The function that opens it turns its errors into ours."""

    def table_names(self) -> list[str]: ...

    def table(self, name: str) -> Table | None: ...

    def rows(self, table: Table, columns: Sequence[Column], order: Sequence[str]) -> Iterator[Sequence[Any]]:
        """Streamed, and never held whole."""
