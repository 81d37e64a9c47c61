"""Subjects whose events are SQL, and what a fingerprint holds of their tables."""

from lzreplay import ReplayHarness, ReplayLog
from lzreplay._encoding import canonical_bytes
from lzreplay._encoding.wire.terms import record
from lzreplay._fingerprint.checkpoints import CheckpointReader


def log(*events):
    """Within an event, two semicolons part the statements."""
    return ReplayLog.from_records(("ran", event) for event in events)


def running(connect, *setup):
    class Script:
        builds = 0

        def __init__(self):
            type(self).builds += 1
            self.db = connect()
            for statement in setup:
                self.db.cursor().execute(statement)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.db.close()

        def apply(self, event):
            for statement in event.payload.split(";;"):
                self.db.cursor().execute(statement)

    return Script


def recorded_values(fingerprint):
    stream = fingerprint.stream(*fingerprint.stream_ids)
    reader = CheckpointReader(stream)
    return [{label: value for label, value in reader.values.items() if label != "db"} for _ in reader]


def table(columns, key, rows):
    """The canonical bytes of a table's cell."""
    rows = [record("Row", **dict(zip(columns, row, strict=True))) for row in rows]
    if not key:
        return canonical_bytes(sorted(rows, key=canonical_bytes))
    keys = [tuple(row[2][name] for name in key) for row in rows]
    return canonical_bytes({one if key[1:] else one[0]: row for one, row in zip(keys, rows, strict=True)})


def assert_follows(subject, events, read_all, **keywords):
    """Each checkpoint holds what a plain query finds, and the audit did not have to step in."""
    expected = []
    with subject() as plain:
        expected.append(read_all(plain.db))
        for event in log(*events):
            plain.apply(event)
            expected.append(read_all(plain.db))
        plain.db.rollback()
    subject.builds = 0
    recorded = recorded_values(ReplayHarness(subject, values=True, **keywords).record(log(*events)))
    for event, found, wanted in zip((None, *events), recorded, expected, strict=True):
        assert found == wanted, event
    assert subject.builds == 1


def findings(old, new, events, **keywords):
    at_both = {name: keywords[name] for name in keywords.keys() & {"scratch_db", "ignore"}}
    fingerprint = ReplayHarness(old, values=True, **at_both).record(events)
    found = ReplayHarness(new, **keywords).check(events, fingerprint)
    return [(one.seq, one.path or one.label, one.expected, one.actual) for one in found]
