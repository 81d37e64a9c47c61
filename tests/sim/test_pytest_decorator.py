import os
import re
import shlex
import subprocess
import sys

TESTS = """
import asyncio, tempfile
import pytest
from lzreplay.sim import sim_test

@pytest.mark.parametrize("limit", [60, 100])
@sim_test(seeds=30)
async def test_limit(world, limit, tmp_path, request):
    await asyncio.sleep(1)
    number = world.choose_int_less_than("number", 100)
    assert number < limit

class TestMethods:
    @sim_test(seeds=5, init=lambda world: [], checks={"filled": lambda world, state: len(state) == 1})
    def test_state(self, world, state, monkeypatch):
        state.append(world.uuid4())

@sim_test(seeds=6, jobs=2)
def test_in_workers(world):
    assert world.choose_int_less_than("number", 10) < 3

@sim_test
def test_ambient(world):
    world.record("token", tempfile.mktemp())

@sim_test
def test_constant(world):
    pass

@sim_test
def test_skipped(world):
    pytest.skip("not today")
"""


def run_pytest(folder, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-rA", "-W", "error", *arguments],
        cwd=folder,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **environment},
        capture_output=True,
        text=True,
    ).stdout


def test_it_searches_shrinks_saves_and_prints_a_command_that_replays(tmp_path):
    (tmp_path / "test_things.py").write_text(TESTS)
    output = run_pytest(tmp_path)
    outcomes = dict(
        map(reversed, re.findall(r"^(PASSED|FAILED) test_things.py::(\S+)", output, re.MULTILINE))
    )
    assert outcomes == {
        "test_limit[60]": "FAILED",
        "test_limit[100]": "PASSED",
        "TestMethods::test_state": "PASSED",
        "test_in_workers": "FAILED",
        "test_ambient": "FAILED",
        "test_constant": "FAILED",
    }
    for expected in ("assert 60 < 60", "assert 3 < 3", "replay_diverged", "made no choice", "not today"):
        assert expected in output
    assert len(list((tmp_path / "capsules").iterdir())) == 2

    commands = re.findall(r"^replay: (.*)$", output, re.MULTILINE)[:2]
    for command, assertion in zip(commands, ["assert 60 < 60", "assert 3 < 3"], strict=True):
        setting, _, test_id = shlex.split(command)
        environment = dict([setting.split("=", 1)])
        replayed = run_pytest(tmp_path, test_id, **environment)
        assert "replaying" in replayed and assertion in replayed and "1 failed" in replayed

    (tmp_path / "test_things.py").write_text("# moved\n" + TESTS)
    assert "build was" in run_pytest(tmp_path, test_id, **environment)
    assert assertion in run_pytest(tmp_path, test_id, **environment, LZREPLAY_ALLOW_CHANGED="build")
