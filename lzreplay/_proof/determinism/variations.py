"""Run the control and its variations, and gather what they read and where they differ."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from lzreplay._check.report import Report
from lzreplay._proof.conditions import Conditions, variation, varying
from lzreplay._proof.explaining.causes import describe, differences_and_stops
from lzreplay._proof.explaining.disagreements import Disagreement, new_errors
from lzreplay._proof.inputs.guard import FILE
from lzreplay._proof.reads import Read
from lzreplay._proof.running.runners import Runner, run_all
from lzreplay._proof.running.trial import Trial, TrialResult
from lzreplay._proof.watching.mapping_order import Order, first_parting
from lzreplay.errors import ReplayHangError, ReplayProofError, ReplayWorkerError

# Watching the order of mappings is costly, and only ever gives a note.
_STREAMS_WATCHED_FOR_ORDER = 400
_EVENTS_TRACED = 50


@dataclass(frozen=True)
class _Example:
    stream: str
    label: str
    seqs: range
    hash_seeds: tuple[int, int]


class OrderComparison:
    """Compares the order of mappings between runs. It keeps one example for each label of each type."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], tuple[int, list[Order]]] = {}
        self._examples: dict[tuple[str | None, str], _Example] = {}

    def add(self, outcome: TrialResult, control: TrialResult) -> None:
        seed = outcome.trial.conditions.hash_seed
        for (stream, label), history in outcome.orders.items():
            first_seed, first = self._first.setdefault((stream, label), (seed, history))
            kind = control.streams[stream].facts.type
            if (parting := first_parting(first, history)) and not outcome.trial.plan.rules.ignores(
                label, kind
            ):
                seqs = range(parting.seq - _EVENTS_TRACED, parting.seq + 1)
                example = _Example(stream, label, seqs, (first_seed, seed))
                self._examples.setdefault((kind, label), example)

    def list_in(self, report: Report, runner: Runner, control: TrialResult) -> None:
        """Replay each example again, with only the hash seed varied."""
        for seeds in {example.hash_seeds for example in self._examples.values()}:
            examples = [example for example in self._examples.values() if example.hash_seeds == seeds]
            ordered: dict[str, set[int]] = {}
            for example in examples:
                ordered.setdefault(example.stream, set()).update(example.seqs)
            streams = {stream: control.trial.streams[stream] for stream in ordered}
            trials = (control.trial.varied(varying("hash_seed", seed)) for seed in seeds)
            sides = run_all(runner, *(replace(trial, streams=streams, ordered=ordered) for trial in trials))
            for one in examples:
                parting = first_parting(*(side.orders.get((one.stream, one.label), []) for side in sides))
                if parting and seeds[0] != seeds[1]:
                    place = parting.location or f"by seq {parting.seq}"
                    report.note("mappings_whose_order_follows_the_hash_seed", [f"{one.label} ({place})"])
                else:
                    report.note("mappings_whose_order_varies", [f"{one.label} (by seq {one.seqs[-1]})"])


@dataclass
class Variations:
    """`differing` holds the differences of each variation that had some.

    Every stream gets every variation, since no run can show that a stream does not depend on one:
    a set may be made, walked and dropped within one call of compiled code.

    `set_apart` names the variables that made a run change a file, and so need runs of their own.
    """

    runner: Runner
    control: TrialResult
    levels: int = 0
    differing: list[list[Disagreement]] = field(default_factory=list)
    errors: list[tuple[str | None, ReplayProofError]] = field(default_factory=list)
    reads: dict[Read, None] = field(default_factory=dict)
    read_again: set[Read] = field(default_factory=set)
    shared: dict[str, bool] = field(default_factory=dict)
    variable_levels: int = 0
    set_apart: set[str] = field(default_factory=set)
    stopped: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    orders: OrderComparison = field(default_factory=OrderComparison)

    def __post_init__(self) -> None:
        self._absorb(self.control)

    @classmethod
    def begin(cls, runner: Runner, trial: Trial) -> "Variations":
        """Run the control. It goes alone, since the others may do outside the process only what it did."""
        (control,) = run_all(runner, replace(trial, ordered=_watched_for_order(trial)))
        control.trial = replace(trial, allowed=control.contacts, pinned=control.trial.pinned)
        return cls(runner, control)

    @property
    def has_doubts(self) -> bool:
        return bool(self.differing or self.errors)

    def run_up_to(self, levels: int) -> None:
        pending = list(range(self.levels + 1, levels + 1))
        self.levels = max(self.levels, levels)
        while pending:
            pending = self._run(pending)

    def _absorb(self, outcome: TrialResult) -> None:
        self.reads |= dict.fromkeys(outcome.all_reads())
        self.variable_levels = max(self.variable_levels, outcome.variable_levels)
        self.shared |= {
            name: on_class or self.shared.get(name, False) for name, on_class in outcome.shared.items()
        }
        self.skipped |= outcome.notes["skipped"]
        self.orders.add(outcome, self.control)

    def leaves_alone(self, read: Read) -> bool:
        """Whether it is a variable that these runs do not vary. Unless it is pinned, it gets its own."""
        return read.cause == "environment" and (read.early or read.indirect or read.name in self.set_apart)

    def add_errors(self, errors: Iterable[tuple[str, ReplayProofError]]) -> None:
        known = {stream for stream, _ in self.errors}
        self.errors += [(stream, error) for stream, error in errors if stream not in known]

    def _run(self, levels: list[int]) -> list[int]:
        """Returns those that must be run again, with more variables set apart."""
        again, trials = [], list(map(self._trial, levels))
        outcomes = self.runner.run(trials)
        for level, trial in zip(levels, trials, strict=True):
            try:
                outcome = next(outcomes)
            except ReplayProofError as error:
                only = f"(only in the run {describe(trial.conditions)})"
                failure = ReplayWorkerError(f"{error} {only}")
                if isinstance(error, ReplayHangError):
                    failure = ReplayHangError([replace(error.first, title=f"{error.first.title} {only}")])
                self.errors.append((None, failure))
                return []
            if any(stop.act == FILE for stop in outcome.stops):
                self.reads |= dict.fromkeys(outcome.all_reads())
                self.set_apart.update(outcome.variables)
                again.append(level)
            else:
                self._compare(outcome)
        return again

    def _compare(self, outcome: TrialResult) -> None:
        self._absorb(outcome)
        self.read_again.update(outcome.all_reads())
        self.add_errors(new_errors(self.control, outcome))
        self.stopped.update(f"a run {stop}" for stop in outcome.stops if stop.stream not in outcome.streams)
        if found := differences_and_stops(self.control, outcome):
            self.differing.append(found)

    def _trial(self, level: int) -> Trial:
        trial = self.control.rival(self._possible(variation(level)))
        return replace(trial, ordered=_watched_for_order(trial), pinned=trial.pinned | self.set_apart)

    def _possible(self, conditions: Conditions) -> Conditions:
        if len(self.control.streams) == 1:
            conditions = replace(conditions, reverse=0)
        if "TZ" in self.control.trial.pinned:
            conditions = replace(conditions, timezone=0)
        return conditions if self.runner.fresh else replace(conditions, hash_seed=0)


def _watched_for_order(trial: Trial) -> dict[str, tuple[int, ...]]:
    ids = sorted(trial.streams)
    return dict.fromkeys(ids[:: len(ids) // _STREAMS_WATCHED_FOR_ORDER or 1], ())
