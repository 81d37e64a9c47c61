"""A subject that holds a task group, which must be entered and left in one task."""

import asyncio
import contextlib

import anyio
import pytest

from lzreplay import ReplayHarness, ReplayLog, ReplayWorkerError

LOG = ReplayLog.from_records([("sold", 5), ("sold", 7), ("sold", 1)])


def shop(new_group, work, *, waits=False):
    class Shop:
        def __init__(self, group):
            self.group, self.total = group, 0

        async def add(self, amount, done):
            await asyncio.sleep(0.01)
            self.total += work(amount)
            done.set()

        async def apply(self, event):
            done = asyncio.Event()
            if isinstance(self.group, asyncio.TaskGroup):
                self.group.create_task(self.add(event.payload, done))
            else:
                self.group.start_soon(self.add, event.payload, done)
            if waits:
                await done.wait()

        def observe(self):
            return {"total": self.total}

    @contextlib.asynccontextmanager
    async def make():
        async with new_group() as group:
            yield Shop(group)

    return make


def fail_at_seven(amount):
    return amount if amount != 7 else 1 / 0


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("new_group", [asyncio.TaskGroup, anyio.create_task_group])
def test_a_group_s_work_counts_and_its_failure_is_found_at_its_event(new_group, waits, caplog):
    harness = ReplayHarness(shop(new_group, int, waits=waits))
    fingerprint = harness.record(LOG)
    assert harness.check(LOG, fingerprint) == () and not harness.report.notes
    assert ReplayHarness(shop(new_group, float, waits=waits)).check(LOG, fingerprint)[0].seq == 0
    (finding,) = ReplayHarness(shop(new_group, fail_at_seven, waits=waits)).check(LOG, fingerprint)
    assert (finding.seq, finding.actual) == (1, "ZeroDivisionError: division by zero")
    assert finding.location.endswith(f":{fail_at_seven.__code__.co_firstlineno + 1}")
    assert not caplog.records


def test_a_scope_that_an_event_opens_can_be_closed_at_the_end():
    class Lazy(contextlib.AsyncExitStack):
        seen = 0

        async def apply(self, event):
            await self.enter_async_context(anyio.create_task_group())
            self.seen += 1

        def observe(self):
            return {"seen": self.seen}

    harness = ReplayHarness(Lazy)
    assert harness.check(LOG, harness.record(LOG)) == ()


def test_a_subject_that_hangs_is_still_left():
    left = []

    class Stuck(contextlib.AbstractAsyncContextManager):
        seen = 0

        async def apply(self, event):
            await asyncio.Event().wait()

        async def __aexit__(self, *_):
            left.append(True)

    with pytest.raises(ReplayWorkerError, match="hung"):
        ReplayHarness(Stuck).record(LOG, timeout_s=0.3)
    assert left
