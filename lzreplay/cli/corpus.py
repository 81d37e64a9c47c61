"""`lzreplay corpus`: run a regression corpus, accept one change, or add a fixture."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path

import click

from lzreplay.cli.verdict import Verdict, bisect_option, json_option, timeout_option
from lzreplay.errors import ReplayUsageError
from lzreplay.loading import load_object
from lzreplay.oracle import ReplayCaptureError, accept_fixture, add_fixture
from lzreplay.oracle.corpus import CorpusResult, Unchecked, run_corpus
from lzreplay.oracle.inputs import parse_config, read_inputs
from lzreplay.oracle.pairs import Pair
from lzreplay.oracle.verdicts import TIMEOUT_S
from lzreplay.report.corpus import (
    accepted_changes,
    accepted_lines,
    added_lines,
    outcome_diff,
    run_document,
    run_lines,
)
from lzreplay.revisions import copy_revision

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
    check = functools.partial(run_corpus, load_object(engine), timeout_s=timeout_s)
    result = check(folder) if revision is None else _run_revision(check, folder, revision)
    return Verdict(result.outcome, run_lines(result, engine, revision), run_document(result))


@corpus.command(short_help="Regenerate the outcome of one fixture.")
@click.argument("engine")
@click.argument("fixture", type=_PATH)
@json_option
def accept(engine: str, fixture: Path) -> Verdict:
    """Regenerate the outcome of FIXTURE, the path of one NAME.fixture.json, and show what changed."""
    try:
        accepted = accept_fixture(load_object(engine), fixture)
    except ReplayCaptureError as error:
        return _not_captured(error)
    document = {
        "name": accepted.pair.name,
        "capturedUnder": accepted.fixture.captured_under,
        "changes": accepted_changes(accepted),
        "diff": outcome_diff(accepted),
    }
    return Verdict("recorded", accepted_lines(accepted), _totals(len(accepted.outcome.decisions)) | document)


@corpus.command(short_help="Make a new fixture and its outcome from submissions.")
@click.argument("engine")
@click.argument("folder", metavar="DIR", type=_PATH)
@click.argument("name")
@click.argument("submissions", type=click.Path(allow_dash=True))
@click.option("--config", metavar="JSON", help='The object that starts the run, such as \'{"seed": "7"}\'.')
@click.option(
    "--campaign-version", metavar="VERSION", help="The content version, where the engine has several."
)
@json_option
def add(
    engine: str, folder: Path, name: str, submissions: str, config: str | None, campaign_version: str | None
) -> Verdict:
    """Run SUBMISSIONS, and save them with their outcome as the pair NAME in DIR.

    SUBMISSIONS is a JSON file, or - for standard input. It holds a list of {"actionId": ..., "params": ...},
    or an object with `submissions` and, if needed, `config` and `campaignVersion`.
    """
    inputs = read_inputs(submissions)
    try:
        outcome = add_fixture(
            load_object(engine),
            folder,
            name,
            inputs.submissions,
            config=inputs.config | (parse_config(config) if config else {}),
            campaign_version=campaign_version or inputs.campaign_version,
        )
    except ReplayCaptureError as error:
        return _not_captured(error)
    pair = Pair.new(folder, name)
    document = {"name": pair.name, "files": [str(pair.fixture_path), str(pair.outcome_path)]}
    return Verdict("recorded", added_lines(pair, outcome), _totals(len(outcome.decisions)) | document)


def _run_revision(check: Callable[[Path], CorpusResult], folder: Path, revision: str) -> CorpusResult:
    # The corpus may have been moved or deleted since that revision.
    inside = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.is_dir())
    with copy_revision(revision, inside) as copy:

        def as_in_git(message: object) -> str:
            return str(message).replace(os.path.join(copy.root, ""), f"{revision}:")

        try:
            result = check(copy.counterpart(folder))
        except ReplayUsageError as error:
            raise ReplayUsageError(as_in_git(error)) from error
    return CorpusResult(
        tuple(
            dataclasses.replace(each, verdict=Unchecked(as_in_git(each.verdict)))
            if isinstance(each.verdict, Unchecked)
            else each
            for each in result.results
        )
    )


def _not_captured(error: Exception) -> Verdict:
    document = _totals(0) | {"errors": [{"stream": None, "message": str(error)}]}
    return Verdict("divergent", ["divergent: nothing was written", f"  {error}"], document)


def _totals(submissions: int) -> dict[str, object]:
    return {"streams": 1, "events": submissions, "findings": [], "errors": []}
