import asyncio
import contextlib
import itertools
import sys
import tempfile

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayUsageError, fold
from lzreplay.sim import Faults, SimCase, run_sim_case, search_seeds
from lzreplay.sim._runs import execution
from lzreplay.sim._searching import search


def changing(*behaviours):
    """A scenario that does the next of these each time it runs."""
    turns = iter(behaviours)
    return lambda world: next(turns)(world)


def roll(world):
    world.record("rolled", world.choose_int_less_than("die", 6))


def test_init_scenario_and_checks_run_in_order_twice():
    calls = []

    async def init(world):
        calls.append("init")
        return "state"

    async def last(world, state):
        await asyncio.sleep(1)
        calls.append("last")

    checks = {"first": lambda world, state: calls.append("first"), "last": last}
    report = run_sim_case(lambda world, state: calls.append(state), init=init, checks=checks)
    assert report.failure is None and report.tape_complete
    assert calls == ["init", "state", "first", "last"] * 2


def test_the_report_keeps_the_options_used():
    case = SimCase(roll, faults=Faults(disk_error=0.5), max_steps=9)
    options = run_sim_case(case, seed=7, seed_schedule=[(0, 1, 2)], max_steps=10).options
    assert (options.seed, options.seed_schedule, options.max_steps) == (7, ((0, 1, 2),), 10)
    assert options.faults.disk_error == 0.5


@pytest.mark.parametrize("check", [lambda world: False, lambda world: 1 / 0, lambda world: pytest.fail("no")])
def test_a_failing_check_is_named(check):
    failure = run_sim_case(roll, checks={"fine": lambda world: True, "broken": check}).failure
    assert (failure.kind, failure.check) == ("check_failed", "broken")


@pytest.mark.parametrize("error", [ValueError(object()), SystemExit(0), asyncio.CancelledError()])
def test_what_a_scenario_raises_is_a_failure_at_its_line(error):
    def scenario(world):
        raise error.with_traceback(None)

    failure = run_sim_case(scenario).failure
    assert (failure.kind, failure.error_type) == ("raised", type(error).__name__)
    assert failure.location.endswith(f"test_runner.py:{scenario.__code__.co_firstlineno + 1}")


def test_an_interrupt_is_not_a_failure():
    def scenario(world):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_sim_case(scenario)
    assert asyncio._get_running_loop() is None


@pytest.mark.parametrize("then", [roll, lambda world: None, lambda world: sys.exit(1)])
def test_a_real_files_name_in_the_trace_diverges(then):
    def scenario(world):
        roll(world)
        world.record("token", tempfile.mktemp())
        then(world)

    failure = run_sim_case(scenario).failure
    assert failure.kind == "replay_diverged"
    assert (failure.divergence.tape_index, failure.divergence.trace_index) == (1, 2)
    assert failure.location.endswith(f"test_runner.py:{scenario.__code__.co_firstlineno + 2}")
    assert failure.divergence.expected.payload != failure.divergence.actual.payload


def swallowing(world):
    with contextlib.suppress(Exception):
        world.choose_bool("coin")


def retrying(world):
    while True:
        with contextlib.suppress(Exception):
            return world.choose_bool("coin")


@pytest.mark.parametrize(
    ("first", "second", "part"),
    [
        (roll, swallowing, "decision"),
        (roll, retrying, "decision"),
        (roll, lambda world: None, "decision"),
        (lambda world: None, roll, "decision"),
        (roll, lambda world: (roll(world), world.record("more")), "trace"),
        (lambda world: (roll(world), world.record("more")), roll, "trace"),
        (roll, lambda world: (roll(world), 1 / 0), "outcome"),
        (lambda world: 1 / 0, lambda world: None, "outcome"),
        (lambda world: 1 / 0, lambda world: [][0], "outcome"),
    ],
)
def test_any_difference_in_the_replay_is_a_divergence(first, second, part):
    failure = run_sim_case(changing(first, second)).failure
    assert (failure.kind, failure.divergence.part) == ("replay_diverged", part)


def test_a_message_that_varies_is_not_a_divergence():
    numbers = itertools.count()
    assert run_sim_case(lambda world: {}[next(numbers)]).failure.kind == "raised"


def test_a_failure_shows_no_password():
    def scenario(world):
        raise ConnectionError("postgresql://app:" + "hunter2@db/shop")

    failure = run_sim_case(scenario).failure
    assert "hunter2@db/shop\n" not in failure.traceback and "hunter2" not in str(failure)


def test_endless_choices_meet_the_trace_limit(monkeypatch):
    monkeypatch.setattr(execution, "MAX_TRACE_EVENTS", 50)

    def scenario(world):
        while True:
            roll(world)

    failure = run_sim_case(scenario, max_steps=10).failure
    assert (failure.kind, failure.message) == ("step_limit", "the trace has reached 50 events")
    monkeypatch.setattr(search, "MAX_TRACE_EVENTS", 50)
    result = search_seeds(SimCase(scenario, max_steps=10), 100)
    assert result.seeds_run == 10 and not result.failures[0].report.tape_complete


def test_an_exception_that_is_raised_in_every_run_fails_the_same_way():
    error = ValueError("made once")

    def scenario(world):
        raise error

    assert run_sim_case(scenario).failure.kind == "raised"


def test_a_scenario_that_would_never_run_does_not_pass():
    def generator(world):
        yield

    assert run_sim_case(generator).failure.kind == "usage_error"
    assert run_sim_case(lambda world: world.spawn("idle", print)).failure.kind == "usage_error"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenario": lambda: None}, r"function of \(world\)"),
        ({"scenario": 3}, r"function of \(world\)"),
        ({"scenario": roll, "init": roll}, r"function of \(world, state\)"),
        ({"scenario": roll, "checks": [lambda world: 1, lambda world: 2]}, "same name"),
        ({"scenario": roll, "checks": roll}, "checks must be"),
        ({"scenario": roll, "watchdog_s": 0}, "watchdog_s"),
        ({"scenario": roll, "faults": {}}, "must be a Faults"),
    ],
)
def test_a_mistaken_case_is_refused_before_it_runs(options, message):
    with pytest.raises(ReplayUsageError, match=message):
        run_sim_case(**options)


def test_the_harness_fingerprints_what_a_run_produced():
    def scenario(world):
        for _ in range(5):
            roll(world)
        world.record("done", 0)

    log = run_sim_case(scenario, seed=3).to_log()
    assert [(event.seq, event.name) for event in log][-2:] == [(4, "rolled"), (5, "done")]
    assert len(run_sim_case(scenario, seed=3).to_log("roll*", "sim.choice.*")) == 10
    with pytest.raises(ReplayUsageError, match="no event"):
        run_sim_case(scenario).to_log("typo")
    adding = ReplayHarness(fold(0, lambda total, event: total + event.payload))
    fingerprint = adding.record(log)
    adding.verify(run_sim_case(scenario, seed=3).to_log(), fingerprint)
    with pytest.raises(ReplayDivergenceError):
        ReplayHarness(fold(0, lambda total, event: total + 1)).verify(log, fingerprint)
