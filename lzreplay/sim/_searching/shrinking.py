"""Reduce a failing tape.

A tape cannot be cut as it stands, because each decision is tied to its boundary. So an edited tape
only guides a new run, in which each site takes its own selections in turn: removing one fault then
does not shift the selections of every other site. That run records a true tape, which is kept if
it fails the same way, is simpler, and replays exactly.

Simpler means, in this order: fewer injected faults, since each is a thing to understand; fewer
decisions; smaller selections, as 0 is no fault, no delay and the first option; and selections other
than 0 nearer the start, which lets a later round cut off the end. Each step goes down in this
order, so shrinking ends.

Bytes and wide integers may be ids. Two ids made equal would be a new bug that looks like the old,
so bytes are never changed, and a wide integer never takes a value that its site already has.
"""

import dataclasses
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from lzreplay._workers import Worker, WorkerDied, tell_parent
from lzreplay.errors import ReplayHangError, ReplayUsageError
from lzreplay.sim._patching.takeover import taken_over
from lzreplay.sim._recording.errors import StepLimitExceeded, UnreproducibleRun
from lzreplay.sim._recording.selectors import Exact, Seeded, Selector
from lzreplay.sim._recording.tape import FAULT_PREFIX, U64_LIMIT, Boundary, Decision
from lzreplay.sim._runs.capsule import require_storable
from lzreplay.sim._runs.case import DEFAULT_WATCHDOG_S, Checks, SimCase, Stage, as_case, require_watchdog
from lzreplay.sim._runs.execution import execute
from lzreplay.sim._runs.identity import Hashing
from lzreplay.sim._runs.outcome import RunReport, compare_runs

DEFAULT_TIME_LIMIT_S = 60.0
_NARROW_LIMIT = 2**16
_SHORT_SPAN = 4


def shrink_sim_case(
    scenario: Stage | SimCase,
    report: RunReport,
    *,
    init: Stage | None = None,
    checks: Checks | None = None,
    invariants: Checks | None = None,
    time_limit_s: float = DEFAULT_TIME_LIMIT_S,
    watchdog_s: float | None = None,
) -> RunReport:
    """The simplest run found in `time_limit_s` that fails as `report` does.

    It works in a worker if there is a watchdog, or if the report has another hash seed.
    """
    case = as_case(scenario, init=init, checks=checks, invariants=invariants)
    require_storable(report)
    if report.failure is None:
        raise ReplayUsageError("the run passed, so there is no failure to shrink")
    watchdog_s = watchdog_s or report.options.watchdog_s
    if watchdog_s is not None:
        require_watchdog(watchdog_s)
    same_hashing = report.hashing.probe == Hashing.current().probe
    if watchdog_s is None and (same_hashing or report.hashing.seed is None):
        return _shrink(case, report, time_limit_s, time_limit_s, lambda _: None)
    with Worker(report.hashing.environment) as worker:
        try:
            return worker.call(_shrink, case, report, time_limit_s, watchdog_s or time_limit_s, tell_parent)
        except (ReplayHangError, WorkerDied):
            # An edit has led to a hang or a crash. The best so far is still true.
            found: list[RunReport] = worker.news()
            if not found:
                raise
            return found[-1]


def _shrink(
    case: SimCase,
    report: RunReport,
    time_limit_s: float,
    run_limit_s: float,
    notify: Callable[[RunReport], None],
) -> RunReport:
    with taken_over():
        return _TapeShrinker(case, report, time_limit_s, run_limit_s, notify).shrink()


def _is_narrow(boundary: Boundary) -> bool:
    return boundary.alternatives.limit <= _NARROW_LIMIT


class _Guided:
    def __init__(self, guide: Sequence[Decision], attempt: int, longest: int) -> None:
        self._queues: defaultdict[tuple[str, str], deque[Decision]] = defaultdict(deque)
        for decision in guide:
            self._queues[decision.site_id, decision.alternatives.kind].append(decision)
        self._fresh_ids = Seeded(U64_LIMIT - attempt)
        self._longest = longest

    def signature(self) -> int:
        """Equal for guides that lead to the same run: a site that has run out selects 0 anyway."""
        streams = {}
        for site, queue in self._queues.items():
            selections = [decision.selected for decision in queue]
            while selections and not selections[-1] and _is_narrow(queue[len(selections) - 1]):
                selections.pop()
            if selections:
                streams[site] = tuple(selections)
        return hash(frozenset(streams.items()))

    def select(self, boundary: Boundary, tape: Sequence[Decision], probability: float) -> int | bytes:
        if len(tape) >= self._longest:
            raise StepLimitExceeded("the edit has made the run far longer")
        alternatives = boundary.alternatives
        queue = self._queues[boundary.site_id, alternatives.kind]
        guide = queue.popleft() if queue else None
        if probability in (0, 1):
            return int(probability)
        if guide and guide.data is None:
            return min(guide.selected, alternatives.limit - 1)
        if guide and guide.data is not None and len(guide.data) == alternatives.size:
            return guide.data
        return 0 if _is_narrow(boundary) else self._fresh_ids.select(boundary, tape, probability)

    def finish(self, tape: Sequence[Decision], trace_length: int) -> None:
        """Selections may be left over."""


class _OutOfTime(Exception):
    pass


class _TapeShrinker:
    """`notify` hears of each report that is the best so far."""

    def __init__(
        self,
        case: SimCase,
        report: RunReport,
        time_limit_s: float,
        run_limit_s: float,
        notify: Callable[[RunReport], None],
    ) -> None:
        self._case, self._notify, self._run_limit_s = case, notify, max(run_limit_s, 1)
        self._deadline = time.monotonic() + time_limit_s
        self._tried: set[int] = set()
        self._best = execute(
            case, report.options, Exact(report.tape), limit_s=max(run_limit_s, DEFAULT_WATCHDOG_S)
        )
        if divergence := compare_runs(report, self._best):
            raise UnreproducibleRun(f"the run does not replay, so it cannot be shrunk: {divergence.message}")
        self._best = dataclasses.replace(self._best, shrunk=report.shrunk)
        notify(self._best)

    def shrink(self) -> RunReport:
        try:
            before = None
            while before is not self._best:
                before = self._best
                self._zero(lambda: _struck(self._best))
                self._try_lone_faults()
                self._zero(lambda: [i for i, d in enumerate(self._best.tape) if d.selected and _is_narrow(d)])
                self._delete_spans()
                self._lower_selections(narrow=True)
                if before is self._best:
                    # Last, since each of these takes dozens of runs and explains little.
                    self._lower_selections(narrow=False)
        except _OutOfTime:
            pass
        return self._best

    def _zero(self, find_indexes: Callable[[], list[int]]) -> None:
        _sweep(
            lambda: len(find_indexes()),
            lambda start, stop: self._attempt(self._edited(dict.fromkeys(find_indexes()[start:stop], 0))),
        )

    def _try_lone_faults(self) -> None:
        """What took several faults may take only one, at a better moment."""
        tape, struck = self._best.tape, _struck(self._best)
        sites = {tape[index].site_id for index in struck}
        for index, decision in enumerate(tape):
            if decision.site_id in sites and self._attempt(
                self._edited(dict.fromkeys(struck, 0) | {index: 1})
            ):
                return

    def _delete_spans(self) -> None:
        _sweep(
            lambda: len(self._best.tape),
            lambda start, stop: self._attempt(self._best.tape[:start] + self._best.tape[stop:]),
        )

    def _lower_selections(self, *, narrow: bool) -> None:
        index = 0
        while index < len(self._best.tape):
            decision = self._best.tape[index]
            if decision.data is None and decision.selected and _is_narrow(decision) == narrow:
                self._lower(index, decision)
            index += 1

    def _lower(self, index: int, decision: Decision) -> None:
        """Bisect, but try the bottom first, where most selections end up."""
        peers = () if _is_narrow(decision) else self._best.tape
        taken = {peer.selected for peer in peers if peer.site_id == decision.site_id}
        low, high, value = 0, decision.selected, 0
        while low < high and self._best.tape[index:] and self._best.tape[index].site_id == decision.site_id:
            if value not in taken and self._attempt(self._edited({index: value})):
                high = value
            else:
                low = value + 1
            value = low if value in taken else (low + high) // 2

    def _edited(self, selections: dict[int, int]) -> list[Decision]:
        tape = list(self._best.tape)
        for index, selected in selections.items():
            tape[index] = replace(tape[index], selected=selected)
        return tape

    def _attempt(self, guide: Sequence[Decision]) -> bool:
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        best = self._best
        selector = _Guided(guide, len(self._tried) + 1, longest=1000 + 10 * len(best.tape))
        if (signature := selector.signature()) in self._tried:
            return False
        self._tried.add(signature)
        run = self._execute(selector)
        assert best.failure
        better = (
            run.failure is not None
            and run.failure.identity == best.failure.identity
            and _complexity(run) < _complexity(best)
            and compare_runs(run, self._execute(Exact(run.tape))) is None
        )
        if better:
            self._best = dataclasses.replace(run, shrunk=True)
            self._notify(self._best)
        return better

    def _execute(self, selector: Selector) -> RunReport:
        """An edit may lead to a hang, which must not outlast the time limit."""
        left_s = max(self._deadline - time.monotonic(), 1)
        return execute(self._case, self._best.options, selector, limit_s=min(left_s, self._run_limit_s))


def _sweep(length: Callable[[], int], remove: Callable[[int, int], bool]) -> None:
    """Try to remove spans of a shrinking sequence: long ones first, then short ones at every offset."""
    size = length()
    while size:
        start = 0
        while start < length():
            if not remove(start, start + size):
                start += size if size > _SHORT_SPAN else 1
        size = max(size // 2, _SHORT_SPAN) if size > _SHORT_SPAN else size - 1


def _complexity(report: RunReport) -> tuple[int, int, int, int]:
    selections = [decision.selected if decision.data is None else 0 for decision in report.tape]
    positions = sum(index for index, selected in enumerate(selections) if selected)
    return len(report.injected_faults), len(selections), sum(selections), positions


def _struck(report: RunReport) -> list[int]:
    """The decisions that injected a fault."""
    sites = {event.name.removeprefix(FAULT_PREFIX) for event in report.injected_faults}
    return [
        index for index, decision in enumerate(report.tape) if decision.selected and decision.site_id in sites
    ]
