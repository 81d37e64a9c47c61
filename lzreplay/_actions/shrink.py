"""Cut a diverging source down to a minimal log, and write it with a test."""

import re
import shlex
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from lzreplay._actions.command_lines import arguments
from lzreplay._actions.compare import in_this_checkout
from lzreplay._actions.export import check_of_export, write_export
from lzreplay._base.atomic import atomic_write, refuse_existing, refuse_to_replace_inputs
from lzreplay._base.text import count
from lzreplay._check.check import Check
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._check.session import Session, open_session
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._proof.comparison.compare import old_code_for, rules_to_compare
from lzreplay._proof.revision.new_code import with_path
from lzreplay._proof.shrinking.reproduction import FromVariables, ShrunkFiles, comparing_test, regression_test
from lzreplay._proof.shrinking.shrink import Shrinker, is_same_fault
from lzreplay._replay.plan import Plan
from lzreplay.errors import ReplayProofError, ReplayUsageError


@dataclass(frozen=True)
class Shrink:
    """Shrink what `Compare` finds if the check has `against`, and otherwise what `Prove` does.

    `output` is the log to write, and the test goes beside it. `label` picks the divergence to keep.
    """

    name: ClassVar[str] = "shrink"
    output: Path | None = None
    label: str | None = None
    overwrite: bool = False

    def perform(self, check: Check, progress: Progress | None) -> Report:
        self._refuse_nonsense(check)
        # A config may ask for reach, which a cut log must not answer for.
        check = replace(check, reach=False, reach_data=None)
        report = self._shrink(check, progress)
        if report.passed and check.configured and check.against == check.configured.against is not None:
            # A config's revision is for `compare`, and must not keep `prove`'s findings from being shrunk.
            return self._shrink(replace(check, against=None, rename={}), progress)
        return report

    def _shrink(self, check: Check, progress: Progress | None) -> Report:
        against = check.against
        with ExitStack() as stack:
            folders = stack.enter_context(in_this_checkout()) if against else []
            session = stack.enter_context(open_session(check, progress))
            old_code = stack.enter_context(old_code_for(session, against)) if against else None
            rules = rules_to_compare(check, old_code) if old_code else check.rules
            session.check = replace(session.check, rename=rules.rename)
            plan = Plan("compare" if against else "prove", rules=rules, reads_properties=bool(against))
            log = self.output or Path(f"shrunk{session.source.export_suffix}")
            files = ShrunkFiles.beside(log, compared=bool(against))
            for path in files.all():
                refuse_to_replace_inputs(path, check.source)
                if not self.overwrite:
                    refuse_existing(path)
            shrinker = Shrinker(session, plan, old_code)
            report, difference = shrinker.find(self.label, explain=False)
            if not difference:
                session.conclude(report)
                return replace(report, closing="Nothing was written.")
            keep = shrinker.shrink(difference)
            write_export(session, files.log, keep, overwrite=self.overwrite)
            report, files = self._confirm_and_write_test(shrinker, difference.finding, files)
        size = count(sum(map(len, keep.values())), "event")
        if len(keep) > 1:
            size += f" in {len(keep)} streams"
        report.summary = f"shrunk to {size}, and wrote {', '.join(map(str, files.all()))}"
        report.next_steps = {"To replay it": with_path(folders, shlex.join(["pytest", str(files.test)]))}
        report.details = {
            "kept": keep,
            "output": str(files.log),
            "test": str(files.test),
            "fingerprint": files.fingerprint and str(files.fingerprint),
        }
        return report

    def _refuse_nonsense(self, check: Check) -> None:
        flags = check.configured or Check()
        if check.rename != flags.rename and not check.against:
            raise ReplayUsageError("--rename applies only with --against.")
        if check.pin_env != flags.pin_env and check.against:
            raise ReplayUsageError("--pin-env does not apply with --against, which varies nothing.")
        if self.output and not self.output.parent.is_dir():
            raise ReplayUsageError(f"cannot write {self.output}: there is no folder {self.output.parent}")
        if not isinstance(check.subject, str):
            raise ReplayUsageError(
                "the test that shrink writes must name the subject, so give its module:name"
            )

    def _confirm_and_write_test(
        self, shrinker: Shrinker, finding: ReplayDivergence, files: ShrunkFiles
    ) -> tuple[Report, ShrunkFiles]:
        """Check the log again, as the test will read it. Returns that report, and the files written."""
        check = replace(check_of_export(shrinker.session, files.log), ignore=shrinker.plan.rules.ignore)
        with open_session(check) as session:
            again = replace(shrinker, session=session)
            report, _ = again.find(None, explain=True)
            if not any(is_same_fault(finding, found) for found in report.findings):
                raise ReplayProofError(
                    f"{files.log} was written, but does not diverge in the same way when read back"
                )
            session.conclude(report)
            old = again.old_results() if files.fingerprint else None
            if old and old.fingerprint and _is_of_a_property(finding, old.fingerprint, session.check):
                old = replace(old, fingerprint=None, needs_pinning=True)
            if files.fingerprint and old and old.fingerprint:
                old.fingerprint.save(files.fingerprint)
            else:
                files = replace(files, fingerprint=None)
        if old and old.needs_pinning and again.old_code:
            flags = arguments("compare", replace(check, against=again.old_code.commit))[2:]
            text = comparing_test(check.subject, flags, finding, files)
        else:
            text = regression_test(
                check.subject, _keywords(session), finding, files, old.faults if old else None
            )
        with atomic_write(files.test, overwrite=self.overwrite) as file:
            file.write(text.encode())
        return report, files


def _is_of_a_property(finding: ReplayDivergence, fingerprint: ReplayFingerprint, check: Check) -> bool:
    """Whether the finding is of a property. No fingerprint holds those, so its test must compare."""
    names = {finding.label, check.rules.old_label(finding.label or "")}
    return finding.kind == "value" and names.isdisjoint(fingerprint.stream(finding.stream).labels)


def _keywords(session: Session) -> dict[str, object]:
    """The keywords that give a harness the session's check, less any secrets."""
    check, options = session.check, session.choice.options
    given = {name: value for name, value in check.options.items() if options[name].kind != "connection"}
    given |= {
        name: getattr(check, name) for name in ("setup", "adapter", "observe", "ignore", "rename", "pin_env")
    }
    # The test gets the password from PGPASSWORD.
    given["scratch_db"] = re.sub(
        r"(://[^:@/]*):[^@]*(?=@)|(?<=[?&])\w*password=[^&]*&?", r"\1", check.scratch_db or ""
    )
    kept = {name: value for name, value in given.items() if value and name not in check.templates}
    if template := check.templates.get("scratch_db"):
        kept["scratch_db"] = FromVariables(template)
    return kept
