"""Run every pair of a corpus."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from lzreplay.errors import ReplayProofError, ReplaySubjectError, ReplayUsageError
from lzreplay.oracle.engine import EngineFactory, build_engine
from lzreplay.oracle.pairs import Pair, find_pairs
from lzreplay.oracle.playthrough import Unrunnable, resolve_version
from lzreplay.oracle.verdicts import FixtureVerdict, run_fixture
from lzreplay.time_limit import TIMEOUT_S

NOTHING_RAN = "nothing ran: every fixture is unrunnable"


@dataclass(frozen=True)
class Unchecked:
    """A file is missing or malformed, or the engine broke the protocol, so there is no verdict."""

    kind: ClassVar[str] = "error"
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class PairResult:
    pair: Pair
    verdict: FixtureVerdict | Unchecked
    submissions: int = 0


@dataclass(frozen=True)
class CorpusResult:
    results: tuple[PairResult, ...]

    def of_kind(self, *kinds: str) -> list[PairResult]:
        return [result for result in self.results if result.verdict.kind in kinds]

    @property
    def outcome(self) -> str:
        """`ok`, `divergent` or `error`. A corpus in which nothing ran is an error."""
        if self.of_kind("diverged"):
            return "divergent"
        return "ok" if self.of_kind("match") and not self.of_kind("error") else "error"

    def __bool__(self) -> bool:
        """So that `assert run_corpus(...)` means what it seems to."""
        return self.outcome == "ok"


def run_corpus(
    engine: EngineFactory, path: str | os.PathLike[str], *, timeout_s: float | None = TIMEOUT_S
) -> CorpusResult:
    """One bad pair does not stop the rest. A factory is called for each, so that they share no state."""
    pairs = find_pairs(Path(path))
    # An engine that cannot be built is one error, not one for each fixture.
    build_engine(engine)
    return CorpusResult(tuple(run_pair(engine, pair, timeout_s) for pair in pairs))


def is_unrunnable(engine: EngineFactory, pair: Pair) -> bool:
    """Whether the pair's content is gone, which is known without running it."""
    fixture, _ = pair.load()
    version = resolve_version(build_engine(engine), fixture.config, fixture.campaign_version)
    return isinstance(version, Unrunnable)


def run_pair(engine: EngineFactory, pair: Pair, timeout_s: float | None = TIMEOUT_S) -> PairResult:
    try:
        fixture, expected = pair.load()
    except ReplayProofError as error:
        return PairResult(pair, Unchecked(str(error)))
    try:
        verdict = run_fixture(engine, fixture, expected, timeout_s=timeout_s)
        return PairResult(pair, verdict, len(fixture.submissions))
    except (ReplaySubjectError, ReplayUsageError) as error:
        return PairResult(pair, Unchecked(f"{pair.fixture_path}: {error}"))
