import json
import math
import runpy
import struct
from decimal import Decimal

import pytest
from blake3 import blake3

from lzreplay.sim import (
    ReplayCapsule,
    ReplayIdentityMismatch,
    World,
    load_capsule,
    replay_sim_case,
    run_sim_case,
)
from tests.support import ROOT

GOLDEN = ROOT / "tests" / "golden" / "capsule"
CASE = runpy.run_path(str(GOLDEN / "golden_scenario.py"))["case"]
ELSEWHERE = ["python_implementation", "python_version", "platform"]


@pytest.mark.parametrize("row", json.loads((GOLDEN / "seeds.json").read_bytes()))
def test_a_seed_gives_the_same_choices_on_every_python(row):
    world = World(row["seed"])
    assert row["choices"] == [
        world.choose_u64("a"),
        world.choose_bool("a"),
        world.choose_bool("a", 0.9),
        world.choose_int_less_than("a", 3),
        world.choose_int_less_than("a", 10**18),
        world.choose_bytes("a", 40).hex(),
        str(world.uuid4()),
        world.random.random(),
        world.random.randrange(5, 500),
        world.random.getrandbits(100),
        world.random.sample(range(20), 4),
    ]
    assert row["choices"][5] == blake3(struct.pack("<QQ", row["seed"], 5)).hexdigest(40)


def test_version_1_opens_whole_and_is_written_back_the_same():
    capsule = load_capsule(GOLDEN / "v1.json")
    report = capsule.report
    assert (report.failure.kind, report.failure.check) == ("check_failed", "durable")
    assert report.options.metadata == {"budget": math.inf, "ratio": 0.5}
    assert {decision.alternatives.kind for decision in report.tape} == {"u64", "bool", "int", "bytes"}
    values, types, *_ = (event.payload for event in report.trace)
    assert repr(values) == repr([None, True, 2**70, -0.0, math.inf, -math.inf, math.nan, "é\ud800"])
    assert types[1, 2] == {3} and types["$"][0] == Decimal("1.50")
    assert ReplayCapsule.encode(report, capsule.identity).decode() == (GOLDEN / "v1.json").read_text()


def test_a_capsule_of_fault_model_1_is_refused_by_that_field():
    capsule = load_capsule(GOLDEN / "v1.json")
    with pytest.raises(ReplayIdentityMismatch, match="fault_model_version was 1 and is 2"):
        replay_sim_case(CASE, capsule, capsule.identity, allow_changed=ELSEWHERE)


def test_fault_model_2_replays_from_its_tape_and_from_its_seed():
    """If this fails after a change to a participant, FAULT_MODEL_VERSION must be raised."""
    capsule = load_capsule(GOLDEN / "model2.json")
    recorded = capsule.report
    replayed = replay_sim_case(CASE, capsule, capsule.identity, allow_changed=ELSEWHERE)
    reseeded = run_sim_case(CASE, seed=recorded.seed, seed_schedule=recorded.options.seed_schedule)
    for report in (replayed, reseeded):
        assert (report.failure, report.tape, report.trace) == (
            recorded.failure,
            recorded.tape,
            recorded.trace,
        )
