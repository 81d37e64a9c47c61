"""Take the user's data out of a report, and leave where it differs and of what type it is."""

import copy
import re
import sys
from dataclasses import replace

from lzreplay._base.text import Shown
from lzreplay._check.executors import user_sources
from lzreplay._check.report import Report
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay.errors import ReplayDivergenceError, ReplayEncodingError, ReplayProofError

# An attribute, a position, or a key that is one word. A longer number is more likely a key.
_STEP = re.compile(r"\.(\w+)|\[\d{1,4}\]|\['(\w+)'\]")
_LAST_STEP = re.compile(f"(?:{_STEP.pattern})$")


def withholds(*, encrypted: bool, redact: bool, show_values: bool) -> bool:
    return redact or (encrypted and not show_values)


def as_shown(report: Report, *, redact: bool, show_values: bool) -> Report:
    """The report, less its values if they are private."""
    private = withholds(encrypted=report.encrypted, redact=redact, show_values=show_values)
    if not private or report.values_withheld:
        return report
    words = public_words()
    return replace(
        report,
        findings=[_finding(finding, words) for finding in report.findings],
        errors=[(stream, _error(error, words)) for stream, error in report.errors],
        notes={
            topic: {item.type_name if isinstance(item, Shown) else item for item in items}
            for topic, items in report.notes.items()
        },
        body=None,
        values_withheld=True,
    )


def divergence_error(findings: list[ReplayDivergence], *, encrypted: bool) -> ReplayDivergenceError:
    """For an adapter's own assertions. The values of an encrypted source are shown only on a terminal."""
    report = Report("verify", findings=findings, encrypted=encrypted)
    return ReplayDivergenceError(as_shown(report, redact=False, show_values=sys.stderr.isatty()).findings)


def public_words() -> set[bytes]:
    """The words in the user's code. A key may be private data, but not one that the code spells out."""
    return {word for text in user_sources().values() for word in re.findall(rb"\w+", text)}


def _finding(finding: ReplayDivergence, words: set[bytes]) -> ReplayDivergence:
    expected, actual = _type_of(finding.expected), _type_of(finding.actual)
    if actual and actual == expected:
        actual = f"another {actual}"
    path = finding.path
    if path:
        root = finding.label or "payload"
        root = root if path.startswith(root) else ""
        path = root + _public_steps(path.removeprefix(root), words)
    return replace(finding, path=path, expected=expected and f"<{expected}>", actual=actual and f"<{actual}>")


def _type_of(text: str | None) -> str | None:
    if text is None:
        return None
    return text.type_name if isinstance(text, Shown) else "value"


def _error(error: ReplayProofError, words: set[bytes]) -> ReplayProofError:
    if isinstance(error, ReplayEncodingError):
        error = copy.copy(error)
        # After a colon comes the message of an exception.
        error.path, error.reason = _public_steps(error.path, words), error.reason.partition(": ")[0]
    return error


def _public_steps(path: str, words: set[bytes]) -> str:
    """The steps at each end that give nothing away, with `[*]` for what lies between."""

    def is_public(step: re.Match[str]) -> bool:
        word = step[1] or step[2]
        return not word or word.encode() in words

    start, end = 0, len(path)
    while (step := _STEP.match(path, start)) and is_public(step):
        start = step.end()
    while (step := _LAST_STEP.search(path, start, end)) and is_public(step):
        end = step.start()
    return path if start == end else f"{path[:start]}[*]{path[end:]}"
