import asyncio
from contextlib import suppress

import aiojobs
import anyio
import pytest

from lzreplay.sim import Faults, run_sim_case, search_seeds


async def audit():
    await asyncio.sleep(1)
    raise AssertionError("balance is negative")


def messages(scenario, **options):
    failures = [run_sim_case(scenario, seed=seed, **options).failure for seed in range(10)]
    return {failure and failure.message for failure in failures}


FOUND = {"AssertionError: balance is negative"}
STARTS = [asyncio.create_task, asyncio.gather, asyncio.shield, lambda work: asyncio.Task(work)]


@pytest.mark.parametrize("start", STARTS)
def test_a_later_crash_does_not_hide_an_error(start):
    async def main(node):
        forgotten = start(audit())
        await asyncio.sleep(1000)
        await forgotten

    async def scenario(world):
        world.spawn("store", main)
        await asyncio.sleep(100)
        world.crash("store")

    assert messages(scenario) == FOUND


@pytest.mark.parametrize("start", STARTS)
def test_nor_does_a_later_cancellation(start):
    async def scenario(world):
        forgotten = start(audit())
        await asyncio.sleep(2)
        forgotten.cancel()

    assert messages(scenario) == FOUND


@pytest.mark.parametrize("looks", [None, "before", "after"])
def test_nor_does_the_usual_clean_up_unless_somebody_looks(looks):
    async def scenario(world):
        worker = asyncio.create_task(audit())
        await (asyncio.wait([worker]) if looks == "before" else asyncio.sleep(2))
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)
        if looks == "after":
            assert worker.exception()

    assert messages(scenario) == ({None} if looks else FOUND)


@pytest.mark.parametrize("open_group", [asyncio.TaskGroup, anyio.create_task_group])
def test_nor_does_a_crash_while_a_task_group_holds_a_failed_assertion(open_group):
    async def main(node):
        async with open_group() as group:
            group.create_task(audit()) if open_group is asyncio.TaskGroup else group.start_soon(audit)
            try:
                await asyncio.sleep(100)
            finally:
                with anyio.CancelScope(shield=True):
                    await asyncio.sleep(50)

    async def scenario(world):
        world.spawn("store", main)
        await asyncio.sleep(10)
        world.crash("store")

    assert messages(scenario) == FOUND


@pytest.mark.parametrize("in_main", [True, False])
def test_nor_does_a_crash_in_the_same_instant(in_main):
    async def scenario(world):
        failing = asyncio.Event()

        async def fail(node=None):
            failing.set()
            raise AssertionError("balance is negative")

        world.spawn("store", fail if in_main else lambda node: [asyncio.create_task(fail())])
        await failing.wait()
        world.crash("store")

    assert messages(scenario) == FOUND


@pytest.mark.parametrize("crash", [True, False])
def test_an_error_that_gather_is_to_return_is_no_failure(crash):
    async def main(node):
        await asyncio.gather(
            asyncio.wait_for(asyncio.sleep(9), 1), asyncio.sleep(1000), return_exceptions=True
        )

    async def scenario(world):
        world.spawn("store", main)
        await asyncio.sleep(2)
        if crash:
            world.crash("store")

    assert messages(scenario) == {None}


def test_what_a_crashed_process_raises_as_it_is_unwound_is_no_failure():
    async def write(node):
        try:
            for _ in range(50):
                node.disk.append("log", b"x")
        except BaseException as error:
            raise OSError from error

    async def scenario(world):
        world.spawn("main", write)
        world.spawn("child", lambda node: [asyncio.create_task(write(node))])
        await asyncio.sleep(3)

    assert messages(scenario, faults=Faults(process_crash=0.1)) == {None}


@pytest.mark.parametrize("handled", [True, False])
def test_a_failed_aiojobs_job_reaches_the_handler_or_fails_the_run(handled):
    async def scenario(world):
        errors = []
        if handled:
            asyncio.get_running_loop().set_exception_handler(
                lambda loop, context: errors.append(context["exception"])
            )
        scheduler = aiojobs.Scheduler()
        await scheduler.spawn(audit())
        await asyncio.sleep(2)
        await scheduler.close()
        assert len(errors) == 1

    assert messages(scenario) == ({None} if handled else FOUND)


def test_a_report_with_no_exception_fails_the_run_at_its_line():
    async def scenario(world):
        asyncio.get_running_loop().call_exception_handler({"message": "the pool leaks"})

    failure = run_sim_case(scenario).failure
    assert failure.message == "ReportedToTheLoop: the pool leaks"
    assert failure.location.endswith(f"test_unseen_errors.py:{scenario.__code__.co_firstlineno + 1}")


@pytest.mark.parametrize(
    ("handler", "error_type"),
    [
        (lambda loop, context: 1 / 0, "ZeroDivisionError"),
        (lambda loop, context: loop.default_exception_handler(context), "ValueError"),
    ],
)
def test_a_handler_that_raises_or_passes_the_error_on_fails_the_run(handler, error_type):
    async def scenario(world):
        asyncio.get_running_loop().set_exception_handler(handler)
        asyncio.get_running_loop().call_soon(int, "x")
        await asyncio.sleep(1)

    assert run_sim_case(scenario).failure.error_type == error_type


@pytest.mark.parametrize(("failing", "error_type"), [("tolerant", None), ("strict", "ValueError")])
def test_a_handler_serves_only_the_process_that_set_it(failing, error_type):
    async def main(node):
        if node.name == "tolerant":
            asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
        if node.name == failing:
            asyncio.get_running_loop().call_later(1, int, "x")

    async def scenario(world):
        world.spawn("tolerant", main)
        world.spawn("strict", main)
        await asyncio.sleep(2)

    failure = run_sim_case(scenario).failure
    assert (failure and failure.error_type) == error_type


def test_a_handler_does_not_swallow_what_ends_a_process():
    async def main(node):
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
        await audit()

    async def scenario(world):
        world.spawn("store", main)
        await asyncio.sleep(2)

    assert messages(scenario) == FOUND


def test_a_process_that_cancels_all_tasks_reaches_only_its_own():
    async def main(node):
        child = asyncio.create_task(asyncio.sleep(9))
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        with suppress(asyncio.CancelledError):
            await child
        assert child.cancelled()

    async def scenario(world):
        world.spawn("store", main)
        await asyncio.sleep(10)

    assert search_seeds(scenario, 3).failures == []
