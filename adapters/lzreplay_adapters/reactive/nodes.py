"""Read and dispose of the nodes of both libraries, without importing either."""

import inspect
import sys
from typing import Any

from lzreplay import ReplaySubjectError

_VALUE_NODES = (
    "lazily.Source",
    "lazily.Computed",
    "lazily.AsyncSource",
    "reaktiv.Signal",
    "reaktiv.ReadonlySignal",
)
_EFFECTS = ("lazily.Effect", "lazily.AsyncEffectHandle", "reaktiv.Effect")
_WAYS_TO_DISPOSE = ("dispose_async", "aclose", "dispose", "destroy", "close", "cancel")


def _classes(*names: str) -> tuple[type, ...]:
    """Those whose library is imported. No object can be an instance of the others."""
    parts = (name.split(".") for name in names)
    return tuple(getattr(sys.modules[library], name) for library, name in parts if library in sys.modules)


class NodeReader:
    """`context` is lazily's, in which its slots keep their values."""

    def __init__(self, context: Any) -> None:
        self._context = getattr(context, "underlying", context)
        self._values, self._effects = _classes(*_VALUE_NODES), _classes(*_EFFECTS)
        self._awaited, self._slots = _classes("lazily.AsyncComputed"), _classes("lazily.BaseSlot")
        self._resources, self._models = _classes("reaktiv.Resource"), _classes("reaktiv.ReactiveModel")
        self._nodes = (*self._values, *self._awaited, *self._slots, *self._resources, *self._models)
        self._holding_on = (*_classes("lazily.Computed"), *self._resources, *self._models)
        # The nodes seen so far that outlive their graph unless they are disposed of.
        self.to_dispose: dict[int, Any] = {}

    def notice(self, node: Any) -> None:
        if isinstance(node, self._holding_on):
            self.to_dispose[id(node)] = node

    def members(self, model: Any) -> dict[str, Any] | None:
        """The public nodes of a `ReactiveModel`, or None for any other object."""
        if not isinstance(model, self._models):
            return None
        self.notice(model)
        names = (name for name in dir(model) if not name.startswith("_"))
        plain = (name for name in names if not isinstance(getattr(type(model), name, None), property))
        return {name: node for name in plain if isinstance(node := getattr(model, name), self._nodes)}

    async def read(self, label: str, cell: Any) -> Any:
        if not isinstance(cell, self._nodes + self._effects):
            if not callable(cell):
                raise ReplaySubjectError(
                    f"the cell {label!r} is a {type(cell).__name__}, not a node. Give the node rather than "
                    "its value, or a function that returns the value."
                )
            cell = await resolved(cell())
        return await self._value(label, cell, frozenset())

    async def _value(self, label: str, node: Any, within: frozenset[int]) -> Any:
        """`node`, with each node in it replaced by its value, so that no library's wiring is digested."""
        if isinstance(node, self._effects):
            raise ReplaySubjectError(
                f"the cell {label!r} holds an effect, which has no value. Put it in owns."
            )
        if id(node) in within:
            return node  # The encoding refuses what contains itself.
        if isinstance(node, self._nodes):
            return await self._value(label, await self._content(label, node), within | {id(node)})
        if type(node) not in (dict, list, tuple):
            return node
        members = list(node.values()) if type(node) is dict else list(node)
        for position, member in enumerate(members):
            if type(member) in (dict, list, tuple) or isinstance(member, self._nodes + self._effects):
                members[position] = await self._value(label, member, within | {id(node)})
        return dict(zip(node, members, strict=True)) if type(node) is dict else type(node)(members)

    async def _content(self, label: str, node: Any) -> Any:
        self.notice(node)
        cell: Any = node
        if isinstance(node, self._values):
            return cell.get()
        if isinstance(node, self._awaited):
            return await cell.get_async()
        if isinstance(node, self._resources):
            snapshot = cell.snapshot().get()
            return {"status": snapshot.status.value, "value": snapshot.value, "error": snapshot.error}
        if isinstance(node, self._models):
            return self.members(node)
        if self._context is None:
            raise ReplaySubjectError(f"the cell {label!r} is a lazily slot, so Graph needs its context=")
        return cell(self._context)

    def disposer(self, owned: Any) -> Any:
        """The function that disposes of `owned`, which may be async."""
        if isinstance(owned, self._slots) and not isinstance(owned, self._effects):
            slot: Any = owned
            return lambda: slot.dispose(self._context)
        for name in _WAYS_TO_DISPOSE:
            if callable(dispose := getattr(owned, name, None)):
                return dispose
        raise ReplaySubjectError(
            f"owns has a {type(owned).__name__}, which has none of the methods {', '.join(_WAYS_TO_DISPOSE)}"
        )


async def resolved(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
