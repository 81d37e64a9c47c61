"""One life of a plain subject: built, given events, observed, and disposed of."""

import inspect
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from lzreplay.encoding import attributes
from lzreplay.errors import ReplaySubjectError
from lzreplay.fingerprint.event import ReplayEvent
from lzreplay.replay.run import Cells

if TYPE_CHECKING:
    from lzreplay.replay.awaiting import Awaiter

_replayed: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
# Instances that cannot be weakly referenced are kept alive, so only the last few are remembered.
_replayed_lately: deque[object] = deque(maxlen=4)


class Instance:
    """`subject` is the user's object, which an immutable subject replaces at each event."""

    def __init__(self) -> None:
        self.subject: Any = None
        # The type of a value that `apply` returned and that was not taken as the new subject.
        self.dropped: type | None = None
        self._first_type: type | None = None
        self._awaiter: Awaiter | None = None
        self._exits = ExitStack()

    def build(self, factory: Callable[[], object]) -> None:
        if any(inspect.iscoroutinefunction(getattr(factory, name, None)) for name in ("apply", "observe")):
            # Its constructor may start tasks.
            self._loop()
        made = self._call(factory)
        subject = self._enter(made)
        if not callable(getattr(subject, "apply", None)):
            raise ReplaySubjectError(
                f"the factory made a {type(subject).__name__}, which has no apply(event) method. "
                "For a pure function, use lzreplay.fold."
            )
        _refuse_reuse(subject)
        self.subject, self._first_type = subject, type(subject)

    def apply(self, event: ReplayEvent) -> None:
        subject = self.subject
        result = self._awaiter.call(subject.apply, event) if self._awaiter else subject.apply(event)
        if result is not None:
            self._take_result(self._settle(result))

    def observe(self) -> Cells:
        observe = getattr(self.subject, "observe", None)
        if observe is None:
            return self._attributes()
        cells = self._awaiter.call(observe) if self._awaiter else observe()
        if type(cells) is not dict and not isinstance(cells := self._settle(cells), Mapping):
            raise ReplaySubjectError(
                f"observe() returned a {type(cells).__name__}. It must return a mapping of label to value."
            )
        return cells

    def dispose(self) -> None:
        try:
            self._exits.close()
        finally:
            if self._awaiter:
                self._awaiter.close()

    def _attributes(self) -> Cells:
        cells = attributes(self.subject)
        if type(self.subject) is not self._first_type:
            # A state machine may keep its state in its class alone.
            cells["__class__"] = type(self.subject)
        return cells

    def _take_result(self, result: Any) -> None:
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise ReplaySubjectError("apply returned a generator, so its body never ran. Remove the yield.")
        if callable(getattr(result, "apply", None)) and _may_succeed(result, self.subject):
            self.subject = result
        elif result is not None and not isinstance(result, bool):
            self.dropped = type(result)

    def _enter(self, made: Any) -> Any:
        """A subject that is a context manager is left after its last checkpoint."""
        if hasattr(type(made), "__aenter__"):
            entered = self._loop().call(made.__aenter__)
            self._exits.callback(self._call, made.__aexit__, None, None, None)
        elif hasattr(type(made), "__enter__"):
            entered = self._call(made.__enter__)
            self._exits.callback(self._call, made.__exit__, None, None, None)
        else:
            return made
        return made if hasattr(made, "apply") else entered

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return (
            self._awaiter.call(function, *arguments) if self._awaiter else self._settle(function(*arguments))
        )

    def _settle(self, result: Any) -> Any:
        return self._loop().call(lambda: result) if inspect.isawaitable(result) else result

    def _loop(self) -> "Awaiter":
        from lzreplay.replay.awaiting import Awaiter

        self._awaiter = self._awaiter or Awaiter()
        return self._awaiter


def _may_succeed(result: object, subject: object) -> bool:
    """Whether `result` is the subject's next state, rather than, say, a child that it made."""
    frozen = isinstance(subject, tuple) or getattr(
        getattr(subject, "__dataclass_params__", None), "frozen", False
    )
    family = (base for base in type(subject).__mro__ if "apply" in vars(base))
    return frozen or isinstance(result, tuple(family))


def _refuse_reuse(subject: object) -> None:
    if _replayed.get(id(subject)) is subject or any(subject is used for used in _replayed_lately):
        raise ReplaySubjectError(
            f"the factory returned the same {type(subject).__name__} instance as before, with the state "
            "of an earlier replay in it. Pass the class, or a function that makes a new one each time."
        )
    try:
        _replayed[id(subject)] = subject
    except TypeError:
        _replayed_lately.append(subject)
