"""Drive one run, and project what happened to an outcome."""

import copy
import enum
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from lzreplay._base.user_code import describe_failure
from lzreplay._workers.time_limit import TimeLimit
from lzreplay.errors import ReplayHangError, ReplaySubjectError, ReplayUsageError
from lzreplay.oracle.documents import Decision, Fixture, Outcome, as_json, campaign_id_of
from lzreplay.oracle.engine import (
    Engine,
    IdSource,
    Rejected,
    Run,
    require_finished,
    require_methods,
    require_no_refusal,
)


@dataclass(frozen=True)
class Unrunnable:
    """The engine has dropped the content that a fixture needs. Somebody chose that, so it does not fail."""

    kind: ClassVar[str] = "unrunnable"
    reason: Literal["campaign_withdrawn", "campaign_version_missing"]
    campaign_id: str
    campaign_version: str | None

    def __str__(self) -> str:
        if self.reason == "campaign_withdrawn":
            return f"{self.reason}: the engine no longer has `{self.campaign_id}`"
        return f"{self.reason}: the engine has no version `{self.campaign_version}` of `{self.campaign_id}`"


@dataclass(frozen=True)
class Crash:
    """A hang, or an exception other than a rejection. `action_id` is set if it was a submission's."""

    at: int
    action_id: str | None
    during: str
    error: BaseException

    @property
    def summary(self) -> str:
        if isinstance(self.error, ReplayHangError):
            return f"hung ({self.error.first.location or 'in a library'}): {self.error.first.detail}"
        return f"raised {describe_failure(self.error)}"

    def __str__(self) -> str:
        return f"{self.during} {self.summary}"


def resolve_version(engine: Engine, config: dict[str, Any], pinned: str | None) -> str | Unrunnable:
    """The content version to start. It is empty where there is no versioned content."""
    campaign_id = campaign_id_of(config)
    if campaign_id is None or not hasattr(engine, "versions"):
        return pinned or ""
    try:
        versions = _identifiers(engine.versions(campaign_id), "versions()")
    except ReplaySubjectError:
        raise
    except (Exception, SystemExit) as error:
        raise ReplaySubjectError(
            f"versions({campaign_id!r}) raised {describe_failure(error)}. "
            "For content that is withdrawn, return an empty list."
        ) from error
    if not versions:
        return Unrunnable("campaign_withdrawn", campaign_id, pinned)
    if pinned is not None:
        return pinned if pinned in versions else Unrunnable("campaign_version_missing", campaign_id, pinned)
    if len(versions) > 1:
        raise ReplayUsageError(
            f"`campaignVersion` must say which version of `{campaign_id}` to run: {', '.join(versions)}"
        )
    return versions[0]


def start_run(engine: Engine, config: dict[str, Any], version: str) -> Run:
    ids = IdSource()
    own_config = copy.deepcopy(config)
    if own_config.get("seed") is None:
        own_config["seed"] = ids.new_seed()
    run = engine.start(own_config, version, ids)
    require_finished(run, "start()")
    require_methods(run, "a run", "submit", "status", "achievements", "terminal")
    return run


class Playthrough:
    """The decisions that one run has made so far."""

    def __init__(self) -> None:
        self.decisions: list[Decision] = []
        self._accepted = 0

    def submit(self, run: Run, action_id: str, params: Mapping[str, Any]) -> Rejected | None:
        index = len(self.decisions)
        try:
            # A copy, or an engine that pops a parameter would edit the fixture that is then saved.
            returned = run.submit(action_id, copy.deepcopy(params))
        except Rejected as rejection:
            reason = _identifier(getattr(rejection, "reason", None), "the reason of a rejection")
            self.decisions.append(Decision(index, None, action_id, False, reason))
            return rejection
        require_finished(returned, "submit()")
        require_no_refusal(returned, "submit()", "To refuse a submission, it must raise Rejected(reason).")
        self.decisions.append(Decision(index, self._accepted, action_id, True))
        self._accepted += 1
        return None

    def conclude(self, run: Run) -> Outcome:
        status = _identifier(run.status(), "status()")
        achievements = _identifiers(run.achievements(), "achievements()")
        terminal = run.terminal()
        try:
            # Sorted keys keep the file the same when a dict is built in another order.
            terminal = json.loads(json.dumps(as_json(terminal), sort_keys=True))
        except ValueError as error:
            raise ReplaySubjectError(f"terminal() must give JSON data: {error}") from error
        return Outcome(status, self._accepted, tuple(self.decisions), achievements, terminal)

    def cut_short(self, at: int) -> Outcome:
        """The outcome before submission `at`. Any decision on that one came from a swallowed interruption."""
        decisions = tuple(self.decisions[:at])
        return Outcome("raised", sum(decision.accepted for decision in decisions), decisions, ())


def play(
    engine: Engine, fixture: Fixture, version: str, timeout_s: float | None = None
) -> tuple[Outcome, Crash | None]:
    """Submit everything, past any rejection. After a crash, the outcome goes as far as the run got."""
    playthrough = Playthrough()
    at, action_id, during = 0, None, "starting the run"
    try:
        with TimeLimit(timeout_s) as limit:
            limit.enter(fixture.name, at, None)
            run = start_run(engine, fixture.config, version)
            limit.leave()
            for submission in fixture.submissions:
                action_id, during = submission.action_id, f"submission {at}, `{submission.action_id}`:"
                limit.enter(fixture.name, at, action_id)
                playthrough.submit(run, action_id, submission.params or {})
                limit.leave()
                at += 1
            action_id, during = None, "concluding the run"
            limit.enter(fixture.name, at, None)
            return playthrough.conclude(run), None
    except (ReplaySubjectError, KeyboardInterrupt):
        raise
    except BaseException as error:
        return playthrough.cut_short(at), Crash(at, action_id, during, error)


def _identifier(value: object, what: str) -> str:
    if isinstance(value, enum.Enum):
        value = value.value if isinstance(value.value, str) else value.name
    if not isinstance(value, str) or not value:
        raise ReplaySubjectError(f"{what} must give text that is not empty, and gave {value!r}")
    return str(value)


def _identifiers(values: object, what: str) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ReplaySubjectError(f"{what} must give a collection of ids, and gave {values!r}")
    return tuple(sorted({_identifier(value, f"each member of {what}") for value in values}))
