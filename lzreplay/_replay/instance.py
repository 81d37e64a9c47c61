"""One life of a plain subject: built, given events, observed, and disposed of."""

import inspect
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from lzreplay._base.user_code import is_user_class
from lzreplay._fingerprint.event import INITIAL_SEQ, ReplayEvent
from lzreplay._replay.fold import Fold
from lzreplay._replay.run import Cells, Run
from lzreplay._replay.successors import Succession, succeeded_in_version_1
from lzreplay._replay.threads import RUNNING, StartedThreads
from lzreplay.errors import ReplayEncodingError, ReplaySubjectError

if TYPE_CHECKING:
    from lzreplay._replay.awaiting import Awaiter, OneTaskAwaiter

RETURNED = "<returned>"
# How often in one event a thread may hand work to the loop, and wait for the answer.
HANDOVERS = 1000

_replayed: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
# Instances that cannot be weakly referenced are kept alive, so only the last few are remembered.
_replayed_lately: deque[object] = deque(maxlen=4)


class Instance:
    """`subject` is the user's object, which an immutable subject replaces at each event.

    A driver's `apply` and `observe`, if given, take the place of the subject's own.
    """

    def __init__(
        self,
        run: Run,
        apply: Callable[[Any, ReplayEvent], object] | None,
        observe: Callable[[Any], Cells] | None,
    ) -> None:
        self._apply, self._observe = apply, observe
        self.subject: Any = None
        # The type of a value that `apply` returned and that was not taken as the new subject.
        self.dropped: type | None = None
        self._run, self._in_version_1 = run, run.plan.version == 1
        self._standpoint = run.encoder.standpoint
        # The subject that `observe` last looked from, and the view that this gave.
        self._viewed: object = None
        self._view: object = None
        self._first_type: type | None = None
        # What the latest event showed that the subject does not hold.
        self._passing_cells: dict[str, object] = {}
        self._awaiter: Awaiter | None = None
        self._threads = StartedThreads()
        # The `__exit__` or `__aexit__` of a subject that has been entered and not yet left.
        self._exit: Callable[..., Any] | None = None

    def build(self, factory: Callable[[], object]) -> None:
        own = (getattr(factory, name, None) for name in ("apply", "observe"))
        if any(map(inspect.iscoroutinefunction, (*own, self._apply, self._observe))):
            # Its constructor may start tasks.
            self._start_loop()
        made = self._call(factory)
        subject = self._enter(made)
        if not self._apply and not callable(getattr(subject, "apply", None)):
            raise ReplaySubjectError(
                f"the factory made a {type(subject).__name__}, which has no apply(event) method. "
                "For a pure function, use lzreplay.fold."
            )
        _refuse_reuse(subject)
        if isinstance(subject, Fold):
            subject.serve(self._run.encoder)
        self.subject, self._first_type = subject, type(subject)
        if self._awaiter:
            self._settle()
        if self._threads.when_quiet != RUNNING:
            self._settle_threads()
        self._succession = Succession(subject, self._run.encoder.attributes)

    def apply(self, event: ReplayEvent) -> None:
        if self._passing_cells:
            self._passing_cells = {}
        if self._awaiter:
            apply = partial(self._apply, self.subject) if self._apply else self.subject.apply
            self._loop.next_event((event.seq, event.name))
            result = self._on_loop(apply, event)
        else:
            result = self._apply(self.subject, event) if self._apply else self.subject.apply(event)
        if result is not None:
            self._take_result(self.resolve(result, (event.seq, event.name)))
        if self._awaiter:
            self._settle()
        if self._threads.when_quiet != RUNNING:
            self._settle_threads()

    def observe(self) -> Cells:
        subject = self.subject
        observe = partial(self._observe, subject) if self._observe else getattr(subject, "observe", None)
        if observe is None:
            cells = self._attributes()
        else:
            # A fold knows its state, and a driver's `observe` may go on to read attributes.
            is_in_view = subject is self._viewed and self._standpoint.view is self._view
            if not is_in_view and type(subject) is not Fold:
                self._run.encoder.look_from(subject, by_attributes=False)
                self._viewed, self._view = subject, self._standpoint.view
            cells = self._on_loop(observe) if self._awaiter else observe()
            if type(cells) is not dict and not isinstance(cells := self.resolve(cells), Mapping):
                raise ReplaySubjectError(
                    f"observe() returned a {type(cells).__name__}. "
                    "It must return a mapping of label to value."
                )
        return {**cells, **self._passing_cells} if self._passing_cells else cells

    def dispose(self) -> None:
        if self._run.ended and (threads := self._threads.unfinished()):
            if self._in_version_1:
                self._run.note("version_1_lacks", ["the work of threads that apply starts"])
            else:
                self._run.note("threads_that_may_have_work_left", threads)
        try:
            self._leave()
        finally:
            if self._awaiter:
                self._report_loose_ends()
                self._awaiter.close()

    def _attributes(self) -> Cells:
        cells = self._run.encoder.observed_attributes(self.subject)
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
        if self._apply and not can_apply and type(result) is type(self.subject):
            raise ReplaySubjectError(
                f"the driver's apply returned another {type(result).__name__}. If that is the new state, "
                "give run.follow a lzreplay.fold(initial, reducer). If it is not, return None."
            )
        if self._apply and not can_apply and is_user_class(type(result)):
            self._run.note("returned_by_apply_and_not_replayed", [type(result).__name__])
        if can_apply and self._is_successor(result):
            self.subject = result
            return
        self.dropped = type(result)
        if not can_apply and self._take_wrapped(result):
            return
        if self._succession.has_begun and not self._in_version_1:
            # Where the state is what `apply` returns, this is a last state.
            self._passing_cells[RETURNED] = result
        elif can_apply and self._in_version_1:
            self._run.note("version_1_lacks", [f"the {type(result).__name__} that apply returned"])
        elif can_apply and type(result) in self._succession.let_go:
            self._run.note("returned_by_apply_and_not_replayed", [type(result).__name__])

    def _take_wrapped(self, result: object) -> bool:
        """Follow a state inside a result such as `(state, effects)`, and say whether there was one."""
        state, unfollowed = self._succession.within(result, self.subject)
        if state is None and not unfollowed:
            return False
        if self._in_version_1:
            if state is not self.subject:
                self._run.note("version_1_lacks", [f"the state in the {type(result).__name__} from apply"])
            return True
        self._run.note("returned_by_apply_and_not_replayed", (cls.__name__ for cls in unfollowed))
        if state is not None and state is not self.subject:
            self.subject, self.dropped = state, None
        return state is not None

    def _is_successor(self, result: object) -> bool:
        if self._in_version_1:
            return succeeded_in_version_1(result, self.subject)
        return self._succession.follows(result, self.subject)

    def _settle(self) -> None:
        """Finish what the subject has started, whether or not a checkpoint follows."""
        from lzreplay._replay.settling import BRIEF_TIMER_S, LONGEST_TIMER_S

        loop = self._loop
        if self._in_version_1 or loop.is_idle():
            return
        self._on_loop(loop.settle, BRIEF_TIMER_S)
        if loop.has_timer_due():
            before = self._encoded_cells()
            self._on_loop(loop.settle, LONGEST_TIMER_S)
            after = self._encoded_cells()
            for label, encoded in before.items():
                if encoded != after.get(label):
                    self._passing_cells[f"{label} (before its timers)"] = encoded

    def _settle_threads(self) -> None:
        if self._in_version_1:
            return
        for _ in range(HANDOVERS):
            self._threads.settle(self._loop.pool_threads if self._awaiter else ())
            if not self._awaiter or not self._loop.has_callback_due():
                return
            self._settle()
            if self._loop.is_endless():
                return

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
            if loop.still_waiting(None):
                run.note("version_1_lacks", ["the work of tasks that apply starts"])
            return
        run.note(
            "tasks_and_timers_still_waiting_at_the_end",
            loop.still_waiting(cast("OneTaskAwaiter", self._awaiter).task),
        )
        # Only now is it known that no later event awaits the task, and handles its exception.
        if (failures := list(loop.unhandled_failures())) and run.ended:
            place, error = failures[0]
            run.fail(error, *place)

    def _enter(self, made: Any) -> Any:
        """A subject that is a context manager is left after its last checkpoint."""
        if hasattr(type(made), "__aenter__"):
            self._start_loop()
            entered, self._exit = self._on_loop(made.__aenter__), made.__aexit__
        elif hasattr(type(made), "__enter__"):
            entered, self._exit = self._call(made.__enter__), made.__exit__
        else:
            return made
        return made if hasattr(made, "apply") else entered

    def _leave(self, error: BaseException | None = None) -> None:
        leave, self._exit = self._exit, None
        if leave:
            self._call(leave, error and type(error), error, error and error.__traceback__)

    def _on_loop(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return cast("Awaiter", self._awaiter).call(function, *arguments)
        except BaseException as error:
            from asyncio import CancelledError

            if isinstance(error, CancelledError):
                # A task group cancels its task when a child raises, and tells why only as it is left.
                try:
                    self._leave(error)
                except BaseExceptionGroup as group:
                    raise _first_in(group) from None
            raise

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self._on_loop(function, *arguments) if self._awaiter else self.resolve(function(*arguments))

    def resolve(self, result: Any, place: tuple[int, str | None] = (INITIAL_SEQ, None)) -> Any:
        if not inspect.isawaitable(result):
            return result
        self._start_loop(place)
        return self._on_loop(lambda: result)

    def _start_loop(self, place: tuple[int, str | None] = (INITIAL_SEQ, None)) -> None:
        if self._awaiter is None:
            from lzreplay._replay.awaiting import Awaiter, OneTaskAwaiter
            from lzreplay._replay.settling import SettlingLoop

            # Version 1 settles nothing, so its states depend on how many turns the loop takes for a call.
            kind = Awaiter if self._in_version_1 else OneTaskAwaiter
            self._awaiter = kind(lambda: SettlingLoop(skips_time=not self._in_version_1))
            self._loop = cast("SettlingLoop", self._awaiter.loop())
            self._loop.next_event(place)


def _first_in(error: BaseException) -> BaseException:
    return _first_in(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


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
