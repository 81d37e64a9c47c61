"""Time `verify` over many histories against the SDK's batched Replayer, both from the same JSON files.

python benchmarks/temporal_speed.py [--histories 1000] [--rounds 3]
"""

import argparse
import asyncio
import importlib
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Callable
from itertools import cycle
from pathlib import Path

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from lzreplay import ReplayFingerprint, ReplayHarness

CASES = Path(__file__).parent.parent / "tests" / "cases" / "temporal"
# A run's id seeds its random numbers, so in a copy these two differ from what was recorded.
RANDOM_LABELS = ["activity.charge.input", "timer.duration"]


def write_copies(folder: Path, count: int) -> None:
    """The recorded histories in turn, each copy under a run id of its own."""
    texts = [path.read_text() for path in sorted((CASES / "histories").glob("*.json"))]
    originals = [(text, WorkflowHistory.from_json("", text).run_id) for text in texts]
    for number, (text, run_id) in zip(range(count), cycle(originals)):
        (folder / f"{number}.json").write_text(text.replace(run_id, str(uuid.UUID(int=number))))


async def stock_replay(workflows: list[type], folder: Path) -> None:
    async def histories() -> AsyncIterator[WorkflowHistory]:
        for path in sorted(folder.glob("*.json")):
            events = WorkflowHistory.from_json("", path.read_text()).events
            yield WorkflowHistory(events[0].workflow_execution_started_event_attributes.workflow_id, events)

    await Replayer(workflows=workflows).replay_workflows(histories())


def timed(function: Callable[[], object]) -> tuple[float, float]:
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - wall_s, time.process_time() - cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    sys.path.insert(0, str(CASES))
    workflows = importlib.import_module("workflows").WORKFLOWS
    harness = ReplayHarness(workflows, ignore=RANDOM_LABELS)
    with tempfile.TemporaryDirectory() as name:
        folder, stored = Path(name), Path(name, ".fingerprint")
        write_copies(folder, arguments.histories)
        harness.record(folder).save(stored)
        rounds = [
            (
                timed(lambda: asyncio.run(stock_replay(workflows, folder))),
                timed(lambda: harness.verify(folder, ReplayFingerprint.load(stored))),
            )
            for _ in range(arguments.rounds)
        ]
    assert harness.report
    print(f"{harness.report.streams:,} histories, {harness.report.events:,} events, best of {len(rounds)}")
    for position, clock in enumerate(("wall", "CPU")):
        stock_s, verify_s = (min(pair[side][position] for pair in rounds) for side in (0, 1))
        print(
            f"{clock:>4}: Replayer {stock_s:.2f} s, verify {verify_s:.2f} s, ratio {verify_s / stock_s:.2f}"
        )


if __name__ == "__main__":
    main()
