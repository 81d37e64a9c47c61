"""The values that a walk is inside, so that it can tell a reference back and need not follow it."""

import gc
import sys
from types import FunctionType, ModuleType

from lzreplay._encoding.wire import messagepack as frames
from lzreplay._encoding.wire.terms import Refusal

# A value is written once for each way to it. Where many values all lead to each other, those are countless.
MOST_WAYS = 1000
FLATTEN = "Observe it in a flatter shape, such as a list of its nodes with ids for their links."
_NOWHERE = sys.maxsize


class Ancestry:
    """Call `enter` and `leave` around the members of each value.

    A tangle is a group of values that all lead to each other. `is_too_tangled` is set once a walk
    through one has come to the same value by more than `MOST_WAYS` ways.
    """

    def __init__(self) -> None:
        self.is_too_tangled = False
        # By id: the value's level and steps, and `_highest` and the length of `_ways` from before it.
        self.open: dict[int, tuple[int, int, int, int]] = {}
        # The outermost level that was referred to from within the innermost open value.
        self._highest = _NOWHERE
        # By id. Each value is kept, so that its id stays its own.
        self._ways: dict[int, tuple[int, object]] = {}

    def steps_to(self, value: object) -> int | None:
        """If the walk is inside `value`, the steps that it was entered with."""
        if (entry := self.open.get(id(value))) is None:
            return None
        self._highest = min(self._highest, entry[0])
        return entry[1]

    def stops_at(self, value: object) -> bool:
        """For a walk that prepares a value: whether to leave this part as it is, for the encoder."""
        is_too_deep = len(self.open) > frames.MAX_DEPTH // 2
        return self.steps_to(value) is not None or self.is_too_tangled or is_too_deep

    def enter(self, value: object, steps: int = 0) -> None:
        self.open[id(value)] = len(self.open), steps, self._highest, len(self._ways)
        self._highest = _NOWHERE

    def leave(self, value: object) -> None:
        level, _, highest, counted = self.open.pop(id(value))
        if self._highest < level:
            ways = self._ways.get(id(value), (0,))[0] + 1
            self._ways[id(value)] = ways, value
            self.is_too_tangled |= ways > MOST_WAYS
            highest = min(highest, self._highest)
        else:
            while len(self._ways) > counted:
                self._ways.popitem()
        self._highest = highest

    def leave_or_refuse(self, value: object) -> None:
        self.leave(value)
        if self.is_too_tangled:
            reason = f"the objects around it refer to each other so that over {MOST_WAYS:,} ways lead to it"
            raise Refusal(value, reason, FLATTEN)


def held_by(*holders: object) -> dict[int, object]:
    """By id, the holders and all that they keep alive, other than through code."""
    held: dict[int, object] = {}
    pending = list(holders)
    while pending:
        if id(value := pending.pop()) not in held:
            held[id(value)] = value
            if not issubclass(type(value), (type, ModuleType, FunctionType)):
                pending += gc.get_referents(value)
    return held
