"""The driver for plain subjects, which have `apply(event)` and may have `observe()`."""

import inspect
from collections.abc import Callable, Iterator

from lzreplay.errors import ReplayProofError, ReplaySubjectError
from lzreplay.fingerprint.event import INITIAL_SEQ
from lzreplay.fingerprint.log import ReplayEvent, ReplayLog
from lzreplay.replay.class_attributes import ClassAttributes
from lzreplay.replay.instance import Instance
from lzreplay.replay.payloads import Decode, FreshPayloads, check_shared_log
from lzreplay.replay.run import Run


class SubjectDriver:
    """`decode` turns a stored event into the one that the subject sees, as part of its replay. With
    `guards_decoded`, a change to a decoded payload is noticed at once, and not only under `prove`.

    `shared_log` is the log, if its events are the caller's own objects rather than read afresh.
    """

    def __init__(
        self,
        factory: Callable[[], object],
        *,
        decode: Decode | None = None,
        guards_decoded: bool = False,
        shared_log: ReplayLog | None = None,
    ) -> None:
        check_factory(factory)
        self._factory, self._decode, self._shared_log = factory, decode, shared_log
        self._guards_decoded = guards_decoded

    def replay(self, runs: Iterator[Run]) -> Iterator[Run]:
        for run in runs:
            try:
                self._replay(run)
            except ReplayProofError as error:
                run.fail(error)
            yield run

    def _replay(self, run: Run) -> None:
        instance = Instance(run)
        fresh = FreshPayloads(run, self._decode)
        applied: list[ReplayEvent] = []
        apply = self._watched(run, instance, fresh, applied)

        on_class: ClassAttributes | None = None

        def begin() -> None:
            nonlocal on_class
            instance.build(self._factory)
            # `prove` looks deeper, and a subject with `observe` has said what its state is.
            if run.plan.purpose != "prove" and not hasattr(instance.subject, "observe"):
                on_class = ClassAttributes(type(instance.subject))
            run.begin(instance.observe)

        last: tuple[int, str | None] = (INITIAL_SEQ, None)
        try:
            if _attempt(run, instance, last, begin) and (reached := _follow(run, instance, apply)):
                _attempt(run, instance, last := reached, lambda: run.end(instance.observe))
        finally:
            _attempt(run, instance, last, instance.dispose)
        if on_class:
            run.note("changed_on_the_class_and_not_observed", on_class.changed())
        for event in applied:
            fresh.check(event)
        if self._shared_log is not None:
            check_shared_log(run, self._shared_log)
        if instance.dropped and run.ended and run.last_change_seq == INITIAL_SEQ:
            raise ReplaySubjectError(
                f"apply returned a {instance.dropped.__name__} and the subject never changed, so nothing "
                "was checked. If that value is the new state, use lzreplay.fold(initial, reducer)."
            )

    def _watched(
        self, run: Run, instance: Instance, fresh: FreshPayloads, applied: list[ReplayEvent]
    ) -> Callable[[ReplayEvent], None]:
        """`apply`, with as much watch on payloads as the plan can afford."""
        decode = self._decode
        if self._shared_log is not None:
            return instance.apply

        def keep_and_apply(event: ReplayEvent) -> None:
            applied.append(decode(event) if decode else event)
            instance.apply(applied[-1])

        if run.plan.purpose == "prove":
            return keep_and_apply
        apply = fresh.guard(instance.apply) if self._guards_decoded or not decode else instance.apply
        return (lambda event: apply(decode(event))) if decode else apply


def check_factory(factory: object) -> None:
    advice = "Give a class, or a function that takes no arguments and makes a new subject."
    if not callable(factory):
        raise ReplaySubjectError(
            f"the subject is a {type(factory).__name__} instance, not a factory. {advice}"
        )
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise ReplaySubjectError(f"the subject cannot be built: {error}. {advice}") from None
    except ValueError:
        pass  # Subclasses of built-in types have no signature to check.


def _follow(run: Run, instance: Instance, apply: Callable[[ReplayEvent], None]) -> tuple[int, str] | None:
    """The seq and name of the last event, or None if the run failed."""
    probe, step, observe = run.plan.probe, run.step, instance.observe
    # `_attempt` written out, since this loop is the replay's inner one.
    for event in run.events:
        if probe:
            probe.enter(run.stream.id, event.seq, event.name)
        try:
            apply(event)
            step(event.seq, event.name, observe)
        except BaseException as error:
            run.fail(error, event.seq, event.name)
            return None
        finally:
            if probe:
                probe.leave(instance.subject)
    return event.seq, event.name


def _attempt(run: Run, instance: Instance, place: tuple[int, str | None], action: Callable[[], None]) -> bool:
    if run.plan.probe:
        run.plan.probe.enter(run.stream.id, *place)
    try:
        action()
    except BaseException as error:
        run.fail(error, *place)
        return False
    finally:
        if run.plan.probe:
            run.plan.probe.leave(instance.subject)
    return True
