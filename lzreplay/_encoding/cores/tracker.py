"""Which of a stream's cells changed since its last checkpoint."""

from lzreplay._encoding.cores.choice import VARIABLE, Core
from lzreplay.errors import ReplayEncodingError, ReplayProofError


class CellTracker:
    """Gives the same digests as `cell_digest`, but does not encode again what has not changed.

    `changes(cells)` gives the labels whose digest differs from the last call's, with None for those
    that are gone.
    """

    __slots__ = ("_core", "_tracker", "changes")

    def __init__(self, core: Core, key: bytes) -> None:
        self._core, self._tracker = core, core.tracker(key)
        self.changes = self._tracker.changes

    def audit(self) -> None:
        """Digest the last cells from scratch, and raise an error if what was kept gives another digest.

        Call it at the end of a stream. It does no harm if the cells have changed since the last checkpoint.
        """
        try:
            suspects = self._tracker.disagreements()
            label = next((label for label, value in suspects.items() if self._confirmed(label, value)), None)
        except ReplayEncodingError:
            # The value has changed since the last checkpoint, to one that has no digest to compare.
            return
        if label is not None:
            raise ReplayProofError(
                f"lzreplay missed a change inside {label}, so this stream's checkpoints cannot be trusted. "
                "Unless your code alters a value that is meant to be immutable, such as a UUID, this is a "
                f"fault in lzreplay: please report it. {VARIABLE}=python keeps less between checkpoints."
            )

    def _confirmed(self, label: str, value: object) -> bool:
        """False for a value that changes while it is read, and so disagrees even with itself."""
        before = self._core.summarize(value)
        return label in self._tracker.disagreements() and self._core.summarize(value) == before
