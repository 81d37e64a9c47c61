"""A hang is the same finding everywhere."""

import asyncio
import itertools
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lzreplay import ReplayHangError, ReplayHarness, ReplayWorkerError
from lzreplay._workers import time_limit, workers
from lzreplay._workers.time_limit import TimeLimit
from tests.subjects import Till, sales
from tests.support import git, lzreplay, lzreplay_json

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")

APP = """\
def work():
    pass

class Till:
    total = 0
    def apply(self, event):
        self.total += 1
        work()

class Engine:
    version = "1"
    def start(self, *_): return self
    def submit(self, *_): work()
    def status(self): return "open"
    def achievements(self): return []
    def terminal(self): return None

def scenario(world):
    world.choose_u64("number")
    work()
    assert False
"""
LOG = "app:Till log.jsonl --stream-field till"
CAPSULE = "app:scenario saved.json --allow-changed build"


@pytest.fixture(scope="module")
def hanging(tmp_path_factory):
    """A project that was recorded and committed, and then made to hang at app.py:2."""
    folder = tmp_path_factory.mktemp("hanging")
    (folder / "app.py").write_text(APP)
    (folder / "log.jsonl").write_text('{"till": "a", "name": "sale"}\n{"till": "b", "name": "sale"}\n')
    (folder / "moves.json").write_text('[{"actionId": "sell"}]')
    config = 'subject = "app:Till"\nsource = "log.jsonl"\nfingerprint = "app.lzfp"'
    (folder / "lzreplay.toml").write_text(f"[checks.till]\n{config}")
    for command in (f"record {LOG} -o app.lzfp", "corpus add app:Engine corpus first moves.json"):
        assert lzreplay(*command.split(), cwd=folder).returncode == 0
    _, found = lzreplay_json("sim", "run", "app:scenario", "--seed", 0, cwd=folder)
    (folder / found["findings"][0]["capsule"]).rename(folder / "saved.json")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Sound"]):
        git(*arguments, cwd=folder)
    (folder / "app.py").write_text(
        APP.replace("pass", "while True: __import__('select').select([], [], [], 9)")
    )
    return folder


@pytest.mark.parametrize(
    "command",
    [
        f"record {LOG} -o app.lzfp --force",
        "verify till --bisect",
        "verify till --jobs 2",
        f"prove {LOG}",
        f"compare {LOG} --against HEAD",
        f"shrink {LOG}",
        "corpus run app:Engine corpus",
        "corpus accept app:Engine corpus/first",
        "corpus add app:Engine corpus second moves.json",
        "sim run app:scenario --seed 0",
        f"sim replay {CAPSULE}",
        f"sim shrink {CAPSULE}",
    ],
)
def test_a_hang_means_the_same_in_every_command(hanging, command):
    code, report = lzreplay_json(*command.split(), "--timeout", 1, cwd=hanging)
    assert (code, report["outcome"]) == (1, "divergent"), report
    [finding] = report["findings"]
    assert (finding["kind"], finding["location"]) == ("timeout", "app.py:2")
    assert finding["detail"] == "it had not ended after 1 s. If it is only slow, raise --timeout."
    assert not git("status", "--porcelain", "--", ":(exclude)app.py", ":(exclude)__pycache__", cwd=hanging)


class Spinning(Till):
    def apply(self, event):
        while event.seq == 1:
            super().observe()


class Waiting(Till):
    async def apply(self, event):
        await asyncio.sleep(600 * event.seq)


class InCompiledCode(Till):
    def apply(self, event):
        if event.seq == 1:
            # It holds the interpreter's lock, and no signal ends it.
            sum(itertools.repeat(0))


def assert_hung(check, *files):
    with pytest.raises(ReplayHangError, match="hung on sale") as caught:
        check()
    assert caught.value.first.seq == 1
    assert any(f"{file}:" in caught.value.first.location for file in ("test_time_limit.py", *files))


def test_a_hang_is_interrupted_off_the_main_thread():
    with ThreadPoolExecutor() as threads:
        assert_hung(
            threads.submit(ReplayHarness(Spinning, timeout_s=0.2).record, sales(3)).result, "subjects.py"
        )


def test_a_coroutine_that_waits_for_ever_is_named_by_its_line():
    with pytest.raises(ReplayHangError) as caught:
        ReplayHarness(Waiting, timeout_s=0.2).record(sales(3))
    assert caught.value.first.location.endswith(f":{Waiting.apply.__code__.co_firstlineno + 1}")


def test_an_async_caller_does_not_wait_for_a_thread_that_is_blocked():
    release, before = threading.Event(), set(threading.enumerate())

    class Blocked(Till):
        def apply(self, event):
            release.wait(600 * event.seq)

    try:
        assert_hung(lambda: asyncio.run(ReplayHarness(Blocked, timeout_s=0.2).arecord(sales(3))))
    finally:
        release.set()
        for thread in set(threading.enumerate()) - before:
            thread.join()


def test_a_worker_that_is_stuck_in_compiled_code_is_killed(monkeypatch):
    monkeypatch.setattr(workers, "GRACE_S", 1)
    assert_hung(lambda: ReplayHarness(InCompiledCode, timeout_s=0.5).prove(sales(3)))


def test_an_import_that_never_ends_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "endless.py").write_text("__import__('time').sleep(600)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time_limit, "PATIENCE", 0.3)
    harness = ReplayHarness("endless:Till", timeout_s=0.2)
    with pytest.raises(ReplayWorkerError, match=r"before the replay began \(endless.py:1\)"):
        harness.record(sales(3))
    assert harness.report.outcome == "error"


@pytest.mark.parametrize("instead", [lambda: None, lambda: 1 / 0, lambda: time.sleep(600)])
def test_swallowing_the_interruption_does_not_hide_it(instead):
    with pytest.raises(ReplayHangError), TimeLimit(0.05) as limit:
        limit.enter("log", 0, "event")
        try:
            time.sleep(600)
        except BaseException:
            instead()


def test_steps_under_an_inner_limit_are_progress_to_the_outer_one(monkeypatch):
    monkeypatch.setattr(time_limit, "PATIENCE", 0.2)
    with TimeLimit(0.2):
        for _ in range(10):
            with TimeLimit(600):
                time.sleep(0.06)
    with pytest.raises(ReplayWorkerError, match="nothing happened"), TimeLimit(0.2):
        time.sleep(600)


def test_an_outer_limit_still_holds():
    handler = signal.getsignal(signal.SIGALRM)
    with pytest.raises(ReplayHangError, match=r"0\.2 s"), TimeLimit(0.2) as limit:
        limit.enter("log", 0, "event")
        with TimeLimit(600):
            pass
        time.sleep(600)
    assert signal.getsignal(signal.SIGALRM) == handler
