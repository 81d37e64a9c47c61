"""Find which factor is to blame for each difference, by varying one at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lzreplay.proof.conditions import CAUSES, CONTROL, WATCHED, Conditions, varying
from lzreplay.proof.differences import Difference, Key, pairs_of
from lzreplay.proof.inputs import clock, timezone
from lzreplay.proof.labs import Lab, run_all
from lzreplay.proof.reads import OUTSIDE, TIMING, Read
from lzreplay.proof.stops import differences_and_stops
from lzreplay.proof.trial import Outcome

_CONFIRMATIONS = 3
_RACE = "it depends on timing, which differs from run to run"
_DETAILS = {
    "addresses": "with objects at other addresses",
    "random": "with other random numbers",
    "listing": "with a folder's entries in another order",
    "host": "with another host name",
    "warm": "when replayed a second time in one process",
    "reverse": "with the streams in reverse order",
    "final_only": "when the state is observed only at the end",
}


def describe(conditions: Conditions) -> str:
    return ", ".join(_describe(factor, conditions.level(factor)) for factor in conditions.factors())


def lay_blame(
    lab: Lab, control: Outcome, guilty: Sequence[Sequence[Difference]], read: Iterable[str]
) -> tuple[list[Difference], list[Outcome]]:
    """Each finding's earliest difference under the fewest factors, and the trials that showed them.

    `guilty` holds the differences of each variation that had some, and `read` the causes that
    any run read. A difference from a repeat of the control comes back with no cause.
    """
    unread = set(WATCHED).difference(read)
    inquiry = _Inquiry(lab, control)
    # Addresses differ a little in every run, so one try at them may miss what they cause.
    first = [CONTROL, varying("addresses", 1), varying("addresses", 2)]
    for found in guilty:
        combined = found[0].other.conditions
        singles = [combined.alone(factor) for factor in combined.factors() if factor not in unread]
        blamed = {one.other.conditions.factors()[0] for one in inquiry.best.values() if one.finding.cause}
        likely = [single for single in singles if blamed.issuperset(single.factors())]
        # A branch on the local day or hour may be taken only by this time in this zone.
        local_time = (
            [] if "clock" in unread else [replace(combined.alone("clock"), timezone=combined.timezone)]
        )
        for batch in (likely, first + singles, local_time):
            if not all(map(inquiry.explains, found)):
                inquiry.try_out(batch)
        for difference in found:
            if not inquiry.explains(difference):
                detail = f"no one factor explains it: it differs {describe(combined)}"
                inquiry.best[difference.key] = difference.noting(detail=detail)
    return list(inquiry.best.values()), inquiry.outcomes


def blame_timing(lab: Lab, control: Outcome, found: Sequence[Difference]) -> list[Difference]:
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
            again = differences_and_stops(*run_all(lab, base.varied(base.conditions), other))
            confirmed -= own - {one.key for one in again}
    return [
        one.noting(cause=races[one.key].cause, location=races[one.key].location, detail=_RACE)
        if one.key in races and one.key not in confirmed
        else one
        for one in found
    ]


def _may_stand(difference: Difference, race: Read) -> bool:
    cause, is_unstable = difference.finding.cause, difference.base.conditions == difference.other.conditions
    if is_unstable and race.cause == "concurrency":
        # The subject's clock and draws were the same in both runs. Threads read a timer to wait by.
        return cause in OUTSIDE
    return cause not in (None, "object_identity")


def _timing_read(control: Outcome, difference: Difference) -> Read | None:
    finding = difference.finding
    reads = control.reads.get(finding.stream, {})
    before = [read for read, seq in reads.items() if read.cause in TIMING and seq <= finding.seq]
    return before[-1] if before and finding.cause not in TIMING else None


class _Inquiry:
    def __init__(self, lab: Lab, control: Outcome) -> None:
        self._lab, self._control = lab, control
        self._tried: set[Conditions] = set()
        self.best: dict[Key, Difference] = {}
        self.outcomes: list[Outcome] = []

    def explains(self, difference: Difference) -> bool:
        known = self.best.get(difference.key)
        return known is not None and known.finding.seq <= difference.finding.seq

    def try_out(self, batch: Iterable[Conditions]) -> None:
        new = [conditions for conditions in dict.fromkeys(batch) if conditions not in self._tried]
        self._tried.update(new)
        for outcome in self._lab.run(map(self._control.trial.varied, new)):
            conditions = outcome.trial.conditions
            cause = next((CAUSES[factor] for factor in conditions.factors()), None)
            for difference in differences_and_stops(self._control, outcome):
                if not self.explains(difference):
                    self.best[difference.key] = difference.noting(cause=cause, detail=_detail(difference))
            self.outcomes.append(replace(outcome, streams={}))


def _detail(difference: Difference) -> str:
    how = describe(difference.other.conditions) or "in a second run under the same conditions"
    told = f"it does not happen {how}" if difference.in_base else f"seen {how}"
    return "; ".join(filter(None, [difference.finding.detail, told]))


def _describe(factor: str, level: int) -> str:
    match factor:
        case "clock":
            return clock.describe(level)
        case "timezone":
            return timezone.describe(level)
        case "hash_seed":
            return f"with PYTHONHASHSEED={level} in place of 0"
        case "environment":
            return "with other values in the environment"
    return _DETAILS[factor]
