"""What a sample holds before it is added to."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from lzreplay._check.session import Session
from lzreplay._encoding import canonical_digest
from lzreplay._sampling.survey import Survey, survey_each
from lzreplay.errors import ReplayEncodingError

# An event's seq and name.
_Head = tuple[int, str]


@dataclass
class Held:
    """Each of these is by stream. They lack the `excluded` streams, which are to leave the sample."""

    surveys: dict[str, Survey] = field(default_factory=dict)
    events: dict[str, list[_Head]] = field(default_factory=dict)
    payloads: dict[str, dict[_Head, str]] = field(default_factory=dict)
    excluded: set[str] = field(default_factory=set)

    @classmethod
    def by(cls, sample: Session, excluded: set[str]) -> "Held":
        ids = [id for id in sample.stream_ids() if id not in excluded]
        surveys = survey_each(sample, ids, by_seq=False)
        if errors := [error for survey in surveys.values() for _, error in survey.report.errors]:
            raise errors[0]
        events = {id: list(_heads(sample, id)) for id in ids}
        return cls(surveys, events, {id: dict(_payloads(sample, id)) for id in ids}, excluded)

    @property
    def size(self) -> int:
        return sum(map(len, self.events.values()))

    def is_continued(self, stream: str, source: Session) -> bool:
        """Whether the source's stream can take the place of the sample's, if any, with no event lost."""
        held = self.events.get(stream, [])
        return held == list(islice(_heads(source, stream), len(held)))

    def rewritten_stream(self, source: Session) -> str | None:
        """A stream in which the source has another payload for some event, as after scrubbing."""
        shared = [id for id in source.source.each_stream_id() if id in self.payloads] if self.payloads else []
        for stream in shared:
            held = self.payloads[stream]
            if any(held.get(head, one) != one for head, one in islice(_payloads(source, stream), len(held))):
                return stream
        return None


def _heads(session: Session, stream: str) -> Iterator[_Head]:
    return ((event.seq, event.name) for event in session.events_of(stream))


def _payloads(session: Session, stream_id: str) -> Iterator[tuple[_Head, str]]:
    """Their digests once decoded, since a sample may have a key of its own."""
    for stream in session.source.streams([stream_id]):
        for event in session.source.features(stream):
            if not isinstance(event, str):
                with suppress(ReplayEncodingError):
                    yield (event.seq, event.name), canonical_digest(event.payload)
