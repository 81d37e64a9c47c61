"""The engine's own loop, behind `Run.follow`: build a subject, and apply and observe each event."""

import inspect
from collections.abc import Callable
from typing import Any

from lzreplay._fingerprint.event import INITIAL_SEQ, ReplayEvent
from lzreplay._replay.class_attributes import ClassAttributes
from lzreplay._replay.instance import Instance
from lzreplay._replay.payloads import PayloadWatch
from lzreplay._replay.plan import Place
from lzreplay._replay.run import Cells, Run
from lzreplay.errors import ReplaySubjectError, ReplayUsageError


def follow(
    run: Run,
    build: Callable[[], object],
    apply: Callable[[Any, ReplayEvent], object] | None,
    observe: Callable[[Any], Cells] | None,
) -> None:
    instance, watch = Instance(run, apply, observe), PayloadWatch(run)
    run.awaited = instance.resolve
    on_class: ClassAttributes | None = None

    def begin() -> None:
        nonlocal on_class
        instance.build(build)
        # `prove` looks deeper, and a subject with `observe` has said what its state is.
        if run.plan.purpose != "prove" and not observe and not hasattr(instance.subject, "observe"):
            on_class = ClassAttributes(type(instance.subject))
        run.begin(instance.observe)

    last: Place = (INITIAL_SEQ, None)
    try:
        if _attempt(run, instance, last, begin) and (
            reached := _apply_all(run, instance, watch.around(instance.apply))
        ):
            _attempt(run, instance, last := reached, lambda: run.finish(instance.observe))
    finally:
        _attempt(run, instance, last, instance.dispose)
    if on_class:
        run.note("changed_on_the_class_and_not_observed", on_class.changed())
    watch.finish()
    if instance.dropped and run.ended and run.last_change_seq == INITIAL_SEQ:
        raise ReplaySubjectError(
            f"apply returned a {instance.dropped.__name__} and the subject never changed, so nothing "
            "was checked. If that value is the new state, use lzreplay.fold(initial, reducer)."
        )


def check_factory(factory: object) -> None:
    advice = "Give a class, or a function that takes no arguments and makes a new subject."
    if inspect.ismodule(factory):
        raise ReplayUsageError(
            f"no adapter finds a subject in the module {factory.__name__}. "
            "Name one in the form module:name, such as shop.app:Shop"
        )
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


def _apply_all(run: Run, instance: Instance, apply: Callable[[ReplayEvent], None]) -> Place | None:
    """The seq and name of the last event, or None if the run failed."""
    probe, step, observe = run.plan.probe, run.step, instance.observe
    limit, stream = run.limit, run.stream.id
    # `_attempt` written out, since this loop is the replay's inner one.
    for event in run.reading.events:
        seq, name = event.seq, event.name
        limit.enter(stream, seq, name)
        if probe:
            probe.enter(stream, seq, name)
        try:
            apply(event)
            step(seq, name, observe)
        except BaseException as error:
            run.fail(error, seq, name)
            return None
        finally:
            if probe:
                probe.leave(instance.subject)
            limit.leave()
    return seq, name


def _attempt(run: Run, instance: Instance, place: Place, action: Callable[[], None]) -> bool:
    try:
        with run.handling(*place, lambda: instance.subject):
            action()
    except BaseException as error:
        run.fail(error, *place)
        return False
    return True
