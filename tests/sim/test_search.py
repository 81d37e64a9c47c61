"""What a search says of its own reach, and the conditions that hold it to account."""

import asyncio
import itertools
import os
import tempfile

import numpy as np
import pytest

from lzreplay.sim import (
    Faults,
    ReplayCapsule,
    ReplayIdentity,
    SimCase,
    replay_sim_case,
    run_sim_case,
    search_seeds,
    shrink_sim_case,
)


async def racing(world):
    async def after(delay_s, name):
        await asyncio.sleep(delay_s)
        await asyncio.sleep(0.001)
        world.record(name)

    await asyncio.gather(after(1, "a"), after(1.0005, "b"))


async def alone(world):
    await asyncio.sleep(world.random.random())
    world.record("number", world.choose_u64("number"))


def test_schedules_are_counted_by_order_and_not_by_times_or_values():
    assert search_seeds(alone, 30).schedules == 1
    assert 1 < search_seeds(racing, 30).schedules == search_seeds(racing, 30, jobs=2).schedules < 30
    assert search_seeds(SimCase(racing, faults=Faults(max_timer_lateness_s=0)), 30).schedules == 1


def test_the_faults_that_fired_are_counted_by_site():
    def scenario(world):
        world.buggify("cache.miss", 1)
        world.buggify("cache.full", 0)
        for _ in range(2):
            world.node("a").endpoint.send("b", 1)

    result = search_seeds(SimCase(scenario, faults=Faults(message_loss=1)), 5)
    assert result.faults_fired == {"cache.miss": 5, "network.loss": 10}


def transferring(pause_s):
    async def scenario(world, accounts):
        for _ in range(3):
            accounts["a"] -= 1
            if world.choose_bool("slow", 0.3) and pause_s is not None:
                await asyncio.sleep(pause_s)
            accounts["b"] += 1
            await asyncio.sleep(1)

    def money_is_kept(world, accounts):
        return sum(accounts.values()) == 10

    return SimCase(
        scenario, init=lambda world: {"a": 10, "b": 0}, checks=[money_is_kept], invariants=[money_is_kept]
    )


def test_an_invariant_catches_what_is_wrong_for_one_step_and_its_capsule_replays():
    assert search_seeds(transferring(None), 20).failures == []
    case, identity = transferring(0), ReplayIdentity("build", "sut")
    [found] = search_seeds(case, 20).failures
    assert str(found.failure) == "check_failed in check money_is_kept: the invariant is false"
    capsule = ReplayCapsule.decode(ReplayCapsule.encode(shrink_sim_case(case, found.report), identity))
    assert len(capsule.report.tape) == 1
    assert replay_sim_case(case, capsule, identity).failure == found.failure


@pytest.mark.parametrize(
    ("holds", "kind"),
    [
        (lambda: 1 / 0, "check_failed"),
        (lambda: asyncio.sleep(0), "usage_error"),
        (True, "usage_error"),
        (lambda: None, None),
    ],
)
def test_an_invariant_added_in_the_last_step_is_still_checked(holds, kind):
    failure = run_sim_case(lambda world: world.invariant("sound", holds)).failure
    assert (failure and failure.kind) == kind


@pytest.mark.parametrize("jobs", [0, 2])
def test_a_condition_that_never_held_fails_the_search(jobs):
    def scenario(world):
        number = world.choose_int_less_than("number", 10)
        world.sometimes("a seven", number == 7)
        world.sometimes("a ten", number == 10)
        world.sometimes("held once in each run", True)
        world.sometimes("held once in each run", False)

    [found] = search_seeds(scenario, 60, jobs=jobs).failures
    assert (found.failure.kind, found.failure.check, len(found.seeds)) == ("never_held", "a ten", 60)


def test_a_condition_is_not_blamed_where_runs_failed_on_their_way_to_it():
    def scenario(world):
        world.sometimes("finished", False)
        raise ValueError

    assert [found.failure.kind for found in search_seeds(scenario, 2).failures] == ["raised"]


def test_a_function_is_no_condition():
    assert run_sim_case(lambda world: world.sometimes("x", lambda: False)).failure.kind == "usage_error"


class Peer:
    def __init__(self, name):
        self.name = name


RUNS = itertools.count()
NUMPY_GENERATOR = np.random.default_rng()
# So that one run's addresses are not used again in the next.
KEPT = []


def numpys_own_generator(world):
    luck = NUMPY_GENERATOR.random()
    doubled = luck * 2
    world.record("doubled", doubled)


def a_real_file(world):
    peer = Peer(tempfile.mktemp())
    world.record("name", peer.name)


def an_earlier_run(world):
    if next(RUNS) % 2:
        world.choose_bool("coin")


def line_of(function, offset):
    return f"test_search.py:{function.__code__.co_firstlineno + offset} ("


@pytest.mark.parametrize("scenario", [numpys_own_generator, a_real_file, an_earlier_run])
def test_what_escapes_is_reported_with_the_line_that_read_it(scenario):
    [found] = search_seeds(scenario, 2).failures
    assert found.failure.kind == "replay_diverged"
    assert line_of(scenario, 1) in found.failure.message


def test_so_is_a_walk_over_a_set_that_is_ordered_by_address():
    def scenario(world):
        KEPT.append([Peer(name) for name in range(20)])
        peers = {*KEPT[-1]}
        names = [peer.name for peer in peers]
        world.record("order", names)

    assert line_of(scenario, 3) in run_sim_case(scenario).failure.message


def test_so_is_what_differs_only_in_another_process():
    def scenario(world):
        owner = os.getpid()
        world.record("owner", owner)
        raise ValueError

    [found] = search_seeds(scenario, 1, jobs=1).failures
    assert f"{line_of(scenario, 1)}owner)" in found.failure.message


def test_invariants_that_share_a_name_all_hold_until_their_process_starts_again():
    async def scenario(world):
        accounts = []

        def main(node):
            accounts.append(account := {"balance": 1})
            world.invariant("not overdrawn", lambda: account["balance"] >= 0)

        world.spawn("a", main)
        world.spawn("b", main)
        await asyncio.sleep(1)
        world.crash("a")
        world.restart("a")
        await asyncio.sleep(1)
        for place in 0, 1:
            world.record("overdrawn", place)
            accounts[place]["balance"] = -1
            await asyncio.sleep(1)

    report = run_sim_case(scenario)
    assert report.failure.check == "not overdrawn" and report.trace[-1].payload == 1
