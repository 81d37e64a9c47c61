"""Match a container's members with those that it had before, by identity, scanning in C."""

from collections.abc import Iterator
from itertools import count, islice, repeat
from operator import is_not, length_hint
from typing import Any, NamedTuple

NEW = -1
LOOKAHEAD = 8
MOST_EDITS = 32


class Move(NamedTuple):
    """Replace a stretch of members with those from the positions in `sources`, or NEW ones."""

    stretch: slice
    sources: list[int]

    def apply(self, column: list[Any], new: object) -> list[Any]:
        moved = [new if source == NEW else column[source] for source in self.sources]
        column[self.stretch] = moved
        return moved


def replaced(now: list[Any], before: list[Any]) -> list[int]:
    """The positions at which two lists of one length hold different objects."""
    rest, found = iter(before), []
    differs = map(is_not, now, rest)
    while any(differs):
        found.append(len(before) - length_hint(rest) - 1)
    return found


def align(now: list[Any], before: list[Any]) -> tuple[list[Move], list[int]]:
    """Moves that, made in order, line `before` up with `now`; and the positions that then differ."""
    moves: list[Move] = []
    stale: list[int] = []
    at = was_at = 0
    for _ in range(MOST_EDITS):
        rest = _from(before, was_at)
        if not any(map(is_not, _from(now, at), rest)):
            shared = min(len(now) - at, len(before) - was_at)
            end, left_over = at + shared, len(before) - was_at - shared
            if left_over or end < len(now):
                moves.append(Move(slice(end, end + left_over), [NEW] * (len(now) - end)))
                stale += range(end, len(now))
            return moves, stale
        same = len(before) - length_hint(rest) - 1 - was_at
        at, was_at = at + same, was_at + same
        removed, added = _edit(now, at, before, was_at)
        if removed != added:
            moves.append(Move(slice(at, at + removed), [NEW] * added))
        stale += range(at, at + added)
        at, was_at = at + added, was_at + removed
    positions = dict(zip(map(id, before[was_at:]), count(at)))
    sources = list(map(positions.get, map(id, now[at:]), repeat(NEW)))
    moves.append(Move(slice(at, at + len(before) - was_at), sources))
    return moves, stale + [position for position, source in enumerate(sources, at) if source == NEW]


def _from(members: list[Any], start: int) -> Iterator[Any]:
    rest = iter(members)
    if start:
        next(islice(rest, start, start), None)
    return rest


def _edit(now: list[Any], at: int, before: list[Any], was_at: int) -> tuple[int, int]:
    """A guess at how many members were removed and added here. A wrong one only costs time."""
    following, followed = now[at : at + LOOKAHEAD], before[was_at : was_at + LOOKAHEAD]
    if len(now) - at == len(before) - was_at and not any(map(is_not, following[1:2], followed[1:2])):
        return 1, 1
    for distance in range(1, LOOKAHEAD):
        if distance < len(followed) and followed[distance] is following[0]:
            return distance, 0
        if distance < len(following) and following[distance] is followed[0]:
            return 0, distance
    return 1, 1
