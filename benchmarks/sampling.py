"""Sample a store with four rare things in it, time that against `record`, and plant a bug in each.

    python benchmarks/sampling.py [--streams N]

An event type, an old class version, a branch and one of 240 countries each occur in one stream.
Each measure is a whole process, start included.
"""

import argparse
import json
import runpy
import shutil
import tempfile
from pathlib import Path

from processes import LZREPLAY, measure

CASE = Path(__file__).parent.parent / "tests" / "cases" / "parcels"
SUBJECT, COUNTRIES = "parcels:Post", 239


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--streams", type=int, default=100_000)
    options = parser.parse_args()
    filling = runpy.run_path(str(CASE / "fill.py"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = Path(shutil.copy(CASE / "parcels.py", folder))
        filling["fill"](folder / "store.db", options.streams, COUNTRIES)

        def command(*words: object, exit_code: int = 0):
            return measure("-B", *LZREPLAY, *words, "--json", cwd=folder, exit_code=exit_code)

        costs = {
            "record": command("record", SUBJECT, "store.db", "-o", "store.lzfp"),
            "sample": command("sample", SUBJECT, "store.db", "-o", "sample.db"),
        }
        for name, cost in costs.items():
            print(
                f"{name:<8}{cost.wall_s:8.1f} s{cost.cpu_s:8.1f} s of CPU{cost.peak_mb:6.0f} MB at the peak"
            )
        print(f"sample takes {costs['sample'].cpu_s / costs['record'].cpu_s:.2f} times the CPU of record")
        report = json.loads(costs["sample"].output)
        print(f"{report['streams']:,} streams and {report['events']:,} events, out of {report['source']}")
        command("record", SUBJECT, "sample.db", "-o", "sample.lzfp")
        text = model.read_text()
        for name, edit in filling["EDITS"].items():
            model.write_text(text.replace(*edit))
            found = json.loads(command("verify", SUBJECT, "sample.db", "sample.lzfp", exit_code=1).output)
            print(f"an edit to the rare {name} is caught on the sample: {found['findings'][0]['label']}")


if __name__ == "__main__":
    main()
