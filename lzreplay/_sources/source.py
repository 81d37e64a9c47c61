"""What an entry point of the group `lzreplay.adapters` names, and the base class of every source."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from lzreplay._base.text import describe_exception
from lzreplay._encoding import VERSION
from lzreplay._fingerprint.event import ReplayEvent
from lzreplay._fingerprint.log import ReplayLog
from lzreplay._sources.rewriting import Rewriting
from lzreplay.errors import ReplayProofError, ReplaySourceError, ReplayUsageError

if TYPE_CHECKING:
    from lzreplay._base.options import Option
    from lzreplay._replay.driver import Driver
    from lzreplay._sources.records import Entry

# For each stream to export, the seqs to keep, or None for all.
Keep = Mapping[str, Collection[int] | None]
Decode = Callable[[ReplayEvent], ReplayEvent]


@dataclass(frozen=True)
class Request:
    """What the user asked to check. `subject` is None where a source is only read.

    `source` is a path or URL as text, or any object given to the harness. `options` holds only
    those that were set, with a tuple for each of shape `many`. In a worker, `token` is what
    `Source.worker_token` returned in the process that began the check.
    """

    subject: Any
    source: Any
    options: Mapping[str, Any]
    token: Any = None
    # That of the fingerprint being verified, whose logs must be read as that version read them.
    version: int = VERSION
    # Names in an option that `observes`, which only the other side of a comparison need have.
    may_lack: frozenset[str] = frozenset()
    # The revision of a comparison, for a command that a report suggests.
    against: str | None = None
    # The `Rewriting.key` that the source was written with, if the subject's own does not open it.
    key: Any = field(default=None, repr=False)


class Claim(IntEnum):
    """How sure an adapter is that a source is its own. The surest one gets it, and a tie is an error."""

    NONE = 0
    FALLBACK = 1
    EXPORT = 2
    SOURCE = 3
    SUBJECT = 4


@dataclass(frozen=True)
class Found:
    """A subject that `lzreplay init` makes a check of. `source_suffix` ends the path of its source.

    For a module or a package, `members` has the `module:name` of each class that it stands for.
    `source_name` is the `name` of another subject, whose logs this one replays.
    `unsupported` says why it cannot be checked, which is shown in place of a check.
    """

    name: str
    subject: str
    source_suffix: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    members: tuple[str, ...] = ()
    source_name: str | None = None
    unsupported: str | None = None


@dataclass(frozen=True)
class Address:
    """What the subject's code says about where its real events are, whichever copy of them is replayed.

    `settings` may depend on the machine, so only a comparison looks at them.
    """

    name: str = ""
    name_matters: bool = False
    settings: tuple[str, ...] = ()


class Capture(Protocol):
    def save(self, folder: Path, test_name: str) -> Iterable[Path]:
        """Write the logs that the test made under `folder`, each in the folder of its subject's name."""


class Adapter:
    """The base of `Source`, `RecordReader` and `Driver`, any of which an entry point may name.

    Every command imports every adapter. One whose classes need a heavy library derives from this
    class instead, and imports them within `open` and `driver`.
    """

    options: ClassVar[Sequence[Option]] = ()
    # A source is claimed if it is a URL with one of these schemes, or ends with one of these suffixes.
    schemes: ClassVar[Sequence[str]] = ()
    suffixes: ClassVar[Sequence[str]] = ()
    # `lzreplay init` imports only the files that mention one of these words.
    hints: ClassVar[Sequence[str]] = ()
    # The names of classes whose instances are subjects. Otherwise it imports only files that define a class.
    makers: ClassVar[Sequence[str]] = ()

    @classmethod
    def claim(cls, request: Request) -> Claim:
        """Say whether the source is this adapter's, without connecting. Code options are not loaded yet."""
        if not isinstance(request.source, str):
            return Claim.NONE
        scheme, is_url, _ = (name := request.source.lower()).partition("://")
        is_ours = scheme in cls.schemes if is_url else name.endswith(tuple(cls.suffixes))
        return Claim.SOURCE if is_ours else Claim.NONE

    @classmethod
    def open(cls, request: Request) -> Source:
        raise ReplayUsageError(f"the adapter {cls.__name__} reads no source")

    @classmethod
    def accepts(cls, subject: Any) -> bool:
        """Say whether this adapter replays that kind of subject."""
        return False

    @classmethod
    def driver(cls, request: Request, source: Any) -> Driver:
        raise ReplayUsageError(f"the adapter {cls.__name__} replays no subject")

    @classmethod
    def discover(cls, modules: Sequence[ModuleType]) -> Iterable[Found]:
        """The subjects that these modules of the project define."""
        return ()

    @classmethod
    def capture(cls) -> AbstractContextManager[Capture | None]:
        """Watch a test suite for the logs that it makes, for `pytest --lzreplay-capture`."""
        return nullcontext()


class Stream(Protocol):
    @property
    def id(self) -> str: ...

    def events(self) -> Iterator[ReplayEvent]:
        """The events that the log digest covers, read afresh at each call. Readings may overlap.

        A `ReplaySourceError` from here fails this stream alone.
        """


class Source(Adapter):
    """An open, read-only view of a store that is read by stream. Write `stream_ids` and `events`."""

    # What its events hold. A driver lists the formats that it can replay.
    format = "plain"
    # Whether a log still replays with events missing from its middle. If not, `shrink` only cuts its end.
    can_drop_events = False
    # The ending of what `export` writes, or "" for a folder.
    export_suffix = ".jsonl"
    # Whether it is certain that two readings give the same events, as within a transaction.
    holds_still = False
    # Whether a cipher or a codec decodes it. Reports then withhold its values, except on a terminal.
    encrypted = False
    # Whether subjects get the payloads' mappings as they are, and so can tell the order of their keys.
    shows_key_order = False
    # What gives a check the key of an export: the name of one of its `options`, or else of a variable.
    key_setting = ""

    def __init__(self, request: Request) -> None:
        self.request = request

    @classmethod
    def open(cls, request: Request) -> Source:
        return cls(request)

    def stream_ids(self) -> Collection[str]:
        raise NotImplementedError(f"{type(self).__name__} has no stream_ids()")

    def each_stream_id(self) -> Iterator[str]:
        """The same ids, always in one order. A large store pages through them, so `sample` holds no list."""
        return iter(sorted(self.stream_ids()))

    def events(self, stream_id: str) -> Iterable[ReplayEvent]:
        """One stream's events, in order of seq."""
        raise NotImplementedError(f"{type(self).__name__} has no events(stream_id)")

    def streams(self, ids: Sequence[str]) -> Iterator[Stream]:
        """The given streams, in the given order. Write this in place of `events` to fetch several at once."""
        return (_Stream(id, self) for id in ids)

    def stream_type(self, stream_id: str) -> str | None:
        """The kind of subject that the stream rebuilds, as findings name it, if that needs no replay."""
        return None

    def left_out(self) -> Mapping[str, Collection[str]]:
        """The streams that the adapter's options leave out, by a reason such as "pinned to another build"."""
        return {}

    def decoder(self) -> Decode | None:
        """What turns a stored event into the one that a subject gets, if they differ."""
        return None

    def features(self, stream: Stream) -> Iterable[ReplayEvent | str]:
        """What a sample should cover of one stream: its events with their payloads readable, and marks.

        A mark is a text such as "a snapshot of Order". Reports show it, so it holds no private value.
        """
        return map(decode, stream.events()) if (decode := self.decoder()) else stream.events()

    def notes(self) -> Mapping[str, Iterable[str]]:
        """By topic, what the reading left out."""
        return {}

    def export(self, destination: Path, keep: Keep, *, overwrite: bool) -> None:
        """Write the streams in `keep` in their stored form.

        What is written opens as a source, with the same subject, stream ids, seqs and log digests.
        Plain events go to an exported log, so only a source of another format writes this or `rewrite`.
        """
        self.rewrite(destination, keep, Rewriting(), overwrite=overwrite)

    def rewrite(self, destination: Path, keep: Keep, rewriting: Rewriting, *, overwrite: bool) -> None:
        """Export, and do all that `rewriting` asks. Refuse what cannot be done, and then write nothing."""
        if type(self).export is not Source.export:
            if rewriting.scrub or rewriting.key is not None or rewriting.adds:
                raise ReplayUsageError(
                    f"{type(self).__name__} only exports streams as they are stored. It cannot scrub "
                    "them, change their key or add to an export, so nothing was written."
                )
            self.export(destination, keep, overwrite=overwrite)
        elif self.format == "plain":
            self._rewrite_plain(destination, keep, rewriting, overwrite)
        else:
            raise ReplayUsageError("this source has no stored form to export")

    def address(self) -> Address:
        return Address()

    def files_named(self, source: str) -> Collection[str]:
        """The files that this adapter would open for a source that names them only by way of settings."""
        return ()

    def worker_token(self) -> Any:
        """A picklable value with which a worker sees what this reader sees."""
        return None

    def picklable(self, given: Any) -> Any:
        """What a worker gets for the subject, the source or an option, where that cannot be pickled."""
        return given

    def close(self) -> None:
        """Release connections and files."""

    def _rewrite_plain(self, destination: Path, keep: Keep, rewriting: Rewriting, overwrite: bool) -> None:
        from lzreplay._sources.exported import entries_in, write_exported

        if rewriting.key is not None or (rewriting.scrub and self.encrypted):
            flag = "--scrub of an encrypted source" if rewriting.key is None else "--encrypt-with"
            raise ReplayUsageError(f"{flag} does not apply here: an exported log cannot be encrypted")
        rewriting.not_scrubbed("stream ids", "event names")
        earlier = {one[:3]: one for one in entries_in(destination)} if rewriting.adds else {}
        others = (one for one in earlier.values() if one[0] not in keep and one[0] not in rewriting.removes)
        entries = chain(others, self._kept(keep, rewriting, earlier))
        write_exported(destination, entries, overwrite=overwrite)

    def _kept(self, keep: Keep, rewriting: Rewriting, earlier: Mapping[Any, Entry]) -> Iterator[Entry]:
        decode = self.decoder() if rewriting.scrub else None
        for stream in self.streams(list(keep)):
            wanted = None if (seqs := keep[stream.id]) is None else set(seqs)
            for event in stream.events():
                if entry := earlier.get((stream.id, event.seq, event.name)):
                    yield entry
                elif wanted is None or event.seq in wanted:
                    place = f"seq {event.seq}"
                    with rewriting.guarding(stream.id, place, "decoding it"):
                        event = decode(event) if decode else event
                    yield (
                        stream.id,
                        event.seq,
                        event.name,
                        rewriting.scrubbed(event.payload, stream.id, place),
                    )


@dataclass(frozen=True, slots=True)
class _Stream:
    id: str
    source: Source

    def events(self) -> Iterator[ReplayEvent]:
        with self._failing_alone():
            events = self.source.events(self.id)
        return iter(events) if isinstance(events, ReplayLog) else self._checked(events)

    def _checked(self, events: Iterable[object]) -> Iterator[ReplayEvent]:
        with self._failing_alone():
            for event in events:
                if not isinstance(event, ReplayEvent):
                    raise ReplaySourceError(f"its source gave a {type(event).__name__}, not a ReplayEvent")
                yield event

    @contextmanager
    def _failing_alone(self) -> Iterator[None]:
        try:
            yield
        except ReplayProofError:
            raise
        except Exception as error:
            cause = without_secrets(describe_exception(error), self.source)
            raise ReplaySourceError(f"cannot read its events: {cause}") from error


def without_secrets(text: str, adapter: Adapter) -> str:
    """Hide the values of the adapter's `connection` options."""
    # A source with an `__init__` of its own may not keep its request.
    given = request.options if (request := getattr(adapter, "request", None)) else {}
    for option in adapter.options:
        if option.kind == "connection" and (value := given.get(option.name)):
            for secret in value if isinstance(value, tuple) else [value]:
                if secret and isinstance(secret, str):
                    text = text.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    return text
