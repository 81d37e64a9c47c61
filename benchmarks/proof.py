"""Time `prove` and `compare` against `record`, on plain logs and the shop's store, and time `shrink`.

    python benchmarks/proof.py [--events N] [--store-events N] [--rounds N]

Each measure is a whole command, with its workers, and the best of the rounds. The log to shrink has
10,000 events, and its fault needs three of them.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from store import SHOP, make_store

SUBJECTS = """
import time

class Account:
    def __init__(self):
        self.balance, self.steps, self.closed_at = 0, 0, None

    def apply(self, event):
        self.balance += event.payload

class Faulty(Account):
    def apply(self, event):
        super().apply(event)
        if (event.name, self.steps) in [("freeze", 0), ("review", 1)]:
            self.steps += 1
        if event.name == "close" and self.steps == 2:
            self.closed_at = time.time()
"""
NEEDED = {1234: "freeze", 5678: "review", 9876: "close"}


def write_log(path: Path, events: int) -> str:
    records = ({"seq": seq, "name": NEEDED.get(seq, "deposit"), "payload": seq} for seq in range(events))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path.name


def measure(folder: Path, rounds: int, outcome: str, *arguments: str) -> tuple[float, float, dict]:
    """Seconds of wall time and of CPU, and the report."""
    walls, cpus = [], []
    for _ in range(rounds):
        before, started = os.times(), time.perf_counter()
        command = [sys.executable, "-m", "lzreplay", *arguments, "--json"]
        report = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)
        walls.append(time.perf_counter() - started)
        after = os.times()
        cpus.append(
            after.children_user + after.children_system - before.children_user - before.children_system
        )
        if report["outcome"] != outcome:
            sys.exit(f"{arguments[0]} gave {report}")
    return min(walls), min(cpus), report


def against_record(folder: Path, rounds: int, what: str, given: list[str], *checks: list[str]) -> None:
    recording = "record", *given, "-o", "log.lzfp", "--force"
    base_wall_s, base_cpu_s, _ = measure(folder, rounds, "recorded", *recording)
    for command, *options in checks:
        wall_s, cpu_s, _ = measure(folder, rounds, "ok", command, *given, *options)
        print(
            f"{command}, {what}: {wall_s:.2f} s ({wall_s / base_wall_s:.1f} times record), "
            f"CPU {cpu_s:.2f} s ({cpu_s / base_cpu_s:.1f} times record)"
        )


def commit_shop(folder: Path) -> None:
    shutil.copytree(SHOP / "shop", folder / "shop", ignore=shutil.ignore_patterns("__pycache__"))
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
    for command in (["init", "-q"], ["add", "shop"], ["commit", "-qm", "Add the shop"]):
        subprocess.run([*git, *command], cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--store-events", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "bank.py").write_text(SUBJECTS)
        for events in (100, options.events):
            log = write_log(folder / "log.jsonl", events)
            against_record(folder, options.rounds, f"{events:,} events", ["bank:Account", log], ["prove"])
        commit_shop(folder)
        make_store(folder / "shop.db", options.store_events)
        checks = ["prove"], ["compare", "--against", "HEAD"]
        against_record(folder, options.rounds, "the shop's store", ["shop.app:Shop", "shop.db"], *checks)
        log = write_log(folder / "log.jsonl", 10_000)
        wall_s, cpu_s, report = measure(folder, 1, "divergent", "shrink", "bank:Faulty", log)
        print(f"shrink, 10,000 events to {report['kept']['log']}: {wall_s:.1f} s, CPU {cpu_s:.1f} s")


if __name__ == "__main__":
    main()
