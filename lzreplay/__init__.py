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
    from lzreplay.actions.accept import Accept
    from lzreplay.actions.compare import Compare
    from lzreplay.actions.export import Export
    from lzreplay.actions.prove import Prove
    from lzreplay.actions.record import Record
    from lzreplay.actions.running import run
    from lzreplay.actions.shrink import Shrink
    from lzreplay.actions.verify import Verify
    from lzreplay.encoding import canonical_bytes, canonical_digest, register_encoder, register_name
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
    from lzreplay.fingerprint.checkpoints import ReplayCheckpoint
    from lzreplay.fingerprint.divergence import ReplayDivergence
    from lzreplay.fingerprint.event import INITIAL_SEQ, ReplayEvent
    from lzreplay.fingerprint.fingerprint import ReplayFingerprint
    from lzreplay.fingerprint.log import ReplayLog
    from lzreplay.harness import ReplayHarness
    from lzreplay.project.checking import check_project
    from lzreplay.project.config import Project, load_project
    from lzreplay.project.init import init_project
    from lzreplay.project.results import ProjectReport
    from lzreplay.replay.check import Check
    from lzreplay.replay.fold import fold
    from lzreplay.replay.report import Report
    from lzreplay.report.files import write_html, write_junit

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
    "Shrink",
    "Verify",
    "canonical_bytes",
    "canonical_digest",
    "check_project",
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
            "actions.accept": "Accept",
            "actions.compare": "Compare",
            "actions.export": "Export",
            "actions.prove": "Prove",
            "actions.record": "Record",
            "actions.running": "run",
            "actions.shrink": "Shrink",
            "actions.verify": "Verify",
            "encoding": "canonical_bytes canonical_digest register_encoder register_name",
            "errors": (
                "ReplayDivergenceError ReplayEncodingError ReplayFormatError ReplayHangError "
                "ReplayLogMismatchError ReplayProofError ReplaySourceError ReplayStrideMismatchError "
                "ReplaySubjectError ReplayUsageError ReplayWorkerError"
            ),
            "fingerprint.checkpoints": "ReplayCheckpoint",
            "fingerprint.divergence": "ReplayDivergence",
            "fingerprint.event": "INITIAL_SEQ ReplayEvent",
            "fingerprint.fingerprint": "ReplayFingerprint",
            "fingerprint.log": "ReplayLog",
            "harness": "ReplayHarness",
            "project.checking": "check_project",
            "project.config": "Project load_project",
            "project.init": "init_project",
            "project.results": "ProjectReport",
            "replay.check": "Check",
            "replay.fold": "fold",
            "replay.report": "Report",
            "report.files": "write_html write_junit",
        },
    )
