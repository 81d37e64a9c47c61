"""One life of a plain subject: built, given events, observed, and disposed of."""

import inspect
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, cast

from lzreplay.errors import ReplayEncodingError, ReplaySubjectError
from lzreplay.fingerprint.event import INITIAL_SEQ, ReplayEvent
from lzreplay.replay.fold import Fold
from lzreplay.replay.run import Cells, Run
from lzreplay.replay.successors import Succession, succeeded_in_version_1

if TYPE_CHECKING:
    from lzreplay.replay.awaiting import Awaiter

RETURNED = "<returned>"

_replayed: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
# Instances that cannot be weakly referenced are kept alive, so only the last few are remembered.
_replayed_lately: deque[object] = deque(maxlen=4)


class Instance:
    """`subject` is the user's object, which an immutable subject replaces at each event."""

    def __init__(self, run: Run) -> None:
        self.subject: Any = None
        # The type of a value that `apply` returned and that was not taken as the new subject.
        self.dropped: type | None = None
        self._run, self._in_version_1 = run, run.plan.version == 1
        self._first_type: type | None = None
        # What the latest event showed that the subject does not hold.
        self._passing_cells: dict[str, object] = {}
        self._awaiter: Awaiter | None = None
        self._exits = ExitStack()

    def build(self, factory: Callable[[], object]) -> None:
        if any(inspect.iscoroutinefunction(getattr(factory, name, None)) for name in ("apply", "observe")):
            # Its constructor may start tasks.
            self._start_loop()
        made = self._call(factory)
        subject = self._enter(made)
        if not callable(getattr(subject, "apply", None)):
            raise ReplaySubjectError(
                f"the factory made a {type(subject).__name__}, which has no apply(event) method. "
                "For a pure function, use lzreplay.fold."
            )
        _refuse_reuse(subject)
        if isinstance(subject, Fold):
            subject.attributes = self._run.encoder.attributes
        self.subject, self._first_type = subject, type(subject)
        if self._awaiter:
            self._settle(self._awaiter)
        self._succession = Succession(subject, self._run.encoder.attributes)

    def apply(self, event: ReplayEvent) -> None:
        if self._passing_cells:
            self._passing_cells = {}
        if self._awaiter:
            self._loop.next_event((event.seq, event.name))
            result = self._awaiter.call(self.subject.apply, event)
        else:
            result = self.subject.apply(event)
        if result is not None:
            self._take_result(self._resolve(result, (event.seq, event.name)))
        if self._awaiter:
            self._settle(self._awaiter)

    def observe(self) -> Cells:
        observe = getattr(self.subject, "observe", None)
        if observe is None:
            cells = self._attributes()
        else:
            cells = self._awaiter.call(observe) if self._awaiter else observe()
            if type(cells) is not dict and not isinstance(cells := self._resolve(cells), Mapping):
                raise ReplaySubjectError(
                    f"observe() returned a {type(cells).__name__}. "
                    "It must return a mapping of label to value."
                )
        return {**cells, **self._passing_cells} if self._passing_cells else cells

    def dispose(self) -> None:
        try:
            self._exits.close()
        finally:
            if self._awaiter:
                self._report_loose_ends()
                self._awaiter.close()

    def _attributes(self) -> Cells:
        cells = self._run.encoder.attributes(self.subject)
        if type(self.subject) is not self._first_type:
            # A state machine may keep its state in its class alone.
            cells["__class__"] = type(self.subject)
        return cells

    def _take_result(self, result: Any) -> None:
        if result is self.subject:
            self._succession.returned_itself = True
            return
        if result is None or isinstance(result, bool):
            return
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise ReplaySubjectError("apply returned a generator, so its body never ran. Remove the yield.")
        can_apply = callable(getattr(result, "apply", None))
        if can_apply and self._is_successor(result):
            self.subject = result
            return
        self.dropped = type(result)
        if self._succession.has_begun:
            # Where the state is what `apply` returns, this is a last state, or a state wrapped in a result.
            self._passing_cells[RETURNED] = result
        elif can_apply and self._in_version_1:
            self._run.note("version_1_lacks", [f"the {type(result).__name__} that apply returned"])
        elif can_apply and type(result) in self._succession.let_go:
            self._run.note("returned_by_apply_and_not_replayed", [type(result).__name__])

    def _is_successor(self, result: object) -> bool:
        if self._in_version_1:
            return succeeded_in_version_1(result, self.subject)
        return self._succession.follows(result, self.subject)

    def _settle(self, awaiter: "Awaiter") -> None:
        """Finish what the subject has started, whether or not a checkpoint follows."""
        from lzreplay.replay.settling import BRIEF_TIMER_S, LONGEST_TIMER_S

        loop = self._loop
        if self._in_version_1 or loop.is_idle():
            return
        awaiter.call(loop.settle, BRIEF_TIMER_S)
        if loop.has_timer_due():
            before = self._encoded_cells()
            awaiter.call(loop.settle, LONGEST_TIMER_S)
            after = self._encoded_cells()
            for label, encoded in before.items():
                if encoded != after.get(label):
                    self._passing_cells[f"{label} (before its timers)"] = encoded

    def _encoded_cells(self) -> dict[str, bytes]:
        encoded = {}
        for label, value in self._run.without_ignored(self.observe()).items():
            # If it stays, the checkpoint refuses it by its label.
            with suppress(ReplayEncodingError):
                encoded[label] = self._run.encoder.encode(value)
        return encoded

    def _report_loose_ends(self) -> None:
        run, loop = self._run, self._loop
        if self._in_version_1:
            if loop.still_waiting():
                run.note("version_1_lacks", ["the work of tasks that apply starts"])
            return
        run.note("tasks_and_timers_still_waiting_at_the_end", loop.still_waiting())
        # Only now is it known that no later event awaits the task, and handles its exception.
        if (failures := list(loop.unhandled_failures())) and run.ended:
            place, error = failures[0]
            run.fail(error, *place)

    def _enter(self, made: Any) -> Any:
        """A subject that is a context manager is left after its last checkpoint."""
        if hasattr(type(made), "__aenter__"):
            entered = self._start_loop().call(made.__aenter__)
            self._exits.callback(self._call, made.__aexit__, None, None, None)
        elif hasattr(type(made), "__enter__"):
            entered = self._call(made.__enter__)
            self._exits.callback(self._call, made.__exit__, None, None, None)
        else:
            return made
        return made if hasattr(made, "apply") else entered

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return (
            self._awaiter.call(function, *arguments) if self._awaiter else self._resolve(function(*arguments))
        )

    def _resolve(self, result: Any, place: tuple[int, str | None] = (INITIAL_SEQ, None)) -> Any:
        return self._start_loop(place).call(lambda: result) if inspect.isawaitable(result) else result

    def _start_loop(self, place: tuple[int, str | None] = (INITIAL_SEQ, None)) -> "Awaiter":
        if self._awaiter is None:
            from lzreplay.replay.awaiting import Awaiter
            from lzreplay.replay.settling import SettlingLoop

            self._awaiter = Awaiter(lambda: SettlingLoop(skips_time=not self._in_version_1))
            self._loop = cast("SettlingLoop", self._awaiter.loop())
            self._loop.next_event(place)
        return self._awaiter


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
