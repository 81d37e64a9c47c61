import pytest

from lzreplay import ReplayHarness, ReplaySubjectError, fold
from tests.subjects import Project, Till, sales


class Unmoved:
    def __init__(self):
        self.currency, self.elsewhere = "EUR", []

    def apply(self, event):
        self.elsewhere.append(event.payload["cents"])


@pytest.mark.parametrize("check", ["record", "prove"])
def test_a_source_in_which_no_event_changes_an_observed_value_is_an_error(check):
    with pytest.raises(ReplaySubjectError, match=r"no event changed any observed value.* or is ignored"):
        getattr(ReplayHarness(Unmoved, ignore="elsewhere"), check)(sales(3))


def test_state_that_is_kept_on_the_class_is_named():
    class Split:
        totals, count, rates = {"sale": 0}, 0, {"sale": 2}

        def apply(self, event):
            self.last = event.seq
            self.totals[event.name] += event.payload["cents"] * self.rates[event.name]
            Split.count += 1

    harness = ReplayHarness(Split)
    harness.verify(sales(3), harness.record(sales(3)))
    assert harness.report.notes == {"changed_on_the_class_and_not_observed": {"Split.totals", "Split.count"}}


def test_one_stream_that_changes_is_enough(tmp_path):
    project = Project(tmp_path)
    project.rows[-1]["name"] = "closed"
    project.save()
    closing = fold(False, lambda closed, event: event.name == "closed")
    assert len(ReplayHarness(closing, stream_field="till").record(tmp_path / "log.jsonl").stream_ids) == 3


def test_code_that_stops_changing_its_state_diverges():
    fingerprint = ReplayHarness(fold(0, lambda n, event: n + 1)).record(sales(3))
    assert ReplayHarness(fold(0, lambda n, event: n)).check(sales(3), fingerprint)[0].seq == 0


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(("stream", "seq"), [("till-1", 5), ("new", 1)])
def test_an_appended_event_that_raises_is_found(tmp_path, stream, seq, jobs):
    project, log = Project(tmp_path), tmp_path / "log.jsonl"
    harness = ReplayHarness(Till, stream_field="till", jobs=jobs)
    fingerprint = harness.record(log)
    project.rows.append(project.row(stream, seq) | {"payload": {"pence": 1}})
    project.save()
    (finding,) = harness.check(log, fingerprint, allow_appended=True)
    assert (finding.stream, finding.seq, finding.kind) == (stream, seq, "raised")
    assert (harness.report.events, harness.report.unchecked_events) == (12, 1)


def test_an_exception_on_a_recorded_event_of_a_grown_log_is_reported_once():
    fingerprint = ReplayHarness(fold(0, lambda n, event: n + 1)).record(sales(3))
    raising = ReplayHarness(fold(0, lambda n, event: n + 1 if event.seq < 2 else n / 0))
    assert [finding.seq for finding in raising.check(sales(5), fingerprint, allow_appended=True)] == [2]
