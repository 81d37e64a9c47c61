"""Where selections come from: a seed, or a tape.

Neither selector has state of its own. What it answers depends only on the tape so far, so a
choice that fails before it reaches the tape has consumed nothing.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple, Protocol

from blake3 import blake3

from lzreplay.errors import ReplayUsageError
from lzreplay.sim._recording.errors import DecisionMismatch, ReplayMismatch
from lzreplay.sim._recording.tape import U64_LIMIT, Boundary, Decision, require_int, validate_tape

_pack_draw = struct.Struct("<QQ").pack
_decision_position = attrgetter("logical_time_ns", "microstep")


class Selector(Protocol):
    def select(self, boundary: Boundary, tape: Sequence[Decision], probability: float) -> int | bytes:
        """`tape` holds the earlier decisions. `probability` is that of true, for a boolean."""

    def finish(self, tape: Sequence[Decision], trace_length: int) -> None:
        """Raise if the run should have gone on."""


class SeedCutover(NamedTuple):
    """The first choice at or after this position starts the generator again, from `seed`."""

    time_ns: int
    microstep: int
    seed: int


def checked_schedule(seed_schedule: Iterable[tuple[int, int, int]]) -> tuple[SeedCutover, ...]:
    try:
        schedule = tuple(SeedCutover(*cutover) for cutover in seed_schedule)
    except TypeError:
        raise ReplayUsageError("a seed schedule is a list of (time_ns, microstep, seed)") from None
    for cutover in schedule:
        for name, value in cutover._asdict().items():
            require_int(f"a cutover's {name}", value, 0, U64_LIMIT - 1)
    if any(earlier[:2] >= later[:2] for earlier, later in pairwise(schedule)):
        raise ReplayUsageError("cutovers must be in strictly increasing order of (time_ns, microstep)")
    return schedule


class Seeded:
    """Draw n of a seed is the BLAKE3 hash of both, so it owes nothing to the version of Python."""

    def __init__(self, seed: int, seed_schedule: Iterable[tuple[int, int, int]] = ()) -> None:
        require_int("the seed", seed, 0, U64_LIMIT - 1)
        self._seed = seed
        self._schedule = checked_schedule(seed_schedule)
        self._positions = [cutover[:2] for cutover in self._schedule]

    def select(self, boundary: Boundary, tape: Sequence[Decision], probability: float) -> int | bytes:
        seed, draw = self._seed, len(tape)
        if self._schedule and (passed := bisect_right(self._positions, _decision_position(boundary))):
            seed = self._schedule[passed - 1].seed
            draw -= bisect_left(tape, self._positions[passed - 1], key=_decision_position)
        stream = blake3(_pack_draw(seed, draw))
        alternatives = boundary.alternatives
        if alternatives.kind == "bytes":
            return stream.digest(alternatives.size)
        # With 128 bits the bias is under 2**-64 for any bound, so no draw is ever rejected.
        word = int.from_bytes(stream.digest(16))
        if alternatives.kind == "bool":
            return int(word < probability * 2.0**128)
        return word * alternatives.limit >> 128

    def finish(self, tape: Sequence[Decision], trace_length: int) -> None:
        """A seed has no end."""


class Exact:
    """Answers from a recorded tape, for as long as every boundary is the recorded one."""

    def __init__(self, recorded: Iterable[Decision]) -> None:
        self._recorded = tuple(recorded)
        validate_tape(self._recorded)

    def select(self, boundary: Boundary, tape: Sequence[Decision], probability: float) -> int | bytes:
        expected = self._expected(len(tape))
        if expected != boundary:
            trace_length = 0 if boundary.preceding_event is None else boundary.preceding_event.index + 1
            raise DecisionMismatch(ReplayMismatch("decision", len(tape), trace_length, expected, boundary))
        decision = self._recorded[len(tape)]
        return decision.selected if decision.data is None else decision.data

    def finish(self, tape: Sequence[Decision], trace_length: int) -> None:
        if expected := self._expected(len(tape)):
            raise DecisionMismatch(ReplayMismatch("decision", len(tape), trace_length, expected, None))

    def _expected(self, index: int) -> Boundary | None:
        return self._recorded[index].boundary if index < len(self._recorded) else None
