"""A subject and a source, named and then opened."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from lzreplay.encoding import SCHEMES, VERSION, Encoder
from lzreplay.errors import ReplayProofError, ReplaySourceError, ReplayUsageError
from lzreplay.fingerprint.checkpoints import CheckpointSink, StreamRecord
from lzreplay.fingerprint.event import ReplayEvent
from lzreplay.fingerprint.fingerprint import ReplayFingerprint
from lzreplay.fingerprint.keys import make_key
from lzreplay.fingerprint.layout import Header
from lzreplay.fingerprint.log import ReplayLog
from lzreplay.fingerprint.summary import DigestedReading, LogReading, LogSummary, Selection
from lzreplay.loading import (
    distrusting_racy_bytecode,
    load_object,
    raised_at,
    remembering_surroundings,
    working_in,
)
from lzreplay.options import Option
from lzreplay.replay.check import Check
from lzreplay.replay.driver import Driver, drive
from lzreplay.replay.memory import MemorySource
from lzreplay.replay.progress import Progress, counted
from lzreplay.replay.registry import Choice, choose
from lzreplay.replay.run import Plan, Reading, Run
from lzreplay.replay.subject import follow
from lzreplay.replay.time_limit import TimeLimit
from lzreplay.sources.source import Request, Source, Stream
from lzreplay.text import describe_exception, redact

# For a stream's id, the seqs to replay in rising order, or None for all.
SeqsOf = Callable[[str], Iterable[int] | None]
Opener = Callable[[], AbstractContextManager["Session"]]

# The folder that importing each `module:name` moved to. A second import would not move there again.
_folders: dict[str, str] = {}
_set_up: list[object] = []


@contextmanager
def open_session(
    check: Check, progress: Progress | None = None, recorded: Header | None = None, token: Any = None
) -> Iterator["Session"]:
    """Load the subject and open the source, as it was `recorded` unless the check says otherwise.

    If the user's code changes folder as it loads, that holds for replays, and for nothing else.
    """
    source = check.source
    if isinstance(source, list | tuple) and all(isinstance(event, ReplayEvent) for event in source):
        source = ReplayLog(source)
    if recorded:
        check = replace(check, streams=check.streams or recorded.streams)
    with remembering_surroundings(), distrusting_racy_bytecode(), ExitStack() as stack:
        start = os.getcwd()
        with working_in(start):
            set_up(check)
            version = recorded.version if recorded else VERSION
            asked = Request(_load(check.subject), source, check.options, token, version)
            folder = os.getcwd()
        choice = choose(asked, check.adapter, recorded)
        check = replace(check, options=choice.converted(check.options, recorded))
        with working_in(folder):
            options = {name: _loaded(choice.options[name], value) for name, value in check.options.items()}
            if os.getcwd() != start and isinstance(source, str):
                source = _as_seen_from(start, source)
            request = replace(asked, source=source, options=options)
            opened = stack.enter_context(closing(choice.reader.open(request)))
            folder = os.getcwd()
        yield Session(check, recorded, choice, request, opened, progress, None if folder == start else folder)


def set_up(check: Check) -> None:
    """Call the check's `setup`, once in each process."""
    if check.setup is None or (setup := _load(check.setup)) in _set_up:
        return
    try:
        setup()
    except (Exception, SystemExit) as error:
        where = f" ({location})" if (location := raised_at(error)) else ""
        raise ReplayUsageError(f"--setup failed: {describe_exception(error)}{where}") from error
    _set_up.append(setup)


@dataclass
class Session:
    """An open check. `check` has the options that it took from the fingerprint as its own."""

    check: Check
    recorded: Header | None
    choice: Choice
    request: Request
    source: Source
    progress: Progress | None
    # Where the user's code moved to as it loaded.
    folder: str | None = None

    @cached_property
    def driver(self) -> Driver:
        driver = self.choice.replayer.driver(self.request, self.source)
        if driver.formats is not None and self.source.format not in driver.formats:
            raise ReplayUsageError(
                f"this subject replays {' or '.join(driver.formats)} events, and the {self.choice.name} "
                f"adapter gives {self.source.format} ones"
            )
        return driver

    def for_workers(self) -> Opener:
        """What opens the source as this session sees it, for as long as the session is open."""
        check, picklable = self.check, self.source.picklable
        check = replace(
            check,
            subject=picklable(check.subject),
            source=picklable(check.source),
            options={name: picklable(value) for name, value in check.options.items()},
            fingerprint=None,
            configured=None,
        )
        return partial(open_session, check, recorded=self.recorded, token=self.source.worker_token())

    def header(self, plan: Plan, *, values: bool) -> Header:
        given = self.request.options
        kinds = {name: option.kind for name, option in self.choice.options.items()}
        return Header(
            scheme=SCHEMES[plan.version],
            adapter=self.choice.name,
            stride=plan.stride,
            values=values,
            ignore=tuple(sorted(set(plan.rules.ignore))),
            streams=tuple(sorted(set(self.check.streams))),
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
        if not self.check.streams:
            return sorted(ids)
        return sorted(pick_streams(self.check.streams, {*ids, *also_known}).intersection(ids))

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
        if not known and isinstance(self.source, MemorySource) and seqs is None and plan.encodes_as_usual:
            known = self.source.log.summarise()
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
        """Yield one closed run for each id, in order. A log that is `known` is not digested again."""
        encoder = plan.encoder()
        waiting, limit, driver = set(ids), limit or TimeLimit(None), self.driver
        with working_in(self.folder) if self.folder else nullcontext(), ExitStack() as stack:
            driver.start()
            stack.callback(driver.stop)
            for stream in self.source.streams(ids):
                summary, sink = known[stream.id] if known else None, sink_for(stream.id)
                try:
                    reading = self.read(stream, encoder, plan, seqs_of(stream.id), summary)
                except ReplayProofError as error:
                    nothing = LogReading((), encoder, detailed=False)
                    run = Run(self.source, stream, nothing, plan, encoder, sink, follow)
                    run.fail(error)
                    run.close()
                else:
                    run = limit.run = Run(self.source, stream, reading, plan, encoder, sink, follow)
                    drive(driver, run)
                    limit.run = None
                if plan.stride > 1:
                    run.note("between_checkpoints", [f"--stride {plan.stride}"])
                for topic, items in self.source.notes().items():
                    run.note(topic, items)
                waiting.remove(stream.id)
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


def _loaded(option: Option, value: Any) -> Any:
    if option.kind != "code":
        return value
    return tuple(map(_load, value)) if option.shape == "many" else _load(value)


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
