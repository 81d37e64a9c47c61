"""The threads that a subject starts."""

import asyncio
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lzreplay import ReplayHarness, ReplayLog

LOG = ReplayLog.from_records([("sold", 5), ("sold", 7)])
LEFT = "threads_that_may_have_work_left"


class Shop:
    def __init__(self):
        self.seen = self.total = 0

    def apply(self, event):
        self.seen += 1
        self.start(event.payload)

    def start(self, amount):
        self.total += amount

    def add(self, amount):
        time.sleep(0.02)
        self.total += amount

    def observe(self):
        return {"seen": self.seen, "total": self.total}


class InAThread(Shop):
    def start(self, amount):
        threading.Thread(target=self.add, args=[amount]).start()


class OnATimer(Shop):
    def start(self, amount):
        threading.Timer(0.9, InAThread.start, [self, amount]).start()


class AsyncOnATimer(OnATimer):
    async def apply(self, event):
        super().apply(event)


class BackOnTheLoop(Shop):
    async def apply(self, event):
        self.seen, loop = self.seen + 1, asyncio.get_running_loop()

        def work():
            amount = asyncio.run_coroutine_threadsafe(asyncio.sleep(0.1, event.payload), loop).result()
            self.add(amount)

        threading.Timer(0.5, work).start()


class WithAWorker(Shop):
    def __enter__(self):
        self.queue, self.worker = queue.Queue(), threading.Thread(target=self.work)
        self.start = self.queue.put
        self.worker.start()

    def work(self):
        while amount := self.queue.get():
            self.add(amount)

    def __exit__(self, *_):
        self.queue.put(None)
        self.worker.join()


def notes_once_totals_keep_up(subject, **options):
    harness = ReplayHarness(subject, **options)
    assert harness.check(LOG, ReplayHarness(Shop, **options).record(LOG)) == ()
    return set(harness.report.notes.get(LEFT, ()))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("subject", [InAThread, OnATimer, AsyncOnATimer, BackOnTheLoop])
def test_a_thread_s_work_is_done_before_the_next_event(subject, stride):
    assert not notes_once_totals_keep_up(subject, stride=stride)


def test_a_change_in_a_thread_is_found():
    class Changed(OnATimer):
        def add(self, amount):
            super().add(amount * 100)

    first = ReplayHarness(Changed).check(LOG, ReplayHarness(OnATimer).record(LOG))[0]
    assert (first.seq, first.label) == (0, "total")


def test_a_worker_does_each_event_s_work_and_is_named():
    assert notes_once_totals_keep_up(WithAWorker) == {"WithAWorker.work"}


def test_a_pool_is_waited_for_in_later_streams_too():
    class Pooled(Shop):
        def start(self, amount):
            pool.submit(self.add, amount)

    with ThreadPoolExecutor(1) as pool:
        assert notes_once_totals_keep_up(Pooled) == {"ThreadPoolExecutor"}
        assert not notes_once_totals_keep_up(Pooled)


def test_a_long_timer_and_a_thread_that_never_rests_are_named(monkeypatch):
    def spin():
        while not stop.wait(0.001):
            pass

    class Restless(Shop):
        def start(self, amount):
            super().start(amount)
            started.extend([threading.Timer(60, self.add, [1]), threading.Thread(target=spin)])
            for thread in started[-2:]:
                thread.start()

    monkeypatch.setattr("lzreplay._replay.threads.POLLS_OF_PATIENCE", 20)
    stop, started = threading.Event(), []
    try:
        assert notes_once_totals_keep_up(Restless) == {"Shop.add", spin.__qualname__}
    finally:
        stop.set()
        for thread in started:
            getattr(thread, "cancel", int)()
            thread.join()
