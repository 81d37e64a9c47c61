import importlib.util
import os
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from contextlib import closing, nullcontext
from types import ModuleType

import pytest

from lzreplay import ReplayEncodingError, ReplayUsageError, canonical_bytes, register_encoder, register_name
from lzreplay._workers import CannotSend, Pool, Worker, WorkerDied, held, tell_parent
from lzreplay.errors import ReplayWorkerError
from tests.proof.test_fresh_interpreters import is_running, wait_until

ECHO = """
    from lzreplay import canonical_bytes
    from lzreplay._workers import Worker

    class Outer:
        class Inner:
            pass

    def echo(value):
        return canonical_bytes(value), value

    with Worker() as worker:
        encoded, value = worker.call(echo, Outer.Inner())
    print(encoded == canonical_bytes(value), type(value) is Outer.Inner)
"""


@pytest.fixture(scope="module")
def worker():
    with Worker({"LZ_TEST_SET": "1", "HOME": None}) as worker:
        yield worker


def run_python(folder, *arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=120
    )


def test_a_closure_runs_in_the_given_environment_and_keeps_its_file_name(worker):
    names = "LZ_TEST_SET", "HOME"
    assert worker.call(lambda: [os.environ.get(name) for name in names]) == ["1", None]
    assert worker.call(lambda: sys._getframe().f_code.co_filename) == __file__


def test_printing_does_not_reach_the_messages(worker):
    assert worker.call(lambda: os.write(1, b"noise\n")) == 6


def test_errors_come_back_and_the_worker_goes_on(worker):
    def refuse():
        raise ReplayUsageError("ours")

    with pytest.raises(ReplayUsageError, match="ours"):
        worker.call(refuse)
    with pytest.raises(ReplayWorkerError, match="SystemExit"):
        worker.call(lambda: sys.exit(0))
    assert worker.call(lambda: 1) == 1


def test_what_cannot_be_packed_or_unpacked_is_told_apart(worker):
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    for value in (threading.Lock(), Unloadable()):
        with pytest.raises(CannotSend):
            worker.call(lambda value=value: value)


def test_a_worker_that_dies_leaves_its_news():
    with Worker() as worker, pytest.raises(WorkerDied, match="exit code 3"):
        worker.call(lambda: (tell_parent("last words"), os._exit(3)))
    assert worker.news() == ["last words"]


def test_a_pool_keeps_the_order_and_goes_on_past_a_death():
    def work(item):
        time.sleep(0.3 if item == 0 else 0)
        return os._exit(1) if item == 2 else (item, held())

    with Pool(2, lambda _: Worker(holding=lambda: nullcontext(os.getpid())), lambda _: "any") as pool:
        outcomes = list(pool.attempt(work, range(6)))
    assert isinstance(outcomes.pop(2), WorkerDied)
    items, pids = zip(*outcomes, strict=True)
    assert items == (0, 1, 3, 4, 5) and len(set(pids)) <= 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_closing_a_pool_ends_its_workers_workers_and_removes_their_files(tmp_path):
    def work(item):
        if item:
            (tmp_path / "draft").write_text(f"{Worker().call(os.getpid)} {tempfile.mkstemp()[1]}")
            os.rename(tmp_path / "draft", tmp_path / "ready")
            time.sleep(600)
        wait_until((tmp_path / "ready").exists)

    with closing(Pool(2).map(work, [0, 1])) as results:
        next(results)
    pid, file = (tmp_path / "ready").read_text().split(" ", 1)
    assert not os.path.exists(file)
    wait_until(lambda: not is_running(int(pid)))


def test_a_module_that_is_not_on_the_path_is_loaded_afresh_from_its_file(tmp_path, monkeypatch):
    (tmp_path / "test_far.py").write_text("CALLS = []\ndef calls(): return CALLS\n")
    spec = importlib.util.spec_from_file_location("no.such.package.test_far", tmp_path / "test_far.py")
    monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
    for parent in ("no", "no.such", "no.such.package"):
        monkeypatch.setitem(sys.modules, parent, ModuleType(parent))
    spec.loader.exec_module(module)
    module.CALLS.append("here")
    with Worker() as worker:
        assert worker.call(module.calls) == []


@pytest.mark.parametrize("arguments", [["echo.py"], ["-c", "import echo"]], ids=["main", "being imported"])
def test_classes_of_a_running_module_go_there_and_back(tmp_path, arguments):
    (tmp_path / "echo.py").write_text(textwrap.dedent(ECHO))
    done = run_python(tmp_path, *arguments)
    assert done.stdout == "True True\n", done.stderr


def test_a_module_that_starts_workers_on_import_does_not_multiply(tmp_path):
    (tmp_path / "again.py").write_text(
        "from lzreplay._workers import Worker\n"
        "with Worker() as worker:\n"
        "    worker.call(lambda: __import__('again').__name__)\n"
    )
    assert "again starts a check whenever it is imported" in run_python(tmp_path, "again.py").stderr


def test_registrations_hold_in_a_worker_and_in_its_own_workers():
    class Money:
        def __init__(self):
            self.cents, self.scratch = 5, object()

    class Renamed:
        pass

    class Locked:
        pass

    lock = threading.Lock()
    register_encoder(Money, lambda money: money.cents)
    register_encoder(Locked, lambda _: lock.locked())
    register_name(Renamed, "Original")
    value = [Money(), Renamed()]

    def one_level_down():
        with Worker() as inner:
            return inner.call(canonical_bytes, value)

    with Worker() as worker:
        assert worker.call(lambda: canonical_bytes(value)) == canonical_bytes(value)
        assert worker.call(one_level_down) == canonical_bytes(value)
        with pytest.raises((ReplayEncodingError, CannotSend), match="fresh=False"):
            worker.call(lambda: canonical_bytes(Locked()))
