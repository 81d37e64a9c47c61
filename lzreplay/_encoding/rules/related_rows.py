"""The rows that an ORM's row is related to, directly or not, each read once for a whole value."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from lzreplay._encoding.rules.registry import ENCODERS, name_of
from lzreplay._encoding.wire.terms import Fields, Form, StandIn

# Each costs queries at every checkpoint, and a row may be related to the whole database.
MOST_ROWS = 200
TOO_FAR = "(of a row that is reached through another)"


class Reader(Protocol):
    def key(self, row: Any) -> Hashable | None:
        """The same for all copies of a saved row that are alike. None if it is not saved."""

    def fields(self, row: Any, refer: Callable[[Any], object]) -> dict[str, Any]:
        """With what `refer` gives in the place of each related row."""

    def copies(self, row: Any) -> Iterable[Any]:
        """The loaded rows that it leads to, if there can be several objects for one row."""


class Rows:
    def __init__(self) -> None:
        self.exits = ExitStack()
        self.readers: dict[object, Any] = {}
        self._met: dict[Hashable, tuple[StandIn, Any]] = {}
        self._links: dict[Hashable, list[Hashable]] = {}

    def with_all_related(self, row: Any, reader: Reader) -> StandIn | None:
        """None if the rows are too many, or if their loaded copies disagree."""
        pending = [first := self._meet(row, reader)]
        reached, saved = {first}, 0
        for key in pending:
            fresh = set(self._read(key, reader)) - reached
            reached |= fresh
            pending += fresh
            if (saved := saved + sum(type(one) is not int for one in fresh)) > MOST_ROWS:
                return None
        if all(self._meet(copy, reader) in reached for copy in reader.copies(row)):
            return self._met[first][0]
        return None

    def _meet(self, row: Any, reader: Reader) -> Hashable:
        if (key := reader.key(row) or id(row)) not in self._met:
            self._met[key] = StandIn(None), row
        return key

    def _read(self, key: Hashable, reader: Reader) -> list[Hashable]:
        if key not in self._links:
            links, (stand_in, row) = [], self._met[key]

            def refer(related: Any) -> object:
                if has_encoder(related):
                    return related
                links.append(self._meet(related, reader))
                return self._met[links[-1]][0]

            stand_in.shown = as_object(row, reader.fields(row, refer))
            self._links[key] = links
        return self._links[key]


_ROWS: ContextVar[Rows | None] = ContextVar("rows", default=None)


@contextmanager
def reading_rows() -> Iterator[Rows]:
    """Within the outermost of these blocks, a row is read once and has one stand-in."""
    if rows := _ROWS.get():
        yield rows
        return
    token = _ROWS.set(rows := Rows())
    try:
        with rows.exits:
            yield rows
    finally:
        _ROWS.reset(token)


def is_reading_rows() -> bool:
    return _ROWS.get() is not None


def has_encoder(row: object) -> bool:
    return any(map(ENCODERS.get, type(row).__mro__))


def as_object(row: object, fields: dict[str, Any]) -> Form:
    return Form(("object", name_of(type(row)), Fields(fields)))
