"""One error type for each thing that a caller would handle differently."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lzreplay._fingerprint.divergence import ReplayDivergence


class ReplayProofError(RuntimeError):
    """The base of every error that lzreplay raises."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries, and the default would call __init__ with `args` alone.
        return BaseException.__new__, (type(self), *self.args), vars(self)


class ReplayUsageError(ReplayProofError, ValueError):
    """An argument or option makes no sense, or names something that is not there."""


class ReplaySourceError(ReplayProofError, ValueError):
    """A log is unreadable, malformed, empty or past a limit."""


class ReplayFormatError(ReplayProofError, ValueError):
    """A file that lzreplay wrote is damaged, or comes from a newer release."""


class ReplaySubjectError(ReplayProofError):
    """The subject cannot be checked as it stands, for instance because it shows no state."""


class ReplayWorkerError(ReplayProofError):
    """A worker process crashed or was lost, so part of the check did not run."""


class ReplayEncodingError(ReplayProofError):
    """A value has no faithful encoding.

    `path` leads from the encoded value to the refused member, as in `[3].price`.
    """

    def __init__(
        self,
        *,
        type_name: str,
        reason: str,
        fix: str,
        path: str = "",
        label: str | None = None,
        seq: int | None = None,
    ) -> None:
        self.type_name, self.reason, self.fix = type_name, reason, fix
        self.path, self.label, self.seq = path, label, seq
        super().__init__()

    def __str__(self) -> str:
        when = "" if self.seq is None else " in the initial state" if self.seq < 0 else f" at seq {self.seq}"
        where = f"{self.label or 'value'}{self.path}"
        return f"cannot encode {where} ({self.type_name}){when}: {self.reason}. {self.fix}"


class ReplayLogMismatchError(ReplayProofError):
    """The fingerprint was recorded from another log.

    `change` is `grew`, `shrank` or `changed`, and `seq` is about where, if that is known.
    """

    def __init__(
        self, message: str, *, change: str, stream: str | None = None, seq: int | None = None
    ) -> None:
        self.change, self.stream, self.seq = change, stream, seq
        super().__init__(message)


class ReplayStrideMismatchError(ReplayProofError):
    """The fingerprint was sampled at another stride, so its checkpoints do not line up."""

    def __init__(self, *, expected_stride: int, actual_stride: int) -> None:
        self.expected_stride, self.actual_stride = expected_stride, actual_stride
        super().__init__(
            f"the fingerprint was recorded at stride {expected_stride}, and this run uses stride "
            f"{actual_stride}. Use the fingerprint's stride, or record again."
        )


class ReplayDivergenceError(ReplayProofError):
    """The same log rebuilt different values."""

    SHOWN = 8

    def __init__(self, divergences: Sequence[ReplayDivergence]) -> None:
        self.divergences = tuple(divergences)
        lines = [f"  {divergence}" for divergence in self.divergences[: self.SHOWN]]
        if len(self.divergences) > self.SHOWN:
            lines.append(f"  and {len(self.divergences) - self.SHOWN:,} more")
        super().__init__("\n".join(["the replay diverged:", *lines]))

    @property
    def first(self) -> ReplayDivergence:
        return self.divergences[0]


class ReplayHangError(ReplayDivergenceError, ReplayWorkerError):
    """The subject outlasted its time limit. That is a finding, and also stops the check."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.divergences[: self.SHOWN]))
