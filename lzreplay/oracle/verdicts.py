"""Compare what an engine does now with what was recorded."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from lzreplay.oracle.documents import Decision, Fixture, Outcome
from lzreplay.oracle.engine import EngineFactory, build_engine
from lzreplay.oracle.playthrough import Crash, play, resolve_version
from lzreplay.oracle.playthrough import Unrunnable as Unrunnable
from lzreplay.time_limit import TIMEOUT_S


@dataclass(frozen=True)
class Difference:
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
    differences: tuple[Difference, ...]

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


def differences(expected: Outcome, actual: Outcome, crash: Crash | None = None) -> tuple[Difference, ...]:
    found = list(_decision_differences(expected, actual))
    if crash:
        return (*found, crash_difference(crash, expected))
    # After a changed decision, a changed count is no news.
    if not found and expected.accepted_actions != actual.accepted_actions:
        found.append(_field(expected, "acceptedActions", expected.accepted_actions, actual.accepted_actions))
    return (*found, *_conclusion_differences(expected, actual))


def _decision_differences(expected: Outcome, actual: Outcome) -> Iterator[Difference]:
    agreed_so_far = True
    for was, now in zip(expected.decisions, actual.decisions, strict=False):
        if was.reason != now.reason:
            change = f"was {_ruling(was)}, now {_ruling(now)}"
            yield Difference(was.index, "decisions", was.action_id, change, _ruling(was), _ruling(now))
        elif was.seq != now.seq and agreed_so_far:
            change = f"`seq` was {was.seq}, now {now.seq}"
            yield Difference(was.index, "decisions", was.action_id, change, was.seq, now.seq)
        agreed_so_far &= was == now


def crash_difference(crash: Crash, expected: Outcome | None = None) -> Difference:
    if crash.action_id is None:
        return Difference(crash.at, "run", None, str(crash), None, crash.summary, crash.error)
    was = expected and _ruling(expected.decisions[crash.at])
    change = f"was {was}, now {crash.summary}" if was else crash.summary
    return Difference(crash.at, "decisions", crash.action_id, change, was, crash.summary, crash.error)


def _conclusion_differences(expected: Outcome, actual: Outcome) -> Iterator[Difference]:
    if expected.final_status != actual.final_status:
        yield _field(expected, "finalStatus", expected.final_status, actual.final_status)
    was, now = set(expected.achievements), set(actual.achievements)
    if was != now:
        changes = [f"lost `{name}`" for name in sorted(was - now)]
        changes += [f"gained `{name}`" for name in sorted(now - was)]
        change = f"`achievements` {', '.join(changes)}"
        yield Difference(len(expected.decisions), "achievements", None, change, sorted(was), sorted(now))
    if not _same_json(expected.terminal, actual.terminal):
        yield _field(expected, "terminal", expected.terminal, actual.terminal)


def _field(expected: Outcome, field: str, was: object, now: object) -> Difference:
    before, after = (json.dumps(value, ensure_ascii=False, sort_keys=True) for value in (was, now))
    return Difference(len(expected.decisions), field, None, f"`{field}` was {before}, now {after}", was, now)


def _ruling(decision: Decision) -> str:
    return "accepted" if decision.accepted else f"rejected (`{decision.reason}`)"


def _same_json(left: object, right: object) -> bool:
    """JSON's equality: 1 is 1.0, as in Python, but it is not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same_json(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same_json, left, right))
    return left == right and isinstance(left, bool) == isinstance(right, bool)
