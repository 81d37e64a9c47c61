"""Send the subject's PostgreSQL connections to the scratch schema, or else let them only read.

The private names of the drivers are all here. They lie below every way to connect, pools included.
"""

import os
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from lzreplay._base.locations import database_kind
from lzreplay._base.patches import set_for_now
from lzreplay._databases.hooks import watch_over_caller, watches

# The application name of our own connections.
OURS = "lzreplay"
READ_ONLY = "-c default_transaction_read_only=on"
IDLE, IN_TRANSACTION, IN_ERROR = 0, 2, 3


def patch_psycopg(stack: ExitStack, psycopg: ModuleType) -> None:
    plain, later = (
        vars(cls)["_get_connection_params"] for cls in (psycopg.Connection, psycopg.AsyncConnection)
    )
    initialise = psycopg.BaseConnection.__init__

    def settings(cls: type, /, *args: Any, **named: Any) -> Any:
        return _settings(plain.__func__(cls, *args, **named))

    async def settings_later(cls: type, /, *args: Any, **named: Any) -> Any:
        return _settings(await later.__func__(cls, *args, **named))

    def opened(connection: Any, /, *args: Any, **named: Any) -> None:
        initialise(connection, *args, **named)
        _opened(connection)

    set_for_now(stack, psycopg.Connection, "_get_connection_params", classmethod(settings))
    set_for_now(stack, psycopg.AsyncConnection, "_get_connection_params", classmethod(settings_later))
    set_for_now(stack, psycopg.BaseConnection, "__init__", opened)


def patch_psycopg2(stack: ExitStack, psycopg2: ModuleType) -> None:
    real, extensions = psycopg2._connect, psycopg2.extensions

    def connect(dsn: str, /, **named: Any) -> Any:
        _opened(connection := real(extensions.make_dsn(**_settings(extensions.parse_dsn(dsn))), **named))
        return connection

    set_for_now(stack, psycopg2, "_connect", connect)


def patch_asyncpg(stack: ExitStack, asyncpg: ModuleType) -> None:
    """Its open transactions could be read only on its loop, so it gets no scratch schema."""
    real = asyncpg.connect_utils._connect

    def connect(**named: Any) -> Any:
        if watch := watch_over_caller():
            watch.scratch.has_asyncpg = True
            settings = named.get("server_settings") or {}
            named["server_settings"] = {**settings, "default_transaction_read_only": "on"}
        return real(**named)

    set_for_now(stack, asyncpg.connect_utils, "_connect", connect)


def connection_classes() -> tuple[type, ...]:
    names = {"psycopg": "BaseConnection", "psycopg2.extensions": "connection"}
    return tuple(
        cls for module, name in names.items() if (cls := getattr(sys.modules.get(module), name, None))
    )


def is_ours(connection: Any) -> bool:
    return bool(connection.info.parameter_status("application_name") == OURS)


def options_of(connection: Any) -> str:
    return "" if connection.closed else connection.info.options or ""


def ask(connection: Any, query: str) -> str | None:
    """The first value of the last statement. No transaction begins, and no adapter or factory applies."""
    if not hasattr(connection, "pgconn"):
        is_idle = connection.info.transaction_status == IDLE
        with sys.modules["psycopg2"].extensions.cursor(connection) as cursor:
            cursor.execute(query)
            row = cursor.fetchone() if cursor.description else None
        if is_idle:
            connection.commit()
        return row[0] if row else None
    encoding = connection.info.encoding
    result = connection.pgconn.exec_(query.encode(encoding))
    if result.error_message:
        raise sys.modules["psycopg"].errors.error_from_result(result, encoding)
    value = result.get_value(0, 0) if result.ntuples else None
    return None if value is None else bytes(value).decode(encoding)


def _settings(asked: Mapping[str, Any]) -> Mapping[str, Any]:
    if asked.get("application_name") == OURS:
        return asked
    for one in watches():
        if one.is_used and (schema := one.scratch.schema) and asked.get("dbname") == schema.name:
            return schema.for_the_subject
    if not (watch := watch_over_caller()):
        return asked
    scratch = watch.scratch
    if READ_ONLY in asked.get("options", ""):
        return asked
    if watch.url and not watch.only_reads:
        watch.on_write()
        if (address := {name: str(value) for name, value in asked.items()}) not in scratch.diverted:
            scratch.diverted.append(address)
        return scratch.postgres().for_the_subject
    if watch.is_importing:
        # An application that a module makes as it loads may be what the events are read through, and
        # cannot start without writing. Its connections are locked before the first event.
        is_source = isinstance(watch.source, str) and database_kind(watch.source) == "postgresql"
        if is_source or threading.current_thread() is not watch.thread:
            return asked
    return {**asked, "options": f"{asked.get('options', os.environ.get('PGOPTIONS', ''))} {READ_ONLY}"}


def _opened(connection: Any) -> None:
    for watch in watches():
        if watch.is_used and (schema := watch.scratch.schema) and schema.name in options_of(connection):
            schema.connections.add(connection)
            return
    if (over := watch_over_caller()) and over.is_importing and not is_ours(connection):
        over.scratch.opened_by_imports.add(connection)
