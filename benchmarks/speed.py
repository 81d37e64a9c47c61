"""Time `record` and `verify` beside `lazily.replay`, which needs Python 3.12.

    python benchmarks/speed.py [--rounds N] [WORKLOAD ...]

Each figure is the least CPU time of the rounds. It covers making the events and the log, the log's
digest, and a checkpoint at every event. The exit code is 1 if a ratio misses its target.
"""

import argparse
import gc
import platform
import sys
import time

import lazily.replay
from workloads import WORKLOADS, rows

import lzreplay
from lzreplay._encoding import core_name

TARGET_RATIOS = {"order": 20, "accumulator": 100, "ledger": 150, "projection": 150}


def time_once(library, subject, records):
    """CPU seconds for `record` and for `verify`, each starting from the bare records."""

    def timed(action, *arguments):
        gc.collect()
        start_s = time.process_time()
        log = library.ReplayLog([library.ReplayEvent(*record) for record in records])
        result = action(log, *arguments)
        return time.process_time() - start_s, result

    harness = library.ReplayHarness(subject)
    record_s, fingerprint = timed(harness.record)
    verify_s, _ = timed(harness.verify, fingerprint)
    assert len(fingerprint.checkpoints) == len(records) + 1
    return record_s, verify_s


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload named {min(unknown)}")

    print(f"Python {platform.python_version()} on {platform.machine()}, core {core_name()}")
    print("Microseconds of CPU for each event")
    print(f"{'workload':12} {'step':7} {'lazily':>9} {'lzreplay':>9} {'ratio':>7} {'target':>7}")
    missed = False
    for name in options.workloads or WORKLOADS:
        subject, events = WORKLOADS[name]
        records = list(rows(name, events))
        theirs, ours = [], []
        for _ in range(options.rounds):
            theirs.append(time_once(lazily.replay, subject, records))
            ours.append(time_once(lzreplay, subject, records))
        for index, step in enumerate(("record", "verify")):
            their_us, our_us = (min(run[index] for run in runs) / events * 1e6 for runs in (theirs, ours))
            ratio, target = their_us / our_us, TARGET_RATIOS[name]
            missed |= ratio < target
            print(f"{name:12} {step:7} {their_us:9.1f} {our_us:9.1f} {ratio:7.1f} {target:7}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
