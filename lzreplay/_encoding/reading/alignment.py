"""Write two values with cycles again, so that objects that correspond are at the same place in both.

An encoding puts each object at the nearest place that holds it, so one new link can move many objects.
Here each side is still written in full, and each object has one partner at most. So a poor choice of
partners can misplace a difference, but cannot hide it.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from lzreplay._encoding.reading.links import LINK, NAMED, LinkedValue, Node, Path, has_links
from lzreplay._encoding.wire import messagepack as frames
from lzreplay._encoding.wire.terms import MOST_STEPS

# The order in which partners are chosen. An attribute such as `best` is likelier to have been pointed
# elsewhere than an item is, and so is whatever leads to objects with unlike contents.
_ITEM, _ATTRIBUTE, _UNLIKE_ITEM, _UNLIKE_ATTRIBUTE, _UNORDERED, _COPY = _TURNS = range(6)


class _Written(NamedTuple):
    """A member is a node until it has been placed. It is then written here too, or the bytes of a link."""

    node: Node
    members: list[Any]
    path: Path


class _Slot(NamedTuple):
    holder: _Written
    at: int

    @property
    def node(self) -> Node:
        return self.holder.node.members[self.at]


class _Side:
    def __init__(self, encoded: bytes) -> None:
        holder = Node(frames.array([]))
        holder.kind, holder.members = "graph", [LinkedValue(encoded).root]
        self.top = _Written(holder, list(holder.members), ())
        self.links: dict[Node, bytes] = {}
        self._table: list[_Written] = []
        self._written = [self.top]

    def place(self, slot: _Slot, path: Path, has_identity: bool) -> _Written:
        node = slot.node
        if goes_aside := has_identity and (path is None or len(path) > MOST_STEPS):
            path = (frames.integer(len(self._table)),)
        self._written.append(written := _Written(node, list(node.members), path))
        if path is not None and (has_identity or node.has_identity):
            self.links.setdefault(node, LINK + node.name + frames.array(list(path)))
        if goes_aside:
            self._table.append(written)
        slot.holder.members[slot.at] = (
            LINK + node.name + frames.array(list(path or ())) if goes_aside else written
        )
        return written

    def is_placed(self, node: Node) -> bool:
        return node.has_identity and node in self.links

    def finish(self) -> bytes:
        """Place what has no partner, and give the bytes."""
        for written in self._written:
            for at, member in enumerate(written.members):
                if type(member) is not Node:
                    continue
                if self.is_placed(member):
                    written.members[at] = self.links[member]
                elif member.leads_to_cycle:
                    path = written.node.path_to(at, written.path)
                    self.place(_Slot(written, at), path, member.has_identity)
                else:
                    written.members[at] = member.encoded
        done: dict[int, bytes] = {}
        for written in reversed(self._written[1:]):
            parts = [one if type(one) is bytes else done.pop(id(one)) for one in written.members]
            done[id(written)] = _framed(written.node.kind, parts)
        root = done.get(id(self.top.members[0]), self.top.members[0])
        table = [done[id(one)] for one in self._table]
        return _framed("graph", [root, frames.array(table)]) if table else root


def _framed(kind: str, parts: list[bytes]) -> bytes:
    if kind == "dict":
        return frames.mapping(list(zip(parts[::2], parts[1::2], strict=True)))
    return frames.array(parts if kind == "list" else [frames.kind(kind), *parts])


def aligned(expected: bytes, actual: bytes) -> tuple[bytes, bytes]:
    if expected == actual or not (has_links(expected) or has_links(actual)):
        return expected, actual
    return _Alignment(expected, actual).run()


class _Alignment:
    def __init__(self, expected: bytes, actual: bytes) -> None:
        self._left, self._right = _Side(expected), _Side(actual)
        self._turns: list[deque[Any]] = [deque() for _ in _TURNS]

    def run(self) -> tuple[bytes, bytes]:
        self._offer(_Slot(self._left.top, 0), _Slot(self._right.top, 0))
        while turn := next(filter(None, self._turns), None):
            action, *arguments = turn.popleft()
            action(*arguments)
        return self._left.finish(), self._right.finish()

    def _offer(self, left: _Slot, right: _Slot) -> None:
        one, other = left.node, right.node
        if not (one.leads_to_cycle or other.leads_to_cycle) or one.kind != other.kind:
            return
        if one.kind in NAMED and one.name != other.name:
            return
        if one.leads_to_cycle != other.leads_to_cycle:
            turn = _COPY
        elif self._left.is_placed(one) or self._right.is_placed(other):
            return
        elif not (one.is_shared or other.is_shared):
            turn = _ITEM
        else:
            turn = _ATTRIBUTE if left.holder.node.are_fields else _ITEM
            turn += 0 if _look(one) == _look(other) else _UNLIKE_ITEM
        self._turns[turn].append((self._pair, left, right))

    def _pair(self, left: _Slot, right: _Slot) -> None:
        one, other = left.node, right.node
        # An object that leads to no cycle was written at each of its places, so its partner is too.
        is_copy = one.leads_to_cycle != other.leads_to_cycle
        if not is_copy and (self._left.is_placed(one) or self._right.is_placed(other)):
            return
        has_identity = not is_copy and (one.has_identity or other.has_identity)
        first, second = (
            side.place(slot, slot.holder.node.path_to(slot.at, slot.holder.path), has_identity)
            for side, slot in ((self._left, left), (self._right, right))
        )
        if one.kind != "dict":
            for at in range(min(len(one.members), len(other.members))):
                self._offer(_Slot(first, at), _Slot(second, at))
            return
        positions = {key: at for at, key in other.by_key.items()}
        for at, key in one.by_key.items():
            if key in positions:
                self._offer(_Slot(first, at), _Slot(second, positions[key]))
        if 2 * len(one.by_key) < len(one.members):
            self._turns[_UNORDERED].append((self._pair_unordered, first, second))

    def _pair_unordered(self, first: _Written, second: _Written) -> None:
        """Entries with no key to tell them apart go by their contents, and those left over go in order."""
        waiting: dict[object, deque[int]] = defaultdict(deque)
        for at, look in _unordered(second, self._right):
            waiting[look].append(at)
        pairs, alone = [], []
        for at, look in _unordered(first, self._left):
            if waiting[look]:
                pairs.append((at, waiting[look].popleft()))
            elif type(look) is not bytes:
                alone.append(at)
        others = sorted(at for look, ats in waiting.items() if type(look) is not bytes for at in ats)
        for one, other in [*pairs, *zip(alone, others, strict=False)]:
            for part in 0, 1:
                self._offer(_Slot(first, one + part), _Slot(second, other + part))


def _unordered(mapping: _Written, side: _Side) -> Iterator[tuple[int, object]]:
    """The position of each such key, with the link to it if it has a place, and otherwise its contents."""
    node = mapping.node
    for at in range(0, len(node.members), 2):
        if at + 1 not in node.by_key:
            key = node.members[at]
            yield at, side.links[key] if side.is_placed(key) else _look(key)


def _look(node: Node) -> tuple[object, ...]:
    """An object's own contents, without the other objects that lead to a cycle."""
    if not node.leads_to_cycle:
        return (node.encoded,)
    return node.kind, *(None if member.has_identity else _look(member) for member in node.members)
