"""Immutable aggregates, text ids, event-sourced logs and projections."""

from contextlib import closing

import pytest
from eventsourcing import utils
from eventsourcing.application import Application, EventSourcedLog
from eventsourcing.domain import aggregate, event

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayUsageError
from tests.aggregates import house, models
from tests.aggregates.house import House
from tests.aggregates.models import LoggedMeters, Meters, Totals, Visited, id_of, write_meters
from tests.aggregates.stores import LIBRARY, run_sql

PROJECTORS = [house.project_door, house.project_lamp]


def places(findings):
    return {(finding.stream, finding.seq, finding.kind, finding.path) for finding in findings}


def test_pydantic_and_msgspec_aggregates_each_find_their_projector(store, faults):
    house.write_house(store.env)
    harness = ReplayHarness(House, projector=PROJECTORS, values=True)
    fingerprint = harness.verify(store.source, harness.record(store.source))
    faults.update({"lamp", "door"})
    assert places(harness.check(store.source, fingerprint)) == {
        (str(id_of("lamp")), 2, "value", "levels[1]"),
        (str(id_of("lamp")), 3, "snapshot", "levels[1]"),
        (str(id_of("door")), 2, "value", "turns"),
    }


@pytest.mark.parametrize("name", ["Dimmed", "Turned"])
def test_a_new_optional_field_is_harmless_and_a_change_to_its_default_is_not(sqlite, name, monkeypatch):
    def set_default(default):
        fields = {"__annotations__": {"by": str}, "by": default, "__module__": house.__name__}
        changed = type(original)(name, (original,), fields)
        monkeypatch.setitem(utils._topic_cache, utils.get_topic(original), changed)

    house.write_house(sqlite.env)
    harness, original = ReplayHarness(House, projector=PROJECTORS), getattr(house, name)
    without = harness.record(sqlite.source)
    set_default("hand")
    harness.verify(sqlite.source, without)
    fingerprint = harness.record(sqlite.source)
    set_default("timer")
    assert [f.label for f in harness.check(sqlite.source, fingerprint)] == [f"event.{name}.by"]


def test_the_applications_snapshotting_projectors_need_no_option(sqlite):
    class Snapshotting(House):
        snapshotting_projectors = {house.Door: house.project_door, house.Lamp: house.project_lamp}  # noqa: RUF012

    house.write_house(sqlite.env)
    ReplayHarness(Snapshotting).verify(
        sqlite.source, ReplayHarness(House, projector=PROJECTORS).record(sqlite.source)
    )


@pytest.mark.parametrize("given", [[], [house.project_lamp]])
def test_an_aggregate_without_a_projector_is_an_error(sqlite, given):
    house.write_house(sqlite.env)
    with pytest.raises(ReplayUsageError, match=r"nothing rebuilds an aggregate from \w+. .*--projector"):
        ReplayHarness(House, projector=given).record(sqlite.source)


def test_a_projector_that_raises_on_a_first_event_is_not_passed_over(sqlite):
    def broken(aggregate, events):
        raise ZeroDivisionError

    write_meters(sqlite.env)
    with pytest.raises(ReplayDivergenceError, match="ZeroDivisionError"):
        ReplayHarness(Meters, projector=broken).record(sqlite.source)


def test_a_projector_may_raise_on_the_aggregates_that_are_not_its_own():
    def project_visits(count, events):
        assert all(isinstance(event, Visited) for event in events)
        return {"visits": 1}

    app = models.fill_meters(Meters())
    log_a_visit(app, "visits")
    harness = ReplayHarness(app, projector=project_visits)
    harness.record(app)
    assert (harness.report.streams, harness.report.notes) == (3, {})


def test_being_discarded_is_a_state_at_any_stride(monkeypatch):
    app, meter = Meters(), models.Meter("gas")
    meter.trigger_event(meter.Removed)
    app.save(meter)
    fingerprint = ReplayHarness(app, 10).record(app)
    monkeypatch.delattr(meter.Removed, "mutate")
    assert ("value", "__class__") in {
        (f.kind, f.label) for f in ReplayHarness(app, 10).check(app, fingerprint)
    }


@aggregate
class Tally:
    def __init__(self):
        self.count = 0

    @event
    def add(self):
        self.count += 1 + ("count" in models.FAULTS)


def test_a_class_that_the_decorator_makes_an_aggregate_is_observed(faults):
    app, tally = Application(), Tally()
    tally.add()
    app.save(tally)
    fingerprint = ReplayHarness(app).record(app)
    faults.add("count")
    assert [(found.seq, found.label) for found in ReplayHarness(app).check(app, fingerprint)] == [
        (2, "count")
    ]


def test_text_ids_stay_text(store):
    from tests.aggregates.tickets import Ticket, Tickets

    if LIBRARY < (9, 5) and "POSTGRES_DBNAME" in store.env:
        pytest.skip("before 9.5, PostgreSQL holds only UUIDs")
    ids = ["T-1", "../it's 100% ?", "é", id_of("hex").hex, str(id_of("dashed"))]
    with closing(Tickets(store.env)) as app:
        app.save(*map(Ticket, ids))
    fingerprint = ReplayHarness(Tickets).record(store.source)
    assert set(fingerprint.stream_ids) == {*ids[:3], str(id_of("hex")), ids[4]}
    assert list(ReplayHarness(Tickets, streams=ids[1]).record(store.source).stream_ids) == [ids[1]]


def log_a_visit(app, name):
    app.save(EventSourcedLog(app.events, id_of(name), Visited).trigger_event(name="inspector"))


@pytest.mark.parametrize(("application", "log"), [(LoggedMeters, "visits"), (Meters, "made on the fly")])
def test_an_event_sourced_log_is_checked_by_its_decoded_events(application, log, monkeypatch):
    app = models.fill_meters(application())
    log_a_visit(app, log)
    harness = ReplayHarness(app)
    fingerprint = harness.record(app)
    assert (harness.report.streams, harness.report.notes) == (3, {"event_logs": {"Visited"}})
    monkeypatch.setattr(Visited, "class_version", 2, raising=False)
    monkeypatch.setattr(Visited, "upcast_v1_v2", lambda state: state.update(name="?"), raising=False)
    assert [finding.label for finding in harness.check(app, fingerprint)] == ["name"]


def test_a_store_in_which_nothing_rebuilds_needs_to_be_declared_a_log():
    app = Meters()
    log_a_visit(app, "made on the fly")
    with pytest.raises(ReplayUsageError, match="--event-log Visited"):
        ReplayHarness(app).record(app)
    ReplayHarness(app).verify(app, ReplayHarness(app, event_log="Visited").record(app))


def test_a_projection_follows_the_whole_log_by_position(store, faults, monkeypatch):
    monkeypatch.setattr("lzreplay_adapters.aggregates.stores.PAGE_ROWS", 5)
    write_meters(store.env)
    harness = ReplayHarness(Totals, application=Meters)
    fingerprint = harness.record(store.source)
    assert [checkpoint.seq for checkpoint in fingerprint.checkpoints] == [-1, *range(1, 11)]
    faults.add("totals")
    [finding] = harness.check(store.source, fingerprint)
    assert (finding.seq, finding.event, finding.label) == (7, "Meter.Read", "totals")


def test_an_event_class_that_is_gone_is_raised_at_its_event_in_a_projection(sqlite):
    write_meters(sqlite.env)
    run_sql(sqlite.source, "UPDATE stored_events SET topic = topic || 'Out' WHERE rowid = 4")
    with pytest.raises(ReplayDivergenceError, match="TopicError") as raised:
        ReplayHarness(Totals, application=Meters).record(sqlite.source)
    assert (raised.value.first.kind, raised.value.first.seq) == ("raised", 4)


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (Meters, {"application": Meters}, "is an application itself"),
        (Totals, {"application": Meters, "projector": house.project_lamp}, "only where the subject"),
        (Totals, {"application": Totals}, "Totals is not an eventsourcing Application"),
        (Meters, {"projector": 7}, "a projector is a function"),
        (Meters, {"projector": lambda event: None}, "a projector is a function"),
    ],
)
def test_options_that_do_not_fit_are_refused(sqlite, subject, options, message):
    write_meters(sqlite.env)
    with pytest.raises(ReplayUsageError, match=message):
        ReplayHarness(subject, **options).record(sqlite.source)
