"""A database server, through SQLAlchemy Core."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy import types

from lzreplay import ReplaySourceError, ReplayUsageError
from lzreplay.adapter import database_kind, import_extra, redact
from lzreplay_adapters.outbox.database import Column, Database, Table
from lzreplay_adapters.postgres import CONNECTION_DEFAULTS, REFUSE_HIDDEN_ROWS, failure_cause, url_settings

_PAGE_ROWS = 500
# Values must not depend on the settings of the server, or on those of the shell.
_POSTGRES_SETUP = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "SET LOCAL TimeZone = 'UTC'",
    "SET LOCAL DateStyle = 'ISO'",
    "SET LOCAL IntervalStyle = 'postgres'",
    "SET LOCAL extra_float_digits = 3",
    REFUSE_HIDDEN_ROWS,
)
_PLAIN_TYPES = (bool, int, float, str, bytes, Decimal, UUID, date, time, datetime, timedelta)


@contextmanager
def open_server(url: str) -> Iterator[Database]:
    is_postgres = database_kind(url) == "postgresql"
    engine = _postgres_engine(url) if is_postgres else _other_engine(url)
    try:
        with engine.connect() as connection, ExitStack() as cursors:
            # SQLAlchemy leaves a cursor open if its rows are abandoned, or its connection is lost.
            sa.event.listen(
                connection, "before_cursor_execute", lambda _, cursor, *__: cursors.callback(cursor.close)
            )
            for statement in _POSTGRES_SETUP if is_postgres else ():
                connection.exec_driver_sql(statement)
            yield _ServerDatabase(connection)
    except sa.exc.SQLAlchemyError as error:
        cause = failure_cause(getattr(error, "orig", None) or error)
        raise ReplaySourceError(redact(f"cannot read {url}: {cause}")) from None


def _postgres_engine(url: str) -> sa.Engine:
    """Whichever driver the application's own URL names, psycopg reads it."""
    psycopg = import_extra("psycopg", "postgres")
    settings = (
        CONNECTION_DEFAULTS | url_settings(url) | {"client_encoding": "utf8", "prepare_threshold": None}
    )
    return sa.create_engine(
        "postgresql+psycopg://",
        creator=lambda: _with_text_for_endless_times(psycopg, psycopg.connect(**settings)),
        poolclass=sa.NullPool,
        use_native_hstore=False,
    )


def _with_text_for_endless_times(psycopg: Any, connection: Any) -> Any:
    """Load a time that Python lacks, such as `infinity` or `24:00:00`, as the database's text for it."""

    class Lenient(psycopg.adapt.Loader):  # type: ignore[misc]
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self._usual = psycopg.adapters.get_loader(oid, psycopg.pq.Format.TEXT)(oid, context)

        def load(self, data: Any) -> Any:
            text = bytes(data)
            with suppress(psycopg.DataError):
                if not text.endswith(b"infinity"):
                    return self._usual.load(data)
            return text.decode()

    for name in ("date", "time", "timetz", "timestamp", "timestamptz", "interval"):
        connection.adapters.register_loader(name, Lenient)
    return connection


def _other_engine(url: str) -> sa.Engine:
    if url.count("@") > 1:
        # The rest of the password would be taken for the host, and be quoted in the driver's error.
        raise ReplayUsageError(f"{redact(url)} is not a valid URL. In a password, write @ as %40.")
    try:
        return sa.create_engine(url, poolclass=sa.NullPool)
    except ImportError as error:
        raise ReplayUsageError(f"cannot read {redact(url)}: install its driver ({error})") from None
    except (sa.exc.SQLAlchemyError, ValueError):
        raise ReplayUsageError(f"{redact(url)} is not a database URL that SQLAlchemy knows") from None


class _ServerDatabase:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._inspector = connection, sa.inspect(connection)

    def table_names(self) -> list[str]:
        return [*self._inspector.get_table_names(), *self._inspector.get_view_names()]

    def table(self, name: str) -> Table | None:
        schema, _, rest = name.partition(".")
        return self._describe(None, name) or (self._describe(schema, rest) if schema and rest else None)

    def rows(self, table: Table, columns: Sequence[Column], order: Sequence[str]) -> Iterator[Sequence[Any]]:
        names: dict[str, Any] = {one.name: sa.column(sa.quoted_name(one.name, True)) for one in table.columns}
        selected = [
            sa.cast(names[column.name], sa.Text)
            if column.holds in ("json", "database")
            else names[column.name]
            for column in columns
        ]
        schema = sa.quoted_name(table.schema, True) if table.schema else None
        query = (
            sa.select(*(value.label(f"lzreplay_{position}") for position, value in enumerate(selected)))
            .select_from(sa.table(sa.quoted_name(table.name, True), schema=schema))
            .order_by(*(names[name] for name in order))
        )
        return iter(self._connection.execute(query.execution_options(yield_per=_PAGE_ROWS)))

    def _describe(self, schema: str | None, name: str) -> Table | None:
        if not self._inspector.has_table(name, schema):
            return None
        # A type that SQLAlchemy does not know is no fault, since it is read as text.
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            found = self._inspector.get_columns(name, schema)
        key = self._inspector.get_pk_constraint(name, schema)["constrained_columns"]
        return Table(schema, name, [_column(column["name"], column["type"]) for column in found], key)


def _column(name: str, sql_type: Any) -> Column:
    while domain_of := getattr(sql_type, "data_type", None):
        sql_type = domain_of
    if isinstance(sql_type, types.JSON):
        return Column(name, "json")
    if isinstance(sql_type, types.Integer):
        return Column(name, "integer")
    member = sql_type.item_type if isinstance(sql_type, types.ARRAY) else sql_type
    return Column(name, "other" if _is_plain(member) else "database")


def _is_plain(sql_type: Any) -> bool:
    try:
        return sql_type.python_type in _PLAIN_TYPES
    except NotImplementedError:
        return False
