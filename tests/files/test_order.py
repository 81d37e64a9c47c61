"""A seq field says what the order is, however large or fine its values."""

import pytest

from lzreplay import ReplayHarness, ReplayLogMismatchError
from lzreplay._sources.reader import LogFileReader
from lzreplay.adapter import Request
from tests.files.logs import EVENTS, RECORDS, Tally, export, read, read_streams, refusal, write


def log(folder, seqs):
    return write(folder, [{"seq": seq, "name": str(seqs.index(seq))} for seq in reversed(seqs)])


def test_records_may_come_newest_first(tmp_path):
    assert read(write(tmp_path, RECORDS[::-1])) == EVENTS


def at(fraction):
    return f"1970-01-01t00:00:01.{fraction}z"


@pytest.mark.parametrize(
    ("given", "seqs"),
    [
        ([2**63, 2**64 + 1, 10**30], [0, 1, 2]),
        (["9" * 25, "1" + "0" * 25], [0, 1]),
        ([5, 2**63], [5, 6]),
        ([at("0000001"), at("00000015"), at("000000900"), at("000001"), at("5")], [0, 1, 2, 3, 500_000]),
        ([at("000001999"), at("000007001")], [1, 7]),
        (["1970-01-01 00:00:01.000002 UTC"], [2]),
        (["1-9", "1-10", "1-1000000", "1-10000000", "2-0"], [9, 10, 999_999, 10**6, 10**6 + 1]),
    ],
)
def test_a_position_that_no_seq_holds_still_orders_the_stream(tmp_path, given, seqs):
    second = 10**6 if "-" in str(given[0]) else 0
    expected = [(second + seq, str(rank), None) for rank, seq in enumerate(seqs)]
    assert read(log(tmp_path, given)) == expected
    assert read(export(log(tmp_path, given), tmp_path / "out.jsonl")) == expected


@pytest.mark.parametrize("given", [[2**70, str(2**70)], [at("0000001"), at("000000100")]])
def test_a_repeated_position_is_refused(tmp_path, given):
    assert ":2: this seq appears twice" in refusal(log(tmp_path, given))


def test_later_events_change_no_earlier_seq(tmp_path):
    fingerprint = ReplayHarness(Tally).record(log(tmp_path, [2**70, 2**71]))
    ReplayHarness(Tally).verify(log(tmp_path, [2**70, 2**71, 2**72]), fingerprint, allow_appended=True)


def test_each_stream_of_large_seqs_counts_from_zero(tmp_path):
    path = write(tmp_path, [{"id": id, "seq": 2**70 + n, "name": "a"} for n, id in enumerate("xyx")])
    seqs = {
        id: [event[0] for event in events] for id, events in read_streams(path, stream_field="id").items()
    }
    assert seqs == {"x": [0, 1], "y": [0]}


def test_several_fields_make_one_stream_and_never_collide(tmp_path):
    path = write(tmp_path, [{"t": t, "p": p, "name": "a"} for t, p in [("a/b", "c"), ("a", "b/c"), ("a", 0)]])
    assert set(read_streams(path, stream_field=["t", "p"])) == {"a%2Fb/c", "a/b%2Fc", "a/0"}
    ReplayHarness(Tally).verify(path, ReplayHarness(Tally, stream_field=["t", "p"]).record(path))


@pytest.mark.parametrize("allow_appended", [False, True])
@pytest.mark.parametrize("names", ["bac", "acb", "xabc", "axbc", "bc", "ac", "ab", "bcd", "acd"])
def test_large_seqs_hide_no_event_that_was_moved_inserted_or_removed(tmp_path, names, allow_appended):
    def ranked(names):
        return write(tmp_path, [{"seq": 2**70 + n, "name": name} for n, name in enumerate(names)])

    fingerprint = ReplayHarness(Tally).record(ranked("abc"))
    with pytest.raises(ReplayLogMismatchError):
        ReplayHarness(Tally).verify(ranked(names), fingerprint, allow_appended=allow_appended)


def test_seqs_that_leave_no_free_one_are_refused(tmp_path):
    assert "2**63 - 1 and past it" in refusal(log(tmp_path, [2**63 - 1, 2**63]))


def test_a_seq_in_another_letter_case_is_not_passed_over(tmp_path):
    path = write(tmp_path, [{"Seq": 2, "name": "a", "payload": 1}, {"Seq": 1, "name": "b"}])
    assert "--seq-field Seq" in refusal(path)
    as_in_version_1 = LogFileReader.open(Request(None, str(path), {}, version=1))
    assert [event.name for event in as_in_version_1.events("log")] == ["a", "b"]
    as_in_version_1.close()
