"""Check the working tree against a git revision, and say what to do if they differ."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from lzreplay._actions.accept_advice import IF_RENAMED, likely_renames
from lzreplay._actions.command_lines import suggest
from lzreplay._actions.shared_differences import list_what_the_fingerprint_shares
from lzreplay._actions.verify import accept_to_compare
from lzreplay._base.patches import set_for_now
from lzreplay._check.addresses import APPLICATION
from lzreplay._check.check import Check
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._check.session import open_session
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._proof.comparison.acceptances import OLD_LOGS
from lzreplay._proof.comparison.changed_lines import Change
from lzreplay._proof.comparison.compare import compare_with, old_code_for
from lzreplay._proof.comparison.faults import SHARED_FAULTS
from lzreplay._proof.comparison.old_logs import OF_OLD_LOGS
from lzreplay._proof.revision.new_code import importing_from_this_checkout, with_path
from lzreplay._proof.shrinking.reproduction import ShrunkFiles
from lzreplay.errors import ReplayProofError, ReplayUsageError


@dataclass(frozen=True)
class Compare:
    """In a finding, `expected` is the revision's value, and `actual` the working tree's."""

    name: ClassVar[str] = "compare"

    def perform(self, check: Check, progress: Progress | None) -> Report:
        if not check.against:
            raise ReplayUsageError("compare needs --against, with the git revision that has the old code")
        with (
            in_this_checkout() as folders,
            open_session(check, progress) as session,
            old_code_for(session, check.against) as old_code,
        ):
            report = compare_with(session, old_code, change=Change(old_code))
            list_what_the_fingerprint_shares(check, report)
            if check.require_reach:
                _require_reach(report)
            suffix = session.source.export_suffix
            report.next_steps = accept_to_compare(report, check, old_code)
            if not check.name and (renames := likely_renames(report)):
                report.next_steps = suggest(
                    IF_RENAMED, "compare", replace(check, rename={**check.rename, **renames})
                )
        # `shrink` and `prove` read only today's source.
        findings = [
            one for one in report.findings if not one.stream.endswith((OF_OLD_LOGS, OLD_LOGS, APPLICATION))
        ]
        if findings:
            more = _free_output(suffix)
            # Otherwise it might shrink a difference that was let pass.
            if findings[0].label and any(one.accepted or one.added for one in report.changes):
                more += ["--label", findings[0].label]
            report.next_steps |= suggest("To cut the log down to a test", "shrink", check, *more)
        shares_faults = report.outcome == "error" and SHARED_FAULTS in report.notes
        if shares_faults or findings or "not_varied" in report.notes:
            purpose = "To see the faults" if shares_faults else "To look for a hidden input"
            prove = suggest(
                purpose, "prove", check.with_keywords(ignore=(*check.ignore, *_under_new_names(check)))
            )
            report.next_steps |= {name: with_path(folders, command) for name, command in prove.items()}
        return report


def _require_reach(report: Report) -> None:
    if report.passed and (changed := report.reach.changed_lines) and changed.shortfall:
        report.summary = changed.shortfall
        message = f"--require-reach needs events that reach each changed line, such as {changed.unreached[0]}"
        report.errors.append((None, ReplayProofError(message)))


def _under_new_names(check: Check) -> Iterator[str]:
    """Selectors for what is ignored by its old name, since `prove` takes no renames."""
    for old, new in check.rename.items():
        if LabelRules(check.ignore).ignores(old) and not LabelRules(check.ignore).ignores(new):
            yield new
        for selector in check.ignore:
            before, name, after = selector.partition(old)
            if name and before[-1:] in ("", ":") and after[:1] in ("", ":", ".", "[") and selector != old:
                yield before + new + after


@contextmanager
def in_this_checkout() -> Iterator[list[str]]:
    """Import the working tree's code, and add not even `__pycache__` to it."""
    with ExitStack() as patches, importing_from_this_checkout() as folders:
        set_for_now(patches, sys, "dont_write_bytecode", True)
        yield folders


def _free_output(suffix: str) -> list[str]:
    """The option that `shrink` needs if files of an earlier run have its usual names."""
    logs = (Path(f"shrunk{number if number > 1 else ''}{suffix}") for number in itertools.count(1))
    free = next(
        log for log in logs if not any(map(Path.exists, ShrunkFiles.beside(log, compared=True).all()))
    )
    return [] if free == Path(f"shrunk{suffix}") else ["--output", str(free)]
