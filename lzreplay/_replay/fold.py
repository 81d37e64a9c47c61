"""Make a subject from a pure function."""

import copy
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from lzreplay._encoding import Encoder
from lzreplay._encoding.rules.ancestry import held_by
from lzreplay._fingerprint.event import ReplayEvent
from lzreplay.errors import ReplaySubjectError

_NEW_LOCK: dict[type, Callable[[], object]] = {type(new()): new for new in (threading.Lock, threading.RLock)}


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


def _copy(initial: Any) -> Any:
    """A copy of a sentinel would be another one, and a lock cannot be copied."""
    held = held_by(initial).items()
    copies = {key: one for key, one in held if type(one) is object}
    copies |= {key: _NEW_LOCK[type(one)]() for key, one in held if type(one) in _NEW_LOCK}
    return copy.deepcopy(initial, copies)


class Fold:
    def __init__(
        self, initial: Any, reducer: Callable[[Any, ReplayEvent], Any], observe: Callable[[Any], Any] | None
    ):
        self.state = initial() if inspect.isclass(initial) or inspect.isroutine(initial) else _copy(initial)
        self._reducer, self._observe = reducer, observe
        self._started = False
        self._encoder: Encoder | None = None

    def serve(self, encoder: Encoder) -> None:
        """A replay gives its own encoder, which follows the rules of the fingerprint's version."""
        self._encoder = encoder
        is_function = inspect.isroutine(self._reducer) or isinstance(self._reducer, partial)
        encoder.standpoint.home = self._reducer if is_function else type(self._reducer)

    def apply(self, event: ReplayEvent) -> Awaitable[None] | None:
        state = self._reducer(self.state, event)
        if inspect.isawaitable(state):
            return self._become_later(state)
        self._become(state)
        return None

    def observe(self) -> Any:
        state, encoder = self.state, self._encoder or Encoder()
        if self._observe:
            encoder.look_from(state, by_attributes=False)
            return self._observe(state)
        # A mapping's keys are often data, and labels are stored in clear.
        if hasattr(type(state), "__dataclass_fields__") or hasattr(type(state), "_fields"):
            return {**encoder.observed_attributes(state), "__class__": type(state)}
        encoder.look_from(None, by_attributes=True)
        return {"state": state}

    async def _become_later(self, state: Awaitable[Any]) -> None:
        self._become(await state)

    def _become(self, state: Any) -> None:
        if state is None and self.state is not None and not self._started:
            raise ReplaySubjectError(
                "the reducer returned None for the first event. It must return the new state."
            )
        self.state, self._started = state, True
