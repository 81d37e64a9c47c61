"""Follow docs/eventsourcing.md as a reader would."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

GUIDE = (ROOT / "docs" / "eventsourcing.md").read_text()
SHELVES, SAVES = re.findall(r"^```python\n(.*?)^```", GUIDE, re.S | re.M)
PROGRAMS = {"python": [], "lzreplay": ["-m", "lzreplay"], "pytest": ["-m", "pytest"]}


@pytest.fixture
def example(tmp_path):
    for name in ("aggregates", "projection"):
        for file in (ROOT / "examples" / name).glob("*.py"):
            shutil.copy(file, tmp_path)
    return tmp_path


def python(*arguments, cwd):
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=env, capture_output=True, text=True)


def test_the_commands_print_what_the_guide_shows(example):
    steps = re.findall(
        r"^In `(\S+)`, change `(\S+)` to `(\S+)`|^\$ (.*)\n((?:(?!\$ |```).*\n)*)", GUIDE, re.M
    )
    assert len(steps) == 10
    for file, old, new, command, shown in steps:
        if file:
            (example / file).write_text((example / file).read_text().replace(old, new))
            continue
        program, *arguments = shlex.split(command)
        done = python(*PROGRAMS[program], *arguments, cwd=example)
        assert done.returncode == shown.startswith("divergent"), done
        assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), done.stdout, re.S), done


def test_the_python_examples_are_real(example):
    assert (example / "shelves.py").read_text().endswith(SHELVES)
    done = python("-c", SAVES, cwd=example)
    assert done.returncode == 0, done.stderr
