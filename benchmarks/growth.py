"""Measure whether a checkpoint costs by the change or by the state.

    python benchmarks/growth.py [--against CHECKOUT]

`CHECKOUT` is a folder that holds lzreplay 0.1.0, to measure in the same run. Each figure
is the least CPU time of the rounds. The exit code is 1 if a ratio misses its target.
"""

import argparse
import gc
import os
import platform
import random
import subprocess
import sys
import time

from workloads import Row

import lzreplay
from lzreplay import _encoding as encoding

ROUNDS = 3
FEW_EVENTS, MANY_EVENTS, GROWTH_TARGET = 10_000, 100_000, 15
RECORDS, CHANGES, SPEED_UP_TARGET = 100_000, 30, 20
LIST_LENGTHS = (0, 3)


class Orders:
    """A dict of dicts. Each event adds an order, and changes an earlier one."""

    def __init__(self):
        self.orders = {}

    def apply(self, event):
        self.orders[f"o-{event.seq}"] = {"status": "new", "total": event.payload}
        self.orders[f"o-{event.seq // 2}"]["total"] += 1


def least_s(action):
    times = []
    for _ in range(ROUNDS):
        gc.collect()
        start_s = time.process_time()
        action()
        times.append(time.process_time() - start_s)
    return min(times)


def record_s(events):
    log = lzreplay.ReplayLog.from_records(("placed", number) for number in range(events))
    return least_s(lambda: lzreplay.ReplayHarness(Orders).record(log))


def one_change_us(list_length):
    rows = {f"id-{number}": Row(tags=["new"] * list_length) for number in range(RECORDS)}
    keys, tracker = random.Random(7).choices(list(rows), k=CHANGES), encoding.Encoder().tracker(bytes(32))

    def change_each():
        for key in keys:
            rows[key].total += 1
            assert tracker.changes({"rows": rows})

    change_each()
    return least_s(change_each) / CHANGES * 1e6


def one_change_in(checkout, list_length):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([checkout, os.path.dirname(__file__)])}
    alias = "import lzreplay.encoding; lzreplay._encoding = lzreplay.encoding"
    code = f"{alias}; import growth; print(growth.one_change_us({list_length}))"
    return float(subprocess.check_output([sys.executable, "-P", "-c", code], env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", metavar="CHECKOUT")
    options = parser.parse_args()
    print(f"Python {platform.python_version()} on {platform.machine()}, core {encoding.core_name()}")

    few_s, many_s = record_s(FEW_EVENTS), record_s(MANY_EVENTS)
    print(f"A dict of dicts: {few_s:.2f} s for {FEW_EVENTS:,} events, {many_s:.2f} s for {MANY_EVENTS:,}")
    print(f"  {many_s / few_s:.1f} times the time; the target is at most {GROWTH_TARGET}")
    missed = many_s / few_s > GROWTH_TARGET

    for length in LIST_LENGTHS:
        ours_us = one_change_us(length)
        print(f"One change among {RECORDS:,} records with lists of {length}: {ours_us:,.0f} microseconds")
        if options.against:
            speed_up = one_change_in(options.against, length) / ours_us
            print(f"  {speed_up:.1f} times as fast as {options.against}; the target is {SPEED_UP_TARGET}")
            missed |= speed_up < SPEED_UP_TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
