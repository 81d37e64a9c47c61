"""Rebuild each aggregate from its events alone, with no snapshot and no cache."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import islice
from typing import Any

from eventsourcing.application import EventSourcedLog
from eventsourcing.domain import CanInitAggregate, CanMutateAggregate, DomainEvent
from eventsourcing.utils import TopicError

from lzreplay import (
    INITIAL_SEQ,
    ReplayEncodingError,
    ReplayEvent,
    ReplaySourceError,
    ReplaySubjectError,
    canonical_bytes,
)
from lzreplay.adapter import (
    OPTIONAL,
    Cells,
    Driver,
    NotDefined,
    Reach,
    Request,
    Run,
    Topic,
    class_name,
    report_if_changed,
)
from lzreplay_adapters.aggregates.application import code_not_run
from lzreplay_adapters.aggregates.codec import RowEvent
from lzreplay_adapters.aggregates.decoded import DecodedEvents, Shapes
from lzreplay_adapters.aggregates.followers.advice import POLICY_NOT_RUN, policy_commands, reference
from lzreplay_adapters.aggregates.kinds import class_of
from lzreplay_adapters.aggregates.projectors import (
    Folding,
    FromStart,
    Projector,
    Stepwise,
    can_go_stepwise,
    latest_event,
    mutate,
)
from lzreplay_adapters.aggregates.reach import AggregateReach
from lzreplay_adapters.aggregates.snapshots import Rebuild, SnapshotCheck
from lzreplay_adapters.aggregates.source import AggregateSource
from lzreplay_adapters.aggregates.state import CLASS, cells_of, unobserved_members
from lzreplay_adapters.aggregates.stores import stream_id

# Without these cells, a projector that stops fitting a stream would give way to `mutate` unnoticed.
_BY_PROJECTOR = {"__rebuilt_by__": "--projector", f"__rebuilt_by__{OPTIONAL}": True}
_EVENT_LOGS = Topic(
    "event_logs", "Events that rebuild no aggregate, and were only decoded", weakens_pass=False
)
_MOVED = Topic("unresolved_topics", "If a class has moved, stored events must still find it")
_UNWATCHED = Topic("unwatched_events", "Events that could not be watched for changes", weakens_pass=False)
# Under `prove`, each event that was applied, with its bytes from before that.
_Applied = dict[int, tuple[ReplayEvent, bytes]]


class AggregateDriver(Driver):
    formats = ("eventsourcing",)
    source: AggregateSource

    def __init__(self, request: Request, source: AggregateSource) -> None:
        super().__init__(request, source)
        self.projectors, self.code_not_run = source.projectors, code_not_run(source.app)
        logs = [value for value in vars(source.app).values() if isinstance(value, EventSourcedLog)]
        self._log_ids = {str(log.originator_id) for log in logs}

    def is_declared_a_log(self, first: RowEvent) -> bool:
        """Whether a stream is that of an `EventSourcedLog` of the application, or `--event-log` names it."""
        if self._log_ids and stream_id(str(self.source.codec.originator_id(first.row[0]))) in self._log_ids:
            return True
        return any(fnmatchcase(first.name, glob) for glob in self.request.options.get("event_log", ()))

    def start(self) -> None:
        self.shapes: Shapes = {}
        self._policy_commands = cache(partial(policy_commands, self.request))
        self._patches = ExitStack()
        self.reached = AggregateReach(
            self.source.app, self.request.options.get("projector", ()), self._patches
        )

    def replay(self, run: Run) -> None:
        (_Version1Replay if run.version == 1 else _Replay)(run, self).follow()
        run.note("application_code_not_run", self.code_not_run)
        if commands := self._policy_commands(run.plan.purpose):
            run.note(POLICY_NOT_RUN, commands)
            run.note(POLICY_NOT_RUN.needs, [reference(class_of(self.subject))])

    def declare(self, reach: Reach) -> None:
        self.reached.declare_all(reach)

    def stop(self) -> None:
        self._patches.close()


class _Replay:
    """One aggregate."""

    def __init__(self, run: Run, driver: AggregateDriver) -> None:
        self._run, self._driver = run, driver
        self._stream = driver.source.stream(run.stream.id)
        self._events: Iterator[Any] = run.events
        decode = self._stream.codec.decode
        self._applied: _Applied = {}
        # No method, since one that is kept here makes a cycle, and leaves the whole stream to the collector.
        remembering = partial(_decode_and_remember, run, decode, self._applied)
        self._decode = remembering if run.wants("payload_changes") else decode
        self._decoded: DecodedEvents | None = DecodedEvents(run, decode, driver.shapes)
        self._rebuild = Rebuild(run, self._stream, mutate)
        self._fold = Folding()
        self._snapshots: SnapshotCheck | None = None
        self._last: RowEvent | None = None
        self._has_state = self._overrides_mutate = self._was_read = False
        run.calling = self._read_member

    def follow(self) -> None:
        run = self._run
        try:
            self._apply(islice(self._events, 1), self._start)
            self._apply(self._events, self._fold.advance)
            run.end()
            self._check_final_state()
        except BaseException as error:
            if not run.facts.type and isinstance(error, Exception):
                run.facts.type = self._driver.source.stream_type(self._stream.id)
            if isinstance(error, TopicError):
                run.facts.lacks.add(str(error))
                run.note(_MOVED, ["import it in its old module under its old name, or call register_topic"])
            if culprit := self._fold.reached or self._last:
                self._driver.reached.add_stored(culprit)
            run.fail(error, *((culprit.seq, culprit.name) if culprit else (INITIAL_SEQ, None)))
        if self._snapshots:
            self._snapshots.report()
        for event, original in self._applied.values():
            if report_if_changed(run, event, original):
                break

    def _apply(self, entries: Iterator[RowEvent], advance: Any) -> None:
        run, decode, observe, state = self._run, self._decode, self._observe, lambda: self._fold.state
        settled = self._driver.reached.settled
        for entry in entries:
            self._last = entry
            with run.handling(entry.seq, entry.name, state):
                event = decode(entry)
                if type(event) not in settled:
                    self._driver.reached.add(entry, type(event))
                if self._decoded:
                    self._decoded.add(entry, event)
                advance(event)
                run.checkpoint(observe)
                if self._snapshots and entry.seq >= self._snapshots.due:
                    self._snapshots.reach(entry, self._untouched(entry.seq))

    def _read_member(self, read: Callable[[], Any]) -> Any:
        self._was_read = True
        return read()

    def _untouched(self, seq: int) -> Any:
        """The aggregate for the checks of snapshots. A property may change the one that it is read from."""
        return self._rebuild.afresh(seq) if self._was_read else self._fold.current()

    def _observe(self) -> Cells:
        cells = cells_of(self._fold.current(), self._run.encoder)
        self._has_state = self._has_state or len(cells) > 1 or cells[CLASS] is None
        if self._decoded:
            cells.update(self._decoded.cells())
        if self._overrides_mutate:
            cells.update(_BY_PROJECTOR)
        return cells

    def _start(self, event: object) -> None:
        run, first = self._run, self._last
        assert first
        if isinstance(event, CanInitAggregate):
            self._driver.reached.created.add(event.originator_topic)
        project, aggregate = self._pick_projector(first, event) or (latest_event, event)
        self._rebuild.project, run.facts.type = project, class_name(type(aggregate))
        self._driver.reached.rebuilt[type(aggregate)] = project
        run.note("projectors_that_rebuild_no_stream", self._driver.projectors.idle(project))
        if project is latest_event:
            run.note(_EVENT_LOGS, [first.name])
            self._fold = Stepwise(latest_event)
            self._fold.advance(event)
            if run.stride == 1:
                self._decoded = None  # Its state is each event in turn.
            return
        run.note("unobserved", unobserved_members(aggregate, run))
        if project is mutate:
            self._fold.state = aggregate
        else:
            self._overrides_mutate = hasattr(event, "mutate") and self._driver.projectors.is_given(project)
            self._fold = self._fold_for(project, first)
            self._fold.advance(self._decode(first))
        if self._driver.source.app.snapshots:
            self._snapshots = SnapshotCheck(self._rebuild, self._driver.source)
            self._driver.reached.add_snapshots(self._stream.snapshots, type(aggregate))
        elif any(self._stream.snapshot_rows()):
            why = "snapshotting is off: if it is on where the application runs, set IS_SNAPSHOTTING_ENABLED=y"
            run.note("snapshots_never_loaded", [f"those of {run.facts.type} ({why})"])

    def _pick_projector(self, first: RowEvent, event: object) -> tuple[Projector, Any] | None:
        """None for an event-sourced log."""
        if self._driver.is_declared_a_log(first):
            return None
        needs_aggregate = isinstance(event, CanMutateAggregate) and not isinstance(event, CanInitAggregate)
        if first.seq > 1 and needs_aggregate:
            raise ReplaySourceError(f"its events before version {first.seq} are not in the store")
        started = self._driver.projectors.start(event, self._stream.domain_events)
        # A log that is made on the fly has plain events, in a store that has aggregates too.
        if not started and not (
            isinstance(event, DomainEvent) and self._driver.projectors.rebuild_some_stream
        ):
            raise NotDefined(
                f"nothing rebuilds an aggregate from {first.name}. Name its projector function with "
                f"--projector MODULE:NAME or, for an EventSourcedLog, give --event-log {first.name}."
            )
        return started

    def _fold_for(self, project: Projector, first: RowEvent) -> Folding:
        entries = [first, *self._events]
        self._events = islice(entries, 1, None)
        is_stepwise = can_go_stepwise(project, entries, self._rebuild.decode, self._rebuild.differ)
        self._run.move_to(first.seq, first.name)
        return Stepwise(project) if is_stepwise else FromStart(project, entries, self._decode)

    def _check_final_state(self) -> None:
        if not self._has_state and self._run.wants("each_checkpoint"):
            raise ReplaySubjectError(
                "nothing was observed, so nothing was checked: the aggregate has no state"
            )
        if self._snapshots and self._last:
            with self._run.handling(self._last.seq, self._last.name, lambda: self._fold.state):
                aggregate = self._untouched(self._last.seq)
            self._snapshots.finish(self._last, aggregate)


def _decode_and_remember(run: Run, decode: Callable[[RowEvent], Any], kept: _Applied, entry: RowEvent) -> Any:
    event = decode(entry)
    try:
        kept[entry.seq] = ReplayEvent(entry.seq, entry.name, event), canonical_bytes(event)
    except ReplayEncodingError:
        run.note(_UNWATCHED, [entry.name])
    return event


class _Version1Replay(_Replay):
    """Observes what a version 1 fingerprint holds.

    That is no event, the class only where it has changed, and a projector's result for one event
    at a time. The checks of snapshots still use the true state.
    """

    def __init__(self, run: Run, driver: AggregateDriver) -> None:
        super().__init__(run, driver)
        run.note("version_1_lacks", ["each aggregate's class", "each decoded event"])
        self._decoded, self._has_state = None, True
        self._first_type: type | None = None
        self._one_at_a_time: Stepwise | None = None

    def _start(self, event: object) -> None:
        super()._start(event)
        if isinstance(self._fold, FromStart):
            self._run.note("version_1_lacks", ["what a projector gives for a whole stream"])
            self._one_at_a_time = Stepwise(self._rebuild.project, list)
            self._one_at_a_time.advance(event)
        self._first_type = type((self._one_at_a_time or self._fold).state)

    def _apply(self, entries: Iterator[RowEvent], advance: Any) -> None:
        def advance_both(event: object) -> None:
            if self._one_at_a_time:
                self._one_at_a_time.advance(event)
            advance(event)

        super()._apply(entries, advance_both)

    def _observe(self) -> Cells:
        cells = cells_of((self._one_at_a_time or self._fold).state, self._run.encoder)
        if cells[CLASS] is self._first_type:
            del cells[CLASS]
        return cells
