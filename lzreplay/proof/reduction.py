"""Cut a sequence down while a test of it still holds."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")


def without_spares(items: Sequence[_Item], holds: Callable[[Sequence[_Item]], bool]) -> list[_Item]:
    """A subsequence from which no one item can go. `holds(items)` must be true, and is never asked of none.

    Chunks go first, in halving sizes, so k needed items among n cost about 2k·log(n) tests. Later
    items go before earlier ones, since an event depends on those before it, not after. Single
    items are tried until a whole round frees none, because dropping one may free another.
    """
    kept, size = list(items), max(1, len(items) // 2)
    while True:
        before = len(kept)
        for start in reversed(range(0, len(kept), size)):
            candidate = kept[:start] + kept[start + size :]
            if candidate and holds(candidate):
                kept = candidate
        if size == 1 and len(kept) == before:
            return kept
        size = max(1, min(size, len(kept)) // 2)


def shortest_prefix(items: Sequence[_Item], holds: Callable[[Sequence[_Item]], bool]) -> list[_Item]:
    """`holds(items)` must be true. A fault that has shown stays in every longer prefix."""
    length = 1 + bisect_left(range(1, len(items)), True, key=lambda length: holds(items[:length]))
    return list(items[:length])
