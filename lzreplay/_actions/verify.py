"""Check that a source still rebuilds to its fingerprint, and say what to do if it does not."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from lzreplay._actions.accept_advice import IF_INTENDED, refusing_whole, suggest_accept
from lzreplay._actions.command_lines import suggest
from lzreplay._check.check import Check
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._check.session import Session, open_session
from lzreplay._check.verify import verify_source
from lzreplay._encoding import VERSION
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.layout import Header
from lzreplay.errors import ReplayProofError, ReplayUsageError

if TYPE_CHECKING:
    from lzreplay._proof.revision.old_code import OldCode


@dataclass(frozen=True)
class Verify:
    """The stride and the reading options are the fingerprint's, unless the check gives others."""

    name: ClassVar[str] = "verify"

    def perform(self, check: Check, progress: Progress | None) -> Report:
        with (
            opened_fingerprint(check) as fingerprint,
            open_session(check, progress, fingerprint.header) as session,
        ):
            report = verify_source(session, fingerprint)
        report.next_steps = _next_steps(report, session.check, fingerprint.header)
        return report


@contextmanager
def reading_as_recorded(
    check: Check, progress: Progress | None = None
) -> Iterator[tuple[Session, ReplayFingerprint]]:
    """Open the source and the fingerprint, as `accept` verifies them."""
    # New events have no recorded values to differ from, so they cannot stand in the way.
    growing = replace(check, allow_appended=True, stride=None)
    with (
        opened_fingerprint(check) as fingerprint,
        open_session(growing, progress, fingerprint.header) as session,
    ):
        yield session, fingerprint


def opened_fingerprint(check: Check) -> AbstractContextManager[ReplayFingerprint]:
    if isinstance(check.fingerprint, Path):
        return ReplayFingerprint.open(check.fingerprint)
    if not isinstance(check.fingerprint, ReplayFingerprint):
        raise ReplayUsageError(f"expected a ReplayFingerprint or its path, not {check.fingerprint!r}")
    return nullcontext(check.fingerprint)


def accept_to_verify(report: Report, check: Check) -> dict[str, str]:
    """The `accept` that would clear a verification. The revision shows the paths that digests cannot."""
    if not all(finding.label for finding in report.findings) or not (accept := suggest_accept(report, check)):
        return {}
    if not check.against or not report.unplaced:
        return accept
    from lzreplay._proof.comparison.compare import compare_with, old_code_for
    from lzreplay._proof.revision.new_code import importing_from_this_checkout

    try:
        with (
            importing_from_this_checkout(),
            open_session(check) as session,
            old_code_for(session, check.against) as old_code,
        ):
            compared = compare_with(session, old_code)
            return accept if compared.errors else _accept_for_both(report, compared, check, old_code)
    except ReplayProofError:
        return accept


def accept_to_compare(report: Report, check: Check, old_code: "OldCode") -> dict[str, str]:
    """The `accept` that would clear a comparison. A path in it must satisfy the fingerprint too."""
    accept = suggest_accept(report, check)
    if (
        not accept
        or not check.fingerprint
        or not any(path for one in report.changes for _, path in one.refused)
    ):
        return accept
    try:
        with reading_as_recorded(check) as (session, fingerprint):
            verified = verify_source(session, fingerprint)
        return _accept_for_both(verified, report, check, old_code)
    except ReplayProofError:
        return accept


def _accept_for_both(verified: Report, compared: Report, check: Check, old_code: "OldCode") -> dict[str, str]:
    """Take a path from the comparison only where the revision rebuilds the label as it was recorded."""
    from lzreplay._proof.comparison.compare import unlike_the_revision

    unplaced, changes = {(one.stream, one.label) for one in verified.unplaced}, []
    for one in compared.changes:
        passed = [*one.added, *((accepted.label, accepted.steps) for accepted in one.accepted)]
        refused = one.refused | {spot for spot in passed if (one.stream, spot[0]) in unplaced}
        changes.append(replace(one, refused=refused))
    placed = {(one.stream, label) for one in changes for label, path in one.refused if path} & unplaced
    changes += [
        replace(one, refused={spot for spot in one.refused if (one.stream, spot[0]) not in placed})
        for one in verified.changes
    ]
    with reading_as_recorded(check) as (session, fingerprint):
        unsure = [one for one in verified.unplaced if (one.stream, one.label) in placed]
        unlike = unlike_the_revision(session, fingerprint, old_code, unsure)
    both = replace(compared, findings=compared.findings + verified.findings, changes=changes)
    return suggest_accept(refusing_whole(both, unlike), check)


def _next_steps(report: Report, given: Check, header: Header) -> dict[str, str]:
    """Suggest the commands that would help with this report, and none that would be refused."""
    check = replace(given, stride=None, ignore=report.rules.ignore, rename=report.rules.rename)
    whole = replace(check, streams=header.streams)
    # `record --extend` verifies first, and refuses a new --ignore.
    can_extend, extending = set(check.ignore) <= set(header.ignore), replace(whole, ignore=())
    again = replace(
        whole,
        stride=header.stride if header.stride > 1 else None,
        values=header.values,
        rename=dict(header.renamed) | dict(check.rename),
    )
    steps: dict[str, str] = {}
    if report.outcome == "divergent":
        steps |= suggest("To look for a hidden input", "prove", check)
        if not header.values and any(finding.is_of_a_cell for finding in report.findings):
            compared = replace(check, against=check.against or "HEAD")
            steps |= suggest("To see the old values, if the last commit had them", "compare", compared)
        if accept := accept_to_verify(report, given):
            steps |= accept
        elif report.recording_would_clear:
            steps |= suggest(IF_INTENDED, "record", again, "--force")
    elif report.mismatches and all(getattr(one, "change", None) == "grew" for one in report.mismatches):
        appended = replace(check, allow_appended=True, ignore=given.ignore)
        steps |= suggest("To check the recorded events", "verify", appended)
        if can_extend:
            steps |= suggest("To check them and add the new ones", "record", extending, "--extend")
    elif report.outcome == "log_mismatch":
        steps |= suggest("If the source was replaced on purpose", "record", again, "--force")
    elif report.outcome == "ok" and header.version < VERSION and can_extend:
        steps |= suggest("To upgrade the fingerprint", "record", extending, "--extend")
    return steps
