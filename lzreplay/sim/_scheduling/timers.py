"""The loop's timers, and the only freedom that asyncio leaves a scheduler.

Callbacks that are ready run first in, first out: asyncio promises it, and programs rely on it.
What it leaves open is

- how late the loop wakes;
- the order of timers that were given the very same deadline;
- whether delays that end together here also do on a real clock, which ticks between two reads. The
  one that started later never ends first, but it may end some iterations after the other.

A selection of 0 is always the plainest of these orders.
"""

import asyncio
import heapq
import itertools
from typing import NamedTuple

from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._scheduling.process import Process

# Where `time.monotonic()` starts: far from 0, and after any real reading that a module took at import.
UPTIME_S = 10**8
_LATENESS_STEPS = 1000
# The most by which the time between two readings, as floats, can come out short.
_ROUNDING_NS = 250


class SimTimer(NamedTuple):
    """`reading` counts the loop's reads of the clock so far. It is None for a delay, which makes its own."""

    deadline_ns: int
    serial: int
    reading: int | None
    handle: asyncio.TimerHandle
    process: Process | None

    @property
    def live(self) -> bool:
        return not self.handle.cancelled() and (self.process is None or self.process.alive)

    def ties_with(self, earlier: "SimTimer") -> bool:
        """Whether the two would have the same deadline on a real clock too."""
        if self.deadline_ns != earlier.deadline_ns or self.reading is None or earlier.reading is None:
            return False
        when = self.handle.when()
        return self.reading == earlier.reading or when is earlier.handle.when() or isinstance(when, int)


class Timers:
    def __init__(self, recorder: Decider) -> None:
        self._recorder = recorder
        self._heap: list[SimTimer] = []
        self._lagging: list[SimTimer] = []
        self._serials = itertools.count()

    def add(
        self, deadline_ns: int, reading: int | None, handle: asyncio.TimerHandle, process: Process | None
    ) -> None:
        heapq.heappush(self._heap, SimTimer(deadline_ns, next(self._serials), reading, handle, process))

    def pending(self) -> bool:
        while self._heap and not self._heap[0].live:
            heapq.heappop(self._heap)
        return bool(self._heap or self._lagging)

    def fire(self, *, idle: bool) -> list[SimTimer]:
        """The timers of one iteration. An idle loop first sleeps until there is one."""
        recorder, heap = self._recorder, self._heap
        slept = idle and not self._lagging and heap[0].deadline_ns > recorder.now_ns
        if slept:
            recorder.now_ns = heap[0].deadline_ns + self._lateness_ns()
        due, self._lagging = self._lagging, []
        may_lag = slept or bool(due)
        while heap and heap[0].deadline_ns <= recorder.now_ns:
            due.append(heapq.heappop(heap))
            may_lag = slept
        if not due:
            return due
        due = sorted(timer for timer in due if timer.live)
        outcomes = len(due) + (not idle)
        if (
            may_lag
            and outcomes > 1
            and all(t.reading is None and t.deadline_ns == due[0].deadline_ns for t in due)
        ):
            on_time = len(due) - recorder.choose_int_less_than("scheduler.lagging", outcomes)
            due, self._lagging = due[:on_time], due[on_time:]
        ties: list[list[SimTimer]] = []
        for timer in due:
            if ties and timer.ties_with(ties[-1][-1]):
                ties[-1].append(timer)
            else:
                ties.append([timer])
        return [timer for tied in ties for timer in self._shuffled(tied)]

    def _lateness_ns(self) -> int:
        """Mostly a little, and now and then nearly the most, as on a real machine."""
        longest_ns = round(self._recorder.faults.max_timer_lateness_s * 10**9)
        if not longest_ns:
            return 0
        step = self._recorder.choose_int_less_than("scheduler.lateness", _LATENESS_STEPS + 1)
        lateness_ns = longest_ns * step**3 // _LATENESS_STEPS**3
        if lateness_ns < _ROUNDING_NS:
            self._recorder.lead_ns += _ROUNDING_NS
        return lateness_ns

    def _shuffled(self, tied: list[SimTimer]) -> list[SimTimer]:
        for place in range(len(tied) - 1):
            other = place + self._recorder.choose_int_less_than("scheduler.select", len(tied) - place)
            tied[place], tied[other] = tied[other], tied[place]
        return tied
