"""Check each aggregate as it is saved, which catches state that was changed outside an event."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import FrameType, TracebackType
from typing import Any, Self

from eventsourcing.application import Application, ProcessingEvent, project_aggregate

from lzreplay import (
    ReplayDivergence,
    ReplayDivergenceError,
    ReplayProofError,
    ReplaySubjectError,
    ReplayUsageError,
    Report,
)
from lzreplay.adapter import LabelRules, as_shown, set_for_now
from lzreplay_adapters.aggregates import TEST_FUNCTIONS
from lzreplay_adapters.aggregates.library import RECORD
from lzreplay_adapters.aggregates.live import (
    GivenProjectors,
    SavedAggregate,
    SharedObjects,
    snapshot_differences,
)
from lzreplay_adapters.aggregates.projectors import Projector

_lock = threading.Lock()
_active: list["SaveCheck"] = []
_patches = ExitStack()


class SaveCheck:
    """`checked` counts the saved aggregates that have been compared."""

    def __init__(
        self, app: Any, projectors: Iterable[Projector], rules: LabelRules, *, may_be_idle: bool
    ) -> None:
        self.checked = 0
        self._app, self.projectors, self.rules = app, GivenProjectors(projectors), rules
        self._may_be_idle = may_be_idle
        self._shared_objects = SharedObjects()
        self._raised: list[ReplayProofError] = []
        self._entered_from: FrameType | None = None

    def __enter__(self) -> Self:
        frame = inspect.currentframe()
        self._entered_from = frame and frame.f_back
        with _lock:
            if not _active:
                _patch_applications()
            _active.append(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with _lock:
            _active.remove(self)
            if not _active:
                _patches.close()
        if error is None:
            self._raise_what_was_swallowed()
            if not self.checked and not self._may_be_idle:
                raise ReplaySubjectError(
                    "no aggregate was saved in this block, so nothing was checked. "
                    "Pass an immutable aggregate to save() along with its events."
                )
            if not self._may_be_idle:
                self.projectors.refuse_unused()

    def _raise_what_was_swallowed(self) -> None:
        """Application code may catch anything. Only the block itself, or a test, can expect an error."""
        raised, self._raised = self._raised, []
        for error in raised:
            catcher = error.__traceback__ and error.__traceback__.tb_frame
            if catcher and catcher is not self._entered_from and not _is_a_test(catcher):
                error.add_note(f"It was first caught in {catcher.f_code.co_qualname}.")
                raise error

    def covers(self, app: Application[Any]) -> bool:
        return isinstance(app, self._app) if isinstance(self._app, type) else app is self._app

    def compare(self, app: Application[Any], aggregates: Iterable[object]) -> list[ReplayDivergence]:
        saved = [SavedAggregate(app, live, self.rules, self._shared_objects) for live in aggregates]
        return [finding for one in saved for finding in one.differences(self.projectors)]

    def raise_for(self, app: Application[Any], find: Callable[[], list[ReplayDivergence]]) -> None:
        __tracebackhide__ = True
        try:
            if findings := find():
                report = Report(
                    "verify", findings=findings, encrypted=bool(getattr(app.mapper, "cipher", None))
                )
                shown = as_shown(report, redact=False, show_values=sys.stderr.isatty())
                raise ReplayDivergenceError(shown.findings)
        except ReplayProofError as error:
            self._raised.append(error)
            raise


def check_saves(
    app: Application[Any] | type[Application[Any]],
    *,
    projector: Projector | Iterable[Projector] = (),
    ignore: str | Iterable[str] = (),
) -> SaveCheck:
    """In this block, `save` raises `ReplayDivergenceError` unless the stored events rebuild the aggregate.

    So does taking a snapshot that does not load back equal. The events have been stored by then.
    `app` is an application, or a class for all of its instances.
    `projector` rebuilds immutable aggregates, and `ignore` holds globs for attributes to leave out.
    """
    if not issubclass(app if isinstance(app, type) else type(app), Application):
        raise ReplayUsageError(f"check_saves takes an eventsourcing Application, not {type(app).__name__}")
    rules = LabelRules((ignore,) if isinstance(ignore, str) else tuple(ignore))
    return SaveCheck(app, [projector] if callable(projector) else projector, rules, may_be_idle=False)


def _is_a_test(frame: FrameType) -> bool:
    """Whether it is the function of a test that pytest has run, or a method of a `unittest` case."""
    case = getattr(sys.modules.get("unittest"), "TestCase", ())
    return frame.f_code in TEST_FUNCTIONS or isinstance(frame.f_locals.get("self"), case)


def _patch_applications() -> None:
    record, take_snapshot = getattr(Application, RECORD), Application.take_snapshot

    def record_and_check(app: Application[Any], processing_event: ProcessingEvent[Any]) -> Any:
        __tracebackhide__ = True
        recordings, aggregates = record(app, processing_event), processing_event.aggregates.values()
        checks = [check for check in list(_active) if check.covers(app)]
        for check in checks:
            check.checked += len(aggregates)
        # The innermost block decides, so that one test can have settings of its own.
        if checks:
            checks[-1].raise_for(app, lambda: checks[-1].compare(app, aggregates))
        return recordings

    def take_snapshot_and_check(
        app: Application[Any],
        aggregate_id: Any,
        version: int | None = None,
        projector_func: Projector = project_aggregate,
    ) -> None:
        __tracebackhide__ = True
        take_snapshot(app, aggregate_id, version, projector_func)
        if checks := [check for check in list(_active) if check.covers(app)]:
            rules = checks[-1].rules
            checks[-1].raise_for(
                app, lambda: snapshot_differences(app, aggregate_id, version, projector_func, rules)
            )

    set_for_now(_patches, Application, RECORD, record_and_check)
    set_for_now(_patches, Application, "take_snapshot", take_snapshot_and_check)
