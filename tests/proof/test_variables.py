"""Variables that are read at import or by a library, and what a made-up value must not set off."""

import os
import socket
import sys

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayUsageError
from tests.proof import subjects as s

TILL = """
import enum, logging, os
{settings}

class Till:
    def __init__(self):
        self.cents = 0

    def apply(self, event):
        self.cents += {amount}
"""
LIBRARY = """
import os, socket

def trace():
    if not os.environ.get("TRACELIB_DISABLED"):
        socket.create_connection(("127.0.0.1", {port})).close()

def rate():
    return int(os.environ.get("TRACELIB_RATE", 5))
"""


def prove_till(project, settings, amount, *options, env=None):
    project.write("app.py", TILL.format(settings=settings, amount=amount))
    project.write_log({"name": "sold", "payload": 100})
    return project.run("prove", "app:Till", "log.jsonl", *options, env=env or {})


@pytest.fixture
def server():
    """It accepts nothing, so a connection that was made is still waiting."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


def assert_never_reached(server):
    with pytest.raises(BlockingIOError):
        server.accept()[0].close()


@pytest.fixture
def library(project, server):
    """The variables under which `tracelib` is installed for the user, as a library is."""
    folder = f"installed/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    project.write(f"{folder}/tracelib.py", LIBRARY.format(port=server.getsockname()[1]))
    return {"PYTHONUSERBASE": str(project.folder / "installed"), "PYTHONPATH": str(project.folder / folder)}


@pytest.mark.parametrize(
    ("settings", "amount", "seen"),
    [
        (
            'VAT = int(os.getenv("VAT", "20")); logging.basicConfig(level=os.getenv("LEVEL", "INFO"))',
            "VAT",
            "VAT='7'",
        ),
        ('MODE = os.getenv("MODE", "new").lower()', '1 + (MODE == "legacy")', "MODE='legacy'"),
        ('MODE = os.getenv("MODE")', '1 + (MODE in {"old", "older"})', "MODE='old'"),
        (
            'Tier = enum.Enum("Tier", {"A": "low", "B": "high"}); TIER = Tier(os.getenv("TIER", "low"))',
            "len(TIER.value)",
            "TIER='high'",
        ),
    ],
)
def test_a_variable_that_is_read_at_import_is_varied(project, settings, amount, seen):
    code, report = prove_till(project, settings, amount)
    (finding,) = report["findings"]
    assert (code, finding["label"], finding["cause"], finding["location"]) == (
        1,
        "cents",
        "environment",
        "app.py:2",
    )
    assert f"seen with {seen}" in finding["detail"]


def test_a_value_that_only_stops_the_import_is_no_finding_and_is_not_said_to_be_varied(project):
    settings = 'PORT = int(os.getenv("PORT", "80")); assert "NEVER" not in os.environ'
    code, report = prove_till(project, settings, "1")
    assert (code, report["errors"]) == (0, [])
    assert report["notes"]["read_without_effect"] == ["PORT (read before the replay, app.py:2)"]
    assert report["notes"]["not_varied"] == ["NEVER (read before the replay, app.py:2)"]


def test_nor_is_one_that_stops_an_import_inside_a_handler(project):
    project.write("settings.py", 'import os\nPORT = int(os.getenv("PORT", "80"))')
    code, report = prove_till(project, "", 'bool(__import__("settings"))')
    assert (code, report["findings"]) == (0, [])


def test_a_pinned_variable_is_listed_and_not_varied(project):
    settings = 'VAT = int(os.getenv("VAT", "20"))'
    options = "--pin-env", "VAT", "--pin-env", "FEE"
    code, report = prove_till(project, settings, 'VAT + int(os.environ["FEE"])', *options, env={"FEE": "2"})
    assert (code, [item.split()[0] for item in report["notes"]["not_varied"]]) == (0, ["FEE", "VAT"])


def test_the_harness_pins_variables_too():
    assert ReplayHarness(s.Mode, pin_env="LZ_TEST_MODE").prove(s.log(), fresh=False)
    assert ReplayHarness(s.LocalTime).prove(s.log(), fresh=False, pin_env=["TZ"])
    with pytest.raises(ReplayUsageError, match="name alone"):
        ReplayHarness(s.Mode, pin_env="LZ_TEST_MODE=new").prove(s.log())


def test_a_switch_that_only_a_library_reads_is_left_as_it_is_set(project, server, library):
    code, report = prove_till(
        project, "import tracelib", "tracelib.trace() or 1", env=library | {"TRACELIB_DISABLED": "1"}
    )
    assert (code, report["notes"]["not_varied"]) == (0, ["TRACELIB_DISABLED (app.py:9)"])
    assert "stopped" not in report["notes"]
    assert_never_reached(server)


def test_a_librarys_variable_that_is_not_set_is_varied(project, library):
    code, report = prove_till(project, "import tracelib", "tracelib.rate()", env=library)
    assert (code, report["findings"][0]["detail"]) == (1, "seen with TRACELIB_RATE='7'")


def test_a_run_is_stopped_before_it_opens_a_connection_and_the_advice_clears_that(server, monkeypatch):
    class Reports(s.Sound):
        def add(self, payload):
            while not os.environ.get("LZ_TEST_QUIET"):
                try:
                    socket.create_connection(address).close()
                    return
                except Exception:
                    continue

    address = server.getsockname()
    monkeypatch.setenv("LZ_TEST_QUIET", "1")
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(Reports).prove(s.log(), fresh=False)
    (finding,) = caught.value.divergences
    assert (finding.kind, finding.cause, finding.seq) == ("stopped", "environment", 1)
    assert (finding.actual, "open a connection" in finding.headline) == ("{}:{}".format(*address), True)
    assert finding.detail.endswith("--pin-env LZ_TEST_QUIET")
    assert ReplayHarness(Reports, pin_env="LZ_TEST_QUIET").prove(s.log(), fresh=False)
    assert_never_reached(server)


def test_a_run_is_stopped_before_it_starts_a_program(tmp_path):
    class Backs(s.Sound):
        def add(self, payload):
            if s.date.today().year > 2080:
                os.system(f"touch {tmp_path}/backup")

    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(Backs).prove(s.log(), fresh=False)
    assert [(one.kind, one.cause) for one in caught.value.divergences] == [("stopped", "clock")]
    assert not os.listdir(tmp_path)


def test_an_import_is_stopped_before_it_connects_or_writes_and_that_is_listed(project, server):
    settings = (
        f'import socket; os.getenv("METRICS") and socket.create_connection({server.getsockname()}); '
        'logging.basicConfig(filename=os.getenv("LOG_FILE")); '
        'import sqlite3; sqlite3.connect(os.getenv("DB", ":memory:")).execute("CREATE TABLE rows (n)")'
    )
    code, report = prove_till(project, settings, "1")
    assert (code, sorted(os.listdir(project.folder))) == (0, ["app.py", "log.jsonl"])
    assert report["notes"]["stopped"] == [
        "a run with LOG_FILE='7' was about to change a file that the control did not (app.py:2)",
        "a run with METRICS='7' was about to open a connection that the control did not (app.py:2)",
    ]
    assert_never_reached(server)


def test_a_variable_that_switches_a_file_on_writes_nothing_and_hides_no_other_input(tmp_path, monkeypatch):
    class Traces(s.Sound):
        def add(self, payload):
            if not os.environ.get("LZ_TEST_QUIET"):
                (tmp_path / "trace").write_text("added")
            self.value = s.date.today().year == year

    monkeypatch.setenv("LZ_TEST_QUIET", "1")
    year, harness = 0, ReplayHarness(Traces)
    harness.prove(s.log(), fresh=False)
    assert "LZ_TEST_QUIET unset was about to change a file" in min(harness.report.notes["stopped"])
    # The one run that has this year also has the variable unset.
    year = 1999
    with pytest.raises(ReplayDivergenceError, match="cause clock"):
        harness.prove(s.log(), fresh=False)
    assert not os.listdir(tmp_path)


def test_what_the_control_did_is_allowed_with_other_dates_ports_and_scratch_files(tmp_path):
    class Busy(s.Sound):
        def add(self, payload):
            import subprocess
            import tempfile

            os.environ.get("LZ_TEST_VERBOSE")
            subprocess.run(["true", str(s.date.today())], check=True)
            with socket.create_server(("127.0.0.1", 0)) as own:
                socket.create_connection(own.getsockname()).close()
            with tempfile.TemporaryDirectory() as folder, open(f"{folder}/scratch", "w"):
                pass
            (tmp_path / f"{s.date.today()}.log").write_text("added")

    harness = ReplayHarness(Busy)
    harness.prove(s.log(), fresh=False)
    assert "stopped" not in harness.report.notes


def test_a_value_that_was_taken_from_an_event_stays_out_of_the_note():
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(s.ComparedWithPayload).prove(s.log(), fresh=False)
    assert "blue" not in caught.value.first.detail
