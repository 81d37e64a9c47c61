"""Turn what came of a corpus into a `Report`. Each fixture counts as a stream."""

import difflib
import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lzreplay._base.text import count, redact
from lzreplay._base.user_code import raised_at
from lzreplay._check.check import Check
from lzreplay._check.report import Report
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay.errors import ReplayHangError, ReplayProofError
from lzreplay.oracle.baselines import AcceptedFixture, ReplayCaptureError
from lzreplay.oracle.corpus import (
    NOTHING_RAN,
    CorpusResult,
    Diverged,
    OutcomeChange,
    PairResult,
    Unchecked,
    differences,
)
from lzreplay.oracle.documents import Outcome
from lzreplay.oracle.pairs import FixturePair
from lzreplay.oracle.playthrough import Unrunnable

_SHOWN = 8


def accept_command(engine: str, pair: FixturePair, *flags: str) -> str:
    path = str(pair.fixture_path)
    return shlex.join(
        ["lzreplay", "corpus", "accept", engine, f"./{path}" if path.startswith("-") else path, *flags]
    )


def divergence_lines(verdict: Diverged) -> list[str]:
    agreement = [] if verdict.at < len(verdict.expected.decisions) else ["every decision agrees, but"]
    first, *later = verdict.differences
    lines = [" ".join([*agreement, str(first)]) if verdict.expected.decisions else str(first)]
    lines += _capped([f"also {difference}" for difference in later])
    lines.append(f"captured under engine {verdict.captured_under}, run under {verdict.running_under}")
    return [redact(line) for line in lines]


def run_report(result: CorpusResult, check: Check, revision: str | None) -> Report:
    """`revision` is where the corpus came from, if not the working tree."""
    ran, diverged = result.of_kind("match", "diverged"), list(_divergences(result))
    report = Report(
        "corpus",
        streams=len(ran),
        events=sum(each.submissions for each in ran),
        findings=[_finding(pair, one) for pair, verdict in diverged for one in verdict.differences],
        errors=[(each.pair.name, ReplayProofError(str(each.verdict))) for each in result.of_kind("error")],
        passed_as="ok" if result else None,
        summary=_summary(result, revision),
        details={
            "counts": {
                kind: len(result.of_kind(kind)) for kind in ("match", "diverged", "unrunnable", "error")
            },
            "verdicts": [_verdict_json(each, with_values=not check.redact) for each in result.results],
        },
    )
    if not ran and not report.errors:
        report.errors.append((None, ReplayProofError(NOTHING_RAN)))
    report.note("unrunnable", (f"{each.pair.name}: {each.verdict}" for each in result.of_kind("unrunnable")))
    report.body = _run_lines(result)
    # A crash cannot be accepted, and neither can the outcome of an earlier revision.
    acceptable = [pair for pair, verdict in diverged if not verdict.differences[-1].error]
    if acceptable and revision is None and isinstance(check.subject, str):
        purpose = "If a change is intended, accept it, one fixture at a time"
        flags = [f"--setup={check.setup}"] if check.setup and not check.name else []
        report.next_steps[purpose] = accept_command(check.name or check.subject, acceptable[0], *flags)
        report.body += ["", f"{purpose}:", f"  {report.next_steps[purpose]}"]
    return report


def _run_lines(result: CorpusResult) -> list[str]:
    lines: list[str] = []
    groups = _like_divergences(result)
    for group in groups[:_SHOWN]:
        (pair, verdict), *others = group
        lines += ["", pair.name, *_indented(divergence_lines(verdict))]
        if others:
            names = [other.name for other, _ in others]
            listed = ", ".join(names[:_SHOWN]) + (", ..." if len(names) > _SHOWN else "")
            lines.append(f"  the same changes in {count(len(others), 'more fixture')}: {listed}")
    if hidden := sum(map(len, groups[_SHOWN:])):
        lines += ["", f"and {count(hidden, 'more fixture')} that diverged: --json lists them all"]
    if unchecked := result.of_kind("error"):
        lines += [
            "",
            "Could not be checked:",
            *_indented(_capped([redact(str(r.verdict)) for r in unchecked])),
        ]
    if unrunnable := result.of_kind("unrunnable"):
        lines += ["", "Unrunnable:", *_indented(_capped([f"{r.pair.name}: {r.verdict}" for r in unrunnable]))]
    return lines


def accepted_report(accepted: AcceptedFixture) -> Report:
    was, now = accepted.earlier_fixture.captured_under, accepted.fixture.captured_under
    earlier, outcome, path = accepted.earlier_outcome, accepted.outcome, str(accepted.pair.outcome_path)
    changes, diff = [], []
    # Submissions that were edited leave no decision to compare with.
    if earlier and _actions(earlier) == _actions(outcome):
        changes = [redact(str(difference)) for difference in differences(earlier, outcome)]
    if accepted.outcome_changed:
        before, after = (
            one.to_bytes().decode().split("\n")[:-1] if one else [] for one in (earlier, outcome)
        )
        diff = list(map(redact, difflib.unified_diff(before, after, path, path, lineterm="")))
    lines = [f"`capturedUnder` was {was}, now {now}"] if was != now else []
    return Report(
        "corpus accept",
        streams=1,
        events=len(outcome.decisions),
        passed_as="recorded",
        summary=f"{'a new' if diff else 'an unchanged'} outcome for {accepted.pair.name}, under engine {now}",
        body=_indented(lines + changes) + (["", *diff] if diff else []),
        details={"name": accepted.pair.name, "capturedUnder": now, "changes": changes, "diff": diff},
    )


def added_report(pair: FixturePair, outcome: Outcome) -> Report:
    rejections = [
        f"submission {decision.index}, `{decision.action_id}`: rejected (`{decision.reason}`)"
        for decision in outcome.decisions
        if not decision.accepted
    ]
    files = [str(pair.fixture_path), str(pair.outcome_path)]
    return Report(
        "corpus add",
        streams=1,
        events=len(outcome.decisions),
        passed_as="recorded",
        summary=f"{pair.name}: {count(len(outcome.decisions), 'submission')}, "
        f"{outcome.accepted_actions:,} accepted, final status `{outcome.final_status}`",
        body=[*_indented(_capped(rejections)), "", "Review and commit:", *_indented(files)],
        details={"name": pair.name, "files": files},
    )


def not_captured_report(purpose: str, pair: FixturePair, error: ReplayCaptureError) -> Report:
    return Report(
        purpose,
        streams=1,
        findings=[_finding(pair, error.difference)],
        errors=[(None, error)],
        summary="nothing was written",
        body=[f"  {error}"],
    )


def _summary(result: CorpusResult, revision: str | None) -> str:
    words = {"diverged": "diverged", "error": "not checked", "match": "matched", "unrunnable": "unrunnable"}
    tally = [f"{len(found):,} {word}" for kind, word in words.items() if (found := result.of_kind(kind))]
    if len(result.of_kind("unrunnable")) == len(result.results):
        tally = [NOTHING_RAN]
    origin = f" from {revision}" if revision else ""
    return f"{count(len(result.results), 'fixture')}{origin}, {', '.join(tally)}"


def _divergences(result: CorpusResult) -> Iterator[tuple[FixturePair, Diverged]]:
    return ((each.pair, each.verdict) for each in result.results if isinstance(each.verdict, Diverged))


def _like_divergences(result: CorpusResult) -> list[list[tuple[FixturePair, Diverged]]]:
    """Group the fixtures that have exactly the same changes, so that one with more stands alone."""
    groups = defaultdict(list)
    for pair, verdict in _divergences(result):
        groups[frozenset((each.action_id, each.change) for each in verdict.differences)].append(
            (pair, verdict)
        )
    return list(groups.values())


def _finding(pair: FixturePair, difference: OutcomeChange) -> ReplayDivergence:
    if isinstance(difference.error, ReplayHangError):
        return replace(difference.error.first, stream=pair.name)
    expected, actual = (
        value if value is None else redact(value if isinstance(value, str) else json.dumps(value))
        for value in (difference.expected, difference.actual)
    )
    what = f"`{difference.action_id or difference.field}`"
    return ReplayDivergence(
        stream=pair.name,
        seq=difference.at,
        event=difference.action_id,
        kind="raised" if difference.error else "value",
        label=difference.field,
        path=difference.field,
        expected=expected,
        actual=actual,
        location=raised_at(difference.error) if difference.error else None,
        title=None if difference.error else f"{what} has another outcome",
    )


def _verdict_json(result: PairResult, *, with_values: bool) -> dict[str, Any]:
    verdict = result.verdict
    document: dict[str, Any] = {"name": result.pair.name, "kind": verdict.kind, "at": None, "reason": None}
    if isinstance(verdict, Unrunnable):
        document["reason"] = verdict.reason
    if isinstance(verdict, Unrunnable | Unchecked):
        document["message"] = redact(str(verdict))
    if isinstance(verdict, Diverged):
        document |= {
            "at": verdict.at,
            "field": verdict.differences[0].field,
            "capturedUnder": verdict.captured_under,
            "runningUnder": verdict.running_under,
            "message": redact(str(verdict)) if with_values else None,
            "expected": verdict.expected.to_wire() if with_values else None,
            "actual": verdict.actual.to_wire() if with_values else None,
        }
    return document


def _actions(outcome: Outcome) -> list[str]:
    return [decision.action_id for decision in outcome.decisions]


def _capped(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _SHOWN + 1 else [*lines[:_SHOWN], f"and {len(lines) - _SHOWN:,} more"]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]
