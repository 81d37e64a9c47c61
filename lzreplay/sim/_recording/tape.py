"""What a run leaves behind: a trace of events, and a tape of decisions.

These are structs rather than dataclasses because every choice makes two of them.
"""

import functools
import json
import re
from typing import Any, Literal, TypeAlias

from blake3 import blake3
from msgspec import Struct

from lzreplay.errors import ReplayUsageError
from lzreplay.sim._recording.payloads import from_json

RESERVED_PREFIX = "sim."
CHOICE_PREFIX = "sim.choice."
FAULT_PREFIX = "sim.fault."
SOMETIMES_EVENT = "sim.sometimes"
U64_LIMIT = 2**64
MAX_CHOICE_BYTES = 16 * 2**20

_is_site_id = functools.lru_cache(maxsize=4096)(re.compile(r"[a-z0-9_]+(?:\.[a-z0-9_]+)*").fullmatch)


class TraceEvent(Struct, frozen=True, gc=False):
    """The payload is kept as text: that is a snapshot, and tells 1 from 1.0 and True."""

    index: int
    time_ns: int
    name: str
    payload_json: str

    @property
    def payload(self) -> Any:
        return from_json(json.loads(self.payload_json))

    def __str__(self) -> str:
        payload = "" if self.payload_json == "null" else f" {self.payload_json}"
        return f"{self.name}{payload} at {format_time(self.time_ns)}"


class Alternatives(Struct, frozen=True, gc=False):
    """`size` is the exclusive bound of an `int` and the length of `bytes`."""

    kind: Literal["u64", "bool", "int", "bytes"]
    size: int = 0

    @property
    def limit(self) -> int:
        """Every selection is below this."""
        return self.size if self.kind == "int" else 2 if self.kind == "bool" else U64_LIMIT

    def __str__(self) -> str:
        return {"int": f"int below {self.size}", "bytes": f"{self.size} bytes"}.get(self.kind, self.kind)


class Boundary(Struct, frozen=True, gc=False):
    """Where a run stood when it asked for a choice, and what it asked for."""

    site_id: str
    logical_time_ns: int
    microstep: int
    preceding_event: TraceEvent | None
    alternatives: Alternatives

    def __str__(self) -> str:
        event = self.preceding_event
        after = "before any event" if event is None else f"after event {event.index} ({event})"
        when = f"{format_time(self.logical_time_ns)}, microstep {self.microstep}"
        return f"{self.site_id} ({self.alternatives}) at {when}, {after}"


class Decision(Boundary, frozen=True, gc=False):
    """For a choice of bytes, `data` holds them and `selected` is their digest."""

    selected: int
    data: bytes | None = None

    @property
    def boundary(self) -> Boundary:
        return Boundary(
            self.site_id, self.logical_time_ns, self.microstep, self.preceding_event, self.alternatives
        )


DecisionTape: TypeAlias = tuple[Decision, ...]


def format_time(time_ns: int) -> str:
    seconds, fraction = divmod(time_ns, 10**9)
    return f"{seconds}.{fraction:09}".rstrip("0").rstrip(".") + " s"


def bytes_digest(data: bytes) -> int:
    return int.from_bytes(blake3(data).digest(8))


def require_site_id(site_id: object) -> None:
    if not isinstance(site_id, str) or not _is_site_id(site_id):
        raise ReplayUsageError(
            f"{site_id!r} is not a site id. Use words of a-z, 0-9 and _, joined by single dots, "
            "as in 'relay.batch_size'."
        )


def require_int(name: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
        raise ReplayUsageError(f"{name} must be an integer from {lowest} to {highest}, not {value!r}")


def validate_tape(tape: DecisionTape) -> None:
    """Refuse a tape that holds a selection which no run could have made."""
    for index, decision in enumerate(tape):
        if not isinstance(decision, Decision):
            raise ReplayUsageError(
                f"entry {index} of the tape is a {type(decision).__name__}, not a Decision"
            )
        kind, size, data = decision.alternatives.kind, decision.alternatives.size, decision.data
        try:
            require_site_id(decision.site_id)
            largest = {"int": U64_LIMIT, "bytes": MAX_CHOICE_BYTES}.get(kind, 0)
            require_int(f"the size of {kind}", size, int(kind == "int"), largest)
            require_int("the selection", decision.selected, 0, decision.alternatives.limit - 1)
            if (data is None) == (kind == "bytes"):
                raise ReplayUsageError("a choice of bytes has data, and no other choice does")
            if data is not None and (len(data), bytes_digest(data)) != (size, decision.selected):
                raise ReplayUsageError("its bytes do not have the recorded length and digest")
        except ReplayUsageError as error:
            raise ReplayUsageError(f"decision {index} of the tape is malformed: {error}") from None
