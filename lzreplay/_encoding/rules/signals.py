"""The nodes of reaktiv and lazily count as what reading them gives, and their wiring not at all."""

import sys
from collections.abc import Callable
from typing import Any

from lzreplay._encoding.rules.standpoint import Standpoint
from lzreplay._encoding.wire.terms import MACHINERY, Form, Rule, class_name, record, refuse

_DESCRIPTORS = ("SignalField", "PerInstanceDescriptor")
_MODELS_OWN = ("_reaktiv_owned", "__reaktiv_")


def _value(node: Any) -> Any:
    try:
        return node.get()
    except (RecursionError, MemoryError):
        raise
    except Exception as error:
        # The mean of no rows may raise, and is no fault.
        return Form(("constant", f"<raised {class_name(type(error))}>"))


def _resource(resource: Any) -> Form:
    snapshot = resource.snapshot().get()
    return record("Resource", status=snapshot.status.value, value=snapshot.value, error=snapshot.error)


def declared_nodes(cls: type) -> list[str]:
    """The fields, computeds and the like that reaktiv keeps for each instance, but not in it."""
    members = {name: member for owner in reversed(cls.__mro__) for name, member in vars(owner).items()}
    return [
        name
        for name, member in members.items()
        for kind in type(member).__mro__
        if kind.__name__ in _DESCRIPTORS and kind.__module__.startswith("reaktiv.")
    ]


def with_nodes(instance: object, names: list[str], stored: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    own = {name: value for name, value in stored(instance).items() if not name.startswith(_MODELS_OWN)}
    return own | {name: getattr(instance, name) for name in names}


def leave_out_slots(cells: dict[str, Any], standpoint: Standpoint) -> None:
    """lazily's context is a dict, in which each computed keeps its value under a slot once it is read."""
    slot = sys.modules["lazily"].Slot
    for label, cell in cells.items():
        if type(cell) is dict and not cell:
            cells[label] = {}  # Reading a later cell may fill it.
        elif type(cell) is dict and isinstance(last := next(reversed(cell)), slot):
            cells[label] = {key: value for key, value in cell.items() if not isinstance(key, slot)}
            standpoint.leave_out(last, label, whole=False)


VALUE = Rule(_value, whole=True)
NEEDS_A_GRAPH = refuse(
    "only its context can give its value",
    "Make it a cell of a Graph, with lzreplay_adapters.reactive.graph_subject.",
)
RULES = {
    **dict.fromkeys(["reaktiv.Signal", "reaktiv.ReadonlySignal"], VALUE),
    **dict.fromkeys(["lazily.Source", "lazily.Computed", "lazily.AsyncSource"], VALUE),
    **dict.fromkeys(["reaktiv.Effect", "lazily.Effect", "lazily.AsyncEffectHandle"], MACHINERY),
    **dict.fromkeys(["lazily.AsyncComputed", "lazily.BaseSlot"], NEEDS_A_GRAPH),
    "reaktiv.Resource": Rule(_resource, whole=True),
}
