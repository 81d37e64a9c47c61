"""A subject and a source, named and then opened."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from lzreplay.encoding import SCHEMES, VERSION, Encoder
from lzreplay.errors import ReplayProofError, ReplaySourceError, ReplayUsageError
from lzreplay.fingerprint.checkpoints import CheckpointSink, StreamRecord
from lzreplay.fingerprint.event import ReplayEvent
from lzreplay.fingerprint.fingerprint import ReplayFingerprint
from lzreplay.fingerprint.keys import make_key
from lzreplay.fingerprint.layout import Header
from lzreplay.fingerprint.summary import DigestedReading, LogReading, LogSummary, Selection
from lzreplay.loading import distrusting_racy_bytecode, load_object, remembering_surroundings, working_in
from lzreplay.replay.adapter import Adapter, Driver, Request, Source, Stream
from lzreplay.replay.memory import MemorySource
from lzreplay.replay.progress import Progress, counted
from lzreplay.replay.registry import choose_adapter
from lzreplay.replay.run import Plan, Reading, Run
from lzreplay.replay.time_limit import TimeLimit
from lzreplay.text import redact

# For a stream's id, the seqs to replay in rising order, or None for all.
SeqsOf = Callable[[str], Iterable[int] | None]

# The folder that importing each `module:name` moved to. A second import would not move there again.
_folders: dict[str, str] = {}


@dataclass(frozen=True)
class Target:
    """What to check, in a form that another process can open too.

    `subject` is an object or its `module:name`. `streams` picks some by id, and `recorded` is
    the header of the fingerprint whose reading options apply.
    """

    subject: Any
    source: Any
    options: Mapping[str, Any] = field(default_factory=dict)
    streams: tuple[str, ...] = ()
    recorded: Header | None = None
    snapshot: Any = None

    @contextmanager
    def open(self, progress: Progress | None = None) -> Iterator["Session"]:
        """If the user's code changes folder as it loads, that holds for replays, and for nothing else."""
        source = os.fspath(self.source) if isinstance(self.source, os.PathLike) else self.source
        version = self.recorded.version if self.recorded else VERSION
        with remembering_surroundings(), distrusting_racy_bytecode(), ExitStack() as stack:
            start = os.getcwd()
            with working_in(start):
                asked = Request(_load(self.subject), source, self.options, self.snapshot, version)
                folder = os.getcwd()
            name, adapter, options = choose_adapter(asked, self.recorded)
            with working_in(folder):
                for option in adapter.options:
                    if option.kind == "code" and option.name in options:
                        value, is_many = options[option.name], option.shape == "many"
                        options[option.name] = tuple(map(_load, value)) if is_many else _load(value)
                if os.getcwd() != start and isinstance(source, str):
                    source = _as_seen_from(start, source)
                request = replace(asked, source=source, options=options)
                opened = stack.enter_context(closing(adapter.open(request)))
                folder = os.getcwd()
            yield Session(self, name, adapter, request, opened, progress, None if folder == start else folder)


@dataclass
class Session:
    target: Target
    adapter_name: str
    adapter: Adapter
    request: Request
    source: Source
    progress: Progress | None
    # Where the user's code moved to as it loaded.
    folder: str | None = None

    @cached_property
    def driver(self) -> Driver:
        return self.adapter.driver(self.request, self.source)

    def for_workers(self) -> Target:
        """A target that shows the source as this session sees it, for as long as the session is open."""
        target, stand_in = self.target, self.source.stand_in
        options = {name: stand_in(value) for name, value in target.options.items()}
        subject, source = stand_in(target.subject), stand_in(target.source)
        return replace(
            target, subject=subject, source=source, options=options, snapshot=self.source.snapshot()
        )

    def spelled_out(self) -> Target:
        """The target, with the options that it took from a fingerprint as its own."""
        return replace(self.target, options={**self.request.options, **self.target.options}, recorded=None)

    def header(self, plan: Plan, *, values: bool) -> Header:
        given = self.request.options
        kinds = {option.name: option.kind for option in self.adapter.options}
        return Header(
            scheme=SCHEMES[plan.version],
            adapter=self.adapter_name,
            stride=plan.stride,
            values=values,
            ignore=tuple(sorted(set(plan.rules.ignore))),
            streams=tuple(sorted(set(self.target.streams))),
            options={name: value for name, value in given.items() if kinds[name] == "reading"},
            code_options=tuple(sorted(name for name in given if kinds[name] == "code")),
            renamed=tuple(sorted(plan.rules.rename.items())),
            encrypted=self.source.encrypted,
        )

    def keyed(self, plan: Plan, ids: Sequence[str]) -> Plan:
        """The plan, with the key of a new fingerprint of these streams."""
        return replace(plan, key=make_key(ids, self.events_of, plan.encoder()))

    def fingerprint(self, plan: Plan, records: Iterable[StreamRecord], *, values: bool) -> ReplayFingerprint:
        """Make a fingerprint of records that were replayed under a `keyed` plan."""
        assert plan.key
        return ReplayFingerprint.from_records(self.header(plan, values=values), plan.key, records)

    def events_of(self, stream_id: str) -> Iterator[ReplayEvent]:
        for stream in self.source.streams([stream_id]):
            yield from stream.events()

    def stream_ids(self, *, also_known: Collection[str] = ()) -> list[str]:
        """The ids to check, sorted. A picked id may be one that is only `also_known`."""
        ids = self.source.stream_ids()
        if not ids:
            name = redact(self.request.source) if isinstance(self.request.source, str) else "the log"
            raise ReplaySourceError(f"{name} has no events, so there is nothing to check")
        if not self.target.streams:
            return sorted(ids)
        return sorted(pick_streams(self.target.streams, {*ids, *also_known}).intersection(ids))

    def begin(self, phase: str, streams: int) -> None:
        if self.progress:
            self.progress.begin(phase, streams)

    def advance(self, streams: int) -> None:
        if self.progress:
            self.progress.advance(streams=streams)

    def events(self, stream: Stream) -> Iterator[ReplayEvent]:
        return counted(stream.events(), self.progress) if self.progress else stream.events()

    def read(
        self,
        stream: Stream,
        encoder: Encoder,
        plan: Plan,
        seqs: Iterable[int] | None = None,
        known: LogSummary | None = None,
    ) -> Reading:
        if not known and isinstance(stream, MemorySource) and seqs is None and plan.encodes_as_usual:
            known = stream.log.summarise()
        events = self.events(stream) if seqs is None else Selection(self.events(stream), seqs)
        if known:
            return DigestedReading(events, encoder, known)
        detailed = plan.purpose != "verify"
        return LogReading(
            events, encoder, detailed=detailed, key_order=detailed and self.source.shows_key_order
        )

    def replay(
        self,
        plan: Plan,
        ids: Sequence[str],
        sink_for: Callable[[str], CheckpointSink],
        seqs_of: SeqsOf = lambda _: None,
        known: Mapping[str, LogSummary] | None = None,
        limit: TimeLimit | None = None,
    ) -> Iterator[Run]:
        """Yield one closed run for each id, in any order. A log that is `known` is not digested again."""
        encoder = plan.encoder()
        start = partial(Run, plan=plan, encoder=encoder)
        unreadable: list[Run] = []
        limit = limit or TimeLimit(None)

        def runs() -> Iterator[Run]:
            for stream in self.source.streams(ids):
                summary = known[stream.id] if known else None
                try:
                    reading = self.read(stream, encoder, plan, seqs_of(stream.id), summary)
                except ReplayProofError as error:
                    nothing = LogReading((), encoder, detailed=False)
                    unreadable.append(start(stream, nothing, sink=sink_for(stream.id)))
                    unreadable[-1].fail(error)
                else:
                    limit.run = start(stream, reading, sink=sink_for(stream.id))
                    yield limit.run

        waiting = set(ids)
        with working_in(self.folder) if self.folder else nullcontext():
            for batch in (self.driver.replay(runs()), unreadable):
                for run in batch:
                    limit.run = None
                    run.close()
                    if plan.stride > 1:
                        run.note("between_checkpoints", [f"--stride {plan.stride}"])
                    waiting.remove(run.stream.id)
                    yield run
        if waiting:
            raise ReplaySourceError(f"stream {min(waiting)} was listed, and then could not be read")


def pick_streams(picks: Iterable[str], ids: Collection[str]) -> set[str]:
    picked = set()
    for pick in picks:
        # Stores spell one UUID in several ways.
        matches = [pick] if pick in ids else [id for id in ids if _bare(id) == _bare(pick)]
        if len(matches) != 1:
            raise ReplayUsageError(f"there is no stream {pick!r}. One that exists is {min(ids)!r}.")
        picked.add(matches[0])
    return picked


def _bare(stream_id: str) -> str:
    digits = stream_id.replace("-", "").lower()
    return digits if len(digits) == 32 else stream_id


def _load(code: Any) -> Any:
    if not isinstance(code, str):
        return code
    before, is_loaded = os.getcwd(), code.partition(":")[0] in sys.modules
    loaded = load_object(code)
    if os.getcwd() != before:
        _folders[code] = os.getcwd()
    elif is_loaded and code in _folders:
        os.chdir(_folders[code])
    return loaded


def _as_seen_from(folder: str, source: str) -> str:
    """A path, or a database URL that ends with one, made absolute. Any other source is left as it is."""
    scheme, slashes, path = source.rpartition(":///")
    if (file := path.partition("?")[0]) and os.path.exists(os.path.join(folder, file)):
        return scheme + slashes + os.path.join(folder, path)
    return source
