"""Print, as a Markdown table, which edits the stock Replayer catches, and which lzreplay does.

python benchmarks/temporal_catches.py [NAME...]

Each edit of tests/cases/temporal/mutants.json is checked by the real commands, in a scratch folder.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CASES = Path(__file__).parent.parent / "tests" / "cases" / "temporal"
STOCK_REPLAYER = """
import asyncio, pathlib, sys
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from workflows import WORKFLOWS

events = WorkflowHistory.from_json("", pathlib.Path(sys.argv[1]).read_text()).events
history = WorkflowHistory(events[0].workflow_execution_started_event_attributes.workflow_id, events)
replay = Replayer(workflows=WORKFLOWS).replay_workflow(history, raise_on_replay_failure=False)
print("caught" if asyncio.run(replay).replay_failure else "missed")
"""


def run(folder: Path, *arguments: str | Path) -> str:
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": "0"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    return done.stdout or sys.exit(done.stderr)


def lzreplay(folder: Path, command: str, *arguments: str | Path) -> str:
    report = json.loads(run(folder, "-m", "lzreplay", command, "workflows:WORKFLOWS", *arguments, "--json"))
    if report["outcome"] not in ("ok", "recorded", "divergent"):
        sys.exit(f"lzreplay {command} could not run: {report}")
    return "caught" if report["outcome"] == "divergent" else "missed"


def verdicts(mutant: dict[str, Any]) -> list[str]:
    history, options = CASES / "histories" / f"{mutant['history']}.json", mutant.get("options", [])
    original = (CASES / "workflows.py").read_text()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "workflows.py").write_text(original)
        lzreplay(folder, "record", history, "-o", "before.lzfp", *options)
        (folder / "workflows.py").write_text(original.replace(mutant["old"], mutant["new"]))
        return [
            run(folder, "-c", STOCK_REPLAYER, history).split()[-1],
            lzreplay(folder, "prove", history),
            lzreplay(folder, "verify", history, "before.lzfp"),
        ]


def main(names: list[str]) -> None:
    bugs = [one for one in json.loads((CASES / "mutants.json").read_text()) if one["kind"] == "bug"]
    print("| Edit | Stock Replayer | `prove` | `verify` |\n|---|---|---|---|")
    rows = []
    for mutant in (bug for bug in bugs if bug["name"] in names or not names):
        rows.append(verdicts(mutant))
        print(f"| {mutant['name'].replace('_', ' ')} | {' | '.join(rows[-1])} |", flush=True)
    totals = (f"{column.count('caught')} of {len(rows)}" for column in zip(*rows, strict=True))
    print(f"| **all** | {' | '.join(totals)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
