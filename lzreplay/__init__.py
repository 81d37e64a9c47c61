"""Verify that an event log still rebuilds the same state."""

TYPE_CHECKING = False


def _lazy_names(namespace: dict[str, object], homes: dict[str, str]) -> tuple[object, object]:
    """A module's `__getattr__` and `__dir__`, which load each name from its home on first use.

    Every pytest run imports this package for its plugin, and every command imports every adapter.
    """
    home_of = {name: module for module, names in homes.items() for name in names.split()}

    def get(name: str) -> object:
        from importlib import import_module

        if name not in home_of:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, getattr(import_module(f"lzreplay.{home_of[name]}"), name))

    return get, lambda: sorted({*namespace, *home_of})


if TYPE_CHECKING:
    from lzreplay._actions.accept import Accept
    from lzreplay._actions.compare import Compare
    from lzreplay._actions.export import Export
    from lzreplay._actions.prove import Prove
    from lzreplay._actions.record import Record
    from lzreplay._actions.running import run
    from lzreplay._actions.sample import Sample
    from lzreplay._actions.shrink import Shrink
    from lzreplay._actions.verify import Verify
    from lzreplay._check.check import Check
    from lzreplay._check.report import Report
    from lzreplay._encoding import canonical_bytes, canonical_digest, register_encoder, register_name
    from lzreplay._fingerprint.checkpoints import ReplayCheckpoint
    from lzreplay._fingerprint.divergence import ReplayDivergence
    from lzreplay._fingerprint.event import INITIAL_SEQ, ReplayEvent
    from lzreplay._fingerprint.fingerprint import ReplayFingerprint
    from lzreplay._fingerprint.log import ReplayLog
    from lzreplay._harness import ReplayHarness
    from lzreplay._project.checking import check_project
    from lzreplay._project.config import Project, load_project
    from lzreplay._project.init import init_project
    from lzreplay._project.results import ProjectReport
    from lzreplay._replay.fold import fold
    from lzreplay._report.descriptions import describe
    from lzreplay._report.files import write_html, write_junit
    from lzreplay.errors import (
        ReplayDivergenceError,
        ReplayEncodingError,
        ReplayFormatError,
        ReplayHangError,
        ReplayLogMismatchError,
        ReplayProofError,
        ReplaySourceError,
        ReplayStrideMismatchError,
        ReplaySubjectError,
        ReplayUsageError,
        ReplayWorkerError,
    )

__all__ = [
    "INITIAL_SEQ",
    "Accept",
    "Check",
    "Compare",
    "Export",
    "Project",
    "ProjectReport",
    "Prove",
    "Record",
    "ReplayCheckpoint",
    "ReplayDivergence",
    "ReplayDivergenceError",
    "ReplayEncodingError",
    "ReplayEvent",
    "ReplayFingerprint",
    "ReplayFormatError",
    "ReplayHangError",
    "ReplayHarness",
    "ReplayLog",
    "ReplayLogMismatchError",
    "ReplayProofError",
    "ReplaySourceError",
    "ReplayStrideMismatchError",
    "ReplaySubjectError",
    "ReplayUsageError",
    "ReplayWorkerError",
    "Report",
    "Sample",
    "Shrink",
    "Verify",
    "canonical_bytes",
    "canonical_digest",
    "check_project",
    "describe",
    "fold",
    "init_project",
    "load_project",
    "register_encoder",
    "register_name",
    "run",
    "write_html",
    "write_junit",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = _lazy_names(
        globals(),
        {
            "_actions.accept": "Accept",
            "_actions.compare": "Compare",
            "_actions.export": "Export",
            "_actions.prove": "Prove",
            "_actions.record": "Record",
            "_actions.running": "run",
            "_actions.sample": "Sample",
            "_actions.shrink": "Shrink",
            "_actions.verify": "Verify",
            "_check.check": "Check",
            "_check.report": "Report",
            "_encoding": "canonical_bytes canonical_digest register_encoder register_name",
            "_fingerprint.checkpoints": "ReplayCheckpoint",
            "_fingerprint.divergence": "ReplayDivergence",
            "_fingerprint.event": "INITIAL_SEQ ReplayEvent",
            "_fingerprint.fingerprint": "ReplayFingerprint",
            "_fingerprint.log": "ReplayLog",
            "_harness": "ReplayHarness",
            "_project.checking": "check_project",
            "_project.config": "Project load_project",
            "_project.init": "init_project",
            "_project.results": "ProjectReport",
            "_replay.fold": "fold",
            "_report.descriptions": "describe",
            "_report.files": "write_html write_junit",
            "errors": (
                "ReplayDivergenceError ReplayEncodingError ReplayFormatError ReplayHangError "
                "ReplayLogMismatchError ReplayProofError ReplaySourceError ReplayStrideMismatchError "
                "ReplaySubjectError ReplayUsageError ReplayWorkerError"
            ),
        },
    )
