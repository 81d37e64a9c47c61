"""Follow docs/temporal.md as a reader would."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from lzreplay_adapters.temporal.adapter import ADAPTER

from tests.support import ROOT, lzreplay
from tests.temporal.histories import HISTORIES, TEMPORAL

GUIDE = (ROOT / "docs" / "temporal.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)


@pytest.fixture
def example(pytester):
    return shutil.copytree(ROOT / "examples" / "temporal", pytester.path, dirs_exist_ok=True)


def make_the_guides_edits(example):
    code = example / "refunds.py"
    for old, new in re.findall(r"`([^`]+)` to `([^`]+)`", GUIDE):
        code.write_text(code.read_text().replace(old, new))


def follow(session, example):
    for command, shown in re.findall(r"^\$ lzreplay (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        output = lzreplay(*shlex.split(command), cwd=example).stdout
        assert re.fullmatch(re.escape(shown).replace(re.escape("...\n"), ".*"), output, re.DOTALL), output


def test_the_commands_print_what_the_guide_shows(example):
    before, after = blocks("console")
    follow(before, example)
    make_the_guides_edits(example)
    follow(after, example)


def test_the_python_examples_pass_and_then_catch_the_edits(example, pytester):
    pytester.makepyfile(test_refunds="\n".join(blocks("python")))
    pytester.runpytest_subprocess("--lzreplay-record").assert_outcomes(passed=2)
    make_the_guides_edits(example)
    failed = pytester.runpytest_subprocess()
    failed.assert_outcomes(failed=2)
    assert "points_taken_back" in failed.stdout.str()


def test_the_table_agrees_with_the_cases_and_with_its_command():
    for bug in json.loads((TEMPORAL / "mutants.json").read_text()):
        if bug["kind"] == "bug":
            caught = (bug["stock_replayer_catches"], not bug["needs_fingerprint"], True)
            cells = " | ".join("caught" if one else "missed" for one in caught)
            assert f"| {bug['name'].replace('_', ' ')} | {cells} |" in GUIDE
    command = [sys.executable, ROOT / "benchmarks" / "temporal_catches.py", "timer_duration"]
    *table, _ = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(table) == 3
    assert all(row in GUIDE for row in table)


def test_every_option_is_described():
    assert [option.flag for option in ADAPTER.options if f"`{option.flag}" not in GUIDE] == []


def test_choosing_the_adapter_imports_no_sdk():
    script = (
        "import sys; from lzreplay.replay.adapter import Claim, Request\n"
        "from lzreplay_adapters.temporal.adapter import ADAPTER\n"
        "assert ADAPTER.claim(Request(None, sys.argv[1], {})) is Claim.SOURCE\n"
        "assert 'temporalio' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script, HISTORIES]).returncode == 0
