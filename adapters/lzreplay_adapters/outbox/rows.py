"""The rows of an outbox table, or the frames of lazily's outbox, as records."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from lzreplay import ReplaySourceError, ReplayUsageError
from lzreplay.adapter import RecordReader, import_extra, redact, sqlite_path
from lzreplay_adapters.outbox import FRAME
from lzreplay_adapters.outbox.database import Column, Database, Table
from lzreplay_adapters.outbox.sqlite_database import SqliteDatabase, open_sqlite
from lzreplay_adapters.outbox.sqlite_jsonb import jsonb_as_text

_FRAMES_TABLE = "reliable_sync_outbox"
_MOST_LISTED = 20
_EVENT_STORE_COLUMNS = {"originator_id", "originator_version", "topic", "state"}


@contextmanager
def open_rows(
    reader: RecordReader, location: str, options: Mapping[str, Any]
) -> Iterator["Frames | TableRows"]:
    name, table_name, document = redact(location), options.get("table"), options.get("document")
    is_frames = table_name in (None, _FRAMES_TABLE) and options.keys() <= {"table", "document"}
    if document is not None and not is_frames:
        raise ReplayUsageError(
            "--document is for a lazily outbox, which takes no --table and no field options"
        )
    with _open_database(location) as database:
        if is_frames and database.table(_FRAMES_TABLE):
            yield Frames(reader, name, database, document)
        elif table_name and (table := database.table(table_name)):
            yield TableRows(reader, name, database, table, options)
        else:
            raise ReplayUsageError(_explain_no_table(name, database, table_name))


class TableRows:
    """A column that no option names is not read, and stands as None."""

    def __init__(
        self, reader: RecordReader, name: str, database: Database, table: Table, options: Mapping[str, Any]
    ) -> None:
        names = {column.name for column in table.columns}
        if table.has_rowid and "rowid" not in names and options.get("seq_field") == "rowid":
            table = replace(table, columns=[*table.columns, Column("rowid", "integer")])
        self._reader, self._database, self._table = reader, database, table
        self._name = f"{name}, table {table.name}"
        holds = {column.name: column.holds for column in table.columns}
        # A column `Seq` would order the table's CSV, so the key is no default then. In version 1 it was.
        has_seq = "seq" in (map(str.lower, holds) if reader.request.version > 1 else holds)
        if not has_seq and [holds[name] for name in table.key] == ["integer"]:
            reader.field_defaults = {"seq_field": table.key[0]}
        reader.holds_text = holds.get(reader.field("payload")) == "other"
        seq = reader.field("seq")
        if table.has_rowid and seq not in holds and not options.keys() & {"seq_field", "format"}:
            raise ReplaySourceError(
                f"{self._name} has no column 'seq', only {', '.join(list(holds)[:_MOST_LISTED])}. Say which "
                "orders the events with --seq-field, or give --seq-field rowid for the order of insertion."
            )
        # Version 1 gave SQLite's binary JSON to the subject as bytes.
        self._reads_jsonb = isinstance(database, SqliteDatabase) and reader.request.version > 1
        self._json_blobs = [name for name in holds if holds[name] == "json"]
        if options.get("payload_format") == "json":
            self._json_blobs.append(reader.field("payload").partition(".")[0])
        self._blob_kinds: set[tuple[bool, bool]] | None = None
        self._order = [seq] if holds.get(seq) in ("integer", "other") else table.key
        self._record: dict[str, Any] = {}

    def place(self) -> str:
        known, record = self._table.key or self._order, self._record
        if which := ", ".join(f"{name} {_shown(record[name]):.60}" for name in known if name in record):
            return f"{self._name}, the row with {which}"
        return f"{self._name}, row {self._reader.records_read + 1:,}"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        table, reader = self._table, self._reader
        columns = [one for one in table.columns if reader.reads(one.name) or one.name in table.key]
        columns = columns or table.columns
        names = [column.name for column in columns]
        holding_json = [column.name for column in columns if column.holds == "json"]
        blank: dict[str, Any] = dict.fromkeys(column.name for column in table.columns)
        for row in self._database.rows(table, columns, self._order):
            self._record = record = blank | dict(zip(names, row, strict=True))
            for name in self._json_blobs if self._reads_jsonb else ():
                if type(blob := record.get(name)) is bytes and (text := jsonb_as_text(blob)):
                    is_binary = name in holding_json or not _is_json(blob) or self._holds_jsonb(name)
                    record[name] = text if is_binary else blob
            for name in holding_json:
                try:
                    if type(record[name]) is str:
                        record[name] = reader.parse_json(record[name])
                except json.JSONDecodeError as error:
                    raise ValueError(f"the column {name!r} is not valid JSON: {error}") from None
            yield record
            self._record = {}

    def _holds_jsonb(self, name: str) -> bool:
        """A few blobs, such as `3456`, are both JSON text and JSONB. The column's others say which."""
        if self._blob_kinds is None:
            rows = self._database.rows(self._table, [Column(name, "other")], ())
            blobs = (blob for (blob,) in rows if type(blob) is bytes)
            self._blob_kinds = {(_is_json(blob), bool(jsonb_as_text(blob))) for blob in blobs}
        if (has_binary := (False, True) in self._blob_kinds) == ((True, False) in self._blob_kinds):
            raise ValueError(
                f"the blob in {name!r} may be JSON text or SQLite's binary JSON. Read a view that makes "
                "it text, with CAST or with json()."
            )
        return has_binary


class Frames:
    """What lazily's own `replay_from(0)` gives. Each document is a stream, unless one is picked."""

    def __init__(self, reader: RecordReader, name: str, database: Database, document: str | None) -> None:
        self._name, self._database, self._document = name, database, document
        self._place = name
        if not document:
            reader.field_defaults = {"stream_field": "document_hash"}

    def place(self) -> str:
        return self._place

    def __iter__(self) -> Iterator[dict[str, Any]]:
        acked = dict(self._rows(f"{_FRAMES_TABLE}_cursor", "document_hash", "acked_through"))
        documents = set(acked)
        for document, epoch, frame in self._rows(_FRAMES_TABLE, "document_hash", "epoch", "frame_json"):
            documents.add(document)
            self._place = f"{self._name}, document {document}, epoch {epoch}"
            if self._document not in (None, document):
                continue
            cursor = acked.get(document, 0)
            if type(epoch) is not int or type(cursor) is not int:
                raise ValueError("an epoch must be a whole number")
            # An acknowledgement moves the cursor first, and deletes its rows afterwards.
            if epoch > cursor:
                record = {"seq": epoch, "name": FRAME, "payload": _decode_frame(frame)}
                yield record if self._document else record | {"document_hash": document}
        if self._document and self._document not in documents:
            listed = ", ".join(sorted(map(str, documents))[:_MOST_LISTED]) or "none"
            raise ReplaySourceError(f"{self._name} has no document {self._document!r}. It has: {listed}")

    def _rows(self, name: str, *columns: str) -> Iterator[Any]:
        table = self._database.table(name)
        if table is None or not {column.name for column in table.columns}.issuperset(columns):
            raise ReplaySourceError(
                f"{self._name} is not a lazily outbox: no table {name} has {', '.join(columns)}"
            )
        return self._database.rows(table, [Column(column, "other") for column in columns], columns[:2])


def _shown(key: Any) -> str:
    return repr(key) if isinstance(key, str) else str(key)


def _is_json(blob: bytes) -> bool:
    try:
        json.loads(blob.decode())
    except ValueError:
        return False
    return True


def _decode_frame(frame: Any) -> Any:
    try:
        from lazily import IpcMessage

        return IpcMessage.decode_json(frame)
    except ImportError:
        raise ValueError("lazily is needed to decode this frame: pip install lazily") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"lazily cannot decode the frame: {type(error).__name__}") from None


def _open_database(location: str) -> AbstractContextManager[Database]:
    if path := sqlite_path(location):
        return open_sqlite(path)
    import_extra("sqlalchemy", "sql")
    from lzreplay_adapters.outbox.server_database import open_server

    return open_server(location)


def _explain_no_table(name: str, database: Database, wanted: str | None) -> str:
    names = sorted(database.table_names())
    listed = f"Its tables are: {', '.join(names[:_MOST_LISTED])}" if names else "It has no tables."
    if wanted:
        return f"{name} has no table {wanted!r}. {listed}"
    event_tables = filter(None, (database.table(table) for table in names if table.endswith("events")))
    if any(_EVENT_STORE_COLUMNS.issubset(column.name for column in table.columns) for table in event_tables):
        return (
            f"{name} is an eventsourcing store: name its Application as SUBJECT, or give --application "
            "MODULE:NAME to follow its whole log. For an outbox table in it, use --table."
        )
    return f"{name} is a database, so say which table holds the events with --table. {listed}"
