"""Check each aggregate as it is saved, which catches state that was changed outside an event.

The live object is compared with what its stored events rebuild, and so is each new snapshot.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from types import FrameType, TracebackType
from typing import Any, Self

from eventsourcing.application import Application, ProcessingEvent, project_aggregate

from lzreplay import (
    ReplayDivergence,
    ReplayEncodingError,
    ReplayProofError,
    ReplaySubjectError,
    ReplayUsageError,
    canonical_bytes,
)
from lzreplay.adapter import Cells, Encoder, LabelRules, class_name, divergence_error, set_for_now
from lzreplay_adapters.aggregates import TEST_FUNCTIONS
from lzreplay_adapters.aggregates.codec import event_name
from lzreplay_adapters.aggregates.kinds import refuse_dcb
from lzreplay_adapters.aggregates.library import RECORD, TIMESTAMPS
from lzreplay_adapters.aggregates.projectors import Projector, Projectors, mutate, projector_name
from lzreplay_adapters.aggregates.snapshots import RoundTrip, failure
from lzreplay_adapters.aggregates.state import AggregateState, class_attributes

_CONTAINERS = (list, dict, set, bytearray)
_REMEDY = "give each aggregate a copy of its own. If this is a cache, annotate it as a ClassVar, or ignore it"

Findings = list[ReplayDivergence]

_lock, _patches = threading.Lock(), ExitStack()
_active: list[SaveCheck] = []


def check_saves(
    app: Application[Any] | type[Application[Any]],
    *,
    projector: Projector | Iterable[Projector] = (),
    ignore: str | Iterable[str] = (),
) -> SaveCheck:
    """In this block, `save` raises `ReplayDivergenceError` unless the stored events rebuild the aggregate.

    So does taking a snapshot that does not load back equal. The events have been stored by then.
    `app` is an application, or a class for all of its instances.
    `projector` rebuilds immutable aggregates, and `ignore` holds selectors for what to leave out.
    """
    refuse_dcb(app)
    if not issubclass(app if isinstance(app, type) else type(app), Application):
        raise ReplayUsageError(f"check_saves takes an eventsourcing Application, not {type(app).__name__}")
    projectors = [projector] if callable(projector) else projector
    return SaveCheck(app, projectors, [ignore] if isinstance(ignore, str) else ignore, may_be_idle=False)


class SaveCheck:
    """`checked` counts the saved aggregates that have been compared."""

    def __init__(
        self, app: Any, projectors: Iterable[Projector], ignore: Iterable[str], *, may_be_idle: bool
    ) -> None:
        self.checked, self._app, self._may_be_idle = 0, app, may_be_idle
        self.comparer = LiveComparer(tuple(projectors), LabelRules(tuple(ignore)))
        self._raised: list[ReplayProofError] = []

    def __enter__(self) -> Self:
        self._entered_from = sys._getframe(1)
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
        if error is not None:
            return
        self._raise_what_was_swallowed()
        if self._may_be_idle:
            return
        if not self.checked:
            raise ReplaySubjectError(
                "no aggregate was saved in this block, so nothing was checked. "
                "Pass an immutable aggregate to save() along with its events."
            )
        self.comparer.refuse_unused_projectors()

    def _raise_what_was_swallowed(self) -> None:
        """Raise again an error that application code caught. Only the block, or a test, may expect one."""
        raised, self._raised = self._raised, []
        for error in raised:
            catcher = error.__traceback__ and error.__traceback__.tb_frame
            if catcher and catcher is not self._entered_from and not _is_a_test(catcher):
                error.add_note(f"It was first caught in {catcher.f_code.co_qualname}.")
                raise error

    def covers(self, app: Application[Any]) -> bool:
        return isinstance(app, self._app) if isinstance(self._app, type) else app is self._app

    def raise_for(self, app: Application[Any], find: Callable[[LiveComparer], Findings]) -> None:
        __tracebackhide__ = True
        try:
            if findings := find(self.comparer):
                raise divergence_error(findings, encrypted=bool(getattr(app.mapper, "cipher", None)))
        except ReplayProofError as error:
            self._raised.append(error)
            raise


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
            checks[-1].raise_for(app, lambda comparer: comparer.of_save(app, aggregates))
        return recordings

    def take_snapshot_and_check(
        app: Any, aggregate_id: Any, version: int | None = None, projector_func: Projector = project_aggregate
    ) -> None:
        __tracebackhide__ = True
        take_snapshot(app, aggregate_id, version, projector_func)
        if checks := [check for check in list(_active) if check.covers(app)]:
            checks[-1].raise_for(app, lambda one: one.of_snapshot(app, aggregate_id, version, projector_func))

    set_for_now(_patches, Application, RECORD, record_and_check)
    set_for_now(_patches, Application, "take_snapshot", take_snapshot_and_check)


class LiveComparer:
    """Finds the differences. `used` holds the index of each given projector that rebuilt something."""

    def __init__(self, projectors: tuple[Projector, ...], rules: LabelRules) -> None:
        self._projectors, self._rules = projectors, rules
        self.used: set[int] = set()
        self._is_rebuilt_by_given: dict[type, bool] = {}
        # Each shared container as it was last seen, by id. It is kept, so that its id is not used again.
        self._shared: dict[int, tuple[object, bytes]] = {}

    def of_save(self, app: Application[Any], aggregates: Iterable[Any]) -> Findings:
        """`expected` is the live value, and `actual` the rebuilt one."""
        saved = []
        # All are read before any is rebuilt, since a rebuild may change objects that they share.
        for live in aggregates:
            cls, seq = type(live), live.version
            place = ReplayDivergence(stream=str(live.id), type=class_name(cls), seq=seq, kind="live")
            changed = self._changes(class_attributes(cls, _CONTAINERS), place)
            saved.append((self._read(live, seq), place, changed))
        findings: Findings = []
        for state, place, changed_since_last_save in saved:
            first_by_label: dict[str | None, ReplayDivergence] = {}
            for finding in self._of_aggregate(app, state, place, changed_since_last_save):
                first_by_label.setdefault(finding.label, finding)
            findings += map(_titled, first_by_label.values())
        return findings

    def of_snapshot(self, app: Any, id: Any, version: int | None, project: Projector) -> Findings:
        """For the one that has just been taken. `expected` is the rebuilt value, and `actual` the loaded."""
        if not (stored := app.snapshots.recorder.select_events(id, lte=version, desc=True, limit=1)):
            return []
        seq, trip = stored[0].originator_version, RoundTrip(app, project, self._read)
        aggregate = project(None, app.events.get(id, lte=seq))
        place = ReplayDivergence(stream=str(id), type=class_name(type(aggregate)), seq=seq, kind="snapshot")
        faults, parted = trip.faults(self._read(aggregate, seq), place, stored[0])
        if faults or not parted:
            return faults
        rows = app.recorder.select_events(id, lte=seq)
        return trip.harm_of_parting(parted, place, rows, app.mapper.to_domain_event)

    def refuse_unused_projectors(self) -> None:
        """Raise if a given projector rebuilt nothing in the whole block. No single save can show that."""
        unused = [projector_name(one) for index, one in enumerate(self._projectors) if index not in self.used]
        if unused and not all(self._is_rebuilt_by_given.values()):
            raise ReplaySubjectError(
                f"no saved aggregate was rebuilt by {', '.join(unused)}, which returned None or raised. "
                "Mend it, or leave it out if this block saves none of its aggregates."
            )

    def _of_aggregate(
        self, app: Any, state: AggregateState, place: ReplayDivergence, changed: Findings
    ) -> Findings:
        live: Any = state.aggregate
        if not (stored := app.recorder.select_events(live.id, lte=live.version)):
            return [replace(place, detail="none of its events were saved")]

        def decoded() -> Iterator[Any]:
            nonlocal place
            for row in stored:
                place = replace(place, seq=row.originator_version, event=event_name(row.topic))
                yield app.mapper.to_domain_event(row)

        try:
            projectors = Projectors(app, self._projectors)
            if not (
                started := projectors.start(next(decoded()), lambda: map(app.mapper.to_domain_event, stored))
            ):
                raise ReplayUsageError(
                    f"nothing rebuilds a {place.type} from {place.event}. Give its projector function as "
                    "check_saves(app, projector=...), or with --lzreplay-projector."
                )
            self._note_use(project := started[0], type(live))
            aggregate = project(None, decoded())
        except Exception as error:
            return failure(replace(place, kind="raised"), None, error)
        if aggregate is None:
            # An event whose `mutate` discards the aggregate leaves the caller's object behind.
            return [] if project is mutate else [replace(place, detail="its events rebuild nothing")]
        rebuilt = self._read(aggregate, live.version)
        differences = state.differences(
            rebuilt, replace(place, detail="expected is live, and actual is rebuilt")
        )
        shared = {label: value for label, value in rebuilt.cells.items() if value is state.cells.get(label)}
        return (
            differences + changed + self._changes(class_attributes(type(live), _CONTAINERS) | shared, place)
        )

    def _note_use(self, projector: Projector, cls: type) -> None:
        is_given = projector in self._projectors
        self.used.update(index for index, one in enumerate(self._projectors) if one == projector)
        if self._is_rebuilt_by_given.setdefault(cls, is_given) != is_given:
            raise ReplaySubjectError(
                f"a given projector rebuilt one saved {class_name(cls)}, "
                "but returned None or raised for another"
            )

    def _read(self, aggregate: object, version: int) -> AggregateState:
        def keep(cells: Cells) -> Cells:
            times = {label: time for label in TIMESTAMPS if isinstance(time := cells.get(label), datetime)}
            offsets = {label: datetime.fromisoformat(time.isoformat()) for label, time in times.items()}
            return self._kept({**cells, **offsets}, class_name(type(aggregate)))

        return AggregateState(aggregate, version, Encoder(), keep)

    def _kept(self, cells: Cells, type_name: str | None) -> Cells:
        return self._rules.without_ignored(cells, type_name, Encoder()).cells

    def _changes(self, objects: Mapping[str, object], place: ReplayDivergence) -> Findings:
        """Notice a change to a container that a live aggregate shares with its rebuild.

        Comparing the two cannot show one: it is a class attribute, a default argument or a global, so
        both sides have whatever any aggregate in this process has put there.
        """
        containers = {label: value for label, value in objects.items() if isinstance(value, _CONTAINERS)}
        findings = []
        for label, kept in self._kept(containers, place.type).items():
            with suppress(ReplayEncodingError):
                shared, now = containers[label], canonical_bytes(kept)
                _, before = self._shared.get(id(shared), (shared, now))
                self._shared[id(shared)] = shared, now
                if now != before:
                    title = f"{label} is shared between aggregates, and has changed"
                    findings.append(
                        replace(place, label=label, title=title, detail=_REMEDY).with_values(before, now)
                    )
        return findings


def _titled(finding: ReplayDivergence) -> ReplayDivergence:
    if finding.title or finding.kind != "live":
        return finding
    what, event = finding.label or "the state", finding.event or "an event"
    return replace(finding, title=f"{what} differs between the live object and its replay after {event}")
