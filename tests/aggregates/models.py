"""Applications in each of the styles that `eventsourcing` supports. `FAULTS` switches planted bugs on."""

from datetime import UTC, datetime
from uuid import NAMESPACE_URL, uuid5

from eventsourcing.application import Application, EventSourcedLog
from eventsourcing.domain import (
    Aggregate,
    DomainEvent,
    event,
)

FAULTS = set()
KEY = {"CIPHER_KEY": "MDEyMzQ1Njc4OWFiY2RlZg=="}
OTHER_KEY = {"CIPHER_KEY": "ZmVkY2JhOTg3NjU0MzIxMA=="}
ZLIB = {"COMPRESSOR_TOPIC": "eventsourcing.compressor:ZlibCompressor"}
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)


def id_of(name):
    return uuid5(NAMESPACE_URL, name)


class Meter(Aggregate):
    class Event(Aggregate.Event):
        create_timestamp = staticmethod(lambda: NOON)

    class Created(Event, Aggregate.Created):
        name: str

    @staticmethod
    def create_id(name):
        return id_of(name)

    def __init__(self, name):
        self.name, self.total, self.readings = name, 0, []

    @event("Read")
    def read(self, units):
        self.total += units + ("total" in FAULTS and units == 3)
        self.readings.append(units)

    class Removed(Event):
        def mutate(self, aggregate):
            super().mutate(aggregate)


class Meters(Application):
    snapshotting_intervals = {Meter: 3}  # noqa: RUF012


def fill_meters(app, names=("gas", "water"), readings=4):
    for name in names:
        meter = Meter(name)
        for units in range(1, readings + 1):
            meter.read(units)
        app.save(meter)
    return app


def write_meters(env, *arguments, application=Meters, **options):
    fill_meters(application(env), *arguments, **options).close()


class OtherMeters(Meters):
    pass


class OddlyNamed(Meters):
    name = "it's 100% ?"


def write_neighbours(env):
    """Two applications in one database, with an id in common and their events interleaved."""
    apps = Meters(env), OtherMeters(env)
    fill_meters(apps[0], ["gas"])
    fill_meters(apps[1], ["gas", "oil", "coal"], readings=7)
    fill_meters(apps[0], ["water"])
    return apps


class Totals:
    """A projection of the whole log."""

    def __init__(self):
        self.names, self.totals = {}, {}

    def apply(self, event):
        if event.name == "Meter.Created":
            self.names[event.payload.originator_id] = event.payload.name
        else:
            name = self.names[event.payload.originator_id]
            units = event.payload.units * (2 if "totals" in FAULTS and name == "water" else 1)
            self.totals[name] = self.totals.get(name, 0) + units


class Visited(DomainEvent):
    name: str


class LoggedMeters(Meters):
    def __init__(self, env=None):
        super().__init__(env)
        self.visits = EventSourcedLog(self.events, id_of("visits"), Visited)
