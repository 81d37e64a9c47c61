"""An aggregate whose id is text. Importing this skips the test where the library has no such ids."""

from dataclasses import dataclass
from datetime import datetime

import pytest
from eventsourcing import domain
from eventsourcing.application import Application
from eventsourcing.domain import CanInitAggregate, CanMutateAggregate, event

if not hasattr(CanMutateAggregate, "originator_id_type"):
    pytest.skip("this eventsourcing has only UUIDs", allow_module_level=True)


@dataclass(frozen=True)
class TextEvent(CanMutateAggregate[str]):
    originator_id: str
    originator_version: int
    timestamp: datetime


class Ticket(domain.BaseAggregate[str]):
    @dataclass(frozen=True)
    class Event(TextEvent):
        pass

    @dataclass(frozen=True)
    class Opened(Event, CanInitAggregate[str]):
        originator_topic: str
        code: str

    @staticmethod
    def create_id(code):
        return code

    @event(Opened)
    def __init__(self, code):
        self.has_text_id = isinstance(self.id, str)
        assert self.has_text_id


class Tickets(Application[str]):
    env = {"ORIGINATOR_ID_TYPE": "text"}  # noqa: RUF012
