"""What can go wrong with a tape, a capsule or a simulated run."""

from dataclasses import dataclass
from typing import Literal

from lzreplay.errors import ReplayProofError, ReplayUsageError


@dataclass(frozen=True)
class ReplayMismatch:
    """The first place where a replay left its recording. A side that had ended is None."""

    part: Literal["decision", "trace", "outcome"]
    tape_index: int
    trace_index: int
    expected: object
    actual: object

    def __str__(self) -> str:
        ended = {"decision": "no more choices", "trace": "no more events", "outcome": "a pass"}[self.part]
        expected, actual = (ended if side is None else side for side in (self.expected, self.actual))
        return (
            f"the {self.part} differs at tape index {self.tape_index}, trace index {self.trace_index}: "
            f"expected {expected}, got {actual}"
        )


class DecisionMismatch(ReplayProofError):
    """A replay asked for another choice than the tape holds, or for more or fewer."""

    def __init__(self, mismatch: ReplayMismatch) -> None:
        self.tape_index = mismatch.tape_index
        self.expected, self.actual = mismatch.expected, mismatch.actual
        self.mismatch = mismatch
        super().__init__(str(mismatch))


class StepLimitExceeded(ReplayProofError):
    """A run went on past its limit, as a livelock does."""


class UnsupportedInSimulation(ReplayUsageError):
    """The scenario reached for real I/O or a thread, whose timing no tape can hold."""


class UnreproducibleRun(ReplayProofError):
    """A run that did not replay cannot become a capsule."""


class IncompleteDecisionTape(ReplayProofError):
    """A run whose worker was killed or died has no tape to store."""


class ReplayIdentityMismatch(ReplayProofError):
    """The capsule was recorded with other code or another interpreter."""

    def __init__(self, differences: dict[str, tuple[object, object]]) -> None:
        self.fields = tuple(differences)
        self.field = self.fields[0]
        listed = "; ".join(f"{name} was {was!r} and is {now!r}" for name, (was, now) in differences.items())
        super().__init__(f"the capsule has another identity: {listed}")
