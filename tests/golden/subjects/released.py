"""The subjects behind the fingerprints here, which 0.1.0 recorded from `log.jsonl`."""

import asyncio

import attrs
import sqlalchemy as sa
from lzreplay_adapters.reactive import Graph, graph_subject
from reaktiv import Signal
from sqlalchemy import orm

from lzreplay import fold
from tests.cases.hidden_state import PAIRS, Slotted, Stock

# Those that 0.1.0 refused, or whose digest under it differs between processes or libraries' versions.
UNSTABLE = ("msgspec", "dtype", "rrule_cached", "rruleset", "version", "series_zone")


class Values:
    def __init__(self):
        self.side = 1

    def apply(self, event):
        self.side = event.seq

    def observe(self):
        return {case[0]: case[self.side]() for case in PAIRS if not case[0].startswith(UNSTABLE)}


class Caches(Stock):
    def apply(self, event):
        self.on_hand["mug"] += self.total
        self.lines.append(event.seq)
        self.notes.append(event.name)


def _go_stale(state, event):
    state.lines.append(state.total)
    return state


folded = fold(Slotted, _go_stale)


class Numbers:
    def apply(self, event):
        self.payload, self.text = event.payload, str(event.payload)


@attrs.frozen
class Placed:
    def apply(self, event):
        return self


@attrs.frozen
class Draft:
    edits: int = 0

    def apply(self, event):
        return Draft(1) if event.seq == 1 else Placed()


class Tasks:
    def __init__(self):
        self.seen = self.total = 0

    async def apply(self, event):
        self.seen += 1
        asyncio.create_task(self.add())  # noqa: RUF006

    async def add(self):
        await asyncio.sleep(20)
        self.total += 1


@graph_subject
def timers():
    typed, searched = Signal(0), Signal(0)

    def apply(event):
        typed.set(event.seq)
        asyncio.get_running_loop().call_later(20, searched.set, event.seq)

    return Graph({"typed": typed, "searched": searched}, apply)


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id = sa.Column(sa.Integer, primary_key=True)
    note = sa.Column(sa.Text)


class Rows:
    def apply(self, event):
        self.order = Order(id=event.seq)


NAMES = ["Values", "Caches", "folded", "Numbers", "Draft", "Tasks", "timers", "Rows"]
