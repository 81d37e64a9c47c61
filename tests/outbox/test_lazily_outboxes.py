import sqlite3
from contextlib import closing

import pytest
from lzreplay_adapters.outbox import replay_log_from_outbox

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayLogMismatchError
from tests.files.logs import TALLY_MODULE, Tally, export, read, read_streams, refusal, same, write
from tests.outbox.optional import import_lazily
from tests.support import lzreplay, lzreplay_json

lazily = import_lazily()
Message = lazily.IpcMessage
OPERATION = lazily.CrdtOp(1, None, lazily.WireStamp(1, 2, 3), lazily.IpcValue.of(b"\xff"))
FRAMES = [
    (1, Message.of_snapshot(lazily.Snapshot(1, [lazily.NodeSnapshot.payload(1, "u8", b"\0")], [], [1]))),
    (2, Message.of_delta(lazily.Delta.next(1, [lazily.DeltaOp.cell_set(1, b"\x07")]))),
    (5, Message.of_crdt_sync(lazily.CrdtSync([(3, OPERATION.stamp)], [OPERATION]))),
    (6, Message.of_outbox_ack(lazily.OutboxAck(2))),
]
EVENTS = [(epoch, "frame", message) for epoch, message in FRAMES]


def filled(outbox, frames=FRAMES):
    for epoch, message in frames:
        outbox.append(epoch, message)
    return outbox


@pytest.fixture
def path(tmp_path):
    return tmp_path / "outbox.db"


@pytest.fixture
def stored(path):
    with closing(filled(lazily.SqliteOutbox(path, "doc"))) as outbox:
        yield outbox


@pytest.fixture(params=["in memory", "sqlite"])
def outbox(request, stored):
    return stored if request.param == "sqlite" else filled(lazily.InMemoryOutbox())


def test_epochs_are_the_seqs(outbox):
    assert [(one.seq, one.name, one.payload) for one in replay_log_from_outbox(outbox)] == EVENTS
    assert [event.seq for event in replay_log_from_outbox(outbox, cursor=2)] == [5, 6]


def test_a_subject_that_skips_a_frame_is_caught(outbox):
    class SkipsDeltas(Tally):
        def apply(self, event):
            if not event.payload.is_delta:
                super().apply(event)

    fingerprint = ReplayHarness(Tally).record(replay_log_from_outbox(outbox))
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(SkipsDeltas).verify(replay_log_from_outbox(outbox), fingerprint)
    assert caught.value.first.seq == 2


def test_an_acknowledged_prefix_is_a_mismatch_that_says_so(outbox):
    fingerprint = ReplayHarness(Tally).record(replay_log_from_outbox(outbox))
    outbox.ack_through(2)
    with pytest.raises(ReplayLogMismatchError, match="prefix was truncated"):
        ReplayHarness(Tally).verify(replay_log_from_outbox(outbox), fingerprint)


def test_the_file_gives_what_replay_from_gives(stored, path):
    with closing(filled(lazily.SqliteOutbox(path, "other"), [(0, FRAMES[0][1]), *FRAMES])) as other:
        # As after a crash between moving the cursor and deleting the rows.
        other.store.save_cursor(1)
    before = path.read_bytes()
    assert read_streams(path) == {"doc": EVENTS, "other": EVENTS[1:]}
    fingerprint = ReplayHarness(Tally).record(replay_log_from_outbox(stored))
    ReplayHarness(Tally, document="doc").verify(path, fingerprint)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_wrong_document_and_a_damaged_frame_are_named(stored, path):
    assert "has no document 'dco'. It has: doc" in refusal(path, document="dco")
    assert "takes no --table" in refusal(path, document="doc", name_field="x")
    for frame in (b"{", b"[]", b'{"Delta": {}}', b'{"Delta": 5}', b"[" * 100_000, 5):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE reliable_sync_outbox SET frame_json = ? WHERE epoch = 2", [frame])
        assert "document doc, epoch 2: lazily cannot decode" in refusal(path)


@pytest.mark.parametrize("name", ["out.jsonl", "out.msgpack.gz"])
def test_frames_survive_export(stored, path, name):
    out = export(path, path.with_name(name), {"log": [1, 2, 5]}, document="doc")
    assert same(read(out), EVENTS[:3])
    assert same(read(out, document="doc"), EVENTS[:3])


def test_an_export_outlives_the_acknowledgements(stored, tmp_path):
    write(tmp_path, TALLY_MODULE, "tally.py")
    assert lzreplay("record", "tally:Tally", "outbox.db", "-o", "f", cwd=tmp_path).returncode == 0
    assert lzreplay("export", "outbox.db", "-o", "kept.jsonl", cwd=tmp_path).returncode == 0
    stored.ack_through(2)
    assert lzreplay_json("verify", "tally:Tally", "outbox.db", "f", cwd=tmp_path)[0] == 3
    assert lzreplay_json("verify", "tally:Tally", "kept.jsonl", "f", cwd=tmp_path)[0] == 0
