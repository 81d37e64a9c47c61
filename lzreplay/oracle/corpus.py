"""Compare what an engine does now with what was recorded, for one fixture or a whole corpus."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from lzreplay._workers.time_limit import TIMEOUT_S
from lzreplay.errors import ReplayProofError, ReplaySubjectError, ReplayUsageError
from lzreplay.oracle.documents import Decision, Fixture, Outcome
from lzreplay.oracle.engine import EngineFactory, build_engine
from lzreplay.oracle.pairs import FixturePair, find_pairs
from lzreplay.oracle.playthrough import Crash, Unrunnable, play, resolve_version


@dataclass(frozen=True)
class OutcomeChange:
    """`field` is the outcome's field. `action_id` is set where the difference is one submission's."""

    at: int
    field: str
    action_id: str | None
    change: str
    expected: Any
    actual: Any
    error: BaseException | None = None

    def __str__(self) -> str:
        if self.action_id is None:
            return self.change
        return f"submission {self.at}, `{self.action_id}`: {self.change}"


@dataclass(frozen=True)
class Match:
    kind: ClassVar[str] = "match"


@dataclass(frozen=True)
class Diverged:
    """`differences` holds every one, in order, so that an intended change cannot hide another."""

    kind: ClassVar[str] = "diverged"
    captured_under: str
    running_under: str
    expected: Outcome
    actual: Outcome
    differences: tuple[OutcomeChange, ...]

    @property
    def at(self) -> int:
        """The index of the first decision that differs or, if all agree, the number of submissions."""
        return self.differences[0].at

    def __str__(self) -> str:
        return str(self.differences[0])


FixtureVerdict = Match | Diverged | Unrunnable


def run_fixture(
    engine: EngineFactory, fixture: Fixture, expected: Outcome, *, timeout_s: float | None = TIMEOUT_S
) -> FixtureVerdict:
    """A submission that lasts longer than `timeout_s` has hung, which is a divergence."""
    fixture.require_parallel(expected)
    built = build_engine(engine)
    version = resolve_version(built, fixture.config, fixture.campaign_version)
    if isinstance(version, Unrunnable):
        return version
    actual, crash = play(built, fixture, version, timeout_s)
    if found := differences(expected, actual, crash):
        return Diverged(fixture.captured_under, built.version, expected, actual, found)
    return Match()


def differences(expected: Outcome, actual: Outcome, crash: Crash | None = None) -> tuple[OutcomeChange, ...]:
    found = list(_decision_differences(expected, actual))
    if crash:
        return (*found, crash_difference(crash, expected))
    # After a changed decision, a changed count is no news.
    if not found and expected.accepted_actions != actual.accepted_actions:
        found.append(_field(expected, "acceptedActions", expected.accepted_actions, actual.accepted_actions))
    return (*found, *_conclusion_differences(expected, actual))


def _decision_differences(expected: Outcome, actual: Outcome) -> Iterator[OutcomeChange]:
    agreed_so_far = True
    for was, now in zip(expected.decisions, actual.decisions, strict=False):
        if was.reason != now.reason:
            change = f"was {_ruling(was)}, now {_ruling(now)}"
            yield OutcomeChange(was.index, "decisions", was.action_id, change, _ruling(was), _ruling(now))
        elif was.seq != now.seq and agreed_so_far:
            change = f"`seq` was {was.seq}, now {now.seq}"
            yield OutcomeChange(was.index, "decisions", was.action_id, change, was.seq, now.seq)
        agreed_so_far &= was == now


def crash_difference(crash: Crash, expected: Outcome | None = None) -> OutcomeChange:
    if crash.action_id is None:
        return OutcomeChange(crash.at, "run", None, str(crash), None, crash.summary, crash.error)
    was = expected and _ruling(expected.decisions[crash.at])
    change = f"was {was}, now {crash.summary}" if was else crash.summary
    return OutcomeChange(crash.at, "decisions", crash.action_id, change, was, crash.summary, crash.error)


def _conclusion_differences(expected: Outcome, actual: Outcome) -> Iterator[OutcomeChange]:
    if expected.final_status != actual.final_status:
        yield _field(expected, "finalStatus", expected.final_status, actual.final_status)
    was, now = set(expected.achievements), set(actual.achievements)
    if was != now:
        changes = [f"lost `{name}`" for name in sorted(was - now)]
        changes += [f"gained `{name}`" for name in sorted(now - was)]
        change = f"`achievements` {', '.join(changes)}"
        yield OutcomeChange(len(expected.decisions), "achievements", None, change, sorted(was), sorted(now))
    if not _same_json(expected.terminal, actual.terminal):
        yield _field(expected, "terminal", expected.terminal, actual.terminal)


def _field(expected: Outcome, field: str, was: object, now: object) -> OutcomeChange:
    before, after = (json.dumps(value, ensure_ascii=False, sort_keys=True) for value in (was, now))
    return OutcomeChange(
        len(expected.decisions), field, None, f"`{field}` was {before}, now {after}", was, now
    )


def _ruling(decision: Decision) -> str:
    return "accepted" if decision.accepted else f"rejected (`{decision.reason}`)"


def _same_json(left: object, right: object) -> bool:
    """JSON's equality: 1 is 1.0, as in Python, but it is not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same_json(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same_json, left, right))
    return left == right and isinstance(left, bool) == isinstance(right, bool)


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
    pair: FixturePair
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


def is_unrunnable(engine: EngineFactory, pair: FixturePair) -> bool:
    """Whether the pair's content is gone, which is known without running it."""
    fixture, _ = pair.load()
    version = resolve_version(build_engine(engine), fixture.config, fixture.campaign_version)
    return isinstance(version, Unrunnable)


def run_pair(engine: EngineFactory, pair: FixturePair, timeout_s: float | None = TIMEOUT_S) -> PairResult:
    try:
        fixture, expected = pair.load()
    except ReplayProofError as error:
        return PairResult(pair, Unchecked(str(error)))
    try:
        verdict = run_fixture(engine, fixture, expected, timeout_s=timeout_s)
        return PairResult(pair, verdict, len(fixture.submissions))
    except (ReplaySubjectError, ReplayUsageError) as error:
        return PairResult(pair, Unchecked(f"{pair.fixture_path}: {error}"))
