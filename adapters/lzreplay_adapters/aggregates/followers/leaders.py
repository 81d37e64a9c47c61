"""The logs that followers are given: one leader's, or those of several in the order of their times."""

from __future__ import annotations

import heapq
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from typing import Any

from eventsourcing.persistence import Notification
from eventsourcing.system import System

from lzreplay import ReplayEvent, ReplayUsageError
from lzreplay.adapter import (
    Address,
    Keep,
    Request,
    Rewriting,
    Source,
    Stream,
    atomic_folder,
    atomic_write,
    refuse_existing,
)
from lzreplay_adapters.aggregates.application import build, detached
from lzreplay_adapters.aggregates.codec import RowEvent
from lzreplay_adapters.aggregates.features import event_features
from lzreplay_adapters.aggregates.followers.ownership import stores_of
from lzreplay_adapters.aggregates.opening import open_store
from lzreplay_adapters.aggregates.source import LogSource

# In a folder that we export, this file says that the stores' positions already give the order among them.
_ORDERED = "ordered.txt"


class LeaderLog(LogSource):
    """Hands out events as they are stored, since a follower decodes them with a mapper of its own."""

    names_its_leader = True
    # What else the source's folder holds.
    strays: Sequence[str] = ()

    @property
    def leaders(self) -> Mapping[str, LeaderLog]:
        return {self.app.name: self}

    def stored(self, entry: Any) -> tuple[LeaderLog, RowEvent]:
        return self, entry

    def notification(self, entry: RowEvent) -> Notification:
        key, version, topic, state, _ = entry.row
        id, state = self.codec.originator_id(key), state.encode() if isinstance(state, str) else state
        return Notification(
            originator_id=id, originator_version=version, topic=topic, state=state, id=entry.seq
        )

    def decoder(self) -> None:  # type: ignore[override]
        return None

    def write(
        self,
        path: Path,
        draft: Path,
        entries: Iterable[tuple[int, RowEvent]],
        keep: Keep,
        rewriting: Rewriting,
    ) -> None:
        """Write the `draft` of `path`. Each entry gets a new position, within its file if it has one."""
        rows = ((*one.row[:4], one.row[4] - one.seq + seq) for seq, one in entries)
        self._write(draft, *self._to_write(path, keep, rewriting, rows, ()), False)


class _MergedEvent(RowEvent):
    __slots__ = ("log", "stored")
    log: LeaderLog
    stored: RowEvent


class MergedLogs(Source):
    """Each leader's events keep their order. Folders give one stream for each name of a file."""

    format, export_suffix, holds_still, can_drop_events = "eventsourcing", "", True, True
    key_setting = LogSource.key_setting
    strays: Sequence[str] = ()

    def __init__(self, request: Request, leaders: Mapping[str, LeaderLog]) -> None:
        super().__init__(request)
        self.leaders = leaders
        self.encrypted = any(log.encrypted for log in leaders.values())
        self._ids = {log: set(log.stream_ids()) for log in leaders.values()}
        self._is_ordered = Path(request.source, _ORDERED).is_file()

    def stream_ids(self) -> Collection[str]:
        return set[str]().union(*self._ids.values())

    def events(self, stream_id: str) -> Iterator[_MergedEvent]:
        logs = (self._keyed(log, stream_id) for log, ids in self._ids.items() if stream_id in ids)
        merged = heapq.merge(*logs, key=itemgetter(0))
        for count, (_, log, entry) in enumerate(merged, 1):
            seq = entry.seq if self._is_ordered else count
            event = _MergedEvent(seq, entry.name, [log.app.name, entry.payload], entry.row)
            event.log, event.stored = log, entry
            yield event

    def features(self, stream: Stream) -> Iterator[ReplayEvent | str]:
        for event in self.events(stream.id):
            yield from event_features(event.log.codec, event.stored, event.seq)

    def stored(self, entry: Any) -> tuple[LeaderLog, RowEvent]:
        return entry.log, entry.stored

    def rewrite(self, destination: Path, keep: Keep, rewriting: Rewriting, *, overwrite: bool) -> None:
        if not overwrite:
            refuse_existing(destination)
        if rewriting.adds and not (destination / _ORDERED).is_file():
            raise ReplayUsageError(f"cannot add to {destination}: it is no export of a system's logs")
        kept = []
        for stream, seqs in keep.items():
            wanted = None if seqs is None else set(seqs)
            kept += [event for event in self.events(stream) if wanted is None or event.seq in wanted]
        with atomic_folder(destination, alone=rewriting.stands_alone) as draft:
            for name, log in self.leaders.items():
                entries = [(event.seq, event.stored) for event in kept if event.log is log]
                log.write(destination / f"{name}.db", draft / f"{name}.db", entries, keep, rewriting)
            with atomic_write(draft / _ORDERED, overwrite=False) as file:
                file.write(b"lzreplay replays the events of these stores in the order of their positions.\n")

    def address(self) -> Address:
        settings = (one for log in self.leaders.values() for one in log.address().settings)
        return Address(", ".join(self.leaders), True, tuple(settings))

    def files_named(self, source: str) -> Collection[str]:
        return sorted({file for log in self.leaders.values() for file in log.files_named(source)})

    def worker_token(self) -> Any:
        return {name: log.worker_token() for name, log in self.leaders.items()}

    def close(self) -> None:
        for log in self.leaders.values():
            log.close()

    def _keyed(self, log: LeaderLog, stream: str) -> Iterator[tuple[Any, LeaderLog, RowEvent]]:
        time = datetime.min.replace(tzinfo=UTC)
        for entry in log.events(stream):
            if not self._is_ordered:
                time = time_of(log, entry) or time
            yield entry.seq if self._is_ordered else time, log, entry


def time_of(log: LeaderLog, entry: RowEvent) -> datetime | None:
    """An event's timestamp. Where it can, this asks none of the code that is being checked."""
    stamp = None
    with suppress(Exception):
        text = json.loads(entry.payload[3])["timestamp"]
        stamp = datetime.fromisoformat(text if isinstance(text, str) else text["_data_"])
    with suppress(Exception):
        stamp = stamp or log.codec.decode(entry).timestamp
    return stamp.replace(tzinfo=stamp.tzinfo or UTC) if isinstance(stamp, datetime) else None


def system_of(subject: Any) -> System:
    return subject if isinstance(subject, System) else build(subject, System)


def open_leaders(request: Request) -> Source:
    """The source of a system that was given no `--application`."""
    system = system_of(request.subject)
    apps = {name: detached(system.get_app_cls(name)) for name in system.leaders}
    stores, strays = stores_of(system, apps, request.source)
    tokens = (request.token or {}) if len(stores) > 1 else dict.fromkeys(stores, request.token)
    with ExitStack() as on_failure:
        logs = {}
        for name, source in sorted(stores.items()):
            store = open_store(source, apps[name], request.options.get("events_table"), tokens.get(name))
            logs[name] = LeaderLog(apps[name], on_failure.enter_context(closing(store)), request)
        on_failure.pop_all()
    source = MergedLogs(request, logs) if len(logs) > 1 else next(iter(logs.values()))
    source.strays = [os.path.basename(one) for one in strays]
    return source
