"""Keep what a test suite's applications store, for `pytest --lzreplay-capture`.

Rows are noted on their way to the recorder. So it does not matter which database that is, nor
whether the test closes the application, drops it or empties its tables.
"""

from __future__ import annotations

import gc
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from eventsourcing.application import Application
from eventsourcing.domain import CanInitAggregate, CanMutateAggregate
from eventsourcing.persistence import EventStore, StoredEvent
from eventsourcing.utils import resolve_topic

from lzreplay.adapter import set_for_now
from lzreplay_adapters.aggregates.discovery import check_name, is_test_module, project_class
from lzreplay_adapters.aggregates.opening import row_of
from lzreplay_adapters.aggregates.writing import mark_store, new_file, write_store

_LOG = logging.getLogger("lzreplay.capture")


@dataclass
class _History:
    """One aggregate's rows, by version. Each event comes with a number that orders it among the others."""

    events: dict[int, tuple[int, StoredEvent]] = field(default_factory=dict)
    snapshots: dict[int, StoredEvent] = field(default_factory=dict)

    def forget_from(self, version: int) -> None:
        """Drop this version and later ones, since it is being stored again, as after a rollback."""
        self.events = {kept: event for kept, event in self.events.items() if kept < version}
        self.snapshots = {kept: snapshot for kept, snapshot in self.snapshots.items() if kept < version}


class _Seen:
    """What one instance of an application has stored. `touched` holds the ids of the present test."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.histories: dict[object, _History] = {}
        self.touched: set[object] = set()
        self._order = count()

    def add(self, app: Application[Any], stored: StoredEvent, *, is_snapshot: bool) -> None:
        id, version = stored.originator_id, stored.originator_version
        history = self.histories.setdefault(id, _History())
        needed = version if is_snapshot else version - 1
        if needed not in history.events and (needed > 0 or is_snapshot or _needs_an_aggregate(stored)):
            # Another instance or process began the stream. Only then is the store itself asked.
            earlier = app.recorder.select_events(id, lte=needed)
            history.events = {one.originator_version: (next(self._order), one) for one in earlier}
        if is_snapshot:
            history.snapshots[version] = stored
        else:
            if version in history.events:
                history.forget_from(version)
            history.events[version] = next(self._order), stored
        self.touched.add(id)


def _needs_an_aggregate(stored: StoredEvent) -> bool:
    """Whether the event changes an existing aggregate. Its version cannot say, as some count from 0."""
    cls = resolve_topic(stored.topic)
    return issubclass(cls, CanMutateAggregate) and not issubclass(cls, CanInitAggregate)


class _Overlay:
    """Stands for an object, but for the attributes that are given."""

    def __init__(self, behind: object, /, **attributes: object) -> None:
        vars(self).update(attributes, _behind=behind)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._behind, name)


class StoreCapture:
    def __init__(self) -> None:
        self._root, self._lock = Path.cwd(), threading.RLock()
        # Nothing here keeps an application alive, since dropping one closes it.
        self._apps: WeakValueDictionary[int, Application[Any]] = WeakValueDictionary()
        self._seen: WeakKeyDictionary[EventStore[Any], _Seen] = WeakKeyDictionary()
        self._in_this_test: dict[_Seen, None] = {}

    def watch(self, apps: Iterable[Application[Any]]) -> None:
        with self._lock:
            self._apps.update({id(app): app for app in apps})

    def note(self, store: EventStore[Any], stored_events: Sequence[StoredEvent]) -> None:
        with self._lock:
            for app in list(self._apps.values()):
                is_snapshot = store is vars(app).get("snapshots")
                if is_snapshot or store is vars(app).get("events"):
                    seen = self._seen.setdefault(app.events, _Seen(type(app)))
                    self._in_this_test[seen] = None
                    for stored in stored_events:
                        seen.add(app, stored, is_snapshot=is_snapshot)

    def save(self, folder: Path, test_name: str) -> list[Path]:
        """Write a store for each application, with the whole of each stream that the test added to."""
        paths, instances = [], Counter[str]()
        with self._lock:
            taken = [(seen, [seen.histories[id] for id in seen.touched]) for seen in self._in_this_test]
            self._in_this_test = {}
            for seen, _ in taken:
                seen.touched.clear()
            for seen, histories in taken:
                cls = project_class(seen.cls, self._root)
                kept = [one for one in histories if self._can_be_replayed(one, cls)]
                if len(kept) < len(histories):
                    _LOG.warning("%s: aggregates whose classes a test defines were left out", test_name)
                if kept:
                    instances[name := check_name(cls)] += 1
                    ending = ".db" if instances[name] == 1 else f"~{instances[name]}.db"
                    paths.append(folder / name / (test_name + ending))
                    _write(paths[-1], kept)
        return paths

    def _can_be_replayed(self, history: _History, application: type) -> bool:
        """Whether the aggregate's classes are the project's, and not ones that a test defines."""
        topics = {event.topic for _, event in history.events.values()}
        if not topics or any("<locals>" in topic for topic in topics):
            return False
        return is_test_module(application.__module__, self._root) or not any(
            is_test_module(topic.partition(":")[0], self._root) for topic in topics if ":" in topic
        )


@contextmanager
def capturing() -> Iterator[StoreCapture]:
    capture = StoreCapture()
    initialise: Callable[..., None] = Application.__init__
    put: Callable[..., object] = EventStore.put

    @wraps(initialise)
    def initialise_and_watch(self: Application[Any], *arguments: Any, **options: Any) -> None:
        capture.watch([self])
        initialise(self, *arguments, **options)

    @wraps(put)
    def put_and_note(self: EventStore[Any], *arguments: Any, **options: Any) -> object:
        def insert_events(stored_events: Sequence[StoredEvent], **kwargs: Any) -> object:
            ids = self.recorder.insert_events(stored_events, **kwargs)
            # A test may have put a mock anywhere, and must not fail because of us.
            try:
                capture.note(self, stored_events)
            except Exception as error:
                _LOG.warning("some events of an application could not be kept (%s)", type(error).__name__)
            return ids

        recorder = _Overlay(self.recorder, insert_events=insert_events)
        return put(_Overlay(self, recorder=recorder), *arguments, **options)

    # Those that were built as their modules were imported.
    capture.watch(found for found in gc.get_objects() if issubclass(type(found), Application))
    with ExitStack() as stack:
        set_for_now(stack, Application, "__init__", initialise_and_watch)
        set_for_now(stack, EventStore, "put", put_and_note)
        yield capture


def _write(path: Path, histories: list[_History]) -> None:
    """Write a store, unless there is one: ids and times differ each run, and it may have a fingerprint."""
    if path.exists():
        return
    events = [event for _, event in sorted(pair for one in histories for pair in one.events.values())]
    snapshots = (row_of(snapshot, 0) for one in histories for snapshot in one.snapshots.values())
    path.parent.mkdir(parents=True, exist_ok=True)
    with new_file(path, overwrite=False) as database:
        write_store(database, None, map(row_of, events, count(1)), snapshots)
        mark_store(database, text_ids=all(isinstance(event.originator_id, str) for event in events))
