"""One entry of a log."""

from dataclasses import dataclass
from typing import Any

from lzreplay.errors import ReplaySourceError

INITIAL_SEQ = -1
MAX_SEQ = 2**63 - 1


@dataclass(frozen=True, slots=True)
class ReplayEvent:
    """`seq` is the source's own number. Seqs strictly increase within a stream, and may have gaps."""

    seq: int
    name: str
    payload: Any = None

    def __post_init__(self) -> None:
        if type(self.seq) is not int or not 0 <= self.seq <= MAX_SEQ:
            raise ReplaySourceError(
                f"an event's seq must be an integer from 0 to 2**63 - 1, not {self.seq!r}"
            )
        if not isinstance(self.name, str) or not self.name:
            raise ReplaySourceError(f"the name of event {self.seq} must be non-empty text, not {self.name!r}")
