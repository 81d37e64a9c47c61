"""The runs of a file, a folder, a server or a list of `WorkflowHistory` objects, one stream each."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from temporalio.api.history.v1 import History as StoredHistory
from temporalio.client import Client, WorkflowHistory

from lzreplay import ReplayEvent, ReplaySourceError, ReplayUsageError
from lzreplay.adapter import Awaiter, Keep, PrivateCopy, Request, Rewriting, Source, Stream
from lzreplay_adapters.temporal.claims import URL_PREFIX
from lzreplay_adapters.temporal.features import run_features
from lzreplay_adapters.temporal.files import HistoryFile, find_files, run_in_name, write_histories, written_in
from lzreplay_adapters.temporal.history import History, checked_history
from lzreplay_adapters.temporal.log import log_event
from lzreplay_adapters.temporal.payloads import HistoryDecoder, PayloadReader
from lzreplay_adapters.temporal.pinning import pinned_build
from lzreplay_adapters.temporal.scrubbing import HistoryScrubber
from lzreplay_adapters.temporal.server import Fetched, Server, ServerRun
from lzreplay_adapters.temporal.settings import codec_of, final_settings, uses_codec
from lzreplay_adapters.temporal.subject import as_list, names_workflows


@dataclass(frozen=True)
class ListedRun:
    """`origin` is where a worker on another machine finds the history, of which it takes `length` events."""

    origin: HistoryFile | ServerRun | bytes | None
    length: int
    type: str
    has_begun: bool
    pinned_to: str


@dataclass
class Listing:
    """What the source held when it was opened. It is also the token that workers get."""

    namespace: str | None
    encrypted: bool
    runs: dict[str, ListedRun | ReplaySourceError] = field(default_factory=dict)
    notes: dict[str, set[str]] = field(default_factory=dict)
    copy: Path | None = None


class HistorySource(Source):
    """Parses or fetches each history once, and keeps it in a private copy."""

    format = "temporal"
    export_suffix = ""
    holds_still = True
    key_setting = "codec"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        may_decode = request.subject is None or names_workflows(request.subject)
        self.listing: Listing = request.token or Listing(
            request.options.get("namespace"), may_decode and uses_codec(request)
        )
        self.encrypted = self.listing.encrypted
        self._server: Server | None = None
        self._exits = ExitStack()
        self._last: tuple[str, History] | None = None
        shared = self.listing.copy if self.listing.copy and self.listing.copy.exists() else None
        self._copy = PrivateCopy(shared)
        try:
            if not shared:
                with self._copy.writing() as database:
                    database.execute("CREATE TABLE runs (id TEXT PRIMARY KEY, history BLOB)")
            if not request.token:
                self._list()
        except BaseException:
            self.close()
            raise

    def stream_ids(self) -> Collection[str]:
        return self.listing.runs.keys()

    def events(self, stream_id: str) -> Iterator[ReplayEvent]:
        history = self.history(stream_id)
        events = history.events if self.request.version == 1 else history.events[: history.settled_length]
        try:
            yield from map(log_event, events)
        except ReplaySourceError as error:
            raise ReplaySourceError(f"{self.name_of(stream_id)}: {error}") from None

    def stream_type(self, stream_id: str) -> str:
        return self._listed(stream_id).type

    def left_out(self) -> Mapping[str, Collection[str]]:
        build, others = self.request.options.get("build_id"), dict[str, list[str]]()
        for stream_id, run in self.listing.runs.items():
            if isinstance(run, ListedRun) and run.pinned_to not in ("", build):
                others.setdefault(f"pinned to build {run.pinned_to}", []).append(stream_id)
        return others

    def features(self, stream: Stream) -> Iterator[ReplayEvent | str]:
        history = self.history(stream.id)
        decoder = HistoryDecoder(self._settings, history, lambda work: self._awaiter.call(lambda: work))
        return run_features(
            history, decoder, PayloadReader(self._settings["data_converter"], history.run_ids())
        )

    @cached_property
    def _settings(self) -> Any:
        return final_settings(self.request, self.listing.namespace or "default")

    @cached_property
    def _awaiter(self) -> Awaiter:
        return self._exits.enter_context(closing(Awaiter()))

    def notes(self) -> Mapping[str, Iterable[str]]:
        return self.listing.notes

    def name_of(self, stream_id: str) -> str:
        return getattr(self._listed(stream_id).origin, "name", stream_id)

    def history(self, stream_id: str) -> History:
        run = self._listed(stream_id)
        if not self._last or self._last[0] != stream_id:
            if packed := self._packed(stream_id):
                self._last = stream_id, History(StoredHistory.FromString(packed).events)
            else:
                self._last = stream_id, self._keep(stream_id, self._read_again(run))
        return self._last[1]

    def rewrite(self, destination: Path, keep: Keep, rewriting: Rewriting, *, overwrite: bool) -> None:
        # An unreadable history stops the export before it has written anything.
        for stream_id in keep:
            self._listed(stream_id)
        with closing(self._exported(destination, keep, rewriting)) as histories:
            write_histories(destination, histories, rewriting, single=len(keep) == 1, overwrite=overwrite)

    def _exported(self, destination: Path, keep: Keep, rewriting: Rewriting) -> Generator[History]:
        def kept(stream_id: str) -> History:
            history, seqs = self.history(stream_id), keep[stream_id]
            return history if seqs is None else History(history.events[: max(seqs)])

        if not (rewriting.scrub or rewriting.key is not None or rewriting.as_sample):
            yield from map(kept, keep)
            return
        scrubber = HistoryScrubber(self._settings, codec_of(rewriting.key), rewriting, self._awaiter)
        # A run may hold what the function takes out of another, even of a parent that is not kept.
        for stream_id, run in self.listing.runs.items() if rewriting.scrub and keep else ():
            if isinstance(run, ListedRun) and len(self.listing.runs) > 1:
                scrubber.learn_from(stream_id, self.history(stream_id))
        there = written_in(destination) if rewriting.adds else {}
        for stream_id in keep:
            file = there.get(run_in_name(stream_id))
            earlier = HistoryFile(file, str(file)).read() if file else None
            if history := scrubber.rewritten(stream_id, kept(stream_id), earlier):
                yield history
        rewriting.refuse_if_nothing_is_left(keep)

    def worker_token(self) -> Listing:
        """It carries the histories that no other machine could read again: those of objects and pipes."""
        carried = {
            stream_id: replace(run, origin=self._packed(stream_id))
            for stream_id, run in self.listing.runs.items()
            if isinstance(run, ListedRun) and run.origin is None
        }
        # A worker on another machine fills its copy as it goes, so that one is not fit to share.
        copy = self.listing.copy if self.request.token else self._copy.share()
        return replace(self.listing, runs=self.listing.runs | carried, copy=copy)

    def picklable(self, given: Any) -> Any:
        """A module goes by its name. The token stands in for a client or a history object."""
        if isinstance(given, ModuleType):
            return given.__name__
        return None if given is self.request.source and not isinstance(given, str) else given

    def close(self) -> None:
        self._copy.close()
        self._exits.close()
        if self._server:
            self._server.close()

    def _list(self) -> None:
        given, query, runs = self.request.source, self.request.options.get("query", ""), self.listing.runs
        on_a_server = isinstance(given, Client) or (isinstance(given, str) and given.startswith(URL_PREFIX))
        if query and not on_a_server:
            # Not an error: a fingerprint recorded from a server brings its query to the exported files.
            self.listing.notes["not_applied"] = {"--query, which only a server can answer"}
        if on_a_server:
            self._list_server(query)
        elif isinstance(given, str):
            for file in find_files(given):
                # A pipe cannot be read again.
                self._add(file.name, file if file.path.is_file() else None, _or_error(file.read))
            if not runs:
                raise ReplaySourceError(f"{given} holds no .json files, so there is nothing to check")
        else:
            for number, one in enumerate(as_list(given), 1):
                self._add(f"history {number}", None, _or_error(_history_of, one))
        if on_a_server or names_workflows(self.request.subject):
            # No code of the workflow's has had an effect in a run with no completed task.
            for stream_id in [id for id, run in runs.items() if not getattr(run, "has_begun", True)]:
                del runs[stream_id]
                self._skip(stream_id, "no worker has run it")
        if not runs and (skipped := self.listing.notes.get("skipped")):
            raise ReplaySourceError(
                "no run has a completed workflow task, so there is nothing to check. "
                f"Left out: {min(skipped)}"
            )

    def _list_server(self, query: str) -> None:
        server = self._connected()
        self.listing.namespace = server.namespace
        if not (runs := server.runs(query)):
            which = f"matches {query!r}" if query else f"is in namespace {server.namespace}"
            raise ReplaySourceError(f"no run {which}, so there is nothing to check")
        for run, history in zip(runs, server.histories(runs), strict=True):
            self._add(run.run_id, run if isinstance(self.request.source, str) else None, history)

    def _skip(self, run_id: str, why: str) -> None:
        self.listing.notes.setdefault("skipped", set()).add(f"{run_id} ({why})")

    def _add(self, name: str, origin: HistoryFile | ServerRun | None, history: Fetched) -> None:
        """`name` stands for the run if its history cannot be read."""
        runs = self.listing.runs
        if history is None:
            self._skip(name, "it was deleted after the server listed it")
        elif isinstance(history, ReplaySourceError):
            runs[name] = history
        elif (earlier := runs.get(stream_id := history.run_ids()[-1])) is None:
            self._note(stream_id, origin, history)
        elif isinstance(earlier, ReplaySourceError) or self.history(stream_id).extends(history):
            return
        elif history.extends(self.history(stream_id)):
            self._note(stream_id, origin, history)
        else:
            names = " and ".join(getattr(one, "name", "a history") for one in (earlier.origin, origin))
            runs[stream_id] = ReplaySourceError(
                f"{names} have the same run id, and neither continues the other"
            )

    def _note(self, stream_id: str, origin: HistoryFile | ServerRun | None, history: History) -> None:
        pin = pinned_build(history) if self.request.options.get("build_id") else ""
        kind, has_begun = history.start.workflow_type.name, "WorkflowTaskCompleted" in history.names
        self.listing.runs[stream_id] = ListedRun(origin, history.settled_length, kind, has_begun, pin)
        self._last = stream_id, self._keep(stream_id, history)

    def _listed(self, stream_id: str) -> ListedRun:
        run = self.listing.runs[stream_id]
        if isinstance(run, ReplaySourceError):
            raise ReplaySourceError(str(run))
        return run

    def _read_again(self, run: ListedRun) -> History:
        if isinstance(run.origin, bytes):
            return History(StoredHistory.FromString(run.origin).events)
        assert run.origin
        if isinstance(run.origin, HistoryFile):
            return History(run.origin.read().events[: run.length])
        [history] = self._connected().histories([run.origin])
        if not isinstance(history, History):
            raise history or ReplaySourceError("the run was deleted while it was being checked")
        return History(history.events[: run.length])

    def _connected(self) -> Server:
        self._server = self._server or Server(self.request.source, self.listing.namespace)
        return self._server

    def _keep(self, stream_id: str, history: History) -> History:
        packed = StoredHistory(events=history.events).SerializeToString()
        with self._copy.writing() as database:
            database.execute("REPLACE INTO runs VALUES (?, ?)", (stream_id, packed))
        return history

    def _packed(self, stream_id: str) -> bytes | None:
        row = self._copy.database.execute("SELECT history FROM runs WHERE id = ?", [stream_id]).fetchone()
        return row[0] if row else None


def _history_of(given: object) -> History:
    if not isinstance(given, WorkflowHistory):
        raise ReplayUsageError(
            "workflows are replayed from a path, a temporal:// URL, a Client or WorkflowHistory "
            f"objects, not from a {type(given).__name__}"
        )
    return checked_history(StoredHistory(events=given.events).events, given.workflow_id)


def _or_error(read: Any, *arguments: object) -> Fetched:
    try:
        history: History = read(*arguments)
    except ReplaySourceError as error:
        return error
    return history
