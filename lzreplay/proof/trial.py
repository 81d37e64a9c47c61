"""One replay of some streams under one set of conditions, and all that it showed."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Protocol

from lzreplay.errors import ReplayProofError
from lzreplay.fingerprint.checkpoints import Changes, CheckpointWriter, StreamRecord, ValueOf
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.proof.class_state import ClassState
from lzreplay.proof.conditions import CONTROL, WATCHED, Conditions
from lzreplay.proof.inputs.addresses import scatter
from lzreplay.proof.inputs.together import Inputs
from lzreplay.proof.reads import Read, Reader, ReadsByStream
from lzreplay.proof.set_use import SetUse
from lzreplay.proof.sharing import SharedState
from lzreplay.proof.tracing import Step, Tracer
from lzreplay.replay.run import Plan, Probe, Run, StreamFacts
from lzreplay.replay.session import Session

# Keeping a value costs its whole size at each change. Past this, they are kept only on request.
_VALUES_KEPT_BYTES = 2**19
_COST_OF_A_VALUE_BYTES = 64


@dataclass(frozen=True)
class Trial:
    """`streams` gives each stream's seqs, or None for all. `old` runs the revision being compared with.

    The rest ask for more than digests: `values` for those of a fingerprint, `wanted` for cells
    by stream and seq, `traced` for steps, and `suspects` for who writes these class attributes.
    """

    plan: Plan
    streams: Mapping[str, Sequence[int] | None]
    conditions: Conditions = CONTROL
    old: bool = False
    quiet: bool = True
    values: bool = False
    wanted: Mapping[str, Mapping[int, Collection[str]]] = field(default_factory=dict)
    traced: Mapping[str, Collection[range]] = field(default_factory=dict)
    suspects: Collection[str] = ()

    def under(self, conditions: Conditions) -> "Trial":
        return replace(self, conditions=conditions)


@dataclass
class Replayed:
    """One stream. `events` names the event of each checkpoint, and `findings` are the driver's own."""

    record: StreamRecord | None
    events: list[str | None]
    values: dict[str, list[tuple[int, bytes | None]]]
    findings: list[ReplayDivergence]
    notes: dict[str, set[str]]
    error: ReplayProofError | None
    ended: bool
    facts: StreamFacts

    def value_at(self, label: str, seq: int) -> bytes | None:
        history = self.values.get(label, [])
        index = bisect_right(history, seq, key=itemgetter(0))
        return history[index - 1][1] if index else None


@dataclass
class Outcome:
    """`shared` is what `SharedState.changed` gave, and `class_findings` what `suspects` led to."""

    trial: Trial
    streams: dict[str, Replayed]
    reads: ReadsByStream
    variables: dict[str, str | None]
    variable_levels: int
    uses_sets: bool
    shared: dict[str, bool]
    class_findings: list[ReplayDivergence]
    steps: dict[str, list[Step]]
    notes: dict[str, set[str]]

    def all_reads(self) -> list[Read]:
        return list(dict.fromkeys(read for reads in self.reads.values() for read in reads))


class Watcher(Probe, Protocol):
    def restart(self) -> None:
        """The streams are about to be replayed a second time."""


def perform(session: Session, trial: Trial, inputs: Inputs, *more: Watcher) -> Outcome:
    reader, conditions = inputs.reader, trial.conditions
    shared = None
    if conditions == CONTROL or conditions.warm or not reader.fresh:
        shared = SharedState(reader.code, session.request.subject, undoable=not reader.fresh)
    tracer = Tracer(reader.code, trial.traced) if trial.traced else None
    classes = ClassState(reader.code, trial.suspects) if trial.suspects else None
    is_control = conditions == CONTROL and reader.fresh and not tracer
    sets = SetUse(reader.code) if is_control and trial.plan.purpose == "prove" else None
    watchers: list[Watcher] = [watcher for watcher in (*more, shared, tracer, classes, sets) if watcher]
    plan = replace(trial.plan, final_only=bool(conditions.final_only), probe=_Probe(reader, watchers))
    if conditions.warm:
        _replay(session, trial, plan, inputs)
        for watcher in watchers:
            watcher.restart()
    streams = _replay(session, trial, plan, inputs)
    outcome = Outcome(
        trial=trial,
        streams=streams,
        reads=reader.reads,
        variables=inputs.environment.given,
        variable_levels=inputs.environment.levels,
        uses_sets=bool(sets and sets.seen),
        shared=shared.changed() if shared else {},
        class_findings=classes.findings() if classes else [],
        steps=tracer.steps if tracer else {},
        notes={"skipped": inputs.skipped},
    )
    if shared and not reader.fresh:
        # A cache that kept a pinned value would hide it from the next trial, and pass it to the caller.
        shared.undo(everything=any(read.cause in WATCHED for read in outcome.all_reads()))
    return outcome


def _replay(session: Session, trial: Trial, plan: Plan, inputs: Inputs) -> dict[str, Replayed]:
    ids = sorted(trial.streams, reverse=bool(trial.conditions.reverse))
    budget, sinks, streams = _Budget(), dict[str, _Sink](), {}

    def sink_for(stream: str) -> _Sink:
        return sinks.setdefault(stream, _Sink(trial.values, trial.wanted.get(stream, {}), budget))

    ballast = scatter(trial.conditions.addresses)
    for run in session.replay(plan, ids, sink_for, trial.streams.__getitem__):
        streams[run.stream.id] = sinks.pop(run.stream.id).finish(run)
        inputs.forget(run.stream.id)
    ballast.clear()
    return streams


class _Probe:
    def __init__(self, reader: Reader, watchers: Sequence[Watcher]) -> None:
        self._reader, self._watchers = reader, watchers

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._reader.enter(stream, seq)
        for watcher in self._watchers:
            watcher.enter(stream, seq, event)

    def leave(self, holder: object) -> None:
        self._reader.leave()
        for watcher in self._watchers:
            watcher.leave(holder)


@dataclass
class _Budget:
    left_bytes: int = _VALUES_KEPT_BYTES


class _Sink:
    def __init__(self, values: bool, wanted: Mapping[int, Collection[str]], budget: _Budget) -> None:
        self._writer = CheckpointWriter(keep_values=values)
        self._wanted, self._budget = wanted, budget
        self._events: list[str | None] = []
        self._names: dict[str | None, str | None] = {}
        self._values: dict[str, list[tuple[int, bytes | None]]] = {}
        self._keeping = budget.left_bytes > 0

    def accept(self, seq: int, event: str | None, changes: Changes, value_of: ValueOf) -> None:
        self._writer.accept(seq, event, changes, value_of)
        self._events.append(self._names.setdefault(event, event))
        if self._keeping and self._budget.left_bytes <= 0:
            self._keeping = False
            for history in self._values.values():
                history.append((seq, None))
        if self._keeping:
            for label in changes:
                self._keep(label, seq, value_of(label))
        elif seq in self._wanted:
            for label in self._wanted[seq]:
                self._keep(label, seq, value_of(label))
                self._keep(label, seq + 1, None)

    def finish(self, run: Run) -> Replayed:
        record = self._writer.finish(run.stream.id, run.log) if run.log else None
        return Replayed(
            record, self._events, self._values, run.findings, run.notes, run.error, run.ended, run.facts
        )

    def _keep(self, label: str, seq: int, value: bytes | None) -> None:
        self._values.setdefault(label, []).append((seq, value))
        self._budget.left_bytes -= len(value or b"") + _COST_OF_A_VALUE_BYTES
