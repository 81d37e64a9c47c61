"""Settle which differences from a source's own results the check's baselines share.

A history holds the commands that the code of its day gave. Once a change to one has been recorded or
merged, the history differs for good, and the fingerprint or the revision is the baseline.
"""

from collections.abc import Sequence
from dataclasses import replace

from lzreplay._actions.running import Action
from lzreplay._actions.verify import Verify, opened_fingerprint
from lzreplay._base.notes import Topic
from lzreplay._check.check import Check
from lzreplay._check.report import Report
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._proof.comparison.faults import HELD_TO_THE_SOURCE
from lzreplay.errors import ReplayProofError

SHARED = Topic(
    "shared_with_the_baseline", "Differs from the source, as the baseline does too", weakens_pass=False
)
_IF_MEANT = "if it is meant, it passes once the check's baseline has it too"


def list_shared_differences(check: Check, report: Report, revision: Action) -> None:
    """Turn each such finding of a proof into a note. One that has a cause is a hidden input, and stays."""
    for baseline, is_given in ((Verify(), check.fingerprint), (revision, check.against)):
        asked = list(filter(_can_be_shared, report.findings))
        if is_given and asked:
            _list(report, _shared(baseline, check, asked))
    report.findings = [
        replace(one, detail="; ".join(filter(None, [one.detail, _IF_MEANT]))) if _can_be_shared(one) else one
        for one in report.findings
    ]


def _can_be_shared(finding: ReplayDivergence) -> bool:
    return finding.restates and not finding.cause and not finding.blocking


def list_what_the_fingerprint_shares(check: Check, report: Report) -> None:
    """Do the same for a comparison, in the parts of streams that the revision could not replay."""
    asked = [one for one in report.findings if one.detail == HELD_TO_THE_SOURCE]
    if check.fingerprint and asked:
        _list(report, _shared(Verify(), check, asked))


def _list(report: Report, shared: Sequence[ReplayDivergence]) -> None:
    report.withdraw(shared)
    report.note(SHARED, (f"{one.label} in {one.type}" for one in shared))


def _shared(baseline: Action, check: Check, findings: Sequence[ReplayDivergence]) -> list[ReplayDivergence]:
    """The findings that the baseline has too, in the streams that it has compared in full."""
    streams = {one.stream for one in findings}
    try:
        if isinstance(baseline, Verify):
            with opened_fingerprint(check) as fingerprint:
                header = fingerprint.header
                # It holds nothing of what it ignored, and version 1 holds no commands.
                is_whole = header.version > 1 and set(header.ignore) <= set(check.ignore)
                streams &= set(fingerprint.stream_ids) if is_whole else set()
        if not streams:
            return []
        asked = replace(check, streams=tuple(streams), exclude_streams=(), exclude_types=())
        # With a revision, a failing verification would compare too, only to word its advice.
        asked = replace(asked, against=None) if isinstance(baseline, Verify) else asked
        report = baseline.perform(asked, None)
    except ReplayProofError:
        return []  # The baseline's own check says why.
    broken = {stream for stream, _ in report.errors}
    if report.mismatches or None in broken or report.streams != len(streams):
        return []
    broken |= {*report.grown, *(one.stream for one in report.findings if one.blocking or not one.label)}
    differing = {(one.stream, one.label) for one in report.findings}
    return [
        one for one in findings if one.stream in streams - broken and (one.stream, one.label) not in differing
    ]
