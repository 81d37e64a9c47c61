"""The members of a large container, each with its summary and its watch."""

from collections.abc import Callable, Iterable
from typing import Any

from lzreplay.encoding.alignment import Move, align, replaced
from lzreplay.encoding.packing import NOT_PLAIN, pack
from lzreplay.encoding.watch import Watch, combined

GROUP_MEMBERS = 16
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
        self._watches: list[Watch | None] = []
        self._groups: dict[int, Watch] = {}
        self._packs: dict[bytes, bytes] | None = None
        self._fresh_runs = 0

    def update(self, values: list[Any]) -> tuple[list[Move], list[int]]:
        """How the members moved, and the positions whose summary then changed."""
        identities = self._identify(values)
        moves, stale = align(identities, self._identities)
        self._move(moves)
        return moves, self._refresh(values, identities, stale)

    def update_after(self, moves: list[Move], values: list[Any]) -> list[int]:
        """The same for a mapping's values, which move as their keys do."""
        self._move(moves)
        identities = self._identify(values)
        return self._refresh(values, identities, replaced(identities, self._identities))

    def _identify(self, values: list[Any]) -> list[Any]:
        if self._packs is None:
            return values
        try:
            packs = list(map(pack, values))
        except NOT_PLAIN:
            self._packs, self._identities = None, [ABSENT] * len(self._identities)
            self._watches = [None] * len(self._watches)
            return values
        identities = list(map(self._packs.setdefault, packs, packs))
        if len(self._packs) > 2 * len(identities):
            self._packs = dict(zip(identities, identities, strict=True))
        return identities

    def _move(self, moves: list[Move]) -> None:
        for move in moves:
            self.size -= sum(map(len, self.summaries[move.stretch]))
            self.size += sum(map(len, move.apply(self.summaries, b"")))
            move.apply(self._identities, ABSENT)
            move.apply(self._watches, None)
        if moves and self._groups:
            last = max(len(self._watches) // GROUP_MEMBERS, *self._groups)
            self._regroup(range(moves[0].stretch.start // GROUP_MEMBERS, last + 1))

    def _refresh(self, values: list[Any], identities: list[Any], stale: list[int]) -> list[int]:
        positions = {*stale, *self._changed_inside()} if self._groups else stale
        summaries, watches, changed, regroup = self.summaries, self._watches, [], set()
        for position in positions:
            before = watches[position]
            summary, watch = self._follow(values[position], before, len(values))
            self._identities[position] = identities[position]
            if watch is not before:
                watches[position] = watch
                regroup.add(position // GROUP_MEMBERS)
            if summary != summaries[position]:
                self.size += len(summary) - len(summaries[position])
                summaries[position] = summary
                changed.append(position)
        if self._packs is None:
            self._regroup(regroup)
            self._fresh_runs = self._fresh_runs + 1 if len(stale) > max(len(values) // 2, 8) else 0
            if self._fresh_runs == 3:
                self._know_by_packs(values)
        return changed

    def _know_by_packs(self, values: list[Any]) -> None:
        try:
            packs = list(map(pack, values))
        except NOT_PLAIN:
            return
        self._packs, self._groups = {}, {}
        self._identities = list(map(self._packs.setdefault, packs, packs))

    def _regroup(self, groups: Iterable[int]) -> None:
        for group in groups:
            start = group * GROUP_MEMBERS
            if watches := list(filter(None, self._watches[start : start + GROUP_MEMBERS])):
                self._groups[group] = combined(watches)
            else:
                self._groups.pop(group, None)

    def _changed_inside(self) -> list[int]:
        found = []
        for group, whole in self._groups.items():
            if whole.blind or whole.relinked():
                changed = Watch.changed
            elif whole.repacked():
                changed = Watch.repacked
            else:
                continue
            start = group * GROUP_MEMBERS
            for position, watch in enumerate(self._watches[start : start + GROUP_MEMBERS], start):
                if watch and changed(watch):
                    found.append(position)
        return found
