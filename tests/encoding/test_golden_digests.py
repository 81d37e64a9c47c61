"""Digests are permanent: a fingerprint holds nothing else, so nobody can migrate one.

A row of the table may be added, but never changed.
"""

import json
import os
import subprocess
import sys
from decimal import Decimal

import pytest
from blake3 import blake3

from lzreplay._encoding import SCHEMES, Encoder, canonical_bytes, canonical_digest
from lzreplay._encoding.reading.decoding import PARTS
from lzreplay._encoding.rules.definition import write
from lzreplay._encoding.rules.rulebook import RULEBOOKS
from lzreplay._encoding.wire import hash_tree as tree
from lzreplay._encoding.wire.messagepack import kind
from tests.cases.hidden_state import PAIRS
from tests.cases.value_pairs import STDLIB, THIRD_PARTY, Line
from tests.support import ROOT

GOLDEN = json.loads((ROOT / "tests" / "golden" / "digests.json").read_text(encoding="utf-8"))
# The rows that version 2 changes or adds. Every other row holds for both.
SINCE_2 = json.loads((ROOT / "tests" / "golden" / "digests-2.json").read_text(encoding="utf-8"))
KEY = bytes(range(32))
MAKERS = {case[0]: case[1] for case in STDLIB + THIRD_PARTY + PAIRS} | {
    "long_text": lambda: "é" * 2000,
    "large_list": lambda: list(range(5000)),
    "large_dict": lambda: {f"k{number}": Line(str(number), Decimal(number)) for number in range(700)},
    "large_set": lambda: {f"k{number}" for number in range(700)},
}


def row(value, version):
    encoder = Encoder(version=version)
    encoded = encoder.encode(value)
    return [
        encoded.hex() if len(encoded) <= 160 else None,
        blake3(write(value, tree, rules=RULEBOOKS[version])).hexdigest(),
        encoder.tracker(KEY).changes({"cell": value})["cell"].hex(),
    ]


@pytest.mark.parametrize("name", GOLDEN["rows"])
def test_golden_row_of_version_1(name):
    assert row(MAKERS[name](), 1) == GOLDEN["rows"][name]


@pytest.mark.parametrize("name", GOLDEN["rows"] | SINCE_2["rows"])
def test_golden_row(name):
    expected = (GOLDEN["rows"] | SINCE_2["rows"])[name]
    assert row(MAKERS[name](), 2) == expected
    assert canonical_digest(MAKERS[name]()) == expected[1]


def test_the_table_covers_every_built_in_kind():
    everything = b"".join(canonical_bytes(MAKERS[name]()) for name in GOLDEN["rows"])
    assert {name for name in PARTS if kind(name) not in everything} == {"custom", "graph", "link", "sentinel"}
    assert (GOLDEN["scheme"], SINCE_2["scheme"]) == (SCHEMES[1], SCHEMES[2])


@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_hash_seed_and_the_time_zone_change_nothing(seed):
    code = "import lzreplay; print(lzreplay.canonical_digest({f'k{number}' for number in range(700)}))"
    env = {**os.environ, "PYTHONHASHSEED": seed, "TZ": "Asia/Tokyo"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=env, text=True)
    assert printed.strip() == GOLDEN["rows"]["large_set"][1]
