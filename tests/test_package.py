import pickle
import subprocess
import sys

import pytest

import lzreplay
from lzreplay._base.text import redact
from lzreplay._cli.main import COMMANDS
from tests import support


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_every_public_name_resolves():
    assert all(getattr(lzreplay, name) is not None for name in lzreplay.__all__)
    errors = [getattr(lzreplay, name) for name in lzreplay.__all__ if name.endswith("Error")]
    assert all(issubclass(error, lzreplay.ReplayProofError) for error in errors)
    assert not hasattr(lzreplay, "Harness")


def test_importing_the_package_loads_none_of_it():
    assert {name for name in loaded_by("import lzreplay") if name.startswith("lzreplay")} == {"lzreplay"}


def test_choosing_an_adapter_imports_no_heavy_library():
    loaded = loaded_by("from lzreplay._check.registry import installed; installed()")
    assert "lzreplay_adapters.temporal.adapter" in loaded
    assert not loaded & {"temporalio", "sqlalchemy", "psycopg", "eventsourcing", "distributed", "numpy"}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, tmp_path):
    done = support.lzreplay(command, "--help", cwd=tmp_path)
    assert (done.returncode, done.stdout.startswith(f"Usage: lzreplay {command}")) == (0, True)


def test_errors_cross_processes_whole():
    error = lzreplay.ReplayLogMismatchError("the log grew", change="grew", seq=4)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.change, copy.seq) == (type(error), "the log grew", "grew", 4)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:hunter2@db/shop",
        "postgresql://app:hun@ter2/x@db/shop",
        "postgresql://:hunter2@db/shop",
        "postgresql://db/shop?sslmode=require&password=hunter2",
        "dbname=/shop password='hun ter2'",
        "temporal://db:7233/shop?api_key=hunter2",
    ],
)
def test_a_password_is_hidden(url):
    shown = redact(f"cannot reach {url} today")
    assert "ter2" not in shown
    assert shown.endswith(" today")
    assert "/shop" in shown
