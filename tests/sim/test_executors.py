import asyncio
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import anyio
import pytest

from lzreplay.sim import Faults, SimCase, run_sim_case, search_seeds
from lzreplay.sim._runs.case import RunOptions
from lzreplay.sim._runs.execution import execute
from lzreplay.sim._scheduling import threads

IN_A_THREAD = pytest.mark.parametrize("to_thread", [asyncio.to_thread, anyio.to_thread.run_sync])


def stories(scenario, seeds=30, **faults):
    found = set()
    for seed in range(seeds):
        report = run_sim_case(scenario, seed=seed, faults=Faults(**faults))
        assert report.failure is None, report.failure.traceback or report.failure
        found.add("".join(event.name for event in report.trace if not event.name.startswith("sim.")))
    return found


@IN_A_THREAD
def test_functions_run_in_any_order(to_thread):
    async def scenario(world):
        await asyncio.gather(*(to_thread(world.record, name) for name in "abc"))

    assert stories(scenario, 60) == {"abc", "acb", "bac", "bca", "cab", "cba"}


def test_a_function_may_run_between_two_steps_of_a_busy_task():
    async def scenario(world):
        running = asyncio.get_running_loop().run_in_executor(None, world.record, "T")
        for name in "abc":
            world.record(name)
            await asyncio.sleep(0)
        await running

    found = stories(scenario)
    assert "abcT" in found and len(found) > 1 and all(story.startswith("a") for story in found)


@IN_A_THREAD
def test_a_thread_that_sleeps_holds_nobody_up(to_thread):
    async def scenario(world):
        def work():
            time.sleep(10)
            world.record("w")

        working = asyncio.gather(to_thread(work), to_thread(work))
        await asyncio.sleep(5)
        world.record("t")
        await working
        assert 10 <= world.clock.monotonic() < 10.1

    assert stories(scenario, 5) == {"tww"}


@pytest.mark.parametrize("locked", [False, True])
def test_a_lost_update_between_threads_is_found(locked):
    async def scenario(world):
        shared, total = threading.Lock(), [0]

        def add():
            with shared if locked else threading.Lock():
                before = total[0]
                time.sleep(0.001)
                total[0] = before + 1

        await asyncio.gather(asyncio.to_thread(add), asyncio.to_thread(add))
        assert total == [2]

    failures = search_seeds(scenario, 20).failures
    assert [found.failure.error_type for found in failures] == ([] if locked else ["AssertionError"])


def test_an_error_that_nobody_awaits_fails_the_run():
    async def scenario(world):
        asyncio.get_running_loop().run_in_executor(None, int, "x")
        await asyncio.sleep(1)

    assert run_sim_case(scenario).failure.error_type == "ValueError"


@IN_A_THREAD
def test_a_crash_stops_the_threads_of_its_process(to_thread):
    async def scenario(world):
        def work(node):
            node.disk.append("log", b"x")
            world.record("a")
            time.sleep(2)
            world.record("b")

        # More than either pool has threads, so the new process must not share the old one's.
        world.spawn("worker", lambda node: asyncio.gather(*(to_thread(work, node) for _ in range(41))))
        await asyncio.sleep(1)
        world.crash("worker")
        await asyncio.sleep(5)
        world.record("|")
        world.restart("worker")
        await asyncio.sleep(5)

    before = set(threading.enumerate())
    [(first, second)] = [story.split("|") for story in stories(scenario, 1)]
    assert set(first) == {"a"} and second.count("b") == 41
    assert set(threading.enumerate()) <= before


def test_a_process_may_crash_inside_a_thread():
    async def scenario(world):
        def work(node):
            for _ in range(20):
                node.disk.append("log", b"x")
            done.set()

        done = threading.Event()
        world.spawn("worker", lambda node: asyncio.to_thread(work, node))
        await asyncio.to_thread(done.wait)
        world.record(str(sum(event.name == "sim.fault.process.crash" for event in world.trace())))

    assert len(stories(scenario, 10, process_crash=0.05)) > 1


def test_a_thread_that_waits_for_good_is_a_deadlock():
    async def scenario(world):
        await asyncio.to_thread(threading.Event().wait)

    assert run_sim_case(scenario).failure.kind == "deadlock"


def test_a_mismatch_inside_a_thread_ends_the_replay():
    runs = []

    async def scenario(world):
        runs.append(None)
        await asyncio.to_thread(world.choose_int_less_than, "varying", len(runs))

    assert run_sim_case(scenario).failure.kind == "replay_diverged"


def test_the_watchdog_stops_a_thread_that_spins():
    def spin():
        while True:
            len("")

    async def scenario(world):
        await asyncio.to_thread(spin)

    before = set(threading.enumerate())
    failure = execute(
        SimCase(scenario), RunOptions(seed=0, faults=Faults(), max_steps=100), limit_s=0.5
    ).failure
    assert failure.kind == "timeout" and "test_executors.py" in failure.location
    for thread in set(threading.enumerate()) - before:
        thread.join()


MODULE_LOCK = threading.Lock()


class Throttle:
    class_lock = threading.RLock()

    def __init__(self):
        self.lock = threading.Lock()

    def call(self):
        for lock in "module", "class", "instance":
            with {"module": MODULE_LOCK, "class": self.class_lock, "instance": self.lock}[lock]:
                time.sleep(1)


def test_threads_wait_for_locks_that_were_made_before_the_run():
    throttle = Throttle()

    async def scenario(world):
        await asyncio.gather(*(asyncio.to_thread(throttle.call) for _ in range(2)))
        assert int(world.clock.monotonic()) == 4

    assert stories(scenario, 5)
    assert type(MODULE_LOCK) is type(throttle.lock) is type(threading.Lock())


def test_a_wait_for_a_lock_that_is_out_of_reach_is_refused(monkeypatch):
    monkeypatch.setattr(threads, "_STALL_S", 0.2)
    lock = threading.Lock()

    def work():
        with lock:
            time.sleep(1)

    async def scenario(world):
        await asyncio.gather(asyncio.to_thread(work), asyncio.to_thread(work))

    failure = run_sim_case(scenario).failure
    assert failure.kind == "usage_error" and "create it inside the scenario" in failure.message
    assert failure.location.endswith(f"test_executors.py:{work.__code__.co_firstlineno + 1}")


@pytest.mark.parametrize(
    ("attempt", "what"),
    [
        (lambda loop, pool: loop.run_in_executor(pool, int), "ProcessPoolExecutor"),
        (lambda loop, pool: asyncio.to_thread(lambda: threading.Thread(target=int).start()), "a thread"),
    ],
)
def test_other_threads_and_processes_are_refused(attempt, what):
    async def scenario(world):
        with suppress(Exception):
            await attempt(asyncio.get_running_loop(), pool)

    with ProcessPoolExecutor() as pool:
        failure = run_sim_case(scenario).failure
    assert failure.kind == "usage_error" and what in failure.message
    assert "test_executors.py" in failure.location


def test_a_lock_from_a_run_works_after_it():
    kept = []

    async def scenario(world):
        kept.append(threading.Event())

    run_sim_case(scenario)
    setter = threading.Timer(0.01, kept[0].set)
    setter.start()
    assert kept[0].wait(60)
    setter.join()
