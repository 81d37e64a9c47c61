"""Which core is picked, and what a user is told about it."""

import os
import subprocess
import sys

import pytest

from lzreplay.encoding import canonical_digest, core_name

WITHOUT_EXTENSION = "import sys; sys.modules['lzreplay.encoding._native'] = None\n"
SHOW = """
from lzreplay.encoding import canonical_digest, core_name, slow_core_advice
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
