"""One entry of a log."""

from dataclasses import dataclass
from typing import Any

from lzreplay._encoding import fill_slots
from lzreplay.errors import ReplaySourceError

INITIAL_SEQ = -1
MAX_SEQ = 2**63 - 1


@dataclass(frozen=True, slots=True, init=False)
class ReplayEvent:
    """`seq` is the source's own number. Seqs strictly increase within a stream, and may have gaps."""

    seq: int
    name: str
    payload: Any = None

    def __init__(self, seq: int, name: str, payload: Any = None) -> None:
        if type(seq) is not int or not 0 <= seq <= MAX_SEQ:
            raise ReplaySourceError(f"an event's seq must be an integer from 0 to 2**63 - 1, not {seq!r}")
        if not isinstance(name, str) or not name:
            raise ReplaySourceError(f"the name of event {seq} must be non-empty text, not {name!r}")
        # A fraction of the cost of the object.__setattr__ calls that a frozen dataclass makes.
        fill_slots(self, _SLOTS, seq, name, payload)


_SLOTS = tuple(vars(ReplayEvent)[name] for name in ("seq", "name", "payload"))
