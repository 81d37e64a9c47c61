"""Write logs, and read them back through the adapters."""

import inspect
import json

import pytest

from lzreplay import ReplayProofError, canonical_bytes
from tests.sessions import session_of

RECORDS = [
    {"seq": 1, "name": "opened", "payload": {"owner": "Zoë 😀", "limit": 2.5}},
    {"seq": 2, "name": "paid", "payload": [1, None, True, "two\nlines\u2028"]},
    {"seq": 7, "name": "closed", "payload": None},
]
EVENTS = [tuple(record.values()) for record in RECORDS]


class Tally:
    def __init__(self):
        self.count, self.last = 0, None

    def apply(self, event):
        self.count += 1
        self.last = event.name, event.payload


TALLY_MODULE = inspect.getsource(Tally)


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def write(folder, content, name="log.jsonl"):
    content = lines(content) if isinstance(content, list) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def opened(source, **options):
    return session_of(None, source, options)


def streams_of(source):
    streams = source.streams(sorted(source.stream_ids()))
    return {stream.id: [(one.seq, one.name, one.payload) for one in stream.events()] for stream in streams}


def read_streams(source, **options):
    with opened(source, **options) as session:
        session.stream_ids()
        return streams_of(session.source)


def read(source, **options):
    ((stream, events),) = read_streams(source, **options).items()
    assert stream == "log"
    return events


def payloads(source, **options):
    return [payload for _, _, payload in read(source, **options)]


def refusal(source, **options):
    with pytest.raises(ReplayProofError) as caught:
        read_streams(source, **options)
    return str(caught.value)


def export(source, destination, keep=None, **options):
    with opened(source, **options) as session:
        session.source.export(destination, keep or dict.fromkeys(session.stream_ids()), overwrite=True)
    return destination


def same(one, other):
    """Equal, and of the same types throughout."""
    return canonical_bytes(one) == canonical_bytes(other)
