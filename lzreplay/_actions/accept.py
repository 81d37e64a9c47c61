"""Accept one intended change, provided that nothing else differs."""

import secrets
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import ClassVar

from lzreplay._actions.accept_advice import refusing_whole, suggest_accept
from lzreplay._actions.compare import in_this_checkout
from lzreplay._actions.record import DROPPED, record_again
from lzreplay._actions.shared_differences import list_what_the_fingerprint_shares
from lzreplay._actions.verify import Verify, reading_as_recorded
from lzreplay._base.notes import Topic
from lzreplay._base.revisions import files_of
from lzreplay._base.text import count
from lzreplay._check.addresses import APPLICATION
from lzreplay._check.check import Check
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._check.session import open_session
from lzreplay._check.verify import CANNOT_TELL, verify_source
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.leeway import StreamChanges
from lzreplay._proof.comparison.acceptances import OLD_LOGS, Acceptance, Seal, pending_acceptances, seal_of
from lzreplay._proof.comparison.compare import (
    compare_with,
    old_code_for,
    seal_without_a_revision,
    unlike_the_revision,
)
from lzreplay._proof.comparison.faults import MENDED_STOP
from lzreplay._proof.revision.old_code import OldCode
from lzreplay.errors import ReplayUsageError

_LABELS_NAMED = 6
_NOTHING_WRITTEN = "Nothing was accepted, and nothing was written."
_SUMMARY = Topic("accepted_now", weakens_pass=False)


@dataclass(frozen=True)
class Accept:
    """Check against the fingerprint and the revision, whichever the check has, and let `selectors` pass.

    If nothing else differs, it records the fingerprint again, and writes a file that `Compare` honours until
    the revision has it. That goes under the working folder, which must be the project's root.
    """

    name: ClassVar[str] = "accept"
    selectors: Sequence[str]
    why: str

    def perform(self, check: Check, progress: Progress | None) -> Report:
        self._refuse_nonsense(check)
        with ExitStack() as stack:
            reports, old_code, seal = [], None, None
            if check.against:
                stack.enter_context(in_this_checkout())
                with open_session(check, progress) as session:
                    old_code = stack.enter_context(old_code_for(session, check.against))
                    reports.append(compare_with(session, old_code, self.selectors))
                    list_what_the_fingerprint_shares(check, reports[0])
                    seal = seal_of(session, reports[0], self.selectors)
            if check.fingerprint:
                reports.append(self._verify(check, progress, old_code, *reports))
            used = [one for one in self.selectors if any(_streams(one, report) for report in reports)]
            if not all(report.passed for report in reports):
                report = _together(*reports)
                report.next_steps = suggest_accept(report, check, *used, why=self.why)
                if report.mismatches:
                    report.next_steps = Verify().perform(replace(check, stride=None), progress).next_steps
                return replace(report, closing=_NOTHING_WRITTEN)
            if idle := [one for one in self.selectors if one not in used]:
                raise ReplayUsageError(
                    f"there is nothing to accept for {', '.join(idle)}: no place that it picks differs. "
                    "Nothing was written."
                )
            if not seal:
                with in_this_checkout(), open_session(check, progress) as session:
                    seal = seal_without_a_revision(session)
            return self._write(check, progress, reports, old_code, seal)

    def _refuse_nonsense(self, check: Check) -> None:
        if not check.name:
            raise ReplayUsageError("accept needs a check that has a name in the configuration")
        if (
            isinstance(self.selectors, str)
            or not (self.selectors or _renames(check))
            or not all(self.selectors)
        ):
            raise ReplayUsageError("accept needs a list of selectors, such as 'Order:tax', or a --rename")
        if unprintable := [one for one in self.selectors if not one.isprintable()]:
            raise ReplayUsageError(f"write ? for each control character in the selector {unprintable[0]!r}")
        if not self.why.strip():
            raise ReplayUsageError("--why needs the reason for the change, which the reviewer will read")
        if not check.against and not isinstance(check.fingerprint, Path):
            raise ReplayUsageError(
                f"{check.name} has neither a `fingerprint` nor `against`, so it has no baseline"
            )

    def _verify(
        self,
        check: Check,
        progress: Progress | None,
        old_code: OldCode | None,
        compared: Report | None = None,
    ) -> Report:
        """Verify the fingerprint. Where its digests cannot show the path that differs, ask the revision."""
        with reading_as_recorded(check, progress) as (session, fingerprint):
            report = verify_source(session, fingerprint, self.selectors)
            shows_additions = check.allow_new and compared
            unsure = [one for one in report.unplaced if shows_additions or _may_pass(one, report.rules)]
            report.withdraw(unsure)
            if old_code and compared and not compared.passed:
                # Nothing will be accepted, and the comparison has the paths.
                shown = {(one.stream, one.label) for one in compared.findings}
                placed = [one for one in report.unplaced if (one.stream, one.label) in shown]
                report.withdraw(placed)
                unlike = unlike_the_revision(session, fingerprint, old_code, unsure + placed)
                return refusing_whole(report, unlike)
            if old_code:
                unsure = unlike_the_revision(session, fingerprint, old_code, unsure)
        if unsure:
            report.errors.append((None, _cannot_tell(unsure, old_code)))
        return report

    def _write(
        self,
        check: Check,
        progress: Progress | None,
        reports: Sequence[Report],
        old_code: OldCode | None,
        seal: Seal,
    ) -> Report:
        recorded = record_again(check, progress) if check.fingerprint else None
        if recorded and not recorded.passed:
            return replace(recorded, closing=_NOTHING_WRITTEN)
        report, selectors = _together(*reports), list(dict.fromkeys(self.selectors))
        name, rename = check.name or "", _renames(check)
        summary = [_summary(selector, reports) for selector in selectors]
        summary += [f"{old} is now {new}" for old, new in rename.items()]
        acceptance = Acceptance(
            name, tuple(selectors), self.why, tuple(summary), seal, secrets.token_hex(6), rename
        )
        named = ", ".join([*selectors, *map("=".join, rename.items())])
        earlier = pending_acceptances(name, old_code).values() if old_code else ()
        written = []
        with ExitStack() as drafts:
            # After a rebase, the acceptance may still hold while the fingerprint is the other branch's.
            alike = (one for one in earlier if one.seal == seal and one.rename.items() >= rename.items())
            if not any({*one.selectors} >= {*selectors} for one in alike):
                drafts.enter_context(acceptance.drafted())
                written.append(acceptance.path)
            fingerprint, path = recorded.fingerprint if recorded else None, check.fingerprint
            if fingerprint and isinstance(path, Path) and fingerprint != ReplayFingerprint.load(path):
                fingerprint.save(path)
                written.append(path)
        if not written:
            raise ReplayUsageError(f"{named} is accepted already. Nothing was written.")
        report.closing = f"Commit {' and '.join(map(str, written))} with the change."
        if old_code and acceptance.path in written and not _is_for_git(acceptance.path, old_code):
            report.closing += f" git ignores {acceptance.path.parent}, so first take that out of .gitignore."
        report.details = {"selectors": selectors, "summary": summary, "written": list(map(str, written))}
        report.note(_SUMMARY, summary)
        report.note(DROPPED, recorded.notes.get(DROPPED, ()) if recorded else ())
        report.notes.pop("version_1_lacks", None)  # Recording has upgraded the file.
        return replace(report, passed_as="recorded", summary=f"accepted {named}")


def _renames(check: Check) -> dict[str, str]:
    """The renames that came from flags, and not from the config."""
    configured = (check.configured or Check()).rename.items()
    return dict(pair for pair in check.rename.items() if pair not in configured)


def _is_for_git(file: Path, old_code: OldCode) -> bool:
    return file.resolve() in files_of(Path(old_code.checkout), untracked=True)


def _may_pass(finding: ReplayDivergence, rules: LabelRules) -> bool:
    """Whether a selector may pick a place inside the finding's label."""
    return bool(rules.accepting(finding.label or "", finding.type))


def _cannot_tell(findings: Sequence[ReplayDivergence], old_code: OldCode | None) -> ReplayUsageError:
    labels = ", ".join(
        sorted({f"{one.type}:{one.label}" if one.type else f"{one.label}" for one in findings})
    )
    remedy = "Give --against, or record with `values = true` from the code before the change"
    if old_code:
        remedy = (
            f"{old_code.revision} has other values there too: it is not the code that was recorded, "
            "or it has a hidden input. If it is other code, give --against the right revision"
        )
    return ReplayUsageError(
        f"the fingerprint has no values, so it cannot show where {labels} differs. {remedy}. "
        "Or accept the whole label."
    )


def _together(first: Report, second: Report | None = None) -> Report:
    """The first report, with what the second adds. A label that both find is shown as the first has it."""
    if not second:
        return first
    known = {(one.stream, one.kind, one.label) for one in first.findings}
    whole = replace(
        first,
        findings=first.findings
        + [one for one in second.findings if (one.stream, one.kind, one.label) not in known],
        errors=first.errors + second.errors,
        mismatches=second.mismatches,
        has_faults=first.has_faults or second.has_faults,
        changes=first.changes + second.changes,
    )
    for topic in second.notes.keys() - {CANNOT_TELL}:
        whole.note(topic, second.notes[topic])
    return whole


def _summary(selector: str, reports: Sequence[Report]) -> str:
    """Say what a selector accepts. It names no value or path, since those may be private."""
    report = next(report for report in reports if _streams(selector, report))
    streams = _streams(selector, report)
    picked = [[one for one in changes.accepted if selector in one.selectors] for changes in streams]
    labels = {one.label for one in chain(*picked)}
    size = f"{len(streams):,} of {count(report.streams, 'stream')}"
    events = _some({accepted[0].event or "the start" for accepted in picked})
    if labels == {APPLICATION}:
        return f"{selector} accepts that the application looks for its events in another place"
    if labels == {OLD_LOGS}:
        faults = [one for changes in streams if changes.stream == OLD_LOGS for one in changes.accepted]
        unread = sum(changes.stream != OLD_LOGS for changes in streams)
        events = _some({one.event or "the start" for one in faults})
        parts = [f"{count(len(faults), 'fault')} in the revision's logs (at {events})"] if faults else []
        parts += [f"{count(unread, 'new stream')} that the revision cannot read"] if unread else []
        return f"{selector} accepts {', and '.join(parts)}"
    if labels == {MENDED_STOP}:
        return f"{selector} accepts that {size} no longer stop (at {events})"
    return f"{selector} changes {_some(labels)} in {size} (first at {events})"


def _streams(selector: str, report: Report) -> list[StreamChanges]:
    """The streams in which the selector accepts something."""
    return [
        changes for changes in report.changes if any(selector in one.selectors for one in changes.accepted)
    ]


def _some(names: Collection[str]) -> str:
    more = [f"{len(names) - _LABELS_NAMED:,} more"] if len(names) > _LABELS_NAMED else []
    return ", ".join([*sorted(names)[:_LABELS_NAMED], *more])
