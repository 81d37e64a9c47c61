"""What every reader of PostgreSQL needs: its URL, all of a table's rows, and errors with no password."""

import re
from typing import Any

from lzreplay import ReplayUsageError
from lzreplay.adapter import import_extra, redact

# As in pg_dump, a query then fails where a policy would have left rows out without a word.
REFUSE_HIDDEN_ROWS = "SET LOCAL row_security = off"

CONNECTION_DEFAULTS = {"connect_timeout": 15, "fallback_application_name": "lzreplay"}
_INSUFFICIENT_PRIVILEGE = "42501"
_ASYNCPG_TUNING = {
    "async_fallback",
    "command_timeout",
    "max_cacheable_statement_size",
    "max_cached_statement_lifetime",
    "prepared_statement_cache_size",
    "statement_cache_size",
}


def url_settings(url: str) -> dict[str, Any]:
    """A URL's connection settings. libpq's errors are not passed on, since they may quote the password."""
    psycopg = import_extra("psycopg", "postgres")
    rest = url.partition("://")[2]
    address, _, query = rest.partition("?")
    if parameters := [_for_libpq(parameter) for parameter in query.split("&") if parameter]:
        rest = f"{address}?{'&'.join(filter(None, parameters))}"
    try:
        if not re.search("[@/]", rest.rpartition("@")[0]):
            return dict(psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}"))
    except psycopg.Error:
        pass
    raise ReplayUsageError(
        "the source is not a valid PostgreSQL URL. Check its parameters, and in a password or "
        "parameter write @ as %40, / as %2F and % as %25."
    )


def _for_libpq(parameter: str) -> str | None:
    """libpq's spelling of a parameter of asyncpg's URLs. None for one that only tunes that driver."""
    name, _, value = parameter.partition("=")
    if name == "ssl":
        return "sslmode=" + {"true": "require", "false": "disable"}.get(value.lower(), value)
    if name == "timeout":
        return f"connect_timeout={value.partition('.')[0]}"
    return None if name in _ASYNCPG_TUNING else parameter


def sqlstate(error: BaseException) -> str | None:
    """The server's code for an error of psycopg or psycopg2."""
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def failure_cause(error: BaseException) -> str:
    """The first line of a driver's error, since later ones may quote rows, and what to do about it."""
    cause = redact(str(error).partition("\n")[0])
    if sqlstate(error) == _INSUFFICIENT_PRIVILEGE:
        cause += ". Use a role that may SELECT every row, which under row-level security takes BYPASSRLS."
    return cause
