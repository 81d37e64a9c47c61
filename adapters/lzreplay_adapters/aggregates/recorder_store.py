"""A store of any other kind, read through the application's own recorder.

A recorder can neither list its aggregates nor hold a transaction open. So its log is copied once,
in stored form, to a private SQLite file, which then stays still and which workers can open too.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.persistence import StoredEvent

from lzreplay import ReplaySourceError
from lzreplay.adapter import describe_exception
from lzreplay_adapters.aggregates.hidden_rows import refuse_hidden_rows
from lzreplay_adapters.aggregates.sqlite_store import SqliteStore, write_store
from lzreplay_adapters.aggregates.tables import Row
from lzreplay_adapters.postgres import failure_cause, sqlstate

_PAGE_EVENTS = 500


@dataclass(frozen=True)
class Copy:
    path: str
    text_ids: bool


class RecorderStore(SqliteStore):
    def __init__(self, app: Application[Any]) -> None:
        name = f"the store of {app.name}"
        self._folder = tempfile.TemporaryDirectory(prefix="lzreplay-")
        self._path = Path(self._folder.name, "copy.db")
        last_versions: dict[UUID | str, int] = {}
        try:
            refuse_hidden_rows(app)
            write_store(self._path, None, _events(app, last_versions), _snapshots(app, last_versions))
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
        super().__init__(str(self._path), None, text_ids=all(isinstance(id, str) for id in last_versions))
        self.name = name

    def view(self) -> Any:
        return Copy(str(self._path), self.text_ids)

    def close(self) -> None:
        super().close()
        self._folder.cleanup()


def _events(app: Application[Any], last_versions: dict[UUID | str, int]) -> Iterator[Row]:
    head, last = app.recorder.max_notification_id(), None
    while head is not None and last != head:
        page = app.recorder.select_notifications(last, _PAGE_EVENTS, head, inclusive_of_start=last is None)
        if not page:
            return
        for notification in page:
            last, last_versions[notification.originator_id] = notification.id, notification.originator_version
            yield _row(notification, last)


def _snapshots(app: Application[Any], last_versions: dict[UUID | str, int]) -> Iterator[Row]:
    if app.snapshots:
        for id, version in last_versions.items():
            yield from (
                _row(snapshot, 0) for snapshot in app.snapshots.recorder.select_events(id, lte=version)
            )


def _row(stored: StoredEvent, position: int) -> Row:
    id = stored.originator_id
    key = id.hex if isinstance(id, UUID) else id
    return key, stored.originator_version, stored.topic, bytes(stored.state), position
