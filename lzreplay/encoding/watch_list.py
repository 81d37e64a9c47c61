"""The watches of a large container's members, asked in groups."""

from collections.abc import Iterator
from gc import get_referents
from itertools import compress, count
from operator import ne

from lzreplay.encoding.alignment import Move
from lzreplay.encoding.frames import array_head
from lzreplay.encoding.packing import NOT_PLAIN, pack
from lzreplay.encoding.watch import NO_PACKS, Watch, combined, identical

GROUP_MEMBERS = 16


class Links:
    """Whether anything but the plain parts of a watch has changed."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        # Records with plain attributes each refer to a dict and a class, and for classes == will do.
        all_records = identical(watch.referents[1::2], list(map(type, watch.holders)))
        self._dicts = watch.referents[::2] if all_records else None

    def changed(self) -> bool:
        watch = self._watch
        if watch.blind or self._dicts is None:
            return watch.blind or watch.relinked()
        now = get_referents(*watch.holders)
        return not identical(now[::2], self._dicts) or now != watch.referents


class WatchList:
    """Each position that `changed` gives must be `put` again before the next call."""

    def __init__(self) -> None:
        self.watches: list[Watch | None] = []
        self._groups: dict[int, Watch] = {}
        self._outdated: set[int] = set()
        # What the groups hold, laid out so that C can go through all of them at once.
        self._plain: list[list[object]] = []
        self._packed: list[bytes] = []
        self._all_links: Links | None = None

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

    def changed(self) -> list[int]:
        if self._outdated:
            self._regroup()
        elif not self._groups:
            return []
        elif not self._all_links:
            # Only worth its cost once the members have stopped being relinked.
            self._all_links = Links(combined(list(self._groups.values())))
        links = self._all_links
        suspects = set()
        if not links or links.changed():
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
        self._all_links = None
