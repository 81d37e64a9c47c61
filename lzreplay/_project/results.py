"""What came of one action of one check, and of several together."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lzreplay._actions.running import Action, run
from lzreplay._check.check import Check
from lzreplay._check.privacy import as_shown
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._project.pitfalls import note_pitfalls
from lzreplay._project.variables import masked

# A difference that was found matters more than a log that has changed, and that more than an error.
_WORST_FIRST = ("divergent", "log_mismatch", "stride_mismatch", "error")


@dataclass(frozen=True)
class Result:
    """`report` may go anywhere. `for_terminal`, if there is one, also has the private values."""

    name: str
    action: str
    report: Report
    duration_s: float = 0.0
    for_terminal: Report | None = None

    @property
    def reports(self) -> list[Report]:
        """Each form of the report, for a change that must reach them all."""
        return [self.report, self.for_terminal] if self.for_terminal else [self.report]


@dataclass(frozen=True)
class ProjectReport:
    """The results in the order of the config. Their locations are relative to `root`."""

    results: Sequence[Result]
    root: Path

    @property
    def outcome(self) -> str:
        outcomes = {result.report.outcome for result in self.results} or {"error"}
        return next((outcome for outcome in _WORST_FIRST if outcome in outcomes), "ok")

    @property
    def passed(self) -> bool:
        return self.outcome == "ok"

    def by_check(self) -> dict[str, list[Result]]:
        checks: dict[str, list[Result]] = {}
        for result in self.results:
            checks.setdefault(result.name, []).append(result)
        return checks

    def to_json(self) -> dict[str, object]:
        """The object that `check --json` prints."""
        checks = [{**one.report.to_json(), "name": one.name, "action": one.action} for one in self.results]
        return {"outcome": self.outcome, "checks": checks}

    def on_terminal(self) -> "ProjectReport":
        return replace(
            self, results=[replace(one, report=one.for_terminal or one.report) for one in self.results]
        )


def result_of(
    check: Check, action: Action, *, progress: Progress | None = None, on_terminal: bool = False
) -> Result:
    """Like `run`, with the values of the config's variables taken out."""
    started_s = time.monotonic()
    whole = run(check, action, progress=progress, on_terminal=on_terminal)
    note_pitfalls(check, whole)
    whole = masked(whole, check.templates.values())
    report = as_shown(whole, redact=check.redact, show_values=check.show_values)
    name = check.name or (check.subject if isinstance(check.subject, str) else "lzreplay")
    return Result(name, action.name, report, time.monotonic() - started_s, None if report is whole else whole)
