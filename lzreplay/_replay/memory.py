"""The source for a `ReplayLog`, which needs no entry point."""

from collections.abc import Collection, Iterable

from lzreplay._fingerprint.divergence import SOLE_STREAM
from lzreplay._fingerprint.log import ReplayEvent, ReplayLog
from lzreplay._sources.source import Claim, Request, Source


class MemorySource(Source):
    """Its events are the caller's own objects, rather than read afresh."""

    can_drop_events = True
    shows_key_order = True

    def __init__(self, request: Request) -> None:
        self.log: ReplayLog = request.source

    @classmethod
    def claim(cls, request: Request) -> Claim:
        return Claim.SOURCE if isinstance(request.source, ReplayLog) else Claim.NONE

    def stream_ids(self) -> Collection[str]:
        return [SOLE_STREAM] if self.log else []

    def events(self, stream_id: str) -> Iterable[ReplayEvent]:
        return self.log
