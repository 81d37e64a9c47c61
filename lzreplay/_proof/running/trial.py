"""One replay of some streams under one set of conditions, and all that it showed."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter

from blake3 import blake3

from lzreplay._check.session import Session
from lzreplay._fingerprint.checkpoints import Changes, CheckpointWriter, StreamRecord, ValueOf
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._proof.conditions import CONTROL, WATCHED, Conditions
from lzreplay._proof.inputs.environment import Leads
from lzreplay._proof.inputs.file_rights import FileClaim
from lzreplay._proof.inputs.guard import FILE, Contact, Stop
from lzreplay._proof.inputs.installing import Inputs
from lzreplay._proof.inputs.machine import Stirring, scatter
from lzreplay._proof.reads import Read, Reader, ReadsByStream
from lzreplay._proof.watching.mapping_order import Order, Orders
from lzreplay._proof.watching.shared_state import ClassState, SharedState
from lzreplay._proof.watching.survey import Survey
from lzreplay._proof.watching.tracing import Focus, Tracer
from lzreplay._proof.watching.writes import TraceStep
from lzreplay._reach.reach import Reach
from lzreplay._replay.plan import Plan, Probe, StreamFacts
from lzreplay._replay.run import Run
from lzreplay._sources.source import Address
from lzreplay.errors import ReplayProofError

# The kind of finding for a run that was about to do what the control did not.
STOPPED = "stopped"
# Keeping a value costs its whole size at each change. Past this, they are kept only on request.
_VALUES_KEPT_BYTES = 2**19
_COST_OF_A_VALUE_BYTES = 64


@dataclass(frozen=True)
class Trial:
    """`streams` gives each stream's seqs, or None for all. `old` runs the revision being compared with.

    The rest ask for more than digests: `values` for those of a fingerprint, `wanted` for cells
    by stream and seq, `traced` for steps, and `class_attributes` for how these are written and used.
    `ordered` names the streams whose mappings' order is wanted, each with the seqs to find lines in.

    `pinned` variables are never varied. `allowed` is what the control did outside the process.
    A stream that replays to its signature in `expected` is left out of the result.
    """

    plan: Plan
    streams: Mapping[str, Sequence[int] | None]
    conditions: Conditions = CONTROL
    old: bool = False
    quiet: bool = True
    values: bool = False
    wanted: Mapping[str, Mapping[int, Collection[str]]] = field(default_factory=dict)
    traced: Mapping[str, Collection[Focus]] = field(default_factory=dict)
    class_attributes: Collection[str] = ()
    ordered: Mapping[str, Collection[int]] = field(default_factory=dict)
    pinned: frozenset[str] = frozenset()
    allowed: frozenset[Contact] | None = None
    expected: Mapping[str, bytes] = field(default_factory=dict)

    def under(self, conditions: Conditions) -> "Trial":
        return replace(self, conditions=conditions)

    def varied(self, conditions: Conditions) -> "Trial":
        """The control's streams under other conditions, with nothing shown or gathered but digests."""
        return replace(self, conditions=conditions, quiet=True, values=False, ordered={})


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

    def signature(self) -> bytes | None:
        """Equal for two replays between which there is nothing to report. One with a fault has none."""
        if not self.record or self.findings or self.error or not self.ended:
            return None
        others = ascii((self.record.log.digest, self.record.labels, self.facts.properties))
        return blake3(others.encode() + self.record.body).digest()

    def value_at(self, label: str, seq: int) -> bytes | None:
        history = self.values.get(label, [])
        index = bisect_right(history, seq, key=itemgetter(0))
        return history[index - 1][1] if index else None


@dataclass
class TrialResult:
    """`shared` is what `SharedState.changed` gave, and `class_findings` what `class_attributes` led to.

    `variables` holds the values that variables were given, as a report may show them. Only the
    control of a proof has `sets_at`, the first function that uses sets.
    """

    trial: Trial
    streams: dict[str, Replayed]
    reads: ReadsByStream
    variables: dict[str, str | None]
    variable_levels: int
    leads: Leads
    contacts: frozenset[Contact]
    stops: list[Stop]
    claims: dict[str, FileClaim]
    sets_at: str | None
    orders: dict[tuple[str, str], list[Order]]
    shared: dict[str, bool]
    class_findings: list[ReplayDivergence]
    steps: dict[str, list[TraceStep]]
    notes: dict[str, set[str]]
    address: Address
    reach: Reach
    # The user's modules that a fresh interpreter loaded.
    files: list[str] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        """Whether every stream was replayed to its end."""
        return all(replayed.ended for replayed in self.streams.values())

    def all_reads(self) -> list[Read]:
        return list(dict.fromkeys(read for reads in self.reads.values() for read in reads))

    def rival(self, conditions: Conditions) -> Trial:
        """This trial under other conditions, which keeps only the streams that may differ from these."""
        return replace(self.trial.varied(conditions), expected=self._signatures)

    @cached_property
    def _signatures(self) -> dict[str, bytes]:
        return {id: signature for id, one in self.streams.items() if (signature := one.signature())}


def perform(session: Session, trial: Trial, inputs: Inputs) -> TrialResult:
    reader, conditions, patches = inputs.reader, trial.conditions, ExitStack()
    is_proof, shared = trial.plan.purpose == "prove", None
    if is_proof and (conditions == CONTROL or conditions.warm or not reader.fresh):
        shared = SharedState(session.request.subject, undoable=not reader.fresh)
    tracer = Tracer(trial.traced) if trial.traced else None
    classes = ClassState(trial.class_attributes, patches) if trial.class_attributes else None
    orders = Orders(trial.ordered) if trial.ordered else None
    is_first = is_proof and trial.allowed is None and not tracer
    survey = Survey(reader, patches) if is_first else None
    stirring = Stirring(conditions.addresses) if conditions.addresses else None
    # The survey leaves first, so that it does not follow the others' work.
    watchers: list[Probe] = [one for one in (survey, shared, classes, stirring) if one]
    with patches:
        if conditions.warm:
            _replay(session, trial, inputs, watchers, None)
            if classes:
                classes.begin_second_replay()
        watchers += [one for one in (tracer, orders) if one]
        streams, reach = _replay(session, trial, inputs, watchers, orders)
    leads = inputs.environment.leads()
    if is_first and session.watch.is_used:
        # Where a database is found makes no difference, since the subject is not given that one.
        found = list(inputs.environment.found.items())
        places = {name for name, value in found if session.watch.scratch.is_address(value)}
        trial = replace(trial, pinned=trial.pinned | places)
    outcome = TrialResult(
        # It may be run again, and then compared with another run than the one that it expected.
        trial=replace(trial, expected={}),
        streams=streams,
        reads=reader.reads,
        variables={name: leads.shown(value) for name, value in inputs.environment.given.items()},
        variable_levels=inputs.environment.levels,
        leads=leads,
        contacts=frozenset(inputs.guard.contacts),
        stops=inputs.guard.stops,
        claims=inputs.ledger.claims if inputs.rights.ordinary else {},
        sets_at=survey.sets_at if survey else None,
        orders=orders.seen if orders else {},
        shared=shared.changed() if shared else {},
        class_findings=classes.findings() if classes else [],
        steps=tracer.steps if tracer else {},
        notes={"skipped": inputs.skipped},
        address=session.source.address() if trial.plan.purpose == "compare" else Address(),
        reach=reach,
    )
    if shared and not reader.fresh:
        # A cache that kept a pinned value would hide it from the next trial, and pass it to the caller.
        is_reader = any(read.cause in WATCHED for read in outcome.all_reads())
        shared.undo(everything=is_reader or inputs.rights.ordinary)
    return outcome


def _replay(
    session: Session, trial: Trial, inputs: Inputs, watchers: Sequence[Probe], orders: Orders | None
) -> tuple[dict[str, Replayed], Reach]:
    plan = replace(
        trial.plan, final_only=bool(trial.conditions.final_only), probe=_Probe(inputs.reader, watchers)
    )
    ids = sorted(trial.streams, reverse=bool(trial.conditions.reverse))
    budget, sinks, streams, reach = _Budget(), dict[str, _Sink](), {}, Reach()

    def sink_for(stream: str) -> _Sink:
        if stream in sinks:
            # It starts again, from another database.
            inputs.forget(stream)
            inputs.reader.reads.pop(stream, None)
        sinks[stream] = _Sink(trial.values, trial.wanted.get(stream, {}), budget)
        return sinks[stream]

    ballast = scatter(trial.conditions.addresses)
    for run in session.replay(plan, ids, sink_for, trial.streams.__getitem__):
        replayed, expected = sinks.pop(run.stream.id).finish(run), trial.expected.get(run.stream.id)
        if not expected or inputs.guard.stops or replayed.signature() != expected:
            streams[run.stream.id] = replayed
        reach.absorb(run.reach)
        inputs.forget(run.stream.id)
        if orders:
            orders.finish(run.stream.id)
    ballast.clear()
    first_stops = {stop.stream: stop for stop in reversed(inputs.guard.stops)}
    for stream, stop in first_stops.items():
        if stream in streams and stop.act != FILE:
            streams[stream].findings.append(_stopped(stream, stop))
    return streams, reach


def _stopped(stream: str, stop: Stop) -> ReplayDivergence:
    return ReplayDivergence(
        stream=stream,
        seq=stop.seq,
        event=stop.event,
        kind=STOPPED,
        actual=stop.target,
        location=stop.location,
        title=f"a varied run was stopped before it could {stop.act}",
        detail="the control run did not do this",
    )


class _Probe:
    def __init__(self, reader: Reader, watchers: Sequence[Probe]) -> None:
        self._reader, self._watchers = reader, watchers

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._reader.enter(stream, seq, event)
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
