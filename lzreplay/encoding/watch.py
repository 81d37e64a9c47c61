"""Notice that something inside a value has changed, without running Python code for each member.

`==` is no evidence, since 1 == 1.0 == True. The evidence is that plain parts pack to the same bytes,
and that each other mutable part still refers to the very same objects.
"""

from collections.abc import Iterable
from gc import get_referents
from itertools import chain
from operator import is_not
from typing import TYPE_CHECKING, Any, Self

from lzreplay.encoding.frames import array_head
from lzreplay.encoding.packing import NOT_PLAIN, pack

if TYPE_CHECKING:
    from lzreplay.encoding.branches import Branch

# Follows each holder whose size can vary, so that a member cannot move to the next one unnoticed.
FENCE = (object(),)
NO_PACKS = array_head(0)
flatten = chain.from_iterable


class Watch:
    """The mutable parts of one value, gathered while it is encoded and then sealed."""

    __slots__ = (
        "blind",
        "branch",
        "holders",
        "key_views",
        "keys",
        "packed",
        "packs",
        "plain",
        "referents",
        "value",
        "work",
    )

    def __init__(self, value: object = None) -> None:
        self.value = value
        self.plain: list[object] = []
        # The packs of `plain`, which sealing joins into one.
        self.packs: list[bytes] = []
        self.holders: list[object] = []
        # The garbage collector does not list a dict's keys while all of them are exactly str.
        self.key_views: list[Iterable[Any]] = []
        # Some part can change in a way that only encoding it again shows.
        self.blind = False
        self.branch: Branch | None = None
        # About how many steps in Python it took to encode the value.
        self.work = 0

    def hold_dict(self, mapping: dict[Any, Any]) -> None:
        self.holders += mapping, FENCE
        self.key_views.append(dict.keys(mapping))

    def can_change(self) -> bool:
        return self.blind or bool(self.holders or self.plain)

    def sealed(self) -> Self:
        """Remember how the parts stand now."""
        if self.blind:
            self.plain, self.packs, self.holders, self.key_views = [], [], [], []
        self.packs = [b"".join(self.packs)] if len(self.packs) > 1 else self.packs
        self.packed = array_head(len(self.plain)) + self.packs[0] if self.packs else NO_PACKS
        self.referents = get_referents(*self.holders)
        self.keys = list(flatten(self.key_views)) if self.key_views else []
        return self

    def changed(self) -> bool:
        try:
            if self.blind or (self.plain and pack(self.plain) != self.packed):
                return True
        except NOT_PLAIN:
            return True
        return self.relinked() if self.holders else False

    def relinked(self) -> bool:
        now, before = get_referents(*self.holders), self.referents
        if len(now) != len(before) or any(map(is_not, now, before)):
            return True
        return [*flatten(self.key_views)] != self.keys if self.key_views else False

    def has_parts_of(self, other: "Watch") -> bool:
        """Whether the two differ in nothing but how their plain parts pack."""
        return (
            self.blind == other.blind
            and identical(self.plain, other.plain)
            and identical(self.holders, other.holders)
            and identical(self.referents, other.referents)
            and identical(self.keys, other.keys)
        )


def identical(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and not (one and any(map(is_not, one, other)))


def combined(watches: list[Watch]) -> Watch:
    """One watch that has changed exactly when one of these has, and is quicker to ask."""
    whole = Watch()
    whole.referents, whole.keys = [], []
    for watch in watches:
        whole.blind |= watch.blind
        whole.plain += watch.plain
        whole.packs += watch.packs
        whole.holders += watch.holders
        whole.referents += watch.referents
        if watch.key_views:
            whole.key_views += watch.key_views
            whole.keys += watch.keys
    whole.packed = array_head(len(whole.plain)) + b"".join(whole.packs)
    return whole
