"""Vary the environment variables that cannot simply be given nonsense in every run.

A wrong value for one that is read at import, or by a library, may stop the run before it shows
anything. So these get runs of their own, in which nothing else is varied. They are tried together,
and parted when a run fails, until it is known which variable takes which values.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from lzreplay._proof.conditions import Conditions
from lzreplay._proof.explaining.causes import describe_variable, differences_and_stops, worded
from lzreplay._proof.explaining.disagreements import Disagreement, Key, new_errors
from lzreplay._proof.inputs.environment import NONSENSE, Leads
from lzreplay._proof.reads import Read
from lzreplay._proof.running.runners import Runner
from lzreplay._proof.running.trial import TrialResult
from lzreplay._proof.running.worker import NeverBegan
from lzreplay.errors import ReplayProofError, ReplayWorkerError

_FIRST_VALUES = ("7", None, "1")
_MOST_RUNS = 150
_Values = tuple[tuple[str, str | None], ...]


@dataclass
class VariableTrials:
    """`reads` gives the read to blame for each variable that is to be varied.

    After `conduct`, `varied` names those that were replayed with every value that they take.
    """

    runner: Runner
    control: TrialResult
    reads: Mapping[str, Read]
    found: dict[Key, Disagreement] = field(default_factory=dict)
    varied: set[str] = field(default_factory=set)
    notes: dict[str, set[str]] = field(default_factory=dict)
    later_reads: list[Read] = field(default_factory=list)
    _refused: dict[str, set[str | None]] = field(default_factory=dict)
    _settled: set[str] = field(default_factory=set)
    _unfinished: set[str] = field(default_factory=set)
    _leads: Leads = field(default_factory=Leads)
    _runs: int = 0

    def conduct(self) -> None:
        own = [name for name, read in self.reads.items() if not read.indirect]
        self._try(dict.fromkeys(self.reads, _FIRST_VALUES[:1]))
        self._try(dict.fromkeys(self.reads, _FIRST_VALUES[1:]))
        self._try(dict.fromkeys(own, ("0", "true")))
        # One that takes a number and refuses a word will refuse every other word.
        texts = [name for name in own if self._refuses(name, "7") or not self._refuses(name, "true")]
        self._try(dict.fromkeys(texts, ("", NONSENSE)))
        # Nonsense shows what it is compared with. Where it is refused, the nearby texts are all there is.
        self._leads.private |= self.control.leads.private
        leads = {name: self.control.leads if self._refuses(name, NONSENSE) else self._leads for name in texts}
        self._try({name: leads[name].texts.get(name, ()) for name in texts})
        self.varied -= self._unfinished - self._settled

    def _refuses(self, name: str, value: str) -> bool:
        return value in self._refused.get(name, ())

    def _try(self, values: Mapping[str, Sequence[str | None]]) -> None:
        """Each variable's first value goes in one run, its second in the next, and so on."""
        runs: dict[tuple[int, str | None], _Values] = {}
        for name, tried in values.items():
            for turn, value in enumerate(one for one in tried if one != os.environ.get(name)):
                # One that has refused a value goes alone, so as not to spoil the others' run again.
                run = turn, name if name in self._refused else None
                runs[run] = (*runs.get(run, ()), (name, value))
        pending = list(runs.values())
        while pending := [
            kept for run in pending if (kept := _without(run, self._settled | self._unfinished))
        ]:
            left = max(0, _MOST_RUNS - self._runs)
            self._unfinished.update(name for run in pending[left:] for name, _ in run)
            self._runs += len(pending)
            pending = [
                part for run, result in self._results(pending[:left]) for part in self._judge(run, result)
            ]

    def _results(self, runs: list[_Values]) -> Iterator[tuple[_Values, TrialResult | ReplayProofError]]:
        while runs:
            trials = [self.control.rival(Conditions(environment=1, variables=run)) for run in runs]
            with closing(self.runner.run(trials)) as outcomes:
                try:
                    for outcome in outcomes:
                        yield runs.pop(0), outcome
                except ReplayProofError as error:
                    yield runs.pop(0), error

    def _judge(self, run: _Values, result: TrialResult | ReplayProofError) -> list[_Values]:
        """Take in a run's result. Where several variables may be to blame for it, return them in parts."""
        found: list[Disagreement] = []
        is_complete = False
        if isinstance(result, TrialResult):
            self._learn(result)
            found = differences_and_stops(self.control, result)
            is_complete = not (found or result.stops or any(new_errors(self.control, result)))
        if is_complete:
            self.varied.update(name for name, _ in run)
        elif len(run) > 1 and isinstance(result, NeverBegan) and result.last_variable in dict(run):
            # A value is usually refused as soon as it is read.
            rest = _without(run, [result.last_variable])
            return [_without(run, dict(rest)), rest]
        elif len(run) > 1:
            return [run[: len(run) // 2], run[len(run) // 2 :]]
        else:
            self._blame(*run[0], result, found)
        return []

    def _learn(self, outcome: TrialResult) -> None:
        self.later_reads += [read for read in outcome.all_reads() if read.cause == "environment"]
        self._leads.private |= outcome.leads.private
        self._leads.texts |= {name: texts for name, texts in outcome.leads.texts.items() if texts}

    def _blame(
        self,
        name: str,
        value: str | None,
        result: TrialResult | ReplayProofError,
        found: Sequence[Disagreement],
    ) -> None:
        read, shown = self.reads[name], self._leads.shown(value)
        how = describe_variable(name, shown)
        self._refused.setdefault(name, set()).add(value)
        if isinstance(result, NeverBegan) and result.stop:
            self._stopped(name, f"a run {how} {result.stop}")
        elif isinstance(result, ReplayWorkerError):
            self._unfinished.add(name)
            self.notes.setdefault("skipped", set()).add(f"the run {how} (it crashed or hung)")
        elif isinstance(result, TrialResult):
            # A library may well refuse nonsense in a setting of its own, and an import may too.
            if read.indirect or result.leads.failed_imports - self.control.leads.failed_imports:
                found = [one for one in found if one.is_of_a_cell]
            for stop in () if found else result.stops:
                self._stopped(name, f"a run {how} {stop}")
            if found and name not in self._settled:
                self._settled.add(name)
                self.varied.add(name)
                for one in found:
                    self.found.setdefault(
                        one.key, worded(one.noting(cause="environment"), read, {name: shown})
                    )

    def _stopped(self, name: str, why: str) -> None:
        if name not in self._unfinished:
            self.notes.setdefault("stopped", set()).add(why)
        self._unfinished.add(name)


def _without(run: _Values, names: Collection[str]) -> _Values:
    return tuple((name, value) for name, value in run if name not in names)
