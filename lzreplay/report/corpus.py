"""What the corpus commands and the pytest plugin say, to people and as JSON."""

import difflib
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from lzreplay.loading import raised_at
from lzreplay.oracle.baselines import Accepted
from lzreplay.oracle.corpus import NOTHING_RAN, CorpusResult, PairResult, Unchecked
from lzreplay.oracle.documents import Outcome
from lzreplay.oracle.pairs import Pair
from lzreplay.oracle.verdicts import Difference, Diverged, Unrunnable, differences
from lzreplay.text import count, redact

_SHOWN = 8


def accept_command(engine: str, pair: Pair) -> str:
    path = str(pair.fixture_path)
    return shlex.join(["lzreplay", "corpus", "accept", engine, f"./{path}" if path.startswith("-") else path])


def divergence_lines(verdict: Diverged) -> list[str]:
    agreement = [] if verdict.at < len(verdict.expected.decisions) else ["every decision agrees, but"]
    first, *later = verdict.differences
    lines = [" ".join([*agreement, str(first)]) if verdict.expected.decisions else str(first)]
    lines += _capped([f"also {difference}" for difference in later])
    lines.append(f"captured under engine {verdict.captured_under}, run under {verdict.running_under}")
    return [redact(line) for line in lines]


def run_lines(result: CorpusResult, engine: str, revision: str | None) -> list[str]:
    """`revision` is where the corpus came from, if not the working tree."""
    lines = [_headline(result, revision)]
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
    # A crash cannot be accepted, and neither can the outcome of an earlier revision.
    acceptable = [pair for pair, verdict in _divergences(result) if not verdict.differences[-1].error]
    if acceptable and revision is None:
        lines += ["", "If a change is intended, accept it, one fixture at a time:"]
        lines.append(f"  {accept_command(engine, acceptable[0])}")
    return lines


def run_document(result: CorpusResult) -> dict[str, object]:
    ran = result.of_kind("match", "diverged")
    errors: list[dict[str, str | None]] = [
        {"stream": each.pair.name, "message": redact(str(each.verdict))} for each in result.of_kind("error")
    ]
    if not ran and not errors:
        errors.append({"stream": None, "message": NOTHING_RAN})
    return {
        "streams": len(ran),
        "events": sum(each.submissions for each in ran),
        "counts": {kind: len(result.of_kind(kind)) for kind in ("match", "diverged", "unrunnable", "error")},
        "findings": [
            _finding(pair, difference)
            for pair, verdict in _divergences(result)
            for difference in verdict.differences
        ],
        "errors": errors,
        "verdicts": [_verdict_document(each) for each in result.results],
    }


def accepted_lines(accepted: Accepted) -> list[str]:
    was, now = accepted.earlier_fixture.captured_under, accepted.fixture.captured_under
    diff = outcome_diff(accepted)
    what = "a new outcome" if diff else "an unchanged outcome"
    lines = [f"recorded {what} for {accepted.pair.name}, under engine {now}"]
    if was != now:
        lines.append(f"  `capturedUnder` was {was}, now {now}")
    return lines + _indented(accepted_changes(accepted)) + (["", *diff] if diff else [])


def accepted_changes(accepted: Accepted) -> list[str]:
    """Sentences, unless the submissions were edited, which leaves no decision to compare with."""
    earlier, outcome = accepted.earlier_outcome, accepted.outcome
    if earlier is None or _actions(earlier) != _actions(outcome):
        return []
    return [redact(str(difference)) for difference in differences(earlier, outcome)]


def outcome_diff(accepted: Accepted) -> list[str]:
    if not accepted.outcome_changed:
        return []
    before = accepted.earlier_outcome.to_bytes().decode().split("\n") if accepted.earlier_outcome else [""]
    after = accepted.outcome.to_bytes().decode().split("\n")
    path = str(accepted.pair.outcome_path)
    return [redact(line) for line in difflib.unified_diff(before[:-1], after[:-1], path, path, lineterm="")]


def added_lines(pair: Pair, outcome: Outcome) -> list[str]:
    rejections = [
        f"submission {decision.index}, `{decision.action_id}`: rejected (`{decision.reason}`)"
        for decision in outcome.decisions
        if not decision.accepted
    ]
    return [
        f"recorded {pair.name}: {count(len(outcome.decisions), 'submission')}, "
        f"{outcome.accepted_actions:,} accepted, final status `{outcome.final_status}`",
        *_indented(_capped(rejections)),
        "",
        "Review and commit:",
        *_indented([str(pair.fixture_path), str(pair.outcome_path)]),
    ]


def _headline(result: CorpusResult, revision: str | None) -> str:
    words = {"diverged": "diverged", "error": "not checked", "match": "matched", "unrunnable": "unrunnable"}
    tally = [f"{len(found):,} {word}" for kind, word in words.items() if (found := result.of_kind(kind))]
    if len(result.of_kind("unrunnable")) == len(result.results):
        tally = [NOTHING_RAN]
    origin = f" from {revision}" if revision else ""
    return f"{result.outcome}: {count(len(result.results), 'fixture')}{origin}, {', '.join(tally)}"


def _divergences(result: CorpusResult) -> Iterator[tuple[Pair, Diverged]]:
    return ((each.pair, each.verdict) for each in result.results if isinstance(each.verdict, Diverged))


def _like_divergences(result: CorpusResult) -> list[list[tuple[Pair, Diverged]]]:
    """Alike means in every change, so that a fixture with one more is shown in its own right."""
    groups = defaultdict(list)
    for pair, verdict in _divergences(result):
        groups[frozenset((each.action_id, each.change) for each in verdict.differences)].append(
            (pair, verdict)
        )
    return list(groups.values())


def _finding(pair: Pair, difference: Difference) -> dict[str, object]:
    return {
        "stream": pair.name,
        "seq": difference.at,
        "event": difference.action_id,
        "kind": "raised" if difference.error else "value",
        "label": difference.field,
        "path": difference.field,
        "expected": difference.expected,
        "actual": difference.actual,
        "cause": None,
        "location": raised_at(difference.error) if difference.error else None,
    }


def _verdict_document(result: PairResult) -> dict[str, Any]:
    verdict = result.verdict
    document: dict[str, Any] = {"name": result.pair.name, "kind": verdict.kind, "at": None, "reason": None}
    if isinstance(verdict, Unrunnable):
        document["reason"] = verdict.reason
    if isinstance(verdict, Diverged | Unrunnable | Unchecked):
        document["message"] = redact(str(verdict))
    if isinstance(verdict, Diverged):
        document |= {
            "at": verdict.at,
            "field": verdict.differences[0].field,
            "capturedUnder": verdict.captured_under,
            "runningUnder": verdict.running_under,
            "expected": verdict.expected.to_wire(),
            "actual": verdict.actual.to_wire(),
        }
    return document


def _actions(outcome: Outcome) -> list[str]:
    return [decision.action_id for decision in outcome.decisions]


def _capped(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _SHOWN + 1 else [*lines[:_SHOWN], f"and {len(lines) - _SHOWN:,} more"]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]
