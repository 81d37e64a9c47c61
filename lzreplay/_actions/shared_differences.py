"""Settle which differences from a source's own results the check's baselines share.

A history holds the commands that the code of its day gave. Once a change to one has been recorded or
merged, the history differs for good, and the fingerprint or the revision is the baseline.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lzreplay._actions.compare import Compare
from lzreplay._actions.verify import Verify, opened_fingerprint
from lzreplay._base.notes import Topic
from lzreplay._check.check import Check
from lzreplay._check.report import Report
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay.errors import ReplayProofError

_SHARED = Topic(
    "shared_with_the_baseline", "Not as the source has it, but as the baseline does", weakens_pass=False
)


def list_shared_differences(check: Check, report: Report) -> None:
    """Turn each such finding of a proof into a note. One that has a cause is a hidden input, and stays."""
    for baseline in _baselines(check):
        if asked := [one for one in report.findings if one.restates and not one.cause and not one.blocking]:
            shared = set(_shared(baseline, check, asked))
            report.findings = [one for one in report.findings if one not in shared]
            report.note(_SHARED, (f"{one.label} in {one.type}" for one in shared))


def _baselines(check: Check) -> Iterator[Verify | Compare]:
    if check.fingerprint:
        yield Verify()
    if check.against:
        yield Compare()


def _shared(
    baseline: Verify | Compare, check: Check, findings: Sequence[ReplayDivergence]
) -> list[ReplayDivergence]:
    """A baseline speaks only for the streams that it has compared in full."""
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
