import asyncio
import dataclasses
import functools
import importlib
import logging
import os
import queue
import random
import secrets
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, date, datetime
from os import urandom
from random import uniform
from time import monotonic, sleep

import backoff
import cachetools
import pytest
import tenacity

from lzreplay.sim import ReplayCapsule, ReplayIdentity, run_sim_case, search_seeds
from lzreplay.sim._scheduling.timers import UPTIME_S

MADE_AT_IMPORT = random.Random()


@dataclasses.dataclass
class Stamped:
    at: datetime = dataclasses.field(default_factory=datetime.now)
    luck: float = dataclasses.field(default_factory=random.random)


def recorded(read, seed=0):
    report = run_sim_case(lambda world: world.record("value", read()), seed=seed)
    assert report.failure is None
    return report.trace[-1].payload


def sqlite_now():
    with closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute("SELECT CAST(strftime('%s', 'now') AS INTEGER)").fetchone()[0]


@pytest.mark.parametrize(
    "seconds",
    [
        time.time,
        monotonic,
        time.perf_counter,
        lambda timer=time.monotonic: timer(),
        lambda: time.monotonic_ns() / 1e9,
        lambda: time.time_ns() / 1e9,
        functools.partial(time.clock_gettime, time.CLOCK_MONOTONIC),
        functools.partial(time.clock_gettime, time.CLOCK_REALTIME),
        lambda: datetime.now(UTC).timestamp(),
        lambda: Stamped().at.timestamp(),
        lambda: uuid.uuid1(node=1).time / 1e7,
        sqlite_now,
    ],
)
def test_every_clock_follows_virtual_time(seconds):
    async def scenario(world):
        started = seconds()
        await asyncio.sleep(3600)
        sleep(3600)
        assert 7199.999 <= seconds() - started <= 7200.01
        world.record("started", started)

    assert run_sim_case(scenario).failure is None


def test_the_wall_clock_is_the_worlds():
    assert recorded(lambda: datetime.now(UTC)) == datetime(2000, 1, 1, tzinfo=UTC)
    assert recorded(lambda: time.gmtime().tm_year) == 2000
    assert abs((recorded(date.today) - date(2000, 1, 1)).days) <= 1


@pytest.mark.parametrize(
    "draw",
    [
        random.random,
        functools.partial(uniform, 0, 1),
        lambda: random.sample(range(100), 9),
        lambda: random.gauss(0, 1),
        lambda: Stamped().luck,
        lambda: random.Random().random(),
        lambda: MADE_AT_IMPORT.randrange(10**9),
        lambda: MADE_AT_IMPORT.gauss(0, 1),
        lambda: random.SystemRandom().random(),
        lambda: (random.seed(), random.random())[1],
        lambda: urandom(8),
        lambda: os.urandom(100_000)[-8:],
        secrets.token_hex,
        lambda: secrets.randbelow(10**9),
        uuid.uuid4,
    ],
)
def test_chance_comes_from_the_tape(draw):
    assert recorded(draw, seed=1) == recorded(draw, seed=1) != recorded(draw, seed=2)


def test_a_seed_that_the_code_gives_is_honoured():
    def seeded():
        random.seed(7)
        return [random.random(), random.Random(7).random()]

    def rewound():
        state, first = random.getstate(), random.random()
        random.setstate(state)
        return first == random.random()

    assert recorded(seeded) == [random.Random(7).random()] * 2
    assert recorded(rewound)


def test_bulk_draws_fit_in_a_capsule():
    report = run_sim_case(
        lambda world: world.record("sum", [sum(random.random() for _ in range(12_000)), len(urandom(2**25))])
    )
    assert report.failure is None and len(report.tape) < 10_010
    assert len(ReplayCapsule.encode(report, ReplayIdentity("build", "sut"))) < 2**22


def test_two_reads_differ_and_spinning_on_the_clock_ends():
    def scenario(world):
        assert time.perf_counter() < time.perf_counter() and time.time() < time.time()
        deadline = monotonic() + 0.05
        while monotonic() < deadline:
            pass

    assert run_sim_case(scenario).failure is None


def test_reading_the_clock_often_takes_about_as_long_as_it_would():
    assert 0.03 < recorded(lambda: [monotonic() for _ in range(40_000)][-1]) - UPTIME_S < 0.05


def test_the_level_of_logging_does_not_change_a_run(caplog):
    def read():
        logging.getLogger("scenario").info("reading")
        return time.time_ns()

    quiet = recorded(read)
    with caplog.at_level(logging.INFO):
        assert recorded(read) == quiet and caplog.messages


def test_a_library_that_draws_as_it_is_imported_in_the_first_run_replays(tmp_path, monkeypatch):
    (tmp_path / "drawing_library.py").write_text(
        "import random, time, uuid\nfrom asyncio import Task\nID = uuid.uuid4(), random.random(), time.time()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert recorded(lambda: (importlib.import_module("drawing_library"), time.time_ns())[1])
    assert sys.modules.pop("drawing_library").Task is asyncio.Task


def test_real_waits_and_real_files_keep_the_real_clock_and_chance():
    names = set()

    def scenario(world):
        subprocess.run([sys.executable, "-S", "-c", "pass"], timeout=60)
        with pytest.raises(queue.Empty):
            queue.Queue().get(timeout=0.01)
        names.add(tempfile.mktemp())
        assert world.clock.monotonic() == 0

    assert run_sim_case(scenario).failure is None and len(names) == 2


def test_another_thread_keeps_the_real_clock_and_chance():
    seen = []

    def scenario(world):
        thread = threading.Thread(target=lambda: seen.append((time.time(), uuid.uuid4())))
        thread.start()
        thread.join()

    started = time.time()
    assert run_sim_case(scenario).tape == ()
    assert seen[0][0] >= started and seen[0][1] != seen[1][1]


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_nothing_stays_patched(error):
    def snapshot():
        owners = [
            time,
            os,
            random,
            random.Random,
            asyncio,
            asyncio.tasks,
            importlib._bootstrap,
            sys.modules[__name__],
        ]
        functions = [time.monotonic, time.sleep, os.urandom, random.random, random.uniform]
        states = random.getstate(), MADE_AT_IMPORT.getstate()
        return (
            [{name: id(value) for name, value in vars(owner).items()} for owner in owners],
            list(map(hash, functions)),
            states,
        )

    def scenario(world):
        random.seed(MADE_AT_IMPORT.random())
        if error:
            raise error

    before, started = snapshot(), time.time()
    with suppress(KeyboardInterrupt):
        search_seeds(scenario, 2)
    assert snapshot() == before and time.time() >= started


def test_sleeping_in_the_executor_takes_virtual_time_and_lets_tasks_run():
    async def scenario(world):
        await asyncio.gather(
            *(asyncio.to_thread(sleep, 600) for _ in range(2)), asyncio.to_thread(uuid.uuid4)
        )
        world.record("id", await asyncio.get_running_loop().run_in_executor(None, uuid.uuid4))
        assert 600 <= monotonic() - UPTIME_S < 601

    assert run_sim_case(scenario).failure is None


def test_searches_may_overlap_on_threads_and_a_run_may_hold_another():
    async def inner(world):
        await asyncio.sleep(random.random())
        world.record("id", [uuid.uuid4(), time.time()])

    def outer(world):
        assert run_sim_case(inner, seed=random.randrange(9)).failure is None
        assert world.clock.monotonic() == monotonic() - UPTIME_S == 0

    started = time.time()
    with ThreadPoolExecutor() as threads:
        assert [result.failures for result in threads.map(search_seeds, [inner, outer], [30, 30])] == [[], []]
    assert time.time() >= started and "set" not in vars(asyncio.tasks)


def test_a_tests_own_mock_of_sleep_stays(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    assert recorded(lambda: (time.sleep(5), monotonic())[1]) == UPTIME_S and slept == [5, 5]


def test_tenacity_jitters_from_the_tape():
    async def scenario(world):
        @tenacity.retry(wait=tenacity.wait_random_exponential())
        async def call():
            if world.choose_bool("fail", 0.5):
                raise OSError

        await call()

    result = search_seeds(scenario, 20)
    assert (result.failures, result.error) == ([], None) and result.schedules > 1


@pytest.mark.parametrize(
    "retrying",
    [
        tenacity.retry(wait=tenacity.wait_fixed(100), stop=tenacity.stop_after_delay(200), reraise=True),
        backoff.on_exception(backoff.expo, OSError, max_time=200, logger=None),
    ],
)
@pytest.mark.filterwarnings("ignore:'asyncio.iscoroutinefunction' is deprecated:DeprecationWarning:backoff")
@pytest.mark.parametrize("is_async", [True, False])
def test_a_retry_gives_up_at_its_deadline_on_virtual_time(retrying, is_async):
    def call():
        raise OSError

    async def call_later():
        call()

    async def scenario(world):
        with pytest.raises(OSError):
            await (retrying(call_later)() if is_async else retrying(call)())
        assert 199.99 <= world.clock.monotonic() < 500

    assert run_sim_case(scenario).failure is None


@pytest.mark.parametrize(("work_s", "expires"), [(0.9, False), (1.1, True)])
def test_a_cachetools_lease_expires_on_virtual_time(work_s, expires):
    async def scenario(world):
        leases = cachetools.TTLCache(10, ttl=1)
        leases["job"] = "me"
        await asyncio.sleep(work_s)
        assert "job" in leases, "lease expired while working"

    failure = run_sim_case(scenario).failure
    assert bool(failure and "lease expired" in failure.message) == expires
