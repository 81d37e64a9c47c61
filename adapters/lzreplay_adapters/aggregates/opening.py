"""Open what the user named as the source: a file, a folder, a URL, or an application's own recorder.

A recorder can neither list its aggregates nor hold a transaction open. So its log is copied once, in
stored form, to a private database, which then stays still and which workers can open too.
"""

from __future__ import annotations

import os
import sqlite3
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.persistence import StoredEvent
from eventsourcing.utils import resolve_topic

from lzreplay import ReplaySourceError, ReplayUsageError
from lzreplay.adapter import PrivateCopy, database_kind, describe_exception, redact, sqlite_path
from lzreplay_adapters.aggregates.application import connected_for_reading
from lzreplay_adapters.aggregates.library import BaseInfrastructureFactory, postgres_table, settings_of
from lzreplay_adapters.aggregates.places import (
    DJANGO,
    Place,
    configured_file,
    persistence_topic,
    places_of,
    set_up_django,
)
from lzreplay_adapters.aggregates.stores import (
    POSITIONS_PER_FILE,
    PostgresStore,
    Row,
    SqliteStore,
    Store,
    stream_id,
)
from lzreplay_adapters.aggregates.writing import mark_store, write_store
from lzreplay_adapters.postgres import REFUSE_HIDDEN_ROWS, failure_cause, sqlstate, url_settings
from lzreplay_adapters.sqlite import connect_read_only

CONFIGURED = "env:"
_POSTGRES_SETTINGS = ("dbname", "host", "port", "user", "password")
_PAGE_EVENTS = 500
STORE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def open_store(
    source: object, app: Application[Any], table: str | None, view: Any, without: Collection[Path] = ()
) -> Store:
    """`view` is the token of the store that another process has open, if there is one.

    A folder is read `without` these files.
    """
    if isinstance(view, Path):
        return SqliteStore("the copy of the store", text_ids=False, copy=PrivateCopy(view))
    if isinstance(source, Application):
        return _copy_recorder(source)
    if not isinstance(source, str):
        raise ReplayUsageError(
            f"an event store is a path, a URL or an Application instance, not a {type(source).__name__}"
        )
    if source == CONFIGURED:
        return _open_configured(app, table, view)
    if (path := sqlite_path(source)) is not None:
        return _open_sqlite(path, app, table, view, without)
    if (scheme := database_kind(source)) == "postgresql":
        return _open_postgres(redact(source), url_settings(source), app, table, view)
    raise ReplayUsageError(
        f"cannot read a {scheme} URL: only sqlite and postgresql are known. To read the store that "
        f"the application's own settings name, give {CONFIGURED} as the source."
    )


def followers_samples(source: object) -> list[Path]:
    """The samples that followers' checks put in a leader's folder, unless it holds nothing else."""
    if not isinstance(source, str) or not (path := sqlite_path(source)) or not os.path.isdir(path):
        return []
    files = _stores_in(path)
    samples = [file for file in files if file.name.startswith("sample-") and _names_its_leader(file)]
    return samples if samples != files else []


def _names_its_leader(file: Path) -> bool:
    # Opening it as a store says what is wrong with it.
    with suppress(sqlite3.Error, ReplaySourceError), closing(connect_read_only(str(file))) as database:
        return bool(database.execute("SELECT name FROM lzreplay_leader").fetchone())
    return False


def _stores_in(folder: str) -> list[Path]:
    return sorted(path for path in Path(folder).rglob("*") if path.suffix in STORE_SUFFIXES)


def _open_sqlite(
    path: str, app: Application[Any], table: str | None, view: Any, without: Collection[Path] = ()
) -> Store:
    text_ids = app.env.get("ORIGINATOR_ID_TYPE", "uuid").lower() == "text"
    places = places_of(app, table, in_postgres=False)
    if os.path.isdir(path):
        return _copy_folder(path, places, text_ids, without)
    return SqliteStore(path, places, text_ids=text_ids, head=view and view[1])


def _open_postgres(
    name: str, settings: dict[str, Any], app: Application[Any], table: str | None, view: str | None
) -> Store:
    return PostgresStore(name, settings, places_of(app, table, in_postgres=True), view)


def file_in_settings(app: Application[Any]) -> str | None:
    """The SQLite file that `env:` stands for, if it is one."""
    return _librarys_file(app) or configured_file(app)


def _librarys_file(app: Application[Any]) -> str | None:
    path = settings_of(app).get("SQLITE_DBNAME")
    return (sqlite_path(path) or path) if path and _persists_with(app, "eventsourcing.sqlite") else None


def _open_configured(app: Application[Any], table: str | None, view: Any) -> Store:
    """Open the store that the settings name, without the library's recorders, which write as they open."""
    env: Any = settings_of(app)
    if path := _librarys_file(app):
        # A revision's worker has the revision's file at that path, and must read today's.
        path = view[0] if view else path
        return _open_sqlite(path, app, table, view)
    if env.get("POSTGRES_DBNAME") and _persists_with(app, "eventsourcing.postgres"):
        settings = {name: env.get(f"POSTGRES_{name.upper()}") for name in _POSTGRES_SETTINGS}
        if topic := env.get("POSTGRES_GET_PASSWORD_TOPIC"):
            settings["password"] = resolve_topic(topic)()
        return _open_postgres(f"the database {settings['dbname']}", settings, app, table, view)
    # A worker may lack Django's settings, or run in a checkout that lacks the file.
    if path := view[0] if view else configured_file(app):
        return _open_sqlite(path, app, table, view)
    if persistence_topic(app).startswith(DJANGO):
        set_up_django()
    with connected_for_reading(app) as connected:
        return _copy_recorder(connected)


def _persists_with(app: Application[Any], module: str) -> bool:
    """Whether the settings name `module`, or a factory that builds on that module's."""
    topic = persistence_topic(app)
    if not topic or topic.partition(":")[0] == module:
        return bool(topic)
    try:
        named = resolve_topic(topic)
    except Exception:
        return False  # Building the application will say what is wrong.
    classes = [member for member in [named, *vars(named).values()] if isinstance(member, type)]
    bases = (base for cls in classes for base in cls.__mro__)
    return any(base.__module__ == module and issubclass(base, BaseInfrastructureFactory) for base in bases)


def _copied(name: str, fill: Callable[[sqlite3.Connection], None]) -> Store:
    with ExitStack() as on_failure:
        copy = on_failure.enter_context(closing(PrivateCopy()))
        with copy.writing() as database:
            fill(database)
        on_failure.pop_all()
    return SqliteStore(name, text_ids=False, copy=copy)


def _copy_recorder(app: Application[Any]) -> Store:
    name = f"the store of {app.name}"
    last_versions: dict[UUID | str, int] = {}

    def fill(database: sqlite3.Connection) -> None:
        write_store(database, None, _events(app, last_versions), _snapshots(app, last_versions))
        mark_store(database, text_ids=all(isinstance(id, str) for id in last_versions))

    try:
        _refuse_hidden_rows(app)
        return _copied(name, fill)
    except Exception as error:
        # Each library wraps the error of the one below it.
        inner = error.__cause__
        while inner and not sqlstate(inner):
            inner = inner.__cause__
        cause = failure_cause(inner) if inner else describe_exception(error).partition("\n")[0]
        raise ReplaySourceError(f"cannot read {name}: {cause}") from error


def _copy_folder(folder: str, places: list[Place], text_ids: bool, without: Collection[Path]) -> Store:
    """The SQLite stores in a folder, as one. Each id begins with its file's name, so that none collide."""
    files = [path for path in _stores_in(folder) if path not in without]
    names = {".".join(path.relative_to(folder).with_suffix("").parts): path for path in files}
    if len(names) < len(files) or not files:
        problem = "two stores whose names differ only in their endings" if files else "no .db file"
        raise ReplaySourceError(f"cannot read the folder {folder}: it has {problem}")
    snapshots: list[Row] = []
    are_text: list[bool] = []

    def events() -> Iterator[Row]:
        for number, (name, path) in enumerate(names.items()):
            with closing(SqliteStore(str(path), places, text_ids=text_ids)) as store:
                are_text.append(store.text_ids)
                for stream in store.stream_ids():
                    rows = store.snapshots.rows(stream) if store.snapshots else ()
                    snapshots.extend(_named(name, store, row, 0) for row in rows)
                start = number * POSITIONS_PER_FILE
                yield from (_named(name, store, row, start) for row in store.events.in_order())

    def fill(database: sqlite3.Connection) -> None:
        write_store(database, None, events(), snapshots)
        mark_store(database, text_ids=all(are_text), is_of_folder=True)

    return _copied(folder, fill)


def _named(file: str, store: SqliteStore, row: Row, start: int) -> Row:
    key = row[0] if store.text_ids else stream_id(row[0])
    return f"{file}{'.' if store.is_of_folder else '/'}{key}", row[1], row[2], row[3], start + row[4]


def _events(app: Application[Any], last_versions: dict[UUID | str, int]) -> Iterator[Row]:
    head, last = app.recorder.max_notification_id() or 0, 0
    while last < head:
        page = app.recorder.select_notifications(last + 1, _PAGE_EVENTS, head)
        if not page:
            return
        for notification in page:
            last, last_versions[notification.originator_id] = notification.id, notification.originator_version
            yield row_of(notification, last)


def _snapshots(app: Application[Any], last_versions: dict[UUID | str, int]) -> Iterator[Row]:
    if app.snapshots:
        for id, version in last_versions.items():
            yield from (
                row_of(snapshot, 0) for snapshot in app.snapshots.recorder.select_events(id, lte=version)
            )


def row_of(stored: StoredEvent, position: int) -> Row:
    id = stored.originator_id
    key = id.hex if isinstance(id, UUID) else id
    return key, stored.originator_version, stored.topic, bytes(stored.state), position


def _refuse_hidden_rows(app: Application[Any]) -> None:
    """Raise the database's error for a table under row-level security, which a recorder obeys without a word.

    Each check runs on the application's own connection and is rolled back. That restores the setting,
    and leaves a transaction that the application has open as it was.
    """
    for recorder in (app.recorder, app.snapshots.recorder if app.snapshots else None):
        for module, name, check in _CHECKS:
            # Where there is such a recorder, its module has been imported.
            if module in sys.modules and isinstance(recorder, getattr(sys.modules[module], name)):
                check(recorder)


def _check_postgres(recorder: Any) -> None:
    with recorder.datastore.transaction(commit=False) as cursor:
        cursor.execute(REFUSE_HIDDEN_ROWS)
        cursor.execute(f"SELECT FROM {postgres_table(recorder)} LIMIT 0")


def _check_sqlalchemy(recorder: Any) -> None:
    with recorder.transaction(commit=False) as session:
        connection = session.connection(bind_arguments={"mapper": recorder.events_record_cls})
        if connection.dialect.name != "postgresql":
            return
        begin, undo = "SAVEPOINT lzreplay", ["ROLLBACK TO lzreplay", "RELEASE lzreplay"]
        if connection.connection.autocommit:
            # SQLAlchemy then begins no transaction on the server, and SET LOCAL needs one.
            begin, undo = "BEGIN", ["ROLLBACK"]
        connection.exec_driver_sql(begin)
        try:
            connection.exec_driver_sql(REFUSE_HIDDEN_ROWS)
            connection.execute(recorder.events_record_cls.__table__.select().limit(0)).close()
        finally:
            for statement in undo:
                connection.exec_driver_sql(statement)


def _check_django(recorder: Any) -> None:
    db, rows = sys.modules["django.db"], recorder.model.objects.using(recorder.using)
    alias = rows.db
    if db.connections[alias].vendor != "postgresql":
        return
    with db.transaction.atomic(using=alias), db.connections[alias].cursor() as cursor:
        cursor.execute(REFUSE_HIDDEN_ROWS)
        rows.using(alias).exists()
        db.transaction.set_rollback(True, using=alias)


_CHECKS = (
    ("eventsourcing.postgres", "PostgresAggregateRecorder", _check_postgres),
    ("eventsourcing_sqlalchemy.recorders", "SQLAlchemyAggregateRecorder", _check_sqlalchemy),
    ("eventsourcing_django.recorders", "DjangoAggregateRecorder", _check_django),
)
