import asyncio
import gc
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lzreplay.sim import Faults, run_sim_case, search_seeds


def orders(scenario, seeds=60, **options):
    """Every sequence of event names that the scenario produces."""
    found = set()
    for seed in range(seeds):
        report = run_sim_case(scenario, seed=seed, **options)
        assert report.failure is None
        found.add("".join(event.name for event in report.trace if not event.name.startswith("sim.")))
    return found


async def after(world, delay_s, *names):
    await asyncio.sleep(delay_s)
    for name in names:
        world.record(name)
        await asyncio.sleep(0)


async def untimed_program(scripts):
    order, lock, queue, event = [], asyncio.Lock(), asyncio.Queue(), asyncio.Event()

    async def locked():
        async with lock:
            await asyncio.sleep(0)

    async def soon():
        asyncio.get_running_loop().call_soon(order.append, "soon")

    async def wake():
        event.set()

    operations = [locked, soon, wake, event.wait, queue.get, lambda: queue.put(0), lambda: asyncio.sleep(0)]
    operations.append(lambda: asyncio.create_task(locked()))

    async def follow(number, script):
        for step in script:
            await operations[step]()
            order.append((number, step))

    tasks = [asyncio.create_task(follow(*numbered)) for numbered in enumerate(scripts)]
    for _ in range(100):
        await asyncio.sleep(0)
    return [*order, [task.done() for task in tasks]]


@given(st.lists(st.lists(st.integers(0, 7), max_size=6), max_size=4), st.integers(0, 1000))
def test_without_timers_the_order_is_that_of_real_asyncio(scripts, seed):
    real = asyncio.run(untimed_program(scripts))

    async def scenario(world):
        assert await untimed_program(scripts) == real

    assert run_sim_case(scenario, seed=seed).failure is None


def test_timers_keep_the_order_of_their_deadlines_however_late_the_loop_wakes():
    async def scenario(world):
        await asyncio.gather(after(world, 3, "c"), after(world, 1, "a"), after(world, 2, "b"))

    assert orders(scenario) == orders(scenario, faults=Faults(max_timer_lateness_s=5)) == {"abc"}


def test_a_late_loop_runs_different_deadlines_in_one_iteration():
    async def scenario(world):
        await asyncio.gather(after(world, 1, "a", "A"), after(world, 1.001, "b"))

    assert orders(scenario, faults=Faults(max_timer_lateness_s=0)) == {"aAb"}
    assert orders(scenario) == {"aAb", "abA"}


def test_equal_sleeps_end_in_order_though_the_later_one_may_lag():
    async def scenario(world):
        await asyncio.gather(after(world, 1, "a", "A"), after(world, 1, "b", "B"))

    assert orders(scenario) == {"abAB", "aAbB"}


def test_timers_for_the_same_instant_fire_in_the_same_iteration():
    async def scenario(world):
        loop = asyncio.get_running_loop()
        loop.call_at(1, lambda: (world.record("a"), loop.call_soon(world.record, "A")))
        loop.call_at(1, world.record, "b")
        await asyncio.sleep(2)

    assert orders(scenario) == {"abA", "baA"}


def test_timeouts_and_task_groups_run_on_virtual_time():
    async def scenario(world):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(3600), asyncio.TaskGroup() as group:
                group.create_task(asyncio.sleep(86400))
                group.create_task(after(world, 60, "a"))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 0.1)
        assert asyncio.get_running_loop().time() == world.clock.monotonic()
        assert 3600.1 <= world.clock.monotonic() <= 3600.104

    assert orders(scenario, 3) == {"a"}


def test_the_sets_inside_asyncio_vary_with_the_seed_and_still_replay():
    async def cancelled(world, name):
        try:
            await asyncio.sleep(9)
        finally:
            world.record(name)

    async def group_cancellation(world):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(1), asyncio.TaskGroup() as group:
                for name in "abc":
                    group.create_task(cancelled(world, name))

    async def waiting(world):
        done, _ = await asyncio.wait([asyncio.create_task(asyncio.sleep(0)) for _ in range(3)])
        for task in done:
            world.record(task.get_name())

    async def completion(world):
        for finished in asyncio.as_completed([after(world, 0, name) for name in "abcdefgh"]):
            await finished

    assert len(orders(group_cancellation, 150)) == len(orders(waiting, 150)) == 6
    assert len(orders(completion)) > 1


def test_polling_does_not_stop_time():
    async def scenario(world):
        sleeper = asyncio.create_task(asyncio.sleep(0.2))
        while not sleeper.done():
            await asyncio.sleep(0)

    assert run_sim_case(scenario).failure is None


def test_a_lost_update_is_found_and_a_lock_mends_it():
    def counting(lock_type):
        async def scenario(world):
            state, lock = {"count": 0}, lock_type()

            async def add(delay_s):
                await asyncio.sleep(delay_s)
                async with lock:
                    seen = state["count"]
                    await asyncio.sleep(1)
                    state["count"] = seen + 1

            await asyncio.gather(add(1), add(2.001))
            assert state["count"] == 2

        return scenario

    [found] = search_seeds(counting(lambda: asyncio.Semaphore(2)), 40).failures
    assert 0 < len(found.seeds) < 40
    assert search_seeds(counting(asyncio.Lock), 40).failures == []


def test_a_deadlock_names_who_waits_where():
    async def take(first, second):
        async with first:
            await asyncio.sleep(1)
            await second.acquire()

    async def scenario(world):
        a, b = asyncio.Lock(), asyncio.Lock()
        await asyncio.gather(
            asyncio.create_task(take(a, b), name="left"), take(b, a), asyncio.sleep(float("inf"))
        )

    failure = run_sim_case(scenario).failure
    assert failure.kind == "deadlock" and f"left at {failure.location}" in failure.message
    assert failure.location.endswith(f"test_event_loop.py:{take.__code__.co_firstlineno + 3}")


def test_a_livelock_meets_the_step_limit_even_if_it_ignores_cancellation():
    async def scenario(world):
        while True:
            try:
                await asyncio.sleep(1)
            except asyncio.CancelledError:
                continue

    failure = run_sim_case(scenario, max_steps=100).failure
    assert failure.kind == "step_limit" and "Still running: scenario at" in failure.message


async def explode():
    raise KeyError("lost")


@pytest.mark.parametrize("wait", [lambda: asyncio.sleep(1), lambda: asyncio.Event().wait()])
@pytest.mark.parametrize(
    "start",
    [
        lambda: asyncio.create_task(explode()),
        lambda: asyncio.get_running_loop().call_soon({}.__getitem__, "lost"),
    ],
)
def test_an_error_that_nobody_awaits_fails_the_run(start, wait):
    async def scenario(world):
        start()
        await wait()

    assert run_sim_case(scenario).failure.message == "KeyError: 'lost'"


def test_an_error_that_is_handled_does_not():
    async def scenario(world):
        task = asyncio.create_task(explode())
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: world.record("h"))
        asyncio.get_running_loop().call_soon(int, "x")
        await asyncio.sleep(1)
        await asyncio.gather(task, explode(), return_exceptions=True)

    assert orders(scenario, 1) == {"h"}


def test_nor_does_one_that_is_being_handled_as_the_scenario_ends_or_the_process_crashes():
    async def fail_later():
        await asyncio.sleep(1)
        await explode()

    async def worker(node):
        while True:
            [task], _ = await asyncio.wait([asyncio.create_task(fail_later())])
            task.exception()

    async def scenario(world):
        world.spawn("a", worker)
        await asyncio.sleep(3)

    assert orders(scenario) == orders(scenario, faults=Faults(process_crash=0.2)) == {""}


def test_a_second_loop_is_a_mistake_and_not_a_bug_found():
    failure = run_sim_case(lambda world: asyncio.run(None)).failure
    assert failure.kind == "usage_error" and "Make it async" in failure.message


@pytest.mark.parametrize("method", ["run_forever", "close"])
def test_a_scenario_cannot_take_over_the_loop(method):
    failure = run_sim_case(lambda world: getattr(asyncio.get_event_loop(), method)()).failure
    assert failure.kind == "usage_error" and "already running" in failure.message


@pytest.mark.parametrize(
    "real",
    [
        lambda: asyncio.create_subprocess_exec(sys.executable),
        lambda: asyncio.open_unix_connection("no.sock"),
    ],
)
def test_real_io_is_refused_even_if_the_error_is_caught(real):
    async def scenario(world):
        while True:
            try:
                return await real()
            except Exception:
                continue

    failure = run_sim_case(scenario).failure
    assert failure.kind == "usage_error" and "real I/O and threads" in failure.message


@pytest.mark.parametrize(
    ("real", "what"),
    [
        (lambda: threading.Thread(target=int).start(), "a thread"),
        (lambda: ThreadPoolExecutor().submit(int), "a thread"),
        (lambda: subprocess.run([sys.executable, "-V"]), "a subprocess"),
        (lambda: os.system("exit"), "a subprocess"),
        (lambda: socket.socketpair(), "a socket pair"),
        (lambda: socket.gethostbyname_ex("127.0.0.1"), "a name look-up"),
    ],
)
def test_a_task_cannot_go_around_the_loop(real, what):
    async def task():
        with suppress(Exception):
            real()

    failure = run_sim_case(lambda world: asyncio.create_task(task())).failure
    assert failure.kind == "usage_error" and what in failure.message
    assert "test_event_loop.py" in failure.location


def test_plain_steps_and_imports_may_block(tmp_path, monkeypatch):
    (tmp_path / "probing_library.py").write_text("import socket\nsocket.socket().close()")
    monkeypatch.syspath_prepend(tmp_path)

    async def scenario(world, state):
        __import__("probing_library")

    assert run_sim_case(scenario, init=lambda world: socket.socket().close()).failure is None


@pytest.mark.parametrize("ending", ["forgotten", "awaited", "cancelled"])
@pytest.mark.parametrize("start", [asyncio.gather, asyncio.shield, asyncio.Task])
def test_an_error_fails_the_run_if_nobody_sees_it(start, ending):
    async def fail():
        await asyncio.sleep(1)
        raise ValueError

    async def scenario(world):
        future = start(fail())
        if ending == "cancelled":
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
        await asyncio.sleep(2)
        if ending == "awaited":
            with pytest.raises(ValueError):
                await future

    failure = run_sim_case(scenario).failure
    assert (failure and failure.error_type) == ("ValueError" if ending == "forgotten" else None)


def test_a_set_of_gatherings_has_an_order_that_replays():
    async def scenario(world):
        done, _ = await asyncio.wait([asyncio.gather(asyncio.sleep(1, name)) for name in "abcdefgh"])
        world.record("".join(future.result()[0] for future in done))

    assert len(orders(scenario, 20)) > 1


def test_waiting_for_a_thread_is_not_called_a_deadlock():
    release = threading.Event()
    thread = threading.Thread(target=release.wait)

    def scenario(world):
        thread.start()
        return asyncio.Event().wait()

    failure = run_sim_case(scenario).failure
    release.set()
    thread.join()
    assert failure.kind == "usage_error" and "thread" in failure.message


def test_a_call_from_a_thread_is_refused():
    def intrude(loop):
        with pytest.raises(Exception, match="another thread"):
            loop.call_soon_threadsafe(time.time)

    def scenario(world):
        thread = threading.Thread(target=intrude, args=[asyncio.get_running_loop()])
        thread.start()
        thread.join()

    assert run_sim_case(scenario).failure.kind == "usage_error"


def test_async_generators_are_closed_when_dropped_and_at_the_end():
    closed, kept = [], []

    async def numbers(name):
        try:
            yield 1
        finally:
            await asyncio.sleep(1)
            closed.append(name)

    async def scenario(world):
        closed.clear()
        kept.append(numbers("kept"))
        await anext(kept[-1])
        await anext(numbers("dropped"))
        await asyncio.sleep(2)
        assert closed == ["dropped"]

    assert run_sim_case(scenario).failure is None
    assert closed == ["dropped", "kept"]


def test_a_run_inside_a_real_loop_leaves_it_as_it_was():
    async def outer():
        before = asyncio.get_running_loop(), asyncio.current_task(), sys.get_asyncgen_hooks()
        assert orders(lambda world: after(world, 5, "a"), 1) == {"a"}
        await asyncio.sleep(0)
        assert (asyncio.get_running_loop(), asyncio.current_task(), sys.get_asyncgen_hooks()) == before

    asyncio.run(outer())
    assert gc.isenabled() and "set" not in vars(asyncio.tasks)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_eager_tasks_start_at_once():
    async def note(world):
        world.record("a")

    async def scenario(world):
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        task = asyncio.create_task(note(world))
        world.record("b")
        await task

    assert orders(scenario, 2) == {"ab"}
