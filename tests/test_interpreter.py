import importlib.util
import os
import subprocess
import sys
import textwrap
import threading
import time
from types import ModuleType

import pytest

from lzreplay import ReplayEncodingError, ReplayUsageError, canonical_bytes, register_encoder, register_name
from lzreplay.errors import ReplayWorkerError
from lzreplay.interpreter import CannotSend, Interpreter, WorkerDied, WorkerSilent

ECHO = """
    from lzreplay import canonical_bytes
    from lzreplay.interpreter import Interpreter

    class Outer:
        class Inner:
            pass

    def echo(send, value):
        send((canonical_bytes(value), value))

    with Interpreter() as worker:
        worker.submit(echo, Outer.Inner())
        encoded, value = worker.receive()
    print(encoded == canonical_bytes(value), type(value) is Outer.Inner)
"""


@pytest.fixture(scope="module")
def worker():
    with Interpreter({"LZ_TEST_SET": "1", "HOME": None}) as worker:
        yield worker


def call(worker, function):
    worker.submit(lambda send: send(function()))
    return worker.receive(60)


def run_python(folder, *arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=120
    )


def test_a_closure_runs_in_the_given_environment_and_keeps_its_file_name(worker):
    names = "LZ_TEST_SET", "HOME"
    assert call(worker, lambda: [os.environ.get(name) for name in names]) == ["1", None]
    assert call(worker, lambda: sys._getframe().f_code.co_filename) == __file__


def test_printing_does_not_reach_the_messages(worker):
    assert call(worker, lambda: os.write(1, b"noise\n")) == 6


def test_errors_come_back_and_the_worker_goes_on(worker):
    def refuse():
        raise ReplayUsageError("ours")

    with pytest.raises(ReplayUsageError, match="ours"):
        call(worker, refuse)
    with pytest.raises(ReplayWorkerError, match="SystemExit"):
        call(worker, lambda: sys.exit(0))
    assert call(worker, lambda: 1) == 1


def test_what_cannot_be_packed_or_unpacked_is_told_apart(worker):
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    for value in (threading.Lock(), Unloadable()):
        with pytest.raises(CannotSend):
            call(worker, lambda value=value: value)


def test_silence_and_death_are_told_apart():
    with Interpreter() as worker:
        worker.submit(lambda send: (send("last words"), time.sleep(600)))
        assert worker.receive(60) == "last words"
        with pytest.raises(WorkerSilent):
            worker.receive(0.01)
    with pytest.raises(WorkerDied):
        worker.receive(60)


def test_a_module_that_is_not_on_the_path_is_loaded_afresh_from_its_file(tmp_path, monkeypatch):
    (tmp_path / "test_far.py").write_text("CALLS = []\ndef calls(send): send(CALLS)\n")
    spec = importlib.util.spec_from_file_location("no.such.package.test_far", tmp_path / "test_far.py")
    monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
    for parent in ("no", "no.such", "no.such.package"):
        monkeypatch.setitem(sys.modules, parent, ModuleType(parent))
    spec.loader.exec_module(module)
    module.CALLS.append("here")
    with Interpreter() as worker:
        worker.submit(module.calls)
        assert worker.receive(60) == []


@pytest.mark.parametrize("arguments", [["echo.py"], ["-c", "import echo"]], ids=["main", "being imported"])
def test_classes_of_a_running_module_go_there_and_back(tmp_path, arguments):
    (tmp_path / "echo.py").write_text(textwrap.dedent(ECHO))
    done = run_python(tmp_path, *arguments)
    assert done.stdout == "True True\n", done.stderr


def test_a_module_that_starts_workers_on_import_does_not_multiply(tmp_path):
    (tmp_path / "again.py").write_text(
        "from lzreplay.interpreter import Interpreter\n"
        "with Interpreter() as worker:\n"
        "    worker.submit(lambda send: send(__import__('again').__name__))\n"
        "    worker.receive()\n"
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
        with Interpreter() as inner:
            inner.submit(lambda send: send(canonical_bytes(value)))
            return inner.receive(60)

    with Interpreter() as worker:
        assert call(worker, lambda: canonical_bytes(value)) == canonical_bytes(value)
        assert call(worker, one_level_down) == canonical_bytes(value)
        with pytest.raises((ReplayEncodingError, CannotSend), match="fresh=False"):
            call(worker, lambda: canonical_bytes(Locked()))
