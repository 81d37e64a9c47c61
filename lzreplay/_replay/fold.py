"""Make a subject from a pure function."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from lzreplay._encoding import attributes
from lzreplay._fingerprint.event import ReplayEvent
from lzreplay.errors import ReplaySubjectError


def fold(
    initial: Any,
    reducer: Callable[[Any, ReplayEvent], Any],
    observe: Callable[[Any], Mapping[str, Any] | Awaitable[Mapping[str, Any]]] | None = None,
) -> Callable[[], object]:
    """A factory of subjects whose state is `reducer(state, event)`, starting from `initial`.

    `initial` is copied for each replay, or called if it is a class or a function. Without
    `observe`, a record is observed by its fields, and any other state as the one cell `state`.
    """
    return partial(Fold, initial, reducer, observe)


class Fold:
    def __init__(
        self, initial: Any, reducer: Callable[[Any, ReplayEvent], Any], observe: Callable[[Any], Any] | None
    ):
        self.state = (
            initial() if inspect.isclass(initial) or inspect.isroutine(initial) else copy.deepcopy(initial)
        )
        self._reducer, self._observe = reducer, observe
        self._started = False
        # A replay puts its own reader here, which follows the rules of the fingerprint's version.
        self.attributes = attributes

    def apply(self, event: ReplayEvent) -> Awaitable[None] | None:
        state = self._reducer(self.state, event)
        if inspect.isawaitable(state):
            return self._become_later(state)
        self._become(state)
        return None

    def observe(self) -> Any:
        state = self.state
        if self._observe:
            return self._observe(state)
        # A mapping's keys are often data, and labels are stored in clear.
        if hasattr(type(state), "__dataclass_fields__") or hasattr(type(state), "_fields"):
            return {**self.attributes(state), "__class__": type(state)}
        return {"state": state}

    async def _become_later(self, state: Awaitable[Any]) -> None:
        self._become(await state)

    def _become(self, state: Any) -> None:
        if state is None and self.state is not None and not self._started:
            raise ReplaySubjectError(
                "the reducer returned None for the first event. It must return the new state."
            )
        self.state, self._started = state, True
