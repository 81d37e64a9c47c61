"""Measure `record` and `verify` on a long log file of `order` events, and on a tenth of it.

    python benchmarks/long_log.py [--events N] [--streams N] [--format FORMAT] [--rounds N]

Each command runs in a process of its own, on Linux or macOS. Times are the least CPU time of the
rounds, less that of a log with one event. The exit code is 1 if a figure misses its target.
"""

import argparse
import gzip
import json
import platform
import sys
import tempfile
from pathlib import Path

import msgpack
from processes import LZREPLAY, best_of
from workloads import rows

MAX_PEAK_MB = 200
MAX_BYTES_PER_EVENT = 80
MAX_GROWTH = 11
FORMATS = ("jsonl", "jsonl.gz", "json", "msgpack")


def write_log(path, events, streams):
    records = (
        {"seq": seq, "name": name, "payload": payload} | ({"order": seq % streams} if streams > 1 else {})
        for seq, name, payload in rows("order", events)
    )
    with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
        if path.suffix == ".msgpack":
            file.writelines(map(msgpack.packb, records))
        elif path.suffix == ".json":
            file.writelines((b"," if one["seq"] else b"[") + json.dumps(one).encode() for one in records)
            file.write(b"]")
        else:
            file.writelines(json.dumps(record).encode() + b"\n" for record in records)


def measure_steps(folder, events, streams, options):
    """For each step its CPU seconds and peak megabytes, and the fingerprint's size."""
    log, fingerprint = folder / f"log.{options.format}", folder / "log.lzfp"
    write_log(log, events, streams)
    split = ["--stream-field", "order"] if streams > 1 else []
    commands = {
        "record": ["record", "workloads:Order", log, "-o", fingerprint, "--force", *split],
        "verify": ["verify", "workloads:Order", log, fingerprint],
    }
    steps = {}
    for step, command in commands.items():
        cost = best_of(options.rounds, *LZREPLAY, *command, cwd=Path(__file__).parent)
        steps[step] = cost.cpu_s, cost.peak_mb
    return steps, fingerprint.stat().st_size


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--streams", type=int, default=1, help="interleaved streams")
    parser.add_argument("--format", choices=FORMATS, default="jsonl")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        start, _ = measure_steps(Path(folder), 1, 1, options)
        tenth, _ = measure_steps(Path(folder), options.events // 10, options.streams // 10 or 1, options)
        whole, size = measure_steps(Path(folder), options.events, options.streams, options)

    print(f"Python {platform.python_version()} on {platform.machine()}")
    print(f"{options.events:,} events, {options.streams:,} stream(s), {options.format}")
    # Each stream adds a header and an initial state, which the target for one stream does not allow for.
    most_bytes = MAX_BYTES_PER_EVENT if options.streams == 1 else None
    figures = {"fingerprint, bytes an event": (size / options.events, most_bytes)}
    for step, (time_s, peak_mb) in whole.items():
        whole_s, tenth_s = time_s - start[step][0], tenth[step][0] - start[step][0]
        figures[f"{step}, microseconds an event"] = whole_s / options.events * 1e6, None
        figures[f"{step}, peak MB"] = peak_mb, MAX_PEAK_MB
        figures[f"{step}, time against a tenth"] = whole_s / tenth_s, MAX_GROWTH
    for name, (figure, target) in figures.items():
        print(f"{name:32} {figure:7.1f}" + (f"   at most {target}" if target else ""))
    return int(any(target and figure > target for figure, target in figures.values()))


if __name__ == "__main__":
    sys.exit(main())
