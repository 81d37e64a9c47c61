"""Time `prove` and `compare` against `record`, on plain logs and the shop's store, and time `shrink`.

    python benchmarks/proof.py [--events N] [--store-events N] [--rounds N]

Each measure is a whole command, with its workers, and the best of the rounds. The log to shrink has
10,000 events, and its fault needs three of them.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from processes import LZREPLAY, best_of, commit, measure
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


def against_record(folder: Path, rounds: int, what: str, given: list[str], *checks: list[str]) -> None:
    base = best_of(rounds, *LZREPLAY, "record", *given, "-o", "log.lzfp", "--force", cwd=folder)
    for command, *options in checks:
        cost = best_of(rounds, *LZREPLAY, command, *given, *options, cwd=folder)
        print(
            f"{command}, {what}: {cost.wall_s:.2f} s ({cost.wall_s / base.wall_s:.1f} times record), "
            f"CPU {cost.cpu_s:.2f} s ({cost.cpu_s / base.cpu_s:.1f} times record)"
        )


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
        shutil.copytree(SHOP / "shop", folder / "shop", ignore=shutil.ignore_patterns("__pycache__"))
        commit(folder, "shop")
        make_store(folder / "shop.db", options.store_events)
        checks = ["prove"], ["compare", "--against", "HEAD"]
        against_record(folder, options.rounds, "the shop's store", ["shop.app:Shop", "shop.db"], *checks)
        log = write_log(folder / "log.jsonl", 10_000)
        cost = measure(*LZREPLAY, "shrink", "bank:Faulty", log, "--json", cwd=folder, exit_code=1)
        kept = json.loads(cost.output)["kept"]["log"]
        print(f"shrink, 10,000 events to {kept}: {cost.wall_s:.1f} s, CPU {cost.cpu_s:.1f} s")


if __name__ == "__main__":
    main()
