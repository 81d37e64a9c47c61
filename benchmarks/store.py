"""Time `verify` of the shop's SQLite store against a bare rebuild, and `--jobs 2` against one core.

    python benchmarks/store.py [--events N] [--rounds N] [--folder DIR]

Each measure is a whole process, start included. The bare rebuild reads every row in one query, and
decodes and applies it. A store in `--folder` is kept for the next run.
"""

import argparse
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from uuid import UUID, uuid5

from processes import LZREPLAY, measure

SHOP = Path(__file__).parent.parent / "tests" / "cases" / "shop"
TEMPLATE_ORDERS = 300

BARE_REBUILD = """
import sqlite3, sys
from uuid import UUID
from eventsourcing.persistence import StoredEvent
from shop.app import Shop

def rebuild(decode):
    query = "SELECT * FROM stored_events ORDER BY originator_id, originator_version"
    last = None
    for key, version, topic, state in sqlite3.connect(sys.argv[1]).execute(query):
        if key != last:
            last, id, aggregate = key, UUID(key), None
        aggregate = decode(StoredEvent(id, version, topic, state)).mutate(aggregate)

rebuild(Shop().mapper.to_domain_event)
"""


def make_store(path: Path, events: int) -> None:
    """Copy a small store many times under new ids, which is far quicker than saving each aggregate."""
    template = path.with_name("template.db")
    subprocess.run([sys.executable, "-B", "fill.py", template, str(TEMPLATE_ORDERS)], cwd=SHOP, check=True)
    copies = max(1, -(-events // (TEMPLATE_ORDERS * 10)))
    with closing(sqlite3.connect(template)) as store, store:
        store.create_function("copy_of", 2, copy_of)
        for table in ("events", "snapshots"):
            store.execute(f"CREATE TEMP TABLE first_{table} AS SELECT * FROM stored_{table}")
            store.executemany(
                f"INSERT INTO stored_{table} SELECT copy_of(originator_id, :n), originator_version, topic, "
                f"state FROM first_{table}",
                [{"n": n} for n in range(1, copies)],
            )
    template.rename(path)


def copy_of(key: str, copy: int) -> str:
    return uuid5(UUID(key), str(copy)).hex


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=1, help="the quickest of them counts")
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = (options.folder or Path(scratch)).resolve() / f"shop-{options.events}.db"
        if not store.exists():
            make_store(store, options.events)
        fingerprint = store.with_suffix(".lzfp")
        verify = [*LZREPLAY, "verify", "shop.app:Shop", store, fingerprint]
        commands = {
            "bare rebuild": ["-c", BARE_REBUILD, store],
            "record": [*LZREPLAY, "record", "shop.app:Shop", store, "-o", fingerprint, "--force"],
            "verify": verify,
            "verify --jobs 2": [*verify, "--jobs", 2],
        }
        rounds = [
            {name: measure(*words, cwd=SHOP) for name, words in commands.items()}
            for _ in range(options.rounds)
        ]
        for file in (store, fingerprint):
            print(f"{file.name}: {file.stat().st_size / 1e6:.0f} MB")
    best = {name: min((costs[name] for costs in rounds), key=lambda cost: cost.wall_s) for name in commands}
    for name, cost in best.items():
        print(f"{name:<16}{cost.wall_s:8.1f} s{cost.cpu_s:8.1f} s of CPU{cost.peak_mb:6.0f} MB at the peak")
    print(f"verify takes {best['verify'].cpu_s / best['bare rebuild'].cpu_s:.2f} times a bare rebuild's CPU")
    print(f"--jobs 2 is {best['verify'].wall_s / best['verify --jobs 2'].wall_s:.2f} times as fast")


if __name__ == "__main__":
    main()
