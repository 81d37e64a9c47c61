"""Read the scratch schema's tables as the subject sees them. Triggers log the address of each row touched."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

from lzreplay._databases.mirror import Reader, Rows, Shape, Touched, quoted
from lzreplay._databases.postgres_drivers import IN_ERROR, IN_TRANSACTION, ask
from lzreplay._databases.postgres_schema import Schema
from lzreplay._encoding.wire.terms import record

_POLL = """
SELECT json_build_array(current_setting('lzreplay.mark', true), pg_current_wal_insert_lsn(), (
    SELECT json_agg(json_build_array(relation, address)) FROM {books}.touched WHERE at >= '{since}'
), (
    SELECT json_agg(json_build_array(c.oid, relname, relkind, relfilenode, (
        SELECT json_agg(json_build_array(attname, atttypid::regtype, attnum) ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    ), (SELECT conkey FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'), (
        SELECT tgenabled::text || oid FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'lzreplay'
    )) ORDER BY relname)
    FROM pg_depend JOIN pg_class c ON c.oid = objid AND classid = 'pg_class'::regclass
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = '{name}'::regnamespace
    AND (relkind = 'r' OR relkind = 'm' AND relispopulated)
))
"""
_DEFAULTS = """
SELECT json_agg(json_build_array(relname, attname, pg_get_expr(adbin, adrelid)))
FROM pg_attrdef JOIN pg_class c ON c.oid = adrelid JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
WHERE relnamespace = '{name}'::regnamespace
"""
# In an expression as the server prints it: text in quotes, or a way to read the clock or to draw lots.
_NOW = re.compile(
    r"""'[^']*'|"[^"]*"|\b(?:(now|(?:clock|statement|transaction)_timestamp)\(\)"""
    r"|(CURRENT_TIMESTAMP|CURRENT_DATE|CURRENT_TIME|LOCALTIMESTAMP|LOCALTIME)\b(\(\d\))?"
    r"|(random|gen_random_uuid)\(\))"
)
_DRAWS = {
    "random": "(('x' || left({}, 13))::bit(52)::bigint / 2::float ^ 52)",
    "gen_random_uuid": "(overlay(overlay({} PLACING '4' FROM 13) PLACING '8' FROM 17)::uuid)",
}
_CLOCK_TYPES = {
    "CURRENT_DATE": "date",
    "CURRENT_TIME": "timetz",
    "LOCALTIMESTAMP": "timestamp",
    "LOCALTIME": "time",
}


def _json(text: str) -> object:
    value = json.loads(text, parse_float=Decimal)
    return record("Json", value=None) if value is None else value


# Any other type is compared as the text that the server prints.
_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("smallint", "integer", "bigint"), int),
    **dict.fromkeys(("real", "double precision"), float),
    **dict.fromkeys(("json", "jsonb"), _json),
    "numeric": Decimal,
    "boolean": "true".__eq__,
    "bytea": lambda text: bytes.fromhex(text[2:]),
}


class PostgresReader(Reader):
    """With `varies_clock`, a column that defaults to the time or to chance gets ours, which `prove` sets."""

    def __init__(self, schema: Schema, *, varies_clock: bool, denied: set[str]) -> None:
        super().__init__()
        self._denied = denied
        self._schema, self._varies_clock = schema, varies_clock
        self._since = "0/0"
        self._shapes: list[Shape] = []
        self._has_clock = self._has_chance = False

    def poll(self) -> tuple[Sequence[Shape], Touched]:
        schema = self._schema
        statuses = [(one, one.info.transaction_status) for one in schema.open_connections()]
        in_transaction = (one for one, status in statuses if status == IN_TRANSACTION)
        writers = [one for one in in_transaction if ask(one, "SELECT txid_current_if_assigned()::text")]
        failed = [one for one, status in statuses if status == IN_ERROR]
        # Only the connection that wrote can see rows that are not yet committed.
        writers.sort(key=lambda one: one.info.backend_pid)
        self._connection = writers[0] if writers else schema.ours
        mark, now, logged, tables = self._poll()
        if bare := [name for _, name, kind, *_, trigger in tables or () if kind == "r" and not trigger]:
            ask(self._connection, "".join(map(self._triggers, bare)))
            tables = self._poll()[-1]
        if not failed and not writers[1:]:
            self._since = now
        shapes, touched = [_shape(*table) for table in tables or ()], Touched()
        if self._varies_clock:
            self._set_clock(is_new=shapes != self._shapes)
        for name in self._denied & {shape.name for shape in shapes if shape not in self._shapes}:
            ask(self._connection, f"REVOKE SELECT, UPDATE ON {self._table(name)} FROM CURRENT_USER")
        self._shapes = shapes
        for relation, address in logged or ():
            touched.setdefault(relation, set()).add(address)
        viewer, is_settled = self._connection.info.backend_pid, not writers and not failed
        if mark := self._with_rollbacks(touched, viewer, int(mark or 0), is_settled=is_settled):
            ask(self._connection, f"SET lzreplay.mark = {mark}")
        return shapes, touched | {shape.id: {None} for shape in shapes if not shape.details[0]}

    def rows(self, shape: Shape, addresses: Iterable[Any] | None) -> Rows:
        return {} if shape.name in self._denied else self._rows(self._table(shape.name), shape, addresses)

    def rows_at_start(self, shape: Shape) -> Rows:
        saved, columns = self._schema.saved.get(shape.name, ("", ()))
        return self._rows(saved, shape, None) if columns == shape.columns else {}

    def views(self) -> list[str]:
        query = f"SELECT json_agg(viewname) FROM pg_views WHERE schemaname = '{self._schema.name}'"
        return list(self._answer(query) or ())

    def _rows(self, table: str, shape: Shape, addresses: Iterable[Any] | None) -> Rows:
        columns = ", ".join(f"{quoted(one)}::text" for one in ("ctid", *shape.columns))
        query = f"SELECT json_agg(ARRAY[{columns}]) FROM ONLY {table}"
        if addresses is not None:
            query += f""" WHERE ctid = ANY('{{{",".join(map(quoted, addresses))}}}'::tid[])"""
        parsers = [_PARSERS.get(kind, str) for kind in shape.details[1]]
        return {
            address: [
                None if text is None else parse(text) for parse, text in zip(parsers, texts, strict=True)
            ]
            for address, *texts in self._answer(query) or ()
        }

    def _poll(self) -> Any:
        return self._answer(_POLL.format(books=self._schema.books, name=self._schema.name, since=self._since))

    def _answer(self, query: str) -> Any:
        literal = query.replace("\\", "\\\\").replace("'", "''")
        return json.loads(
            ask(self._connection, f"SELECT {self._schema.books}.answer(E'{literal}')") or "null"
        )

    def _table(self, name: str) -> str:
        return f"{self._schema.name}.{quoted(name)}"

    def _triggers(self, name: str) -> str:
        table, books = self._table(name), self._schema.books
        return (
            f"CREATE TRIGGER lzreplay AFTER INSERT OR UPDATE OR DELETE ON {table} "
            f"FOR EACH ROW EXECUTE FUNCTION {books}.tell(); "
            f"CREATE TRIGGER lzreplay_all AFTER TRUNCATE ON {table} EXECUTE FUNCTION {books}.tell_all();"
        )

    def _set_clock(self, *, is_new: bool) -> None:
        books = self._schema.books

        def moment(found: re.Match[str]) -> str:
            if found[4]:
                return _DRAWS[found[4]].format(f"{books}.chance()")
            kind = _CLOCK_TYPES.get(found[2], "timestamptz")
            return f"({books}.moment()::{kind}{found[3] or ''})" if found[1] or found[2] else found[0]

        for table, column, default in (
            is_new and self._answer(_DEFAULTS.format(name=self._schema.name))
        ) or ():
            if (varied := _NOW.sub(moment, default)) != default:
                change = f"ALTER {quoted(column)} SET DEFAULT {varied}"
                ask(self._connection, f"ALTER TABLE {self._table(table)} {change}")
            self._has_clock |= "moment()" in varied
            self._has_chance |= f"{books}.chance()" in varied
        if self._has_chance:
            seeding = f"UPDATE {books}.clock SET seed = '{os.urandom(16).hex()}'"
            ask(self._schema.ours, f"{seeding}; SELECT setval('{books}.draws', 1)")
        if self._has_clock:
            ask(self._schema.ours, f"UPDATE {books}.clock SET reading = to_timestamp({time.time()})")


def _shape(oid: str, name: str, _: str, file: str, columns: Any, key: Any, trigger: str | None) -> Shape:
    """A table that is rewritten gets another `file`, and its rows get other addresses."""
    names = {number: column for column, _, number in columns or ()}
    is_followed = (trigger or "D")[0] in "OA"
    details = is_followed, tuple(kind for _, kind, _ in columns or ()), file, trigger
    return Shape(oid, name, tuple(names.values()), tuple(names[number] for number in key or ()), details)
