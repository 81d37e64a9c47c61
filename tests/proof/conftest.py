import json
import os
import subprocess
import sys
import textwrap

import pytest

from tests.support import git, lzreplay_json

_WORKERS_IMPORT = """
import lzreplay.cli.main, lzreplay.cli.checks, lzreplay.actions.shrink
import lzreplay.actions.prove, numpy.random, pytest, time_machine
import lzreplay_adapters.aggregates.driver, lzreplay_adapters.aggregates.stores
import lzreplay_adapters.files.log_file, lzreplay_adapters.temporal.driver, temporalio.worker.workflow_sandbox
"""


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    """These tests start hundreds of interpreters, which would otherwise each compile what they import."""
    folder = str(tmp_path_factory.mktemp("bytecode"))
    writing = {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run(
        [sys.executable, "-c", _WORKERS_IMPORT], env=os.environ | writing, check=True, capture_output=True
    )
    return folder


@pytest.fixture(autouse=True)
def compiled_once(bytecode, monkeypatch):
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", bytecode)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def write_log(self, *records):
        self.write("log.jsonl", "".join(json.dumps(record) + "\n" for record in records))

    def commit(self, *paths):
        git("init", "-q", cwd=self.folder)
        git("add", *(paths or ["."]), cwd=self.folder)
        git("commit", "-qm", "A revision", cwd=self.folder)

    def run(self, *arguments, **options):
        return lzreplay_json(*arguments, cwd=self.folder, **options)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
