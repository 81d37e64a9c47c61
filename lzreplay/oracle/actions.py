"""What `run` can do with a check whose subject is an engine, and whose source is a corpus."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from lzreplay._base.revisions import copy_revision
from lzreplay._check.check import Check
from lzreplay._check.code import code_of
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._workers.time_limit import TimeLimit
from lzreplay.errors import ReplayUsageError
from lzreplay.oracle.baselines import ReplayCaptureError, accept_fixture, add_fixture
from lzreplay.oracle.corpus import CorpusResult, Unchecked, run_corpus
from lzreplay.oracle.documents import Submission
from lzreplay.oracle.pairs import FixturePair
from lzreplay.oracle.reports import accepted_report, added_report, not_captured_report, run_report


@dataclass(frozen=True)
class RunCorpus:
    """Run every fixture. With a `revision`, the corpus is taken from git."""

    name: ClassVar[str] = "corpus"
    revision: str | None = None

    def perform(self, check: Check, progress: Progress | None) -> Report:
        with code_of(check) as engine, TimeLimit(check.timeout_s):
            if self.revision is None:
                result = run_corpus(engine, check.source, timeout_s=check.timeout_s)
            else:
                result = _run_revision(engine, Path(check.source), self.revision, check.timeout_s)
            return run_report(result, check, self.revision)


def configured_run(given: Check) -> tuple[Check, RunCorpus]:
    """The check and the run that `given.options` describe, with the keys of `corpus run` and the config."""
    check = replace(given, timeout_s=given.options.get("timeout", given.timeout_s), options={})
    return check, RunCorpus(given.options.get("corpus_from"))


@dataclass(frozen=True)
class AcceptFixture:
    """Regenerate the outcome of the one fixture that is the source."""

    name: ClassVar[str] = "corpus accept"

    def perform(self, check: Check, progress: Progress | None) -> Report:
        with code_of(check) as engine, TimeLimit(check.timeout_s):
            try:
                return accepted_report(accept_fixture(engine, check.source, timeout_s=check.timeout_s))
            except ReplayCaptureError as error:
                return not_captured_report(self.name, FixturePair.at(Path(check.source)), error)


@dataclass(frozen=True)
class AddFixture:
    """Run the submissions, and save them with their outcome as a new pair."""

    name: ClassVar[str] = "corpus add"
    fixture_name: str
    submissions: Sequence[Submission]
    config: Mapping[str, Any] = field(default_factory=dict)
    campaign_version: str | None = None

    def perform(self, check: Check, progress: Progress | None) -> Report:
        pair = FixturePair.new(Path(check.source), self.fixture_name)
        with code_of(check) as engine, TimeLimit(check.timeout_s):
            try:
                outcome = add_fixture(
                    engine,
                    pair.folder,
                    pair.name,
                    self.submissions,
                    config=self.config,
                    campaign_version=self.campaign_version,
                    timeout_s=check.timeout_s,
                )
            except ReplayCaptureError as error:
                return not_captured_report(self.name, pair, error)
        return added_report(pair, outcome)


def _run_revision(engine: Any, folder: Path, revision: str, timeout_s: float) -> CorpusResult:
    # The corpus may have been moved or deleted since that revision.
    inside = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.is_dir())
    with copy_revision(revision, inside) as copy:

        def as_in_git(message: object) -> str:
            return str(message).replace(os.path.join(copy.root, ""), f"{revision}:")

        try:
            result = run_corpus(engine, copy.counterpart(folder), timeout_s=timeout_s)
        except ReplayUsageError as error:
            raise ReplayUsageError(as_in_git(error)) from error
    return CorpusResult(
        tuple(
            replace(each, verdict=Unchecked(as_in_git(each.verdict)))
            if isinstance(each.verdict, Unchecked)
            else each
            for each in result.results
        )
    )
