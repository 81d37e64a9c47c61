"""Replay streams, and note the best witness of each feature."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from heapq import nsmallest
from itertools import chain, islice

from blake3 import blake3

from lzreplay._base.user_code import format_location
from lzreplay._check.executors import open_executor
from lzreplay._check.report import Report
from lzreplay._check.session import Session
from lzreplay._fingerprint.event import INITIAL_SEQ, MAX_SEQ
from lzreplay._reach.tracer import ReachTracer, Tracing
from lzreplay._replay.plan import Plan
from lzreplay._replay.run import Run
from lzreplay._sampling.features import Feature, Witness, Witnesses, keep_best
from lzreplay._sampling.margins import Boundary, Margins
from lzreplay._sampling.payloads import Place
from lzreplay.errors import ReplayProofError

_MOST_DRAWN = 100
_MOST_ERRORS = 1000
# A line, or a jump, as a `Trace` has it.
_Step = tuple[str, int] | tuple[str, int, int, int]


@dataclass
class Survey:
    """What some streams cover. `drawn` has those with the lowest lots.

    Code behind a cache runs only for the first stream that needs it, in whichever process. So
    `first_to_run` has the first witness in the source's order, which no split of the work can change.
    """

    report: Report = field(default_factory=lambda: Report("sample"))
    best: Witnesses = field(default_factory=dict)
    first_to_run: Witnesses = field(default_factory=dict)
    payloads: dict[str, Place] = field(default_factory=lambda: defaultdict(Place))
    drawn: list[Witness] = field(default_factory=list)
    nearest: dict[Boundary, tuple[float, Witness]] = field(default_factory=dict)

    def absorb(self, later: "Survey") -> None:
        self.report.absorb(later.report)
        keep_best(self.best, later.best.items())
        keep_best(self.nearest, later.nearest.items())
        self.first_to_run = later.first_to_run | self.first_to_run
        for name, place in later.payloads.items():
            self.payloads[name].absorb(place)
        self.drawn = nsmallest(_MOST_DRAWN, self.drawn + later.drawn, key=lambda one: one.lot)

    def features(self, whole: "Survey", tallies: dict[str, Place]) -> Witnesses:
        """`whole` is the source's survey. Its settled `tallies` say what counts in a payload."""
        found = dict(self.best)
        for name in self.payloads.keys() & tallies.keys():
            keep_best(found, self.payloads[name].features(tallies[name], name))
        for at, (margin, witness) in self.nearest.items():
            if at in whole.nearest and margin <= whole.nearest[at][0]:
                found[Feature("boundary", format_location(*at[:2]), (), at[2:])] = witness
        return found


def survey_source(session: Session, ids: Iterable[str], streams: int, *, by_seq: bool) -> Survey:
    """Survey that many streams, on the check's workers. It stops early if many cannot be replayed."""
    whole, waiting = Survey(), iter(ids)
    with open_executor(session, streams) as executor:
        session.begin("sampling", streams)
        size = min(executor.most_streams, -(-streams // executor.least_batches))
        batches = iter(lambda: list(islice(waiting, size)), [])
        for survey in executor.map(partial(_survey_batch, by_seq), batches):
            whole.absorb(survey)
            session.advance(survey.report.streams)
            if len(whole.report.errors) >= _MOST_ERRORS:
                break
    return whole


def survey_each(
    session: Session, ids: Sequence[str], *, by_seq: bool, last_seq: int = MAX_SEQ
) -> dict[str, Survey]:
    """Survey each stream by itself, in this process, as far as `last_seq`."""
    surveys = {}
    for run, steps, margins in _traced(session, ids, by_seq, last_seq):
        survey = surveys[run.stream.id] = Survey()
        if witness := _add_run(survey, run, margins, by_seq, last_seq):
            keep_best(survey.best, ((_feature(step), _at(witness, seq)) for step, seq in steps.items()))
    return surveys


def _survey_batch(by_seq: bool, session: Session, ids: Sequence[str]) -> Survey:
    survey, best, first = Survey(), dict[_Step, Witness](), dict[_Step, Witness]()
    for run, steps, margins in _traced(session, ids, by_seq, MAX_SEQ):
        if witness := _add_run(survey, run, margins, by_seq, MAX_SEQ):
            survey.drawn.append(witness)
            for step, seq in steps.items():
                if step not in first:
                    best[step] = first[step] = _at(witness, seq)
                elif witness < best[step]:
                    best[step] = witness
    survey.best |= {_feature(step): witness for step, witness in best.items()}
    survey.first_to_run = {_feature(step): witness for step, witness in first.items()}
    return survey


class _Steps:
    """The sink of one run. It notes the steps of code that ran, and with `by_seq` where each first did."""

    def __init__(self, tracer: ReachTracer, by_seq: bool) -> None:
        self._tracer, self._by_seq = tracer, by_seq
        self.seqs: dict[_Step, int | None] = {}
        tracer.take()  # What ran between two streams belongs to neither.

    def accept(self, seq: int, *_: object) -> None:
        if self._by_seq:
            self.take(seq)

    def take(self, seq: int) -> None:
        taken = self._tracer.take()
        steps: Iterable[_Step] = chain(taken.lines, taken.jumps)
        for step in steps:
            self.seqs.setdefault(step, seq if self._by_seq else None)


def _traced(
    session: Session, ids: Sequence[str], by_seq: bool, last_seq: int
) -> Iterator[tuple[Run, dict[_Step, int | None], dict[Boundary, float]]]:
    plan, sinks = Plan("verify", session.check.stride or 1, session.check.rules), dict[str, _Steps]()

    def sink_for(stream: str) -> _Steps:
        margins.take()
        sinks[stream] = _Steps(tracer, by_seq)
        return sinks[stream]

    def seqs_of(_: str) -> range | None:
        return None if last_seq == MAX_SEQ else range(last_seq + 1)

    # In one log, a running total is often nearest to its limit at the end, and no prefix would do.
    margins = Margins()
    with ReachTracer(Tracing("jumps"), None if by_seq else margins.before_line) as tracer:
        for run in session.replay(plan, ids, sink_for, seqs_of):
            steps = sinks.pop(run.stream.id)
            # What runs at the end of a log runs at the end of any prefix, unless the replay was stopped.
            steps.take(INITIAL_SEQ if run.ended else max((one.seq for one in run.findings), default=0))
            yield run, steps.seqs, margins.take()


def _add_run(
    survey: Survey, run: Run, margins: dict[Boundary, float], by_seq: bool, last_seq: int
) -> Witness | None:
    """Add all but the code that ran. None for a stream that could not be replayed."""
    report, stream = survey.report, run.stream.id
    report.streams += 1
    report.changed_by_an_event |= run.facts.changed_by_an_event
    report.reach.absorb(run.reach)
    if run.error or not run.log:
        report.errors.append((stream, run.error or ReplayProofError("it could not be read")))
        return None
    report.events += run.log.count
    witness = Witness(run.log.count, blake3(stream.encode(errors="replace")).digest(8), stream)
    keep_best(survey.nearest, ((at, (margin, witness)) for at, margin in margins.items()))
    for finding in run.findings:
        what = getattr(finding.actual, "type_name", "") if finding.kind == "raised" else ""
        words = [run.facts.type or "the subject", f"raises {what}" if what else f"fails: {finding.headline}"]
        feature = Feature(
            "outcome", " ".join(words) + (f" at {finding.location}" if finding.location else "")
        )
        keep_best(survey.best, [(feature, _at(witness, finding.seq if by_seq else None))])
    try:
        _add_events(survey, run, witness, by_seq, last_seq)
    except ReplayProofError as error:
        report.errors.append((stream, error))
    return witness


def _add_events(survey: Survey, run: Run, witness: Witness, by_seq: bool, last_seq: int) -> None:
    # Plain tuples until the end, since this runs for every event.
    marks: dict[str, Witness] = {}
    pairs: dict[tuple[str | None, str], Witness] = {}
    previous = None
    for given in run.source.features(run.stream):
        if isinstance(given, str):
            marks.setdefault(given, witness)
            continue
        if given.seq > last_seq:
            break
        if by_seq:
            witness = _at(witness, given.seq)
        survey.payloads[given.name].add(given.payload, witness)
        pairs.setdefault((previous, previous := given.name), witness)
    found = [(Feature("mark", mark), one) for mark, one in marks.items()]
    for (before, name), one in pairs.items():
        found += (
            (Feature("event_type", name), one),
            (Feature("pair", f"{name} after {before or 'nothing'}"), one),
        )
    keep_best(survey.best, found)


def _at(witness: Witness, seq: int | None) -> Witness:
    return witness if seq is None else Witness(seq, witness.lot, witness.stream)


def _feature(step: _Step) -> Feature:
    return Feature("branch" if step[2:] else "line", format_location(*step[:2]), (), step[2:])
