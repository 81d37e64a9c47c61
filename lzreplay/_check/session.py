"""Open a check's subject and source, and replay its streams."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

from lzreplay._base.locations import as_seen_from
from lzreplay._base.surroundings import remembering_surroundings, working_in
from lzreplay._base.text import redact
from lzreplay._check.check import Check
from lzreplay._check.code import code_of, loaded, loaded_key
from lzreplay._check.picking import Picks, pick
from lzreplay._check.progress import Progress, counted
from lzreplay._check.registry import Choice, choose
from lzreplay._check.report import Report
from lzreplay._databases.watch import Watch
from lzreplay._encoding import SCHEMES, VERSION, Encoder
from lzreplay._fingerprint.checkpoints import CheckpointSink, StreamRecord
from lzreplay._fingerprint.event import MAX_SEQ, ReplayEvent
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.keys import make_key
from lzreplay._fingerprint.layout import Header
from lzreplay._fingerprint.log import ReplayLog
from lzreplay._fingerprint.summary import DigestedReading, LogReading, LogSummary, Selection
from lzreplay._reach.tracer import ReachTracer
from lzreplay._replay.driver import Driver, drive
from lzreplay._replay.memory import MemorySource
from lzreplay._replay.plan import Plan
from lzreplay._replay.run import Reading, Run
from lzreplay._replay.subject import follow
from lzreplay._sources.source import Request, Source, Stream
from lzreplay._workers.time_limit import TimeLimit
from lzreplay.errors import ReplayProofError, ReplaySourceError, ReplayUsageError

# For a stream's id, the seqs to replay in rising order, or None for all.
SeqsOf = Callable[[str], Iterable[int] | None]
Opener = Callable[..., AbstractContextManager["Session"]]
_Shared = tuple[ExitStack, list[tuple[object, tuple[Source, str]]]]
_shared: ContextVar[_Shared | None] = ContextVar("shared_sources", default=None)


@contextmanager
def open_session(
    check: Check,
    progress: Progress | None = None,
    recorded: Header | None = None,
    *,
    token: Any = None,
    folder: str | None = None,
    old: bool = False,
    family: str | None = None,
) -> Iterator["Session"]:
    """Load the subject and open the source, as it was `recorded` unless the check says otherwise.

    The user's code is loaded in `folder`, or here. Wherever that leaves it holds for replays alone.
    `old` is for the revision's side of a comparison, which does without the code that it lacks.
    A worker's scratch databases are named for its `family`.
    """
    source = check.source
    if isinstance(source, list | tuple) and all(isinstance(event, ReplayEvent) for event in source):
        source = ReplayLog(source)
    check = _as_recorded(check, recorded) if recorded else check
    lacking = set[str]() if old else None
    with ExitStack() as stack:
        stack.enter_context(remembering_surroundings())
        start = os.getcwd()
        code = check.subject if isinstance(check.subject, str) else getattr(check.subject, "__module__", "")
        watch = Watch(check.scratch_db, source, (code or "").partition(":")[0], family)
        watch.has_setup = bool(check.setup)
        stack.callback(watch.close)
        with working_in(folder or start), watch.importing():
            subject = stack.enter_context(code_of(check, lacking))
            folder = os.getcwd()
        asked = Request(subject, source, check.options, token, recorded.version if recorded else VERSION)
        choice = choose(asked, check.adapter, recorded)
        unused = check.shared.difference(choice.options)
        given = {name: value for name, value in check.options.items() if name not in unused}
        check = replace(check, options=choice.converted(given, recorded))
        with working_in(folder):
            each = {name: loaded(choice.options[name], one, lacking) for name, one in check.options.items()}
            options = {name: one for name, one in each.items() if one is not None}
            if os.getcwd() != start and isinstance(source, str):
                source = as_seen_from(start, source)
            key = loaded_key(check.source_key)
            request = replace(
                asked, source=source, options=options, may_lack=check.may_lack, against=check.against, key=key
            )
            opened, folder = _open_source(choice, request, stack)
        moved_to = None if folder == start else folder
        yield Session(check, recorded, choice, request, opened, progress, watch, moved_to, lacking or set())


@contextmanager
def sharing_sources() -> Iterator[None]:
    """Within the block, sessions that make the same request get one source, so it is read or copied once."""
    with ExitStack() as stack:
        stack.callback(_shared.reset, _shared.set((stack, [])))
        yield


def _open_source(choice: Choice, request: Request, stack: ExitStack) -> tuple[Source, str]:
    """The source, and the folder that opening it left the process in."""
    stack, shared = _shared.get() or (stack, [])
    for key, opened in shared:
        if key == (choice, request):
            return opened
    opened = stack.enter_context(closing(choice.reader.open(request))), os.getcwd()
    shared.append(((choice, request), opened))
    return opened


def _as_recorded(check: Check, header: Header) -> Check:
    """The check, less the streams that were left out when the fingerprint was recorded."""
    return replace(
        check,
        streams=check.streams or header.streams,
        exclude_streams=tuple(dict.fromkeys(header.exclude_streams + check.exclude_streams)),
        exclude_types=tuple(dict.fromkeys(header.exclude_types + check.exclude_types)),
    )


class _Discard:
    def accept(self, *_: object) -> None:
        pass


@dataclass
class Session:
    """An open check. `check` has the options that it took from the fingerprint as its own."""

    check: Check
    recorded: Header | None
    choice: Choice
    request: Request
    source: Source
    progress: Progress | None
    watch: Watch
    # Where the user's code moved to as it loaded.
    folder: str | None = None
    # The `module:name` of what the revision did without.
    lacking: set[str] = field(default_factory=set)
    latest_run: Run | None = None
    _picks: Picks | None = None

    @cached_property
    def driver(self) -> Driver:
        driver = self.choice.replayer.driver(self.request, self.source)
        if driver.formats is not None and self.source.format not in driver.formats:
            raise ReplayUsageError(
                f"this subject replays {' or '.join(driver.formats)} events, and the {self.choice.name} "
                f"adapter gives {self.source.format} ones"
            )
        return driver

    def for_workers(self, check: Check | None = None) -> Opener:
        """What opens the source as this session sees it, for as long as the session is open."""
        check, picklable = check or self.check, self.source.picklable
        check = replace(
            check,
            subject=picklable(check.subject),
            source=picklable(check.source),
            options={name: picklable(value) for name, value in check.options.items()},
            fingerprint=None,
            scrub=None,
            encrypt_with=None,
            configured=check.configured if check.in_revision else None,
        )
        token, family = self.source.worker_token(), self.watch.family_of_workers()
        return partial(open_session, check, recorded=self.recorded, token=token, family=family)

    def header(self, plan: Plan, *, values: bool) -> Header:
        given = {name: one for name, one in self.request.options.items() if name not in self.check.templates}
        kinds = {name: option.kind for name, option in self.choice.options.items()}
        return Header(
            scheme=SCHEMES[plan.version],
            adapter=self.choice.name,
            stride=plan.stride,
            values=values,
            ignore=tuple(sorted(set(plan.rules.ignore))),
            streams=tuple(sorted(set(self.check.streams))),
            options={name: value for name, value in given.items() if kinds[name] == "reading"},
            code_options=tuple(sorted(self.code_options)),
            renamed=tuple(sorted(plan.rules.rename.items())),
            encrypted=self.source.encrypted,
            application=self.source.address().name if self.check.name else "",
            exclude_streams=tuple(sorted(set(self.check.exclude_streams))),
            exclude_types=tuple(sorted(set(self.check.exclude_types))),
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

    def stream_ids(self) -> list[str]:
        """The ids to check, sorted."""
        return self.pick().present

    def pick(self, recorded: Collection[str] = ()) -> Picks:
        if not self._picks or recorded:
            if not (ids := set(self.source.stream_ids())):
                name = redact(self.request.source) if isinstance(self.request.source, str) else "the log"
                raise ReplaySourceError(f"{name} has no events, so there is nothing to check")
            if odd := {type(id).__name__ for id in ids if not isinstance(id, str)}:
                raise ReplaySourceError(f"the {self.choice.name} adapter gave a stream id of type {min(odd)}")
            self._picks = pick(self.check, self.source, ids, recorded)
        return self._picks

    @property
    def code_options(self) -> set[str]:
        """The names of the options given that name code, which a fingerprint never supplies."""
        given = {name for name in self.check.options if self.choice.options[name].kind == "code"}
        return given | {name for name in ("observe", "setup") if getattr(self.check, name)}

    def conclude(self, report: Report) -> None:
        """Finish the report, once every stream is in."""
        self.pick().list_in(report)
        if report.passed and (unseen := set(self.check.observe).difference(report.notes.get("observed", ()))):
            message = f"--observe {min(unseen)} observed nothing: no subject has it, or it only raised"
            report.errors.append((None, ReplayUsageError(message)))
        report.finish(self.source)
        self.count_branches(report)

    def count_branches(self, report: Report) -> None:
        if self.check.tracing and report.reach.event_types:
            from lzreplay._reach.branches import count_branches

            report.reach.counts = count_branches(report.reach)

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
    ) -> Iterator[Run]:
        """Yield one closed run for each id, in order. A log that is `known` is not digested again.

        A stream may start again, so `sink_for` must give a new sink each time.
        """
        encoder = plan.encoder()
        waiting, limit, driver = set(ids), TimeLimit(self.check.timeout_s), self.driver
        with working_in(self.folder) if self.folder else nullcontext(), limit, ExitStack() as stack:
            tracer = plan.tracing and stack.enter_context(ReachTracer(plan.tracing))
            driver.start()
            stack.callback(driver.stop)
            stack.enter_context(self.watch.replaying(limit.is_in_a_step))
            for stream in self.source.streams(ids):
                run, summary = None, known[stream.id] if known else None
                while not run or run.databases.starts_again:
                    run = self._run(stream, encoder, plan, sink_for(stream.id), limit, seqs_of, summary)
                    if self.watch.is_used and self.watch.scratch.needs_survey:
                        self.watch.scratch.survey(partial(self._rehearse, plan, limit))
                if tracer:
                    run.reach.trace = tracer.take()
                if plan.stride > 1:
                    run.note("between_checkpoints", [f"--stride {plan.stride}"])
                for topic, items in self.source.notes().items():
                    run.note(topic, items)
                waiting.remove(stream.id)
                if not waiting:
                    driver.declare(run.reach)
                limit.pause()
                yield run
                limit.resume()
        if waiting:
            raise ReplaySourceError(f"stream {min(waiting)} was listed, and then could not be read")

    def _rehearse(self, plan: Plan, limit: TimeLimit) -> None:
        """Replay the whole source for what it does to databases, whichever streams are being checked."""
        plan = replace(plan, stride=MAX_SEQ, final_only=False, probe=None)
        progress, self.progress = self.progress, None
        ids = pick(replace(self.check, streams=()), self.source, set(self.source.stream_ids()), ()).present
        try:
            for stream in self.source.streams(ids):
                run = None
                while not run or run.databases.starts_again:
                    run = self._run(stream, plan.encoder(), plan, _Discard(), limit, lambda _: None, None)
        finally:
            self.progress = progress

    def _run(
        self,
        stream: Stream,
        encoder: Encoder,
        plan: Plan,
        sink: CheckpointSink,
        limit: TimeLimit,
        seqs_of: SeqsOf,
        known: LogSummary | None,
    ) -> Run:
        # An encoder follows one subject, so each run has its own.
        rest = plan, plan.encoder(), sink, follow, limit, self.watch, self.check.observe
        try:
            reading = self.read(stream, encoder, plan, seqs_of(stream.id), known)
            if (first := next(reading.events, None)) is None:
                raise ReplaySourceError("it has no events. --exclude-stream leaves it out.")
            reading.events = chain([first], reading.events)
        except ReplayProofError as error:
            run = Run(self.source, stream, LogReading((), encoder, detailed=False), *rest)
            run.fail(error)
            run.close()
        else:
            run = self.latest_run = Run(self.source, stream, reading, *rest)
            run.seqs = partial(seqs_of, stream.id)
            drive(self.driver, run)
        return run
