"""The hash trees that `tree` defines, kept between checkpoints so that only changed nodes are hashed."""

from bisect import bisect_left, insort
from collections.abc import Iterable

from lzreplay.encoding import tree
from lzreplay.encoding.tree import ADDRESS_DIGITS, BUCKET_ENTRIES, CHUNK_MEMBERS, HEX_DIGITS, node

AFTER_DIGITS = b"g"


class Chunks:
    """The tree over a sequence."""

    def __init__(self) -> None:
        self._nodes: list[bytes] = []
        self._stale: set[int] = set()

    def touch(self, positions: Iterable[int]) -> None:
        self._stale.update([position // CHUNK_MEMBERS for position in positions])

    def cut(self, position: int) -> None:
        """Forget what is known from this position on."""
        del self._nodes[position // CHUNK_MEMBERS :]

    def root(self, members: list[bytes]) -> bytes:
        nodes = self._nodes
        for index in self._stale:
            if index < len(nodes):
                start = index * CHUNK_MEMBERS
                nodes[index] = node(tree.CHUNK, members[start : start + CHUNK_MEMBERS])
        self._stale.clear()
        nodes += tree.chunk_nodes(tree.CHUNK, members[len(nodes) * CHUNK_MEMBERS :])
        return tree.chunks_root(nodes)


class Buckets:
    """The tree over a mapping. Sorted by address, the entries under any node lie side by side."""

    def __init__(self, entries: Iterable[bytes]) -> None:
        self._entries = sorted(entries)
        # For each address prefix that is split, its children's hashes. Empty means stale.
        self._children: dict[bytes, list[bytes]] = {}

    def replace(self, removed: list[bytes], added: list[bytes]) -> None:
        for entry in removed:
            del self._entries[bisect_left(self._entries, entry)]
        for entry in added:
            insort(self._entries, entry)
        for address in {entry[:ADDRESS_DIGITS] for entry in removed + added}:
            depth = 0
            while children := self._children.get(address[:depth]):
                children[HEX_DIGITS.index(address[depth : depth + 1])] = b""
                depth += 1

    def root(self, prefix: bytes = b"") -> bytes:
        entries = self._entries
        low = bisect_left(entries, prefix)
        high = bisect_left(entries, prefix + AFTER_DIGITS, low)
        if high - low <= BUCKET_ENTRIES or len(prefix) == ADDRESS_DIGITS:
            return node(tree.BUCKET, entries[low:high])
        if not (children := self._children.get(prefix)):
            children = self._children[prefix] = [b""] * len(HEX_DIGITS)
        for _ in range(children.count(b"")):
            stale = children.index(b"")
            children[stale] = self.root(prefix + HEX_DIGITS[stale])
        return node(tree.BUCKETS, children)
