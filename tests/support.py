"""Drive the real command, and find the services that some tests need."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"


def edit(path, old, new):
    assert old in path.read_text(), f"{path.name} has no {old}"
    path.write_text(path.read_text().replace(old, new))


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


def lzreplay(*arguments, cwd, env=None, timeout_s=300):
    return subprocess.run(
        [sys.executable, "-P", "-m", "lzreplay", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout_s,
    )


def lzreplay_json(*arguments, **options):
    """The exit code and the report."""
    done = lzreplay(*arguments, "--json", **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, json.loads(done.stdout)


def suggested(output, command):
    """The arguments of the one `lzreplay COMMAND` that a report offers."""
    (line,) = [line for line in output.splitlines() if line.startswith(f"  lzreplay {command} ")]
    return shlex.split(line)[1:]


def service(variable):
    """The address or path in `variable`. `.ci/run` sets them all, and forbids the skip."""
    if value := os.environ.get(variable):
        return value
    if os.environ.get("LZREPLAY_REQUIRE_SERVICES"):
        pytest.fail(f"{variable} is not set")
    pytest.skip(f"{variable} is not set")


def git(*arguments, cwd):
    identity = ["-c", "user.name=lzreplay tests", "-c", "user.email=tests@example.org"]
    done = subprocess.run(["git", *identity, *arguments], cwd=cwd, check=True, capture_output=True, text=True)
    return done.stdout
