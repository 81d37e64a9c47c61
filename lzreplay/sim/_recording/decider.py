"""The one authority for time and chance. Every participant draws through it."""

import sys
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import NoReturn, TypeVar

from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.sim._recording.errors import DecisionMismatch, StepLimitExceeded
from lzreplay.sim._recording.faults import Faults, require_probability, to_nanoseconds
from lzreplay.sim._recording.payloads import canonical_json, to_json
from lzreplay.sim._recording.selectors import Seeded, Selector
from lzreplay.sim._recording.tape import (
    CHOICE_PREFIX,
    FAULT_PREFIX,
    MAX_CHOICE_BYTES,
    U64_LIMIT,
    Alternatives,
    Boundary,
    Decision,
    DecisionTape,
    TraceEvent,
    bytes_digest,
    require_int,
    require_site_id,
)

T = TypeVar("T")

_CATCHES_BEFORE_ABORT = 1000
_DELAY_STEPS = 1000
_U64, _BOOL = Alternatives("u64"), Alternatives("bool")


class RunAborted(BaseException):
    """Breaks out of a retry loop that keeps catching a fatal error."""


class Decider:
    """`fatal` is the error that ended the run. Every later choice or event raises it again."""

    def __init__(self, selector: Selector, faults: Faults) -> None:
        self.faults = faults
        self.now_ns = 0
        # How far the standard library's clocks are ahead of `now_ns`. No decision depends on it.
        self.lead_ns = 0
        self.max_events = sys.maxsize
        self.fatal: ReplayProofError | None = None
        self.selector = selector
        self.observer: Callable[[TraceEvent], None] | None = None
        self._trace: list[TraceEvent] = []
        self._tape: list[Decision] = []
        self._catches = 0
        self._first_traceback: TracebackType | None = None

    def tape(self) -> DecisionTape:
        return tuple(self._tape)

    def trace(self) -> tuple[TraceEvent, ...]:
        return tuple(self._trace)

    def choose_u64(self, site_id: str) -> int:
        return self._decide(site_id, _U64).selected

    def choose_bool(self, site_id: str, probability: float = 0.5) -> bool:
        require_probability("probability", probability)
        return self._decide(site_id, _BOOL, probability).selected == 1

    def choose_int_less_than(self, site_id: str, bound: int) -> int:
        require_int("the bound", bound, 1, U64_LIMIT)
        return self._decide(site_id, Alternatives("int", bound)).selected

    def choose_bytes(self, site_id: str, count: int) -> bytes:
        require_int("the number of bytes", count, 0, MAX_CHOICE_BYTES)
        return self._decide(site_id, Alternatives("bytes", count)).data or b""

    def choose(self, site_id: str, options: Sequence[T]) -> T:
        """One of `options`. Shrinking prefers the earlier ones."""
        if not isinstance(options, Sequence) or not options:
            raise ReplayUsageError(f"{site_id} needs a sequence with something in it. Sort a set first.")
        return options[self.choose_int_less_than(site_id, len(options))]

    def choose_delay_ns(self, site_id: str, shortest_s: float, longest_s: float) -> int:
        shortest, longest = to_nanoseconds(site_id, shortest_s), to_nanoseconds(site_id, longest_s)
        if shortest == longest:
            return shortest
        step = self.choose_int_less_than(site_id, _DELAY_STEPS + 1)
        return shortest + (longest - shortest) * step // _DELAY_STEPS

    def inject(self, site_id: str, probability: float, /, **details: object) -> bool:
        """Decide whether a fault strikes here, and trace it if it does."""
        struck = probability != 0 and self.choose_bool(site_id, probability)
        if struck:
            self.emit(FAULT_PREFIX + site_id, details or None)
        return struck

    def emit(self, name: str, payload: object) -> None:
        self._require_running()
        event = TraceEvent(len(self._trace), self.now_ns, name, canonical_json(to_json(payload)))
        self._commit(event, None)

    def finish_replay(self) -> None:
        """Raise if the replay met a mismatch, caught or not, or has left decisions unused."""
        if self.fatal is None:
            try:
                self.selector.finish(self._tape, len(self._trace))
            except DecisionMismatch as error:
                self.fatal = error
        if self.fatal is not None:
            raise self.fatal

    def halt(self, error: ReplayProofError) -> NoReturn:
        self._require_no_fatal()
        self.fatal = error
        raise error

    def release(self) -> None:
        """Once the run is judged, let its clean-up code draw freely, and off the record."""
        self.selector, self.observer, self.fatal = Seeded(0), None, None
        self.faults = self.faults.calmed()
        self._trace, self._tape = [], []

    def _require_no_fatal(self) -> None:
        if self.fatal is not None:
            if not self._catches:
                self._first_traceback = self.fatal.__traceback__
            self._catches += 1
            if self._catches > _CATCHES_BEFORE_ABORT:
                raise RunAborted(str(self.fatal))
            raise self.fatal.with_traceback(self._first_traceback)

    def _require_running(self) -> None:
        self._require_no_fatal()
        if len(self._trace) >= self.max_events:
            self.halt(StepLimitExceeded(f"the trace has reached {self.max_events:,} events"))

    def _decide(self, site_id: str, alternatives: Alternatives, probability: float = 0.5) -> Decision:
        require_site_id(site_id)
        self._require_running()
        trace, tape, now = self._trace, self._tape, self.now_ns
        microstep = tape[-1].microstep + 1 if tape and tape[-1].logical_time_ns == now else 0
        preceding = trace[-1] if trace else None
        try:
            selection = self.selector.select(
                Boundary(site_id, now, microstep, preceding, alternatives), tape, probability
            )
        except ReplayProofError as error:
            self.halt(error)
        selected, data = (
            (selection, None) if isinstance(selection, int) else (bytes_digest(selection), selection)
        )
        decision = Decision(site_id, now, microstep, preceding, alternatives, selected, data)
        self._commit(TraceEvent(len(trace), now, CHOICE_PREFIX + site_id, str(selected)), decision)
        return decision

    def _commit(self, event: TraceEvent, decision: Decision | None) -> None:
        tape_length = len(self._tape)
        try:
            self._trace.append(event)
            if decision is not None:
                self._tape.append(decision)
            if self.observer is not None:
                self.observer(event)
        except BaseException:
            del self._trace[event.index :], self._tape[tape_length:]
            raise
