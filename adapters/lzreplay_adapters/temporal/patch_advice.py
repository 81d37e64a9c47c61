"""Say of each `workflow.patched` id whether the runs let it take its next step.

`patched` may become `deprecate_patch` once no open run is on the old branch. That call may go once no
open run has a marker that `patched` wrote, since only a deprecated marker is skipped by code without it.
Either step needs the one before to be deployed, which only a marker shows. And any run that was not replayed
to its end may need the patch, through code that workflows share.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from lzreplay.adapter import count

# `old_branch` has passed the call without a marker. `unknown` has none, and was not replayed to its end.
Standing = Literal["marked", "marked_deprecated", "old_branch", "not_reached", "unknown"]
_LACKING = ("old_branch", "not_reached", "unknown")


class RunKind(NamedTuple):
    """`standings` has the ids that the run has called or has a marker of. `otherwise` is for all others."""

    workflow_type: str
    is_open: bool
    standings: frozenset[tuple[str, Standing]]
    otherwise: Standing


@dataclass
class PatchTally:
    runs: Counter[RunKind] = field(default_factory=Counter)
    # An id, a workflow type whose code has it, and whether it is deprecated there.
    calls: set[tuple[str, str, bool]] = field(default_factory=set)

    # Whether the source is only the runs that match a query, and how many it has.
    is_filtered: bool = False
    in_source: int | None = None

    def conclude(self, streams: int) -> None:
        self.in_source = streams

    def absorb(self, other: Self) -> None:
        self.is_filtered |= other.is_filtered
        self.runs.update(other.runs)
        self.calls |= other.calls

    def to_json(self) -> list[dict[str, Any]]:
        return [self._entry(id) for id in sorted({id for id, _, _ in self.calls})]

    def lines(self) -> list[str]:
        return [
            f"Patch {one['id']}: {one['open_without_marker']:,} open and "
            f"{count(one['closed_without_marker'], 'closed run')} without its marker. "
            f"Going only by these histories, {one['advice']}."
            for one in self.to_json()
        ]

    def _gap(self) -> str | None:
        """Why the runs that were judged may not be all those of the source."""
        if self.is_filtered:
            return "--query may have left out a run that needs it"
        judged = sum(number for run, number in self.runs.items() if run.otherwise != "unknown")
        if self.in_source is None or judged > self.in_source:
            return "this check cannot tell whether it replayed every run"
        missed = self.in_source - judged
        return (
            f"it may be needed by {count(missed, 'run')} that the check left out or could not replay"
            if missed
            else None
        )

    def _entry(self, id: str) -> dict[str, Any]:
        is_deprecated = all(deprecated for one, _, deprecated in self.calls if one == id)
        types = {name for one, name, _ in self.calls if one == id}
        types |= {run.workflow_type for run in self.runs if id in dict(run.standings)}
        still_open, closed = Counter[str](), Counter[str]()
        for run, number in self.runs.items():
            if run.workflow_type in types:
                (still_open if run.is_open else closed)[dict(run.standings).get(id, run.otherwise)] += number
        may_go_on, advice = (_removal if is_deprecated else _deprecation)(still_open, closed)
        if unseen := types.difference(run.workflow_type for run in self.runs):
            may_go_on, advice = False, f"keep it: {min(unseen)} uses it, and has no history"
        if may_go_on and (gap := self._gap()):
            may_go_on, advice = False, f"keep it: {gap}"
        elif may_go_on:
            advice += ". A sample or an export may lack a run that needs it, so check the live namespace"
        return {
            "id": id,
            "workflow_types": sorted(types),
            "deprecated": is_deprecated,
            "open_without_marker": sum(still_open[one] for one in _LACKING),
            "closed_without_marker": sum(closed[one] for one in _LACKING),
            "open": dict(sorted(still_open.items())),
            "closed": dict(sorted(closed.items())),
            "can_deprecate": may_go_on and not is_deprecated,
            "can_remove": may_go_on and is_deprecated,
            "advice": advice,
        }


def _deprecation(still_open: Counter[str], closed: Counter[str]) -> tuple[bool, str]:
    if number := still_open["old_branch"]:
        return False, f"keep it: the old branch is needed by {count(number, 'open run')}"
    if number := still_open["unknown"]:
        return (
            False,
            f"keep it: {count(number, 'open run')} could not be replayed",
        )
    if not any(runs[one] for runs in (still_open, closed) for one in ("marked", "marked_deprecated")):
        return False, "keep it: no run has its marker, so nothing shows that it is deployed"
    advice = "it can be deprecated once every worker has it"
    if still_open["not_reached"]:
        advice += ", since those that are open have not come to it"
    return True, advice + _cost(closed["old_branch"])


def _removal(still_open: Counter[str], closed: Counter[str]) -> tuple[bool, str]:
    if number := still_open["marked"]:
        return False, f"keep deprecate_patch: it is needed by {count(number, 'open run')} that patched marked"
    if number := still_open["unknown"]:
        return False, f"keep deprecate_patch: {count(number, 'open run')} could not be replayed"
    if not still_open["marked_deprecated"] and not closed["marked_deprecated"]:
        return False, "keep deprecate_patch: no run has its marker, so nothing shows that it is deployed"
    return True, "it can be removed once every worker has deprecate_patch" + _cost(closed["marked"])


def _cost(closed: int) -> str:
    if not closed:
        return ""
    return f". Then {count(closed, 'closed run')} could no longer be replayed, queried or reset"
