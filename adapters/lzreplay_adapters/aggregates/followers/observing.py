"""What a follower has done, as cells. They hold only what was touched, so they do not grow with the log."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from eventsourcing.application import Application
from eventsourcing.persistence import EventStore, Recording

from lzreplay.adapter import Run, Topic
from lzreplay_adapters.aggregates.followers.scratch import LogSoFar
from lzreplay_adapters.aggregates.projectors import Projector, Projectors, mutate
from lzreplay_adapters.aggregates.state import cells_of, unobserved_members

EMITTED = "emitted"
_NOT_REBUILT = Topic("aggregates_not_rebuilt", "No --projector rebuilds an aggregate from these events")


class Emissions:
    """The events stored since the last checkpoint, and the aggregates of each class that were touched last.

    `emitted` lists the events' names in order. `emitted.Invoice.Raised.cents` has that field of each
    such event, and `Invoice.cents` has that attribute of each such aggregate, by its id.
    """

    def __init__(self, run: Run, app: Application[Any] | None, projectors: Sequence[Projector]) -> None:
        self._run, self._app = run, app
        # A leader's aggregates also get events from its log, which do not pass through here.
        self._has_log = isinstance(app and app.recorder, LogSoFar)
        self._projectors = Projectors(app, projectors) if app else None
        self._rebuilt: dict[object, tuple[Projector, str, Any] | None] = {}
        self._touched: dict[str, dict[object, Any]] = {}
        self.aggregates: dict[str, object] = {}
        self.begin_interval()

    def begin_interval(self) -> None:
        self._events: dict[str, list[object]] = {}
        self._fresh_types: set[str] = set()

    def is_own(self, store: EventStore[Any]) -> bool:
        return self._app is not None and store is self._app.events

    def add(
        self, store: EventStore[Any], recordings: Sequence[Recording[Any]], extra: Mapping[str, Any]
    ) -> None:
        """Events are read back from their stored form. `extra` is what was saved along with them."""
        for recording in recordings:
            event = store.mapper.to_domain_event(recording.notification)
            name = self._name_of(event)
            self._events.setdefault(EMITTED, []).append(name)
            for field, value in self._run.encoder.attributes(event).items():
                # The topic says where the aggregate's class lives, and the label of its cells has its name.
                if field != "originator_topic":
                    self._events.setdefault(f"{EMITTED}.{name}.{field}", []).append(value)
            if self.is_own(store):
                # A copy, as the aggregate may keep a payload and change it.
                self._apply(store.mapper.to_domain_event(recording.notification))
        for keyword, value in extra.items():
            self._events.setdefault(f"saved.{keyword}", []).append(value)

    def cells(self) -> dict[str, object]:
        cells: dict[str, Any] = {EMITTED: [], **self._events} if self._app else dict(self._events)
        for name, aggregates in self._touched.items():
            for id, aggregate in aggregates.items():
                for label, value in cells_of(aggregate, self._run.encoder, is_subject=False).items():
                    cells.setdefault(f"{name}.{label}", {})[str(id)] = value
        return cells

    def _name_of(self, event: object) -> str:
        return self._run.recorded_name(type(event))

    def _apply(self, event: Any) -> None:
        assert self._app
        history = self._app.events.get
        if is_new := (id := event.originator_id) not in self._rebuilt:
            first = next(history(id), event) if self._has_log else event
            self._rebuilt[id] = self._start(first, lambda: history(id))
        if (rebuilt := self._rebuilt[id]) and (self._has_log or not is_new):
            project, name, state = rebuilt
            # A projector need not be able to go on from an earlier state.
            goes_on = project is mutate and not self._has_log
            state = event.mutate(state) if goes_on else project(None, history(id))
            self._rebuilt[id] = project, name, state
        if rebuilt := self._rebuilt[id]:
            _, name, state = rebuilt
            if name not in self._fresh_types:
                self._fresh_types.add(name)
                self._touched[name] = {}
            self._touched[name][id] = self.aggregates[str(id)] = state

    def _start(self, event: Any, history: Callable[[], Iterator[Any]]) -> tuple[Projector, str, Any] | None:
        assert self._projectors
        if not (started := self._projectors.start(event, history)):
            self._run.note(_NOT_REBUILT, [self._name_of(event)])
            return None
        project, aggregate = started
        self._run.note("unobserved", unobserved_members(aggregate, self._run))
        return project, self._run.recorded_name(type(aggregate)), aggregate
