import asyncio
import errno
import selectors
import socket
import ssl
from contextlib import closing, suppress

import pytest

from lzreplay.sim import (
    Faults,
    ReplayCapsule,
    ReplayIdentity,
    replay_sim_case,
    run_sim_case,
    search_seeds,
    shrink_sim_case,
)

WHOLE_WRITES = {"stream_split": 0, "stream_merge": 0}
# asyncio closes a writer that is dropped, with a warning.
WRITERS = []


@pytest.fixture(autouse=True)
def forget_writers():
    yield
    WRITERS.clear()


def passes(scenario, seeds=5, **faults):
    for seed in range(seeds):
        failure = run_sim_case(scenario, seed=seed, faults=Faults(**faults)).failure
        assert failure is None, failure.traceback or failure


async def echo(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)


async def start(world, handler=echo, host=None, name="server"):
    def serve(reader, writer):
        WRITERS.append(writer)
        return handler(reader, writer)

    world.spawn(name, lambda node: asyncio.start_server(serve, host, 80))
    await asyncio.sleep(0.1)


async def dial(host, port):
    reader, writer = await asyncio.open_connection(host, port)
    WRITERS.append(writer)
    return reader, writer


async def echoed(reader, writer, data=b"ping"):
    writer.write(data)
    return await reader.readexactly(len(data)) == data


async def connect(world, handler=echo):
    await start(world, handler)
    ends = await dial("server", 80)
    await asyncio.sleep(0.1)
    return ends


def counting(read_message, pipelined):
    async def scenario(world):
        async def count(reader, writer):
            with closing(writer):
                while message := await read_message(reader):
                    amount = message.removeprefix(b"add ").removesuffix(b"\n")
                    if not (amount.isdigit() and message.endswith(b"\n")):
                        raise AssertionError(message)
                    writer.write(b"ok\n")

        reader, writer = await connect(world, count)
        with closing(writer):
            for amount in 10, 200, 3000:
                writer.write(b"add %d\n" % amount)
                if not pipelined:
                    await reader.readline()
            writer.write_eof()
            await reader.read()

    return scenario


@pytest.mark.parametrize(
    ("pipelined", "faults", "cause"),
    [(False, Faults(), "sim.fault.stream.split"), (True, Faults(stream_split=0), "sim.fault.stream.merge")],
)
def test_taking_a_read_for_a_message_is_found_shrunk_and_replayed(pipelined, faults, cause):
    scenario = counting(lambda reader: reader.read(100), pipelined)
    reports = (run_sim_case(scenario, seed=seed, faults=faults) for seed in range(20))
    found = max(
        (report for report in reports if report.failure), key=lambda report: len(report.injected_faults)
    )
    assert (found.failure.kind, found.failure.error_type) == ("raised", "AssertionError")

    shrunk = shrink_sim_case(scenario, found)
    assert sum(each.selected for each in shrunk.tape) < sum(each.selected for each in found.tape) / 100
    assert [event.name for event in shrunk.injected_faults] == [cause]

    identity = ReplayIdentity(build="build", sut="counter")
    capsule = ReplayCapsule.decode(ReplayCapsule.encode(shrunk, identity))
    replays = [replay_sim_case(scenario, capsule, identity) for _ in range(100)]
    assert [(each.failure, each.trace) for each in replays] == [(shrunk.failure, shrunk.trace)] * 100


@pytest.mark.parametrize("pipelined", [False, True])
def test_a_server_that_frames_its_messages_passes(pipelined):
    assert not search_seeds(counting(lambda reader: reader.readline(), pipelined), 40).failures


@pytest.mark.parametrize("pipelined", [False, True])
def test_without_splits_and_merges_each_write_is_one_read(pipelined):
    passes(counting(lambda reader: reader.read(100), pipelined), 20, **WHOLE_WRITES)


def test_the_length_at_the_start_of_a_long_message_gets_split():
    async def scenario(world):
        served = asyncio.Queue()
        reader, _ = await connect(world, lambda _, writer: served.put_nowait(writer))
        (await served.get()).write(bytes(50_000))
        assert len(await reader.read(4)) == 4

    [found] = search_seeds(scenario, 100).failures
    assert found.failure.error_type == "AssertionError"


def test_a_disabled_fault_draws_nothing():
    faults = Faults(**WHOLE_WRITES, max_latency_s=0.001, max_thread_delay_s=0)

    async def scenario(world):
        assert await echoed(*await connect(world))
        await asyncio.to_thread(int)
        world.crash("server")

    report = run_sim_case(scenario, faults=faults)
    assert report.failure is None
    assert {decision.site_id.split(".")[0] for decision in report.tape} == {"scheduler"}


def test_loss_delays_a_stream_and_never_damages_it():
    async def scenario(world):
        reader, writer = await connect(world)
        for number in range(20):
            writer.write(b"%d," % number)
        writer.write_eof()
        assert await reader.read() == b"".join(b"%d," % number for number in range(20))
        assert world.clock.monotonic() > 0.5

    passes(scenario, message_loss=0.4, message_duplication=0.5)


def test_a_small_send_buffer_shows_two_ends_that_write_before_they_read():
    def scenario_with(buffer_bytes):
        async def talk(reader, writer):
            if buffer_bytes:
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, buffer_bytes)
            writer.write(bytes(10**6))
            await writer.drain()
            await reader.readexactly(10**6)
            writer.close()

        async def scenario(world):
            await talk(*await connect(world, talk))

        return scenario

    assert run_sim_case(scenario_with(None)).failure is None
    assert run_sim_case(scenario_with(8192)).failure.kind == "deadlock"


def test_names_resolve_to_nodes():
    async def scenario(world):
        await start(world, name="Billing.Internal")
        await start(world, name="10.1.2.3", host="::")
        loop = asyncio.get_running_loop()
        [(*_, address)] = await loop.getaddrinfo("billing.internal", 80, type=socket.SOCK_STREAM)
        assert await loop.getnameinfo(address) == ("Billing.Internal", "80")
        assert socket.gethostbyname("localhost") == "127.0.0.1"
        assert socket.gethostname() == socket.getfqdn() == "scenario"
        for host in "Billing.Internal", address[0], "10.1.2.3":
            reader, writer = await dial(host, 80)
            with closing(writer):
                assert await echoed(reader, writer)
        with pytest.raises(socket.gaierror, match="no node is named 'shipping'"):
            await dial("shipping", 80)
        with pytest.raises(OSError, match="unreachable"):
            await dial("198.18.9.9", 80)

    passes(scenario)


def test_each_node_has_its_own_localhost():
    async def scenario(world):
        await start(world, host="localhost")
        for host in "server", "localhost":
            with pytest.raises(ConnectionRefusedError):
                await dial(host, 80)
        await asyncio.start_server(echo, "localhost", 80)
        assert await echoed(*await dial("localhost", 80))
        with pytest.raises(OSError):
            await asyncio.start_server(echo, "server", 81)

    passes(scenario)


def test_nothing_reaches_a_real_socket():
    async def scenario(world):
        with pytest.raises(ConnectionRefusedError):
            await dial(*real.getsockname())
        await asyncio.start_server(echo, *real.getsockname())

    with socket.create_server(("127.0.0.1", 0)) as real:
        passes(scenario)
        real.setblocking(False)
        with pytest.raises(BlockingIOError):
            real.accept()


def test_a_partition_holds_data_until_it_heals():
    async def scenario(world):
        reader, writer = await connect(world)
        writer.write(b"in flight ")
        world.partition("scenario", "server")
        writer.write(b"and later")
        connecting = asyncio.create_task(dial("server", 80))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reader.read(1), 60)
        assert not connecting.done()
        world.heal()
        assert await asyncio.wait_for(reader.readexactly(19), 1) == b"in flight and later"
        assert await echoed(*await connecting)

    passes(scenario)


@pytest.mark.parametrize(("doing", "limit_s"), [("connect", 127), ("write", 924), ("keepalive", 7875)])
def test_a_long_partition_times_out_as_on_linux(doing, limit_s):
    async def scenario(world):
        reader, writer = await connect(world)
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_KEEPALIVE, doing == "keepalive"
        )
        world.partition("scenario", "server")
        started_s = world.clock.monotonic()
        if doing == "write":
            writer.write(b"x")
        with pytest.raises(TimeoutError) as caught:
            await (dial("server", 80) if doing == "connect" else reader.read())
        assert caught.value.errno == errno.ETIMEDOUT
        assert int(world.clock.monotonic() - started_s) == limit_s

    passes(scenario)


def test_an_idle_reader_never_learns_of_a_partition():
    async def scenario(world):
        reader, _ = await connect(world)
        world.partition("scenario", "server")
        await reader.read()

    assert run_sim_case(scenario).failure.kind == "deadlock"


@pytest.mark.parametrize("on_purpose", [False, True])
def test_a_reset_reaches_both_ends(on_purpose):
    async def scenario(world):
        served = asyncio.Queue()
        reader, writer = await connect(world, lambda *ends: served.put_nowait(ends))
        writer.write(b"lost")
        if on_purpose:
            world.reset_connections("server", ["scenario"])
        for each in reader, (await served.get())[0]:
            with pytest.raises(ConnectionResetError):
                await each.read()

    passes(scenario, connection_reset=0 if on_purpose else 1)


def test_a_crash_ends_connections_and_frees_the_port():
    async def scenario(world):
        async def last_words(reader, writer):
            try:
                writer.write(await reader.readline())
                world.crash("server")
            finally:
                writer.write(b"from the dead")

        reader, writer = await connect(world, last_words)
        writer.write(b"sent before\n")
        assert await reader.read() == b"sent before\n"
        with pytest.raises(ConnectionRefusedError):
            await dial("server", 80)
        world.restart("server")
        await asyncio.sleep(0.1)
        (await dial("server", 80))[1].transport.pause_reading()

    passes(scenario)


def test_a_crash_with_unread_data_resets():
    async def scenario(world):
        reader, writer = await connect(world, lambda _, writer: writer.transport.pause_reading())
        writer.write(b"unread")
        await asyncio.sleep(1)
        world.crash("server")
        with pytest.raises(ConnectionResetError):
            await reader.read()

    passes(scenario)


def test_a_silent_crash_shows_only_after_the_restart():
    async def scenario(world):
        reader, writer = await connect(world)
        world.crash("server")
        writer.write(b"anybody?")
        for attempt in reader.read(), dial("server", 80):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(attempt, 10)
        world.restart("server")
        with pytest.raises(ConnectionResetError):
            await asyncio.wait_for(reader.read(), 1)

    passes(scenario, silent_crash=1)


def test_a_server_that_only_has_protocols_crashes_too():
    class Echo(asyncio.Protocol):
        def connection_made(self, transport):
            self.data_received = transport.write

    async def scenario(world):
        world.spawn("server", lambda node: asyncio.get_running_loop().create_server(Echo, None, 80))
        await asyncio.sleep(1)
        reader, writer = await dial("server", 80)
        await asyncio.sleep(1)
        world.faults = Faults(process_crash=0.2)
        with pytest.raises((asyncio.IncompleteReadError, ConnectionError)):
            for _ in range(1000):
                await echoed(reader, writer)

    passes(scenario)


@pytest.mark.parametrize("where", ["handler", "factory", "connection_made", "data_received", "eof_received"])
def test_an_error_in_a_server_fails_the_run(where):
    def fail(*arguments):
        raise LookupError

    async def failing_handler(reader, writer):
        with closing(writer):
            fail()

    async def scenario(world):
        protocol = fail if where == "factory" else type("Failing", (asyncio.Protocol,), {where: fail})
        if where == "handler":
            await asyncio.start_server(failing_handler, None, 80)
        else:
            await asyncio.get_running_loop().create_server(protocol, None, 80)
        _, writer = await dial("localhost", 80)
        writer.write(b"x")
        writer.close()
        await asyncio.sleep(1)

    failure = run_sim_case(scenario).failure
    assert (failure.kind, failure.error_type) == ("raised", "LookupError")


async def block_the_loop(loop, real):
    with socket.create_server(("", 80)) as listener:
        listener.accept()


async def use_a_selector(loop, real):
    with socket.socket() as sock, selectors.PollSelector() as selector:
        selector.register(sock, selectors.EVENT_READ)


async def open_udp(loop, real):
    socket.socket(type=socket.SOCK_DGRAM)


async def wrap_in_blocking_tls(loop, real):
    with socket.socket() as sock:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(sock, server_hostname="server")


async def watch_a_real_socket(loop, real):
    loop.add_reader(real, print)


@pytest.mark.parametrize(
    ("attempt", "what"),
    [
        (block_the_loop, "a socket that blocks the loop"),
        (watch_a_real_socket, "a real socket"),
        (use_a_selector, "a selector of your own"),
        (open_udp, "not for TCP"),
        (wrap_in_blocking_tls, "a real socket"),
        (lambda loop, real: loop.sock_sendall(real, b"x"), "opened outside"),
        (lambda loop, real: asyncio.open_connection(sock=real), "opened outside"),
        (lambda loop, real: loop.create_unix_server(print, "no.sock"), "create_unix_server"),
    ],
)
def test_what_is_not_simulated_is_refused_at_the_users_line(attempt, what):
    async def scenario(world):
        with suppress(Exception):
            await attempt(asyncio.get_running_loop(), real)

    real, other = socket.socketpair()
    with real, other:
        failure = run_sim_case(scenario).failure
        with pytest.raises(BlockingIOError):
            other.recv(1, socket.MSG_DONTWAIT)
    assert failure.kind == "usage_error" and what in failure.message
    assert "test_streams.py" in failure.location


def test_a_server_is_not_given_a_real_listener():
    with socket.socket() as real:
        real.bind(("127.0.0.1", 0))
        failure = run_sim_case(lambda world: asyncio.start_server(echo, sock=real)).failure
        assert failure.kind == "usage_error" and not real.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
