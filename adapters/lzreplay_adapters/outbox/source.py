"""From a path or a URL to the events of one outbox."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from urllib.parse import unquote

from lzreplay import ReplayUsageError
from lzreplay.adapter import Request, import_extra, redact
from lzreplay_adapters.files.layout import Layout
from lzreplay_adapters.files.records import Records
from lzreplay_adapters.files.source import RecordSource
from lzreplay_adapters.outbox.database import Database
from lzreplay_adapters.outbox.frames import FRAMES_TABLE, Frames
from lzreplay_adapters.outbox.rows import TableRows
from lzreplay_adapters.outbox.sqlite_database import open_sqlite

_TABLES_LISTED = 20
_EVENT_STORE_COLUMNS = {"originator_id", "originator_version", "topic", "state"}


def open_outbox(request: Request) -> RecordSource:
    return RecordSource.read(redact(request.source), partial(_open_records, request), request)


@contextmanager
def _open_records(request: Request) -> Iterator[tuple[Records, Layout]]:
    name, fields = redact(request.source), dict(request.options)
    table_name, document = fields.pop("table", None), fields.pop("document", None)
    is_frames = table_name in (None, FRAMES_TABLE) and not fields
    if document is not None and not is_frames:
        raise ReplayUsageError(
            "--document is for a lazily outbox, which takes no --table and no field options"
        )
    with _open_database(request.source) as database:
        records: Frames | TableRows
        if is_frames and database.table(FRAMES_TABLE):
            records = Frames(name, database, document)
        elif table_name and (table := database.table(str(table_name))):
            records = TableRows(name, database, table, fields)
        else:
            raise ReplayUsageError(_explain_no_table(name, database, table_name))
        yield records, records.layout


def _open_database(source: str) -> AbstractContextManager[Database]:
    scheme, is_url, rest = source.partition("://")
    if not is_url:
        return open_sqlite(source)
    if scheme.partition("+")[0].lower() == "sqlite":
        if not rest.startswith("/"):
            raise ReplayUsageError(
                f"{redact(source)} names no file. Write sqlite:///relative.db or sqlite:////absolute.db"
            )
        return open_sqlite(unquote(rest[1:].partition("?")[0]))
    import_extra("sqlalchemy", "sql")
    from lzreplay_adapters.outbox.server_database import open_server

    return open_server(source)


def _explain_no_table(name: str, database: Database, wanted: str | None) -> str:
    names = sorted(database.table_names())
    listed = f"Its tables are: {', '.join(names[:_TABLES_LISTED])}" if names else "It has no tables."
    if wanted:
        return f"{name} has no table {wanted!r}. {listed}"
    event_tables = filter(None, (database.table(table) for table in names if table.endswith("events")))
    if any(_EVENT_STORE_COLUMNS.issubset(column.name for column in table.columns) for table in event_tables):
        return (
            f"{name} is an eventsourcing store: name its Application as SUBJECT, or give --application "
            "MODULE:NAME to follow its whole log. For an outbox table in it, use --table."
        )
    return f"{name} is a database, so say which table holds the events with --table. {listed}"
