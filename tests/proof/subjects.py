"""Subjects with one planted fault each, on the line marked with the class's name, and harmless ones."""

import asyncio
import contextlib
import functools
import itertools
import logging
import os
import random
import secrets
import socket
import sqlite3
import threading
import time
import uuid
from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from enum import StrEnum
from os import getenv
from pathlib import Path
from random import choice as pick
from time import perf_counter as stopwatch
from typing import ClassVar

from lzreplay import ReplayLog

logger = logging.getLogger(__name__)
CASES = Path(__file__).parents[1] / "cases"


def log():
    """A new one each time, since some subjects change it."""
    return ReplayLog.from_records(
        [
            ("open", {"n": 1, "tags": ["red", "green"], "at": 1_700_000_000}),
            ("add", {"n": 2, "tags": ["blue"], "at": 1_700_050_000}),
            ("close", {"n": 3, "tags": [], "at": 1_700_090_000}),
        ]
    )


def line_of(subject):
    lines = Path(__file__).read_text().splitlines()
    (number,) = [number for number, text in enumerate(lines, 1) if text.endswith(f"# {subject.__name__}")]
    return f"subjects.py:{number}"


class Sound:
    def __init__(self):
        self.total, self.value = 0, None

    def apply(self, event):
        self.total += event.payload["n"]
        if event.name == "add":
            self.add(event.payload)

    def add(self, payload):
        self.value = sorted({*payload["tags"], "a", "b"})


class Today(Sound):
    def add(self, payload):
        self.value = date.today()  # Today


class ClockAmongLogging(Sound):
    def add(self, payload):
        logger.warning("began at %s", time.time())
        now = datetime.now(UTC)  # ClockAmongLogging
        logger.warning("ended at %s", time.time())
        self.value = now.year


class Weekend(Sound):
    def add(self, payload):
        self.value = datetime.now(UTC).weekday() == 5  # Weekend


class Expired(Sound):
    def add(self, payload):
        self.value = time.time() > payload["at"]  # Expired


class Stopwatch(Sound):
    def add(self, payload):
        self.value = stopwatch()  # Stopwatch


class ClockAtImport(Sound):
    def add(self, payload, today=date.today()):  # noqa: B008  # ClockAtImport
        self.value = today


@functools.cache
def first_seen():
    return time.time() // 86_400  # CachedClock


class CachedClock(Sound):
    def add(self, payload):
        self.value = first_seen()


@dataclass
class Entry:
    id: uuid.UUID = field(default_factory=uuid.uuid4)


class DefaultFactory(Sound):
    def add(self, payload):
        self.value = Entry()  # DefaultFactory


class CoinFlip(Sound):
    def add(self, payload):
        self.value = pick("ht")  # CoinFlip


class RareSample(Sound):
    def add(self, payload):
        self.value = random.random() < 0.0001  # RareSample


class Token(Sound):
    def add(self, payload):
        self.value = secrets.token_hex(4)  # Token


class UnseededGenerator(Sound):
    def add(self, payload):
        generator = random.Random()  # UnseededGenerator
        self.value = generator.random()


class LocalTime(Sound):
    def add(self, payload):
        moment = datetime.fromtimestamp(payload["at"])  # LocalTime
        self.value = moment.hour


class Rate(Sound):
    def add(self, payload):
        getenv("LZ_TEST_UNUSED")
        rate = getenv("LZ_TEST_RATE", "5")  # Rate
        self.value = int(rate) * payload["n"]


class Mode(Sound):
    def add(self, payload):
        if os.environ.get("LZ_TEST_MODE") == "legacy":  # Mode
            self.value = 0


class RaisesOnOtherValues(Sound):
    def add(self, payload):
        level = os.environ.get("LZ_TEST_LEVEL", "INFO")  # RaisesOnOtherValues
        logger.log(logging.getLevelNamesMapping()[level], "added")


class SetOrder(Sound):
    def add(self, payload):
        self.value = []
        for tag in {*payload["tags"], "other"}:
            self.value.append(tag)  # SetOrder
        self.value.append("end")


class Node:
    def __init__(self, number):
        self.number = number


class ObjectOrder(Sound):
    def add(self, payload):
        nodes = {Node(number) for number in range(12)}
        self.value = [node.number for node in nodes]  # ObjectOrder


class Address(Sound):
    def add(self, payload):
        address = id(self)  # Address
        self.value = f"order-{address}"


SERIALS = itertools.count()


class Serial(Sound):
    def add(self, payload):
        self.value = next(SERIALS)  # Serial


class MutableDefault(Sound):
    def add(self, payload, seen=[]):  # noqa: B006
        seen.append(payload["n"])
        self.value = len(seen)  # MutableDefault


class ClassList(Sound):
    history = []  # noqa: RUF012

    def add(self, payload):
        self.history.append(payload["n"])  # ClassList


class ClassSet(Sound):
    tags = set()  # noqa: RUF012

    def add(self, payload):
        self.tags.update(payload["tags"])  # ClassSet


class CountsLooks(Sound):
    def observe(self):
        self.total += 1  # CountsLooks
        return {"value": self.total}


class ProcessId(Sound):
    def add(self, payload):
        self.value = os.getpid()  # ProcessId


class Async(Sound):
    async def apply(self, event):
        await asyncio.sleep(0.001)
        if event.name == "add":
            self.value = time.time()  # Async


class InThread(Sound):
    def add(self, payload):
        thread = threading.Thread(target=self.draw)
        thread.start()
        thread.join()

    def draw(self):
        self.value = random.random()  # InThread


class KeepsPayload(Sound):
    def apply(self, event):
        if event.name == "open":
            self.value = event.payload["tags"]
        else:
            self.value.append(event.name)


SQUARES = {}
HANDLED = []


@functools.lru_cache
def cube(number):
    return number**3


class Harmless(Sound):
    """Logs, times itself, caches, counts, seeds its own randomness, and waits."""

    doubles = {}  # noqa: RUF012
    halves = {}  # noqa: RUF012
    recent_cache: ClassVar = OrderedDict()
    names: ClassVar[list] = []
    metrics: ClassVar[Counter] = Counter()
    amounts = []  # noqa: RUF012
    built = 0
    timer = time.monotonic

    def __init__(self):
        super().__init__()
        Harmless.built += 1
        self.clock = time.monotonic
        random.seed(4)

    def add(self, payload):
        number, began = payload["n"], self.timer()
        if number not in self.doubles:
            self.doubles[number] = number * 2
        if number not in SQUARES:
            SQUARES[number] = number**2
        self.recent_cache[number] = number
        half = self.halves.setdefault(number, number / 2)
        HANDLED.append(number)
        self.names.append("add")
        self.metrics["add"] += 1
        Harmless.amounts.append(number)
        self.files = sorted(os.listdir(CASES)), socket.gethostname() != ""
        deadline = time.time() + 0.02
        while time.time() < deadline:
            time.sleep(0.01)
        self.value = self.doubles[number], SQUARES[number], cube(number), half, random.random()
        if os.environ.get("LZ_TEST_VERBOSE"):
            logger.warning("%s: %.1f events a second", uuid.uuid4(), 1 / (self.timer() - began))


class FromACopy(Sound):
    def add(self, payload):
        settings = dict(os.environ)  # FromACopy
        self.value = settings.get("LZ_TEST_RATE", "5")


class LoopTime(Sound):
    async def apply(self, event):
        await asyncio.sleep(0.001)
        if event.name == "add":
            self.value = asyncio.get_running_loop().time()  # LoopTime


class AfterManyFiles(Sound):
    def add(self, payload):
        for number in range(100):
            with contextlib.suppress(OSError):
                Path(f"no-such-file-{number}").read_text()
        self.value = datetime.now()  # AfterManyFiles


class InsideNumpy(Sound):
    def add(self, payload):
        import numpy.random

        draw = numpy.random.rand()  # InsideNumpy
        self.value = draw


REMEMBERED = {}


class RememberedDay(Sound):
    def add(self, payload):
        if "day" not in REMEMBERED:
            REMEMBERED["day"] = date.today()  # RememberedDay
        self.value = REMEMBERED["day"]


class December(Sound):
    def add(self, payload):
        self.value = datetime.now(UTC).month == 12  # December


class LocalHour(Sound):
    """Only one variation's clock, in that variation's zone, takes the branch."""

    def add(self, payload):
        now = datetime.now()  # LocalHour
        self.value = (now.year, now.hour, now.minute) == (1999, 12, 29)


class InSqlite(Sound):
    def add(self, payload):
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.execute("CREATE TABLE rows (day, added DEFAULT CURRENT_DATE)")
            database.execute("INSERT INTO rows (day) VALUES (date('2020-02-28', '+1 day'))")  # InSqlite
            day, self.value = database.execute("SELECT * FROM rows").fetchone()
        assert day == "2020-02-29"


class FolderOrder(Sound):
    def add(self, payload):
        names = os.listdir(CASES)  # FolderOrder
        self.value = names[0]


class GlobOrder(Sound):
    def add(self, payload):
        self.value = [path.name for path in CASES.glob("*")]  # GlobOrder


class HostName(Sound):
    def add(self, payload):
        self.value = socket.gethostname()  # HostName


RATES = {"de": 19}


class Tier(StrEnum):
    GOLD = "gold"


class KeyOfATable(Sound):
    def add(self, payload):
        self.value = RATES.get(getenv("LZ_TEST_COUNTRY"))  # KeyOfATable


def setting(name):
    return getenv(name)  # ThroughAHelper


class ThroughAHelper(Sound):
    def add(self, payload):
        self.value = setting("LZ_TEST_TIER") == Tier.GOLD


class ComparedWithPayload(Sound):
    def add(self, payload):
        self.value = getenv("LZ_TEST_BLOCKED") in payload["tags"]  # ComparedWithPayload
