"""The loop's timers, and the only freedom that asyncio leaves a scheduler.

Callbacks that are ready run first in, first out: asyncio promises it, and programs rely on it.
What it leaves open is

- the order of timers that have the same deadline;
- whether delays that end together here also do on a real clock, which ticks between two calls of
  `call_later`, so that the later timers may fire some iterations after the earlier ones;
- how late the loop wakes.

A selection of 0 is always the plainest of these orders.
"""

import asyncio
import heapq
import itertools
from typing import NamedTuple

from lzreplay.sim.lifetime import Lifetime
from lzreplay.sim.recorder import Recorder


class Timer(NamedTuple):
    deadline_ns: int
    serial: int
    relative: bool
    handle: asyncio.Handle
    lifetime: Lifetime | None

    @property
    def live(self) -> bool:
        return not self.handle.cancelled() and (self.lifetime is None or self.lifetime.alive)


class Timers:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._heap: list[Timer] = []
        self._lagging: list[Timer] = []
        self._serials = itertools.count()

    def add(
        self, deadline_ns: int, relative: bool, handle: asyncio.Handle, lifetime: Lifetime | None
    ) -> None:
        heapq.heappush(self._heap, Timer(deadline_ns, next(self._serials), relative, handle, lifetime))

    def pending(self) -> bool:
        while self._heap and not self._heap[0].live:
            heapq.heappop(self._heap)
        return bool(self._heap or self._lagging)

    def fire(self, *, idle: bool) -> list[Timer]:
        """The timers of one iteration. An idle loop first sleeps until there is one."""
        recorder, heap = self._recorder, self._heap
        slept = idle and not self._lagging and heap[0].deadline_ns > recorder.now_ns
        if slept:
            lateness_ns = recorder.choose_delay_ns(
                "scheduler.lateness", 0, recorder.faults.max_timer_lateness_s
            )
            recorder.now_ns = heap[0].deadline_ns + lateness_ns
        due, self._lagging = self._lagging, []
        may_lag = slept or bool(due)
        while heap and heap[0].deadline_ns <= recorder.now_ns:
            due.append(heapq.heappop(heap))
            may_lag = slept
        if not due:
            return due
        due = sorted(timer for timer in due if timer.live)
        outcomes = len(due) + (not idle)
        if may_lag and outcomes > 1 and all(t.relative and t.deadline_ns == recorder.now_ns for t in due):
            on_time = len(due) - recorder.choose_int_less_than("scheduler.lagging", outcomes)
            due, self._lagging = due[:on_time], due[on_time:]
        ties = itertools.groupby(due, key=lambda timer: timer.deadline_ns)
        return [timer for _, tied in ties for timer in self._shuffled(list(tied))]

    def _shuffled(self, tied: list[Timer]) -> list[Timer]:
        for place in range(len(tied) - 1):
            other = place + self._recorder.choose_int_less_than("scheduler.select", len(tied) - place)
            tied[place], tied[other] = tied[other], tied[place]
        return tied
