import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lzreplay import ReplayEvent, ReplayHarness, ReplayLog, ReplayLogMismatchError, ReplaySourceError
from lzreplay._encoding import Encoder
from lzreplay._fingerprint.summary import LogReading
from tests.subjects import Till, overcharging, sale, sales


def mismatch(recorded, log, **options):
    with pytest.raises(ReplayLogMismatchError) as raised:
        ReplayHarness(Till).verify(log, ReplayHarness(Till).record(recorded), **options)
    return raised.value


def rewritten(count, at):
    return ReplayLog(sale(seq, cents=1 if seq == at else None) for seq in range(count))


@pytest.mark.parametrize("seqs", [[0, 0], [3, 2], [*range(200), 150]])
def test_seqs_strictly_increase(seqs):
    with pytest.raises(ReplaySourceError, match="strictly increase"):
        sales(seqs)


@pytest.mark.parametrize(
    ("seq", "name"), [(-1, "a"), (2**63, "a"), (True, "a"), ("1", "a"), (1, ""), (1, None)]
)
def test_an_event_needs_a_seq_and_a_name(seq, name):
    with pytest.raises(ReplaySourceError):
        ReplayEvent(seq, name)


def test_the_digest_covers_seq_name_and_payload():
    events = [
        ReplayEvent(0, "a", 1),
        ReplayEvent(1, "a", 1),
        ReplayEvent(0, "b", 1),
        ReplayEvent(0, "a", 1.0),
    ]
    assert len({ReplayLog.of(event).digest for event in events}) == 4
    assert ReplayLog.from_records([("a", 1)]) == pickle.loads(pickle.dumps(ReplayLog.of(events[0])))


@given(st.sets(st.integers(0, 400) | st.integers(0, 2**63 - 1), min_size=1, max_size=300))
def test_a_summary_remembers_every_seq(seqs):
    assert list(sales(sorted(seqs)).summarise().seqs()) == sorted(seqs)


@pytest.mark.parametrize(
    ("recorded", "log", "change", "seq", "words"),
    [
        (sales(5), sales(7), "grew", 5, "grew by 2 events"),
        (sales([0, 1, 4]), sales([0, 1, 2, 4]), "grew", 2, "grew by 1 event"),
        (sales(5), sales(3), "shrank", 3, "from seq 3 on are gone"),
        (sales(5), sales([2, 3, 4]), "shrank", 0, "prefix was truncated"),
        (sales(5), sales([0, 1, 3, 4]), "shrank", 2, "seq 2 is gone"),
        (sales(5), rewritten(5, at=3), "changed", 0, "between seq 0 and seq 4"),
        (sales(300), rewritten(300, at=0), "changed", 0, "at seq 0"),
        (sales(300), rewritten(300, at=57), "changed", 57, "at seq 57"),
        (sales(300), rewritten(309, at=4), "changed", 4, "from 300 to 309 events"),
        (sales(900), rewritten(900, at=500), "changed", 384, "between seq 384 and seq 511"),
        (sales(900), rewritten(900, at=899), "changed", 896, "between seq 896 and seq 899"),
    ],
)
def test_a_mismatch_says_how_and_about_where(recorded, log, change, seq, words):
    error = mismatch(recorded, log)
    assert (error.change, error.seq) == (change, seq)
    assert words in str(error)


def test_allow_appended_picks_the_recorded_events_by_seq():
    fingerprint = ReplayHarness(Till).record(sales([2, 3, 6]))
    harness = ReplayHarness(Till)
    harness.verify(sales(9), fingerprint, allow_appended=True)
    assert (harness.report.events, harness.report.unchecked_events) == (3, 6)
    assert ReplayHarness(overcharging(4)).check(sales(9), fingerprint, allow_appended=True)[0].seq == 6


@pytest.mark.parametrize("log", [rewritten(9, at=2), sales([0, 1, 3, 4, 5, 6]), sales([7, 8])])
def test_allow_appended_never_excuses_a_rewritten_or_deleted_event(log):
    assert mismatch(sales(5), log, allow_appended=True).change != "grew"


@pytest.mark.parametrize("count", [1, 15, 16, 300, 2**16])
def test_a_log_in_memory_has_the_key_order_of_one_that_is_streamed(count):
    log = ReplayLog.from_records(("set", {"b": seq, "a": None}) for seq in range(count))
    streamed = LogReading(log, Encoder(), detailed=True, key_order=True).finish()
    assert log.summarise() == streamed
    reordered = ReplayLog([*log[:-1], ReplayEvent(count - 1, "set", {"a": None, "b": count - 1})])
    assert reordered.digest == log.digest
    assert reordered.summarise().key_order != streamed.key_order
