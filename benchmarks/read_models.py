"""Measure whether a SQL read model's checkpoint costs by the rows that changed or by the table.

    python benchmarks/read_models.py [--scratch-db URL]

Each figure is the least wall time of the rounds, so a server's work counts. The exit code is 1 if a ratio
misses its target.
"""

import argparse
import gc
import platform
import sqlite3
import sys
import time
from functools import partial

import lzreplay

ROUNDS, TARGET = 3, 15


def orders(connect):
    class Orders:
        """Each event adds an order, and changes an earlier one."""

        def __init__(self):
            self.db = connect()
            self.db.execute("CREATE TABLE orders (id text PRIMARY KEY, status text, total integer)")

        def apply(self, event):
            self.db.execute(f"INSERT INTO orders VALUES ('o-{event.seq}', 'new', {event.payload})")
            self.db.execute(f"UPDATE orders SET total = total + 1 WHERE id = 'o-{event.seq // 2}'")
            self.db.commit()

    return Orders


def record_and_verify_s(harness, events):
    log = lzreplay.ReplayLog.from_records(("placed", number) for number in range(events))
    times = []
    for _ in range(ROUNDS):
        gc.collect()
        start_s = time.perf_counter()
        harness.verify(log, harness.record(log))
        times.append(time.perf_counter() - start_s)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scratch-db", metavar="URL")
    url = parser.parse_args().scratch_db
    print(f"Python {platform.python_version()} on {platform.machine()}, SQLite {sqlite3.sqlite_version}")
    in_sqlite = orders(partial(sqlite3.connect, ":memory:"))
    cases = [
        ("SQLite", lzreplay.ReplayHarness(in_sqlite), 2_000),
        ("SQLite, with values", lzreplay.ReplayHarness(in_sqlite, values=True), 2_000),
    ]
    if url:
        import psycopg

        cases.append(
            ("PostgreSQL", lzreplay.ReplayHarness(orders(partial(psycopg.connect, url)), scratch_db=url), 300)
        )
    missed = False
    for name, harness, few in cases:
        few_s, many_s = record_and_verify_s(harness, few), record_and_verify_s(harness, 10 * few)
        print(f"{name}: {few_s:.2f} s for {few:,} events, {many_s:.2f} s for {10 * few:,}")
        print(f"  {many_s / few_s:.1f} times the time; the target is at most {TARGET}")
        missed |= many_s / few_s > TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
