"""Where the application takes snapshots, a new one must load back equal."""

import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import EventStore, Mapper, Transcoder
from lzreplay_adapters.aggregates import check_saves

from lzreplay import ReplayDivergenceError, ReplayHarness
from tests.aggregates.models import KEY, ZLIB, Meter


class Hall(Aggregate):
    def __init__(self):
        self.seats = {}

    @event("Booked")
    def book(self, seat):
        self.seats[seat] = True

    @event("Closed")
    def close(self):
        self.closed_seats = set(self.seats)

    @event("Mirrored")
    def mirror(self):
        self.shown = self.seats


def booked(seat):
    hall = Hall()
    hall.book(seat)
    return hall


def application(**settings):
    return type("Tickets", (Application,), settings)


def findings(subject, source):
    return ReplayHarness(subject).check(source, ReplayHarness(subject).record(source))


@pytest.mark.parametrize("env", [{}, KEY | ZLIB])
@pytest.mark.parametrize(
    ("settings", "is_found"),
    [
        ({"snapshotting_intervals": {Hall: 100}}, True),
        ({"is_snapshotting_enabled": True}, True),
        ({"snapshotting_intervals": {Meter: 100}}, False),
        ({}, False),
    ],
)
def test_a_key_that_comes_back_as_text_is_found_where_halls_are_snapshotted(settings, is_found, env):
    app = application(**settings)(env)
    app.save(booked(7), booked("A1"))
    found = [(f.kind, f.type, f.path, f.headline) for f in findings(app, app)]
    assert found == (
        [("snapshot", "Hall", "seats[7]", "seats would not survive a new snapshot")] if is_found else []
    )


def test_stored_snapshots_show_which_classes_are_snapshotted_by_hand():
    app, meter, sound = application(is_snapshotting_enabled=True)(), Meter("gas"), booked("A1")
    app.save(meter, sound, booked(7))
    app.take_snapshot(meter.id)
    assert findings(app, app) == ()
    app.take_snapshot(sound.id)
    assert [found.label for found in findings(app, app)] == ["seats"]


def test_state_that_cannot_be_stored_is_found():
    app, hall = application(snapshotting_intervals={Hall: 100})(), booked("A1")
    hall.close()
    app.save(hall)
    [found] = findings(app, app)
    assert (found.headline, found.seq) == ("a new snapshot cannot be stored", 3)
    assert found.actual.startswith("TranscodingNotRegisteredError")


def test_a_snapshot_class_that_trims_the_aggregate_itself_is_found(monkeypatch):
    def take(hall, original=Hall.Snapshot.take):
        hall.seats.clear()
        return original(hall)

    monkeypatch.setattr(Hall, "Snapshot", SimpleNamespace(take=take), raising=False)
    app = application(snapshotting_intervals={Hall: 100})()
    app.save(booked("A1"))
    assert [found.path for found in findings(app, app)] == ["seats['A1']"]


class Pickles(Transcoder):
    encode, decode = staticmethod(pickle.dumps), staticmethod(pickle.loads)


class PickledTickets(Application):
    snapshotting_intervals = {Hall: 2}  # noqa: RUF012

    def construct_snapshot_store(self):
        return EventStore(Mapper(Pickles()), self.factory.aggregate_recorder("snapshots"))


def test_snapshots_go_through_their_own_mapper(sqlite):
    with PickledTickets(sqlite.env) as app:
        app.save(booked(7))
    assert findings(PickledTickets, sqlite.source) == ()


def test_a_snapshot_that_parts_one_object_into_two_is_found_after_later_events():
    app, hall = application(snapshotting_intervals={Hall: 2})(), Hall()
    hall.mirror()
    hall.book("A1")
    app.save(hall)
    assert app.repository.get(hall.id).shown == {}
    [found] = findings(app, app)
    assert (found.headline, found.seq) == ("shown differs when loaded from the stored snapshot", 3)


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("seat", ["A1", 7])
def test_check_saves_loads_each_snapshot_that_is_taken(seat, by_hand):
    app, hall = application(snapshotting_intervals={Hall: 100 if by_hand else 2})(), booked(seat)
    failing = pytest.raises(ReplayDivergenceError, match="seats would not survive")
    with failing if seat == 7 else nullcontext(), check_saves(app):
        app.save(hall)
        if by_hand:
            app.take_snapshot(hall.id)
    assert Application.take_snapshot.__module__ == "eventsourcing.application"
