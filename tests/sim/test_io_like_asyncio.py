"""Each program runs on real asyncio over loopback, and then in the simulator, where it must end the same.

A program returns only what asyncio and Linux guarantee, so every seed has to give the real answer.
"""

import asyncio
import contextvars
import errno
import io
import os
import queue
import select
import signal
import socket
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lzreplay.sim import Faults, run_sim_case

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulator follows Linux")

HOST = "127.0.0.1"
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@asynccontextmanager
async def connected():
    """The reader and writer of a client, and those of the server's end."""
    accepted = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), HOST, 0)
    client = await asyncio.open_connection(*server.sockets[0].getsockname())
    served = await accepted.get()
    try:
        yield *client, *served
    finally:
        client[1].transport.abort()
        served[1].transport.abort()
        server.close()
        await asyncio.sleep(0)


async def outcome_of(awaitable):
    try:
        return await awaitable
    except Exception as error:
        return type(error).__name__


class Diary(asyncio.Protocol):
    """Lists its callbacks, with neighbouring pieces of data joined."""

    def __init__(self):
        self.calls, self.made, self.lost = [], asyncio.Event(), asyncio.Event()

    def connection_made(self, transport):
        self.transport = transport
        self.calls.append("made")
        self.made.set()

    def data_received(self, data):
        earlier = self.calls.pop() if isinstance(self.calls[-1], bytes) else b""
        self.calls.append(earlier + data)

    def eof_received(self):
        self.calls.append("eof")

    def pause_writing(self):
        self.calls.append("pause")

    def resume_writing(self):
        self.calls.append("resume")

    def connection_lost(self, error):
        self.calls.append(f"lost {type(error).__name__}")
        self.lost.set()


class BufferedDiary(Diary, asyncio.BufferedProtocol):
    def get_buffer(self, hint):
        self.buffer = bytearray(3)
        return self.buffer

    def buffer_updated(self, count):
        self.data_received(bytes(self.buffer[:count]))


@asynccontextmanager
async def protocols(served):
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: served, HOST, 0) as server:
        _, client = await loop.create_connection(Diary, *server.sockets[0].getsockname())
        await served.made.wait()
        yield client
        await client.lost.wait()
        await served.lost.wait()


@program
async def bytes_arrive_in_order():
    async with connected() as (_, writer, reader, _):
        for number in range(20):
            writer.write(b"%d," % number)
        writer.writelines([b"a", bytearray(b"b"), memoryview(b"c")])
        writer.close()
        return await reader.read()


@program
async def a_half_closed_connection_still_answers():
    async with connected() as (reader, writer, served_reader, served_writer):
        writer.write(b"question")
        writer.write_eof()
        served_writer.write((await served_reader.read()).upper())
        served_writer.close()
        return await reader.read(), reader.at_eof()


@program
async def an_early_end_cuts_a_read_short():
    async with connected() as (reader, _, _, writer):
        writer.write(b"abc")
        writer.close()
        return await outcome_of(reader.readexactly(4))


@program
async def callbacks_come_in_order():
    outcomes = []
    for served in Diary(), BufferedDiary():
        async with protocols(served) as client:
            client.transport.write(b"one two")
            client.transport.write(b" three")
            client.transport.close()
            client.calls.append("closed")
        outcomes += client.calls, served.calls
    return outcomes


@program
async def a_connection_is_returned_before_its_first_data():
    class Greeter(Diary):
        def connection_made(self, transport):
            transport.write(b"hello")
            transport.close()

    loop = asyncio.get_running_loop()
    async with await loop.create_server(Greeter, HOST, 0) as server:
        _, client = await loop.create_connection(Diary, *server.sockets[0].getsockname())
        client.calls.append("returned")
        await client.lost.wait()
    return client.calls


@program
async def a_paused_reader_holds_up_the_writer():
    async with protocols(served := Diary()) as client:
        served.transport.pause_reading()
        client.transport.write(bytes(2**24))
        await asyncio.sleep(0.05)
        before = list(client.calls), list(served.calls), client.transport.get_write_buffer_size() > 0
        served.data_received = lambda data: sizes.append(len(data))
        sizes = []
        served.transport.resume_reading()
        client.transport.close()
    return before, client.calls, sum(sizes), max(sizes) <= 2**18


@program
async def abort_is_an_end_for_a_peer_whose_data_was_read():
    async with protocols(served := Diary()) as client:
        client.transport.abort()
    return client.calls, served.calls


@program
async def closing_with_unread_data_resets():
    async with protocols(served := Diary()) as client:
        served.transport.pause_reading()
        client.transport.write(b"unread")
        await asyncio.sleep(0.05)
        served.transport.close()
    return client.calls, served.calls


@program
async def lingering_for_no_time_resets():
    async with connected() as (reader, _, _, writer):
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        writer.close()
        return await outcome_of(reader.read())


@program
async def the_second_write_to_a_closed_peer_fails():
    async with connected() as (reader, writer, _, served):
        served.close()
        outcomes = [await reader.read()]
        for _ in range(2):
            writer.write(b"x")
            outcomes.append(await outcome_of(writer.drain()))
            await asyncio.sleep(0.05)
        return outcomes, await outcome_of(writer.wait_closed())


@program
async def a_port_is_refused_then_taken_then_free():
    with closing(socket.socket()) as bound:
        bound.bind((HOST, 0))
        address = bound.getsockname()
        outcomes = [await outcome_of(asyncio.open_connection(*address))]
    async with await asyncio.start_server(print, *address) as server:
        with pytest.raises(OSError) as caught:
            await asyncio.start_server(print, *address)
        outcomes += errno.errorcode[caught.value.errno], server.is_serving()
    async with await asyncio.start_server(print, *address, start_serving=False) as again:
        return outcomes, server.sockets, server.is_serving(), again.is_serving()


@program
async def both_ends_agree_on_their_addresses():
    async with connected() as (_, client, _, served):
        sock = client.get_extra_info("socket")
        return (
            client.get_extra_info("sockname") == served.get_extra_info("peername") == sock.getsockname(),
            client.get_extra_info("peername") == served.get_extra_info("sockname") == sock.getpeername(),
            (sock.getsockname()[0], sock.family, sock.type, sock.proto, sock.gettimeout()),
            sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY),
            client.get_extra_info("sslcontext"),
        )


@program
async def serve_forever_ends_when_cancelled():
    server = await asyncio.start_server(print, HOST, 0)
    serving = asyncio.create_task(server.serve_forever())
    await asyncio.sleep(0)
    serving.cancel()
    await asyncio.wait([serving])
    return serving.cancelled(), server.is_serving()


@program
async def the_loop_works_on_bare_sockets():
    loop = asyncio.get_running_loop()
    with socket.create_server((HOST, 0)) as listener, socket.socket() as client:
        listener.setblocking(False)
        client.setblocking(False)
        await loop.sock_connect(client, listener.getsockname())
        served, address = await loop.sock_accept(listener)
        with served:
            await loop.sock_sendall(client, b"abc")
            await loop.sock_sendfile(client, io.BytesIO(b"def"))
            client.shutdown(socket.SHUT_WR)
            buffer = bytearray(1)
            await loop.sock_recv_into(served, buffer)
            while more := await loop.sock_recv(served, 2):
                buffer += more
        return buffer, address == client.getsockname(), served.fileno()


@program
async def a_listener_that_closes_resets_those_it_has_not_accepted():
    with socket.create_server((HOST, 0)) as listener:
        reader, writer = await asyncio.open_connection(*listener.getsockname())
    with closing(writer):
        return await outcome_of(reader.read())


@program
async def a_socket_that_is_dropped_is_closed():
    loop = asyncio.get_running_loop()
    with socket.create_server((HOST, 0)) as listener:
        listener.setblocking(False)
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "unraisablehook", lambda warning: None)
            await loop.sock_accept(listener)
            await asyncio.sleep(0)
        with closing(writer):
            return await reader.read()


@program
async def select_and_poll_see_an_idle_connection_end():
    def readiness(timeout_s):
        (poll := select.poll()).register(sock, select.POLLIN)
        polled = [events for _, events in poll.poll(timeout_s * 1000)]
        return polled, [len(ready) for ready in select.select([sock], [sock], [], 0)]

    async with connected() as (_, writer, _, served):
        sock = writer.get_extra_info("socket")
        writer.transport.pause_reading()
        idle = readiness(0)
        served.close()
        return idle, await asyncio.to_thread(readiness, 30)


@program
async def numeric_addresses_resolve_to_themselves():
    loop = asyncio.get_running_loop()
    numeric = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV
    return (
        await loop.getaddrinfo(HOST, "80", type=socket.SOCK_STREAM),
        await loop.getaddrinfo(
            None, 80, family=socket.AF_INET, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        ),
        await loop.getnameinfo((HOST, 80), numeric),
        await outcome_of(loop.getaddrinfo("name", 80, flags=socket.AI_NUMERICHOST)),
    )


@program
async def a_function_in_a_thread_has_the_context_and_no_loop():
    variable = contextvars.ContextVar("variable", default="unset")
    variable.set("set")
    loop = asyncio.get_running_loop()
    return (
        await asyncio.to_thread(variable.get),
        await loop.run_in_executor(None, variable.get),
        await outcome_of(asyncio.to_thread(asyncio.get_running_loop)),
        await outcome_of(asyncio.to_thread(int, "x")),
        await asyncio.to_thread(threading.get_ident) == threading.get_ident(),
    )


@program
async def one_worker_takes_its_jobs_in_order():
    loop, local, ran, ended = asyncio.get_running_loop(), threading.local(), [], []
    with ThreadPoolExecutor(1, initializer=setattr, initargs=(local, "name", "job")) as pool:
        futures = [loop.run_in_executor(pool, lambda n: ran.append((local.name, n)), n) for n in range(5)]
        for number, future in enumerate(futures):
            future.add_done_callback(lambda _, number=number: ended.append(number))
        await asyncio.gather(*futures)
    with pytest.raises(RuntimeError, match="after shutdown"):
        loop.run_in_executor(pool, int)
    return ran, ended


@program
async def leaving_an_executor_waits_for_its_jobs():
    ran = []
    with ThreadPoolExecutor(2) as pool:
        futures = [asyncio.get_running_loop().run_in_executor(pool, ran.append, n) for n in range(5)]
    return sorted(ran), await asyncio.gather(*futures)


@program
async def threads_run_while_the_loop_sleeps():
    ran = []
    future = asyncio.get_running_loop().run_in_executor(None, ran.append, "ran")
    while not ran:
        time.sleep(0.001)
    return ran, await future


@program
async def a_job_that_is_cancelled_in_the_queue_never_runs():
    loop, release, ran = asyncio.get_running_loop(), threading.Event(), []
    loop.set_default_executor(ThreadPoolExecutor(1))
    first = loop.run_in_executor(None, release.wait)
    loop.run_in_executor(None, ran.append, "cancelled").cancel()
    await asyncio.sleep(0)
    release.set()
    await loop.run_in_executor(None, ran.append, "last")
    return await first, ran


@program
async def a_thread_goes_on_after_its_timeout():
    started, release, finished = threading.Event(), threading.Event(), threading.Event()
    slow = asyncio.ensure_future(asyncio.to_thread(lambda: (started.set(), release.wait(), finished.set())))
    await asyncio.to_thread(started.wait)
    outcomes = [await outcome_of(asyncio.wait_for(slow, 0.01)), finished.is_set()]
    release.set()
    return outcomes, await asyncio.to_thread(finished.wait)


@program
async def anyio_waits_for_its_thread_unless_told_to_abandon_it():
    async def cancelled_while_running(abandon):
        def work():
            anyio.from_thread.run_sync(scope.cancel)
            release.wait(30 if abandon else 0.02)
            finished.set()
            anyio.from_thread.check_cancelled()

        release, finished = threading.Event(), threading.Event()
        with anyio.CancelScope() as scope:
            await anyio.to_thread.run_sync(work, abandon_on_cancel=abandon)
        outcome = scope.cancelled_caught, finished.is_set()
        release.set()
        return outcome, await asyncio.to_thread(finished.wait)

    return await cancelled_while_running(False), await cancelled_while_running(True)


@program
async def a_thread_calls_back_into_the_loop():
    loop, heard = asyncio.get_running_loop(), []

    def work():
        for number in range(3):
            loop.call_soon_threadsafe(heard.append, number)
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01, "answer"), loop).result()

    return await asyncio.to_thread(work), heard


@program
async def threads_share_locks_and_queues():
    lock, jobs, total = threading.RLock(), queue.Queue(1), [0]

    def add():
        amount = jobs.get(timeout=5)
        with lock, lock:
            before = total[0]
            time.sleep(0.005)
            total[0] = before + amount

    adding = asyncio.gather(*(asyncio.to_thread(add) for _ in range(3)))
    await asyncio.sleep(0)
    # These block the loop until a thread has made room.
    for amount in 1, 2, 4:
        jobs.put(amount)
    await adding
    return total, await outcome_of(asyncio.to_thread(jobs.get, timeout=0.01))


@program
async def a_thread_may_block_on_a_socket():
    async def shout(reader, writer):
        with closing(writer):
            writer.write((await reader.readline()).upper())

    def ask(address):
        with socket.create_connection(address, timeout=0.1) as sock, sock.makefile("rb") as answer:
            with suppress(TimeoutError):
                return sock.recv(1)
            sock.settimeout(None)
            sock.sendall(b"hello\n")
            return answer.read()

    async with await asyncio.start_server(shout, HOST, 0) as server:
        return await asyncio.to_thread(ask, server.sockets[0].getsockname())


@program
async def a_signal_calls_the_last_handler_later():
    loop, heard = asyncio.get_running_loop(), asyncio.Queue()
    loop.add_signal_handler(signal.SIGUSR1, heard.put_nowait, "first")
    loop.add_signal_handler(signal.SIGUSR1, heard.put_nowait, "second")
    os.kill(os.getpid(), signal.SIGUSR1)
    outcomes = [heard.qsize(), await heard.get()]
    outcomes += loop.remove_signal_handler(signal.SIGUSR1), loop.remove_signal_handler(signal.SIGUSR1)
    return outcomes, signal.getsignal(signal.SIGUSR1)


@program
async def a_plain_signal_handler_runs_at_once():
    heard = []
    previous = signal.signal(signal.SIGUSR2, lambda number, frame: heard.append(number))
    signal.raise_signal(signal.SIGUSR2)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    signal.raise_signal(signal.SIGUSR2)
    return heard, previous, signal.signal(signal.SIGUSR2, previous)


@program
async def bad_signal_handlers_are_refused():
    async def add(*arguments):
        asyncio.get_running_loop().add_signal_handler(*arguments)

    attempts = (signal.SIGKILL, print), (signal.SIGUSR1, add), (0, print), ("TERM", print)
    return [await outcome_of(add(*attempt)) for attempt in attempts]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_the_simulator_reaches_the_outcome_of_real_asyncio(program):
    real = asyncio.run(asyncio.wait_for(program(), 60))

    async def scenario(world):
        assert await program() == real

    instant = Faults(min_latency_s=0, max_latency_s=0, max_thread_delay_s=0, max_timer_lateness_s=0)
    for seed in range(8):
        failure = run_sim_case(scenario, seed=seed, faults=Faults() if seed else instant).failure
        assert failure is None, failure.traceback


CALLS = {
    "send": lambda sock: sock.send(b"ab"),
    "recv": lambda sock: sock.recv(3),
    "end writing": lambda sock: sock.shutdown(socket.SHUT_WR),
    "end reading": lambda sock: sock.shutdown(socket.SHUT_RD),
    "end both": lambda sock: sock.shutdown(socket.SHUT_RDWR),
    "close": lambda sock: sock.close(),
    "peer": lambda sock: bool(sock.getpeername()),
    "error": lambda sock: sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR),
    "linger": lambda sock: sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)),
}


async def answers_to(calls, pause_s):
    loop, answers = asyncio.get_running_loop(), []
    with socket.create_server((HOST, 0)) as listener, socket.socket() as client:
        listener.setblocking(False)
        client.setblocking(False)
        await loop.sock_connect(client, listener.getsockname())
        with (await loop.sock_accept(listener))[0] as served:
            for end in client, served:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for by_client, name in calls:
                try:
                    answers.append(CALLS[name](client if by_client else served))
                except OSError as error:
                    answers.append(errno.errorcode[error.errno])
                await asyncio.sleep(pause_s)
    return answers


@settings(max_examples=50)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from(list(CALLS))), min_size=3, max_size=8))
def test_any_calls_on_a_connection_get_the_answers_of_linux(calls):
    real = asyncio.run(answers_to(calls, 0.001))

    async def scenario(world):
        assert await answers_to(calls, 1) == real

    assert run_sim_case(scenario).failure is None
