"""The contract's `ReplayHarness` model, with its two subjects."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import msgspec

from lzreplay._encoding import render
from lzreplay._fingerprint.checkpoints import CheckpointReader
from lzreplay._fingerprint.divergence import SOLE_STREAM, ReplayDivergence
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.log import ReplayEvent, ReplayLog
from lzreplay._harness import ReplayHarness
from lzreplay.errors import ReplayDivergenceError, ReplayLogMismatchError, ReplayStrideMismatchError


class Accumulator:
    def __init__(self) -> None:
        self.sum = 0
        self.names: list[str] = []

    def apply(self, event: ReplayEvent) -> None:
        self.sum += event.payload
        self.names.append(event.name)

    def observe(self) -> dict[str, object]:
        return {"sum": self.sum, "names": self.names}


class DriftingAccumulator(Accumulator):
    """`drift` stands for a value taken from outside the log."""

    def __init__(self, drift_at: int, drift: int) -> None:
        super().__init__()
        self._drift_at, self._drift = drift_at, drift

    def apply(self, event: ReplayEvent) -> None:
        super().apply(event)
        if event.seq == self._drift_at:
            self.sum += self._drift


class _Strict(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Event(_Strict):
    seq: int
    name: str
    payload: int


class _Config(_Strict):
    subject: Literal["accumulator", "drifting_accumulator"]
    logs: dict[str, list[_Event]]
    stride: int = 1
    drift_at: int | None = None


class _Replaying(_Strict, kw_only=True):
    log: str
    stride: int | None = None
    drift: int = 0


class _Record(_Replaying, tag="record"):
    into: str


class _Verify(_Replaying, tag="verify"):
    fingerprint: str


class _Check(_Replaying, tag="check"):
    fingerprint: str


class _Prove(_Replaying, tag="prove"):
    replays: int = 2


class _LogDigestEqual(_Strict, tag="log_digest_equal"):
    left: str
    right: str


class HarnessModel:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = msgspec.convert(config, _Config)
        self._fingerprints: dict[str, ReplayFingerprint] = {}

    def __call__(self, fields: Mapping[str, Any]) -> Mapping[str, object]:
        op = msgspec.convert(fields, _Record | _Verify | _Check | _Prove | _LogDigestEqual)
        if isinstance(op, _LogDigestEqual):
            return {"returns": self._log(op.left).digest == self._log(op.right).digest}
        try:
            return self._replay(op, self._harness(op), self._log(op.log))
        except ReplayLogMismatchError:
            return {"outcome": "log_mismatch", "divergences": 0}
        except ReplayStrideMismatchError:
            return {"outcome": "stride_mismatch", "divergences": 0}
        except ReplayDivergenceError as error:
            return _verdict(error.divergences)

    def _replay(self, op: _Replaying, harness: ReplayHarness, log: ReplayLog) -> Mapping[str, object]:
        match op:
            case _Record():
                self._fingerprints[op.into] = harness.record(log)
                return _describe(self._fingerprints[op.into])
            case _Check():
                return _verdict(harness.check(log, self._fingerprints[op.fingerprint]))
            case _Verify():
                harness.verify(log, self._fingerprints[op.fingerprint])
            case _Prove():
                harness.prove(log, replays=op.replays, fresh=False)
        return _verdict(())

    def _log(self, name: str) -> ReplayLog:
        return ReplayLog(
            ReplayEvent(event.seq, event.name, event.payload) for event in self._config.logs[name]
        )

    def _harness(self, op: _Replaying) -> ReplayHarness:
        config = self._config
        stride = config.stride if op.stride is None else op.stride
        if config.subject == "drifting_accumulator" and config.drift_at is not None:
            return ReplayHarness(partial(DriftingAccumulator, config.drift_at, op.drift), stride, values=True)
        if config.subject != "accumulator" or op.drift:
            raise ValueError("a drift needs the drifting_accumulator, and that needs drift_at")
        return ReplayHarness(Accumulator, stride, values=True)


def _describe(fingerprint: ReplayFingerprint) -> Mapping[str, object]:
    reader = CheckpointReader(fingerprint.stream(SOLE_STREAM))
    seqs = [seq for seq, _ in reader]
    final_sum = int(render(reader.values["sum"]))
    return {
        "outcome": "recorded",
        "checkpoint_seqs": seqs,
        "final_sum": final_sum,
        "stride": fingerprint.stride,
    }


def _verdict(divergences: tuple[ReplayDivergence, ...]) -> Mapping[str, object]:
    if not divergences:
        return {"outcome": "ok", "divergences": 0}
    first = {f"first_divergent_{name}": getattr(divergences[0], name) for name in ("seq", "label", "kind")}
    return {"outcome": "divergent", "divergences": len(divergences), **first}
