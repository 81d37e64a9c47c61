"""asyncio keeps futures in sets. Hashed by address, they would come out in another order each run."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class _Ordered:
    def __init__(self, *arguments: Any, loop: Any, **options: Any) -> None:
        # A real loop in another thread may call `gather` while a simulation runs.
        self._hash: int = loop.next_hash() if hasattr(loop, "next_hash") else id(self)
        super().__init__(*arguments, loop=loop, **options)  # type: ignore[call-arg]

    def __hash__(self) -> int:
        return self._hash


class _Watched(_Ordered):
    """`gather` and `shield` take an error from its task, so only their future shows if anybody sees it."""

    def set_exception(self: Any, error: Any) -> None:
        super().set_exception(error)  # type: ignore[misc]
        was_raised = isinstance(error, Exception) and error.__traceback__
        if was_raised and hasattr(self.get_loop(), "note_raised"):
            self.get_loop().note_raised(self)


class OrderedFuture(_Watched, asyncio.Future[Any]):
    pass


class OrderedTask(_Ordered, asyncio.Task[Any]):
    pass


class _OrderedGathering(_Watched, asyncio.tasks._GatheringFuture):  # type: ignore[misc,name-defined]
    pass


def _set_keeping_coroutines_in_order(members: Iterable[object] = ()) -> object:
    """`as_completed` starts coroutines in the order of a `set`."""
    ordered = dict.fromkeys(members)
    return ordered if any(map(asyncio.iscoroutine, ordered)) else set(ordered)


@contextmanager
def ordering_asyncio() -> Iterator[None]:
    """Reach the two places where asyncio does not ask the loop for what it puts in a set."""
    names = vars(asyncio.tasks)
    if "set" in names:
        yield
        return
    gathering = names["_GatheringFuture"]
    names.update(set=_set_keeping_coroutines_in_order, _GatheringFuture=_OrderedGathering)
    try:
        yield
    finally:
        names.pop("set", None)
        names["_GatheringFuture"] = gathering
