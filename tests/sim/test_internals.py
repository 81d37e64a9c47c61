"""What the simulator assumes of the standard library's private names."""

import asyncio
import contextvars
import queue
import selectors
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import anyio
import pytest

from lzreplay.sim._scheduling import internals
from lzreplay.sim._scheduling.locks import SimLock


@pytest.fixture
def loop():
    with asyncio.Runner() as runner:
        yield runner.get_loop()


def test_a_handle_has_its_callback_and_context_and_can_be_run(loop):
    calls, context = [], contextvars.Context()
    handle = asyncio.Handle(calls.append, [1], loop, context)
    internals.run_handle(handle)
    assert (calls, internals.callback_of(handle)) == ([1], calls.append)
    assert internals.context_of(handle) is context
    assert "_run" not in vars(asyncio.TimerHandle)


def test_a_futures_error_can_be_read_without_retrieving_it(loop):
    future = loop.create_future()
    future.set_exception(error := KeyError())
    assert internals.error_of(future) is error and internals.has_unretrieved_error(future)
    future.exception()
    assert not internals.has_unretrieved_error(future)


def test_a_gather_has_its_own_class_and_keeps_its_children(loop):
    gathering = asyncio.gather(child := loop.create_future())
    assert (type(gathering), internals.children_of(gathering)) == (internals.GatheringFuture, [child])


@pytest.mark.parametrize("make", [asyncio.TaskGroup, anyio.create_task_group])
def test_a_task_group_keeps_its_childrens_errors_in_a_list(make):
    error, held = KeyError(), []

    async def fail():
        raise error

    async def main():
        async with make() as group:
            group.start_soon(fail) if make is anyio.create_task_group else group.create_task(fail())
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(600)
            held.extend(getattr(group, internals.GROUP_ERRORS[type(group).__module__]))

    with pytest.raises(ExceptionGroup):
        asyncio.run(main())
    assert held == [error]


def test_a_loop_can_be_made_the_running_one_inside_a_task(loop):
    async def main():
        outer = asyncio.get_running_loop(), asyncio.current_task()
        with ExitStack() as undo:
            internals.make_running(undo, loop)
            assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, None)
        assert (asyncio.get_running_loop(), asyncio.current_task()) == outer

    asyncio.run(main())
    assert internals.running_loop_or_none() is None


def test_an_event_that_is_freed_works_on_another_loop():
    event, frees = asyncio.Event(), []
    with ExitStack() as undo:
        internals.on_binding_to_a_loop(undo, frees.append)
        for _ in range(2):
            with pytest.raises(TimeoutError):
                asyncio.run(asyncio.wait_for(event.wait(), 0.01))
            frees.pop()()


def test_an_executor_shows_its_size_its_initializer_and_its_end():
    calls = []
    with ThreadPoolExecutor(3, initializer=calls.append, initargs=[1]) as executor:
        internals.initializer_of(executor)()
        assert (calls, internals.size_of(executor), internals.is_shut_down(executor)) == ([1], 3, False)
    assert internals.is_shut_down(executor)


@pytest.mark.parametrize(
    "wait",
    [
        lambda: threading.Event().wait(0.001),
        lambda: threading.Semaphore(0).acquire(timeout=0.001),
        lambda: queue.Queue().get(timeout=0.001),
        lambda: queue.SimpleQueue().get(timeout=0.001),
        lambda: threading.RLock().acquire(),
    ],
)
def test_every_kind_of_wait_is_built_on_the_lock_that_is_given(wait):
    acquired, readings = [], []

    class Lock(SimLock):
        def acquire(self, *arguments):
            acquired.append(self)
            return super().acquire(*arguments)

    with ExitStack() as undo:
        internals.build_waits_on(undo, Lock, lambda real: readings.append(real) or real())
        with suppress(queue.Empty):
            wait()
        assert acquired
        readings.clear()
        threading.Semaphore(0).acquire(timeout=0)
        with suppress(queue.Empty):
            queue.Queue().get(timeout=0)
        assert len(readings) >= 3


@pytest.mark.skipif(sys.platform == "win32", reason="has no poll")
def test_the_poll_selector_registers_through_its_base():
    assert selectors.PollSelector.register is internals.PollLikeSelector.register


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="has an audit event instead")
def test_a_new_thread_is_announced():
    calls = []
    with ExitStack() as undo:
        internals.before_each_new_thread(undo, lambda: calls.append("announced"))
        (thread := threading.Thread(target=calls.append, args=["ran"])).start()
        thread.join()
    assert calls == ["announced", "ran"]
