"""Refuse a recorder whose PostgreSQL table is under row-level security, which it would obey without a word.

Each check runs on the application's own connection and is rolled back. That restores the setting,
and leaves a transaction that the application has open as it was.
"""

import sys
from typing import Any

from eventsourcing.application import Application

from lzreplay_adapters.aggregates.tables import quote
from lzreplay_adapters.postgres import REFUSE_HIDDEN_ROWS


def refuse_hidden_rows(app: Application[Any]) -> None:
    """Raises the database's error if a policy applies to the events or the snapshots."""
    for recorder in (app.recorder, app.snapshots.recorder if app.snapshots else None):
        for module, name, check in _CHECKS:
            # Where there is such a recorder, its module has been imported.
            if module in sys.modules and isinstance(recorder, getattr(sys.modules[module], name)):
                check(recorder)


def _check_postgres(recorder: Any) -> None:
    table = f"{quote(recorder.datastore.schema)}.{quote(recorder.events_table_name)}"
    with recorder.datastore.transaction(commit=False) as cursor:
        cursor.execute(REFUSE_HIDDEN_ROWS)
        cursor.execute(f"SELECT FROM {table} LIMIT 0")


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
