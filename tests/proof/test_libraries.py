"""Libraries that read variables, or open connections, out of the sight of Python's hooks."""

import socketserver
import threading

import pytest

from tests.proof.test_variables import prove_till

SETTINGS = {
    "environs": 'import environs; MODE = environs.Env(prefix="APP_").str("MODE", "live")',
    "pydantic-settings": """import pydantic_settings
class Settings(pydantic_settings.BaseSettings, env_prefix="APP_"):
    mode: str = "live"
MODE = Settings().mode""",
}


@pytest.mark.parametrize("library", SETTINGS)
def test_a_variable_that_a_settings_library_reads_under_a_prefix_is_varied(project, library):
    code, report = prove_till(project, SETTINGS[library], '1 + (MODE == "test")')
    found = [(one["cause"], one["detail"].partition(";")[0]) for one in report["findings"]]
    assert (code, found) == (1, [("environment", "seen with APP_MODE='test'")])


@pytest.fixture
def server():
    """It hangs up on each connection, and counts them."""

    class Counts(socketserver.BaseRequestHandler):
        def handle(self):
            self.server.connections += 1

    with socketserver.TCPServer(("127.0.0.1", 0), Counts) as counting:
        counting.connections = 0
        threading.Thread(target=counting.serve_forever, args=[0.01]).start()
        yield counting
        counting.shutdown()


def defaults_of(server):
    """Whatever is left out of a connection string leads to the test's own server."""
    host, port = server.server_address
    return {"PGHOST": host, "PGHOSTADDR": host, "PGPORT": str(port), "no_grpc_proxy": host}


def connecting(call, when):
    driver = call.removeprefix("asyncio.run(").partition(".")[0]
    return f"import asyncio, contextlib, {driver}\nwith contextlib.suppress(Exception): {when} and {call}"


@pytest.mark.parametrize(
    "call",
    [
        'psycopg.connect("")',
        "psycopg.Connection.connect()",
        "asyncio.run(psycopg.AsyncConnection.connect())",
        'psycopg2.connect("")',
        'grpc.insecure_channel("127.0.0.1:{port}").unary_unary("/a/b")(b"", timeout=5)',
    ],
)
def test_an_import_is_stopped_before_a_driver_connects(project, server, call):
    settings = connecting(call.format(port=server.server_address[1]), 'os.getenv("AUDIT")')
    code, report = prove_till(project, settings, "1", env=defaults_of(server))
    (stopped,) = report["notes"]["stopped"]
    assert (code, server.connections) == (0, 0)
    assert stopped.startswith("a run with AUDIT='7' was about to open a connection")


def test_a_driver_may_connect_where_the_control_did_and_not_to_its_default(project, server):
    settings = connecting('psycopg.connect("" if os.getenv("LOCAL") else "dbname=shop")', "True")
    code, report = prove_till(project, settings, "1", env=defaults_of(server))
    (stopped,) = report["notes"]["stopped"]
    assert (code, server.connections > 0, "LOCAL='7'" in stopped) == (0, True, True)
