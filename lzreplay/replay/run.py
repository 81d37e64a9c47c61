"""One stream's replay, into which a driver pushes what it observes."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from lzreplay.encoding import VERSION, Encoder
from lzreplay.encoding.gaps import take_gaps
from lzreplay.errors import (
    ReplayDivergenceError,
    ReplayEncodingError,
    ReplayProofError,
    ReplaySubjectError,
    ReplayUsageError,
)
from lzreplay.fingerprint.checkpoints import CheckpointSink
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.event import INITIAL_SEQ, MAX_SEQ, ReplayEvent
from lzreplay.fingerprint.keys import SourceKey
from lzreplay.fingerprint.labels import LabelRules
from lzreplay.fingerprint.summary import LogSummary
from lzreplay.loading import raised_at
from lzreplay.replay.adapter import Stream
from lzreplay.text import describe_exception

Cells = Mapping[str, object]


class Probe(Protocol):
    """Told when the subject's code runs, as opposed to the reading of the source."""

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        """The subject is about to be built (seq -1), or to handle and be observed after an event."""

    def leave(self, holder: object) -> None:
        """`holder` is the user's object that holds the state, or None if there is none yet."""


class Reading(Protocol):
    @property
    def key(self) -> bytes: ...
    @property
    def events(self) -> Iterator[ReplayEvent]: ...
    def finish(self) -> LogSummary: ...


@dataclass(frozen=True)
class Plan:
    """How to replay. Under `prove`, drivers also run their costly checks."""

    purpose: Literal["record", "verify", "prove", "compare"]
    stride: int = 1
    rules: LabelRules = field(default_factory=LabelRules)
    # Observe only the final state, to learn whether observing changes it.
    final_only: bool = False
    probe: Probe | None = None
    # That of the fingerprint being verified. A driver observes only what that version recorded.
    version: int = VERSION
    # Needed only where the digests are stored, or compared with stored ones.
    key: SourceKey | None = None

    def __post_init__(self) -> None:
        if type(self.stride) is not int or not 1 <= self.stride <= MAX_SEQ:
            raise ReplayUsageError(f"the stride must be a whole number of at least 1, not {self.stride!r}")

    @property
    def encodes_as_usual(self) -> bool:
        return self.version == VERSION and not self.rules.rename

    def encoder(self) -> Encoder:
        take_gaps()  # Those left by encoding outside any replay.
        return Encoder(self.rules.old_names, self.version)


@dataclass
class StreamFacts:
    """What a run knows of its stream, beyond the checkpoints.

    A driver sets `type`, the aggregate's class or the workflow's type. It may also fill `lines`,
    with the `file:line` that produced a label's value at a seq.
    """

    type: str | None = None
    lines: dict[tuple[str | None, int], str] = field(default_factory=dict)
    changed_by_an_event: bool = False

    def added_to(self, finding: ReplayDivergence) -> ReplayDivergence:
        location = finding.location or self.lines.get((finding.label, finding.seq))
        return replace(finding, type=finding.type or self.type, location=location)


class Run:
    """A driver reads `events`, and calls `begin`, `step` for each one, and `end`.

    The three take a function that observes the subject, and call it when a checkpoint is due.
    A run that neither ends nor fails is an error.
    """

    def __init__(
        self, stream: Stream, reading: Reading, plan: Plan, encoder: Encoder, sink: CheckpointSink
    ) -> None:
        self.stream, self.plan, self.encoder, self.sink = stream, plan, encoder, sink
        self.events = reading.events
        self.findings: list[ReplayDivergence] = []
        self.facts = StreamFacts()
        self.notes: dict[str, set[str]] = {}
        self.error: ReplayProofError | None = None
        self.log: LogSummary | None = None
        self.last_change_seq: int | None = None
        # The last seq that was stepped past, and the event that an interrupt cut short.
        self.reached_seq: int | None = None
        self.interrupted_at: tuple[int, str | None] | None = None
        self._pid = os.getpid()
        self.ended = self._stopped = False
        self._reading = reading
        self._tracker = encoder.tracker(plan.key.for_stream(stream.id) if plan.key else reading.key)
        self._cells: Cells = {}
        # Bound once, since `step` runs for every event.
        self._accept, self._value_of, self._ignoring = sink.accept, self._encode_cell, bool(plan.rules.ignore)
        self._interval = self._steps_left = MAX_SEQ if plan.final_only else plan.stride
        self._last: tuple[int, str | None] = (INITIAL_SEQ, None)

    def begin(self, observe: Callable[[], Cells]) -> None:
        if not self.plan.final_only:
            self._steps_left = 1
            self.step(INITIAL_SEQ, None, observe)

    def step(self, seq: int, event: str | None, observe: Callable[[], Cells]) -> None:
        self.reached_seq = seq
        if self._steps_left > 1:
            self._steps_left -= 1
            self._last = seq, event
            return
        self._steps_left = self._interval
        self._cells = cells = self.without_ignored(observe()) if self._ignoring else observe()
        try:
            changes = self._tracker.changes(cells)
        except ReplayEncodingError as error:
            error.seq = seq
            raise
        if changes:
            self.last_change_seq = seq
        self._accept(seq, event, changes, self._value_of)

    def end(self, observe: Callable[[], Cells]) -> None:
        if self._steps_left < self._interval:
            self._steps_left = 1
            self.step(*self._last, observe)
        self._tracker.audit()
        self.ended = True

    def without_ignored(self, cells: Cells) -> Cells:
        ignored = {label for label in cells if isinstance(label, str) and self.plan.rules.ignores(label)}
        self.note("ignored", ignored)
        return {label: value for label, value in cells.items() if label not in ignored}

    def diverge(self, finding: ReplayDivergence, *, fatal: bool = False) -> None:
        """Add a finding of the driver's own. A `fatal` one stops the replay, so it cannot be ignored."""
        if not fatal and finding.label is not None and self.plan.rules.ignores(finding.label):
            self.note("ignored", [finding.label])
        else:
            self.findings.append(replace(finding, stream=self.stream.id))
        self._stopped |= fatal

    def fail(self, error: BaseException, seq: int = INITIAL_SEQ, event: str | None = None) -> None:
        """Stop the run. One of our errors means that the check could not run; any other is the subject's."""
        self._leave_if_forked(error)
        if isinstance(error, KeyboardInterrupt):
            self.interrupted_at = self.interrupted_at or (seq, event)
            raise error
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
        """Called for the driver once it has yielded the run."""
        self._leave_if_forked(None)
        self.note("values_not_observed", take_gaps())
        self._cells = {}
        # The first refers back to the run, and the second would keep the stream's state alive.
        del self._value_of, self._tracker
        self.facts.changed_by_an_event = self.last_change_seq not in (None, INITIAL_SEQ)
        if self.error:
            return
        try:
            self.log = self._reading.finish()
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

    def _encode_cell(self, label: str) -> bytes | None:
        return self.encoder.encode(self._cells[label]) if label in self._cells else None
