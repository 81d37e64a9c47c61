import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayWorkerError
from tests.proof import subjects as s

STUCK = """
    import os, time
    from pathlib import Path

    class Stuck:
        def apply(self, event):
            self.last = event.name
            if event.name == "hang" or event.name == "varied" and time.gmtime().tm_year != 2031:
                Path(f"{os.getpid()}.pid").touch()
                while True:
                    time.sleep(0.05)
            if event.name == "crash" or event.name == "odd" and os.environ.get("LZ_TEST_CRASH"):
                os._exit(9)
"""


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_script_that_proves_its_own_classes_gets_their_lines(project):
    project.write(
        "script.py",
        """
        import functools
        from datetime import datetime
        from random import random
        from socket import gethostname
        from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayLog

        @functools.cache
        def stamp():
            return datetime.now()

        class Account:
            def apply(self, event):
                self.at = stamp()
                self.draw = random()
                self.host = gethostname()

        try:
            ReplayHarness(lambda: Account()).prove(ReplayLog.from_records([("open", 1)]))
        except ReplayDivergenceError as error:
            print(*(f"{one.cause} {one.location}" for one in error.divergences), sep=", ")
        """,
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=project.folder, capture_output=True, text=True)
    assert done.stdout == "clock script.py:9, random script.py:14, host script.py:15\n", done.stderr


def test_a_factory_that_cannot_be_sent_names_the_way_out():
    lock = threading.Lock()
    harness = ReplayHarness(lambda: lock and s.Sound())
    with pytest.raises(ReplayWorkerError, match=r"lock.*fresh=False"):
        harness.prove(s.log())
    assert harness.prove(s.log(), fresh=False) == harness.record(s.log())


def test_a_patch_that_workers_do_not_have_is_not_passed_over(monkeypatch):
    monkeypatch.setattr(s.Sound, "add", lambda self, payload: setattr(self, "value", "patched"))
    with pytest.raises(ReplayDivergenceError, match="fresh=False") as caught:
        ReplayHarness(s.Sound).prove(s.log())
    assert (caught.value.first.cause, caught.value.first.actual) == ("shared_state", "'patched'")


@pytest.mark.parametrize(
    ("event", "words"),
    [
        ("crash", ["died (exit code 9) on crash at seq 1"]),
        ("odd", ["on odd at seq 1", "only in the run"]),
    ],
)
def test_a_worker_that_crashes_is_reported_with_its_event(project, event, words):
    project.write("app.py", STUCK)
    project.write_log({"name": "open"}, {"name": event})
    code, report = project.run("prove", "app:Stuck", "log.jsonl")
    (error,) = report["errors"]
    assert code == 2
    assert all(word in error["message"] for word in words), error
    assert not any(is_running(int(file.stem)) for file in project.folder.glob("*.pid"))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_parent(project, how):
    project.write("app.py", STUCK)
    project.write_log({"name": "varied"})
    command = [sys.executable, "-m", "lzreplay", "prove", "app:Stuck", "log.jsonl"]
    with subprocess.Popen(
        command,
        cwd=project.folder,
        env=os.environ | {"TMPDIR": str(project.folder)},
        # A shell's background job, which the test run may be, ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as parent:
        try:
            wait_until(lambda: len(list(project.folder.glob("*.pid"))) >= 2)
        finally:
            parent.send_signal(how)
    assert parent.returncode == (130 if how == signal.SIGINT else -how)
    wait_until(lambda: not any(is_running(int(file.stem)) for file in project.folder.glob("*.pid")))
