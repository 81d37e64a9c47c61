"""Run a case from many seeds, and keep the first run of each distinct failure."""

import dataclasses
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

from blake3 import blake3

from lzreplay._base.text import count
from lzreplay._check.progress import Progress
from lzreplay._workers import Pool, Worker, WorkerDied, held
from lzreplay.errors import ReplayHangError, ReplayProofError, ReplayUsageError, ReplayWorkerError
from lzreplay.sim._patching.takeover import taken_over
from lzreplay.sim._recording.selectors import Exact
from lzreplay.sim._recording.tape import CHOICE_PREFIX, FAULT_PREFIX, RESERVED_PREFIX, SOMETIMES_EVENT
from lzreplay.sim._runs.case import DEFAULT_WATCHDOG_S, RunOptions, SimCase, Stage, as_case, require_watchdog
from lzreplay.sim._runs.escapes import describe_escape
from lzreplay.sim._runs.execution import MAX_TRACE_EVENTS, execute_in_worker
from lzreplay.sim._runs.identity import Hashing
from lzreplay.sim._runs.outcome import RunFailure, RunReport, compare_runs, worker_failure
from lzreplay.sim._runs.replaying import record_and_replay


class Variety(NamedTuple):
    """Two runs have the same `schedule` if tasks, timers, messages, faults and events came in one order.

    Times and drawn values are left out. `held` says of each `sometimes` that was reached whether it held.
    """

    schedule: bytes
    faults: Counter[str]
    held: dict[str, bool]
    excused: tuple[str, ...]

    @classmethod
    def of(cls, report: RunReport) -> Self:
        order, faults, held = [str(report.step_order)], Counter[str](), dict[str, bool]()
        for event in report.trace:
            name = event.name
            if name.startswith(CHOICE_PREFIX):
                continue
            if name == SOMETIMES_EVENT:
                condition, holds = event.payload
                held[condition] = holds or held.get(condition, False)
                continue
            order.append(name + event.payload_json if name.startswith(RESERVED_PREFIX) else name)
            if name.startswith(FAULT_PREFIX):
                faults[name.removeprefix(FAULT_PREFIX)] += 1
        return cls(blake3("\n".join(order).encode()).digest(8), faults, held, report.excused)


# A search goes on past runs that hang or die, until they have cost it about this long.
_PATIENCE_S = 10
_STEPS_PER_S = 100_000


@dataclass
class FoundFailure:
    """`report` is the first run that failed this way, and `seeds` are all that did."""

    report: RunReport
    seeds: list[int] = field(default_factory=list)

    @property
    def failure(self) -> RunFailure:
        assert self.report.failure
        return self.report.failure


@dataclass
class SearchResult:
    """`error` says why the search is no verdict, or not a whole one.

    `schedules` counts the distinct orders in which things happened. `faults_fired` counts by site.
    `excused` counts the seeds in which each error was excused, as in `RunReport`.
    """

    seeds_run: int = 0
    choices: int = 0
    events: int = 0
    failures: list[FoundFailure] = field(default_factory=list)
    error: str | None = None
    schedules: int = 0
    faults_fired: Counter[str] = field(default_factory=Counter)
    excused: Counter[str] = field(default_factory=Counter)


class _SeedResult(NamedTuple):
    """A worker sends the whole report only the first time that it meets a failure."""

    seed: int
    choices: int
    events: int
    variety: Variety
    failure: RunFailure | None
    report: RunReport | None


def search_seeds(
    scenario: Stage | SimCase,
    seeds: int | Sequence[int],
    *,
    jobs: int = 0,
    watchdog_s: float = DEFAULT_WATCHDOG_S,
    fail_fast: bool = False,
    time_limit_s: float | None = None,
    progress: Progress | None = None,
    raise_errors: bool = True,
) -> SearchResult:
    """With `jobs` above 0, run in that many workers, under a known hash seed.

    Runs are judged in the order of `seeds`, so the result does not depend on `jobs`. A search that
    an error stops before it has found a failure raises it, so that it cannot be taken for a pass.
    """
    case, started = as_case(scenario), time.monotonic()
    seeds = range(seeds) if isinstance(seeds, int) else seeds
    if not seeds or jobs < 0:
        raise ReplayUsageError("a search needs at least one seed, and a number of jobs that is 0 or more")
    require_watchdog(watchdog_s)
    if progress:
        progress.begin("simulating", len(seeds))
    tally = _Tally()
    result = tally.result
    runs = _runs_in_workers(case, seeds, jobs, watchdog_s) if jobs else _runs_here(case, seeds, watchdog_s)
    wasted_s = 0.0
    try:
        with closing(runs):
            for run in runs:
                tally.add(run)
                if progress:
                    progress.advance(streams=1, events=run.events)
                wasted_s += _waste_s(run.failure, case, watchdog_s)
                out_of_time = time_limit_s is not None and time.monotonic() - started >= time_limit_s
                if out_of_time or wasted_s >= _PATIENCE_S or result.error or (run.failure and fail_fast):
                    break
    except ReplayWorkerError as error:
        if raise_errors and not tally.found:
            raise
        result.error = str(error)
    if raise_errors and result.error and not tally.found:
        raise ReplayUsageError(result.error)
    result.failures = [_confirmed(case, each, watchdog_s) if jobs else each for each in tally.found.values()]
    # A run that failed was cut short, and may have been on its way to the condition.
    if not (result.failures or result.error):
        result.failures = tally.never_held(case)
    if len(seeds[:2]) > 1 and not (result.choices or result.failures or result.error):
        result.error = "the scenario made no choice through its world, so every seed is the same run"
    return result


def _waste_s(failure: RunFailure | None, case: SimCase, watchdog_s: float) -> float:
    """An estimate, since a measurement would let the machine's speed decide where a search stops."""
    costs_s = {"worker_crashed": 1, "timeout": watchdog_s, "step_limit": case.max_steps / _STEPS_PER_S}
    return max(costs_s[failure.kind], 1) if failure and failure.kind in costs_s else 0


class _Tally:
    def __init__(self) -> None:
        self.result = SearchResult()
        self.found: dict[object, FoundFailure] = {}
        self._schedules: set[bytes] = set()
        self._held: set[str] = set()
        self._missed: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, run: _SeedResult) -> None:
        result = self.result
        self._schedules.add(run.variety.schedule)
        result.schedules = len(self._schedules)
        result.seeds_run += 1
        result.choices += run.choices
        result.events += run.events
        result.faults_fired += run.variety.faults
        result.excused.update(set(run.variety.excused))
        for name, was_true in run.variety.held.items():
            if was_true:
                self._held.add(name)
            elif name not in self._held:
                self._missed[name].append(run.seed)
        if run.failure and run.failure.kind == "usage_error":
            place = f"{run.failure.location}: " if run.failure.location else ""
            result.error = f"{place}{run.failure.message} (seed {run.seed})"
        elif run.failure:
            if run.report:
                self.found.setdefault(run.failure.identity, FoundFailure(run.report))
            self.found[run.failure.identity].seeds.append(run.seed)

    def never_held(self, case: SimCase) -> list[FoundFailure]:
        """A failure for each `sometimes` that was always false. No one run shows it, so it has no tape."""
        failures = []
        for name, seeds in self._missed.items():
            if name not in self._held:
                message = (
                    f"it was false in all {count(len(seeds), 'seed')} that reached it, "
                    "so the search has not tested that situation"
                )
                options = RunOptions(seed=seeds[0], faults=case.faults, max_steps=case.max_steps)
                report = RunReport(
                    options, RunFailure("never_held", message, name), (), (), tape_complete=False
                )
                failures.append(FoundFailure(report, seeds))
        return failures


@contextmanager
def _seed_runner(
    case: SimCase, limit_s: float, *, each_in_a_worker: bool = False
) -> Iterator[Callable[[int], _SeedResult]]:
    met: set[object] = {None}
    diverged, watchdog_s = False, limit_s if each_in_a_worker else None

    def run_seed(seed: int) -> _SeedResult:
        nonlocal diverged
        options = RunOptions(seed=seed, faults=case.faults, max_steps=case.max_steps, watchdog_s=watchdog_s)
        report = record_and_replay(case, options, limit_s, explain=not diverged)
        diverged |= bool(report.failure and report.failure.divergence)
        identity = report.failure and report.failure.identity
        summary = len(report.tape), len(report.trace), Variety.of(report)
        if len(report.trace) >= MAX_TRACE_EVENTS:
            # Too long for a capsule, and slow even to send to another process.
            report = dataclasses.replace(report, trace=report.trace[:1000], tape=(), tape_complete=False)
        run = _SeedResult(seed, *summary, report.failure, None if identity in met else report)
        met.add(identity)
        return run

    with nullcontext() if each_in_a_worker else taken_over():
        yield run_seed


def _runs_here(case: SimCase, seeds: Sequence[int], limit_s: float) -> Generator[_SeedResult, None, None]:
    with _seed_runner(case, limit_s) as run_seed:
        yield from map(run_seed, seeds)


def _runs_in_workers(
    case: SimCase, seeds: Sequence[int], jobs: int, limit_s: float
) -> Generator[_SeedResult, None, None]:
    def start(_: int) -> Worker:
        return Worker(Hashing.current().environment, holding=partial(_seed_runner, case, limit_s))

    with Pool(jobs, start, kind=lambda _: "any") as pool, closing(pool.attempt(_run_held, seeds)) as runs:
        for seed, run in zip(seeds, runs, strict=False):
            if isinstance(run, ReplayHangError | WorkerDied):
                with _seed_runner(case, limit_s, each_in_a_worker=True) as run_seed:
                    alone = run_seed(seed)
                yield alone
                if alone.report is None or alone.report.tape_complete:
                    raise ReplayWorkerError(
                        f"the search stopped at seed {seed}: {worker_failure(run)}, "
                        "though not when that seed ran alone"
                    ) from run
            elif isinstance(run, ReplayProofError):
                raise run
            else:
                yield run


def _run_held(seed: int) -> _SeedResult:
    run: _SeedResult = held()(seed)
    return run


def _confirmed(case: SimCase, found: FoundFailure, watchdog_s: float) -> FoundFailure:
    """A capsule is of use only if it replays in a process that has not run the earlier seeds."""
    report = found.report
    if not report.tape_complete or found.failure.kind == "replay_diverged":
        return found
    fresh = execute_in_worker(
        case, report.options, Exact(report.tape), report.hashing, watchdog_s, keep_prefix=False
    )
    divergence = compare_runs(report, fresh)
    if divergence is None:
        return found
    message = f"it fails again in the same process, but not alike in a new one: {divergence.message}"
    failure = dataclasses.replace(divergence, message=message, cause="shared_state")
    if escape := describe_escape(case, report, in_new_processes=True):
        failure = failure.adding(escape)
    return FoundFailure(dataclasses.replace(report, failure=failure), found.seeds)
