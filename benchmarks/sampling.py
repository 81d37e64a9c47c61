"""Sample a store with four rare things in it, time that against `record`, and plant a bug in each.

    python benchmarks/sampling.py [--streams N] [--events N] [--histories N]

An event type, an old class version, a branch and one of 240 countries each occur in one stream.
It also times one long log, and Temporal histories. A size of 0 leaves that part out.
Each measure is a whole process, start included.
"""

import argparse
import json
import runpy
import shutil
import tempfile
from pathlib import Path

import workloads
from processes import LZREPLAY, Cost, measure
from temporal_speed import CASES, RANDOM_LABELS, write_copies

CASE = Path(__file__).parent.parent / "tests" / "cases" / "parcels"
SUBJECT, COUNTRIES = "parcels:Post", 239


def command(folder: Path, *words: object, exit_code: int = 0) -> Cost:
    return measure(*LZREPLAY, *words, "--json", cwd=folder, exit_code=exit_code)


def time_both(folder: Path, subject: str, source: str, output: str, *options: str) -> None:
    record = command(folder, "record", subject, source, "-o", f"{source}.lzfp", *options)
    sample = command(folder, "sample", subject, source, "-o", output, *options)
    report = json.loads(sample.output)
    print(f"{source}: {report['streams']:,} streams and {report['events']:,} events of {report['source']}")
    for name, cost in [("record", record), ("sample", sample)]:
        print(f"  {name:<8}{cost.wall_s:8.1f} s{cost.cpu_s:8.1f} s of CPU{cost.peak_mb:6.0f} MB at the peak")
    print(f"  sample takes {sample.cpu_s / record.cpu_s:.2f} times the CPU of record", flush=True)


def of_a_store(folder: Path, streams: int) -> None:
    filling = runpy.run_path(str(CASE / "fill.py"))
    model = Path(shutil.copy(CASE / "parcels.py", folder))
    filling["fill"](folder / "store.db", streams, COUNTRIES)
    time_both(folder, SUBJECT, "store.db", "sample.db")
    command(folder, "record", SUBJECT, "sample.db", "-o", "sample.lzfp")
    text = model.read_text()
    for name, edit in filling["EDITS"].items():
        model.write_text(text.replace(*edit))
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        found = json.loads(command(folder, "verify", SUBJECT, "sample.db", "sample.lzfp", exit_code=1).output)
        print(f"  an edit to the rare {name} is caught on the sample: {found['findings'][0]['label']}")


def of_a_log(folder: Path, events: int) -> None:
    shutil.copy(workloads.__file__, folder)
    with (folder / "log.jsonl").open("w") as log:
        for seq, name, payload in workloads.rows("order", events):
            print(json.dumps({"seq": seq, "name": name, "payload": payload}), file=log)
    time_both(folder, "workloads:Order", "log.jsonl", "sample.jsonl")


def of_histories(folder: Path, histories: int) -> None:
    shutil.copy(CASES / "workflows.py", folder)
    (folder / "histories").mkdir()
    write_copies(folder / "histories", histories)
    time_both(folder, "workflows", "histories", "sample", *(f"--ignore={one}" for one in RANDOM_LABELS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--streams", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--histories", type=int, default=200)
    options = parser.parse_args()
    sizes = {of_a_store: options.streams, of_a_log: options.events, of_histories: options.histories}
    for part, size in sizes.items():
        with tempfile.TemporaryDirectory() as scratch:
            if size:
                part(Path(scratch), size)


if __name__ == "__main__":
    main()
