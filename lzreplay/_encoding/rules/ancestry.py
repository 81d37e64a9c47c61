"""The values that a walk is inside, so that it can tell a cycle from a tree."""

import gc
from types import FunctionType, ModuleType

from lzreplay._encoding.wire.messagepack import MAX_DEPTH
from lzreplay._encoding.wire.terms import Refusal

FLATTEN = "Observe it in a flatter shape, such as a list of its nodes with ids for their links."
CONTAINS_ITSELF = "it contains itself"


class NoTree(Exception):
    """A walk came to a value that it was inside, or went so deep that it may be on a long cycle."""


class Ancestry:
    """For a walk that prepares a value: call `enter` and `leave` around the members of each part."""

    NoTree = NoTree

    def __init__(self) -> None:
        self.open: set[int] = set()

    def stops_at(self, value: object) -> bool:
        return id(value) in self.open or len(self.open) > MAX_DEPTH // 2

    def enter(self, value: object) -> None:
        self.open.add(id(value))

    def leave(self, value: object) -> None:
        self.open.remove(id(value))


def too_deep(value: object) -> Refusal:
    reason = f"it is nested deeper than the limit of {MAX_DEPTH} lists and dicts, or {MAX_DEPTH // 2} objects"
    return Refusal(value, reason, FLATTEN)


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
