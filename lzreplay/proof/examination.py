"""The proof of one share of the streams: a control, variations, and an inquiry if they differ."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from lzreplay.errors import ReplayProofError, ReplayWorkerError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.proof.blame import describe, lay_blame
from lzreplay.proof.conditions import FIRST_VARIATIONS, WATCHED, Conditions, variation, varying
from lzreplay.proof.differences import Difference, differences, key_of, new_errors, with_all_values
from lzreplay.proof.inputs.environment import WHOLE_ENVIRONMENT
from lzreplay.proof.labs import Lab, ThisProcess, run_all
from lzreplay.proof.lines import blame_reads, trace_lines
from lzreplay.proof.reads import OUTSIDE, Read, reaches_outside
from lzreplay.proof.trial import Outcome, Trial
from lzreplay.replay.report import Report

# A subject that reads the clock, draws at random or uses sets gets these levels too.
_LEVELS_FOR_READERS = 8
_LEVELS_FOR_A_PUZZLE = 16
_STREAMS_REPLAYED_HERE = 200
_VALUES_FOR_A_LIBRARY = 3
_ONLY_HERE = (
    "this process gives another value than a fresh one does, so the subject depends on something "
    "that was set or patched here. If that is meant, prove with fresh=False."
)


@dataclass
class Examination:
    """After `conduct`, `report` is complete, and `found` says between which trials its findings lie."""

    lab: Lab
    trial: Trial
    report: Report = field(default_factory=lambda: Report("prove"))
    found: list[Difference] = field(default_factory=list)
    control: Outcome = field(init=False)
    _guilty: list[list[Difference]] = field(default_factory=list)
    _reads: dict[Read, None] = field(default_factory=dict)
    _read_again: set[Read] = field(default_factory=set)
    _shared: dict[str, bool] = field(default_factory=dict)
    _levels: int = 0
    _variable_levels: int = 0

    def conduct(self, replays: int, here: ThisProcess | None) -> None:
        """`here` is this process, where it is not the lab: it must agree with the fresh ones."""
        self._screen(max(FIRST_VARIATIONS, replays - 1))
        if self._has_doubts() and self.lab.width > 1 and reaches_outside(self._reads):
            self.lab.width, self._levels = 1, 0
            self._guilty.clear()
            self.report.errors.clear()
            self._screen(max(FIRST_VARIATIONS, replays - 1))
        try:
            self._inquire(here)
        except ReplayProofError as error:
            self.report.errors.append((None, error))
            self.found = self.found or list(
                {one.key: one for found in self._guilty for one in found}.values()
            )
        self._write_report()

    def _inquire(self, here: ThisProcess | None) -> None:
        if not self._has_doubts():
            hidden = self.control.uses_sets or any(
                read.cause in WATCHED and read.location and not read.indirect for read in self._varied_reads()
            )
            self._vary(max(_LEVELS_FOR_READERS * hidden, self._variable_levels))
        if not self._has_doubts():
            self._vary_what_libraries_read()
        if self._guilty:
            self._explain()
        if suspects := [name for name, suspect in self._shared.items() if suspect]:
            self.found += class_differences(self.lab, replace(self._quiet(), suspects=suspects), self.found)
        if here and not self._has_doubts() and not self.found:
            self._check_against(here)

    def _screen(self, levels: int) -> None:
        trials = [self.trial, *self._variations(levels)]
        with closing(self.lab.run(trials)) as outcomes:
            self.control = next(outcomes)
            self._absorb(self.control)
            self._compare(trials[1:], outcomes)

    def _vary(self, levels: int) -> None:
        trials = self._variations(levels)
        with closing(self.lab.run(trials)) as outcomes:
            self._compare(trials, outcomes)

    def _vary_what_libraries_read(self) -> None:
        """Only another value counts here: a library may well refuse nonsense in a setting of its own."""
        names = dict.fromkeys(read.name for read in self._varied_reads() if read.indirect)
        levels = range(1, _VALUES_FOR_A_LIBRARY + 1)
        conditions = [varying("environment", level, name) for name in names for level in levels]
        for outcome in self.lab.run(map(self._quiet().under, conditions)):
            if found := [one for one in differences(self.control, outcome) if one.is_of_a_cell]:
                self._guilty.append(found)

    def _variations(self, levels: int) -> list[Trial]:
        """Those up to `levels` that have not been run."""
        conditions = [self._possible(variation(level + 1)) for level in range(self._levels, levels)]
        self._levels = max(self._levels, levels)
        return list(map(self._quiet().under, conditions))

    def _possible(self, conditions: Conditions) -> Conditions:
        if len(self.trial.streams) == 1:
            conditions = replace(conditions, reverse=0)
        return conditions if self.lab.fresh else replace(conditions, hash_seed=0)

    def _quiet(self) -> Trial:
        return replace(self.trial, quiet=True, values=False)

    def _compare(self, trials: Sequence[Trial], outcomes: Iterator[Outcome]) -> None:
        for trial in trials:
            try:
                outcome = next(outcomes)
            except ReplayProofError as error:
                failure = ReplayWorkerError(f"{error} (only in the run {describe(trial.conditions)})")
                self.report.errors.append((None, failure))
                return
            self._absorb(outcome)
            self._read_again.update(outcome.all_reads())
            self._add_errors(new_errors(self.control, outcome))
            if found := differences(self.control, outcome):
                self._guilty.append(found)

    def _absorb(self, outcome: Outcome) -> None:
        self._reads |= dict.fromkeys(outcome.all_reads())
        self._variable_levels = max(self._variable_levels, outcome.variable_levels)
        for name, suspect in outcome.shared.items():
            self._shared[name] = suspect or self._shared.get(name, False)

    def _add_errors(self, errors: Iterable[tuple[str, ReplayProofError]]) -> None:
        known = {stream for stream, _ in self.report.errors}
        self.report.errors += [(stream, error) for stream, error in errors if stream not in known]

    def _has_doubts(self) -> bool:
        return bool(self._guilty or self.report.errors)

    def _varied_reads(self) -> list[Read]:
        return [read for read in self._reads if not self._is_unvaried(read)]

    def _is_unvaried(self, read: Read) -> bool:
        if read.cause == "environment" and (read.early or read.name == WHOLE_ENVIRONMENT):
            return True
        # Within one process, what a cache took from the control is there for every later run.
        remembered = not self.lab.fresh and read.cause in WATCHED and read not in self._read_again
        return remembered or read.cause in OUTSIDE

    def _check_against(self, here: ThisProcess) -> None:
        if any(replayed.findings or replayed.error for replayed in self.control.streams.values()):
            return
        sample = dict(list(self.trial.streams.items())[:_STREAMS_REPLAYED_HERE])
        outcome = here.run_as_it_is(replace(self._quiet(), streams=sample))
        self._add_errors(new_errors(self.control, outcome))
        if found := differences(self.control, outcome):
            # It may only have had a hash seed that the variations did not.
            self._vary(_LEVELS_FOR_A_PUZZLE)
            if self._guilty:
                self._explain()
            else:
                self.found = [one.noting(cause="shared_state", detail=_ONLY_HERE) for one in found]

    def _explain(self) -> None:
        causes = {read.cause for read in self._reads}
        self.found, outcomes = lay_blame(self.lab, self.control, self._guilty, causes)
        self.found = with_all_values(self.lab, self.found)
        for outcome in outcomes:
            own = [one for one in self.found if one.other is outcome.trial]
            if own and any(map(outcome.trial.conditions.level, WATCHED)):
                located = {one.key: one for one in blame_reads(self.lab, self.control, outcome, own)}
                self.found = [located.get(one.key, one) for one in self.found]
        self.found = _without_echoes(trace_lines(self.lab, self.control, self.found))

    def _write_report(self) -> None:
        report, blamed = self.report, {difference.key for difference in self.found}
        cells = {one.finding.label: one.finding for one in reversed(self.found) if one.is_of_a_cell}
        for replayed in self.control.streams.values():
            steady = [_with_cause_of(cells, one) for one in replayed.findings if key_of(one) not in blamed]
            self.found += [Difference(finding, self.trial, self.trial, in_base=True) for finding in steady]
        report.findings += [difference.finding for difference in self.found]
        add_streams(report, self.control)
        report.note(
            "not_varied", (str(read) for read in self._reads if read.location and self._is_unvaried(read))
        )
        if not report.findings:
            varied = (read for read in self._varied_reads() if read.location)
            report.note("read_without_effect", map(str, varied))
            report.note("changed_without_effect", self._shared)


def add_streams(report: Report, outcome: Outcome) -> None:
    """Count the trial's streams and events, with its errors and notes. Call it once the findings are in."""
    report.findings = [outcome.streams[one.stream].facts.added_to(one) for one in report.findings]
    for stream, replayed in outcome.streams.items():
        report.streams += 1
        report.changed_by_an_event |= replayed.facts.changed_by_an_event
        report.events += replayed.record.log.count if replayed.record else 0
        report.errors += [(stream, replayed.error)] if replayed.error else []
    for notes in [outcome.notes, *(replayed.notes for replayed in outcome.streams.values())]:
        for topic, items in notes.items():
            report.note(topic, items)


def class_differences(lab: Lab, trial: Trial, known: Sequence[Difference] = ()) -> list[Difference]:
    """The trial's `suspects` that are state on a class, unless their labels are `known` to differ."""
    (outcome,) = run_all(lab, trial.under(varying("warm", 1)))
    labels, rules = {difference.finding.label for difference in known}, trial.plan.rules
    return [
        Difference(finding, outcome.trial, outcome.trial)
        for finding in outcome.class_findings
        if finding.label not in labels and not rules.ignores(finding.label or "")
    ]


def _with_cause_of(cells: dict[str | None, ReplayDivergence], finding: ReplayDivergence) -> ReplayDivergence:
    """A label that depends on a hidden input cannot be expected to match its snapshot either."""
    cell = cells.get(finding.label) if finding.label else None
    return replace(finding, cause=cell.cause, location=finding.location or cell.location) if cell else finding


def _without_echoes(found: Sequence[Difference]) -> list[Difference]:
    """One read that gave another value under one variation, and raised under the next, is one fault."""
    shown = {
        (one.finding.stream, one.finding.cause, one.finding.location) for one in found if one.is_of_a_cell
    }
    return [
        one
        for one in found
        if one.finding.kind != "raised"
        or one.in_base
        or (one.finding.stream, one.finding.cause, one.finding.location) not in shown
    ]
