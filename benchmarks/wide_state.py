"""Time `compare` against `verify` on a state with many labels, of which hundreds differ.

    python benchmarks/wide_state.py [--labels N] [--differing N] [--rounds N]

Each measure is a whole command, with its workers, and the best of the rounds.
"""

import argparse
import json
import tempfile
from pathlib import Path

from processes import LZREPLAY, best_of, commit, measure

SUBJECTS = """
RATE = 1

class Stored:
    def __init__(self):
        self.counts = {"opened": 0}

    def apply(self, event):
        if event.name == "open":
            self.counts = {f"k{number}": 0 for number in range(event.payload)}
        else:
            self.counts[f"k{event.payload}"] += RATE

    def observe(self):
        return self.counts

class Computed(Stored):
    def observe(self):
        return {label: count * 2 for label, count in self.counts.items()}
"""


def commit_project(folder: Path, labels: int, differing: int) -> None:
    (folder / "wide.py").write_text(SUBJECTS)
    records = [{"name": "open", "payload": labels}]
    records += [{"name": "add", "payload": number % labels} for number in range(differing)]
    (folder / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    commit(folder, "wide.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=5000)
    parser.add_argument("--differing", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        commit_project(folder, options.labels, options.differing)
        for subject in ("Stored", "Computed"):
            given = f"wide:{subject}", "log.jsonl"
            (folder / "wide.py").write_text(SUBJECTS)
            measure(*LZREPLAY, "record", *given, "-o", "log.lzfp", "--force", cwd=folder)
            (folder / "wide.py").write_text(SUBJECTS.replace("RATE = 1", "RATE = 22"))
            verify, compare = (
                best_of(options.rounds, *LZREPLAY, *command, cwd=folder, exit_code=1)
                for command in (["verify", *given, "log.lzfp"], ["compare", *given, "--against", "HEAD"])
            )
            print(
                f"compare, {options.labels:,} {subject.lower()} labels: "
                f"CPU {compare.cpu_s:.2f} s ({compare.cpu_s / verify.cpu_s:.1f} times verify)"
            )


if __name__ == "__main__":
    main()
