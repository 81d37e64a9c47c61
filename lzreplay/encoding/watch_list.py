"""The watches of a large container's members, asked in groups."""

from collections.abc import Iterator
from gc import get_referents
from itertools import compress, count
from operator import ne
from typing import Any

from lzreplay.encoding.alignment import Move
from lzreplay.encoding.frames import array_head
from lzreplay.encoding.packing import NOT_PLAIN, pack
from lzreplay.encoding.watch import NO_PACKS, Watch, combined, identical

GROUP_MEMBERS = 16


class Records:
    """The dict and class of each member, if all are objects that refer to nothing else.

    Comparing these stands for comparing the members themselves and their links, at half the cost.
    """

    def __init__(self, whole: Watch, members: list[Any]) -> None:
        self._dicts, self._classes = whole.referents[::2], whole.referents[1::2]
        self._apply = identical(whole.holders, members) and identical(self._classes, list(map(type, members)))

    def match(self, values: list[Any]) -> bool:
        # A member that refers to nothing, such as None, leaves no trace among the referents.
        if not self._apply or not identical(list(map(type, values)), self._classes):
            return False
        now = get_referents(*values)
        return identical(now[::2], self._dicts) and now[1::2] == self._classes


class WatchList:
    """Each position that `changed` gives must be `put` again before the next call."""

    def __init__(self) -> None:
        self.watches: list[Watch | None] = []
        self._groups: dict[int, Watch] = {}
        self._outdated: set[int] = set()
        # What the groups hold, laid out so that C can go through all of them at once.
        self._plain: list[list[object]] = []
        self._packed: list[bytes] = []
        self._records: Records | None = None

    def put(self, position: int, watch: Watch | None) -> None:
        before, self.watches[position] = self.watches[position], watch
        if not (watch and before and watch.has_parts_of(before)):
            self._outdated.add(position // GROUP_MEMBERS)

    def move(self, move: Move) -> None:
        length = len(self.watches)
        move.apply(self.watches, None)
        if self._groups or self._outdated:
            last = max(length, len(self.watches)) // GROUP_MEMBERS
            self._outdated.update(range(move.stretch.start // GROUP_MEMBERS, last + 1))

    def same_records(self, values: list[Any], before: list[Any]) -> bool:
        """True only if each value is the member that it was, and nothing but its packs can differ."""
        if self._outdated or not self._groups:
            return False
        if self._records is None:
            self._records = Records(combined([self._groups[at] for at in sorted(self._groups)]), before)
        return self._records.match(values)

    def changed(self, *, check_links: bool) -> list[int]:
        if self._outdated:
            self._regroup()
        if not self._groups:
            return []
        suspects = set()
        if check_links:
            suspects = {group for group, whole in self._groups.items() if whole.blind or whole.relinked()}
        before = self._packed
        try:
            self._packed = list(map(pack, self._plain))
        except NOT_PLAIN:
            suspects = set(self._groups)
            self._outdated |= suspects
        found = []
        for group in suspects:
            found += [at for at, watch in self._members(group) if watch and watch.changed()]
        for group in set(compress(count(), map(ne, self._packed, before))) - suspects:
            found += self._repacked(group)
        return found

    def _repacked(self, group: int) -> Iterator[int]:
        """Walk the group's new pack, which holds its members' packs one after another."""
        packed, offset = self._packed[group], len(array_head(len(self._plain[group])))
        for position, watch in self._members(group):
            if not watch or not watch.packs:
                continue
            if packed.startswith(before := watch.packs[0], offset):
                offset += len(before)
            else:
                offset += sum(map(len, map(pack, watch.plain)))
                yield position

    def _members(self, group: int) -> Iterator[tuple[int, Watch | None]]:
        start = group * GROUP_MEMBERS
        return enumerate(self.watches[start : start + GROUP_MEMBERS], start)

    def _regroup(self) -> None:
        missing = max(self._outdated) + 1 - len(self._plain)
        self._plain += [[]] * missing
        self._packed += [NO_PACKS] * missing
        for group in self._outdated:
            watches = [watch for _, watch in self._members(group) if watch]
            whole = self._groups[group] = combined(watches)
            self._plain[group], self._packed[group] = whole.plain, whole.packed
            if not watches:
                del self._groups[group]
        self._outdated.clear()
        self._records = None
