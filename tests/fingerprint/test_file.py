import contextlib
import io
import json

import pytest
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

from lzreplay import (
    ReplayEvent,
    ReplayFingerprint,
    ReplayFormatError,
    ReplayHarness,
    ReplayLog,
    ReplayProofError,
    fold,
)
from lzreplay._fingerprint.delta import apply_delta, make_delta
from tests.subjects import Till, overcharging, sale, sales
from tests.support import ROOT

GOLDEN = ROOT / "tests" / "golden" / "fingerprint"


def content(subject=Till, log=None, **options):
    return ReplayHarness(subject, **options).record(log or sales(4)).reader.content()


def resealed(data):
    return io.BytesIO(bytes(data[:-32]) + blake3(bytes(data[:-32])).digest())


def test_saving_and_the_wire_form_lose_nothing(tmp_path):
    fingerprint = ReplayHarness(Till, 2, values=True).record(sales(5))
    fingerprint.save(tmp_path / "a.lzfp")
    assert ReplayFingerprint.load(tmp_path / "a.lzfp") == fingerprint
    assert ReplayFingerprint.from_wire(json.loads(json.dumps(fingerprint.to_wire()))) == fingerprint


@pytest.mark.parametrize(
    "edit", [{"stride": 2}, {"log_digest": "0"}, {"content": "?"}, {"content": None}, {"x": 1}]
)
def test_an_edited_wire_form_is_refused(edit):
    with pytest.raises(ReplayFormatError, match="damaged"):
        ReplayFingerprint.from_wire(ReplayHarness(Till).record(sales(2)).to_wire() | edit)


def test_the_order_of_observed_cells_leaves_the_bytes_alone():
    class Backwards(Till):
        def observe(self):
            return dict(reversed(super().observe().items()))

    assert content(Backwards, values=True) == content(Till, values=True)


def test_values_and_payloads_stay_out_unless_asked_for():
    log = ReplayLog.from_records([("signup", "private@example.org")])
    subject = fold(None, lambda state, event: event.payload)
    assert b"private" not in content(subject, log)
    assert b"private" in content(subject, log, values=True)


def test_digests_are_keyed_by_the_log():
    constant = fold(0, lambda state, event: 42)
    one, other = (ReplayHarness(constant).record(ReplayLog.of(sale(0, cents))) for cents in (1, 2))
    assert one.final.as_dict()["state"] != other.final.as_dict()["state"]
    assert len(bytes.fromhex(one.final.as_dict()["state"])) >= 16


def test_only_changed_cells_are_stored():
    def wide(cells):
        return fold(0, lambda n, event: n + 1, lambda n: {"n": n} | {f"c{i}": i for i in range(cells)})

    def growth(subject):
        return len(content(subject, sales(60))) - len(content(subject, sales(30)))

    assert growth(wide(50)) == growth(wide(0))


def test_kept_values_of_a_growing_list_take_linear_space():
    small, large = (len(content(log=sales(count), values=True)) for count in (200, 400))
    assert large < 2.2 * small


@given(st.binary(max_size=200), st.binary(max_size=30), st.binary(max_size=30), st.binary(max_size=200))
def test_a_delta_restores_the_value(head, old, new, tail):
    for padding in (b"", bytes(100)):
        previous, value = padding + head + old + tail, padding + head + new + tail
        assert apply_delta(previous, make_delta(previous, value)) == value


def test_any_damaged_or_missing_byte_is_refused():
    data = content(values=True)
    for index in range(len(data)):
        for damaged in (data[:index], data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]):
            with pytest.raises(ReplayFormatError, match="damaged"):
                ReplayFingerprint(io.BytesIO(damaged))


@pytest.mark.parametrize(("old", "new"), [(b"\r\n\x00\x02", b"\r\n\x00\x03"), (b"tree-2", b"tree-9")])
def test_a_newer_file_is_refused_as_such(old, new):
    with pytest.raises(ReplayFormatError, match="newer lzreplay"):
        ReplayFingerprint(resealed(content().replace(old, new, 1)))


@settings(max_examples=400)
@given(st.data())
def test_a_forged_file_gives_a_typed_error_and_never_passes_a_bug(data):
    forged = bytearray(content(values=data.draw(st.booleans())))
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(10, len(forged) - 33))
        forged[start : start + data.draw(st.sampled_from([1, 1, 0, 4]))] = data.draw(st.binary(max_size=2))
    with contextlib.suppress(ReplayProofError):
        fingerprint = ReplayFingerprint(resealed(forged))
        assert fingerprint.checkpoints
        findings = ReplayHarness(overcharging(0)).check(sales(4), fingerprint)
        assert findings
        assert all(finding.kind != "raised" for finding in findings)


def golden_log():
    return ReplayLog([*map(sale, range(3, 140)), ReplayEvent(2**40, "refund \N{EURO SIGN}", {"cents": -5})])


GOLDEN_OPTIONS = pytest.mark.parametrize(
    ("ending", "options"), [(".lzfp", {"stride": 7}), ("-values.lzfp", {"values": True})]
)


@GOLDEN_OPTIONS
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_golden_files_verify(version, ending, options):
    fingerprint = ReplayFingerprint.load(GOLDEN / f"{version}{ending}")
    assert fingerprint.log_digest == golden_log().digest
    assert ReplayFingerprint.from_wire(fingerprint.to_wire()) == fingerprint
    assert ReplayHarness(Till, **options).verify(golden_log(), fingerprint)
    assert ReplayHarness(overcharging(9), **options).check(golden_log(), fingerprint)[0].seq == 9


@GOLDEN_OPTIONS
def test_the_newest_golden_files_are_reproduced(ending, options):
    assert content(log=golden_log(), **options) == (GOLDEN / f"v2{ending}").read_bytes()


def test_version_1_says_what_it_lacks_and_where_its_log_changed():
    fingerprint, harness = ReplayFingerprint.load(GOLDEN / "v1.lzfp"), ReplayHarness(Till, 7)
    harness.verify(golden_log(), fingerprint)
    assert any("guessed" in lack for lack in harness.report.notes["version_1_lacks"])
    rewritten = [sale(9, cents=1) if event.seq == 9 else event for event in golden_log()]
    with pytest.raises(ReplayProofError, match="at seq 9"):
        harness.verify(rewritten, fingerprint)
