"""Write a store in which an event type, a class version, a branch and a country each occur in one stream.

python fill.py PATH STREAMS COUNTRIES
"""

import json
import random
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import UUID

# For each rare thing, an edit to parcels.py that only its stream shows.
EDITS = {
    "event type": ('= "seized"', '= "held"'),
    "class version": ("* 1000", "* 1024"),
    "branch": ("fee * 2", "fee * 3"),
    "country": ('address["country"]', 'address["country"].replace("AQ", "NZ")'),
}


def rows(streams, countries):
    chance = random.Random(1)
    rare = dict(zip(chance.sample(range(streams), len(EDITS)), EDITS, strict=True))
    for number in range(streams):
        kind, id = rare.get(number), UUID(int=chance.getrandbits(128)).hex
        country = "AQ" if kind == "country" else f"{chance.randrange(countries):02X}".replace("0", "Z")
        address = {"country": country, "street": f"{number} High Street"}
        booking = {"originator_topic": "parcels:Parcel", "email": f"{id}@example.org", "address": address}
        weighing = {"grams": 4242 if kind == "branch" else chance.randrange(1, 9000, 2), "class_version": 2}
        events = [("Booked", booking), ("Weighed", {"kilograms": 3} if kind == "class version" else weighing)]
        for _ in range(chance.randint(1, 4)):
            events.append(("Charged", {"fee": {"_type_": "decimal_str", "_data_": f"{chance.uniform(1, 99):.2f}"}}))
        events += [("Seized", {})] if kind == "event type" else [("Delivered", {})] * chance.randint(0, 1)
        for version, (name, state) in enumerate(events, 1):
            time = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=number, seconds=version)
            state["timestamp"] = {"_type_": "datetime_iso", "_data_": time.isoformat()}
            yield id, version, f"parcels:Parcel.{name}", json.dumps(state, separators=(",", ":")).encode()


def fill(path, streams, countries):
    with closing(sqlite3.connect(path)) as store, store:
        store.execute(
            "CREATE TABLE stored_events (originator_id TEXT, originator_version INTEGER, topic TEXT, "
            "state BLOB, PRIMARY KEY (originator_id, originator_version))"
        )
        store.executemany("INSERT INTO stored_events VALUES (?, ?, ?, ?)", rows(streams, countries))


if __name__ == "__main__":
    fill(sys.argv[1], *map(int, sys.argv[2:]))
