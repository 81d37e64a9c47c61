"""A report as the object that `--json` prints."""

from dataclasses import asdict

from lzreplay.errors import ReplayLogMismatchError, ReplayStrideMismatchError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.replay.report import Report
from lzreplay.text import redact


def report_document(report: Report) -> dict[str, object]:
    return {
        "streams": report.streams,
        "events": report.events,
        "findings": list(map(_finding, report.findings)),
        "errors": [{"stream": stream, "message": redact(str(error))} for stream, error in report.errors],
        "mismatches": [_mismatch(mismatch) for mismatch in report.mismatches],
        "ignore": list(report.rules.ignore),
        "rename": dict(report.rules.rename),
        "unchecked": {"streams": report.unchecked_streams, "events": report.unchecked_events},
        "notes": {topic: sorted(items) for topic, items in sorted(report.notes.items())},
    }


def _finding(finding: ReplayDivergence) -> dict[str, object]:
    return {name: value for name, value in asdict(finding).items() if name not in ("title", "blocking")}


def _mismatch(mismatch: ReplayLogMismatchError | ReplayStrideMismatchError) -> dict[str, object]:
    return {name: getattr(mismatch, name, None) for name in ("stream", "change", "seq")} | {
        "message": str(mismatch)
    }
