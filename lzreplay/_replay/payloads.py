"""Catch a subject that changes the events it is given."""

from collections import deque
from collections.abc import Callable, Iterator

from lzreplay._encoding import Encoder, canonical_bytes
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.log import ReplayEvent, is_untouched
from lzreplay._fingerprint.summary import encode_payload
from lzreplay._replay.memory import MemorySource
from lzreplay._replay.run import Run
from lzreplay.errors import ReplayEncodingError

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})


def report_if_changed(run: Run, event: ReplayEvent, original: bytes) -> bool:
    """`original` is the canonical bytes that the event's payload should still have."""
    try:
        now: bytes | None = canonical_bytes(event.payload)
    except ReplayEncodingError:
        now = None
    if now != original:
        detail = "copy a payload before you keep it or change it"
        finding = ReplayDivergence(seq=event.seq, event=event.name, kind="event_mutated", detail=detail)
        run.diverge(finding.with_values(original, now))
    return now != original


class PayloadWatch:
    """Hands one run's events to its subject, with as much watch on their payloads as the check can afford."""

    def __init__(self, run: Run) -> None:
        self._run, self._decode = run, run.source.decoder()
        # A log in memory hands out its own payloads, so a change made at any time is still there at the end.
        self._shared_log = run.source.log if isinstance(run.source, MemorySource) else None
        self._keeps = run.wants("payload_changes") and self._shared_log is None
        self._kept: list[ReplayEvent] = []
        self._pending: deque[tuple[ReplayEvent, bytes]] = deque()
        self._fresh: Iterator[ReplayEvent] | None = None
        self._found = False

    def around(self, apply: Callable[[ReplayEvent], None]) -> Callable[[ReplayEvent], None]:
        """`apply`, for events as they are stored."""
        decode = self._decode

        def keep_and_apply(event: ReplayEvent) -> None:
            self._kept.append(event)
            apply(event)

        def guarded(event: ReplayEvent) -> None:
            if type(event.payload) in _IMMUTABLE:
                return apply(event)
            before = canonical_bytes(event.payload)
            apply(event)
            if not is_untouched(event.payload, before):
                self._check(event)
            return None

        is_cheap = self._shared_log is None and (not decode or self._run.source.format == "plain")
        watched = keep_and_apply if self._keeps else guarded if is_cheap else apply
        return (lambda event: watched(decode(event))) if decode else watched

    def handed_out(self, stored: ReplayEvent) -> ReplayEvent:
        """The event, for a driver that applies it itself, now or later."""
        event = self._decode(stored) if self._decode else stored
        if self._keeps:
            self._kept.append(event)
        elif self._shared_log is None:
            self._pending.append((event, canonical_bytes(event.payload)))
        return event

    def handled_up_to(self, seq: int) -> None:
        while self._pending and self._pending[0][0].seq <= seq:
            event, before = self._pending.popleft()
            if not is_untouched(event.payload, before):
                self._check(event)

    def finish(self) -> None:
        for event in self._kept:
            self._check(event)
        for event, original in self._shared_log.originals_if_touched() if self._shared_log else ():
            if report_if_changed(self._run, event, original):
                return

    def _check(self, applied: ReplayEvent) -> None:
        """Compare with a second reading of the stream. Only the first change in a stream is reported."""
        if self._found:
            return
        self._fresh = self._fresh or self._run.stream.events()
        fresh = next(event for event in self._fresh if event.seq == applied.seq)
        original = encode_payload(self._decode(fresh) if self._decode else fresh, Encoder())
        self._found = report_if_changed(self._run, applied, original)
