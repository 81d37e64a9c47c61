import os
import re
import subprocess
import sys
import sysconfig

import pytest

from tests.guides import Guide, copy_example, edit, python
from tests.support import ROOT, git, lzreplay

GUIDE = Guide("docs/reference/corpus.md")
EXAMPLE = ROOT / "examples" / "corpus"


@pytest.fixture
def example(tmp_path):
    return copy_example("corpus", tmp_path / "example")


def test_the_guide_quotes_the_examples_files():
    for language, name in (("python", "rules.py"), ("json", "taxi.json"), ("ini", "pytest.ini")):
        assert GUIDE.blocks(language)[0] == (EXAMPLE / name).read_text()


def test_the_walk_through_prints_what_the_guide_shows(example):
    GUIDE.follow(example)
    assert " 3 passed in " in python("-m", "pytest", cwd=example).stdout


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(GUIDE.blocks("python")[1:]), {})
    assert (tmp_path / "heists" / "second-try.outcome.json").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
def test_the_ci_commands_find_the_commit_that_changed_a_decision(example):
    def commit(subject, *change):
        if change:
            edit(example / "expenses.py", *change)
        git("add", ".", cwd=example)
        git("commit", "-m", subject, cwd=example)

    def shell(script):
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        env = {**os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(script, shell=True, cwd=example, env=env, capture_output=True, text=True)

    git("init", cwd=example)
    commit("Release")
    git("tag", "v1.0.0", cwd=example)
    commit("Break the import", "class OwnClaim(", "klass OwnClaim(")
    commit("Mend the import", "klass", "class")
    edit(example / "expenses.py", '"100.00"', '"50.00"')
    lzreplay("corpus", "accept", "rules:engine", "corpus/lunch-is-paid-once", cwd=example)
    commit("Ask for more receipts")
    commit("Raise the mileage rate", '"0.30"', '"0.45"')

    ci_commands = re.findall(r"run: (lzreplay .*)", GUIDE.blocks("yaml")[0])
    assert [shell(command).returncode for command in ci_commands] == [0, 1]
    assert shell(GUIDE.blocks("sh")[0]).returncode == 0
    assert git("log", "-1", "--format=%s", "refs/bisect/bad", cwd=example) == "Ask for more receipts\n"
