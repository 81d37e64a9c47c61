"""A subject that builds a graph, lets it settle after each event, and disposes of it.

It reads the nodes of both libraries without importing either.
"""

import asyncio
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass
from typing import Any, NoReturn, Self, cast

from lzreplay import ReplayEvent, ReplaySubjectError
from lzreplay.adapter import Ancestry, SettlingLoop, check_factory

_VALUE_NODES = (
    "lazily.Source",
    "lazily.Computed",
    "lazily.AsyncSource",
    "reaktiv.Signal",
    "reaktiv.ReadonlySignal",
)
_EFFECTS = ("lazily.Effect", "lazily.AsyncEffectHandle", "reaktiv.Effect")
_WAYS_TO_DISPOSE = ("dispose_async", "aclose", "dispose", "destroy", "close", "cancel")


@dataclass(frozen=True)
class Graph:
    """One build of a reactive graph.

    `cells` maps labels to nodes, or to functions that give a value. It is read afresh at each
    checkpoint, so `apply` may add to it. A reaktiv `ReactiveModel` stands for its public nodes.
    `apply` feeds the graph one event, and may be async. `owns` lists what else is disposed of at the
    end, such as effects and scopes, and tasks that are not meant to finish. `context` is lazily's.
    """

    cells: Any
    apply: Callable[[ReplayEvent], object]
    _: KW_ONLY
    owns: Collection[object] = ()
    context: Any = None
    timeout_s: float = 30.0

    def observe(self) -> NoReturn:
        """Having `apply`, a graph would otherwise pass for a subject, and be digested as wiring."""
        raise ReplaySubjectError(
            "a Graph is not a subject. Put @graph_subject on the function that builds it."
        )


def graph_subject(build: Callable[[], Graph | Awaitable[Graph]]) -> Callable[[], "GraphSubject"]:
    """Turn a function that builds a new `Graph` into a subject. It is called on a running event loop."""
    check_factory(build)

    @functools.wraps(build)
    def factory() -> GraphSubject:
        return GraphSubject(build)

    return factory


class GraphSubject:
    def __init__(self, build: Callable[[], Graph | Awaitable[Graph]]) -> None:
        self._build = build

    async def __aenter__(self) -> Self:
        self._loop = cast(SettlingLoop, asyncio.get_running_loop())
        graph = await resolved(self._build())
        if not isinstance(graph, Graph):
            raise ReplaySubjectError(
                f"a graph_subject must return Graph(cells, apply), not a {type(graph).__name__}"
            )
        self._graph, self._reader = graph, NodeReader(graph.context)
        try:
            # A model makes its nodes when they are first asked for, and some then start to load.
            for cell in self._cells().values():
                self._reader.notice(cell)
            await self._settle()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def apply(self, event: ReplayEvent) -> None:
        """Settles whether or not a checkpoint follows, so that no value depends on the stride."""
        result = await resolved(self._graph.apply(event))
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise ReplaySubjectError("apply returned a generator, so its body never ran. Remove the yield.")
        await self._settle()

    async def observe(self) -> dict[str, Any]:
        give_up_at = self._loop.real_time() + self._graph.timeout_s
        while self._loop.real_time() < give_up_at:
            values = {label: await self._reader.read(label, cell) for label, cell in self._cells().items()}
            # Reading a lazy node may start work that changes other cells.
            if not await self._settle():
                return values
        raise self._unsettled()

    async def __aexit__(self, *_: object) -> None:
        graph, reader = self._graph, self._reader
        contexts = [graph.context] if hasattr(graph.context, "dispose_async") else []
        owned = {id(one): one for one in [*contexts, *reader.to_dispose.values(), *graph.owns]}
        async with AsyncExitStack() as disposals:
            for one in owned.values():
                disposals.push_async_callback(_call, reader.disposer(one))

    def _cells(self) -> dict[str, Any]:
        cells = self._graph.cells
        found = dict(cells) if isinstance(cells, Mapping) else self._reader.members(cells)
        if found is None:
            raise ReplaySubjectError(
                f"cells must map labels to nodes, or be a ReactiveModel, not a {type(cells).__name__}"
            )
        return found

    async def _settle(self) -> bool:
        """Wait for every task that the graph has started, and say whether there was any work."""
        owned = [one for one in self._graph.owns if isinstance(one, asyncio.Task)]
        self._loop.background.update(owned)
        try:
            worked = await self._loop.settle(finish_within_s=self._graph.timeout_s)
        except TimeoutError:
            raise self._unsettled() from None
        for task in owned:
            if task.done() and not task.cancelled():
                task.result()  # A worker that has crashed must not pass for one that is idle.
        return worked

    def _unsettled(self) -> ReplaySubjectError:
        names = ", ".join(self._loop.cancel_unfinished())
        return ReplaySubjectError(
            f"the graph did not settle in {self._graph.timeout_s:g} s. Put a task that never ends in "
            f"owns, or raise timeout_s. Still running: {names or 'no task'}"
        )


async def _call(function: Callable[[], object]) -> None:
    await resolved(function())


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
        return await self._value(label, cell, Ancestry())

    async def _value(self, label: str, node: Any, within: Ancestry) -> Any:
        """`node`, with each node in it replaced by its value, so that no library's wiring is digested."""
        if isinstance(node, self._effects):
            raise ReplaySubjectError(
                f"the cell {label!r} holds an effect, which has no value. Put it in owns."
            )
        if type(node) not in (dict, list, tuple) and not isinstance(node, self._nodes):
            return node
        if within.stops_at(node):
            raise Ancestry.NoTree
        is_outermost, content = not within.open, node
        within.enter(node)
        try:
            if isinstance(node, self._nodes):
                return await self._value(label, content := await self._content(label, node), within)
            members = list(node.values()) if type(node) is dict else list(node)
            for position, member in enumerate(members):
                if type(member) in (dict, list, tuple) or isinstance(member, self._nodes + self._effects):
                    members[position] = await self._value(label, member, within)
            return dict(zip(node, members, strict=True)) if type(node) is dict else type(node)(members)
        except Ancestry.NoTree:
            if not is_outermost:
                raise
            return content  # The encoder lays out a cycle, and reads the signals in it.
        finally:
            within.leave(node)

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
