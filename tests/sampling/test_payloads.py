import json
import pickle
import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum

from lzreplay._sampling.features import Witness, keep_best
from lzreplay._sampling.payloads import Place

KEYS = {"fields": 4, "countries": 60, "ids": 10**9}


def tally(payloads, batch):
    whole = Place()
    for start in range(0, len(payloads), batch):
        part = Place()
        for number, payload in enumerate(payloads[start : start + batch], start):
            part.add(payload, Witness(1 + number % 3, b"", f"{number:04}"))
        whole.absorb(part)
    return whole


def witnesses(payloads, batch=10**6):
    whole, settled, found = tally(payloads, batch), Place(), {}
    settled.absorb(whole)
    assert not list(settled.settle(is_one_log=False))
    keep_best(found, whole.features(settled, "event"))
    return found


def streams_taken(payloads):
    return {int(one.stream) for one in witnesses(payloads).values()}


def test_the_split_of_the_work_does_not_show():
    chance = random.Random(5)

    def payload():
        by_key = {name: {chance.randrange(keys): [chance.randrange(40)]} for name, keys in KEYS.items()}
        return by_key | {f"text{most}": str(chance.randrange(most)) + "x" for most in (5, 250, 330, 10**6)}

    payloads = [payload() for _ in range(900)]
    found = witnesses(payloads)
    assert found == witnesses(payloads, 1) == witnesses(payloads, 70)
    with_values = {one.path[0] for one in found if one.kind == "value" and len(one.path) == 1}
    assert with_values == {"text5", "text250", "countries"}


def test_a_tally_does_not_grow_with_ids_as_values_or_as_keys():
    def size(count):
        return len(pickle.dumps(tally([{"id": f"id{n}", "by_id": {n: {"n": n}}} for n in range(count)], 100)))

    assert size(2000) < 1.1 * size(500)


class Tier(Enum):
    PLAIN, GOLD = 1, 2


@dataclass(slots=True)
class Line:
    tier: Tier
    price: Decimal
    at: datetime
    parent: object = None


def test_objects_are_looked_into_even_if_they_refer_to_themselves():
    start = datetime(2024, 1, 1, tzinfo=UTC)
    lines = [Line(Tier.PLAIN, Decimal(1 + n), start + timedelta(hours=n)) for n in range(90)]
    lines[10].tier, lines[20].price, lines[31].price = Tier.GOLD, Decimal(999), Decimal("NaN")
    lines[40].at, lines[50].parent = start - timedelta(days=1), lines[50]
    assert streams_taken([{"lines": [line]} for line in lines]) == {0, 10, 20, 31, 40, 50, 89}


def test_the_only_value_of_its_form_is_taken():
    chance = random.Random(2)

    def usual():
        return {
            "who": "".join(chance.choices("abcdefgh", k=chance.randint(5, 20))),
            "at": (at := datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=chance.randrange(9000))),
            "iso": at.isoformat(),
            "price": f"{chance.uniform(-9, 99):.2f}",
            "weight": chance.randrange(1, 9999) / 100,
            "tags": chance.sample("abc", chance.randint(0, 3)),
            "blob": json.dumps({"kind": chance.choice(["norm", "comm"]), "n": chance.randrange(9999)}),
        }

    june = datetime(2024, 6, 6, tzinfo=UTC)
    rare = {
        "who": ["zoëabc", "zoe\u0308abc", "abc😀def", " padded", "two words", "o'brien", "Capital"],
        "at": [june.astimezone(timezone(timedelta(hours=2))), june.replace(microsecond=5)],
        "iso": [f"2024-06-06T10:00:00{end}" for end in ("+05:30", "-04:00", "Z", "", ".5+00:00")],
        "price": ["5.125", "0.00", "07.50"],
        "weight": [5.125],
        "tags": [["a", "a"]],
        "blob": [json.dumps({"kind": "rare", "n": 500})],
    }
    planted = [usual() | {field: value} for field, values in rare.items() for value in values]
    taken = streams_taken([usual() for _ in range(600)] + planted)
    assert taken >= set(range(600, 600 + len(planted)))
    assert len(taken) < 60
