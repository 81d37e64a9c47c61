import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from lzreplay.atomic import atomic_write, refuse_existing
from lzreplay.cli.conclusion import conclude
from lzreplay.cli.options import (
    command_line,
    ignore_option,
    make_target,
    refuse_to_replace_inputs,
    rename_flags,
    rename_option,
    source_options,
)
from lzreplay.cli.progress import show_progress
from lzreplay.cli.prove import pin_env_option
from lzreplay.cli.verdict import Verdict, force_option, json_option, timeout_option
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.labels import parse_renames
from lzreplay.proof.compare import old_code_for, rules_for
from lzreplay.proof.labs import TIMEOUT_S
from lzreplay.proof.new_code import importing_from_this_checkout, with_path
from lzreplay.proof.prove import variable_names
from lzreplay.proof.reproduction import ShrunkFiles, comparing_test, regression_test
from lzreplay.proof.shrink import Shrinker, is_same_fault
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.text import count


@click.command()
@click.argument("subject")
@click.argument("source")
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), help="The log to write. The test goes beside it."
)
@click.option("--against", metavar="REVISION", help="Shrink what compare finds, not what prove does.")
@click.option("--label", help="Keep this label's divergence, not the first one.")
@ignore_option
@rename_option
@pin_env_option
@timeout_option(TIMEOUT_S, "event")
@force_option
@json_option
@source_options
def shrink(
    subject: str,
    source: str,
    output: Path | None,
    against: str | None,
    label: str | None,
    ignore: tuple[str, ...],
    rename: tuple[str, ...],
    pin_env: tuple[str, ...],
    timeout_s: float,
    force: bool,
    **reading: Any,
) -> Verdict:
    """Cut SOURCE down to a minimal log that diverges in the same way, and write it with a pytest test.

    The log keeps its stored form, and is named `shrunk` unless you choose.
    """
    if rename and not against:
        raise click.UsageError("--rename applies only with --against.")
    if pin_env and against:
        raise click.UsageError("--pin-env does not apply with --against, which varies nothing.")
    if output and not output.parent.is_dir():
        raise ReplayUsageError(f"cannot write {output}: there is no folder {output.parent}")
    sys.dont_write_bytecode = bool(against) or sys.dont_write_bytecode
    plan = Plan("compare" if against else "prove", rules=rules_for(ignore, parse_renames(rename)))
    importing: AbstractContextManager[list[str]] = (
        importing_from_this_checkout() if against else nullcontext([])
    )
    with (
        importing as folders,
        show_progress() as progress,
        make_target(subject, source, reading).open(progress) as session,
        old_code_for(session, against) if against else nullcontext() as old_code,
    ):
        files = ShrunkFiles.beside(
            output or Path(f"shrunk{session.source.export_suffix}"), compared=bool(against)
        )
        for path in files.all():
            refuse_to_replace_inputs(path, source)
            if not force:
                refuse_existing(path)
        shrinker = Shrinker(session, plan, old_code, timeout_s, variable_names(pin_env))
        report, difference = shrinker.find(label, explain=False)
        if not difference:
            report.finish(session.source)
            verdict = conclude(report, {})
            return replace(verdict, lines=[*verdict.lines, "", "Nothing was written."])
        keep = shrinker.shrink(difference)
        session.source.export(files.log, keep, overwrite=force)
        shrunk, files = _confirm_and_write_test(shrinker, difference.finding, files, force)
    return _verdict(shrunk, keep, files, folders)


def _confirm_and_write_test(
    shrinker: Shrinker, finding: ReplayDivergence, files: ShrunkFiles, force: bool
) -> tuple[Report, ShrunkFiles]:
    """Check the log again, as the test will read it. Returns that report, and the files written."""
    target, rules = replace(shrinker.session.target, source=str(files.log), streams=()), shrinker.plan.rules
    with target.open() as session:
        again = replace(shrinker, session=session)
        report, _ = again.find(None, explain=True)
        if not any(is_same_fault(finding, found) for found in report.findings):
            raise ReplayProofError(
                f"{files.log} was written, but does not diverge in the same way when read back"
            )
        report.finish(session.source)
        old = again.old_results() if files.fingerprint else None
        if files.fingerprint and old and old.fingerprint:
            old.fingerprint.save(files.fingerprint)
        else:
            files = replace(files, fingerprint=None)
    secret = {option.name for option in session.adapter.options if option.kind == "connection"}
    given = {**target.options, "ignore": rules.ignore, "rename": dict(rules.rename)}
    given["pin_env"] = sorted(shrinker.pinned)
    options = {name: value for name, value in given.items() if value and name not in secret}
    if old and old.needs_pinning and again.old_code:
        more = "--against", again.old_code.commit, *rename_flags(rules.rename)
        words = shlex.split(command_line("compare", target, *more, ignore=rules.ignore))
        text = comparing_test(target.subject, words[words.index("--against") :], finding, files)
    else:
        text = regression_test(target.subject, options, finding, files, old.faults if old else None)
    with atomic_write(files.test, overwrite=force) as file:
        file.write(text.encode())
    return report, files


def _verdict(
    report: Report, keep: Mapping[str, Sequence[int]], files: ShrunkFiles, folders: Sequence[str]
) -> Verdict:
    verdict = conclude(report, {"To replay it": with_path(folders, shlex.join(["pytest", str(files.test)]))})
    size = count(sum(map(len, keep.values())), "event")
    if len(keep) > 1:
        size += f" in {len(keep)} streams"
    headline = f"{verdict.outcome}: shrunk to {size}, and wrote {', '.join(map(str, files.all()))}"
    written = {
        "kept": keep,
        "output": str(files.log),
        "test": str(files.test),
        "fingerprint": files.fingerprint and str(files.fingerprint),
    }
    return Verdict(verdict.outcome, [headline, *verdict.lines[1:]], {**verdict.document, **written})
