"""How hostile the simulated machines are."""

import dataclasses
from dataclasses import dataclass

from lzreplay.errors import ReplayUsageError
from lzreplay.sim._recording.tape import U64_LIMIT, require_int

# Raise this whenever a participant draws differently, or the same draws come to mean something else.
FAULT_MODEL_VERSION = 2
ADDED_IN_MODEL_2 = ("stream_split", "stream_merge", "connection_reset", "silent_crash", "max_thread_delay_s")

_RATES = (
    "buggify",
    "message_loss",
    "message_duplication",
    "disk_error",
    "allocation_failure",
    "process_crash",
    "stream_split",
    "stream_merge",
    "connection_reset",
)
_AFTER_A_CRASH = ("lost_write", "torn_write", "silent_crash")


@dataclass(frozen=True, kw_only=True)
class Faults:
    """Fields without a unit are probabilities. A fault that is disabled draws nothing."""

    buggify: float = 0.1
    message_loss: float = 0.0
    message_duplication: float = 0.0
    disk_error: float = 0.0
    allocation_failure: float = 0.0
    process_crash: float = 0.0
    lost_write: float = 0.5
    torn_write: float = 0.25
    min_latency_s: float = 0.001
    max_latency_s: float = 0.01
    max_timer_lateness_s: float = 0.002
    restart_delay_s: float = 1.0
    memory_budget_bytes: int | None = None
    stream_split: float = 0.25
    stream_merge: float = 0.25
    connection_reset: float = 0.0
    silent_crash: float = 0.0
    max_thread_delay_s: float = 0.01

    def __post_init__(self) -> None:
        for name in (*_RATES, *_AFTER_A_CRASH):
            require_probability(name, getattr(self, name))
        for field in dataclasses.fields(self):
            if field.name.endswith("_s"):
                to_nanoseconds(field.name, getattr(self, field.name))
        if self.min_latency_s > self.max_latency_s:
            raise ReplayUsageError(
                f"min_latency_s ({self.min_latency_s}) is above max_latency_s ({self.max_latency_s})"
            )
        if self.memory_budget_bytes is not None:
            require_int("memory_budget_bytes", self.memory_budget_bytes, 0, U64_LIMIT - 1)

    def calmed(self) -> "Faults":
        """The same machines, on which nothing more goes wrong by itself."""
        return dataclasses.replace(self, **dict.fromkeys(_RATES, 0))


def require_probability(name: str, value: object) -> None:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ReplayUsageError(f"{name} must be a number from 0 to 1, not {value!r}")


def to_nanoseconds(name: str, seconds: float) -> int:
    if not isinstance(seconds, int | float) or not 0 <= seconds < 1e18:
        raise ReplayUsageError(f"{name} must be a finite number of seconds, 0 or more, not {seconds!r}")
    return round(seconds * 10**9)
