import dataclasses
import json

import pytest
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

from lzreplay import (
    ReplayEvent,
    ReplayHarness,
    ReplayLog,
    ReplayLogMismatchError,
    ReplayUsageError,
    canonical_bytes,
)
from lzreplay._encoding import Encoder
from lzreplay._fingerprint.keys import make_key, recover_key
from tests.fingerprint.test_file import GOLDEN, golden_log
from tests.subjects import Project, Till, overcharging, sale, sales


def confirmable(content, events, totals):
    """Which of a stream's prefixes and values a right guess at `events` confirms, by any unkeyed digest."""
    encoded = [canonical_bytes([event.seq, event.name, event.payload]) for event in events]
    key = blake3(b"lzreplay stream key\0" + encoded[0]).digest()
    prefixes = [blake3(b"".join(encoded[:end]), key=key).digest(4) for end in range(1, len(encoded) + 1)]
    values = [blake3(canonical_bytes(total), key=key).digest(16) for total in totals]
    return [digest for digest in prefixes + values if digest in content]


def test_guessing_event_by_event_opens_version_1():
    assert len(confirmable((GOLDEN / "v1-values.lzfp").read_bytes(), golden_log()[:3], [0, 103])) == 5


def test_no_guess_at_less_than_the_whole_of_a_small_log_can_be_tested():
    content = ReplayHarness(Till).record(sales(5)).reader.content()
    assert confirmable(content, sales(4), [0, 100, 201]) == []


def test_no_guess_at_one_whole_stream_of_many_can_be_tested(tmp_path):
    Project(tmp_path)
    content = ReplayHarness(Till, stream_field="till").record(tmp_path / "log.jsonl").reader.content()
    assert confirmable(content, [sale(seq, 100 * seq) for seq in range(1, 5)], [0, 100, 300]) == []


def test_equal_streams_do_not_show_as_equal(tmp_path):
    Project(tmp_path)
    fingerprint = ReplayHarness(Till, stream_field="till").record(tmp_path / "log.jsonl")
    one, other = fingerprint.stream("till-0"), fingerprint.stream("till-1")
    assert one.log.digest != other.log.digest
    assert one.log.marks[:4] != other.log.marks[:4]
    assert not set(one.checkpoints[-1].cells) & set(other.checkpoints[-1].cells)


@given(st.lists(st.integers(1, 9) | st.integers(100, 300), min_size=1, max_size=40))
def test_parts_are_apart_and_long_and_each_one_gives_the_key(lengths):
    logs = {f"s{index:02}": [ReplayEvent(seq, "e") for seq in range(n)] for index, n in enumerate(lengths)}
    key = make_key(sorted(logs), logs.__getitem__, Encoder())
    parts = [[(stream, seq) for stream, seqs in part.pieces for seq in seqs] for part in key.lock.parts]
    assert {len(part) for part in parts} == {min(128, sum(lengths))}
    assert len({event for part in parts for event in part}) == sum(map(len, parts))

    def holding(events):
        return lambda stream: [event for event in logs[stream] if (stream, event.seq) in events]

    assert recover_key(key.lock, holding(set(parts[-1])), Encoder()) == key
    without_shares = dataclasses.replace(key.lock, shares=None)
    assert recover_key(without_shares, holding(set(parts[-1][1:])), Encoder()) is None


def test_a_large_source_is_still_checked_and_explained_after_an_erasure_and_a_rewrite(tmp_path):
    project, log = Project(tmp_path, tills=100), tmp_path / "log.jsonl"
    fingerprint = ReplayHarness(Till, stream_field="till").record(log)
    project.rows = [row for row in project.rows if row["till"] != "till-0"]
    project.rows[-1]["payload"]["cents"] = 1
    project.save()
    harness = ReplayHarness(Till)
    with pytest.raises(ReplayLogMismatchError):
        harness.verify(log, fingerprint)
    found = [(one.stream, one.change, one.seq) for one in harness.report.mismatches]
    assert found == [("till-0", "shrank", None), ("till-99", "changed", 4)]
    assert ReplayHarness(overcharging(2), streams="till-1").check(log, fingerprint)[0].seq == 2


def test_a_small_source_that_grew_and_was_rewritten_is_not_called_grown(tmp_path):
    project, log = Project(tmp_path), tmp_path / "log.jsonl"
    fingerprint = ReplayHarness(Till, stream_field="till").record(log)
    project.rows[0]["payload"]["cents"] = 1
    project.rows.append(project.row("new", 1))
    project.save()
    with pytest.raises(ReplayLogMismatchError) as raised:
        ReplayHarness(Till).verify(log, fingerprint, allow_appended=True)
    assert raised.value.change == "changed"


def test_with_a_secret_not_even_the_whole_log_can_be_tested(monkeypatch):
    plain = ReplayHarness(Till).record(sales(5))
    monkeypatch.setenv("LZREPLAY_KEY", "correct horse\n")
    keyed = ReplayHarness(Till).record(sales(5))
    assert confirmable(keyed.reader.content(), sales(5), [0, 100]) == []
    assert not set(keyed.final.cells) & set(plain.final.cells)
    assert ReplayHarness(Till).verify(sales(5), plain)

    monkeypatch.setenv("LZREPLAY_KEY", "correct horse")
    assert ReplayHarness(overcharging(3)).check(sales(5), keyed)[0].seq == 3
    monkeypatch.setenv("LZREPLAY_KEY", "wrong horse")
    with pytest.raises(ReplayLogMismatchError, match="LZREPLAY_KEY is not the one"):
        ReplayHarness(Till).verify(sales(5), keyed)
    monkeypatch.delenv("LZREPLAY_KEY")
    with pytest.raises(ReplayUsageError, match="LZREPLAY_KEY, which is not set"):
        ReplayHarness(Till).verify(sales(5), keyed)


def test_prove_gives_the_fingerprint_that_record_does():
    assert ReplayHarness(Till).prove(sales(5), fresh=False) == ReplayHarness(Till).record(sales(5))


class Basket:
    def __init__(self):
        self.lines = []

    def apply(self, event):
        self.lines += event.payload["lines"].items()


class SortedBasket(Basket):
    def observe(self):
        return {"lines": sorted(self.lines)}


@pytest.fixture(params=["file", "memory"])
def saved(request, tmp_path):
    def save(*, sort_keys):
        records = [
            {"seq": seq, "name": "added", "payload": {"lines": {"plate": 1, "mug": 2}}} for seq in range(40)
        ]
        lines = [json.dumps(record, sort_keys=sort_keys) for record in records]
        if request.param == "memory":
            return ReplayLog(ReplayEvent(**json.loads(line)) for line in lines)
        (tmp_path / "log.jsonl").write_text("\n".join(lines))
        return tmp_path / "log.jsonl"

    return save


def test_a_log_saved_with_its_keys_in_another_order_never_blames_the_code(saved):
    ordered = ReplayHarness(Basket).record(saved(sort_keys=False))
    indifferent = ReplayHarness(SortedBasket).record(saved(sort_keys=False))
    assert ReplayHarness(SortedBasket).verify(saved(sort_keys=True), indifferent)
    with pytest.raises(ReplayLogMismatchError, match=r"keys .* in another order"):
        ReplayHarness(Basket).verify(saved(sort_keys=True), ordered)


def test_code_that_changes_the_order_is_still_blamed(saved):
    fingerprint = ReplayHarness(Basket).record(saved(sort_keys=False))
    assert ReplayHarness(SortedBasket).check(saved(sort_keys=False), fingerprint)[0].label == "lines"
