"""Verify that an event log still rebuilds the same state."""

# Names load on first use: every pytest run imports this package for its plugin.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from lzreplay.encoding import canonical_bytes, canonical_digest, register_encoder, register_name
    from lzreplay.errors import (
        ReplayDivergenceError,
        ReplayEncodingError,
        ReplayFormatError,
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
    from lzreplay.replay.fold import fold

__all__ = [
    "INITIAL_SEQ",
    "ReplayCheckpoint",
    "ReplayDivergence",
    "ReplayDivergenceError",
    "ReplayEncodingError",
    "ReplayEvent",
    "ReplayFingerprint",
    "ReplayFormatError",
    "ReplayHarness",
    "ReplayLog",
    "ReplayLogMismatchError",
    "ReplayProofError",
    "ReplaySourceError",
    "ReplayStrideMismatchError",
    "ReplaySubjectError",
    "ReplayUsageError",
    "ReplayWorkerError",
    "canonical_bytes",
    "canonical_digest",
    "fold",
    "register_encoder",
    "register_name",
]

_MODULES = {
    "INITIAL_SEQ": "fingerprint.event",
    "ReplayCheckpoint": "fingerprint.checkpoints",
    "ReplayDivergence": "fingerprint.divergence",
    "ReplayEvent": "fingerprint.event",
    "ReplayFingerprint": "fingerprint.fingerprint",
    "ReplayHarness": "harness",
    "ReplayLog": "fingerprint.log",
    "fold": "replay.fold",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'lzreplay' has no attribute {name!r}")
        module = _MODULES.get(name, "errors" if name.endswith("Error") else "encoding")
        globals()[name] = getattr(import_module(f"lzreplay.{module}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
