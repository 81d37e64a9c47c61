"""Ordinary programs on ordinary libraries. Nothing in them but `world` knows of the simulator."""

import asyncio
import datetime
import http.client
import signal
import ssl
import tempfile
from contextlib import asynccontextmanager, closing
from functools import cache
from typing import Annotated

import aiohttp
import anyio
import fastapi
import httpx
import uvicorn
import websockets
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


@cache
def tls_contexts():
    """For a server and its clients. The length of an elliptic-curve signature varies by real chance."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=web")
    validity = datetime.datetime(1999, 1, 1), datetime.datetime(2999, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("web")]), critical=False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with tempfile.NamedTemporaryFile() as file:
        file.write(secret + certificate)
        file.flush()
        server.load_cert_chain(file.name)
    client.load_verify_locations(cadata=certificate.decode())
    return server, client


SERVER_TLS, CLIENT_TLS = tls_contexts()


async def aiohttp_server(node):
    async def shout(request):
        return web.Response(body=(await request.read()).upper())

    async def chat(request):
        await (socket := web.WebSocketResponse(heartbeat=5)).prepare(request)
        async for message in socket:
            await socket.send_str(message.data[::-1])
        return socket

    async def source(request):
        return web.FileResponse(__file__)

    app = web.Application()
    app.add_routes([web.post("/shout", shout), web.get("/chat", chat), web.get("/source", source)])
    await (runner := web.AppRunner(app, handle_signals=True)).setup()
    await web.TCPSite(runner, port=80).start()
    await web.TCPSite(runner, port=443, ssl_context=SERVER_TLS).start()


def fastapi_app(world):
    @asynccontextmanager
    async def lifespan(app):
        yield
        world.record("shut down")

    app = fastapi.FastAPI(lifespan=lifespan)

    def session():
        world.record("opened")
        yield 10
        world.record("closed")

    @app.get("/add/{amount}")
    def add(amount: int, base: Annotated[int, fastapi.Depends(session)]):
        return anyio.from_thread.run(asyncio.sleep, 1, base + amount)

    return app


async def start(world, main):
    world.spawn("web", main)
    await asyncio.sleep(1)


@scenario
async def aiohttp_both_ways(world):
    await start(world, aiohttp_server)

    async def shout(url, text):
        async with session.post(f"{url}/shout", data=text, ssl=CLIENT_TLS) as response:
            assert await response.text() == text.upper()
            world.record("answered", url=url, length=len(text))

    async with aiohttp.ClientSession() as session:
        texts = "a", "bc", "d" * 100_000
        await asyncio.gather(*(shout(url, text) for url in ("http://web", "https://web") for text in texts))
        async with session.get("http://web/source") as response:
            assert "this very line" in await response.text()
        async with session.ws_connect("http://web/chat") as chat:
            await chat.send_str("abc")
            assert await chat.receive_str() == "cba"


@scenario
async def aiohttp_through_a_crash_and_a_partition(world):
    await start(world, aiohttp_server)

    def terminate(name):
        world.signal(name, signal.SIGTERM)

    async def ask():
        try:
            async with session.post("http://web/shout", data="a") as response:
                return await response.text()
        except (aiohttp.ClientConnectorError, TimeoutError) as error:
            return type(error).__name__

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10)) as session:
        answers = []
        for upset in world.restart, world.crash, world.restart, terminate, world.restart:
            upset("web")
            await asyncio.sleep(1)
            answers.append(await ask())
        world.partition("scenario", "web")
        assert [*answers, await ask()] == [*["A", "ClientConnectorError"] * 2, "A", "TimeoutError"]


async def add_with(client, world):
    async def add(amount):
        assert (await client.get(f"/add/{amount}")).json() == 10 + amount
        world.record("added", amount=amount)

    started_s = world.clock.monotonic()
    await asyncio.gather(*map(add, range(3)))
    assert world.clock.monotonic() - started_s < 2


@scenario
async def fastapi_without_a_network(world):
    transport = httpx.ASGITransport(fastapi_app(world))
    async with httpx.AsyncClient(transport=transport, base_url="http://web") as client:
        await add_with(client, world)


@scenario
async def fastapi_on_uvicorn(world):
    def serve(node):
        return uvicorn.Server(uvicorn.Config(fastapi_app(world), "0.0.0.0", 80, log_config=None)).serve()

    await start(world, serve)
    async with httpx.AsyncClient(base_url="http://web", verify=CLIENT_TLS, trust_env=False) as client:
        await add_with(client, world)
        asking = asyncio.create_task(client.get("/add/1"))
        await asyncio.sleep(0.5)
        world.signal("web", signal.SIGTERM)
        assert (await asking).json() == 11
        await asyncio.sleep(1)
        assert [event.name for event in world.trace() if event.name in ("shut down", "sim.process.exit")] == [
            "shut down",
            "sim.process.exit",
        ]
        world.restart("web")
        await asyncio.sleep(1)
        await add_with(client, world)
    await asyncio.sleep(1)


@scenario
async def httpx_keeps_its_tls_connection(world):
    await start(world, aiohttp_server)
    async with httpx.AsyncClient(verify=CLIENT_TLS, trust_env=False) as client:
        for _ in range(2):
            assert (await client.post("https://web/shout", content=b"abc")).text == "ABC"
    assert sum(event.name == "sim.stream.connect" for event in world.trace()) == 1


@scenario
async def streams_turn_to_tls(world):
    async def shout(reader, writer):
        with closing(writer):
            await writer.start_tls(SERVER_TLS)
            writer.write((await reader.readline()).upper())

    await start(world, lambda node: asyncio.start_server(shout, port=25))
    reader, writer = await asyncio.open_connection("web", 25)
    with closing(writer):
        await writer.start_tls(CLIENT_TLS, server_hostname="web")
        writer.write(b"abc\n")
        assert await reader.read() == b"ABC\n"


@scenario
async def a_blocking_client_in_a_thread(world):
    def ask():
        with closing(http.client.HTTPConnection("web", timeout=5)) as connection:
            connection.request("POST", "/shout", b"abc")
            return connection.getresponse().read()

    await start(world, aiohttp_server)
    assert await asyncio.to_thread(ask) == b"ABC"


@scenario
async def anyio_streams(world):
    async def shout(stream):
        async with stream:
            async for data in stream:
                await stream.send(data.upper())

    async def serve(node):
        async with await anyio.create_tcp_listener(local_port=7) as listener:
            await listener.serve(shout)

    async def ask(text):
        async with await anyio.connect_tcp("web", 7) as stream:
            await stream.send(text)
            await stream.send_eof()
            assert b"".join([data async for data in stream]) == text.upper()
            world.record("answered", text=text)

    await start(world, serve)
    async with anyio.create_task_group() as group:
        for text in b"one", b"two", b"three":
            group.start_soon(ask, text)


@scenario
async def websockets_with_keepalive(world):
    async def reverse(connection):
        try:
            async for message in connection:
                await connection.send(message[::-1])
        except websockets.ConnectionClosedError:
            world.record("the server gave up")

    async def serve(node):
        async with websockets.serve(reverse, port=80) as server:
            await server.serve_forever()

    await start(world, serve)
    async with websockets.connect("ws://web", proxy=None) as connection:
        await connection.send("abc")
        await asyncio.sleep(100)
        assert await connection.recv() == "cba"
        world.partition("scenario", "web")
        await connection.wait_closed()
        assert connection.protocol.close_sent.reason == "keepalive ping timeout"
