"""Catch a subject that changes the events it is given."""

from collections.abc import Callable, Iterator

from lzreplay.encoding import Encoder, canonical_bytes
from lzreplay.errors import ReplayEncodingError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.log import ReplayEvent, ReplayLog, is_untouched
from lzreplay.fingerprint.summary import encode_payload
from lzreplay.replay.run import Run

Decode = Callable[[ReplayEvent], ReplayEvent]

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


class FreshPayloads:
    """Compares events that the subject has had with a second reading of the stream."""

    def __init__(self, run: Run, decode: Decode | None) -> None:
        self._run, self._decode = run, decode
        self._fresh: Iterator[ReplayEvent] | None = None
        self._found = False

    def check(self, applied: ReplayEvent) -> None:
        """Events must come in order. Only the first change in a stream is reported."""
        if self._found:
            return
        self._fresh = self._fresh or self._run.stream.events()
        fresh = next(event for event in self._fresh if event.seq == applied.seq)
        original = encode_payload(self._decode(fresh) if self._decode else fresh, Encoder())
        self._found = report_if_changed(self._run, applied, original)

    def guard(self, apply: Callable[[ReplayEvent], None]) -> Callable[[ReplayEvent], None]:
        """Wrap `apply` to notice a change that it makes at once. That needs no event to be kept."""

        def guarded(event: ReplayEvent) -> None:
            if type(event.payload) in _IMMUTABLE:
                return apply(event)
            before = canonical_bytes(event.payload)
            apply(event)
            if not is_untouched(event.payload, before):
                self.check(event)
            return None

        return guarded


def check_shared_log(run: Run, log: ReplayLog) -> None:
    """A log in memory hands out its own payloads, so a change made at any time is still there."""
    for event, original in log.originals_if_touched():
        if report_if_changed(run, event, original):
            return
