"""From what the user named as the source to an open store."""

import os
from typing import Any
from urllib.parse import unquote

from eventsourcing.application import Application
from eventsourcing.utils import Environment, resolve_topic

from lzreplay import ReplayUsageError
from lzreplay.adapter import redact
from lzreplay_adapters.aggregates.application import connected_for_reading
from lzreplay_adapters.aggregates.postgres_store import PostgresStore
from lzreplay_adapters.aggregates.recorder_store import Copy, FolderStore, RecorderStore
from lzreplay_adapters.aggregates.sqlite_store import SqliteStore
from lzreplay_adapters.aggregates.tables import Store
from lzreplay_adapters.postgres import url_settings

CONFIGURED = "env:"
_POSTGRES_SETTINGS = ("dbname", "host", "port", "user", "password")


def open_store(source: object, app: Application[Any], table: str | None, view: Any) -> Store:
    """`view` is the token of the store that another process has open, if there is one."""
    if isinstance(view, Copy):
        return SqliteStore(view.path, None, text_ids=False)
    if isinstance(source, Application):
        return RecorderStore(source)
    if not isinstance(source, str):
        raise ReplayUsageError(
            f"an event store is a path, a URL or an Application instance, not a {type(source).__name__}"
        )
    if source == CONFIGURED:
        return _open_configured(app, table, view)
    scheme, is_url, rest = source.partition("://")
    database = scheme.partition("+")[0].lower()
    if not is_url:
        return _open_sqlite(source, app, table, view)
    if database == "sqlite":
        return _open_sqlite(unquote(rest.removeprefix("/").partition("?")[0]), app, table, view)
    if database in ("postgresql", "postgres"):
        return _open_postgres(redact(source), url_settings(source), app, table, view)
    raise ReplayUsageError(
        f"cannot read a {scheme} URL: only sqlite and postgresql are known. To read the store that "
        f"the application's own settings name, give {CONFIGURED} as the source."
    )


def _open_sqlite(path: str, app: Application[Any], table: str | None, head: int | None) -> Store:
    text_ids = app.env.get("ORIGINATOR_ID_TYPE", "uuid").lower() == "text"
    if os.path.isdir(path):
        return FolderStore(path, table, text_ids=text_ids)
    return SqliteStore(path, table, text_ids=text_ids, head=head)


def _open_postgres(
    name: str, settings: dict[str, Any], app: Application[Any], table: str | None, view: str | None
) -> Store:
    # The library names its schema in every query, so the role's search path plays no part.
    schema = (app.env.get("POSTGRES_SCHEMA") or "").strip() or "public"
    table = table or f"{app.name.lower() or 'stored'}_events"
    return PostgresStore(name, settings, schema, table, view)


def _open_configured(app: Application[Any], table: str | None, view: Any) -> Store:
    """The library's own SQLite and PostgreSQL recorders write as they open, so they are never built."""
    env: Any = app.env
    if env.get("SQLITE_DBNAME") and _persists_with(env, "eventsourcing.sqlite"):
        path = env.get("SQLITE_DBNAME")
        path = unquote(path.removeprefix("file:").partition("?")[0]) if path.startswith("file:") else path
        return _open_sqlite(path, app, table, view)
    if env.get("POSTGRES_DBNAME") and _persists_with(env, "eventsourcing.postgres"):
        settings = {name: env.get(f"POSTGRES_{name.upper()}") for name in _POSTGRES_SETTINGS}
        if topic := env.get("POSTGRES_GET_PASSWORD_TOPIC"):
            settings["password"] = resolve_topic(topic)()
        return _open_postgres(f"the database {settings['dbname']}", settings, app, table, view)
    with connected_for_reading(app) as connected:
        return RecorderStore(connected)


def _persists_with(env: Environment, module: str) -> bool:
    """Whether the settings name `module`, or a factory that builds on that module's."""
    topic = env.get("PERSISTENCE_MODULE") or env.get("INFRASTRUCTURE_FACTORY") or env.get("FACTORY_TOPIC")
    if not topic or topic.partition(":")[0] == module:
        return bool(topic)
    try:
        named = resolve_topic(topic)
    except Exception:
        return False  # Building the application will say what is wrong.
    classes = [member for member in [named, *vars(named).values()] if isinstance(member, type)]
    bases = (base for cls in classes for base in cls.__mro__)
    return any(base.__module__ == module and base.__name__.endswith("Factory") for base in bases)
