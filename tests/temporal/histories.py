"""The recorded histories, and edited copies of the workflows that made them."""

import importlib
import itertools
import json

from lzreplay import ReplayDivergenceError, ReplayHarness
from lzreplay.encoding import Encoder
from lzreplay.fingerprint.summary import LogReading
from lzreplay.replay.session import Target
from tests.support import CASES

TEMPORAL = CASES / "temporal"
HISTORIES, ODD, TOUR = (TEMPORAL / name for name in ("histories", "odd", "tour"))
ORDER = HISTORIES / "order-ok.json"

_numbers = itertools.count()


def events_of(path):
    return json.loads(path.read_text())["events"]


def save(path, events):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"events": events}))
    return path


def log_digests(source, **options):
    with Target(None, source, options).open() as session:
        return {
            stream.id: LogReading(stream.events(), Encoder(), detailed=False).finish().digest.hex()
            for stream in session.source.streams(session.stream_ids())
        }


def edited_text(module, *edits):
    text = (TEMPORAL / f"{module}.py").read_text()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def import_text(folder, text):
    """The sandbox imports the module again by name, so `folder` has to be on the path."""
    name = f"edited_workflows_{next(_numbers)}"
    (folder / f"{name}.py").write_text(text)
    importlib.invalidate_caches()
    return importlib.import_module(name)


def against_history(subject, source, **options):
    """The findings that need no fingerprint."""
    try:
        ReplayHarness(subject, **options).record(source)
    except ReplayDivergenceError as error:
        return list(error.divergences)
    return []
