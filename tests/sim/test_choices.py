import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lzreplay import ReplayUsageError
from lzreplay.sim import Alternatives, DecisionMismatch, World

ACTIONS = {
    "u64": lambda world: world.choose_u64("a.u64"),
    "bool": lambda world: world.choose_bool("a.bool"),
    "int": lambda world: world.choose_int_less_than("a.int", 1000),
    "bytes": lambda world: world.choose_bytes("a.bytes", 5),
    "tick": lambda world: world.clock.advance_ns(3),
    "record": lambda world: world.record("noted", 1),
}
programs = st.lists(st.sampled_from(sorted(ACTIONS)), max_size=20)
seeds = st.integers(0, 2**64 - 1)


def play(world, program):
    return [ACTIONS[action](world) for action in program]


def draws(world, count=4):
    return [world.choose_u64("draw") for _ in range(count)]


@given(programs, seeds, seeds)
def test_a_tape_overrides_the_seed(program, seed, other_seed):
    world = World(seed)
    values = play(world, program)
    again = World(other_seed, replay=world.tape())
    assert play(again, program) == values
    again.finish_replay()
    assert (again.tape(), again.trace()) == (world.tape(), world.trace())


def test_a_decision_holds_its_boundary():
    world = World(1)
    play(world, ["u64", "record", "bool", "tick", "int", "bytes"])
    tape = world.tape()
    assert [(d.site_id, d.logical_time_ns, d.microstep, d.alternatives) for d in tape] == [
        ("a.u64", 0, 0, Alternatives("u64")),
        ("a.bool", 0, 1, Alternatives("bool")),
        ("a.int", 3, 0, Alternatives("int", 1000)),
        ("a.bytes", 3, 1, Alternatives("bytes", 5)),
    ]
    assert tape[0].preceding_event is None
    assert tape[1].preceding_event.name == "noted"
    assert len(tape[3].data) == 5


def test_choices_are_spread_evenly():
    world = World(5)
    counts = collections.Counter(world.choose_int_less_than("die", 6) for _ in range(6000))
    assert sorted(counts) == [0, 1, 2, 3, 4, 5] and all(880 < count < 1120 for count in counts.values())
    assert 500 < sum(world.choose_bool("coin", 0.1) for _ in range(6000)) < 700
    assert all(world.choose_bool("coin", 1) and not world.choose_bool("coin", 0) for _ in range(100))


@pytest.mark.parametrize("site", ["", "A", "a..b", ".a", "a.", "a b", "a-b", "é", "a\n", "٣", None, 3, ["a"]])
def test_a_bad_site_id_is_refused(site):
    with pytest.raises(ReplayUsageError, match="not a site id"):
        World().choose_u64(site)


class FullList(list):
    def append(self, _):
        raise MemoryError


def out_of_memory_in(name):
    def choose(world):
        setattr(world, name, FullList(getattr(world, name)))
        try:
            world.choose_bytes("a", 3)
        finally:
            setattr(world, name, list(getattr(world, name)))

    return choose


@pytest.mark.parametrize(
    "failing",
    [
        lambda world: world.choose_u64("Bad"),
        lambda world: world.choose_int_less_than("a", 0),
        lambda world: world.choose_int_less_than("a", 2**64 + 1),
        lambda world: world.choose_int_less_than("a", 2.0),
        lambda world: world.choose_bool("a", float("nan")),
        lambda world: world.choose_bytes("a", -1),
        lambda world: world.choose_bytes("a", 2**40),
        lambda world: world.choose("a", {1, 2}),
        lambda world: world.choose("a", []),
        lambda world: world.record("a", object()),
        out_of_memory_in("_tape"),
        out_of_memory_in("_trace"),
    ],
)
def test_a_failed_choice_consumes_nothing_even_at_a_cutover(failing):
    disturbed, calm = (World(3, seed_schedule=[(0, 1, 99)]) for _ in range(2))
    assert draws(disturbed, 1) == draws(calm, 1)
    with pytest.raises((ReplayUsageError, MemoryError)):
        failing(disturbed)
    assert draws(disturbed) == draws(calm)
    assert (disturbed.tape(), disturbed.trace()) == (calm.tape(), calm.trace())


def test_a_cutover_restarts_the_generator_at_its_position():
    world = World(1, seed_schedule=[(0, 2, 7), (5, 0, 8), (6, 9, 9), (20, 1, 7)])
    assert draws(world) == draws(World(1), 2) + draws(World(7), 2)
    world.clock.advance_ns(20)
    assert draws(world) == draws(World(9), 1) + draws(World(7), 3)


@pytest.mark.parametrize(
    "options",
    [
        {"seed": -1},
        {"seed": 2**64},
        {"seed": "7"},
        {"seed_schedule": [(1, 0, 1), (1, 0, 2)]},
        {"seed_schedule": [(2, 0, 1), (1, 5, 2)]},
        {"seed_schedule": [(0, -1, 1)]},
        {"seed_schedule": [(0, 1)]},
        {"replay": [1]},
    ],
)
def test_bad_seeds_schedules_and_tapes_are_refused(options):
    with pytest.raises(ReplayUsageError):
        World(**options)


@pytest.mark.parametrize(
    "deviation",
    [
        lambda world: (world.record("noted", 1), world.choose_int_less_than("other", 1000)),
        lambda world: (world.record("noted", 1), world.choose_int_less_than("a.int", 999)),
        lambda world: (world.record("noted", 1), world.choose_u64("a.int")),
        lambda world: (world.record("noted", True), play(world, ["int"])),
        lambda world: play(world, ["record", "tick", "int"]),
        lambda world: play(world, ["record", "record", "int"]),
        lambda world: play(world, ["int"]),
    ],
)
def test_every_part_of_a_boundary_is_checked_and_the_mismatch_stays(deviation):
    recorded = World(1)
    play(recorded, ["u64", "record", "int"])
    world = World(replay=recorded.tape())
    play(world, ["u64"])
    with pytest.raises(DecisionMismatch, match="tape index 1") as caught:
        deviation(world)
    assert caught.value.expected == recorded.tape()[1].boundary != caught.value.actual
    for afterwards in (lambda: play(world, ["int"]), world.finish_replay):
        with pytest.raises(DecisionMismatch) as again:
            afterwards()
        assert again.value is caught.value
    assert world.tape() == recorded.tape()[:1]


def test_the_microstep_is_checked():
    recorded = World()
    draws(recorded, 1)
    with pytest.raises(DecisionMismatch, match="microstep 1"):
        draws(World(replay=[replace(recorded.tape()[0], microstep=1)]), 1)


def test_a_tape_may_not_run_out_or_be_left_over():
    recorded = World()
    draws(recorded, 2)
    with pytest.raises(DecisionMismatch) as caught:
        draws(World(replay=recorded.tape()), 3)
    assert (caught.value.tape_index, caught.value.expected, caught.value.actual.site_id) == (2, None, "draw")
    short = World(replay=recorded.tape())
    draws(short, 1)
    with pytest.raises(DecisionMismatch) as caught:
        short.finish_replay()
    assert (caught.value.tape_index, caught.value.expected.site_id, caught.value.actual) == (1, "draw", None)
    with pytest.raises(DecisionMismatch):
        draws(World(replay=()), 1)


@pytest.mark.parametrize(
    ("action", "change"),
    [
        ("int", {"selected": 1000}),
        ("bool", {"selected": 2}),
        ("bytes", {"data": b"12345"}),
        ("u64", {"data": b""}),
    ],
)
def test_an_impossible_selection_is_refused(action, change):
    recorded = World()
    play(recorded, [action])
    with pytest.raises(ReplayUsageError, match="decision 0"):
        World(replay=[replace(recorded.tape()[0], **change)])
