"""`lzreplay corpus`: run a regression corpus, accept one change, or add a fixture."""

from pathlib import Path

import click

from lzreplay.cli.conclusion import run_and_conclude
from lzreplay.cli.verdict import Verdict, bisect_option, json_option, timeout_option
from lzreplay.oracle.actions import AcceptFixture, AddFixture, RunCorpus
from lzreplay.oracle.documents import parse_config, read_submissions
from lzreplay.replay.check import TIMEOUT_S, Check

_PATH = click.Path(path_type=Path)


@click.group()
def corpus() -> None:
    """Check what is accepted, rejected and concluded. ENGINE is module:name, an engine or its factory."""


@corpus.command(short_help="Run every fixture, and compare with its outcome.")
@click.argument("engine")
@click.argument("folder", metavar="DIR", type=_PATH)
@click.option("--corpus-from", "revision", metavar="REV", help="Take DIR from a git revision, such as a tag.")
@timeout_option(TIMEOUT_S, "submission")
@bisect_option
@json_option
def run(engine: str, folder: Path, revision: str | None, timeout_s: float) -> Verdict:
    """Run every fixture in DIR, and compare with its recorded outcome. DIR may also be one fixture."""
    return run_and_conclude(Check(engine, folder, timeout_s=timeout_s), RunCorpus(revision))


@corpus.command(short_help="Regenerate the outcome of one fixture.")
@click.argument("engine")
@click.argument("fixture", type=_PATH)
@timeout_option(TIMEOUT_S, "submission")
@json_option
def accept(engine: str, fixture: Path, timeout_s: float) -> Verdict:
    """Regenerate the outcome of FIXTURE, the path of one NAME.fixture.json, and show what changed."""
    return run_and_conclude(Check(engine, fixture, timeout_s=timeout_s), AcceptFixture())


@corpus.command(short_help="Make a new fixture and its outcome from submissions.")
@click.argument("engine")
@click.argument("folder", metavar="DIR", type=_PATH)
@click.argument("name")
@click.argument("submissions", type=click.Path(allow_dash=True))
@click.option("--config", metavar="JSON", help='The object that starts the run, such as \'{"seed": "7"}\'.')
@click.option(
    "--campaign-version", metavar="VERSION", help="The content version, where the engine has several."
)
@timeout_option(TIMEOUT_S, "submission")
@json_option
def add(
    engine: str,
    folder: Path,
    name: str,
    submissions: str,
    config: str | None,
    campaign_version: str | None,
    timeout_s: float,
) -> Verdict:
    """Run SUBMISSIONS, and save them with their outcome as the pair NAME in DIR.

    SUBMISSIONS is a JSON file, or - for standard input. It holds a list of {"actionId": ..., "params": ...},
    or an object with `submissions` and, if needed, `config` and `campaignVersion`.
    """
    given = read_submissions(submissions)
    whole_config = given.config | (parse_config(config) if config else {})
    action = AddFixture(name, given.submissions, whole_config, campaign_version or given.campaign_version)
    return run_and_conclude(Check(engine, folder, timeout_s=timeout_s), action)
