"""A store as streams: one for each aggregate, or one for its whole ordered log."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from eventsourcing.application import Application

from lzreplay import ReplayEvent, ReplaySourceError, ReplayUsageError
from lzreplay.adapter import SOLE_STREAM, Address, Keep, Request, Rewriting, Source, Stream, Topic, class_name
from lzreplay_adapters.aggregates.application import class_with_settings, own_settings
from lzreplay_adapters.aggregates.codec import Codec, RowEvent, event_name
from lzreplay_adapters.aggregates.exporting import ExportedRows, copy_under_own_key
from lzreplay_adapters.aggregates.features import event_features, snapshot_features
from lzreplay_adapters.aggregates.kinds import class_of, is_application, is_projection, is_system
from lzreplay_adapters.aggregates.opening import CONFIGURED, file_in_settings, followers_samples
from lzreplay_adapters.aggregates.places import goes_by_name, placing_settings
from lzreplay_adapters.aggregates.projectors import Feed, Projectors
from lzreplay_adapters.aggregates.stores import POSITIONS_PER_FILE, EventTable, Row, Store
from lzreplay_adapters.aggregates.writing import mark_leader, mark_store, new_file, write_store

_BATCH_STREAMS = 64
_SAMPLE_EVENTS = 50
_FOLLOWERS_SAMPLES = Topic("followers_samples", "Samples left to the checks of followers", weakens_pass=False)


class _Batch:
    """The rows of a few streams. Short streams are fetched together, when the first is asked for."""

    def __init__(self, store: Store, ids: Sequence[str]) -> None:
        self._store, self._keys = store, {id: store.likely_key(id) for id in ids}
        self._fetched: dict[EventTable, dict[str, list[Row]] | None] = {}

    def rows(self, table: EventTable | None, stream: str) -> Iterable[Row]:
        if table is None:
            return ()
        key = self._keys[stream]
        is_likely_spelling = key in (self._fetch(self._store.events) or ())
        fetched = self._fetch(table) if is_likely_spelling else None
        return table.rows(stream) if fetched is None else fetched.get(key, ())

    def _fetch(self, table: EventTable) -> dict[str, list[Row]] | None:
        if table not in self._fetched:
            self._fetched[table] = table.rows_of_each(list(self._keys.values()))
        return self._fetched[table]


@dataclass(slots=True)
class AggregateStream:
    id: str
    codec: Codec
    snapshot_codec: Codec
    store: Store
    batch: _Batch

    def kind(self) -> str:
        """The topic of its first event, which tells one kind of aggregate from another without a replay."""
        return next(iter(self.event_rows()))[2]

    def event_rows(self) -> Iterable[Row]:
        return self.batch.rows(self.store.events, self.id)

    def snapshot_rows(self) -> Iterable[Row]:
        return self.batch.rows(self.store.snapshots, self.id)

    def events(self) -> Iterator[RowEvent]:
        return self.codec.entries(self.event_rows(), self.id)

    def events_between(self, after: int, through: int) -> Iterator[RowEvent]:
        return self.codec.entries((row for row in self.event_rows() if after < row[1] <= through), self.id)

    def domain_events(self) -> Iterator[Any]:
        return map(self.codec.decode, self.events())

    def snapshots(self) -> Iterator[RowEvent]:
        return self.snapshot_codec.entries(self.snapshot_rows(), self.id)


class StoreSource(Source):
    format = "eventsourcing"
    export_suffix = ".db"
    holds_still = True
    key_setting = "CIPHER_KEY"
    # Whether an export says whose log it is.
    names_its_leader = False

    def __init__(self, app: Application[Any], store: Store, request: Request) -> None:
        super().__init__(request)
        if request.key is not None and not request.token:
            store = copy_under_own_key(store, app, request.key)
        self.app, self.codec = app, Codec(app.mapper, store)
        mapper = app.snapshots.mapper if app.snapshots else app.mapper
        self._snapshot_codec = Codec(mapper, store)
        self._store, self._table = store, request.options.get("events_table")
        self._has_key = False
        sample = islice(store.events.in_order(), _SAMPLE_EVENTS) if not self.codec.is_standard else ()
        self.encrypted = self.codec.decrypts(sample) or self._snapshot_codec.decrypts(())

    def address(self) -> Address:
        app, subject = self.app, self.request.subject
        name, matters = app.name, goes_by_name(app, unless_told=not self._store.is_nameless)
        settings = placing_settings({**type(app).env, **own_settings(app)})
        # Django's settings are the project's code too. A worker may lack them.
        with suppress(ReplayUsageError):
            settings += map(os.path.basename, self.files_named(self.request.source))
        if isinstance(self, LogSource) and (is_application(subject) or is_projection(subject)):
            # In any store, a follower keeps its position under its leader's name.
            name, matters = f"{getattr(class_of(subject), 'name', '')} following {name}", True
            settings += placing_settings(getattr(class_of(subject), "env", None) or {})
        return Address(name, matters or is_system(subject), tuple(settings))

    def files_named(self, source: str) -> Collection[str]:
        return [file] if source == CONFIGURED and (file := file_in_settings(self.app)) else []

    def worker_token(self) -> Any:
        return self._store.view()

    def picklable(self, given: Any) -> Any:
        return class_with_settings(given) if isinstance(given, Application) else given

    def close(self) -> None:
        self._store.close()

    def _check_key(self) -> None:
        """One error for a wrong key, rather than one for each stream. Exporting needs no key."""
        errors: list[ReplaySourceError] = []
        sample = chain(islice(self._store.events.in_order(), 1), self._first_rows())
        for row in () if self._has_key else sample:
            try:
                next(self.codec.entries([row], None))
            except ReplaySourceError as error:
                errors = errors or [error]
            else:
                self._has_key = True
                return
        if errors:
            raise ReplaySourceError(f"cannot read {self._store.name}: {errors[0]}")

    def _first_rows(self) -> Iterator[Row]:
        for stream in self._aggregates(self._store.stream_ids()):
            yield from islice(stream.event_rows(), 1)

    def _aggregates(self, ids: Sequence[str]) -> Iterator[AggregateStream]:
        for start in range(0, len(ids), _BATCH_STREAMS):
            some = ids[start : start + _BATCH_STREAMS]
            batch = _Batch(self._store, some)
            for id in some:
                yield AggregateStream(id, self.codec, self._snapshot_codec, self._store, batch)

    def _exported_rows(self, destination: Path, rewriting: Rewriting) -> ExportedRows:
        self._refuse_destination(destination)
        if rewriting.scrub or rewriting.key is not None:
            self._check_key()
        exported = ExportedRows(self.app, self._store, rewriting)
        if rewriting.adds and destination.exists():
            exported.add_to(destination, self._table)
        return exported

    def _refuse_destination(self, path: Path) -> None:
        name = self._store.name
        if path.exists() and os.path.exists(name) and path.samefile(name):
            raise ReplayUsageError(f"{path} is the store itself, and will not be replaced")
        if os.path.isdir(name) and path.resolve().is_relative_to(os.path.realpath(name)):
            raise ReplayUsageError(f"{path} would become a part of the source. Choose another folder.")
        if os.path.exists(f"{os.path.realpath(path)}-wal"):
            raise ReplayUsageError(f"{path} is a database in use, with a -wal file. Choose another name.")

    def _write(self, path: Path, events: Iterable[Row], snapshots: Iterable[Row], overwrite: bool) -> None:
        exported = self._store.exported
        with new_file(path, overwrite=overwrite) as database:
            write_store(database, self._table, map(exported, events), map(exported, snapshots))
            mark_store(database, text_ids=self._store.text_ids, is_of_folder=self._store.is_of_folder)
            if self.names_its_leader:
                mark_leader(database, self.app.name)


class AggregateSource(StoreSource):
    _at_hand: AggregateStream | None = None

    def stream_ids(self) -> Collection[str]:
        return self._store.stream_ids()

    def each_stream_id(self) -> Iterator[str]:
        return self._store.each_stream_id()

    def notes(self) -> Mapping[str, Iterable[str]]:
        samples = [] if self.request.subject is None else followers_samples(self.request.source)
        return {_FOLLOWERS_SAMPLES: [file.name for file in samples]} if samples else {}

    def features(self, stream: Any) -> Iterator[ReplayEvent | str]:
        last_seq = 0
        for entry in stream.events():
            yield from event_features(self.codec, entry, last_seq := entry.seq)
        # The replay has judged a snapshot that cannot be read.
        with suppress(ReplaySourceError):
            yield from snapshot_features(stream.snapshot_codec, stream.snapshots(), last_seq)

    def streams(self, ids: Sequence[str]) -> Iterator[AggregateStream]:
        self._check_key()
        for stream in self._aggregates(ids):
            self._at_hand = stream
            yield stream

    def stream(self, id: str) -> AggregateStream:
        """The rows of the one that is being replayed have been fetched already."""
        return self._at_hand if self._at_hand and self._at_hand.id == id else next(self._aggregates([id]))

    def stream_type(self, stream_id: str) -> str | None:
        """Where the events name no class, it takes a projector to tell."""
        stream = self.stream(stream_id)
        if not (first := next(iter(stream.event_rows()), None)):
            return None
        if name := self.codec.aggregate_class_name(first):
            return name
        event = event_name(str(first[2]))
        with suppress(Exception):
            decoded = next(stream.domain_events())
            started = self.projectors.start(decoded, stream.domain_events)
            return class_name(type(started[1] if started else decoded))
        return event.rpartition(".")[0] or event

    @cached_property
    def projectors(self) -> Projectors:
        return Projectors(self.app, self.request.options.get("projector", ()), self._feeds)

    def _feeds(self) -> Iterator[Feed]:
        return (stream.domain_events for stream in self._aggregates(sorted(self.stream_ids())))

    @cached_property
    def kinds_with_snapshots(self) -> set[str]:
        """The `kind` of each stream that has a stored snapshot."""
        streams = self._aggregates(sorted(self.stream_ids()))
        return {stream.kind() for stream in streams if any(stream.snapshot_rows())}

    def rewrite(self, destination: Path, keep: Keep, rewriting: Rewriting, *, overwrite: bool) -> None:
        exported = self._exported_rows(destination, rewriting)
        rows = exported.of_aggregates(lambda: self._aggregates(sorted(keep)), keep, lambda: self.projectors)
        self._write(destination, *exported.joined(keep, lambda id: id, *rows), overwrite)


class LogSource(StoreSource):
    """One stream, or one for each file of a folder, whose seqs are the notification ids."""

    can_drop_events = True

    def events(self, stream_id: str) -> Iterator[RowEvent]:
        return self.codec.entries(self._rows(stream_id), None)

    def features(self, stream: Stream) -> Iterator[ReplayEvent | str]:
        return (one for entry in stream.events() for one in event_features(self.codec, entry, entry.seq))

    def decoder(self) -> Callable[[Any], ReplayEvent]:
        return lambda entry: ReplayEvent(entry.seq, entry.name, self.codec.decode(entry))

    def stream_ids(self) -> Collection[str]:
        if self._store.is_of_folder:
            return {id.partition("/")[0] for id in self._store.stream_ids()}
        return [SOLE_STREAM for _ in islice(self._store.events.in_order(), 1)]

    def streams(self, ids: Sequence[str]) -> Iterator[Stream]:
        self._check_key()
        return super().streams(ids)

    def rewrite(self, destination: Path, keep: Keep, rewriting: Rewriting, *, overwrite: bool) -> None:
        def kept(stream: str, seqs: Collection[int] | None) -> Iterator[Row]:
            positions = None if seqs is None else {seq % POSITIONS_PER_FILE for seq in seqs}
            rows = self._rows(stream)
            return (row for row in rows if positions is None or row[4] % POSITIONS_PER_FILE in positions)

        events = (row for stream, seqs in keep.items() for row in kept(stream, seqs))
        whole = [id for id in self._store.stream_ids() if keep.get(self._stream_of(id), ()) is None]
        snapshots = (row for one in self._aggregates(whole) for row in one.snapshot_rows())
        self._write(destination, *self._to_write(destination, keep, rewriting, events, snapshots), overwrite)

    def _to_write(
        self, path: Path, keep: Keep, rewriting: Rewriting, events: Iterable[Row], snapshots: Iterable[Row]
    ) -> tuple[Iterable[Row], Iterable[Row]]:
        exported = self._exported_rows(path, rewriting)
        return exported.joined(
            keep, self._stream_of, exported.of_log(events), exported.snapshots_of_log(snapshots)
        )

    def _stream_of(self, aggregate_id: str) -> str:
        return aggregate_id.partition("/")[0] if self._store.is_of_folder else SOLE_STREAM

    def _rows(self, stream: str) -> Iterator[Row]:
        return self._store.events.in_order(stream if self._store.is_of_folder else None)
