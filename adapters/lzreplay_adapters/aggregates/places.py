"""Where each persistence module keeps an application's events, and which SQLite file its settings name."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from eventsourcing.application import Application

from lzreplay import ReplayUsageError
from lzreplay.adapter import describe_exception, redact, sqlite_path
from lzreplay_adapters.aggregates.library import postgres_schema, settings_of

DJANGO, SQLALCHEMY = "eventsourcing_django", "eventsourcing_sqlalchemy"
EVENTS_TABLE = "stored_events"
# Django keeps all applications in one table, and tells them apart by this column.
APPLICATION = "application_name"
_INSTEAD_OF_THE_URL = ("SQLALCHEMY_SCOPED_SESSION_TOPIC", "SQLALCHEMY_CONNECTION_CREATOR_TOPIC")
_PERSISTENCE = ("PERSISTENCE_MODULE", "INFRASTRUCTURE_FACTORY", "FACTORY_TOPIC")
_PLACING = (
    *(*_PERSISTENCE, "SQLITE_DBNAME", "POSTGRES_DBNAME"),
    *("POSTGRES_SCHEMA", "SQLALCHEMY_SCHEMA", "SQLALCHEMY_URL", "DJANGO_DB_ALIAS"),
)
_BUILDERS = ("construct_factory", "construct_recorder", "construct_event_store", "construct_snapshot_store")


@dataclass(frozen=True)
class Place:
    """A table that counts only if it has `column`. With no schema, it is on the search path."""

    table: str = EVENTS_TABLE
    column: str = "originator_id"
    schema: str | None = None
    application: str = ""


def places_of(app: Application[Any], table: str | None, *, in_postgres: bool) -> list[Place]:
    """The module that the settings name comes first. Any other may have written a copy."""
    env, own = settings_of(app), f"{app.name.lower() or 'stored'}_events"
    places = {
        "eventsourcing": Place(own, "notification_id", postgres_schema(env)) if in_postgres else Place(),
        SQLALCHEMY: Place(own, "id", env.get("SQLALCHEMY_SCHEMA") or None),
        DJANGO: Place(EVENTS_TABLE, APPLICATION),
    }
    named = persistence_topic(app).partition(":")[0].partition(".")[0]
    ordered = (places[module] for module in sorted(places, key=lambda module: module != named))
    return [replace(place, table=table or place.table, application=app.name) for place in ordered]


def persistence_topic(app: Application[Any]) -> str:
    return next(filter(None, map(settings_of(app).get, _PERSISTENCE)), "")


def goes_by_name(app: Application[Any], *, unless_told: bool) -> bool:
    """Whether its name picks its table or its settings. `unless_told` holds if those name no store."""
    if any(key.endswith(("_SQLITE_DBNAME", "_PERSISTENCE_MODULE")) for key in settings_of(app)):
        return True
    module = persistence_topic(app).partition(":")[0]
    return unless_told if module in ("", "eventsourcing.popo") else module != "eventsourcing.sqlite"


def placing_settings(settings: Mapping[str, str]) -> list[str]:
    """Those that pick a table. Of a path or a URL, only the end is the same in a copy, and safe to show."""
    placing = ((key, str(value)) for key, value in sorted(settings.items()) if key.endswith(_PLACING))
    return [f"{key}={re.split('[/@]', redact(value).partition('?')[0])[-1]}" for key, value in placing]


def configured_file(app: Application[Any]) -> str | None:
    """The file behind the stock recorders of SQLAlchemy or Django. They would switch it to WAL mode."""
    env, module = settings_of(app), persistence_topic(app).partition(":")[0].removesuffix(".factory")
    if any(getattr(type(app), name) is not getattr(Application, name) for name in _BUILDERS):
        return None
    path = None
    if module == DJANGO:
        path = _file_of_django(env.get("DJANGO_DB_ALIAS"))
    elif module == SQLALCHEMY and not any(map(env.get, _INSTEAD_OF_THE_URL)):
        path = env.get("SQLALCHEMY_URL")
    is_in_memory = not path or path.endswith(("://", ":///")) or ":memory:" in path or "mode=memory" in path
    return None if is_in_memory else sqlite_path(str(path))


def set_up_django() -> None:
    """Its recorders cannot be imported before this, which a project leaves to `manage.py`."""
    try:
        if not importlib.import_module("django.apps").apps.ready:
            importlib.import_module("django").setup()
    except Exception as error:
        raise _unconfigured(error) from error


def _file_of_django(alias: str | None) -> str | None:
    """Django is set up only where it must be, since an app's `ready` may open the store."""
    try:
        db = importlib.import_module("django.db")
        aliases = {alias or db.DEFAULT_DB_ALIAS}
        if not alias and importlib.import_module("django.conf").settings.DATABASE_ROUTERS:
            set_up_django()
            models = importlib.import_module(f"{DJANGO}.models")
            aliases = set(map(db.router.db_for_read, (models.StoredEventRecord, models.SnapshotRecord)))
        connection = db.connections[aliases.pop()]
    except ReplayUsageError:
        raise
    except Exception as error:
        raise _unconfigured(error) from error
    is_one_file = connection.vendor == "sqlite" and not aliases
    return os.fspath(connection.settings_dict["NAME"]) if is_one_file else None


def _unconfigured(error: Exception) -> ReplayUsageError:
    return ReplayUsageError(f"cannot find the database in Django's settings: {describe_exception(error)}")
