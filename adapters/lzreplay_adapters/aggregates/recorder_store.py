"""A store of any other kind, read through the application's own recorder.

A recorder can neither list its aggregates nor hold a transaction open. So its log is copied once,
in stored form, to a private SQLite file, which then stays still and which workers can open too.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.persistence import StoredEvent

from lzreplay import ReplaySourceError
from lzreplay.adapter import describe_exception
from lzreplay_adapters.aggregates.hidden_rows import refuse_hidden_rows
from lzreplay_adapters.aggregates.sqlite_store import SqliteStore, mark_store, write_store
from lzreplay_adapters.aggregates.tables import POSITIONS_PER_FILE, Row, stream_id
from lzreplay_adapters.postgres import failure_cause, sqlstate

_PAGE_EVENTS = 500
_STORE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


@dataclass(frozen=True)
class Copy:
    path: str


class RecorderStore(SqliteStore):
    def __init__(self, app: Application[Any]) -> None:
        name = f"the store of {app.name}"
        self._folder = tempfile.TemporaryDirectory(prefix="lzreplay-")
        self._path = Path(self._folder.name, "copy.db")
        last_versions: dict[UUID | str, int] = {}
        try:
            refuse_hidden_rows(app)
            write_store(self._path, None, _events(app, last_versions), _snapshots(app, last_versions))
            mark_store(self._path, text_ids=all(isinstance(id, str) for id in last_versions))
        except Exception as error:
            self._folder.cleanup()
            cause = describe_exception(error).partition("\n")[0]
            # Each library wraps the error of the one below it.
            inner = error.__cause__
            while inner and not sqlstate(inner):
                inner = inner.__cause__
            if inner:
                cause = failure_cause(inner)
            raise ReplaySourceError(f"cannot read {name}: {cause}") from error
        super().__init__(str(self._path), None, text_ids=False)
        self.name = name

    def view(self) -> Any:
        return Copy(str(self._path))

    def close(self) -> None:
        super().close()
        self._folder.cleanup()


class FolderStore(RecorderStore):
    """The SQLite stores in a folder, as one. Each id begins with its file's name, so that none collide."""

    def __init__(self, folder: str, table: str | None, *, text_ids: bool) -> None:
        files = sorted(path for path in Path(folder).rglob("*") if path.suffix in _STORE_SUFFIXES)
        names = {".".join(path.relative_to(folder).with_suffix("").parts): path for path in files}
        if len(names) < len(files) or not files:
            problem = "two stores whose names differ only in their endings" if files else "no .db file"
            raise ReplaySourceError(f"cannot read the folder {folder}: it has {problem}")
        self._folder = tempfile.TemporaryDirectory(prefix="lzreplay-")
        self._path = Path(self._folder.name, "copy.db")
        snapshots: list[Row] = []
        are_text: list[bool] = []

        def events() -> Iterator[Row]:
            for number, (name, path) in enumerate(names.items()):
                with closing(SqliteStore(str(path), table, text_ids=text_ids)) as store:
                    are_text.append(store.text_ids)
                    for stream in store.stream_ids():
                        if store.snapshots:
                            snapshots.extend(
                                _named(name, store, row, 0) for row in store.snapshots.rows(stream)
                            )
                    start = number * POSITIONS_PER_FILE
                    yield from (_named(name, store, row, start) for row in store.events.in_order())

        try:
            write_store(self._path, None, events(), snapshots)
            mark_store(self._path, text_ids=all(are_text), is_of_folder=True)
        except BaseException:
            self._folder.cleanup()
            raise
        SqliteStore.__init__(self, str(self._path), None, text_ids=False)
        self.name = folder


def _named(file: str, store: SqliteStore, row: Row, start: int) -> Row:
    key = row[0] if store.text_ids else stream_id(row[0])
    return f"{file}{'.' if store.is_of_folder else '/'}{key}", row[1], row[2], row[3], start + row[4]


def _events(app: Application[Any], last_versions: dict[UUID | str, int]) -> Iterator[Row]:
    head, last = app.recorder.max_notification_id(), None
    while head is not None and last != head:
        page = app.recorder.select_notifications(last, _PAGE_EVENTS, head, inclusive_of_start=last is None)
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
