"""Record a run and replay it, or replay a capsule."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping
from contextlib import nullcontext, suppress

from lzreplay.errors import ReplayWorkerError
from lzreplay.sim._patching.takeover import taken_over
from lzreplay.sim._recording.faults import Faults
from lzreplay.sim._recording.selectors import Exact, Selector, checked_schedule
from lzreplay.sim._recording.tape import TraceEvent
from lzreplay.sim._runs.capsule import ReplayCapsule, require_storable
from lzreplay.sim._runs.case import DEFAULT_WATCHDOG_S, Checks, RunOptions, SimCase, Stage, as_case
from lzreplay.sim._runs.escapes import describe_escape
from lzreplay.sim._runs.execution import execute, execute_in_worker, scenario_line
from lzreplay.sim._runs.identity import Hashing, ReplayIdentity, require_same_identity
from lzreplay.sim._runs.outcome import RunFailure, RunReport, compare_runs

_USUAL_CAUSES = (
    "Look for state kept from an earlier run, and for what the tape cannot hold: real files, addresses, "
    "and random numbers drawn in compiled code."
)


def run_sim_case(
    scenario: Stage | SimCase,
    *,
    seed: int = 0,
    seed_schedule: Iterable[tuple[int, int, int]] = (),
    init: Stage | None = None,
    checks: Checks | None = None,
    invariants: Checks | None = None,
    faults: Faults | None = None,
    max_steps: int | None = None,
    watchdog_s: float | None = None,
    metadata: Mapping[str, object] | None = None,
) -> RunReport:
    """Run from `seed`, replay the tape, and report the first run, or `replay_diverged` if the two differ.

    With `watchdog_s`, each run is in a worker process, which is killed after that much real time.
    """
    case = as_case(
        scenario, init=init, checks=checks, invariants=invariants, faults=faults, max_steps=max_steps
    )
    options = RunOptions(
        seed=seed,
        seed_schedule=checked_schedule(seed_schedule),
        faults=case.faults,
        max_steps=case.max_steps,
        watchdog_s=watchdog_s,
        metadata=dict(metadata or {}),
    )
    return record_and_replay(case, options, watchdog_s)


def record_and_replay(
    case: SimCase,
    options: RunOptions,
    limit_s: float | None = None,
    selector: Selector | None = None,
    *,
    explain: bool = True,
) -> RunReport:
    """To `explain` a divergence takes several more runs."""
    in_worker = options.watchdog_s is not None
    with nullcontext() if in_worker else taken_over():
        if in_worker:
            first = execute_in_worker(case, options, selector, Hashing.current(), limit_s)
        else:
            first = execute(case, options, selector, limit_s=limit_s)
        if first.failure and first.failure.kind == "usage_error":
            return first
        _, divergence = _repeat(case, first, in_worker=in_worker, limit_s=limit_s)
        if divergence is None:
            return first
        if (
            explain
            and first.tape_complete
            and (escape := describe_escape(case, first, in_new_processes=in_worker))
        ):
            divergence = divergence.adding(escape)
    return dataclasses.replace(first, failure=divergence.adding(_USUAL_CAUSES))


def replay_sim_case(
    scenario: Stage | SimCase,
    capsule: ReplayCapsule,
    identity: ReplayIdentity,
    *,
    init: Stage | None = None,
    checks: Checks | None = None,
    invariants: Checks | None = None,
    allow_changed: Collection[str] = (),
    watchdog_s: float = DEFAULT_WATCHDOG_S,
) -> RunReport:
    """Report the capsule's run over again, its failure included, or else `replay_diverged` or `timeout`.

    The faults and limits are the capsule's. `allow_changed` names fields of the identity that may differ.
    """
    case, recorded = as_case(scenario, init=init, checks=checks, invariants=invariants), capsule.report
    require_storable(recorded)
    changed = require_same_identity(capsule.identity, recorded.runtime, identity, allow_changed)
    repeat = functools.partial(
        _repeat,
        case,
        recorded,
        lines_may_move="build" in changed,
        limit_s=recorded.options.watchdog_s or watchdog_s,
    )
    # In this process if it can be, where a debugger can follow it.
    replayed, divergence = repeat(in_worker=recorded.options.watchdog_s is not None)
    if replayed.failure and replayed.failure.kind == "timeout":
        return replayed
    if divergence and replayed.hashing.probe != recorded.hashing.probe and recorded.hashing.seed is not None:
        with suppress(ReplayWorkerError):
            replayed, divergence = repeat(in_worker=True)
    if divergence and changed:
        divergence = divergence.adding(f"The identity has changed in {', '.join(changed)}.")
    elif divergence and replayed.hashing.probe != recorded.hashing.probe:
        divergence = _suspect_hash_seed(divergence, recorded.hashing)
    return dataclasses.replace(replayed, failure=divergence or replayed.failure, shrunk=recorded.shrunk)


def _repeat(
    case: SimCase,
    first: RunReport,
    *,
    in_worker: bool,
    lines_may_move: bool = False,
    limit_s: float | None = None,
) -> tuple[RunReport, RunFailure | None]:
    """The second run, and how it diverged. Without a whole tape, it starts from the same seed."""
    selector = Exact(first.tape) if first.tape_complete else None
    locations: list[str | None] = []

    def locate_difference(event: TraceEvent) -> None:
        if not locations and first.trace[event.index : event.index + 1] != (event,):
            locations.append(scenario_line())

    if in_worker:
        second = execute_in_worker(case, first.options, selector, first.hashing, limit_s)
    else:
        second = execute(case, first.options, selector, locate_difference, limit_s=limit_s)
    divergence = compare_runs(first, second, lines_may_move=lines_may_move)
    if divergence and locations:
        divergence = dataclasses.replace(divergence, location=locations[0])
    return second, divergence


def _suspect_hash_seed(divergence: RunFailure, recorded: Hashing) -> RunFailure:
    advice = (
        "It was recorded with PYTHONHASHSEED unset: sort such sets, or record again with it set."
        if recorded.seed is None
        else f"Replay with PYTHONHASHSEED={recorded.seed}."
    )
    suspicion = "The hash seed also differs from the capsule's, which reorders sets of strings."
    return dataclasses.replace(divergence.adding(f"{suspicion} {advice}"), cause="hash_seed")
