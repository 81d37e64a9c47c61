"""A subject that builds a graph, lets it settle after each event, and disposes of it."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, NoReturn, Self, cast

from lzreplay import ReplayEvent, ReplaySubjectError
from lzreplay.adapter import SettlingLoop, check_factory
from lzreplay_adapters.reactive.nodes import NodeReader, resolved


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
        async with self._deadline():
            result = await resolved(self._graph.apply(event))
            if inspect.isgenerator(result) or inspect.isasyncgen(result):
                raise ReplaySubjectError(
                    "apply returned a generator, so its body never ran. Remove the yield."
                )
        await self._settle()

    async def observe(self) -> dict[str, Any]:
        give_up_at = self._loop.real_time() + self._graph.timeout_s
        while self._loop.real_time() < give_up_at:
            async with self._deadline():
                values = {
                    label: await self._reader.read(label, cell) for label, cell in self._cells().items()
                }
            # Reading a lazy node may start work that changes other cells.
            if not await self._settle():
                return values
        raise self._unsettled()

    async def __aexit__(self, *_: object) -> None:
        graph, reader = self._graph, self._reader
        contexts = [graph.context] if hasattr(graph.context, "dispose_async") else []
        owned = {id(one): one for one in [*contexts, *reader.to_dispose.values(), *graph.owns]}
        async with self._deadline(), AsyncExitStack() as disposals:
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

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._graph.timeout_s) as deadline:
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            raise self._unsettled() from None

    def _unsettled(self) -> ReplaySubjectError:
        names = ", ".join(self._loop.cancel_unfinished())
        return ReplaySubjectError(
            f"the graph did not settle in {self._graph.timeout_s:g} s. Put a task that never ends in "
            f"owns, or raise timeout_s. Still running: {names or 'no task'}"
        )


async def _call(function: Callable[[], object]) -> None:
    await resolved(function())
