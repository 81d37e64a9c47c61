"""A command ends with its verdict, and leaves nothing behind."""

import os
import signal
import subprocess
import sys

import pytest

from tests.subjects import RECORD, VERIFY
from tests.support import lzreplay, lzreplay_json

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and fork")
COUNT = "self.count += 1"


def start(*arguments, cwd, **streams):
    environment = os.environ | {"TMPDIR": str(cwd / "scratch"), "PYTHONDONTWRITEBYTECODE": "1"}
    (cwd / "scratch").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "lzreplay", *arguments]
    return subprocess.Popen(command, cwd=cwd, env=environment, **streams)


def test_a_retry_loop_that_swallows_everything_is_stopped(recorded):
    retry = "while True:\n            try: __import__('time').sleep(0.1)\n            except: continue"
    recorded.edit(COUNT, retry)
    code, report = lzreplay_json(*VERIFY, "--timeout", 0.5, cwd=recorded.folder, timeout_s=120)
    assert (code, [(one["kind"], one["seq"]) for one in report["findings"]]) == (1, [("timeout", 1)])


def test_a_hang_hides_no_earlier_divergence(recorded):
    recorded.edit(COUNT, "self.count += 2\n        while event.seq == 3: pass")
    code, report = lzreplay_json(*VERIFY, "--timeout", 0.5, cwd=recorded.folder)
    assert (code, [one["label"] or one["kind"] for one in report["findings"]]) == (1, ["count", "timeout"])


def test_the_time_limit_is_for_each_event(project):
    project.edit(COUNT, "__import__('time').sleep(0.25)")
    assert lzreplay(*RECORD, "--timeout", 2, cwd=project.folder).returncode == 0


@pytest.mark.parametrize(
    "lingering",
    [
        "import threading, time; threading.Thread(target=time.sleep, args=(600,)).start()",
        "import multiprocessing as m, time; m.Process(target=time.sleep, args=(600,)).start()",
        "import multiprocessing as m, time; "
        "event.seq or m.get_context('spawn').Process(target=time.sleep, args=(600,)).start()",
        "import os, time; os.fork() or time.sleep(600)",
        "import atexit, time; atexit.register(time.sleep, 600)",
    ],
)
def test_what_the_subject_leaves_running_does_not_outlast_the_verdict(recorded, lingering):
    recorded.edit(COUNT, f"self.count += 2; {lingering}")
    assert lzreplay(*VERIFY, cwd=recorded.folder, timeout_s=120).returncode == 1


@pytest.mark.parametrize("child", ["sys.exit(3)", "os._exit(3)", "sys.exit(3) if event.seq < 4 else None"])
def test_a_fork_does_not_go_on_with_the_check(project, child):
    project.edit("class Till:", "import os, sys\nclass Till:")
    project.edit(COUNT, f"self.count += os.wait()[1] >> 8 if os.fork() else {child} or 0")
    done = lzreplay(*RECORD, "--values", cwd=project.folder)
    assert (done.returncode, done.stdout.count("recorded"), "divergent" in done.stdout) == (0, 1, False)
    _, shown = lzreplay_json("show", "till.lzfp", "--stream", "till-0", cwd=project.folder)
    assert shown["checkpoints"][1]["changed"]["count"] == "3"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(
    "command", [(*RECORD, "--jobs", "2"), ("prove", "till:Till", "log.jsonl", *RECORD[-2:])]
)
def test_a_signal_leaves_no_copy_of_the_log_and_no_draft(project, command, number):
    project.edit(COUNT, "print('replaying', flush=True); __import__('time').sleep(600)")
    previous = signal.signal(number, signal.SIG_DFL)
    with start(*command, cwd=project.folder, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(number, previous)
        assert "replaying" in process.stderr.readline()
        assert list((project.folder / "scratch").iterdir())
        process.send_signal(number)
        assert process.wait(120) == 128 + number
    assert sorted(path.name for path in project.folder.rglob("*")) == ["log.jsonl", "scratch", "till.py"]


@pytest.mark.parametrize("options", [(), ("--json",), ("--jobs", "2")])
@pytest.mark.parametrize(("edit", "code"), [(COUNT, 0), ("self.count += 2", 1)])
def test_a_closed_pipe_leaves_the_verdict_alone(recorded, options, edit, code):
    recorded.edit(COUNT, f"{edit}; print('x' * 100_000)")
    reading, writing = os.pipe()
    os.close(reading)
    with start(*VERIFY, *options, cwd=recorded.folder, stdout=writing, stderr=writing) as process:
        os.close(writing)
        assert process.wait(120) == code


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_the_report_is_named_and_leaves_the_verdict_alone(recorded):
    with (
        open("/dev/full", "w") as full,
        start(*VERIFY, cwd=recorded.folder, stdout=full, stderr=subprocess.PIPE, text=True) as process,
    ):
        assert process.stderr.read() == "lzreplay: cannot write its output: No space left on device\n"
        assert process.wait() == 0
