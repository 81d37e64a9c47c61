"""Rebuild each aggregate from its events alone, with no snapshot and no cache."""

from collections.abc import Iterator, Sequence
from typing import Any

from eventsourcing.domain import CanInitAggregate, CanMutateAggregate

from lzreplay.encoding import canonical_bytes
from lzreplay.errors import ReplayEncodingError, ReplayProofError, ReplaySourceError
from lzreplay.fingerprint.event import ReplayEvent
from lzreplay.replay.payloads import report_if_changed
from lzreplay.replay.run import Cells, Run
from lzreplay_adapters.aggregates.codec import Entry
from lzreplay_adapters.aggregates.event_logs import EventLogs, latest_event
from lzreplay_adapters.aggregates.projectors import Projector, Projectors, mutate
from lzreplay_adapters.aggregates.snapshots import SnapshotCheck
from lzreplay_adapters.aggregates.source import AggregateSource
from lzreplay_adapters.aggregates.state import cells_of


class AggregateDriver:
    def __init__(self, source: AggregateSource, projectors: Sequence[Projector], logs: Sequence[str]) -> None:
        self._projectors = Projectors(source.app, projectors, source.first_events)
        self._logs = EventLogs(source.app, self._projectors, logs)

    def replay(self, runs: Iterator[Run]) -> Iterator[Run]:
        for run in runs:
            try:
                _Rebuild(run, self._projectors, self._logs).follow()
            except ReplayProofError as error:
                run.fail(error)
            yield run


class _Rebuild:
    def __init__(self, run: Run, projectors: Projectors, logs: EventLogs) -> None:
        self._run, self._projectors, self._logs = run, projectors, logs
        self._stream: Any = run.stream
        self._aggregate: Any = None
        self._first_type: type = object
        self._project: Projector | None = None
        # Under `prove`, each event that was applied, with its bytes from before that.
        self._applied: list[tuple[ReplayEvent, bytes]] = []

    def follow(self) -> None:
        run = self._run
        snapshots = SnapshotCheck(run, self._stream, self._restore)
        run.begin(dict)
        if self._apply_all(snapshots):
            run.end(self._observe)
            snapshots.finish()
        for event, original in self._applied:
            if report_if_changed(run, event, original):
                break

    def _apply_all(self, snapshots: SnapshotCheck) -> bool:
        run, decode, observe = self._run, self._stream.codec.decode, self._observe
        probe, step, is_proving = run.plan.probe, run.step, run.plan.purpose == "prove"
        for entry in run.events:
            seq, name = entry.seq, entry.name
            if probe:
                probe.enter(run.stream.id, seq, name)
            try:
                event = decode(entry)
                if is_proving:
                    self._remember(ReplayEvent(seq, name, event))
                if self._project is mutate:
                    self._aggregate = event.mutate(self._aggregate)
                elif self._project:
                    self._aggregate = self._project(self._aggregate, [event])
                else:
                    self._start(entry, event)
                step(seq, name, observe)
                if seq >= snapshots.due:
                    snapshots.reach(seq, name, observe)
            except BaseException as error:
                run.fail(error, seq, name)
                return False
            finally:
                if probe:
                    probe.leave(self._aggregate)
        return True

    def _start(self, entry: ReplayEvent, event: object) -> None:
        started = None
        if not self._logs.declares(self._stream.id, entry.name):
            if (
                entry.seq > 1
                and isinstance(event, CanMutateAggregate)
                and not isinstance(event, CanInitAggregate)
            ):
                raise ReplaySourceError(f"its events before version {entry.seq} are not in the store")
            if not (started := self._projectors.start(event)):
                self._logs.require(event, entry.name)
        if not started:
            self._run.note("event_logs", [entry.name])
        self._project, self._aggregate = started or (latest_event, event)
        self._first_type = type(self._aggregate)

    def _observe(self) -> Cells:
        return cells_of(self._aggregate, self._first_type)

    def _restore(self, snapshot: Entry) -> Cells:
        assert self._project
        return cells_of(self._project(None, [self._stream.codec.decode(snapshot)]), self._first_type)

    def _remember(self, event: ReplayEvent) -> None:
        try:
            self._applied.append((event, canonical_bytes(event.payload)))
        except ReplayEncodingError:
            self._run.note("unwatched_events", [event.name])
