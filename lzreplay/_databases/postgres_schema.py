"""A PostgreSQL schema that is made for the run, and dropped after it.

The subject connects as a role that owns this schema alone, so naming another gets it nowhere.
"""

import gc
import json
import re
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from lzreplay._base.loading import import_extra
from lzreplay._base.text import redact
from lzreplay._databases.mirror import quoted
from lzreplay._databases.postgres_drivers import IDLE, OURS, ask
from lzreplay.errors import ReplaySubjectError, ReplayUsageError

# A connection of an earlier stream may only be waiting to be collected.
_CONNECTIONS_BEFORE_COLLECTING = 16
_BOOKS = """
CREATE TABLE {books}.touched (at pg_lsn DEFAULT pg_current_wal_insert_lsn(), relation oid, address tid);
CREATE INDEX ON {books}.touched (at);
CREATE TABLE {books}.clock AS SELECT now() AS reading, '' AS seed;
CREATE SEQUENCE {books}.draws;
CREATE FUNCTION {books}.chance() RETURNS text LANGUAGE sql
    AS $$ SELECT md5(seed || nextval('{books}.draws')) FROM {books}.clock $$;
CREATE FUNCTION {books}.moment() RETURNS timestamptz LANGUAGE sql STABLE
    AS 'SELECT reading FROM {books}.clock';
CREATE FUNCTION {books}.tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO {books}.touched (relation, address)
    SELECT DISTINCT TG_RELID, one FROM unnest(CASE TG_OP WHEN 'UPDATE' THEN ARRAY[OLD.ctid, NEW.ctid]
        WHEN 'INSERT' THEN ARRAY[NEW.ctid] ELSE ARRAY[OLD.ctid] END) one;
    RETURN NULL;
END $$;
CREATE FUNCTION {books}.tell_all() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO {books}.touched (relation) VALUES (TG_RELID);
    RETURN NULL;
END $$;
CREATE FUNCTION {books}.answer(query text) RETURNS text LANGUAGE plpgsql
    SET timezone = 'UTC' SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 3
    SET bytea_output = 'hex' SET row_security = off SET enable_seqscan = off SET jit = off
    AS $$ DECLARE answer text; BEGIN EXECUTE query INTO answer; RETURN answer; END $$;
"""
_OBJECTS = """
SELECT json_agg(type || ' IF EXISTS ' || identity) FROM pg_depend, pg_identify_object(classid, objid, 0)
WHERE refclassid = 'pg_namespace'::regclass AND refobjid = '{name}'::regnamespace
"""
_WRITABLE_ELSEWHERE = """
SELECT min(nspname || '.' || relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'f', 'v') AND nspname !~ '^(pg_|lzreplay_|information_schema$)'
AND has_table_privilege({role}, c.oid, 'INSERT, UPDATE, DELETE, TRUNCATE')
"""
_TABLES = """
SELECT json_object_agg(relname, (
    SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
)) FROM pg_class c WHERE relnamespace = '{name}'::regnamespace AND relkind = 'r'
"""
_SEQUENCES = """
SELECT json_agg(format('SELECT setval(to_regclass(%L), %s, %L)', format('%I.%I', schemaname, sequencename),
    coalesce(last_value, start_value), last_value IS NOT NULL)) FROM pg_sequences WHERE schemaname = '{name}'
"""


class Schema:
    """`books` names a second schema, for our own records."""

    def __init__(self, url: str, family: str) -> None:
        self._settings = settings = _settings(url)
        self.connections: weakref.WeakSet[Any] = weakref.WeakSet()
        self.is_from_import = self.is_held = False
        self._kept: list[str] = []
        self._refill: list[str] = []
        # For each table that starts with rows, where those are saved, and its columns.
        self.saved: dict[str, tuple[str, tuple[str, ...]]] = {}
        self.ours = _connect(settings)
        self.name = f"lzreplay_{family}_{self.ours.info.backend_pid}"
        self.books = f"{self.name}_books"
        self._has_role = False
        try:
            with _blaming_the_option():
                self._create()
        except BaseException:
            self.drop()
            raise

    @property
    def for_the_subject(self) -> dict[str, Any]:
        options = f"{self._settings.get('options', '')} -c search_path={self.name} -c synchronous_commit=off"
        options += f" -c role={self.name}" if self._has_role else ""
        return self._settings | {"options": options, "application_name": self.name}

    def open_connections(self) -> list[Any]:
        return [one for one in list(self.connections) if not one.closed]

    def keep_as_start(self) -> None:
        """What imports and `--setup` made is there at the start of each stream."""
        self._end_transactions("COMMIT")
        self._kept, fills = self._json(_OBJECTS) or [], []
        for number, (name, columns) in enumerate((self._json(_TABLES) or {}).items()):
            table, saved = f"{self.name}.{quoted(name)}", f"{self.books}.start_{number}"
            ask(self.ours, f"CREATE TABLE {saved} AS SELECT * FROM ONLY {table}")
            if ask(self.ours, f"SELECT 1 FROM {saved} LIMIT 1"):
                described = self.ours.execute(f"TABLE {saved} LIMIT 0").description
                self.saved[name] = saved, tuple(one.name for one in described)
                rows = f"OVERRIDING SYSTEM VALUE SELECT {columns} FROM {saved}"
                fills.append(f"f{number} AS (INSERT INTO {table} ({columns}) {rows})")
        # In one statement, foreign keys are checked at its end.
        self._refill = [f"WITH {', '.join(fills)} SELECT"] if fills else []
        self._refill += self._json(_SEQUENCES) or []

    def reset(self) -> None:
        if len(self.connections) > _CONNECTIONS_BEFORE_COLLECTING:
            gc.collect()
        self._end_transactions("ROLLBACK")
        self.is_held = False
        with _blaming_the_option():
            drops = [f"DROP {one} CASCADE" for one in self._json(_OBJECTS) or () if one not in self._kept]
            ask(self.ours, "; ".join([*drops, f"DELETE FROM {self.books}.touched"]))
            tables = [f"{self.name}.{quoted(one)}" for one in self._json(_TABLES) or ()]
            ask(
                self.ours,
                "; ".join([f"TRUNCATE {', '.join(tables)}", *self._refill] if tables else ["SELECT 1"]),
            )

    def allow_reading(self) -> None:
        ask(self.ours, f"GRANT SELECT, UPDATE ON ALL TABLES IN SCHEMA {self.name} TO CURRENT_USER")

    def refuse_strays(self) -> None:
        if table := self._writable_elsewhere():
            raise ReplaySubjectError(
                f"the subject made the table {table}, outside the scratch schema, where it is neither "
                "observed nor dropped. Leave the schema out of the table's name."
            )

    def drop(self) -> None:
        # After Ctrl-C, our connection may be in the middle of a statement.
        self.ours.close()
        _drop(self._settings, f"{self.name}(_books)?")

    def _create(self) -> None:
        name, ours = self.name, self.ours
        if ask(ours, "SELECT 1 FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolcreaterole)"):
            ask(ours, f"CREATE ROLE {name}; GRANT {name} TO CURRENT_USER")
            self._has_role = True
        if table := self._writable_elsewhere():
            raise ReplayUsageError(
                f"--scratch-db: the subject could write to {table} there. Name an empty database, or a user "
                "who may create roles."
            )
        owner = f" AUTHORIZATION {name}" if self._has_role else ""
        ask(ours, f"CREATE SCHEMA {name}{owner}; CREATE SCHEMA {self.books}{owner}")
        ask(ours, f"SET search_path = {name}; SET synchronous_commit = off")
        ask(ours, (f"SET ROLE {name};" if self._has_role else "") + _BOOKS.format(books=self.books))

    def _writable_elsewhere(self) -> str | None:
        role = f"'{self.name}'" if self._has_role else "current_user"
        return ask(self.ours, _WRITABLE_ELSEWHERE.format(role=role))

    def _end_transactions(self, how: str) -> None:
        for connection in self.open_connections():
            # A connection that is broken has no transaction left.
            with suppress(Exception):
                if connection.info.transaction_status != IDLE and hasattr(connection, "pgconn"):
                    ask(connection, how)
                elif connection.info.transaction_status != IDLE:
                    getattr(connection, how.lower())()

    def _json(self, query: str) -> Any:
        return json.loads(ask(self.ours, query.format(name=self.name)) or "null")


def drop_family(url: str, family: str) -> None:
    """Workers have reported a server that cannot be reached, if they needed it."""
    with suppress(ReplayUsageError):
        _drop(_settings(url), f"lzreplay_{family}_[0-9]+(_books)?")


def _drop(settings: dict[str, Any], pattern: str) -> None:
    with closing(_connect(settings)) as ours, _blaming_the_option():

        def names(column: str, catalog: str) -> list[str]:
            return [
                name
                for (name,) in ours.execute(f"SELECT {column} FROM {catalog} WHERE {column} ~ '^{pattern}$'")
            ]

        ours.execute(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name ~ '^{pattern}$'"
        )
        for schema in names("nspname", "pg_namespace"):
            ours.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
        for role in names("rolname", "pg_roles"):
            ours.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")


def _settings(url: str) -> dict[str, Any]:
    """libpq quotes what it cannot parse, which may be the password, so its complaints are not passed on."""
    psycopg, rest = import_extra("psycopg", "postgres"), url.partition("://")[2]
    with suppress(psycopg.Error):
        if not re.search("[@/]", rest.partition("?")[0].rpartition("@")[0]):
            return dict(psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}"))
    raise ReplayUsageError(
        "--scratch-db is not a valid PostgreSQL URL. In a password, write @ as %40, / as %2F and % as %25."
    )


def _connect(settings: dict[str, Any]) -> Any:
    with _blaming_the_option():
        given = {"connect_timeout": 10} | settings | {"application_name": OURS}
        connection = import_extra("psycopg", "postgres").connect(**given, autocommit=True)
        connection.execute("SET lock_timeout = '20s'")
        return connection


@contextmanager
def _blaming_the_option() -> Iterator[None]:
    try:
        yield
    except import_extra("psycopg", "postgres").Error as error:
        raise ReplayUsageError(f"--scratch-db: {redact(str(error).splitlines()[0])}") from None
