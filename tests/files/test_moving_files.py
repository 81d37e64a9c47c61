import dataclasses
import threading
import time
from functools import partial

import pytest

from lzreplay import ReplayHarness, ReplayLogMismatchError, ReplaySourceError
from lzreplay._sources import log_file
from tests.files.logs import EVENTS, RECORDS, Tally, lines, opened, read, refusal, streams_of, write

LATER = {"seq": 9, "name": "later"}


def test_an_open_source_does_not_move_here_or_in_a_worker(tmp_path):
    with opened(write(tmp_path, RECORDS)) as session:
        write(tmp_path, [LATER])
        with session.for_workers()() as worker:
            assert streams_of(session.source) == streams_of(worker.source) == {"log": EVENTS}
        copy = session.source.worker_token().copy
    assert not copy.parent.exists()


def test_a_worker_on_another_machine_reads_the_same_events_or_fails(tmp_path):
    with opened(write(tmp_path, RECORDS)) as session:
        token = dataclasses.replace(session.source.worker_token(), copy=tmp_path / "gone")
        remote = partial(session.for_workers(), token=token)
    write(tmp_path, lines([*RECORDS, LATER]) + '{"half')
    with remote() as worker:
        assert streams_of(worker.source) == {"log": EVENTS}
    for changed in (RECORDS[:2], [*RECORDS[:2], LATER]):
        write(tmp_path, changed)
        with pytest.raises(ReplaySourceError, match="changed before a worker could read it"), remote():
            pass


def test_readings_overlap_and_share_no_payloads(tmp_path):
    with opened(write(tmp_path, RECORDS)) as session:
        (stream,) = session.source.streams(["log"])
        first, second = stream.events(), stream.events()
        next(first).payload.clear()
        assert next(second).payload == RECORDS[0]["payload"]
        assert [event.seq for event in first] == [event.seq for event in second] == [2, 7]


def test_half_a_record_is_left_out_only_while_a_writer_goes_on(tmp_path, monkeypatch):
    path = write(tmp_path, lines(RECORDS) + '{"seq": 9, "na')
    monkeypatch.setattr(log_file, "WRITER_PATIENCE_S", 0.05)
    assert "ends inside this record" in refusal(path)

    def finish_the_record(_):
        with path.open("a") as file:
            file.write('me": "later"}\n')

    monkeypatch.setattr(log_file, "WRITER_PATIENCE_S", 60)
    monkeypatch.setattr(time, "sleep", finish_the_record)
    assert read(path) == EVENTS
    assert read(path) == [*EVENTS, (9, "later", None)]


def test_recording_beside_a_writer_gives_a_fingerprint_that_allows_appends(tmp_path):
    path, stop = write(tmp_path, [{"id": 0, "name": "first"}]), threading.Event()

    def append():
        with path.open("ab", buffering=0) as file:
            number = 0
            while not stop.wait(0.001):
                line = lines([{"id": (number := number + 1) % 7, "name": "a", "payload": number}]).encode()
                file.write(line[:9])
                time.sleep(0.001)
                file.write(line[9:])

    harness, writer = ReplayHarness(Tally, stream_field="id"), threading.Thread(target=append)
    writer.start()
    try:
        fingerprints = [harness.record(path) for _ in range(20)]
    finally:
        stop.set()
        writer.join()
    write(tmp_path, path.read_text() + lines([{"id": 0, "name": "last"}]))
    for fingerprint in fingerprints:
        harness.verify(path, fingerprint, allow_appended=True)
    with pytest.raises(ReplayLogMismatchError, match="grew"):
        harness.verify(path, fingerprints[-1])
