"""Compare an aggregate that has just been saved, or its new snapshot, with what its stored events rebuild."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn

from eventsourcing.application import Application
from eventsourcing.persistence import StoredEvent

from lzreplay import ReplayDivergence, ReplayProofError, ReplaySubjectError, ReplayUsageError
from lzreplay.adapter import Cells, Encoder, LabelRules, class_name, describe_exception, raised_at
from lzreplay_adapters.aggregates.codec import event_name
from lzreplay_adapters.aggregates.projectors import Projector, Projectors, mutate, projector_name
from lzreplay_adapters.aggregates.round_trips import RoundTrip, lost_types, snapshot_class_of
from lzreplay_adapters.aggregates.shared_objects import SharedObjects, class_attributes
from lzreplay_adapters.aggregates.state import cells_of, encode_cell
from lzreplay_adapters.aggregates.traits import Traits

# The library stamps these in the zone of TZINFO_TOPIC, and stores only the offset.
_TIMESTAMPS = ("_created_on", "_modified_on")


class Reading:
    """An aggregate's state, encoded at once, since a rebuild may change objects that the two share."""

    def __init__(self, aggregate: Any, version: int, rules: LabelRules) -> None:
        encoder, self.version = Encoder(), version
        cells = cells_of(aggregate, encoder)
        self.cells = {label: value for label, value in cells.items() if not rules.ignores(label)}
        for label in _TIMESTAMPS:
            if isinstance(time := self.cells.get(label), datetime):
                self.cells[label] = datetime.fromisoformat(time.isoformat())
        self.encoded = {label: encode_cell(self.cells, label, encoder, version) for label in self.cells}

    def differences(self, other: "Reading", place: ReplayDivergence) -> list[ReplayDivergence]:
        return [
            replace(place, label=label).with_values(self.encoded.get(label), other.encoded.get(label))
            for label in other.encoded | self.encoded
            if self.encoded.get(label) != other.encoded.get(label)
        ]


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


class SavedAggregate:
    """Make one for each aggregate of a save before any of them is rebuilt."""

    def __init__(
        self, app: Application[Any], live: Any, rules: LabelRules, shared_objects: SharedObjects
    ) -> None:
        self._app, self._live, self._rules = app, live, rules
        self._reading = Reading(live, live.version, rules)
        self._place = ReplayDivergence(
            stream=str(live.id), type=class_name(type(live)), seq=live.version, kind="live"
        )
        self._class_attributes = class_attributes(type(live), rules)
        self._shared_objects = shared_objects
        self._changed_since_last_save = shared_objects.changes(self._class_attributes, self._place)

    def differences(self, projectors: GivenProjectors) -> list[ReplayDivergence]:
        """`expected` is the live value, and `actual` the rebuilt one."""
        stored = self._app.recorder.select_events(self._live.id, lte=self._live.version)
        if not stored:
            return [replace(self._place, detail="none of its events were saved")]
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
            return [] if project is mutate else [replace(self._place, detail="its events rebuild nothing")]
        return self._compare(Reading(rebuilt, self._live.version, self._rules))

    def _compare(self, rebuilt: Reading) -> list[ReplayDivergence]:
        place = replace(self._place, detail="expected is live, and actual is rebuilt")
        shared = {
            label: value for label, value in rebuilt.cells.items() if value is self._reading.cells.get(label)
        }
        findings = [
            *self._reading.differences(rebuilt, place),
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


def snapshot_differences(
    app: Application[Any], id: Any, version: int | None, project: Projector, rules: LabelRules
) -> list[ReplayDivergence]:
    """For the snapshot that has just been taken. `expected` is the rebuilt value, and `actual` the loaded."""
    assert app.snapshots
    stored_snapshots = app.snapshots.recorder.select_events(id, lte=version, desc=True, limit=1)
    if not stored_snapshots:
        return []
    version = stored_snapshots[0].originator_version
    aggregate = project(None, app.events.get(id, lte=version))
    rebuilt = Reading(aggregate, version, rules)
    place = ReplayDivergence(stream=str(id), type=class_name(type(aggregate)), seq=version, kind="snapshot")
    try:
        loaded = project(None, map(app.snapshots.mapper.to_domain_event, stored_snapshots))
    except Exception as error:
        title, what = "a new snapshot would not load", describe_exception(error)
        return [replace(place, title=title, actual=what, location=raised_at(error))]
    reading, encoder = Reading(loaded, version, rules), Encoder()
    findings = [
        replace(finding, title=f"{finding.label} would not survive a new snapshot")
        for finding in rebuilt.differences(reading, place)
    ]
    losses = Traits(rebuilt.cells, encoder).lost_in(reading.cells)
    findings = findings or lost_types(losses.types, place, "a new snapshot")
    if findings or not losses.parted:
        return findings

    def cells(state: object) -> Cells:
        return Reading(state, place.seq, rules).cells

    trip = RoundTrip(snapshot_class_of(app, aggregate), app.snapshots.mapper, project, cells, encoder)
    labels = {label for pair in losses.parted for label in pair}
    rows = app.recorder.select_events(id, lte=version)
    harm = trip.harm_of_parting(labels, rows, app.mapper.to_domain_event)
    return [replace(harm, stream=place.stream, type=place.type)] if harm else []
