"""What a replay is asked to do, and what it learns of each stream on the way."""

from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from lzreplay._encoding import VERSION, Encoder
from lzreplay._encoding.rules.gaps import take_gaps
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.event import INITIAL_SEQ
from lzreplay._fingerprint.keys import SourceKey
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._reach.tracer import Tracing

# A seq, and the name of the event there.
Place = tuple[int, str | None]


class Probe(Protocol):
    """Told when the subject's code runs, as opposed to the reading of the source."""

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        """The subject is about to be built (seq -1), or to handle and be observed after an event."""

    def leave(self, holder: object) -> None:
        """`holder` is the user's object that holds the state, or None if there is none yet."""


@dataclass(frozen=True)
class Plan:
    """How to replay. Under `prove`, drivers also run their costly checks."""

    purpose: Literal["record", "verify", "prove", "compare"]
    stride: int = 1
    rules: LabelRules = field(default_factory=LabelRules)
    # Observe only the final state, to learn whether observing changes it.
    final_only: bool = False
    probe: Probe | None = None
    # That of the fingerprint being verified. A driver observes only what that version recorded.
    version: int = VERSION
    # Needed only where the digests are stored, or compared with stored ones.
    key: SourceKey | None = None
    # Whether to read the public properties of each final state, into `StreamFacts`.
    reads_properties: bool = False
    # Which of the user's lines and branches to note in each run's `reach`.
    tracing: Tracing | None = None

    @property
    def encodes_as_usual(self) -> bool:
        return self.version == VERSION and not self.rules.rename

    def encoder(self) -> Encoder:
        take_gaps()  # Those left by encoding outside any replay.
        return Encoder(self.rules.old_names, self.version)


@dataclass
class StreamFacts:
    """What a run knows of its stream, beyond the checkpoints.

    A driver sets `type`, the aggregate's class or the workflow's type. It may also fill `lines`,
    with the `file:line` that produced a label's value at a seq. `properties` holds the canonical
    bytes of the final state's public properties, as read after the event at `final`. `defaults` holds
    those of the plain values that its class gives, which an instance shows until it has its own.

    `lacks` names what the log holds and the code does not know, such as a class of event. A revision that
    stops there is older than the log. `unlike_the_source` holds the differences from results that the
    source has. They fail a comparison where the revision stopped before them.
    """

    type: str | None = None
    lines: dict[tuple[str | None, int], str] = field(default_factory=dict)
    changed_by_an_event: bool = False
    properties: dict[str, bytes] = field(default_factory=dict)
    defaults: dict[str, bytes] = field(default_factory=dict)
    final: Place = (INITIAL_SEQ, None)
    lacks: set[str] = field(default_factory=set)
    unlike_the_source: list[ReplayDivergence] = field(default_factory=list)

    def may_be_added(self, label: str, *, whole: bool) -> bool:
        """Whether `--allow-new` may pass this label if it is new as a `whole`, or else a new part of it."""
        return not label.endswith("__class__")

    def added_to(self, finding: ReplayDivergence) -> ReplayDivergence:
        location = finding.location or self.lines.get((finding.label, finding.seq))
        return replace(finding, type=finding.type or self.type, location=location)
