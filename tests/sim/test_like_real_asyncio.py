"""Small programs, run on real asyncio and in the simulator.

Each appends to `order`. What real asyncio gives must be among the simulated outcomes. A busy machine
makes real timers later than any default, so each program has several tries, and one must match.
"""

import asyncio
import time
from contextlib import suppress

import pytest

from lzreplay.sim import search_seeds


async def after(order, delay_s, name, times=1):
    for _ in range(times):
        await asyncio.sleep(delay_s)
    order.append(name)


async def equal_sleeps(order):
    await asyncio.gather(*(after(order, 0.001, name) for name in "abcd"))


async def equal_sleeps_twice(order):
    await asyncio.gather(*(after(order, 0.001, name, times=2) for name in "abc"))


async def equal_delays(order):
    for name in "abcd":
        asyncio.get_running_loop().call_later(0.001, order.append, name)
    await asyncio.sleep(0.001)


async def equal_timeouts(order):
    async def wait(name):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.001):
                await asyncio.Event().wait()
        order.append(name)

    await asyncio.gather(*map(wait, "abcd"))


async def deadlines(order):
    loop = asyncio.get_running_loop()
    now = loop.time()
    for name, delay_s in zip("cab", (0.003, 0.001, 0.002), strict=True):
        loop.call_at(now + delay_s, order.append, name)
    await asyncio.sleep(0.003)


async def ready_callbacks_before_timers(order):
    loop = asyncio.get_running_loop()
    loop.call_later(0, order.append, "c")
    loop.call_soon(order.append, "a")
    loop.call_soon(order.append, "b")
    await asyncio.sleep(0.001)


async def a_fair_lock(order):
    async def hold(lock, name):
        async with lock:
            await after(order, 0.001, name)

    lock = asyncio.Lock()
    await asyncio.gather(*(hold(lock, name) for name in "abc"))


async def a_queue(order):
    queue = asyncio.Queue(1)

    async def take():
        for _ in range(3):
            await after(order, 0.001, await queue.get())

    await asyncio.gather(take(), *map(queue.put, "abc"))


async def a_blocking_sleep(order):
    asyncio.get_running_loop().call_later(0.001, order.append, "b")
    time.sleep(0.002)
    order.append("a")
    await after(order, 0.001, "c")


async def a_sleep_is_never_short(order):
    started = time.monotonic()
    await asyncio.sleep(0.002)
    order.append("abc" if time.monotonic() - started >= 0.002 else "early")


async def short_sleeps_add_up_to_more(order):
    await asyncio.gather(after(order, 0.001, "a", times=10), after(order, 0.0105, "b"))


async def a_close_race(order):
    await asyncio.gather(after(order, 0.002, "a", times=2), after(order, 0.0045, "b"))


async def a_timeout_that_is_barely_enough(order):
    with suppress(TimeoutError):
        await asyncio.wait_for(after(order, 0.002, "a", times=2), 0.0045)


async def one_deadline_for_all(order):
    loop = asyncio.get_running_loop()
    deadline = loop.time() + 0.001
    for name in "abc":
        loop.call_at(deadline, order.append, name)
    await asyncio.sleep(0.002)


async def as_completed(order):
    for each in asyncio.as_completed([after(order, 0, name) for name in "abc"]):
        await each


async def a_cancelled_group(order):
    async def wait(name):
        try:
            await asyncio.sleep(9)
        finally:
            order.append(name)

    with suppress(TimeoutError):
        async with asyncio.timeout(0.001), asyncio.TaskGroup() as group:
            for name in "abc":
                group.create_task(wait(name))


def real_outcomes(program):
    outcomes = set()
    for _ in range(5):
        asyncio.run(program(order := []))
        outcomes.add("".join(order))
    return outcomes


def simulated_outcomes(program, seeds):
    outcomes = set()

    async def scenario(world):
        await program(order := [])
        outcomes.add("".join(order))

    assert search_seeds(scenario, seeds).failures == []
    return outcomes


@pytest.mark.parametrize(
    "program",
    [
        equal_sleeps,
        equal_sleeps_twice,
        equal_delays,
        equal_timeouts,
        deadlines,
        ready_callbacks_before_timers,
        a_fair_lock,
        a_queue,
        a_blocking_sleep,
        a_sleep_is_never_short,
    ],
)
def test_no_seed_breaks_an_order_that_asyncio_keeps(program):
    [outcome] = simulated_outcomes(program, 60)
    assert outcome in ("abc", "abcd") and outcome in real_outcomes(program)


@pytest.mark.parametrize(
    "program",
    [a_close_race, a_timeout_that_is_barely_enough, one_deadline_for_all, as_completed, a_cancelled_group],
)
def test_where_asyncio_leaves_the_order_open_the_seeds_reach_all_that_it_gives(program):
    simulated = simulated_outcomes(program, 100)
    assert len(simulated) > 1 and real_outcomes(program) <= simulated


def test_lateness_adds_up_as_it_does_on_a_real_clock():
    assert "ba" in real_outcomes(short_sleeps_add_up_to_more) & simulated_outcomes(
        short_sleeps_add_up_to_more, 10
    )
