"""Hold a second run to the first."""

from itertools import zip_longest

from lzreplay.sim.errors import ReplayMismatch
from lzreplay.sim.outcome import RunFailure, RunReport, divergence_failure
from lzreplay.sim.tape import CHOICE_PREFIX, TraceEvent


def compare_runs(first: RunReport, second: RunReport, *, lines_may_move: bool = False) -> RunFailure | None:
    """The `replay_diverged` failure for the earliest difference, if there is one."""
    mismatch = _first_mismatch(first, second, lines_may_move)
    if mismatch is None:
        return None
    location = second.failure.location if second.failure and second.failure.divergence is mismatch else None
    failure = divergence_failure(mismatch, location)
    for run, ending in (("recording", first.failure), ("replay", second.failure)):
        if ending and not ending.divergence and mismatch.part != "outcome":
            failure = failure.adding(f"The {run} ended in {ending}")
    return failure


def _first_mismatch(first: RunReport, second: RunReport, lines_may_move: bool) -> ReplayMismatch | None:
    shared = min(len(first.trace), len(second.trace))
    if mismatch := _trace_mismatch(first.trace[:shared], second.trace[:shared]):
        return mismatch
    if second.failure and second.failure.divergence:
        return second.failure.divergence
    identities = [
        run.failure and run.failure.identity[: 3 if lines_may_move else 4] for run in (first, second)
    ]
    if identities[0] != identities[1]:
        return ReplayMismatch(
            "outcome", _choices(first.trace[:shared]), shared, first.failure, second.failure
        )
    # Two runs that the watchdog killed had got different distances along the same way.
    if first.failure and first.failure.kind == "timeout":
        return None
    return _trace_mismatch(first.trace, second.trace)


def _trace_mismatch(
    expected: tuple[TraceEvent, ...], actual: tuple[TraceEvent, ...]
) -> ReplayMismatch | None:
    if expected == actual:
        return None
    index, events = next(
        (i, pair) for i, pair in enumerate(zip_longest(expected, actual)) if pair[0] != pair[1]
    )
    return ReplayMismatch("trace", _choices(expected[:index]), index, *events)


def _choices(trace: tuple[TraceEvent, ...]) -> int:
    return sum(event.name.startswith(CHOICE_PREFIX) for event in trace)
