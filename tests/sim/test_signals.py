import _signal
import _socket
import asyncio
import os
import queue
import select
import signal
import socket
import sys
import threading
import time
from signal import raise_signal

import pytest
from anyio._backends._asyncio import AsyncIOBackend

from lzreplay.sim import run_sim_case

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has few signals")


def story(prepare, number):
    """What a process records, and whether it exits, when it is sent a signal."""

    async def scenario(world):
        async def background():
            try:
                await asyncio.Event().wait()
            finally:
                world.record("cancelled")

        async def main(node):
            stop, task = asyncio.Event(), asyncio.create_task(background())
            prepare(stop)
            try:
                await stop.wait()
                world.record("stopped")
            finally:
                world.record("cleaned", running=not task.done())

        world.spawn("server", main)
        await asyncio.sleep(1)
        world.signal("server", number)
        await asyncio.sleep(1)

    report = run_sim_case(scenario)
    assert report.failure is None, report.failure
    names = [event.name.replace("sim.process.exit", "exit") for event in report.trace]
    return " ".join(name for name in names if not name.startswith("sim."))


def on_the_loop(callback):
    return asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, callback)


@pytest.mark.parametrize(
    ("prepare", "name", "expected"),
    [
        (lambda stop: on_the_loop(stop.set), "SIGTERM", "stopped cleaned cancelled exit"),
        (
            lambda stop: signal.signal(signal.SIGHUP, lambda *_: stop.set()),
            "SIGHUP",
            "stopped cleaned cancelled exit",
        ),
        (lambda stop: on_the_loop(sys.exit), "SIGTERM", "cleaned cancelled exit"),
        (lambda stop: on_the_loop(asyncio.current_task().cancel), "SIGTERM", "cleaned cancelled exit"),
        (lambda stop: on_the_loop(stop.set), "SIGINT", "cleaned cancelled exit"),
        (lambda stop: on_the_loop(stop.set), "SIGKILL", "exit"),
        (lambda stop: None, "SIGTERM", "exit"),
        (lambda stop: on_the_loop(int), "SIGTERM", ""),
        (lambda stop: signal.signal(signal.SIGTERM, signal.SIG_IGN), "SIGTERM", ""),
        (lambda stop: None, "SIGCHLD", ""),
    ],
)
def test_a_process_takes_a_signal_as_under_asyncio_run(prepare, name, expected):
    assert story(prepare, signal.Signals[name]) == expected


def test_handlers_belong_to_one_life_of_one_process():
    async def scenario(world):
        heard = []

        async def main(node):
            if not heard:
                on_the_loop(lambda: heard.append(node.name))

        on_the_loop(lambda: heard.append("scenario"))
        for name in "ab":
            world.spawn(name, main)
        await asyncio.sleep(1)
        for name in "b", "scenario":
            world.signal(name, signal.SIGTERM)
        await asyncio.sleep(1)
        world.crash("a")
        world.restart("a")
        await asyncio.sleep(1)
        world.signal("a", signal.SIGTERM)
        await asyncio.sleep(1)
        assert heard == ["b", "scenario"]

    assert run_sim_case(scenario).failure is None


def test_a_sender_that_was_imported_by_name_is_simulated():
    async def scenario(world):
        signal.signal(signal.SIGWINCH, lambda *_: world.record("heard"))
        raise_signal(signal.SIGWINCH)

    assert [event.name for event in run_sim_case(scenario).trace] == ["heard"]


def test_a_killed_process_keeps_its_unsynced_writes_and_loses_its_connections():
    async def scenario(world):
        async def store(reader, writer):
            node.disk.append("log", b"unsynced")
            await reader.read()

        node = world.spawn("server", lambda node: asyncio.start_server(store, None, 80))
        await asyncio.sleep(1)
        reader, writer = await asyncio.open_connection("server", 80)
        await asyncio.sleep(1)
        world.signal("server", signal.SIGKILL)
        assert await reader.read() == b""
        writer.close()
        assert node.disk.read("log") == b"unsynced"

    assert [run_sim_case(scenario, seed=seed).failure for seed in range(10)] == [None] * 10


@pytest.mark.parametrize("plain", [False, True])
def test_an_error_in_a_handler_fails_the_run(plain):
    async def scenario(world):
        def main(node):
            signal.signal(signal.SIGTERM, lambda *_: 1 / 0) if plain else on_the_loop(lambda: 1 / 0)

        world.spawn("server", main)
        await asyncio.sleep(1)
        world.signal("server", signal.SIGTERM)
        await asyncio.sleep(1)

    assert run_sim_case(scenario).failure.error_type == "ZeroDivisionError"


@pytest.mark.parametrize(
    ("name", "number", "message"),
    [
        ("scenario", signal.SIGTERM, "would end the scenario itself"),
        ("server", getattr(signal, "SIGSTOP", None), "would pause a process"),
        ("idle", signal.SIGTERM, "has no process"),
        ("server", "TERM", "'TERM' is not a signal"),
    ],
)
def test_a_signal_that_cannot_be_simulated_is_a_usage_error(name, number, message):
    async def scenario(world):
        world.node("idle")
        world.spawn("server", lambda node: None)
        await asyncio.sleep(1)
        world.signal(name, number)

    failure = run_sim_case(scenario).failure
    assert failure.kind == "usage_error" and message in failure.message


def test_a_run_inside_a_run_leaves_the_outer_one_its_sockets():
    async def listen(world):
        (await asyncio.start_server(print, None, 80)).close()

    async def scenario(world):
        assert run_sim_case(listen).failure is None
        await listen(world)

    assert run_sim_case(scenario).failure is None


def test_nothing_stays_patched_and_no_real_handler_is_set():
    owners = _signal, _socket, select, signal, socket, socket.socket, os, threading, queue, AsyncIOBackend

    def snapshot():
        return [dict(vars(owner)) for owner in owners], signal.getsignal(signal.SIGTERM)

    async def scenario(world):
        signal.signal(signal.SIGTERM, print)
        await asyncio.to_thread(int)

    run_sim_case(scenario)
    before = snapshot()
    assert "lzreplay" not in str([getattr(each, "__module__", "") for each in vars(threading).values()])
    assert run_sim_case(scenario).failure is None
    assert snapshot() == before and before[1] is not print and "__new__" not in vars(socket.socket)


def interrupted(main):
    """The failure of a process that gets SIGINT after a second, and the seconds at which it exits."""

    async def scenario(world):
        world.spawn("server", main)
        await asyncio.sleep(1)
        world.signal("server", signal.SIGINT)
        await asyncio.sleep(10)

    report = run_sim_case(scenario)
    return report.failure, [
        event.time_ns // 10**9 for event in report.trace if event.name == "sim.process.exit"
    ]


def test_an_error_in_the_clean_up_of_an_exit_fails_the_run():
    async def flush():
        try:
            await asyncio.sleep(9)
        finally:
            int("x")

    async def main(node):
        await asyncio.wait([asyncio.create_task(flush())])

    assert interrupted(main)[0].error_type == "ValueError"


@pytest.mark.parametrize(("busy_s", "exits"), [(5, [5]), (500, [])])
def test_an_exit_waits_for_the_executor(busy_s, exits):
    assert interrupted(lambda node: asyncio.to_thread(time.sleep, busy_s)) == (None, exits)


def test_a_process_that_raises_the_signal_again_as_it_returns_exits():
    async def main(node):
        stop = asyncio.Event()
        previous = signal.signal(signal.SIGINT, lambda *_: stop.set())
        await stop.wait()
        signal.signal(signal.SIGINT, previous)
        signal.raise_signal(signal.SIGINT)

    assert interrupted(main) == (None, [1])


def test_a_thread_may_send_a_signal_but_not_set_a_handler():
    async def scenario(world):
        stop = asyncio.Event()
        signal.signal(signal.SIGWINCH, lambda *_: stop.set())
        await asyncio.gather(stop.wait(), asyncio.to_thread(signal.raise_signal, signal.SIGWINCH))
        with pytest.raises(ValueError, match="main thread"):
            await asyncio.to_thread(signal.signal, signal.SIGTERM, print)
        with pytest.raises(RuntimeError, match="main thread"):
            await asyncio.to_thread(asyncio.get_running_loop().add_signal_handler, signal.SIGTERM, print)

    assert run_sim_case(scenario).failure is None
