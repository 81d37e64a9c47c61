import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

TIME_LIMIT_S = 300
# langgraph brings in this plugin, which would double the time of each short pytest run that a test starts.
NO_SLOW_PLUGIN = "-p no:langsmith_plugin"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
# `pytest --hypothesis-profile=fresh` tries new inputs, and prints how to repeat a failure.
settings.register_profile("fresh", settings.get_profile("seeded"), derandomize=False, print_blob=True)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if config.option.timeout is None:
        config.option.timeout = TIME_LIMIT_S
    # The default method needs SIGALRM, which lzreplay takes over while it watches for a hang of its own.
    # This one ends the process, which xdist reports as a crash. Run the test alone to see where it hung.
    config.option.timeout_method = "thread"


@pytest.fixture(scope="session", autouse=True)
def surroundings():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_ADDOPTS", NO_SLOW_PLUGIN)
        # Under these, commands print annotations and write a job summary.
        for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
            patch.delenv(name, raising=False)
        # Tests edit a module within one second, which cached bytecode would not notice.
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        patch.setattr("sys.dont_write_bytecode", True)
        yield


@pytest.fixture
def pytester(pytester, monkeypatch):
    """pytest's own, which unsets PYTEST_ADDOPTS."""
    monkeypatch.setenv("PYTEST_ADDOPTS", NO_SLOW_PLUGIN)
    return pytester


@pytest.fixture(scope="session")
def third_party():
    """The folder of other projects' data files, which this repository does not hold."""
    folder = os.environ.get("LZREPLAY_THIRD_PARTY")
    if not folder:
        pytest.skip("LZREPLAY_THIRD_PARTY is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="module")
def dask_scheduler(tmp_path_factory):
    """The address of a Dask cluster of two worker processes, started as on a real cluster."""
    folder = tmp_path_factory.mktemp("dask")
    announcement = folder / "scheduler.json"
    options = ["--scheduler-file", announcement, "--host", "127.0.0.1"]
    options += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        for role in (["scheduler", "--port", "0"], ["worker", "--nworkers", "2", "--nthreads", "1"]):
            process = subprocess.Popen([sys.executable, "-m", "dask", *role, *options], cwd=folder)
            stack.enter_context(process)
            stack.callback(process.terminate)
        while not (announcement.exists() and announcement.read_text().endswith("}")):
            time.sleep(0.1)
        yield json.loads(announcement.read_text())["address"]
