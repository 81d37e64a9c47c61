import itertools
import locale
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness
from tests.proof import subjects as s


def first_line_of(function, offset):
    return f"test_outside_inputs.py:{function.__code__.co_firstlineno + offset}"


def test_a_file_that_changes_is_named_though_it_was_read_an_event_earlier(tmp_path):
    counter = tmp_path / "counter"
    counter.touch()

    class Numbered(s.Sound):
        def apply(self, event):
            if event.name == "open":
                self.number = len(counter.read_text())
                with counter.open("a") as file:
                    file.write("x")

        def observe(self):
            return {"number": getattr(self, "number", None) if self.total else None, "total": self.total}

    class Later(Numbered):
        def apply(self, event):
            super().apply(event)
            self.total = event.seq

    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(Later).prove(s.log(), fresh=False)
    assert (caught.value.first.seq, caught.value.first.cause) == (1, "filesystem")
    assert caught.value.first.location.endswith(first_line_of(Numbered.apply, 2))


def test_a_file_that_stays_the_same_is_listed_and_a_log_file_is_not(tmp_path):
    (tmp_path / "rates").write_text("5")

    class Reads(s.Sound):
        def add(self, payload):
            self.value = (tmp_path / "rates").read_text()
            (tmp_path / "audit").write_text("added")

    harness = ReplayHarness(Reads)
    harness.prove(s.log(), fresh=False)
    (listed,) = harness.report.notes["not_varied"]
    assert listed.startswith(str(tmp_path / "rates"))


def test_the_working_directory_and_the_locale_are_listed():
    class Asks(s.Sound):
        def add(self, payload):
            self.value = str(Path.cwd()), locale.getlocale()

    harness = ReplayHarness(Asks)
    harness.prove(s.log(), fresh=False)
    listed = sorted(item.partition(" (")[0] for item in harness.report.notes["not_varied"])
    assert listed == ["the locale", "the working directory"]


def test_another_program_is_not_taken_for_a_file():
    class Runs(s.Sound):
        def add(self, payload):
            self.value = subprocess.check_output(["sh", "-c", "echo $$"])

    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(Runs).prove(s.log(), fresh=False)
    assert caught.value.first.cause == "process"


def test_a_socket_is_named():
    tickets = itertools.count()

    class Tickets(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"%d" % next(tickets))

    class Asks(s.Sound):
        def add(self, payload):
            with socket.create_connection(server.server_address) as connection:
                self.value = connection.recv(100)

    with socketserver.TCPServer(("127.0.0.1", 0), Tickets) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with pytest.raises(ReplayDivergenceError) as caught:
                ReplayHarness(Asks).prove(s.log(), fresh=False)
        finally:
            server.shutdown()
    assert caught.value.first.cause == "network"
    assert caught.value.first.location.endswith(first_line_of(Asks.add, 2))


def test_runs_that_share_a_scratch_file_do_not_spoil_each_other(project):
    project.write(
        "app.py",
        """
        import time
        from pathlib import Path

        class Projection:
            def __init__(self):
                Path("scratch").write_text("")

            def apply(self, event):
                with open("scratch", "a") as file:
                    file.write(event.name)
                time.sleep(0.05)
                self.rows = Path("scratch").read_text()
        """,
    )
    project.write_log({"name": "a"}, {"name": "b"}, {"name": "c"})
    code, report = project.run("prove", "app:Projection", "log.jsonl")
    assert (code, report["findings"]) == (0, [])
