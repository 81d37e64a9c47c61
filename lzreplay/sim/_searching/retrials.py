"""Try a saved failure on today's code.

An exact replay needs the code that made the capsule. After an edit, the tape still guides a new run:
each site takes its own selections in turn, and the capsule's seed answers what the tape cannot.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from lzreplay._base.text import count
from lzreplay._workers import Pool, Worker, WorkerDied
from lzreplay.errors import ReplayHangError
from lzreplay.sim._recording.selectors import Seeded
from lzreplay.sim._recording.tape import Boundary, Decision
from lzreplay.sim._runs.capsule import ReplayCapsule
from lzreplay.sim._runs.case import DEFAULT_WATCHDOG_S, SimCase, Stage, as_case
from lzreplay.sim._runs.identity import IDENTITY_FIELDS, ReplayIdentity, require_same_identity
from lzreplay.sim._runs.outcome import RunReport, worker_failure
from lzreplay.sim._runs.replaying import record_and_replay


@dataclass(frozen=True)
class Retrial:
    """`report` is today's run, which took `fitted` decisions from the tape of `recorded`.

    `changed` names the fields of the identity that differ.
    """

    recorded: RunReport
    report: RunReport
    fitted: int
    changed: Sequence[str]

    @property
    def verdict(self) -> Literal["gone", "still_there", "other_failure"]:
        was, now = self.recorded.failure, self.report.failure
        if now is None:
            return "gone"
        # An edit moves lines, so they are left out.
        return "still_there" if was and was.identity[:3] == now.identity[:3] else "other_failure"

    def __str__(self) -> str:
        verdict = {
            "gone": "the failure is gone" if self.recorded.failure else "the run still passes",
            "still_there": "the failure is still there",
            "other_failure": "the run now fails in another way",
        }[self.verdict]
        changed = f"changed: {', '.join(self.changed)}" if self.changed else "the identity is unchanged"
        return (
            f"{verdict} (followed {self.fitted:,} of {count(len(self.recorded.tape), 'decision')}; {changed})"
        )


def deserves_retrial(capsule: ReplayCapsule, identity: ReplayIdentity, replayed: RunReport) -> bool:
    """Whether a saved failure has not replayed exactly, and a change of identity accounts for that."""
    diverged = replayed.failure is not None and replayed.failure.kind == "replay_diverged"
    return diverged and capsule.report.failure is not None and bool(_changed(capsule, identity))


def follow_capsule(
    scenario: Stage | SimCase,
    capsule: ReplayCapsule,
    identity: ReplayIdentity,
    *,
    watchdog_s: float = DEFAULT_WATCHDOG_S,
) -> Retrial:
    """Run in this process, with the scenario's faults and limits, and follow the tape as far as it fits."""
    case, recorded = as_case(scenario), capsule.report
    options = dataclasses.replace(
        recorded.options, faults=case.faults, max_steps=case.max_steps, watchdog_s=None
    )
    selector = _Following(recorded)
    report = record_and_replay(case, options, watchdog_s, selector)
    return Retrial(
        recorded, dataclasses.replace(report, shrunk=True), selector.fitted, _changed(capsule, identity)
    )


def follow_in_workers(
    case: SimCase, capsules: Mapping[Path, ReplayCapsule], identity: ReplayIdentity, watchdog_s: float
) -> dict[Path, Retrial]:
    """Each under its own hash seed, and in a process that may die."""

    def start(capsule: ReplayCapsule) -> Worker:
        return Worker(capsule.report.hashing.environment)

    retrials, follow = {}, partial(follow_capsule, case, identity=identity, watchdog_s=watchdog_s)
    with Pool(1, start, kind=lambda capsule: str(capsule.report.hashing.seed)) as pool:
        for path, capsule in capsules.items():
            try:
                [retrials[path]] = pool.map(follow, [capsule])
            except (ReplayHangError, WorkerDied) as error:
                report = RunReport(capsule.report.options, worker_failure(error), (), (), tape_complete=False)
                retrials[path] = Retrial(capsule.report, report, 0, _changed(capsule, identity))
    return retrials


def _changed(capsule: ReplayCapsule, identity: ReplayIdentity) -> list[str]:
    return require_same_identity(capsule.identity, capsule.report.runtime, identity, IDENTITY_FIELDS)


class _Following:
    def __init__(self, recorded: RunReport) -> None:
        self.fitted = 0
        self._queues: defaultdict[str, deque[Decision]] = defaultdict(deque)
        for decision in recorded.tape:
            self._queues[decision.site_id].append(decision)
        self._seeded = Seeded(recorded.seed, recorded.options.seed_schedule)

    def select(self, boundary: Boundary, tape: Sequence[Decision], probability: float) -> int | bytes:
        queue = self._queues.get(boundary.site_id)
        if queue is None and boundary.site_id.startswith("scheduler."):
            # The recorded run had the plainest schedule here, or it would have drawn.
            return 0
        if queue and _fits(guide := queue.popleft(), boundary, probability):
            self.fitted += 1
            return guide.selected if guide.data is None else guide.data
        return self._seeded.select(boundary, tape, probability)

    def finish(self, tape: Sequence[Decision], trace_length: int) -> None:
        """Selections may be left over."""


def _fits(guide: Decision, boundary: Boundary, probability: float) -> bool:
    wanted = boundary.alternatives
    if wanted.kind == guide.alternatives.kind == "int":
        return guide.selected < wanted.size
    return wanted == guide.alternatives and (0 < probability < 1 or guide.selected == probability)
