import json
import subprocess
import sys

from lzreplay_adapters.temporal.adapter import TemporalAdapter

from tests.guides import Guide, copy_example, mentions
from tests.support import ROOT
from tests.temporal.histories import HISTORIES, TEMPORAL

GUIDE = Guide("docs/reference/temporal.md")


def test_the_examples_pass_and_then_catch_the_guides_edits(pytester):
    example = copy_example("temporal", pytester.path)
    pytester.makepyfile(test_refunds="\n".join(GUIDE.blocks("python")))
    pytester.runpytest_subprocess("--lzreplay-record").assert_outcomes(passed=2)
    GUIDE.follow(example)
    failed = pytester.runpytest_subprocess()
    failed.assert_outcomes(failed=2)
    assert "points_taken_back" in failed.stdout.str()


def test_the_table_agrees_with_the_cases_and_with_its_command():
    for bug in json.loads((TEMPORAL / "mutants.json").read_text()):
        if bug["kind"] == "bug":
            caught = (bug["stock_replayer_catches"], not bug["needs_fingerprint"], True)
            cells = " | ".join("caught" if one else "missed" for one in caught)
            assert f"| {bug['name'].replace('_', ' ')} | {cells} |" in GUIDE.text
    command = [sys.executable, ROOT / "benchmarks" / "temporal_catches.py", "timer_duration"]
    *table, _ = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(table) == 3
    assert all(row in GUIDE.text for row in table)


def test_every_option_is_described():
    assert [option.flag for option in TemporalAdapter.options if not mentions(GUIDE.text, option.flag)] == []


def test_choosing_the_adapter_imports_no_sdk():
    script = (
        "import sys; from lzreplay.adapter import Claim, Request\n"
        "from lzreplay_adapters.temporal.adapter import TemporalAdapter\n"
        "assert TemporalAdapter.claim(Request(None, sys.argv[1], {})) is Claim.SOURCE\n"
        "assert 'temporalio' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script, HISTORIES]).returncode == 0
