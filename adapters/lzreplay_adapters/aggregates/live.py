"""Compare an aggregate that has just been saved, or its new snapshot, with what its stored events rebuild."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from eventsourcing.application import Application
from eventsourcing.persistence import StoredEvent

from lzreplay import (
    ReplayDivergence,
    ReplayEncodingError,
    ReplayProofError,
    ReplaySubjectError,
    ReplayUsageError,
    canonical_bytes,
)
from lzreplay.adapter import Cells, Encoder, LabelRules, class_name, describe_exception, raised_at
from lzreplay_adapters.aggregates.codec import event_name
from lzreplay_adapters.aggregates.library import TIMESTAMPS
from lzreplay_adapters.aggregates.projectors import Projector, Projectors, mutate, projector_name
from lzreplay_adapters.aggregates.round_trips import RoundTrip
from lzreplay_adapters.aggregates.state import AggregateState, class_attributes

_CONTAINERS = (list, dict, set, bytearray)
_REMEDY = "give each aggregate a copy of its own. If this is a cache, annotate it as a ClassVar, or ignore it"


def _read(rules: LabelRules, aggregate: object, version: int) -> AggregateState:
    def keep(cells: Cells) -> Cells:
        times = {label: time for label in TIMESTAMPS if isinstance(time := cells.get(label), datetime)}
        cells = {
            **cells,
            **{label: datetime.fromisoformat(time.isoformat()) for label, time in times.items()},
        }
        return {label: value for label, value in cells.items() if not rules.ignores(label)}

    return AggregateState(aggregate, version, Encoder(), keep)


class GivenProjectors:
    """Notices a given projector that gives way to `mutate`, or to a projector for snapshots.

    One save cannot show that, since a projector for another kind of aggregate may return None or raise.
    """

    def __init__(self, projectors: Iterable[Projector]) -> None:
        self.all = tuple(projectors)
        self.used: set[int] = set()
        self._rebuilt_by_given: dict[type, bool] = {}

    def note_use(self, projector: Projector, cls: type) -> None:
        is_given = projector in self.all
        self.used.update(index for index, one in enumerate(self.all) if one == projector)
        if self._rebuilt_by_given.setdefault(cls, is_given) != is_given:
            raise ReplaySubjectError(
                f"a given projector rebuilt one saved {class_name(cls)}, "
                "but returned None or raised for another"
            )

    def refuse_unused(self) -> None:
        unused = [projector_name(one) for index, one in enumerate(self.all) if index not in self.used]
        if unused and not all(self._rebuilt_by_given.values()):
            raise ReplaySubjectError(
                f"no saved aggregate was rebuilt by {', '.join(unused)}, which returned None or raised. "
                "Mend it, or leave it out if this block saves none of its aggregates."
            )


class SharedObjects:
    """Notices a change to a container that a live aggregate shares with its rebuild.

    Comparing the two cannot show one: it is a class attribute, a default argument or a global, so
    both sides have whatever any aggregate in this process has put there.
    """

    def __init__(self) -> None:
        # By id. The container is kept, so that its id is not used again.
        self._seen: dict[int, tuple[object, bytes]] = {}

    def changes(self, objects: Mapping[str, object], place: ReplayDivergence) -> list[ReplayDivergence]:
        findings = []
        for label, shared in objects.items():
            if not isinstance(shared, _CONTAINERS):
                continue
            with suppress(ReplayEncodingError):
                now = canonical_bytes(shared)
                _, before = self._seen.get(id(shared), (shared, now))
                self._seen[id(shared)] = shared, now
                if now != before:
                    title = f"{label} is shared between aggregates, and has changed"
                    finding = replace(place, label=label, title=title, detail=_REMEDY)
                    findings.append(finding.with_values(before, now))
        return findings


class SavedAggregate:
    """Make one for each aggregate of a save before any of them is rebuilt."""

    def __init__(
        self, app: Application[Any], live: Any, rules: LabelRules, shared_objects: SharedObjects
    ) -> None:
        self._app, self._live, self._rules = app, live, rules
        self._reading = _read(rules, live, live.version)
        self._place = ReplayDivergence(
            stream=str(live.id), type=class_name(type(live)), seq=live.version, kind="live"
        )
        self._class_attributes = {
            name: value for name, value in class_attributes(type(live)).items() if not rules.ignores(name)
        }
        self._shared_objects = shared_objects
        self._changed_since_last_save = shared_objects.changes(self._class_attributes, self._place)

    def differences(self, projectors: GivenProjectors) -> list[ReplayDivergence]:
        """`expected` is the live value, and `actual` the rebuilt one."""
        stored = self._app.recorder.select_events(self._live.id, lte=self._live.version)
        if not stored:
            return [_titled(replace(self._place, detail="none of its events were saved"))]
        try:
            project, _ = Projectors(self._app, projectors.all).start(
                next(self._decoded(stored)), lambda: map(self._app.mapper.to_domain_event, stored)
            ) or self._refuse(event_name(stored[0].topic))
            projectors.note_use(project, type(self._live))
            rebuilt = project(None, self._decoded(stored))
        except ReplayProofError:
            raise
        except Exception as error:
            return [
                replace(
                    self._place, kind="raised", actual=describe_exception(error), location=raised_at(error)
                )
            ]
        if rebuilt is None:
            # An event whose `mutate` discards the aggregate leaves the caller's object behind.
            return (
                []
                if project is mutate
                else [_titled(replace(self._place, detail="its events rebuild nothing"))]
            )
        return self._compare(_read(self._rules, rebuilt, self._live.version))

    def _compare(self, rebuilt: AggregateState) -> list[ReplayDivergence]:
        place = replace(self._place, detail="expected is live, and actual is rebuilt")
        shared = {
            label: value for label, value in rebuilt.cells.items() if value is self._reading.cells.get(label)
        }
        findings = [
            *map(_titled, self._reading.differences(rebuilt, place)),
            *self._changed_since_last_save,
            *self._shared_objects.changes(self._class_attributes | shared, self._place),
        ]
        first_by_label: dict[str | None, ReplayDivergence] = {}
        for finding in findings:
            first_by_label.setdefault(finding.label, finding)
        return list(first_by_label.values())

    def _decoded(self, stored_events: Sequence[StoredEvent]) -> Iterator[Any]:
        """Keeps `_place` at the event that has been reached."""
        for stored in stored_events:
            self._place = replace(self._place, seq=stored.originator_version, event=event_name(stored.topic))
            yield self._app.mapper.to_domain_event(stored)

    def _refuse(self, first_event: str) -> NoReturn:
        raise ReplayUsageError(
            f"nothing rebuilds a {self._place.type} from {first_event}. Give its projector function as "
            "check_saves(app, projector=...), or with --lzreplay-projector."
        )


def _titled(finding: ReplayDivergence) -> ReplayDivergence:
    what, event = finding.label or "the state", finding.event or "an event"
    return replace(finding, title=f"{what} differs between the live object and its replay after {event}")


def snapshot_differences(
    app: Application[Any], id: Any, version: int | None, project: Projector, rules: LabelRules
) -> list[ReplayDivergence]:
    """For the snapshot that has just been taken. `expected` is the rebuilt value, and `actual` the loaded."""
    assert app.snapshots
    stored_snapshots = app.snapshots.recorder.select_events(id, lte=version, desc=True, limit=1)
    if not stored_snapshots:
        return []
    version, read = stored_snapshots[0].originator_version, partial(_read, rules)
    aggregate, trip = project(None, app.events.get(id, lte=version)), RoundTrip(app, project, read)
    place = ReplayDivergence(stream=str(id), type=class_name(type(aggregate)), seq=version, kind="snapshot")
    faults, parted = trip.faults(read(aggregate, version), place, stored_snapshots[0])
    if faults or not parted:
        return faults
    rows = app.recorder.select_events(id, lte=version)
    return trip.harm_of_parting(parted, place, rows, app.mapper.to_domain_event)
