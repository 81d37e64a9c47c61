"""A store in PostgreSQL, read in one REPEATABLE READ transaction by a role that may only SELECT."""

from collections.abc import Sequence
from typing import Any

from lzreplay import ReplaySourceError
from lzreplay.adapter import import_extra
from lzreplay_adapters.aggregates.tables import Store, Table, quote, snapshots_table
from lzreplay_adapters.postgres import REFUSE_HIDDEN_ROWS, failure_cause

_CONNECT_TIMEOUT_S = 15
_COLUMNS = "originator_id::text AS id, originator_version, topic, state"
_ID_TYPE = (
    "SELECT atttypid::regtype::text FROM pg_attribute "
    "WHERE attrelid = to_regclass(%s) AND attname = 'originator_id'"
)
_EVENT_TABLES = (
    "SELECT quote_ident(nspname) || '.' || quote_ident(relname), nspname::text, relname::text "
    "FROM pg_attribute JOIN pg_class c ON attrelid = c.oid JOIN pg_namespace n ON relnamespace = n.oid "
    "WHERE attname = 'originator_id' AND relkind IN ('r', 'p', 'v') AND relname !~ 'snapshots$' ORDER BY 1"
)


class PostgresStore(Store):
    """`view` names a snapshot that another connection has exported, and holds open."""

    position, placeholder = "notification_id", "%s"

    def __init__(
        self, name: str, settings: dict[str, Any], schema: str, table: str, view: str | None
    ) -> None:
        self.name = name
        # The first failure ends the transaction, so it is the cause of each later one.
        self._first_cause: str | None = None
        self._psycopg = import_extra("psycopg", "postgres")
        defaults = {"connect_timeout": _CONNECT_TIMEOUT_S, "fallback_application_name": "lzreplay"}
        try:
            # A pooler such as PgBouncer may not keep prepared statements.
            self._connection = self._psycopg.connect(**defaults | settings, prepare_threshold=None)
        except self._psycopg.Error as error:
            raise self._failure(error) from None
        try:
            self._begin(view)
            self._find_tables(schema, table)
        except BaseException:
            self.close()
            raise

    def _begin(self, view: str | None) -> None:
        self._connection.read_only = True
        self._connection.isolation_level = self._psycopg.IsolationLevel.REPEATABLE_READ
        if view:
            self.select(f"SET TRANSACTION SNAPSHOT {self._psycopg.sql.quote(view)}")
        # The transaction is idle while the subject, or the workers, are busy.
        self.select("SET LOCAL idle_in_transaction_session_timeout = 0")
        self.select(REFUSE_HIDDEN_ROWS)

    def _find_tables(self, schema: str, table: str) -> None:
        events, snapshots = (f"{quote(schema)}.{quote(name)}" for name in (table, snapshots_table(table)))
        id_type = self.select(_ID_TYPE, [events])
        if not id_type:
            tables = {name: place for name, *place in self.select(_EVENT_TABLES)}
            if table in tables:
                self._find_tables(*tables[table])
                return
            found = f"It has {', '.join(tables)}: pick one with --events-table."
            message = f"{self.name} has no events: there is no table {events}. {found if tables else ''}"
            raise ReplaySourceError(message.strip())
        self.text_ids = id_type != [("uuid",)]
        self._events = events.replace("%", "%%")
        self.events = Table(self, f"SELECT {_COLUMNS}, notification_id FROM {self._events} WHERE true")
        query = f"SELECT {_COLUMNS}, 0 FROM {snapshots.replace('%', '%%')} WHERE true"
        self.snapshots = Table(self, query) if self.select(_ID_TYPE, [snapshots]) else None

    def exported_key(self, key: str) -> str:
        return key if self.text_ids else key.replace("-", "")

    def keys(self) -> list[str]:
        query = f"SELECT originator_id::text FROM (SELECT DISTINCT originator_id FROM {self._events}) ids"
        return [key for (key,) in self.select(query)]

    def select(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            cursor = self._connection.execute(query, parameters, binary=True)
            return list(cursor.fetchall()) if cursor.description else []
        except self._psycopg.Error as error:
            raise self._failure(error) from None

    def among(self, keys: list[str]) -> tuple[str, list[Any]]:
        return "= ANY(?)", [keys]

    def view(self) -> Any:
        return self.select("SELECT pg_export_snapshot()")[0][0]

    def close(self) -> None:
        self._connection.close()

    def _failure(self, error: Exception) -> ReplaySourceError:
        self._first_cause = self._first_cause or failure_cause(error)
        return ReplaySourceError(f"cannot read {self.name}: {self._first_cause}")
