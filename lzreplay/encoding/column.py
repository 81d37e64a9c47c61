"""The members of a large container, each with its summary and its watch."""

from collections.abc import Callable
from typing import Any

from lzreplay.encoding.alignment import NEW, Move, align, replaced
from lzreplay.encoding.packing import NOT_PLAIN, pack
from lzreplay.encoding.watch import Watch
from lzreplay.encoding.watch_list import WatchList

FEW_MEMBERS = 8
# Checkpoints in a row at which most members were new objects, before they are taken to be copies.
FRESH_RUNS = 3
ABSENT = object()

Follow = Callable[[Any, Watch | None, int], tuple[bytes, Watch | None]]


class Column:
    """Encodes only the members that are new objects, or whose watch has seen a change.

    When `observe` builds the members afresh each time, identity says nothing. Plain members are
    then known by their packs, with one bytes object standing for each distinct pack.
    """

    def __init__(self, follow: Follow) -> None:
        self.summaries: list[bytes] = []
        self.size = 0
        self._follow = follow
        self._identities: list[Any] = []
        self._watches = WatchList()
        self._packs: dict[bytes, bytes] | None = None
        self._fresh_runs = 0

    def update(self, values: list[Any]) -> tuple[list[Move], list[int]]:
        """How the members moved, and the positions whose summary then changed."""
        if self._same_records(values):
            return [], self._refresh(values, values, [], check_links=False)
        identities = self._identify(values)
        moves, stale = align(identities, self._identities)
        self._move(moves)
        return moves, self._refresh(values, identities, stale)

    def update_after(self, moves: list[Move], values: list[Any]) -> list[int]:
        """The same for a mapping's values, which move as their keys do."""
        self._move(moves)
        if self._same_records(values):
            return self._refresh(values, values, [], check_links=False)
        identities = self._identify(values)
        return self._refresh(values, identities, replaced(identities, self._identities))

    def _same_records(self, values: list[Any]) -> bool:
        return self._packs is None and self._watches.same_records(values, self._identities)

    def _identify(self, values: list[Any]) -> list[Any]:
        if self._packs is None:
            return values
        try:
            packs = list(map(pack, values))
        except NOT_PLAIN:
            self._packs, self._identities = None, [ABSENT] * len(self._identities)
            self._watches = WatchList()
            self._watches.move(Move(slice(0, 0), [NEW] * len(self._identities)))
            return values
        identities = list(map(self._packs.setdefault, packs, packs))
        if len(self._packs) > 2 * len(identities):
            self._packs = dict(zip(identities, identities, strict=True))
        return identities

    def _move(self, moves: list[Move]) -> None:
        for move in moves:
            removed = self.summaries[move.stretch]
            self.size += len(b"".join(move.apply(self.summaries, b""))) - len(b"".join(removed))
            move.apply(self._identities, ABSENT)
            self._watches.move(move)

    def _refresh(
        self, values: list[Any], identities: list[Any], stale: list[int], check_links: bool = True
    ) -> list[int]:
        inside = self._watches.changed(check_links=check_links) if self._packs is None else []
        summaries, changed = self.summaries, []
        for position in {*stale, *inside} if inside else stale:
            before = self._watches.watches[position]
            summary, watch = self._follow(values[position], before, len(values))
            self._identities[position] = identities[position]
            if watch is not before:
                self._watches.put(position, watch)
            if summary != summaries[position]:
                self.size += len(summary) - len(summaries[position])
                summaries[position] = summary
                changed.append(position)
        if len(stale) > FEW_MEMBERS and len(stale) > len(values) // 2 and self._packs is None:
            self._fresh_runs += 1
            if self._fresh_runs == FRESH_RUNS:
                self._know_by_packs(values)
        else:
            self._fresh_runs = 0
        return changed

    def _know_by_packs(self, values: list[Any]) -> None:
        try:
            packs = list(map(pack, values))
        except NOT_PLAIN:
            return
        self._packs = {}
        self._identities = list(map(self._packs.setdefault, packs, packs))
