"""Find the cause of each difference by experiment: vary one factor at a time, then one read at a time."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from lzreplay._fingerprint.event import MAX_SEQ
from lzreplay._proof.conditions import CAUSES, CONTROL, WATCHED, Conditions, varying
from lzreplay._proof.explaining.disagreements import Disagreement, Key, differences, pairs_of, with_all_values
from lzreplay._proof.explaining.lines import at_line, latest_read, trace_lines, with_remarks
from lzreplay._proof.explaining.writers import Blamed
from lzreplay._proof.inputs.clock import describe_clock
from lzreplay._proof.inputs.machine import describe_zone
from lzreplay._proof.reads import OUTSIDE, TIMING, WHOLE_ENVIRONMENT, Read
from lzreplay._proof.running.runners import Runner, run_all
from lzreplay._proof.running.trial import STOPPED, TrialResult

_CONFIRMATIONS = 3
_READS_SINGLED_OUT = 16
_RACE = "it depends on timing, which differs from run to run"
_WORDS = {
    "addresses": "with objects at other addresses",
    "random": "with other random numbers",
    "environment": "with other values in the environment",
    "listing": "with a folder's entries in another order",
    "host": "with another host name",
    "hash_seed": "with PYTHONHASHSEED={level} in place of 0",
    "warm": "when replayed a second time in one process",
    "reverse": "with the streams in reverse order",
    "final_only": "when the state is observed only at the end",
}


def explain(
    runner: Runner, control: TrialResult, differing: Sequence[Sequence[Disagreement]], reads: Iterable[Read]
) -> list[Disagreement]:
    """Give each finding its earliest difference under the fewest factors, with its cause and its line.

    `differing` holds the differences of each variation that had some, and `reads` what any run read.
    """
    search = _FactorSearch(runner, control, unread=set(WATCHED).difference(read.cause for read in reads))
    for shown in differing:
        search.take_apart(shown)
    found = with_all_values(runner, list(search.best.values()))
    located: dict[Key, Disagreement] = {}
    for outcome in search.outcomes:
        own = [one for one in found if one.other is outcome.trial]
        if own and any(map(outcome.trial.conditions.level, WATCHED)):
            located |= {one.key: one for one in _blame_reads(runner, control, outcome, own)}
    found = [located.get(one.key) or worded(one, None, {}) for one in found]
    return _blame_timing(runner, control, trace_lines(runner, control, found))


def differences_and_stops(control: TrialResult, varied: TrialResult) -> list[Disagreement]:
    """The differences, less those that only follow from the run being stopped."""
    stopped_at: dict[str | None, int] = {}
    for stop in varied.stops:
        stopped_at.setdefault(stop.stream, stop.seq)
    return [
        one
        for one in differences(control, varied)
        if one.finding.kind == STOPPED
        or (one.is_of_a_cell and one.finding.seq < stopped_at.get(one.finding.stream, MAX_SEQ))
        or one.finding.stream not in stopped_at
    ]


def describe(conditions: Conditions) -> str:
    words = _WORDS | {
        "clock": describe_clock(conditions.clock),
        "timezone": describe_zone(conditions.timezone),
    }
    return ", ".join(words[one].format(level=conditions.level(one)) for one in conditions.factors())


def describe_variable(name: str, value: str | None) -> str:
    return f"with {name} unset" if value is None else f"with {name}={value!r}"


def worded(
    difference: Disagreement, read: Read | None, given: Mapping[str, str | None], *, is_sure: bool = True
) -> Disagreement:
    """Say how the difference was brought about. `given` holds the values that variables had then."""
    finding, conditions = difference.finding, difference.other.conditions
    how = describe(conditions) or "in a second run under the same conditions"
    if read and read.cause == "environment" and read.name:
        how = describe_variable(read.name, given.get(read.name))
    if conditions != CONTROL and not finding.cause:
        difference = with_remarks(difference, f"no one factor explains it: it differs {how}")
    else:
        difference = with_remarks(
            difference, f"{'it does not happen' if difference.in_base else 'seen'} {how}"
        )
    if read and read.location:
        if read.early:
            difference = with_remarks(difference, "the line ran before the replay began")
        if finding.kind == "raised" and finding.location not in (None, read.location):
            difference = with_remarks(difference, f"raised at {finding.location}")
        difference = at_line(difference, Blamed(read.location, is_sure))
    if (
        finding.kind == STOPPED
        and len(names := [one for one in given if conditions.only in (None, one)]) == 1
    ):
        advice = f"{difference.finding.detail}. If that is meant, hold it with --pin-env {names[0]}"
        return difference.noting(detail=advice)
    return difference


class _FactorSearch:
    """Keeps in `best` the earliest difference of each finding. Factors that are `unread` are not tried."""

    def __init__(self, runner: Runner, control: TrialResult, unread: Collection[str]) -> None:
        self._runner, self._control, self._unread = runner, control, unread
        self._tried: set[Conditions] = set()
        self.best: dict[Key, Disagreement] = {}
        self.outcomes: list[TrialResult] = []

    def take_apart(self, found: Sequence[Disagreement]) -> None:
        """Try the factors of the variation that showed these differences, until each one is explained."""
        combined = found[0].other.conditions
        singles = [combined.alone(factor) for factor in combined.factors() if factor not in self._unread]
        blamed = {one.other.conditions.factors()[0] for one in self.best.values() if one.finding.cause}
        # Addresses differ a little in every run, so one try at them may miss what they cause.
        first = [CONTROL, varying("addresses", 1), varying("addresses", 2)]
        rounds = [[single for single in singles if blamed.issuperset(single.factors())], first + singles]
        if "clock" not in self._unread:
            # A branch on the local day or hour may be taken only by this time in this zone.
            rounds.append([replace(combined.alone("clock"), timezone=combined.timezone)])
        for conditions in rounds:
            if not all(map(self._explains, found)):
                self._try(conditions)
        self.best |= {one.key: one for one in found if not self._explains(one)}

    def _explains(self, difference: Disagreement) -> bool:
        known = self.best.get(difference.key)
        return known is not None and known.finding.seq <= difference.finding.seq

    def _try(self, conditions: Iterable[Conditions]) -> None:
        new = [one for one in dict.fromkeys(conditions) if one not in self._tried]
        self._tried.update(new)
        for outcome in self._runner.run(map(self._control.rival, new)):
            cause = next((CAUSES[factor] for factor in outcome.trial.conditions.factors()), None)
            for difference in differences_and_stops(self._control, outcome):
                if not self._explains(difference):
                    self.best[difference.key] = difference.noting(cause=cause)
            self.outcomes.append(replace(outcome, streams={}))


def _blame_reads(
    runner: Runner, control: TrialResult, varied: TrialResult, found: Sequence[Disagreement]
) -> list[Disagreement]:
    """Find the read behind each difference that `varied` showed, under one of the watched factors."""
    cause = varied.trial.conditions.factors()[0]
    reads = [read for read in (*varied.all_reads(), *control.all_reads()) if _is_varied(read, cause)]
    # Those with no line come last, and are mostly libraries being imported.
    keys = sorted(dict.fromkeys(read.key for read in reads), key=lambda key: not key)[:_READS_SINGLED_OUT]
    culprits: dict[Key, Disagreement] = {}
    if len(keys) > 1 and varied.trial.conditions.only is None:
        trials = (varied.trial.under(replace(varied.trial.conditions, only=key)) for key in keys)
        for alone in chain.from_iterable(differences(control, outcome) for outcome in runner.run(trials)):
            if alone.key not in culprits or alone.finding.seq <= culprits[alone.key].finding.seq:
                culprits[alone.key] = alone
    located = []
    for difference in found:
        if difference.key in culprits:
            difference = replace(difference, other=culprits[difference.key].other)
        possible = [read for read in reads if difference.other.conditions.only in (None, read.key)]
        read = latest_read(possible, difference.finding, varied, control)
        is_sure = len({one.key for one in possible if one.location}) == 1
        located.append(worded(difference, read, varied.variables, is_sure=is_sure))
    return located


def _is_varied(read: Read, cause: str) -> bool:
    return read.cause == cause and not (
        cause == "environment" and (read.early or read.name == WHOLE_ENVIRONMENT)
    )


def _blame_timing(runner: Runner, control: TrialResult, found: Sequence[Disagreement]) -> list[Disagreement]:
    """Correct the causes in streams that wait for threads or timers.

    A race differs under whichever factor was being tried when it happened to go the other way. So a
    cause stands there only if it gives the same difference again, each time.
    """
    races = {one.key: read for one in found if (read := _timing_read(control, one))}
    doubtful = [one for one in found if one.key in races]
    confirmed = {one.key for one in doubtful if _may_stand(one, races[one.key])}
    for base, other in pairs_of([one for one in doubtful if one.key in confirmed]):
        own = {one.key for one in doubtful if one.other is other}
        for _ in range(_CONFIRMATIONS):
            again = differences_and_stops(*run_all(runner, base.varied(base.conditions), other))
            confirmed -= own - {one.key for one in again}
    return [
        one.noting(cause=races[one.key].cause, location=races[one.key].location, detail=_RACE)
        if one.key in races and one.key not in confirmed
        else one
        for one in found
    ]


def _may_stand(difference: Disagreement, race: Read) -> bool:
    cause, is_unstable = difference.finding.cause, difference.base.conditions == difference.other.conditions
    if is_unstable and race.cause == "concurrency":
        # The subject's clock and draws were the same in both runs. Threads read a timer to wait by.
        return cause in OUTSIDE
    return cause not in (None, "object_identity")


def _timing_read(control: TrialResult, difference: Disagreement) -> Read | None:
    finding = difference.finding
    reads = control.reads.get(finding.stream, {})
    before = [read for read, seq in reads.items() if read.cause in TIMING and seq <= finding.seq]
    return before[-1] if before and finding.cause not in TIMING else None
