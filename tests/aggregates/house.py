"""Immutable aggregates, in pydantic and msgspec."""

from contextlib import closing
from functools import singledispatch
from uuid import UUID

import msgspec
import pydantic
from eventsourcing.application import Application
from eventsourcing.persistence import Mapper, StoredEvent
from eventsourcing.utils import get_topic, resolve_topic

from tests.aggregates.models import FAULTS, id_of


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
