"""Everyday uses of the standard library and of common packages, which must act as they do outside a run."""

import asyncio
import copy
import datetime
import queue
import subprocess
import sys
import time
import uuid

import numpy as np
import pydantic
import pytest
import yaml

from lzreplay.errors import ReplayUsageError
from lzreplay.sim import run_sim_case, search_seeds

IMPORTED_AT = time.monotonic()
LOCK = asyncio.Lock()


@pytest.mark.parametrize(
    ("wake", "safe"),
    [
        (lambda loop, event: event.set(), False),
        (lambda loop, event: loop.call_later(1, event.set), False),
        (lambda loop, event: loop.call_soon_threadsafe(event.set), True),
    ],
)
def test_a_thread_must_wake_the_loop_in_the_thread_safe_way(wake, safe):
    async def scenario(world):
        event = asyncio.Event()
        await asyncio.gather(event.wait(), asyncio.to_thread(wake, asyncio.get_running_loop(), event))

    failure = run_sim_case(scenario).failure
    assert failure is None if safe else "not thread-safe" in failure.message


def test_a_thread_can_wait_on_a_simple_queue():
    async def scenario(world):
        jobs = queue.SimpleQueue()
        asyncio.get_running_loop().call_later(1, jobs.put, "job")
        assert await asyncio.to_thread(jobs.get) == "job"

    assert run_sim_case(scenario).failure is None


def test_a_modules_lock_serves_every_run_and_then_a_real_loop():
    async def hold():
        async with LOCK:
            await asyncio.sleep(0.001)

    async def scenario(world):
        await asyncio.gather(hold(), hold())

    assert search_seeds(scenario, 2).failures == []
    asyncio.run(scenario(None))


def test_the_monotonic_clock_is_that_of_a_machine_that_has_been_up_for_long():
    async def scenario(world):
        assert time.monotonic() > IMPORTED_AT
        for _ in range(200):
            started = time.monotonic()
            await asyncio.sleep(0.1)
            assert time.monotonic() - started >= 0.1
        with pytest.raises(TimeoutError):
            async with asyncio.timeout_at(time.monotonic() + 5):
                await asyncio.sleep(6)
        assert 25 < world.clock.monotonic() < 26

    assert run_sim_case(scenario).failure is None


def test_uuid1_needs_no_real_hardware_address(monkeypatch):
    async def scenario(world):
        world.record("id", uuid.uuid1())

    monkeypatch.setattr(uuid, "_node", None)
    assert run_sim_case(scenario).failure is None and uuid._node is None


def test_a_set_is_a_set_to_a_table_of_types_and_its_copy_keeps_its_order():
    async def scenario(world):
        assert yaml.safe_load(yaml.safe_dump({"tags": set()})) == {"tags": set()}
        members = set(object() for _ in range(20))  # noqa: C401
        assert type(copy.copy(members)) is type(members)

    assert run_sim_case(scenario).failure is None


def test_a_failure_says_when_pydantic_read_the_real_clock():
    def scenario(world):
        tomorrow = datetime.datetime.now() + datetime.timedelta(days=1)
        pydantic.TypeAdapter(pydantic.FutureDatetime).validate_python(tomorrow)

    assert "reads the real clock" in run_sim_case(scenario).failure.message


def test_numpys_global_generator_follows_the_seed_and_is_put_back():
    def scenario(world):
        world.record("luck", np.random.random())

    np.random.seed(1)
    reports = [run_sim_case(scenario, seed=seed) for seed in (0, 1, 2**64 - 1)]
    assert np.random.random() == np.random.RandomState(1).random()
    assert {report.failure for report in reports} == {None}
    assert len({report.trace[-1].payload for report in reports}) == 3


def test_so_does_one_that_the_run_is_the_first_to_import():
    program = (
        "from lzreplay.sim import run_sim_case\n"
        "print(run_sim_case(lambda world: world.record('luck', __import__('numpy').random.random())).failure)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None\n"


def test_a_search_that_a_usage_error_stopped_cannot_be_taken_for_a_pass():
    with pytest.raises(ReplayUsageError, match="no node named"):
        search_seeds(lambda world: world.crash("nobody"), 5)
