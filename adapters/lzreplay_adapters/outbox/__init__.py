"""Outboxes: an object with `replay_from`, lazily's SQLite file, or any SQL table.

Not checked: whether anything was delivered, what acknowledgements have already deleted, and a
table's columns other than its stream, seq, name and payload.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from lzreplay import ReplayLog

__all__ = ["Outbox", "replay_log_from_outbox"]

FRAME = "frame"


class Outbox(Protocol):
    def replay_from(self, cursor: int, /) -> Iterable[tuple[int, Any]]:
        """The retained (epoch, message) pairs after `cursor`, in rising order."""


def replay_log_from_outbox(outbox: Outbox, cursor: int = 0, *, name: str = FRAME) -> ReplayLog:
    """The retained messages as events called `name`. Epochs stay the seqs, so a lost prefix shows."""
    from lzreplay import ReplayEvent, ReplayLog, ReplayUsageError

    if not callable(getattr(outbox, "replay_from", None)):
        raise ReplayUsageError(
            f"a {type(outbox).__name__} has no replay_from(cursor). Give a path or URL to the harness."
        )
    return ReplayLog(ReplayEvent(epoch, name, message) for epoch, message in outbox.replay_from(cursor))
