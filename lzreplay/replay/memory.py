"""The adapter for a `ReplayLog`, which needs no entry point."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lzreplay.errors import ReplayUsageError
from lzreplay.fingerprint.divergence import SOLE_STREAM
from lzreplay.fingerprint.log import ReplayEvent, ReplayLog
from lzreplay.replay.adapter import Claim, Driver, Option, Request, Source, Stream
from lzreplay.replay.subject import SubjectDriver


@dataclass
class MemorySource(Source):
    """Both the source and its one stream."""

    log: ReplayLog
    id = SOLE_STREAM
    can_drop_events = True
    shows_key_order = True
    export_suffix = ""

    def events(self) -> Iterator[ReplayEvent]:
        return iter(self.log)

    def stream_ids(self) -> Collection[str]:
        return [SOLE_STREAM] if self.log else []

    def streams(self, ids: Sequence[str]) -> Iterator[Stream]:
        return (self for _ in ids)

    def export(
        self, destination: Path, keep: Mapping[str, Collection[int] | None], *, overwrite: bool
    ) -> None:
        raise ReplayUsageError("a log in memory has no stored form to export")

    def close(self) -> None:
        pass


class MemoryAdapter:
    options: Sequence[Option] = ()

    def claim(self, request: Request) -> Claim:
        return Claim.SOURCE

    def open(self, request: Request) -> Source:
        return MemorySource(request.source)

    def driver(self, request: Request, source: MemorySource) -> Driver:
        return SubjectDriver(request.subject, shared_log=source.log)
