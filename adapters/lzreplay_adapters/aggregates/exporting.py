"""The rows of an export: scrubbed or under another key, and joined with those of an earlier export."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from eventsourcing.application import Application

from lzreplay import ReplaySourceError, ReplayUsageError
from lzreplay.adapter import Keep, PrivateCopy, Rewriting
from lzreplay_adapters.aggregates.opening import row_of
from lzreplay_adapters.aggregates.places import EVENTS_TABLE, Place
from lzreplay_adapters.aggregates.projectors import Projectors, mutate
from lzreplay_adapters.aggregates.resealing import Resealer, Undecodable, cipher_for, under_own_key
from lzreplay_adapters.aggregates.stores import POSITIONS_PER_FILE, Row, SqliteStore, Store, stream_id
from lzreplay_adapters.aggregates.writing import mark_store, write_store

_SNAPSHOT_STRUCTURE = ("timestamp", "topic", "class_version")
# An aggregate's id and a version.
_Key = tuple[str, int]


class ExportedRows:
    """Turns the rows of `store` into those to write."""

    def __init__(self, app: Application[Any], store: Store, rewriting: Rewriting) -> None:
        self._app, self._store, self._rewriting = app, store, rewriting
        cipher = cipher_for(app, rewriting.key)
        self._events = Resealer(app.mapper, store, cipher, rewriting)
        self._snapshots = Resealer(_snapshot_mapper(app), store, cipher, rewriting)
        rewriting.not_scrubbed("aggregate ids", "topics")
        self._old_events, self._old_snapshots = dict[_Key, Row](), dict[_Key, Row]()

    def add_to(self, earlier: Path, table: str | None) -> None:
        """Read an `earlier` export, whose rows keep their stored bytes."""
        ours = self._store
        with closing(SqliteStore(str(earlier), [Place(table or EVENTS_TABLE)], text_ids=False)) as store:
            if not store.is_export or (store.text_ids, store.is_of_folder) != (
                ours.text_ids,
                ours.is_of_folder,
            ):
                raise ReplayUsageError(f"cannot add to {earlier}: it is no export of this kind of store")
            self._old_events = {_key(row): row for row in store.events.in_order()}
            self._old_snapshots = {_key(row): row for row in _all_snapshots(store)}
        try:
            list(self._events.written.entries(islice(self._old_events.values(), 1), None))
        except ReplaySourceError:
            raise ReplayUsageError(f"cannot add to {earlier}: it was written with another key") from None

    def _event(self, row: Row) -> Row:
        old = self._old_events.get(_key(row)) if self._old_events else None
        return (*row[:3], old[3], row[4]) if old and old[2] == row[2] else self._events.event(row)

    def of_log(self, rows: Iterable[Row]) -> Iterator[Row]:
        """An event that is undecodable stops the export, since the whole log is one stream."""
        for row in rows:
            try:
                yield self._event(row)
            except Undecodable:
                cause = "its state cannot be decoded for the function"
                raise self._rewriting.failure(stream_id(str(row[0])), f"version {row[1]}", cause) from None

    def snapshots_of_log(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if self._rewriting.scrub:
                self._rewriting.dropped("the snapshots, which no follower reads")
                return
            yield self._snapshots.event(row)

    def of_aggregates(
        self, streams: Callable[[], Iterable[Any]], keep: Keep, projectors: Callable[[], Projectors]
    ) -> tuple[Iterable[Row], Iterable[Row]]:
        """The events and the snapshots, to be read in that order."""

        def kept(id: str, rows: Iterable[Row]) -> Iterator[Row]:
            versions = None if (seqs := keep[id]) is None else set(seqs)
            return (row for row in rows if versions is None or row[1] in versions)

        if not self._rewriting.scrub:
            events = (row for one in streams() for row in kept(one.id, one.event_rows()))
            snapshots = (row for one in streams() for row in kept(one.id, one.snapshot_rows()))
            return map(self._event, events), map(self._snapshots.event, snapshots)
        safe: list[Row] = []

        def scrubbed() -> Iterator[Row]:
            for one in streams():
                try:
                    rows = list(map(self._event, kept(one.id, one.event_rows())))
                except Undecodable:
                    self._rewriting.dropped(f"stream {one.id} (an event is undecodable)", stream=one.id)
                    continue
                safe.extend(self._safe_snapshots(one.id, rows, kept(one.id, one.snapshot_rows()), projectors))
                yield from rows
            self._rewriting.refuse_if_nothing_is_left(keep)

        return scrubbed(), safe

    def joined(
        self, keep: Keep, stream_of: Callable[[str], str], events: Iterable[Row], snapshots: Iterable[Row]
    ) -> tuple[Iterable[Row], Iterable[Row]]:
        """These rows, and the earlier export's for other streams. `stream_of` takes an aggregate's id."""
        if not self._old_events:
            return events, snapshots
        gone = {*keep, *self._rewriting.removes}
        old, old_snapshots = (
            [row for (id, _), row in rows.items() if stream_of(id) not in gone]
            for rows in (self._old_events, self._old_snapshots)
        )
        new, taken = list(events), {row[4] for row in old}
        if any(row[4] in taken for row in new):
            # It was made from a store that numbers its events differently, so these come after it.
            step = POSITIONS_PER_FILE if self._store.is_of_folder else 1
            shift = (max(taken) // step + 1) * step
            new = [(*row[:4], row[4] + shift) for row in new]
        return old + new, chain(old_snapshots, snapshots)

    def _safe_snapshots(
        self, id: str, events: Sequence[Row], snapshots: Iterable[Row], projectors: Callable[[], Projectors]
    ) -> Iterator[Row]:
        """Scrub each snapshot's state, and keep it if it holds only what the scrubbed events rebuild.

        A function that is written for events can miss a value that the aggregate renames or derives.
        """
        rebuild, resealer = _Rebuild(self._events, events, projectors), self._snapshots
        for row in snapshots:
            if old := self._old_snapshots.get(_key(row)):
                yield old
                continue
            try:
                opened = resealer.open(row)
            except Undecodable:
                self._rewriting.dropped(f"snapshot {row[1]} of {id} (undecodable)")
                continue
            before = _state_of(opened.payload)
            state = resealer.scrubbed(before, row, "snapshot")
            payload = state if before is opened.payload else opened.payload | {"state": state}
            is_safe = False
            with self._rewriting.replaying(), suppress(Exception):
                aggregate = rebuild.at(row[1])
                kind: Any = getattr(type(aggregate), "Snapshot", type(self._app).snapshot_class)
                fresh = resealer.open(
                    row_of(resealer.mapper.to_stored_event(kind.take(aggregate)), 0)
                ).payload
                is_safe = state.keys() == before.keys() and _is_within(payload, fresh, opened.encode)
            if is_safe:
                yield resealer.with_payload(opened, payload)
            else:
                self._rewriting.dropped(f"snapshot {row[1]} of {id} (unlike the scrubbed events)")


class _Rebuild:
    """The aggregate that exported events make. Ask for versions in rising order."""

    def __init__(self, resealer: Resealer, rows: Sequence[Row], projectors: Callable[[], Projectors]) -> None:
        self._codec, self._rows, self._projectors = resealer.written, rows, projectors
        self._last: tuple[int, Any] = -1, None

    def at(self, version: int) -> Any:
        started = self._projectors().start(
            next(self._between(-1, version)), lambda: self._between(-1, version)
        )
        assert started
        (after, aggregate), self._last = self._last if started[0] is mutate else (-1, None), (-1, None)
        self._last = version, started[0](aggregate, self._between(after, version))
        return self._last[1]

    def _between(self, after: int, through: int) -> Iterator[Any]:
        rows = (row for row in self._rows if after < row[1] <= through)
        return map(self._codec.decode, self._codec.entries(rows, None))


def _key(row: Row) -> _Key:
    return stream_id(str(row[0])), row[1]


def _state_of(snapshot: Any) -> Any:
    """The aggregate's attributes, which look more like an event's payload than the whole snapshot does."""
    return snapshot["state"] if isinstance(snapshot, dict) and "state" in snapshot else snapshot


def _is_within(stored: dict[str, Any], fresh: dict[str, Any], encode: Callable[[Any], bytes]) -> bool:
    """Whether `fresh` has each value of `stored`. An older class version may have it under another name."""

    def values(snapshot: dict[str, Any]) -> dict[object, bytes]:
        outer = {(key,): one for key, one in snapshot.items() if key not in (*_SNAPSHOT_STRUCTURE, "state")}
        inner = {key: one for key, one in snapshot.get("state", {}).items() if key != "class_version"}
        return {key: encode({"value": one}) for key, one in (outer | inner).items()}

    is_older = _state_of(stored).get("class_version") != _state_of(fresh).get("class_version")
    known = values(fresh)
    return all(
        known.get(key) == one or (is_older and one in known.values()) for key, one in values(stored).items()
    )


def _snapshot_mapper(app: Application[Any]) -> Any:
    return app.snapshots.mapper if app.snapshots else app.mapper


def _all_snapshots(store: Store) -> Iterator[Row]:
    for id in store.stream_ids():
        yield from store.snapshots.rows(id) if store.snapshots else ()


def copy_under_own_key(store: Store, app: Application[Any], key: Any) -> Store:
    """A private copy of an export that was written with `key`, as the application would have stored it."""
    with closing(store):
        cipher, copy = cipher_for(app, key), PrivateCopy()
        events = (under_own_key(row, cipher, app.mapper) for row in store.events.in_order())
        snapshots = (under_own_key(row, cipher, _snapshot_mapper(app)) for row in _all_snapshots(store))
        with copy.writing() as database:
            write_store(database, None, events, snapshots)
            mark_store(database, text_ids=store.text_ids, is_of_folder=store.is_of_folder)
    return SqliteStore(store.name, text_ids=False, copy=copy)
