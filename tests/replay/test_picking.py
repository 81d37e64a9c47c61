import json

import pytest

from lzreplay import ReplayHarness, ReplayLogMismatchError, ReplayProofError, ReplayUsageError
from lzreplay._encoding import Encoder
from lzreplay._fingerprint.keys import recover_key
from tests.sessions import session_of


class Total:
    def __init__(self):
        self.total = 0

    def apply(self, event):
        self.total += event.payload


class TotalWithFee(Total):
    def apply(self, event):
        self.total += event.payload - 1


def write(tmp_path, streams, events=2):
    path = tmp_path / "log.jsonl"
    records = [
        {"id": stream, "seq": seq, "name": "paid", "payload": len(stream) + seq}
        for stream in streams
        for seq in range(1, events + 1)
    ]
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def harness(subject=Total, **keywords):
    return ReplayHarness(subject, stream_field="id", **keywords)


def customers(number):
    return [f"customer-{index}" for index in range(number)]


def test_a_glob_picks_streams_and_the_rest_are_counted(tmp_path):
    log = write(tmp_path, ["eu-1", "eu-2", "us-1"])
    fingerprint, picky = harness().record(log), harness(TotalWithFee, streams="eu-*")
    assert {finding.stream for finding in picky.check(log, fingerprint)} == {"eu-1", "eu-2"}
    assert (picky.report.unchecked_streams, picky.report.unchecked_events) == (1, 2)
    with pytest.raises(ReplayUsageError, match=r"there is no stream 'asia-\*'"):
        harness(streams="asia-*").verify(log, fingerprint)


def test_excluded_streams_are_counted_and_stay_excluded_from_that_fingerprint(tmp_path):
    log, recorder = write(tmp_path, ["old-1", "old-2", "new-1"]), harness(exclude_stream=["old-*", "typo"])
    fingerprint = recorder.record(log)
    assert fingerprint.stream_ids == ("new-1",)
    assert recorder.report.notes["left_out"] == {"2 streams by --exclude-stream old-* (old-1, old-2)"}
    assert recorder.report.notes["matched_nothing"] == {"--exclude-stream typo"}
    verifier = harness(TotalWithFee)
    assert [finding.stream for finding in verifier.check(log, fingerprint)] == ["new-1"]
    assert verifier.report.unchecked_streams == 2


@pytest.mark.parametrize("method", ["record", "prove"])
def test_leaving_out_everything_is_an_error(tmp_path, method):
    with pytest.raises(ReplayUsageError, match=r"every stream was left out.*2 by --exclude-stream \*"):
        getattr(harness(exclude_stream="*"), method)(write(tmp_path, ["a", "b"]))


def test_streams_without_types_cannot_be_excluded_by_type(tmp_path):
    with pytest.raises(ReplayUsageError, match="have no types"):
        harness(exclude_type="Order").record(write(tmp_path, ["a", "b"]))


@pytest.mark.parametrize(("streams", "left"), [(2, 1), (3, 2), (20, 15), (400, 250)])
def test_erased_streams_leave_the_others_checked(tmp_path, streams, left):
    fingerprint = harness().record(write(tmp_path, customers(streams)))
    kept = sorted(customers(streams), key=lambda stream: stream[::-1])[:left]
    log = write(tmp_path, kept)
    with pytest.raises(ReplayLogMismatchError, match="the stream is gone"):
        harness().verify(log, fingerprint)
    tolerant = harness(allow_deleted=True)
    tolerant.verify(log, fingerprint)
    assert (tolerant.report.streams, tolerant.report.unchecked_streams) == (left, streams - left)
    assert len(harness(TotalWithFee, allow_deleted=True).check(log, fingerprint)) == left
    assert set(tolerant.extend(log, fingerprint).stream_ids) == set(kept)


def test_a_stream_that_lost_only_some_events_is_not_deleted(tmp_path):
    log = write(tmp_path, customers(8))
    fingerprint = harness().record(log)
    log.write_text("".join(log.read_text().splitlines(keepends=True)[1:]))
    with pytest.raises(ReplayLogMismatchError) as raised:
        harness(allow_deleted=True).verify(log, fingerprint)
    assert raised.value.stream == "customer-0"


def test_a_source_with_none_of_the_recorded_streams_never_passes(tmp_path):
    fingerprint = harness().record(write(tmp_path, ["a", "b"]))
    with pytest.raises(ReplayUsageError, match="every stream was left out"):
        harness(allow_deleted=True).verify(write(tmp_path, ["c"]), fingerprint, allow_appended=True)


def test_a_few_streams_do_not_give_the_key(tmp_path):
    fingerprint = harness().record(write(tmp_path, customers(20)))
    log = write(tmp_path, customers(14))
    with session_of(Total, log, {"stream_field": "id"}) as session:
        assert recover_key(fingerprint.reader.lock, session.events_of, Encoder()) is None
    with pytest.raises(ReplayProofError, match="key comes from streams that this source lacks"):
        harness(allow_deleted=True).verify(log, fingerprint)
