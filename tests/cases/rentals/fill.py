"""Write the rental firm's store: python fill.py PATH STREAMS [SEED]"""

import json
import random
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import UUID

COUNTRIES = {"DE": 40, "FR": 25, "IT": 15, "GB": 10, "US": 6, "CH": 3, "NO": 1}
CARS = {"small": 50, "family": 35, "van": 12, "luxury": 3}
EXTRAS = {"insurance": 10, "child seat": 5, "second driver": 4, "snow chains": 1}


def pick(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]


def skewed(chance, median):
    return int(median * chance.lognormvariate(0, 0.8))


def rental(chance, year):
    country, days, age = pick(chance, COUNTRIES), 1 + skewed(chance, 3), int(chance.triangular(19, 80, 35))
    booking = {"originator_topic": "rentals:Rental", "country": country, "car": pick(chance, CARS)}
    if year == 0:
        booking |= {"hours": days * 24 - chance.randrange(24), "age": age}
    elif year == 1:
        booking |= {"days": days, "age": age, "class_version": 2}
    else:
        licence = {"licence": pick(chance, COUNTRIES)} if chance.random() < 0.2 else {}
        coupon = pick(chance, {None: 90, "WELCOME": 7, "SPRING": 3})
        booking |= {"days": days, "driver": {"age": age, **licence}, "coupon": coupon, "class_version": 3}
    yield "Booked", booking
    while chance.random() < 0.35:
        yield "ExtraAdded", {"name": pick(chance, EXTRAS), "count": pick(chance, {1: 8, 2: 2})}
    if chance.random() < 0.08:
        yield "Cancelled", {"hours_before": skewed(chance, 60), "reason": pick(chance, {None: 6, "plans": 3, "illness": 1})}
        return
    if chance.random() < 0.05:
        return
    yield "PickedUp", {"station": f"{pick(chance, {'city': 6, 'airport': 3, 'rail': 1})}-{chance.randrange(40)}"}
    while chance.random() < 0.1:
        yield "Extended", {"days": 1 + skewed(chance, 2)}
    if chance.random() < 0.04:
        parts = [{"cents": skewed(chance, 40000)} for _ in range(chance.randint(1, 3))]
        yield "Damaged", {"parts": [part | {"worn": True} if chance.random() < 0.15 else part for part in parts]}
    km, litres = skewed(chance, 120 * days), pick(chance, {0: 7, round(chance.uniform(0, 40), 1): 3})
    distance = {"miles": km * 5 // 8} if year == 0 else {"km": km, "class_version": 2}
    late = skewed(chance, 3) if chance.random() < 0.15 else 0
    yield "Returned", {**distance, "missing_litres": {"_type_": "decimal_str", "_data_": str(litres)}, "hours_late": late}
    for _ in range(pick(chance, {0: 1, 1: 7, 2: 2})):
        yield "Paid", {"cents": skewed(chance, 80 * days) * 100, "method": pick(chance, {"card": 85, "transfer": 10, "cash": 5})}


def member(chance, year):
    domain = pick(chance, {"example.org": 6, "example.com": 3, "Example.NET": 1})
    referrer = f"member-{chance.randrange(9999)}" if chance.random() < 0.2 else None
    yield "Joined", {"originator_topic": "rentals:Member", "email": f"{chance.getrandbits(32):x}@{domain}", "referrer": referrer}
    for _ in range(skewed(chance, 3)):
        if chance.random() < 0.15:
            yield "Redeemed", {"points": pick(chance, {250: 5, 500: 3, 2000: 1})}
        else:
            yield "Earned", {"cents": skewed(chance, 35000)}


def rows(streams, seed):
    chance = random.Random(seed)
    for number in range(streams):
        id, life = UUID(int=chance.getrandbits(128)).hex, pick(chance, {rental: 4, member: 1})
        for version, (name, state) in enumerate(life(chance, number * 10 // streams), 1):
            time = datetime(2016, 1, 1, tzinfo=UTC) + timedelta(days=3650 * number / streams, hours=version)
            state["timestamp"] = {"_type_": "datetime_iso", "_data_": time.isoformat()}
            yield id, version, f"rentals:{life.__name__.title()}.{name}", json.dumps(state).encode()


def fill(path, streams, seed=1):
    with closing(sqlite3.connect(path)) as store, store:
        store.execute(
            "CREATE TABLE stored_events (originator_id TEXT, originator_version INTEGER, topic TEXT, "
            "state BLOB, PRIMARY KEY (originator_id, originator_version))"
        )
        store.executemany("INSERT INTO stored_events VALUES (?, ?, ?, ?)", rows(streams, seed))


if __name__ == "__main__":
    fill(sys.argv[1], *map(int, sys.argv[2:]))
