"""Which core is picked, and what a user is told about it."""

import os
import subprocess
import sys
from uuid import UUID

import pytest

from lzreplay import ReplayHarness, ReplayLog, ReplayProofError
from lzreplay._encoding import canonical_digest, core_name
from tests.support import lzreplay

WITHOUT_EXTENSION = "import sys; sys.modules['lzreplay._encoding._native'] = None\n"
SHOW = """
from lzreplay._encoding import canonical_digest, core_name, slow_core_advice
print(core_name(), canonical_digest(list(range(5000))), slow_core_advice(1), slow_core_advice(60))
"""
DIGEST = canonical_digest(list(range(5000)))


def run(code, wanted):
    environment = os.environ | {"LZREPLAY_CORE": wanted}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.skipif(core_name() != "c", reason="needs the compiled core")
@pytest.mark.parametrize("wanted", ["", "c"])
def test_the_compiled_core_is_used_where_it_was_built(wanted):
    assert run(SHOW, wanted) == f"c {DIGEST} None None\n"


def test_the_python_core_can_be_asked_for():
    assert run(SHOW, "python") == f"python {DIGEST} None None\n"


def test_without_the_extension_the_python_core_serves_and_a_long_run_says_so():
    assert run(WITHOUT_EXTENSION + SHOW, "").startswith(
        f"python {DIGEST} None lzreplay is using its Python core"
    )


def test_forcing_a_core_that_was_not_built_is_an_error():
    assert "ReplayUsageError: LZREPLAY_CORE is c, but the compiled core did not load" in run(
        WITHOUT_EXTENSION + SHOW, "c"
    )


def test_an_unknown_core_is_an_error():
    assert "ReplayUsageError: LZREPLAY_CORE must be c or python, not 'rust'" in run(SHOW, "rust")


def test_the_version_names_the_core(tmp_path):
    done = lzreplay("--version", cwd=tmp_path, env={"LZREPLAY_CORE": "python"})
    assert (done.returncode, done.stdout.endswith(" (core: python)\n")) == (0, True)
    done = lzreplay("--version", cwd=tmp_path, env={"LZREPLAY_CORE": "rust"})
    assert (done.returncode, done.stderr) == (2, "error: LZREPLAY_CORE must be c or python, not 'rust'\n")


def test_a_command_says_once_that_it_was_slowed_by_the_python_core():
    command = """
from lzreplay._cli.main import main
from lzreplay._encoding.cores import choice as core
core.LONG_RUN_S, sys.argv[1:] = 0, ["show", "no-such-file"]
main()
"""
    assert run(WITHOUT_EXTENSION + command, "").count("is using its Python core") == 1


def test_a_change_that_the_cache_missed_is_an_error_and_never_a_pass():
    class Forger:
        def __init__(self):
            self.id = UUID(int=0)

        def apply(self, event):
            object.__setattr__(self.id, "int", event.payload)

    with pytest.raises(ReplayProofError, match="missed a change inside id"):
        ReplayHarness(Forger).record(ReplayLog.from_records([("forged", 1)]))
