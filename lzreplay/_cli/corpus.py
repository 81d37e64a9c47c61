"""`lzreplay corpus`: run a regression corpus, accept one change, or add a fixture."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from lzreplay._check.check import Check
from lzreplay._cli.conclusion import run_and_conclude
from lzreplay._cli.options import as_typed_here, named_check
from lzreplay._cli.outputs import output_options
from lzreplay._cli.verdict import Verdict, bisect_option, json_option, setup_option, timeout_option
from lzreplay._project.kinds import CORPUS
from lzreplay._workers.time_limit import TIMEOUT_S
from lzreplay.oracle.actions import AcceptFixture, AddFixture, RunCorpus, configured_run
from lzreplay.oracle.documents import parse_config, read_submissions

_corpus_argument = click.argument("words", nargs=-1, required=True, metavar="(CHECK | ENGINE DIR)")
_timeout_option = timeout_option(TIMEOUT_S, "submission")


@click.group()
def corpus() -> None:
    """Check what is accepted, rejected and concluded.

    ENGINE is module:name, an engine or its factory. CHECK is the name of a configured corpus.
    """


@corpus.command(short_help="Run every fixture, and compare with its outcome.")
@_corpus_argument
@click.option("--corpus-from", metavar="REV", help="Take the corpus from a git revision, such as a tag.")
@setup_option
@_timeout_option
@output_options
@bisect_option
@json_option
def run(words: tuple[str, ...], **flags: Any) -> Verdict:
    """Run every fixture in DIR, and compare with its recorded outcome. DIR may also be one fixture."""
    return run_and_conclude(*_from_words(words, **flags))


@corpus.command(short_help="Regenerate the outcome of one fixture.")
@click.argument("engine", metavar="(CHECK | ENGINE)")
@click.argument("fixture")
@setup_option
@_timeout_option
@json_option
def accept(engine: str, fixture: str, **flags: Any) -> Verdict:
    """Regenerate the outcome of FIXTURE, the path of one NAME.fixture.json, and show what changed."""
    return run_and_conclude(_from_words((engine, fixture), **flags)[0], AcceptFixture())


@corpus.command(short_help="Make a new fixture and its outcome from submissions.")
@_corpus_argument
@click.argument("name")
@click.argument("submissions", type=click.Path(allow_dash=True))
@click.option("--config", metavar="JSON", help='The object that starts the run, such as \'{"seed": "7"}\'.')
@click.option(
    "--campaign-version", metavar="VERSION", help="The content version, where the engine has several."
)
@setup_option
@_timeout_option
@json_option
def add(
    words: tuple[str, ...],
    name: str,
    submissions: str,
    config: str | None,
    campaign_version: str | None,
    **flags: Any,
) -> Verdict:
    """Run SUBMISSIONS, and save them with their outcome as the pair NAME in DIR.

    SUBMISSIONS is a JSON file, or - for standard input. It holds a list of {"actionId": ..., "params": ...},
    or an object with `submissions` and, if needed, `config` and `campaignVersion`.
    """
    given = read_submissions(submissions)
    whole_config = given.config | (parse_config(config) if config else {})
    action = AddFixture(name, given.submissions, whole_config, campaign_version or given.campaign_version)
    return run_and_conclude(_from_words(words, **flags)[0], action)


def _from_words(words: tuple[str, ...], setup: str | None, **flags: Any) -> tuple[Check, RunCorpus]:
    engine, *paths = words
    if len(paths) > 1:
        raise click.UsageError(f"Got unexpected extra argument ({paths[1]})")
    flags = {name: value for name, value in flags.items() if value is not None}
    check = named_check(engine, "corpus", CORPUS, setup=setup, **flags) or Check(
        engine, setup=setup, options=flags
    )
    if not (paths or check.source):
        raise click.UsageError("Missing argument 'DIR'.")
    return configured_run(replace(check, source=as_typed_here(Path(paths[0]))) if paths else check)
