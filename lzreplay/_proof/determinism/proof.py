"""The proof of one batch of streams: a control, variations, and a search for the cause if they differ."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lzreplay._base.notes import Topic
from lzreplay._check.report import Report
from lzreplay._encoding.paths import picking
from lzreplay._fingerprint.divergence import CELL_KINDS, ReplayDivergence
from lzreplay._proof.conditions import CONTROL, FIRST_VARIATIONS, WATCHED, varying
from lzreplay._proof.determinism.variables import VariableTrials
from lzreplay._proof.determinism.variations import Variations
from lzreplay._proof.explaining.causes import explain
from lzreplay._proof.explaining.disagreements import (
    Disagreement,
    differences,
    key_of,
    new_errors,
    with_all_values,
)
from lzreplay._proof.reads import COMPILED, OUTPUT, WHOLE_ENVIRONMENT, Read, reaches_outside
from lzreplay._proof.running.runners import Runner, ThisProcess, run_all
from lzreplay._proof.running.trial import Trial, TrialResult
from lzreplay._replay.run import MATCHED
from lzreplay.errors import ReplayProofError

# A subject that reads the clock, draws at random or uses sets gets these levels too.
_LEVELS_FOR_READERS = 8
_LEVELS_FOR_A_PUZZLE = 16
_STREAMS_REPLAYED_HERE = 200
NOT_VARIED = Topic("not_varied", "Inputs that were not varied", weakens_pass=False)
_WITHOUT_EFFECT = Topic(
    "read_without_effect", "Inputs that were read, and varied without effect", weakens_pass=False
)
_CHANGED = Topic("changed_without_effect", "Shared state that changed without effect", weakens_pass=False)
_ONLY_HERE = (
    "this process gives another value than a fresh one does, so the subject depends on something "
    "that was set or patched here. If that is meant, prove with fresh=False."
)


@dataclass
class Proof:
    """After `conduct`, `report` is complete, and `found` says between which trials its findings lie."""

    runner: Runner
    trial: Trial
    report: Report = field(default_factory=lambda: Report("prove"))
    found: list[Disagreement] = field(default_factory=list)
    _runs: Variations = field(init=False)
    _varied_apart: set[str] = field(default_factory=set)

    @property
    def control(self) -> TrialResult:
        return self._runs.control

    def conduct(self, replays: int, here: ThisProcess | None) -> None:
        """`here` is this process, if the runner is not. Its replay must agree with the runner's."""
        self._runs = Variations.begin(self.runner, self.trial)
        self._run_variations(max(FIRST_VARIATIONS, replays - 1))
        try:
            self._follow_up(here)
        except ReplayProofError as error:
            self._runs.errors.append((None, error))
            unexplained = {one.key: one for found in self._runs.differing for one in found}
            self.found = self.found or list(unexplained.values())
        self._write_report()

    def _run_variations(self, levels: int) -> None:
        first = self._runs
        first.run_up_to(levels)
        if not first.has_doubts:
            is_reader = any(self._was_varied(read) and not read.is_incidental for read in first.reads)
            first.run_up_to(_LEVELS_FOR_READERS if is_reader or self.control.sets_at else 0)
        if not first.has_doubts:
            first.run_up_to(first.variable_levels)
        if first.has_doubts and reaches_outside(first.reads) and self.runner.narrow():
            # Again, one run at a time, since they may have spoilt each other.
            self._runs = Variations(self.runner, self.control)
            self._run_variations(levels)

    def _follow_up(self, here: ThisProcess | None) -> None:
        if self._runs.differing:
            self._explain()
        if not self._runs.has_doubts:
            self._vary_variables_apart()
        self._judge_class_attributes()
        if here and not self._runs.has_doubts and not self.found:
            self._check_against(here)
        if not self._runs.has_doubts and not self.found:
            self._runs.orders.list_in(self.report, self.runner, self.control)

    def _judge_class_attributes(self) -> None:
        if not (names := [name for name, on_class in self._runs.shared.items() if on_class]):
            return
        known = {difference.finding.label for difference in self.found}
        trial = replace(self.control.trial.varied(CONTROL), class_attributes=names)
        for one in class_differences(self.runner, trial):
            label, facts = one.finding.label or "", self.control.streams[one.finding.stream].facts
            self.report.note(MATCHED, selectors := picking(trial.plan.rules.ignoring(label, facts.type)))
            if label not in known and not selectors:
                self.found.append(one)

    def _vary_variables_apart(self) -> None:
        reads: dict[str, Read] = {}
        # The user's own read of a variable comes before a library's.
        for read in sorted(self._runs.reads, key=lambda read: read.indirect):
            # Whoever set a library's variable meant it: it may be what keeps the library from calling home.
            is_held = self._is_pinned(read) or (read.indirect and read.by_library and read.name in os.environ)
            if read.name and self._runs.leaves_alone(read) and not is_held:
                reads.setdefault(read.name, read)
        if not self.runner.fresh:
            reads = {name: read for name, read in reads.items() if not read.early}
        trials = VariableTrials(self.runner, self.control, reads)
        trials.conduct()
        self._varied_apart = trials.varied
        self._runs.reads |= dict.fromkeys(trials.later_reads)
        self.found += with_all_values(self.runner, list(trials.found.values()))
        for topic, items in trials.notes.items():
            self.report.note(topic, items)

    def _is_pinned(self, read: Read) -> bool:
        return read.cause == "environment" and read.name in (WHOLE_ENVIRONMENT, *self.control.trial.pinned)

    def _was_varied(self, read: Read) -> bool:
        if read.cause not in WATCHED or self._is_pinned(read):
            return False
        if self._runs.leaves_alone(read):
            return read.name in self._varied_apart
        # Within one process, what a cache took from the control is there for every later run.
        return self.runner.fresh or read in self._runs.read_again

    def _check_against(self, here: ThisProcess) -> None:
        if any(one.error or not _may_pass(one.findings) for one in self.control.streams.values()):
            return
        sample = dict(list(self.trial.streams.items())[:_STREAMS_REPLAYED_HERE])
        outcome = here.run_as_it_is(replace(self.control.trial.varied(CONTROL), streams=sample))
        self._runs.add_errors(new_errors(self.control, outcome))
        if found := differences(self.control, outcome):
            # It may only have had a hash seed that the variations did not.
            self._runs.run_up_to(self._runs.levels + _LEVELS_FOR_A_PUZZLE - FIRST_VARIATIONS)
            if self._runs.differing:
                self._explain()
            else:
                self.found = [one.noting(cause="shared_state", detail=_ONLY_HERE) for one in found]

    def _explain(self) -> None:
        self.found = explain(self.runner, self.control, self._runs.differing, self._runs.reads)

    def _write_report(self) -> None:
        report, blamed = self.report, {difference.key for difference in self.found}
        cells = {one.finding.label: one.finding for one in reversed(self.found) if one.is_of_a_cell}
        for replayed in self.control.streams.values():
            steady = [_with_cause_of(cells, one) for one in replayed.findings if key_of(one) not in blamed]
            trial = self.control.trial
            self.found += [Disagreement(finding, trial, trial, in_base=True) for finding in steady]
        self.found = _without_echoes(self.found)
        report.findings += [difference.finding for difference in self.found]
        report.errors += self._runs.errors
        add_streams(report, self.control)
        report.note("stopped", self._runs.stopped)
        report.note("skipped", self._runs.skipped)
        if _may_pass(report.findings) and not report.errors:
            self._list_reads()

    def _list_reads(self) -> None:
        compiled = {read.location for read in self._runs.reads if read.cause == COMPILED}
        for read in self._runs.reads:
            if self._was_varied(read):
                # Compiled code may ask Python for one part of the time, and the system for another.
                if not read.is_incidental and not (read.cause == "clock" and read.location in compiled):
                    self.report.note(_WITHOUT_EFFECT, [str(read)])
            elif read.cause != OUTPUT and (
                not read.is_incidental or (read.location and read.name in os.environ)
            ):
                self.report.note(NOT_VARIED, [str(read)])
        self.report.note(_CHANGED, self._runs.shared)
        if self.control.sets_at and self.runner.fresh:
            limit = (
                f"orders of sets beyond those of {self._runs.levels + 1} hash seeds ({self.control.sets_at})"
            )
            self.report.note(NOT_VARIED, [limit])
        if "TZ" in self.trial.pinned:
            self.report.note(NOT_VARIED, ["the time zone (TZ is pinned)"])


def add_streams(report: Report, outcome: TrialResult) -> None:
    """Count the trial's streams and events, with its errors and notes. Call it once the findings are in."""
    report.findings = [outcome.streams[one.stream].facts.added_to(one) for one in report.findings]
    report.reach.absorb(outcome.reach)
    for stream, replayed in outcome.streams.items():
        report.streams += 1
        report.changed_by_an_event |= replayed.facts.changed_by_an_event
        report.events += replayed.record.log.count if replayed.record else 0
        report.errors += [(stream, replayed.error)] if replayed.error else []
    for notes in [outcome.notes, *(replayed.notes for replayed in outcome.streams.values())]:
        for topic, items in notes.items():
            report.note(topic, items)


def class_differences(runner: Runner, trial: Trial) -> list[Disagreement]:
    """Those of the trial's `class_attributes` that are state."""
    (outcome,) = run_all(runner, trial.under(varying("warm", 1)))
    return [Disagreement(finding, outcome.trial, outcome.trial) for finding in outcome.class_findings]


def _may_pass(findings: Sequence[ReplayDivergence]) -> bool:
    """Whether the proof must be finished, since a baseline that shares these findings would clear them."""
    return all(one.restates and not one.cause for one in findings)


def _with_cause_of(cells: dict[str | None, ReplayDivergence], finding: ReplayDivergence) -> ReplayDivergence:
    """Give a driver's finding the cause of its label, as when a hidden input also spoils a snapshot."""
    cell = cells.get(finding.label) if finding.label else None
    return replace(finding, cause=cell.cause, location=finding.location or cell.location) if cell else finding


def _without_echoes(found: Sequence[Disagreement]) -> list[Disagreement]:
    """Drop a finding that tells of the same fault as another.

    One read may give another value under one variation, and raise under the next. And a driver's
    finding may restate a label's.
    """
    findings = [one.finding for one in found]
    restated = {(one.stream, one.label) for one in findings if one.restates and one.cause}
    shown = {(one.stream, one.cause, one.location) for one in findings if one.kind in CELL_KINDS}

    def is_echo(one: ReplayDivergence, in_base: bool) -> bool:
        if one.kind in CELL_KINDS:
            return (one.stream, one.label) in restated
        return one.kind == "raised" and not in_base and (one.stream, one.cause, one.location) in shown

    return [one for one in found if not is_echo(one.finding, one.in_base)]
