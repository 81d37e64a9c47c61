"""The recorded histories, and edited copies of the workflows that made them."""

import importlib
import io
import itertools
import json

from lzreplay_adapters.temporal.adapter import TemporalAdapter
from lzreplay_adapters.temporal.subject import as_list

from lzreplay import ReplayHarness
from lzreplay._actions.record import record_source
from lzreplay._encoding import Encoder
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.summary import LogReading
from lzreplay._replay.plan import Plan
from tests.sessions import session_of
from tests.support import CASES, git

TEMPORAL = CASES / "temporal"
HISTORIES, ODD, TOUR, EDGES = (TEMPORAL / name for name in ("histories", "odd", "tour", "edges"))
ORDER = HISTORIES / "order-ok.json"

_numbers = itertools.count()


def events_of(path):
    return json.loads(path.read_text())["events"]


def save(path, events):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"events": events}))
    return path


def log_digests(source, **options):
    with session_of(None, source, options) as session:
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


def line_of(module, text):
    whole = edited_text(module)
    return whole[: whole.index(text)].count("\n") + 1


def commit(folder, name, text):
    (folder / name).write_text(text)
    git("init", "-q", cwd=folder)
    git("add", name, cwd=folder)
    git("commit", "-qm", "Add the workflows", cwd=folder)


def import_text(folder, text):
    """The sandbox imports the module again by name, so `folder` has to be on the path."""
    name = f"edited_workflows_{next(_numbers)}"
    (folder / f"{name}.py").write_text(text)
    importlib.invalidate_caches()
    return importlib.import_module(name)


def history_report(subject, source, ignore=(), allow_new=False, **options):
    """What the control run of `prove` finds, without the other runs and the processes that they take."""
    plan = Plan(
        "prove", rules=LabelRules((ignore,) if isinstance(ignore, str) else ignore, allow_new=allow_new)
    )
    with session_of(subject, source, options) as session:
        return record_source(session, plan, io.BytesIO())


def against_history(subject, source, **options):
    """The findings that need no fingerprint."""
    report = history_report(subject, source, **as_options(options))
    if not report.findings:
        report.raise_unless_passed()
    return report.findings


def as_options(options):
    many = {option.name for option in TemporalAdapter.options if option.shape == "many"}
    return {name: tuple(as_list(value)) if name in many else value for name, value in options.items()}


def against_fingerprint(before, after, source, values=False, **options):
    """The findings of the workflows `after`, with a fingerprint of those `before`."""
    fingerprint = ReplayHarness(before, values=values, **options).record(source)
    return list(ReplayHarness(after, **options).check(source, fingerprint))
