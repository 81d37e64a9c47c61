"""The source behind log files and tables: records, read once and then served from a spool."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from lzreplay import ReplayEvent, ReplaySourceError
from lzreplay.adapter import Decode, Request, Source
from lzreplay_adapters.files.exported import write_exported
from lzreplay_adapters.files.json_values import LongNumber, with_floats
from lzreplay_adapters.files.layout import Layout, out_of_order
from lzreplay_adapters.files.records import Records
from lzreplay_adapters.files.spool import Entry, Spool

OpenRecords = Callable[[], AbstractContextManager[tuple[Records, Layout]]]


@dataclass(frozen=True)
class Snapshot:
    """A worker on this machine shares `copy`. One elsewhere reads the source, and must find the same."""

    copy: Path
    count: int
    checksum: bytes
    unread_fields: list[str]


@dataclass(frozen=True, slots=True)
class SpooledStream:
    id: str
    spool: Spool

    def events(self) -> Iterator[ReplayEvent]:
        return self.spool.events(self.id)


class RecordSource(Source):
    can_drop_events = True
    holds_still = True
    shows_key_order = True
    export_suffix = ".jsonl"

    def __init__(self, spool: Spool, unread_fields: list[str], request: Request) -> None:
        snapshot: Snapshot | None = request.token
        self._version = request.version
        self._spool, self.unread_fields, self._snapshot = spool, unread_fields, snapshot
        self._exits = ExitStack()
        self._exits.callback(spool.close)

    @classmethod
    def read(cls, name: str, open_records: OpenRecords, request: Request) -> Self:
        snapshot: Snapshot | None = request.token
        if snapshot and snapshot.copy.exists():
            return cls(Spool.attach(snapshot.copy), snapshot.unread_fields, request)
        with ExitStack() as on_failure, open_records() as (records, layout):
            spool = Spool.empty()
            on_failure.callback(spool.close)
            spool.fill(islice(layout.entries(records), snapshot.count if snapshot else None))
            layout.finish()
            if layout.table and (repeat := spool.first_repeat()):
                stream, seq = repeat
                raise ReplaySourceError(f"{name}: {out_of_order(seq, seq, stream)}")
            if snapshot and spool.summary() != (snapshot.count, snapshot.checksum):
                raise ReplaySourceError(
                    f"{name} changed before a worker could read it. Check an export of it, which holds still."
                )
            on_failure.pop_all()
        return cls(spool, layout.unread_fields(), request)

    def decoder(self) -> Decode | None:
        """Subjects get plain floats. Those behind a version 1 fingerprint got long numbers, and kept them."""
        return _with_floats if self._version > 1 and self._may_hold_long_numbers else None

    @cached_property
    def _may_hold_long_numbers(self) -> bool:
        return self._spool.may_hold(LongNumber)

    def notes(self) -> Mapping[str, list[str]]:
        return {"fields_not_read": self.unread_fields}

    def stream_ids(self) -> Collection[str]:
        return self._spool.stream_ids()

    def streams(self, ids: Sequence[str]) -> Iterator[SpooledStream]:
        return (SpooledStream(stream, self._spool) for stream in ids)

    def export(
        self, destination: Path, keep: Mapping[str, Collection[int] | None], *, overwrite: bool
    ) -> None:
        write_exported(destination, self._kept(keep), overwrite=overwrite)

    def worker_token(self) -> Snapshot:
        if self._snapshot is None:
            folder = TemporaryDirectory(prefix="lzreplay-", ignore_cleanup_errors=True)
            copy = Path(self._exits.enter_context(folder), "events.db").absolute()
            self._spool.copy_to(copy)
            self._snapshot = Snapshot(copy, *self._spool.summary(), self.unread_fields)
        return self._snapshot

    def close(self) -> None:
        self._exits.close()

    def _kept(self, keep: Mapping[str, Collection[int] | None]) -> Iterator[Entry]:
        for stream, seqs in keep.items():
            wanted = None if seqs is None else set(seqs)
            for event in self._spool.events(stream):
                if wanted is None or event.seq in wanted:
                    yield stream, event.seq, event.name, event.payload


def _with_floats(event: ReplayEvent) -> ReplayEvent:
    return ReplayEvent(event.seq, event.name, with_floats(event.payload))
