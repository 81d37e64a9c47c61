import asyncio
from dataclasses import dataclass

import pytest

from lzreplay import (
    ReplayDivergenceError,
    ReplayEncodingError,
    ReplayEvent,
    ReplayHarness,
    ReplayLog,
    ReplayLogMismatchError,
    ReplaySourceError,
    ReplayStrideMismatchError,
    ReplaySubjectError,
    ReplayUsageError,
)
from tests.subjects import Till, overcharging, sale, sales


def observing(cells):
    class Observing(Till):
        def observe(self):
            return cells(self)

    return Observing


def found(subject, recorded_by=Till, *, log=None, values=False, stride=1, **options):
    log = log or sales(6)
    fingerprint = ReplayHarness(recorded_by, stride, values=values).record(log)
    return ReplayHarness(subject, stride, **options).check(log, fingerprint)


def brief(findings):
    return [(finding.seq, finding.label, finding.kind) for finding in findings]


def test_unchanged_code_verifies():
    log = sales([2, 5, 9])
    fingerprint = ReplayHarness(Till).record(log)
    assert ReplayHarness(Till).verify(log, fingerprint) == fingerprint
    assert fingerprint.log_digest == log.digest
    assert [checkpoint.seq for checkpoint in fingerprint.checkpoints] == [-1, 2, 5, 9]
    assert set(fingerprint.final.as_dict()) == {"total", "sales"}


@pytest.mark.parametrize(("stride", "seqs"), [(2, [-1, 1, 3, 4]), (5, [-1, 4]), (99, [-1, 4])])
def test_the_first_and_last_states_are_always_checkpointed(stride, seqs):
    assert [point.seq for point in ReplayHarness(Till, stride).record(sales(5)).checkpoints] == seqs


def test_a_divergence_names_its_first_checkpoint():
    fingerprint = ReplayHarness(Till).record(sales(6))
    with pytest.raises(ReplayDivergenceError, match="total differs after sale") as raised:
        ReplayHarness(overcharging(2)).verify(sales(6), fingerprint)
    first = raised.value.first
    assert (first.seq, first.event, first.label, first.kind) == (2, "sale", "total", "value")
    assert (first.expected, first.actual, first.window) == (None, "304", None)


def test_a_coarse_stride_gives_the_window_of_events():
    (finding,) = found(overcharging(50), log=sales(range(0, 100, 10)), stride=4)
    assert (finding.seq, finding.window) == (70, (40, 70))


def test_the_value_is_shown_as_it_was_at_the_checkpoint():
    reversed_names = observing(lambda till: {"cents": [sale["cents"] for sale in till.sales][::-1]})
    names = observing(lambda till: {"cents": [sale["cents"] for sale in till.sales]})
    assert found(reversed_names, names)[0].actual == "[101, 100]"


def test_kept_values_give_the_path_and_both_sides():
    class Misfiling(Till):
        def apply(self, event):
            super().apply(event)
            if event.seq == 40:
                self.sales[3]["cents"] = 7

    (finding,) = found(Misfiling, log=sales(50), values=True)
    assert (finding.seq, finding.path, finding.expected, finding.actual) == (
        40,
        "sales[3]['cents']",
        "103",
        "7",
    )


def test_one_change_does_not_hide_another():
    class Both(overcharging(4)):
        def observe(self):
            return {"total": self.total, "refunds": []} | (
                {"sales": self.sales} if len(self.sales) < 3 else {}
            )

    assert brief(found(Both)) == [
        (-1, "refunds", "unexpected"),
        (2, "sales", "missing"),
        (4, "total", "value"),
    ]


def test_a_cell_that_fails_to_change_diverges():
    assert brief(found(observing(lambda till: {"total": min(till.total, 201), "sales": till.sales}))) == [
        (2, "total", "value")
    ]


def test_a_difference_that_heals_is_still_found():
    healing = observing(lambda till: {"total": till.total + (len(till.sales) == 2), "sales": till.sales})
    assert brief(found(healing)) == [(1, "total", "value")]


@pytest.mark.parametrize("error", [KeyError("cents"), SystemExit(0), asyncio.CancelledError()])
def test_a_raise_has_a_seq_and_hides_no_earlier_divergence(error):
    class Raising(overcharging(1)):
        def apply(self, event):
            if event.seq == 3:
                raise error
            super().apply(event)

    findings = found(Raising)
    assert brief(findings) == [(1, "total", "value"), (3, None, "raised")]
    assert findings[1].actual.startswith(type(error).__name__)
    assert "test_harness.py:" in findings[1].location
    with pytest.raises(ReplayDivergenceError, match="raised on sale"):
        ReplayHarness(Raising).record(sales(6))


@pytest.mark.parametrize("method", ["verify", "check"])
def test_the_log_then_the_stride_is_checked_before_the_subject_runs(method):
    built = []
    fingerprint = ReplayHarness(Till).record(sales(3))
    run = getattr(ReplayHarness(lambda: built.append(1), stride=2), method)
    with pytest.raises(ReplayLogMismatchError):
        run(sales(4), fingerprint)
    with pytest.raises(ReplayStrideMismatchError):
        run(sales(3), fingerprint)
    assert not built


def test_a_value_with_no_encoding_is_refused_with_its_place():
    subject = observing(lambda till: {"jobs": {"next": [iter(())]} if till.total > 150 else {}})
    with pytest.raises(ReplayEncodingError) as raised:
        ReplayHarness(subject).record(sales(3))
    error = raised.value
    assert (error.label, error.path, error.type_name, error.seq) == (
        "jobs",
        "['next'][0]",
        "tuple_iterator",
        1,
    )
    assert error.fix in str(error)


def test_a_payload_with_no_encoding_names_its_event():
    with pytest.raises(ReplayEncodingError, match=r"payload\[0\].* at seq 7"):
        ReplayLog.of(sale(1), ReplayEvent(7, "odd", [object()]))


def test_a_check_that_examined_nothing_never_passes():
    with pytest.raises(ReplaySubjectError, match="nothing was observed"):
        ReplayHarness(observing(lambda till: {})).record(sales(2))
    with pytest.raises(ReplaySubjectError, match="every label is ignored"):
        found(overcharging(0), ignore="*")
    with pytest.raises(ReplaySourceError, match="no events"):
        ReplayHarness(Till).record(ReplayLog([]))


def test_an_empty_checkpoint_is_fine():
    late = observing(lambda till: {"total": till.total} if till.sales else {})
    assert found(late, late) == ()


def test_ignore_takes_globs_and_is_reported():
    fingerprint = ReplayHarness(Till).record(sales(3))
    harness = ReplayHarness(overcharging(0), ignore=["tot*"])
    harness.verify(sales(3), fingerprint)
    assert harness.report.notes["ignored"] == {"total"}


def test_a_label_ignored_when_recording_stays_ignored_and_needs_no_encoding():
    subject = observing(lambda till: {"total": till.total, "lock": object()})
    fingerprint = ReplayHarness(subject, ignore="lock").record(sales(3))
    assert ReplayHarness(subject).check(sales(3), fingerprint) == ()


def test_a_renamed_label_is_still_compared():
    renamed = observing(lambda till: {"sum": till.total, "sales": till.sales})
    wrong = observing(lambda till: {"sum": till.total * 2, "sales": till.sales})
    assert found(renamed, rename={"total": "sum"}) == ()
    assert brief(found(wrong, rename="total=sum")) == [(0, "sum", "value")]


def test_a_rename_leaves_alone_streams_that_kept_the_old_label():
    assert found(Till, rename={"total": "sum"}) == ()


def test_a_rename_cannot_hide_a_cell():
    both = observing(lambda till: {"sum": till.total, "total": 0, "sales": till.sales})
    assert brief(found(both, rename={"total": "sum"})) == [(-1, "total", "unexpected")]
    swapped = observing(lambda till: {"sales": till.total, "total": till.sales})
    assert found(swapped, rename={"total": "sales", "sales": "total"}) == ()
    with pytest.raises(ReplayUsageError, match="same name"):
        ReplayHarness(Till, rename=["a=c", "b=c"])


@dataclass
class Money:
    cents: int


@dataclass
class Amount:
    cents: int


def test_a_renamed_class_passes_before_and_after_recording_again():
    old, new = (observing(lambda till, cls=cls: {"total": cls(till.total)}) for cls in (Money, Amount))
    assert brief(found(new, old)) == [(-1, "total", "value")]
    assert found(new, old, rename={"Money": "Amount"}) == ()
    harness = ReplayHarness(new, rename={"Money": "Amount"})
    again = harness.record(sales(3))
    assert harness.check(sales(3), again) == ReplayHarness(new).check(sales(3), again) == ()


@pytest.mark.parametrize("stride", [0, -1, 1.5, True, "2"])
def test_a_stride_is_a_positive_whole_number(stride):
    with pytest.raises(ReplayUsageError, match="stride"):
        ReplayHarness(Till, stride)


def test_an_unknown_option_is_refused():
    with pytest.raises(ReplayUsageError, match="--strides does not apply"):
        ReplayHarness(Till, strides=2).record(sales(1))


def test_the_async_forms_give_the_same_answers():
    async def main():
        fingerprint = await ReplayHarness(Till).arecord(sales(3))
        await ReplayHarness(Till).averify(sales(3), fingerprint)
        return await ReplayHarness(overcharging(1)).acheck(sales(3), fingerprint)

    assert brief(asyncio.run(main())) == [(1, "total", "value")]
