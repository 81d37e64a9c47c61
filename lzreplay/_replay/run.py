"""One stream's replay, into which a driver pushes what it observes."""

import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeVar

from lzreplay._base.notes import Topic
from lzreplay._base.text import describe_exception
from lzreplay._base.user_code import raised_at
from lzreplay._databases.run_databases import Databases
from lzreplay._databases.watch import Watch
from lzreplay._encoding import Encoder
from lzreplay._encoding.paths import picking
from lzreplay._encoding.rules.gaps import take_gaps
from lzreplay._encoding.rules.registry import name_of, old_name
from lzreplay._fingerprint.checkpoints import Changes, CheckpointSink, ValueOf
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.event import INITIAL_SEQ, MAX_SEQ, ReplayEvent
from lzreplay._fingerprint.leeway import Judge
from lzreplay._fingerprint.summary import LogSummary
from lzreplay._reach.reach import Reach
from lzreplay._reach.tracer import untraced
from lzreplay._replay.plan import Place, Plan, StreamFacts
from lzreplay._replay.properties import Await, read_defaults, read_properties, with_observed
from lzreplay._sources.source import Source, Stream
from lzreplay._workers.time_limit import TimeLimit
from lzreplay.errors import (
    ReplayDivergenceError,
    ReplayEncodingError,
    ReplayProofError,
    ReplaySubjectError,
)

if TYPE_CHECKING:
    from lzreplay._databases.tables import Tables

Cells = Mapping[str, object]

Extra = Literal[
    "payload_changes", "stored_state", "source_as_baseline", "each_checkpoint", "final_properties"
]
# Topics for the selectors that matched anything, and those that matched inside a value. No report shows them.
MATCHED, MATCHED_INSIDE = "matched", "matched_inside"
_REBUILT = Topic("rebuilt_from_empty_in_a_scratch_copy", weakens_pass=False)

_Subject = TypeVar("_Subject")


class Reading(Protocol):
    events: Iterator[ReplayEvent]

    @property
    def key(self) -> bytes: ...
    def finish(self) -> LogSummary: ...


class Run:
    """One stream's replay, as a driver sees it.

    The subject's code runs inside `follow` or `handling`, and nowhere else. That is where `prove`
    watches it, and where the time limit counts.
    """

    # What `step` uses at each event. With this many attributes, those in `__dict__` are slower to reach.
    __slots__ = (
        *("_accept", "_cells", "_ignoring", "_interval", "_lacks_defaults", "_observed", "_steps_left"),
        *("_tracker", "_value_of", "_whole_cells", "databases", "last_change_seq", "__dict__", "__weakref__"),
    )

    def __init__(
        self,
        source: Source,
        stream: Stream,
        reading: Reading,
        plan: Plan,
        encoder: Encoder,
        sink: CheckpointSink,
        follow: Callable[..., None],
        limit: TimeLimit,
        watch: Watch,
        observed: Sequence[str] = (),
    ) -> None:
        self.source, self.stream, self.reading = source, stream, reading
        self.plan, self.encoder, self.sink, self.limit = plan, encoder, sink, limit
        self.version, self.stride = plan.version, plan.stride
        self.facts, self.reach = StreamFacts(), Reach()
        # The seq at which each type of event first comes, and the last that the subject can have been given.
        self._first_seqs: dict[str, int] = {}
        self._given_up_to = MAX_SEQ
        self.events = reading.events = _counted(reading.events, self.reach.event_types, self._first_seqs)
        # Gives the seqs of `events`, or None for the whole stream. It serves a driver that has its own copy.
        self.seqs: Callable[[], Iterable[int] | None] = lambda: None
        self.findings: list[ReplayDivergence] = []
        self.notes: dict[str, set[str]] = {}
        self.error: ReplayProofError | None = None
        self.log: LogSummary | None = None
        self.last_change_seq: int | None = None
        # The event that is being handled or last was, and what last came out of `handling`.
        self.place: Place = (INITIAL_SEQ, None)
        self.raised: BaseException | None = None
        self.checkpoints = 0
        # Objects that no cell holds, whose properties count as those of the final state.
        self.beyond_cells: Cells = {}
        # Told the seq of each checkpoint. It answers whether that is the last.
        self.before_checkpoint: Callable[[int], bool] | None = None
        self.followed = self.ended = self._stopped = self._has_begun = self._is_handling = False
        self._pid, self._follow, self._observed = os.getpid(), follow, observed
        # Gives the result of a property or a method that is async.
        self.awaited: Await = _refuse_to_await
        # Makes each read of a property or a method. A driver may need that done on a loop of its own.
        self.calling: Callable[[Callable[[], Any]], Any] = operator.call
        self._key = plan.key.for_stream(stream.id) if plan.key else reading.key
        self._tracker = encoder.tracker(self._key)
        self.databases = Databases(watch, varies_clock=plan.purpose == "prove", has_tables=plan.version > 1)
        self._tables: Tables | None = None
        encoder.standpoint.hear_of = self.databases.hear_of
        # With and without what is ignored.
        self._whole_cells: Cells = {}
        self._cells: Cells = {}
        self._subject: Callable[[], object] = _no_subject
        self._latest: tuple[Place, Callable[[], object], Callable[[], Cells]] | None = None
        # Bound once, since `step` runs for every event.
        self._accept, self._ignoring = sink.accept, bool(plan.rules.ignore)
        self._value_of: ValueOf = self._encode_cell
        self._interval = self._steps_left = MAX_SEQ if plan.final_only else plan.stride
        self._lacks_defaults = plan.rules.allow_new or plan.reads_properties
        self._last: Place = (INITIAL_SEQ, None)

    def follow(
        self,
        build: Callable[[], _Subject],
        apply: Callable[[_Subject, ReplayEvent], object] | None = None,
        observe: Callable[[_Subject], Cells] | None = None,
    ) -> None:
        """Build a subject, and then apply each event to it and observe it. Any of the three may be async.

        By default those are its own `apply`, and its `observe` or else its attributes.
        """
        self.followed = True
        if not observe:
            self.databases.observes_writes = lambda: not hasattr(self._subject(), "observe")
        self._follow(self, build, apply, observe)

    def handling(self, seq: int, event: str | None, subject: Callable[[], object]) -> Self:
        """A block in which the subject handles an event, or is built if `seq` is `INITIAL_SEQ`.

        `subject` gives the user's object that holds the state. An exception passes through the
        block, and becomes a finding if the driver does not catch it.
        """
        if not self._has_begun and seq != INITIAL_SEQ:
            self.begin(dict)
        self.place, self._subject = (seq, event), subject
        return self

    def __enter__(self) -> None:
        self._is_handling = True
        self.limit.enter(self.stream.id, *self.place)
        if probe := self.plan.probe:
            probe.enter(self.stream.id, *self.place)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._is_handling, self.raised = False, error
        if probe := self.plan.probe:
            probe.leave(self._subject())
        self.limit.leave()

    def dispose(self, call: Callable[[], _Subject]) -> _Subject:
        """Make a call that tears the subject down. Nothing observes it, so its lines are not reached."""
        return untraced(call)

    def move_to(self, seq: int, event: str) -> None:
        """Within one long block of `handling`, give the next event its own time limit and its own reads."""
        self.limit.enter(self.stream.id, seq, event)
        if probe := self.plan.probe:
            probe.leave(None)
            probe.enter(self.stream.id, seq, event)

    def checkpoint(self, observe: Callable[[], Cells]) -> None:
        """Call this within `handling`, once the event is applied. `observe` is called if one is due."""
        if not self._is_handling:
            raise ReplaySubjectError("the driver called run.checkpoint outside run.handling")
        self._latest = (place := self.place), self._subject, observe
        is_last = self.before_checkpoint and self.before_checkpoint(place[0])
        if place[0] == INITIAL_SEQ:
            self.begin(observe)
        else:
            self.checkpoints += 1
            self.step(place[0], place[1], observe)
        if is_last:
            self.finish(observe)

    def end(self) -> None:
        """Take the last checkpoint now. The engine does so for a driver that has not."""
        if not self._latest:
            raise ReplaySubjectError(
                "nothing was checked: the driver called neither run.follow, nor run.checkpoint within "
                "run.handling"
            )
        if self.ended:
            return
        place, subject, observe = self._latest
        with nullcontext() if self._is_handling else self.handling(*place, subject):
            self.finish(observe)

    def wants(self, extra: Extra) -> bool:
        """Whether this check asks for more than the checkpoints.

        `payload_changes`: watch each event to the end of the stream, whatever that costs.
        `stored_state`: a state that the source holds, such as a snapshot, fails the check if it is wrong.
        `source_as_baseline`: there is no other baseline, so compare with results that the source holds.
        `each_checkpoint`: observe along the way, and not only at the end.
        `final_properties`: the public properties of the final state are compared.
        """
        if extra == "each_checkpoint":
            return not self.plan.final_only
        if extra == "final_properties":
            return self.plan.reads_properties
        return self.plan.purpose != "record" if extra == "stored_state" else self.plan.purpose == "prove"

    def observes(self, name: str) -> bool:
        """Whether `--observe` names this member."""
        return name in self._observed

    def recorded_name(self, cls: type) -> str:
        """The name that the baseline has for a class, which may have been renamed since."""
        return old_name(name_of(cls), self.plan.rules.old_names)

    def ignores(self, label: str) -> bool:
        """Whether the whole label is ignored in this stream. For places inside it, use `without_ignored`."""
        selectors = self._ignoring and picking(self.plan.rules.ignoring(label, self.facts.type))
        self.note(MATCHED, selectors or ())
        return bool(selectors)

    @property
    def is_going(self) -> bool:
        return not (self.ended or self._stopped or self.error or self.followed)

    def begin(self, observe: Callable[[], Cells]) -> None:
        self._has_begun = True
        if not self.plan.final_only:
            self._steps_left = 1
            self.step(INITIAL_SEQ, None, observe)
        self.databases.begin_events()

    def step(self, seq: int, event: str | None, observe: Callable[[], Cells]) -> None:
        if self._steps_left > 1:
            self._steps_left -= 1
            self._last = seq, event
            return
        self._steps_left = self._interval
        cells = observe()
        if self._lacks_defaults:
            self._lacks_defaults = not read_defaults(self, self._subject())
        if self._observed:
            cells = with_observed(self, self._subject(), self._observed, cells)
        self._whole_cells = cells
        self._cells = cells = self.without_ignored(cells) if self._ignoring else cells
        try:
            changes: Changes = self._tracker.changes(cells)
            if self.databases.may_be_observed:
                changes = self._with_tables(changes)
        except ReplayEncodingError as error:
            error.seq = seq
            raise
        if changes:
            self.last_change_seq = seq
        self._accept(seq, event, changes, self._value_of)

    def finish(self, observe: Callable[[], Cells]) -> None:
        if self._steps_left < self._interval:
            self._steps_left = 1
            self.step(*self._last, observe)
        self._tracker.audit()
        if self._tables:
            self._tables.audit()
        if self.plan.reads_properties:
            read_properties(self, self._subject(), {**self._whole_cells, **self.beyond_cells})
        self.ended = True

    def without_ignored(self, cells: Cells) -> Cells:
        """A value with an ignored place inside it gives way to a description, which is only fit to encode."""
        if not self._ignoring:
            return cells
        kept = self.plan.rules.without_ignored(cells, self.facts.type, self.encoder)
        self.note("ignored", kept.labels | kept.inside)
        self.note(MATCHED, kept.selectors)
        self.note(MATCHED_INSIDE, kept.inside)
        return kept.cells

    def difference(
        self, finding: ReplayDivergence, expected: object, actual: object
    ) -> ReplayDivergence | None:
        """For a driver's own comparison of two values of `finding.label`: where they differ, if they do.

        It honours `--ignore` and `--allow-new`, and lists what they let pass.
        """
        label, rules = finding.label or "", replace(self.plan.rules, accept=(), exhaustive=False)
        sides = [self.without_ignored({label: value}) for value in (expected, actual)]
        encoded = [self.encoder.encode(cells[label]) for cells in sides if cells]
        if len(set(encoded)) < 2:
            return None
        judge = Judge(self.stream.id, rules, lambda: self.facts)
        found = judge.refusal(finding, encoded[0], encoded[1])
        self.note("added", judge.changes.additions())
        return found

    def diverge(self, finding: ReplayDivergence, *, fatal: bool = False) -> None:
        """Add a finding of the driver's own. One that is `fatal` or blocking cannot be ignored."""
        if not fatal and not finding.blocking and finding.label is not None and self.ignores(finding.label):
            self.note("ignored", [finding.label])
        else:
            self.findings.append(replace(finding, stream=self.stream.id))
        self._stopped |= fatal

    def fail(self, error: BaseException, seq: int = INITIAL_SEQ, event: str | None = None) -> None:
        """Stop the run. One of our errors means that the check could not run; any other is the subject's."""
        self._leave_if_forked(error)
        if isinstance(error, KeyboardInterrupt):
            raise error
        if not self.ended:
            self._given_up_to = min(self._given_up_to, seq)
        error = self.databases.explained(error)
        if isinstance(error, ReplayProofError) and not isinstance(error, ReplayDivergenceError):
            self.error = self.error or error
            return
        what, where = describe_exception(error), raised_at(error)
        self.diverge(
            ReplayDivergence(seq=seq, event=event, kind="raised", actual=what, location=where), fatal=True
        )

    def note(self, topic: str, items: Iterable[str]) -> None:
        """List, under a topic such as `unobserved`, what the check leaves out."""
        if items := set(items):
            self.notes.setdefault(topic, set()).update(items)

    def close(self) -> None:
        """Called once the driver is done with the run."""
        self._leave_if_forked(None)
        self.note("values_not_observed", take_gaps())
        # These refer back to the run, or would keep the stream's state alive.
        self._whole_cells = self._cells = self.beyond_cells = {}
        self._latest, self._subject, self.raised = None, _no_subject, None
        self.awaited, self.calling, self.before_checkpoint = _refuse_to_await, operator.call, None
        self.note(_REBUILT, self.databases.end(saw_tables=bool(self._tables and self._tables.were_seen)))
        del self._value_of, self._tracker, self._tables
        self.facts.changed_by_an_event = self.last_change_seq not in (None, INITIAL_SEQ)
        self.reach.types_handled = {
            name for name, seq in self._first_seqs.items() if seq <= self._given_up_to
        }
        if self.error:
            return
        try:
            deque(self.reading.events, maxlen=0)  # Those that the driver has left are counted too.
            self.log = self.reading.finish()
        except ReplayProofError as error:
            self.error = error
            return
        if not self.ended and not self._stopped:
            self.error = ReplaySubjectError("the replay stopped before the end of the log")
        elif self.ended and self.last_change_seq is None and not self.plan.final_only:
            cause = "every label is ignored" if "ignored" in self.notes else "the subject shows no state"
            self.error = ReplaySubjectError(
                f"nothing was observed, so nothing was checked: {cause}. "
                "A subject's observe() returns a mapping of label to value."
            )

    def _leave_if_forked(self, error: BaseException | None) -> None:
        """A process that the subject forked must not go on with the check, nor clean up after it."""
        if os.getpid() != self._pid:
            status = error.code if isinstance(error, SystemExit) else error
            os._exit(status if isinstance(status, int) else int(status is not None))

    def _with_tables(self, changes: Changes) -> Changes:
        if not self._tables:
            from lzreplay._databases.tables import Tables

            tracker = self.encoder.tracker(self._key)
            self._value_of = self._tables = Tables(self.databases, self, tracker, self._encode_cell)
        self.databases.hold_what_was_heard()
        return self._tables.added_to(changes, self._whole_cells)

    def _encode_cell(self, label: str) -> bytes | None:
        return self.encoder.encode(self._cells[label]) if label in self._cells else None


def _counted(
    events: Iterable[ReplayEvent], counts: dict[str, int], first_seqs: dict[str, int]
) -> Iterator[ReplayEvent]:
    for event in events:
        try:
            counts[event.name] += 1
        except KeyError:
            counts[event.name], first_seqs[event.name] = 1, event.seq
        yield event


def _no_subject() -> None:
    return None


def _refuse_to_await(awaitable: Any) -> None:
    getattr(awaitable, "close", _no_subject)()
    raise ReplaySubjectError("an async method cannot be observed on this kind of subject")
