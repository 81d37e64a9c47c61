"""What a check reached, gathered from each of its streams."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

from lzreplay._base.user_code import is_user_class
from lzreplay._reach.functions import ReplayFunction, placed
from lzreplay._reach.lines import ChangedLines, Counts
from lzreplay._reach.tracer import Trace


class Tally(Protocol):
    """What one kind of subject adds up over its streams. Calling its class makes an empty one."""

    def absorb(self, other: Any) -> None: ...

    def conclude(self, streams: int) -> None:
        """Every stream is in. The source has this many, counting those that were left out."""

    def to_json(self) -> object: ...

    def lines(self) -> list[str]: ...


@dataclass
class Reach:
    """One stream's, or the sum of many. `trace` is filled only under a plan with `tracing`.

    What the code declares comes with the last stream of each batch.
    """

    trace: Trace = field(default_factory=Trace)
    # How many events of each type the streams hold.
    event_types: dict[str, int] = field(default_factory=dict)
    # Those of them that the subject was given. A stream that stops early is not given the rest.
    types_handled: set[str] = field(default_factory=set)
    # The types that the code declares, and those of them that the source holds under another name.
    declared_types: set[str] = field(default_factory=set)
    types_seen_otherwise: set[str] = field(default_factory=set)
    # All the functions that drivers declare as replay code.
    code: set[ReplayFunction] = field(default_factory=set)
    # Those that are named if they never run, each with the types of event that run it.
    handlers: dict[ReplayFunction, set[str]] = field(default_factory=dict)
    seen_to_run: set[ReplayFunction] = field(default_factory=set)
    # The classes that stored events are read into, by file and qualified name, and whether any was.
    classes: dict[tuple[str, str], bool] = field(default_factory=dict)
    # By their keys in the JSON.
    tallies: dict[str, Tally] = field(default_factory=dict)
    # A comparison's other side, which is traced if the change deletes something.
    of_the_revision: "Reach | None" = None
    # These two are worked out from the rest, once every stream is in.
    changed_lines: ChangedLines | None = None
    counts: Counts | None = None

    def declare_event_type(self, name: str, *, seen: bool = False) -> None:
        """The code knows this type. It is `seen` anyway if an event has that name."""
        self.declared_types.add(name)
        if seen:
            self.types_seen_otherwise.add(name)

    def declare_handler(self, function: object, *, events: Collection[str] = (), ran: bool = False) -> None:
        """The function `ran` anyway if the subject was given an event of one of these types."""
        self.declared_types.update(events)
        if handler := placed(function):
            self.code.add(handler)
            self.handlers.setdefault(handler, set()).update(events)
            if ran:
                self.seen_to_run.add(handler)

    def declare_code(self, *functions: object) -> None:
        """A replay could run these too, but the driver cannot tell whether it did."""
        self.code.update(filter(None, map(placed, functions)))

    def declare_class(self, cls: type, *, used: bool, attribute: str | None = None) -> None:
        """Stored events are read into this class, or with its help. An `attribute` may be `used` apart."""
        for base in filter(is_user_class, cls.__mro__):
            if file := getattr(sys.modules.get(base.__module__), "__file__", None):
                name = ".".join(filter(None, [base.__qualname__.replace(".<locals>", ""), attribute]))
                self.classes[file, name] = used or self.classes.get((file, name), False)

    @property
    def event_types_unseen(self) -> list[str]:
        return sorted(self.declared_types.difference(self.event_types, self.types_seen_otherwise))

    @property
    def handlers_not_run(self) -> list[str]:
        idle = {handler for handler, events in self.handlers.items() if events.isdisjoint(self.types_handled)}
        # Where there is a trace, it knows of calls that no rule does.
        entered = {(file, line) for file, line, _ in self.trace.functions}
        idle = {one for one in idle - self.seen_to_run if (one.file, one.first_line) not in entered}
        return list(map(str, sorted(idle)))

    def absorb(self, other: "Reach") -> None:
        self.trace.absorb(other.trace)
        if other.of_the_revision:
            self.of_the_revision = self.of_the_revision or Reach()
            self.of_the_revision.absorb(other.of_the_revision)
        for name, number in other.event_types.items():
            self.event_types[name] = self.event_types.get(name, 0) + number
        self.types_handled |= other.types_handled
        self.declared_types |= other.declared_types
        self.types_seen_otherwise |= other.types_seen_otherwise
        self.code |= other.code
        self.seen_to_run |= other.seen_to_run
        for handler, events in other.handlers.items():
            self.handlers.setdefault(handler, set()).update(events)
        for place, used in other.classes.items():
            self.classes[place] = used or self.classes.get(place, False)
        for key, tally in other.tallies.items():
            self.tallies.setdefault(key, type(tally)()).absorb(tally)

    def to_json(self) -> dict[str, object]:
        return {
            "event_types": dict(sorted(self.event_types.items())),
            "event_types_unseen": self.event_types_unseen,
            "handlers": len(self.handlers),
            "handlers_not_run": self.handlers_not_run,
            **{key: tally.to_json() for key, tally in self.tallies.items()},
            **({"changed_lines": self.changed_lines.to_json()} if self.changed_lines else {}),
            **(self.counts.to_json() if self.counts else {}),
        }
