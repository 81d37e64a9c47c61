import os

import pytest

from lzreplay import ReplayUsageError
from lzreplay.sim import (
    ReplayCapsule,
    ReplayIdentity,
    UnreproducibleRun,
    replay_sim_case,
    run_sim_case,
    search_seeds,
    shrink_sim_case,
)

IDENTITY = ReplayIdentity(build="build", sut="sut")


def shrunk(scenario, report=None, **options):
    report = report or search_seeds(scenario, 500, fail_fast=True).failures[0].report
    result = shrink_sim_case(scenario, report, **options)
    capsule = ReplayCapsule.decode(ReplayCapsule.encode(result, IDENTITY))
    assert replay_sim_case(scenario, capsule, IDENTITY).failure.identity == report.failure.identity
    return result


def selections(report):
    return [decision.selected for decision in report.tape]


def test_a_counted_list_shrinks_to_the_members_that_matter():
    def scenario(world):
        numbers = [world.random.randrange(100) for _ in range(world.choose_int_less_than("length", 50))]
        assert max(numbers, default=0) < 90

    assert selections(shrunk(scenario)) == [1, 90]


def test_a_sequence_of_operations_shrinks_to_those_that_matter():
    def scenario(world):
        done = ""
        while world.choose_bool("more", 0.97):
            done += world.choose("operation", "abcdef")
        assert not ("f" in done and "c" in done[done.index("f") :])

    assert selections(shrunk(scenario)) == [1, 5, 1, 2, 0]


def test_only_the_faults_that_are_needed_stay():
    def scenario(world):
        struck = [step for step in range(60) if world.buggify("slow", 0.5)]
        assert not {13, 41} <= set(struck)

    assert len(shrunk(scenario).injected_faults) == 2


def test_several_faults_give_way_to_one_at_a_better_moment():
    def scenario(world):
        struck = [step for step in range(9) if world.buggify("slow", 0.5)]
        assert struck != [0] and not {6, 7, 8} <= set(struck)

    reports = (run_sim_case(scenario, seed=seed) for seed in range(200))
    report = next(r for r in reports if r.failure and r.tape[0].selected == 0)
    assert len(report.injected_faults) >= 3 and len(shrunk(scenario, report).injected_faults) == 1


def test_it_does_not_slip_to_another_failure():
    def require(condition):
        assert condition

    def scenario(world):
        number = world.choose_u64("number")
        require(number > 5)
        require(number < 10**6)

    assert selections(shrunk(scenario)) == [10**6]


def test_it_makes_neither_ids_collide_nor_the_impossible_happen():
    def scenario(world):
        ids = [world.uuid4(), world.uuid4(), world.random.getrandbits(64), world.random.getrandbits(64)]
        certain = world.choose_bool("certain", 1)
        assert len(set(ids)) == 4 and certain and world.choose_int_less_than("die", 6) < 4

    assert selections(shrunk(scenario))[2:] == [0, 1, 1, 4]


def test_an_edit_that_loops_for_ever_is_dropped():
    def scenario(world):
        while not world.choose_bool("done", 0.2):
            pass
        raise ValueError

    assert selections(shrunk(scenario)) == [1]


def test_an_edit_that_kills_the_worker_leaves_the_best_so_far():
    def scenario(world):
        if world.choose_u64("number") == 0:
            os._exit(1)
        raise ValueError

    assert selections(shrunk(scenario, watchdog_s=60)) != [0]


def test_out_of_time_it_returns_a_true_failure():
    def scenario(world):
        raise ValueError(world.choose_u64("number"))

    assert shrunk(scenario, time_limit_s=0) == run_sim_case(scenario)


def test_only_a_failure_that_replays_can_be_shrunk():
    with pytest.raises(ReplayUsageError, match="passed"):
        shrink_sim_case(lambda world: None, run_sim_case(lambda world: None))
    with pytest.raises(UnreproducibleRun):
        shrink_sim_case(lambda world: None, run_sim_case(lambda world: 1 / 0))
