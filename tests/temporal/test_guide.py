import json
import subprocess
import sys

from lzreplay_adapters.temporal.adapter import TemporalAdapter

from tests.manual.pages import Page, mentions
from tests.support import ROOT
from tests.temporal.histories import HISTORIES, TEMPORAL

REFERENCE = Page.at("docs/reference/temporal.md")


def test_the_table_agrees_with_the_cases_and_with_its_command():
    for bug in json.loads((TEMPORAL / "mutants.json").read_text()):
        if bug["kind"] == "bug":
            caught = (bug["stock_replayer_catches"], not bug["needs_fingerprint"], True)
            cells = " | ".join("caught" if one else "missed" for one in caught)
            assert f"| {bug['name'].replace('_', ' ')} | {cells} |" in REFERENCE.text
    command = [sys.executable, ROOT / "benchmarks" / "temporal_catches.py", "timer_duration"]
    *table, _ = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(table) == 3
    assert all(row in REFERENCE.text for row in table)


def test_every_option_is_described():
    assert [
        option.flag for option in TemporalAdapter.options if not mentions(REFERENCE.text, option.flag)
    ] == []


def test_choosing_the_adapter_imports_no_sdk():
    script = (
        "import sys; from lzreplay.adapter import Claim, Request\n"
        "from lzreplay_adapters.temporal.adapter import TemporalAdapter\n"
        "assert TemporalAdapter.claim(Request(None, sys.argv[1], {})) is Claim.SOURCE\n"
        "assert 'temporalio' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script, HISTORIES]).returncode == 0
