import itertools
import os
import select
import sys

import pytest

from lzreplay.sim import (
    IncompleteDecisionTape,
    ReplayCapsule,
    ReplayIdentity,
    UnreproducibleRun,
    replay_sim_case,
    run_sim_case,
    search_seeds,
    shrink_sim_case,
)

IDENTITY = ReplayIdentity(build="build", sut="sut")
needs_alarm = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")


def really_sleep(seconds):
    select.select([], [], [], seconds)


def test_a_worker_that_completes_gives_the_same_report_and_a_capsule():
    parent = os.getpid()

    def scenario(world):
        world.record("drew", world.choose_bytes("noise", 4))
        assert os.getpid() == parent

    report = run_sim_case(scenario, seed=4, watchdog_s=60)
    assert report.failure.kind == "raised" and report.tape_complete
    local = run_sim_case(scenario, seed=4)
    assert local.failure is None and (local.tape, local.trace) == (report.tape, report.trace)
    capsule = ReplayCapsule.decode(ReplayCapsule.encode(report, IDENTITY))
    assert replay_sim_case(scenario, capsule, IDENTITY).failure.identity == report.failure.identity


def test_a_hang_keeps_its_trace_prefix_and_is_no_capsule():
    def scenario(world):
        for number in itertools.count():
            world.record("tick", [number, world.choose_u64("noise")])
            really_sleep(0.001)

    report = run_sim_case(scenario, watchdog_s=0.5)
    assert (report.failure.kind, report.tape_complete, report.tape) == ("timeout", False, ())
    assert report.trace[1].payload[0] == 0
    with pytest.raises(IncompleteDecisionTape):
        ReplayCapsule.encode(report, IDENTITY)


def test_hangs_with_different_prefixes_diverge():
    report = run_sim_case(lambda world: (world.record("id", os.getpid()), really_sleep(60)), watchdog_s=0.5)
    assert (report.failure.kind, report.tape_complete) == ("replay_diverged", False)
    with pytest.raises(UnreproducibleRun):
        ReplayCapsule.encode(report, IDENTITY)


@pytest.mark.parametrize("code", [0, 3])
def test_a_worker_that_dies_keeps_its_trace(code):
    report = run_sim_case(lambda world: (world.record("last words"), os._exit(code)), watchdog_s=60)
    assert (report.failure.kind, report.tape_complete) == ("worker_crashed", False)
    assert [event.name for event in report.trace] == ["last words"]


@pytest.mark.parametrize(
    "second_time", [lambda world: world.record("more"), lambda world: os._exit(4), lambda world: "survive"]
)
def test_deaths_must_match_exactly(tmp_path, second_time):
    marker = tmp_path / "ran"

    def scenario(world):
        world.record("start")
        if marker.exists() and second_time(world):
            return
        marker.touch()
        os._exit(3)

    assert run_sim_case(scenario, watchdog_s=60).failure.kind == "replay_diverged"


@needs_alarm
def test_a_search_in_this_process_interrupts_a_hang_and_goes_on():
    async def scenario(world):
        number = world.choose_int_less_than("number", 4)
        really_sleep(600 * (number == 0))
        assert number != 1

    result = search_seeds(scenario, 12, watchdog_s=0.3)
    reports = {found.failure.kind: found.report for found in result.failures}
    assert (result.seeds_run, set(reports)) == (12, {"timeout", "raised"})
    hung = reports["timeout"]
    assert hung.trace and not hung.tape_complete and "test_watchdog.py" in hung.failure.location


@needs_alarm
def test_shrinking_survives_an_edit_that_hangs():
    def scenario(world):
        really_sleep(600 * (world.choose_u64("number") == 0))
        raise ValueError

    report = run_sim_case(scenario)
    assert shrink_sim_case(scenario, report, time_limit_s=0.5).failure.identity == report.failure.identity
