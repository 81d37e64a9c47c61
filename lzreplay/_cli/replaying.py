"""The commands that run one check. Each imports its action only when it is run."""

from pathlib import Path

import click

from lzreplay._check.check import Check
from lzreplay._cli.conclusion import run_and_conclude
from lzreplay._cli.options import FILE, check_command, source_as_typed_here
from lzreplay._cli.outputs import output_options
from lzreplay._cli.verdict import Verdict, bisect_option, force_option

_PATH = click.Path(path_type=Path)
_NO_FINGERPRINT = "this check has no `fingerprint` in the config. Add one, or name the file here."


@check_command("subject", "source")
@click.option("--output", "-o", type=FILE, help="Where to write the fingerprint, unless the config says.")
@force_option
@click.option("--extend", is_flag=True, help="Verify the fingerprint that is there, then add the new events.")
def record(check: Check, output: Path | None, force: bool, extend: bool) -> Verdict:
    """Fingerprint what SOURCE rebuilds to under SUBJECT.

    SUBJECT is module:name. SOURCE is a file, a folder or a URL, and is only read.
    """
    from lzreplay._actions.record import Record

    if not output and not check.fingerprint:
        raise click.UsageError(_NO_FINGERPRINT if check.name else "Missing option '--output' / '-o'.")
    return run_and_conclude(check.with_keywords(fingerprint=output), Record(overwrite=force, extend=extend))


@check_command("subject", "source", "fingerprint")
@output_options
@bisect_option
def verify(check: Check) -> Verdict:
    """Check that SOURCE still rebuilds to the fingerprint in FILE.

    The stride and the reading options are those that FILE was recorded with, unless given.
    """
    from lzreplay._actions.verify import Verify

    if not check.fingerprint:
        raise click.UsageError(_NO_FINGERPRINT)
    return run_and_conclude(check, Verify())


@check_command("subject", "source")
@output_options
@bisect_option
def prove(check: Check) -> Verdict:
    """Check that what SOURCE rebuilds to depends on SOURCE alone.

    It is replayed in fresh interpreters, with the clock, randomness, time zone, hash seed,
    environment and more varied. A difference is reported with its cause and its line.
    """
    from lzreplay._actions.prove import Prove

    return run_and_conclude(check, Prove())


@check_command("subject", "source")
@output_options
@bisect_option
def compare(check: Check) -> Verdict:
    """Replay SOURCE under a git revision and under the working tree, and show what differs.

    The revision's value is shown as expected, and the working tree's as actual.
    """
    from lzreplay._actions.compare import Compare

    return run_and_conclude(check, Compare())


@check_command("subject", "source")
@click.option("--output", "-o", type=_PATH, help="The log to write. The test goes beside it.")
@click.option("--label", help="Keep this label's divergence, not the first one.")
@force_option
def shrink(check: Check, output: Path | None, label: str | None, force: bool) -> Verdict:
    """Cut SOURCE down to a minimal log that diverges in the same way, and write it with a pytest test.

    It shrinks what prove finds or, with --against, what compare does. The log keeps its stored
    form, and is named `shrunk` unless you choose.
    """
    from lzreplay._actions.shrink import Shrink

    return run_and_conclude(check, Shrink(output, label, overwrite=force))


@check_command("[subject]", "source")
@click.option("--output", "-o", type=_PATH, required=True, help="The file or folder to write.")
@force_option
def export(check: Check, output: Path, force: bool) -> Verdict:
    """Save SOURCE as files, in its stored form. What is encrypted stays encrypted.

    An event store needs its application as SUBJECT.
    """
    from lzreplay._actions.export import Export

    return run_and_conclude(check, Export(output, overwrite=force))


@check_command("subject", "source")
@click.option("--from", "origin", metavar="SOURCE", help="With NAME: the store to take the sample of.")
@click.option("--output", "-o", type=_PATH, help="The file or folder to write. Default: the source of NAME.")
@force_option
def sample(check: Check, origin: str | None, output: Path | None, force: bool) -> Verdict:
    """Save a few whole streams of SOURCE that cover its branches, event types and rare values.

    A sample that is there is kept, and gains only what covers something new. --force starts afresh.
    """
    from lzreplay._actions.sample import Sample

    if origin and not check.name:
        raise click.UsageError("--from goes with the name of a check. Here, SOURCE is already the store.")
    check = check.with_keywords(source=origin and source_as_typed_here(origin))
    return run_and_conclude(check, Sample(output, overwrite=force))
