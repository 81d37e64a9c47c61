"""Report the varied runs that were stopped before they reached outside the process."""

from dataclasses import replace

from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.event import MAX_SEQ
from lzreplay.proof.differences import Difference, differences
from lzreplay.proof.trial import STOPPED, Outcome


def differences_and_stops(control: Outcome, varied: Outcome) -> list[Difference]:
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


def with_advice(finding: ReplayDivergence, variable: str | None) -> ReplayDivergence:
    if finding.kind != STOPPED or not variable:
        return finding
    return replace(finding, detail=f"{finding.detail}. If that is meant, hold it with --pin-env {variable}")
