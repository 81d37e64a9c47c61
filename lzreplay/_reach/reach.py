"""What a check reached, gathered from each of its streams."""

from dataclasses import dataclass, field

from lzreplay._reach.tracer import Trace


@dataclass
class Reach:
    """One stream's, or the sum of many. `trace` is filled only under a plan with `tracing`."""

    trace: Trace = field(default_factory=Trace)

    def absorb(self, other: "Reach") -> None:
        self.trace.absorb(other.trace)
