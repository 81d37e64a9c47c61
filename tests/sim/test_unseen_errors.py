import asyncio
from contextlib import suppress

import aiojobs
import anyio
import pytest

from lzreplay.sim import Faults, run_sim_case, search_seeds
from lzreplay.sim.reports import search_report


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


async def slow_to_stop():
    try:
        await asyncio.sleep(50)
    finally:
        with anyio.CancelScope(shield=True):
            await asyncio.sleep(50)


async def in_asyncio_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work())
        group.create_task(slow_to_stop())


async def in_anyio_group(work):
    async with anyio.create_task_group() as group:
        group.start_soon(work)
        group.start_soon(slow_to_stop)


async def in_asyncio_body(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(slow_to_stop())
        await work()


async def in_anyio_body(work):
    async with anyio.create_task_group() as group:
        group.start_soon(slow_to_stop)
        await work()


async def in_gather(work):
    await asyncio.gather(work(), slow_to_stop(), return_exceptions=True)


def holding(hold, error, ending):
    async def fail():
        await asyncio.sleep(1)
        raise error

    async def main(node):
        with suppress(Exception):
            await hold(fail)

    async def scenario(world):
        world.spawn("store", main)
        await asyncio.sleep(200 if ending == "handed over" else 10)
        if ending == "crash":
            world.crash("store")
            await asyncio.sleep(200)

    return scenario


@pytest.mark.parametrize("ending", ["end", "crash", "handed over"])
@pytest.mark.parametrize(
    "hold", [in_asyncio_group, in_anyio_group, in_asyncio_body, in_anyio_body, in_gather]
)
def test_an_error_that_is_still_held_fails_the_run_and_failed_io_is_named(hold, ending):
    bug, outage = (run_sim_case(holding(hold, error, ending)) for error in (KeyError, ConnectionError))
    assert outage.failure is None
    if ending == "handed over":
        assert (bug.failure, bug.excused, outage.excused) == (None, (), ())
    else:
        assert bug.failure.error_type == "KeyError" and "never handed it over" in bug.failure.message
        [excused] = outage.excused
        assert excused.startswith("ConnectionError at ") and "test_unseen_errors.py:" in excused


def test_a_search_reports_what_it_excused():
    report = search_report(search_seeds(holding(in_gather, TimeoutError, "end"), 3), [], [], 3)
    [(error, seeds)] = report.details["excused"].items()
    assert seeds == 3 and "apart from what is listed below" in report.summary
    assert f"{error} (3 seeds)" in report.body[1]


def test_cancelling_a_gather_does_not_hide_what_it_held():
    async def scenario(world):
        with suppress(TimeoutError):
            await asyncio.wait_for(in_gather(audit), 5)

    assert run_sim_case(scenario).failure.error_type == "AssertionError"


def test_an_error_that_a_crash_overtook_in_the_same_instant_is_named():
    async def scenario(world):
        failing = asyncio.Event()

        async def fail():
            failing.set()
            raise KeyError

        async def main(node):
            with suppress(KeyError):
                await asyncio.create_task(fail())

        world.spawn("store", main)
        await failing.wait()
        world.crash("store")

    report = run_sim_case(scenario)
    assert report.failure is None and report.excused[0].startswith("KeyError at ")


@pytest.mark.parametrize("wait", [lambda task: task, asyncio.gather, lambda task: asyncio.wait_for(task, 1)])
def test_an_error_that_is_caught_after_a_late_cancellation_is_no_failure(wait):
    async def scenario(world):
        task = asyncio.create_task(audit())
        await asyncio.sleep(2)
        task.cancel()
        with pytest.raises(AssertionError):
            await wait(task)

    assert run_sim_case(scenario).failure is None


@pytest.mark.parametrize("kept", [False, True])
def test_a_failed_task_reaches_its_processes_handler_when_it_is_dropped(kept):
    async def scenario(world):
        heard, tasks = [], set()

        def main(node):
            asyncio.get_running_loop().set_exception_handler(
                lambda _, context: heard.append(context["message"])
            )
            tasks.add(task := asyncio.create_task(audit()))
            if not kept:
                task.add_done_callback(tasks.discard)

        world.spawn("store", main)
        await asyncio.sleep(2)
        assert ["never retrieved" in message for message in heard] == ([] if kept else [True])
        world.crash("store")
        tasks.clear()

    assert messages(scenario) == (FOUND if kept else {None})


@pytest.mark.parametrize("look", [None, "result", "exception"])
def test_a_thread_must_look_at_the_coroutine_that_it_started(look):
    async def scenario(world):
        def start(loop):
            future = asyncio.run_coroutine_threadsafe(audit(), loop)
            if look:
                with suppress(AssertionError):
                    getattr(future, look)()

        await asyncio.to_thread(start, asyncio.get_running_loop())
        await asyncio.sleep(2)

    assert messages(scenario) == ({None} if look else FOUND)


def test_a_cancellation_that_leaks_out_of_a_process_fails_the_run():
    async def main(node):
        heartbeat = asyncio.create_task(asyncio.sleep(9))
        heartbeat.cancel()
        await heartbeat

    async def scenario(world):
        world.spawn("store", main)
        await asyncio.sleep(1)

    assert run_sim_case(scenario).failure.error_type == "CancelledError"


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
