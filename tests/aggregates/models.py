"""Applications in each of the styles that `eventsourcing` supports. `FAULTS` switches planted bugs on."""

from contextlib import closing
from datetime import UTC, datetime
from functools import singledispatch
from uuid import NAMESPACE_URL, UUID, uuid5

import msgspec
import pydantic
from eventsourcing.application import Application, EventSourcedLog
from eventsourcing.domain import (
    Aggregate,
    DomainEvent,
    event,
)
from eventsourcing.persistence import Mapper, StoredEvent
from eventsourcing.utils import get_topic, resolve_topic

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


class ModelMapper(Mapper):
    """For pydantic models and msgspec structs, which carry their own id and version."""

    def to_stored_event(self, event):
        state = (
            event.model_dump_json().encode() if isinstance(event, Model) else msgspec.msgpack.encode(event)
        )
        state = self.cipher.encrypt(state) if self.cipher else state
        return StoredEvent(event.originator_id, event.originator_version, get_topic(type(event)), state)

    def to_domain_event(self, stored):
        cls, state = (
            resolve_topic(stored.topic),
            self.cipher.decrypt(stored.state) if self.cipher else stored.state,
        )
        return (
            cls.model_validate_json(state)
            if issubclass(cls, Model)
            else msgspec.msgpack.decode(state, type=cls)
        )


class Model(pydantic.BaseModel, frozen=True):
    pass


class Lamp(Model):
    id: UUID
    version: int
    levels: tuple[int, ...]


class Dimmed(Model):
    originator_id: UUID
    originator_version: int
    level: int


class LampSnapshot(Model):
    originator_id: UUID
    originator_version: int
    lamp: Lamp

    @classmethod
    def take(cls, lamp):
        return cls(originator_id=lamp.id, originator_version=lamp.version, lamp=lamp)


@singledispatch
def _next_lamp(event, lamp):
    return None


@_next_lamp.register
def _(event: Dimmed, lamp):
    level = event.level + ("lamp" in FAULTS and event.level == 20)
    levels = (*(lamp.levels if lamp else ()), level)
    return Lamp(id=event.originator_id, version=event.originator_version, levels=levels)


@_next_lamp.register
def _(event: LampSnapshot, lamp):
    return event.lamp


def project_lamp(lamp, events):
    for each in events:
        lamp = _next_lamp(each, lamp)
    return lamp


class Door(msgspec.Struct, frozen=True):
    id: UUID
    version: int
    turns: int


class Turned(msgspec.Struct, frozen=True):
    originator_id: UUID
    originator_version: int
    turns: int


def project_door(door, events):
    for each in events:
        turns = each.turns * (-1 if "door" in FAULTS and door else 1)
        door = Door(each.originator_id, each.originator_version, (door.turns if door else 0) + turns)
    return door


class House(Application):
    is_snapshotting_enabled = True
    snapshot_class = LampSnapshot

    def construct_mapper(self):
        return self.factory.mapper(self.construct_transcoder(), mapper_class=ModelMapper)


def write_house(env):
    with closing(House(env)) as house:
        for version in (1, 2, 3):
            house.save(Dimmed(originator_id=id_of("lamp"), originator_version=version, level=10 * version))
            house.save(Turned(id_of("door"), version, 1))
        house.take_snapshot(id_of("lamp"), projector_func=project_lamp)
