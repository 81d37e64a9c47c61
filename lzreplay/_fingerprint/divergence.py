"""One finding: where a replay parted from what was expected of it."""

from dataclasses import dataclass, replace
from typing import Self

from lzreplay._base.text import printable
from lzreplay._encoding import first_difference, render
from lzreplay._fingerprint.event import INITIAL_SEQ

SOLE_STREAM = "log"

# The kinds that comparing checkpoints gives. Any other is a driver's own.
CELL_KINDS = ("value", "missing", "unexpected")

_PHRASES = {
    "value": "{label} differs {when}",
    "missing": "{label} is missing {when}",
    "unexpected": "{label} is new {when}",
    "raised": "the replay raised {on}",
    "event_mutated": "the replay changed the payload of {event}",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayDivergence:
    """What is unknown is None.

    `path` starts at the label. `expected` and `actual` are the values there, as text. `window`
    is the first and last seq that may be at fault, where the stride hides which one is.
    `type` is the aggregate's class or the workflow's type.

    The user's data goes in `path`, `expected` and `actual` alone, since only those can be withheld.
    A driver may word the headline itself, as `title`. A `blocking` finding fails a check even where
    the baseline has it too. One that `restates` its label says all that a difference in that label's
    value would, so `prove` shows it in place of one.
    """

    stream: str = SOLE_STREAM
    type: str | None = None
    seq: int
    event: str | None = None
    kind: str
    label: str | None = None
    path: str | None = None
    expected: str | None = None
    actual: str | None = None
    cause: str | None = None
    location: str | None = None
    window: tuple[int, int] | None = None
    detail: str | None = None
    title: str | None = None
    blocking: bool = False
    restates: bool = False

    def with_values(self, expected: bytes | None, actual: bytes | None) -> Self:
        """Fill in the path and both values from canonical bytes, where a side has them."""
        if expected is not None and actual is not None and (found := first_difference(expected, actual)):
            path = f"{self.label or 'payload'}{found.path}"
            return replace(self, path=path, expected=found.expected, actual=found.actual)
        return replace(
            self,
            path=None if self.kind == "value" else self.label,
            expected=None if expected is None else render(expected),
            actual=None if actual is None else render(actual),
        )

    @property
    def is_of_a_cell(self) -> bool:
        """Whether it comes from comparing checkpoints, and is not a driver's own."""
        return self.kind in CELL_KINDS

    @property
    def headline(self) -> str:
        """The finding without its stream, seq or values, so that like findings read alike."""
        if self.title:
            return self.title
        event = self.event or "an event"
        initial = self.seq == INITIAL_SEQ
        return _PHRASES.get(self.kind, "{label} diverges {when}").format(
            label=self.label or "the state",
            event=event,
            when="in the initial state" if initial else f"after {event}",
            on="before the first event" if initial else f"on {event}",
        )

    @property
    def place(self) -> str:
        seqs = f"seq {self.seq}" if self.window is None else "seqs {} to {}".format(*self.window)
        return seqs if self.stream == SOLE_STREAM else f"stream {self.stream}, {seqs}"

    def facts(self) -> list[tuple[str, str]]:
        """What else is known, as (name, text) pairs."""
        known = {
            "type": self.type,
            "path": self.path if self.path != self.label else None,
            "expected": self.expected,
            "error" if self.kind == "raised" else "actual": self.actual,
            "cause": self.cause,
            "line": self.location,
            "note": self.detail,
        }
        return [(name, text) for name, text in known.items() if text is not None]

    def __str__(self) -> str:
        facts = "".join(f"; {name} {text}" for name, text in self.facts())
        return printable(f"{self.headline} ({self.place}){facts}")
