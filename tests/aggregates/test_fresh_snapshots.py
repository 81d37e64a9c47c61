"""Where the application takes snapshots, a new one must load back equal."""

import pickle
import threading
from collections import defaultdict
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, Snapshot, event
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
        ({"is_snapshotting_enabled": True}, False),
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
    assert "<class 'set'> is not serializable" in found.actual


def test_a_snapshot_class_that_trims_the_aggregate_itself_is_found(monkeypatch):
    def take(hall, original=Snapshot.take):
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
    with closing(PickledTickets(sqlite.env)) as app:
        app.save(booked(7))
    assert findings(PickledTickets, sqlite.source) == ()


def test_a_snapshot_that_parts_one_object_into_two_is_found_after_later_events():
    app, hall = application(snapshotting_intervals={Hall: 2})(), Hall()
    hall.mirror()
    hall.book("A1")
    app.save(hall)
    assert app.repository.get(hall.id).shown == {}
    found = [(one.headline, one.seq) for one in findings(app, app)]
    assert ("shown differs when loaded from the stored snapshot", 3) in found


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


def test_an_aggregate_that_nothing_shows_to_be_snapshotted_is_only_listed():
    app = application(is_snapshotting_enabled=True)()
    app.save(booked(7))
    harness = ReplayHarness(app)
    harness.verify(app, harness.record(app))
    [note] = harness.report.notes["faults_if_a_snapshot_is_ever_taken"]
    assert note.startswith("in Hall, seats would not survive")


class Tally(Aggregate):
    def __init__(self):
        self.by_day = {"monday": defaultdict(int)}


@pytest.mark.parametrize("interval", [1, 100])
def test_a_defaultdict_that_comes_back_as_a_dict_is_found(interval):
    app = application(snapshotting_intervals={Tally: interval})()
    app.save(Tally())
    snapshots = ["a new snapshot", "the stored snapshot"] if interval == 1 else ["a new snapshot"]
    assert sorted(found.headline for found in findings(app, app)) == [
        f"the defaultdict in by_day comes back from {snapshot} as another type" for snapshot in snapshots
    ]


class Cart(Aggregate):
    def __init__(self):
        self.lock = threading.Lock()

    class Snapshot(Snapshot):
        @classmethod
        def take(cls, cart):
            snapshot = super().take(cart)
            del snapshot.state["lock"]
            return snapshot


@pytest.mark.parametrize("interval", [1, 100])
def test_a_lock_that_does_not_come_back_is_found(interval, monkeypatch):
    app = application(snapshotting_intervals={Cart: interval})()
    app.save(Cart())
    snapshots = ["a new snapshot", "the stored snapshot"] if interval == 1 else ["a new snapshot"]
    assert sorted(found.headline for found in findings(app, app)) == [
        f"the lock in lock does not come back from {snapshot}" for snapshot in snapshots
    ]
    monkeypatch.setattr(Cart, "lock", threading.Lock(), raising=False)
    assert findings(app, app) == ()


class Game(Aggregate):
    def __init__(self):
        self.current = []
        self.rounds = [self.current]

    @event("Scored")
    def score(self, points):
        self.current.append(points)

    @event("Restarted")
    def restart(self, points):
        self.current = [points]
        self.rounds.append(self.current)


def played(move):
    game = Game()
    getattr(game, move)(1)
    return game


@pytest.mark.parametrize("interval", [2, 100])
def test_an_object_that_is_held_twice_is_found_if_an_event_changes_it(interval):
    app = application(snapshotting_intervals={Game: interval})()
    app.save(played("score"))
    assert [(f.kind, f.seq, f.path) for f in findings(app, app)] == [("snapshot", 2, "rounds[0][0]")]


def test_an_object_that_is_held_twice_and_never_changed_is_only_listed():
    app = application(snapshotting_intervals={Game: 2})()
    with check_saves(app):
        app.save(played("restart"))
    harness = ReplayHarness(app)
    harness.verify(app, harness.record(app))
    assert list(harness.report.notes["shared_objects_that_a_snapshot_would_split"]) == [
        "current and rounds of Game"
    ]


def test_a_snapshot_that_keeps_factories_and_shared_objects_passes():
    app = type("Games", (PickledTickets,), {"snapshotting_intervals": {Game: 2, Tally: 1}})()
    app.save(played("score"), Tally())
    harness = ReplayHarness(app)
    harness.verify(app, harness.record(app))
    assert not harness.report.notes


@pytest.mark.parametrize(("make", "what"), [(Tally, "defaultdict"), (lambda: played("score"), "held twice")])
def test_check_saves_finds_what_a_snapshot_loses_beside_values(make, what):
    app = application(snapshotting_intervals={Game: 2, Tally: 1})()
    with pytest.raises(ReplayDivergenceError, match=what), check_saves(app):
        app.save(make())
