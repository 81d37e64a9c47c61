"""The tasks and timers that an async subject starts."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayLog

LOG = ReplayLog.from_records([("sold", 5), ("sold", 7)])
WAITING = "tasks_and_timers_still_waiting_at_the_end"


def shop(start, *, rate=1, background=None):
    """`start(shop, amount)` sets off the work that should add the amount to the total."""

    class Shop:
        def __init__(self):
            self.seen = self.total = 0
            self.queue, self.kept = asyncio.Queue(), []
            if background:
                self.kept.append(asyncio.create_task(background(self)))

        async def apply(self, event):
            self.seen += 1
            self.kept.append(start(self, event.payload * rate))

        def add(self, amount):
            self.total += amount

        def observe(self):
            return {"seen": self.seen, "total": self.total}

    return Shop


def assert_totals_keep_up(subject, **options):
    class Direct:
        def __init__(self):
            self.seen = self.total = 0

        def apply(self, event):
            self.seen, self.total = self.seen + 1, self.total + event.payload

    harness = ReplayHarness(subject, **options)
    assert harness.check(LOG, ReplayHarness(Direct, **options).record(LOG)) == ()
    return harness.report.notes


def in_a_task(wait):
    async def add(shop, amount):
        await wait()
        shop.add(amount)

    return lambda shop, amount: asyncio.create_task(add(shop, amount))


async def many_sleeps():
    for _ in range(50):
        await asyncio.gather(asyncio.sleep(0.5), asyncio.sleep(0))


async def a_crowd():
    await asyncio.gather(*(asyncio.sleep(0.001 * number) for number in range(400)))


async def a_job_with_a_timeout():
    await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.02), 20)


@pytest.fixture
def warm_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield pool


def test_a_job_in_a_pool_from_before_the_stream_is_waited_for(warm_pool):
    start = in_a_task(lambda: asyncio.wait_for(asyncio.wrap_future(warm_pool.submit(time.sleep, 0.02)), 20))
    assert not assert_totals_keep_up(shop(start))


async def a_thread_of_its_own():
    loop = asyncio.get_running_loop()
    done = loop.create_future()
    threading.Timer(0.02, loop.call_soon_threadsafe, [done.set_result, None]).start()
    await asyncio.wait_for(done, 20)


async def a_socket():
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        loop = asyncio.get_running_loop()
        loop.call_later(0.02, far.send, b"x")
        await asyncio.wait_for(loop.sock_recv(near, 1), 20)


STARTS = {
    "sleep": in_a_task(lambda: asyncio.sleep(0.01)),
    "many sleeps": in_a_task(many_sleeps),
    "crowd": in_a_task(a_crowd),
    "executor": in_a_task(a_job_with_a_timeout),
    "thread": in_a_task(a_thread_of_its_own),
    "socket": in_a_task(a_socket),
    "callback": lambda shop, amount: asyncio.get_running_loop().call_soon(shop.add, amount),
    "timer": lambda shop, amount: asyncio.get_running_loop().call_later(0.5, shop.add, amount),
}


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("start", STARTS)
def test_work_that_apply_starts_is_done_before_the_next_event(start, stride):
    assert WAITING not in assert_totals_keep_up(shop(STARTS[start]), stride=stride)


def test_a_change_in_a_task_that_sleeps_for_long_is_found():
    start = in_a_task(lambda: asyncio.sleep(25))
    fingerprint = ReplayHarness(shop(start)).record(LOG)
    assert ReplayHarness(shop(start)).check(LOG, fingerprint) == ()
    first = ReplayHarness(shop(start, rate=200)).check(LOG, fingerprint)[0]
    assert (first.seq, first.label) == (0, "total")


def test_state_that_a_timer_takes_away_again_is_observed():
    def hold(shop, amount):
        shop.add(amount)
        asyncio.get_running_loop().call_later(5, shop.add, -amount)

    first = ReplayHarness(shop(hold, rate=2)).check(LOG, ReplayHarness(shop(hold)).record(LOG))[0]
    assert (first.seq, first.label) == (0, "total (before its timers)")


async def worker(shop):
    while True:
        amount = await shop.queue.get()
        await asyncio.sleep(0.1)
        await asyncio.sleep(0.1)
        shop.add(amount)


async def flusher(shop):
    while True:
        await asyncio.sleep(0.5)
        while not shop.queue.empty():
            shop.add(shop.queue.get_nowait())


async def poller(shop):
    while True:
        await asyncio.gather(asyncio.sleep(0.2), asyncio.sleep(0.1))
        while not shop.queue.empty():
            await asyncio.sleep(0.1)
            shop.add(shop.queue.get_nowait())


async def spinner(shop):
    while True:
        await asyncio.sleep(0)
        while not shop.queue.empty():
            shop.add(shop.queue.get_nowait())


@pytest.mark.parametrize("background", [worker, flusher, poller, spinner])
def test_a_task_that_never_ends_does_each_event_s_work_and_is_named(background, monkeypatch):
    monkeypatch.setattr("lzreplay._replay.settling.TURNS_IN_A_ROW", 1000)
    subject = shop(lambda shop, amount: shop.queue.put_nowait(amount), background=background)
    assert background.__name__ in assert_totals_keep_up(subject)[WAITING]


def test_a_server_that_never_ends_is_waited_for_once(monkeypatch):
    async def serve(shop):
        near, far = socket.socketpair()
        with near, far:
            near.setblocking(False)
            await asyncio.get_running_loop().sock_recv(near, 1)

    monkeypatch.setattr("lzreplay._replay.settling.PATIENCE_S", 0.2)
    assert assert_totals_keep_up(shop(STARTS["sleep"], background=serve))[WAITING]


def test_a_timer_that_is_too_far_off_is_named():
    harness = ReplayHarness(shop(lambda shop, _: asyncio.get_running_loop().call_later(3600, shop.add, 1)))
    harness.record(LOG)
    assert set(harness.report.notes[WAITING]) == {"shop.<locals>.Shop.add"}


async def fail_at_five(amount):
    await asyncio.sleep(0.01)
    return 1 / (amount - 5)


@pytest.mark.parametrize(
    "start",
    [
        lambda shop, amount: asyncio.create_task(fail_at_five(amount)),
        lambda shop, amount: asyncio.get_running_loop().call_later(0.1, lambda: 1 / (amount - 5)),
    ],
)
def test_a_task_or_callback_that_raises_is_a_finding_at_its_event(start):
    with pytest.raises(ReplayDivergenceError, match="ZeroDivisionError") as caught:
        ReplayHarness(shop(start)).record(LOG)
    assert (caught.value.first.seq, caught.value.first.kind) == (0, "raised")


def test_an_exception_that_a_later_event_handles_is_no_finding():
    async def collect(shop, amount):
        if amount == 5:
            return await fail_at_five(amount)
        return await asyncio.gather(shop.kept[0], return_exceptions=True)

    harness = ReplayHarness(shop(lambda shop, amount: asyncio.create_task(collect(shop, amount))))
    assert harness.check(LOG, harness.record(LOG)) == ()
