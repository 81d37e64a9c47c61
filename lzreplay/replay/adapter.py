"""The seam for a kind of source or subject. Adapters register under the `lzreplay.adapters` entry points."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from lzreplay.encoding import VERSION

if TYPE_CHECKING:
    from lzreplay.fingerprint.event import ReplayEvent
    from lzreplay.replay.run import Run


@dataclass(frozen=True)
class Option:
    """`--some-name` on the command line, and `some_name=` on the harness.

    A `reading` option is kept in the fingerprint, and applies again when it is verified. A
    `code` option is an object or its `module:name`, and reaches the adapter as the object. A
    `connection` option may be a secret. Neither of the last two is ever stored.
    """

    name: str
    help: str
    kind: Literal["reading", "code", "connection"] = "reading"
    shape: Literal["one", "many", "flag"] = "one"
    metavar: str | None = None

    @property
    def flag(self) -> str:
        return flag_of(self.name)


def flag_of(option_name: str) -> str:
    return "--" + option_name.replace("_", "-")


@dataclass(frozen=True)
class Request:
    """What the user asked to check. `subject` is None where a source is only read.

    `source` is a path or URL as text, or any object given to the harness. `options` holds only
    those that were set, with a tuple for each of shape `many`. In a worker, `snapshot` is what
    the first reader's `Source.snapshot` returned.
    """

    subject: Any
    source: Any
    options: Mapping[str, Any]
    snapshot: Any = None
    # That of the fingerprint being verified, whose logs must be read as that version read them.
    version: int = VERSION


class Claim(IntEnum):
    """How sure an adapter is that a request is its own. The surest one gets it."""

    NONE = 0
    FALLBACK = 1
    SOURCE = 2
    SUBJECT = 3


class Stream(Protocol):
    @property
    def id(self) -> str: ...

    def events(self) -> Iterator[ReplayEvent]:
        """The events that the log digest covers, read afresh at each call. Readings may overlap.

        A `ReplaySourceError` from here fails this stream alone.
        """


class Source(Protocol):
    """An open, read-only view that does not move while it is open."""

    # Whether a log still replays with events missing from its middle.
    can_drop_events: bool
    # The ending of what `export` writes, or "" for a folder.
    export_suffix: str
    # Whether it is certain that two readings give the same events, as within a transaction.
    holds_still: bool = False
    # Whether a cipher or a codec decodes it. Reports then withhold its values, except on a terminal.
    encrypted: bool = False
    # Whether subjects get the payloads' mappings as they are, and so can tell the order of their keys.
    shows_key_order: bool = False

    def stream_ids(self) -> Collection[str]: ...

    def streams(self, ids: Sequence[str]) -> Iterator[Stream]:
        """The given streams, in the given order."""

    def export(
        self, destination: Path, keep: Mapping[str, Collection[int] | None], *, overwrite: bool
    ) -> None:
        """Write the streams in `keep` in their stored form: the seqs listed, or all for None.

        What is written opens as a source, with the same subject, stream ids, seqs and log digests.
        """

    def snapshot(self) -> Any:
        """A picklable token with which a worker sees what this reader sees."""
        return None

    def stand_in(self, given: Any) -> Any:
        """What a worker gets for the subject, the source or an option, where that cannot be pickled."""
        return given

    def close(self) -> None: ...


class Driver(Protocol):
    def replay(self, runs: Iterator[Run]) -> Iterator[Run]:
        """Push each run's observations into it, and yield it when it is over, in any order."""


class Adapter(Protocol):
    """Importing an adapter, and `claim`, must not import a heavy library or open a connection."""

    @property
    def options(self) -> Sequence[Option]: ...

    def claim(self, request: Request) -> Claim:
        """Here a `code` option may still be its `module:name`."""

    def open(self, request: Request) -> Source: ...

    def driver(self, request: Request, source: Any) -> Driver:
        """`source` is what `open` returned."""
