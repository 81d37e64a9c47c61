"""Digests are permanent: a fingerprint holds nothing else, so nobody can migrate one.

A row of the table may be added, but never changed.
"""

import json
import os
import subprocess
import sys
from decimal import Decimal

import pytest

from lzreplay.encoding import SCHEMES, Encoder, canonical_bytes, canonical_digest
from lzreplay.encoding.decoding import PARTS
from lzreplay.encoding.frames import kind
from tests.cases.value_pairs import STDLIB, THIRD_PARTY, Line
from tests.support import ROOT

GOLDEN = json.loads((ROOT / "tests" / "golden" / "digests.json").read_text(encoding="utf-8"))
KEY = bytes(range(32))
MAKERS = {case[0]: case[1] for case in STDLIB + THIRD_PARTY} | {
    "long_text": lambda: "é" * 2000,
    "large_list": lambda: list(range(5000)),
    "large_dict": lambda: {f"k{number}": Line(str(number), Decimal(number)) for number in range(700)},
    "large_set": lambda: {f"k{number}" for number in range(700)},
}


def row(value):
    encoded = canonical_bytes(value)
    return [
        encoded.hex() if len(encoded) <= 160 else None,
        canonical_digest(value),
        Encoder().tracker(KEY).changes({"cell": value})["cell"].hex(),
    ]


@pytest.mark.parametrize("name", GOLDEN["rows"])
def test_golden_row(name):
    assert row(MAKERS[name]()) == GOLDEN["rows"][name]


def test_the_table_covers_every_built_in_kind():
    everything = b"".join(canonical_bytes(MAKERS[name]()) for name in GOLDEN["rows"])
    assert {name for name in PARTS if kind(name) not in everything} == {"custom"}
    assert GOLDEN["scheme"] == SCHEMES[1]


@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_hash_seed_and_the_time_zone_change_nothing(seed):
    code = "import lzreplay; print(lzreplay.canonical_digest({f'k{number}' for number in range(700)}))"
    env = {**os.environ, "PYTHONHASHSEED": seed, "TZ": "Asia/Tokyo"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=env, text=True)
    assert printed.strip() == GOLDEN["rows"]["large_set"][1]
