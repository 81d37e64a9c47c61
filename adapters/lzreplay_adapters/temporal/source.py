"""The runs of a file, a folder, a server or a list of `WorkflowHistory` objects, one stream each."""

import atexit
import os
import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import NamedTemporaryFile, SpooledTemporaryFile
from types import ModuleType
from typing import Any

from temporalio.api.history.v1 import History as StoredHistory
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowHistory

from lzreplay import ReplayEvent, ReplaySourceError, ReplayUsageError
from lzreplay.adapter import Request, Source
from lzreplay_adapters.temporal.claims import URL_PREFIX
from lzreplay_adapters.temporal.files import HistoryFile, find_files, write_histories
from lzreplay_adapters.temporal.history import History, checked_history
from lzreplay_adapters.temporal.log import log_event
from lzreplay_adapters.temporal.pinning import pinned_build
from lzreplay_adapters.temporal.server import Fetched, Server, ServerRun
from lzreplay_adapters.temporal.settings import replayer_settings, uses_codec
from lzreplay_adapters.temporal.subject import as_list, names_workflows

_SPOOL_MEMORY_BYTES = 32 * 2**20

# The SDK's native thread stays inside Python for a moment after a replay or a request. With older SDKs,
# such as 1.26, an interpreter that ends in that moment aborts, and the verdict's exit code is lost.
atexit.register(time.sleep, 0.1)


@dataclass(frozen=True)
class Entry:
    """Where a worker finds a run's history again, and how many events it had at first.

    `tail` holds the events after those, which a server may since have forgotten.
    """

    origin: HistoryFile | ServerRun | bytes | None
    length: int
    tail: bytes
    type: str


@dataclass
class Index:
    """What the source held when it was opened. It is also the snapshot that workers get.

    `fetched` is a file with a server's histories, and `places` has the offset and size of each.
    """

    entries: dict[str, Entry | ReplaySourceError] = field(default_factory=dict)
    notes: dict[str, set[str]] = field(default_factory=dict)
    namespace: str | None = None
    encrypted: bool = False
    build_id: str | None = None
    pins: dict[str, str] = field(default_factory=dict)
    fetched: str | None = None
    places: dict[str, tuple[int, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class RunStream:
    id: str
    source: "HistorySource"

    def events(self) -> Iterator[ReplayEvent]:
        history = self.source.history(self.id)
        events = history.events if self.source.version == 1 else history.events[: history.settled_length]
        try:
            yield from map(log_event, events)
        except ReplaySourceError as error:
            raise ReplaySourceError(f"{self.source.name_of(self.id)}: {error}") from None


class HistorySource(Source):
    """Parses or fetches each history once, and keeps it in a nameless temporary file."""

    format = "temporal"
    export_suffix = ""

    def __init__(self, given: Any, index: Index, version: int) -> None:
        self.index, self.version, self.encrypted = index, version, index.encrypted
        self._given = given
        self._server: Server | None = None
        self._spool = SpooledTemporaryFile(_SPOOL_MEMORY_BYTES)  # noqa: SIM115
        self._shared_files = ExitStack()
        self._places: dict[str, tuple[int, int]] = {}
        self._unbegun: set[str] = set()
        self._last: tuple[str, History] | None = None

    def stream_ids(self) -> Collection[str]:
        return self.index.entries.keys()

    def streams(self, ids: Sequence[str]) -> Iterator[RunStream]:
        return (RunStream(stream_id, self) for stream_id in ids)

    def stream_type(self, stream_id: str) -> str | None:
        entry = self.index.entries[stream_id]
        if isinstance(entry, ReplaySourceError):
            raise entry
        return entry.type

    def left_out(self) -> Mapping[str, Collection[str]]:
        runs: dict[str, list[str]] = {}
        for stream_id, build in self.index.pins.items():
            if build not in ("", self.index.build_id):
                runs.setdefault(f"pinned to build {build}", []).append(stream_id)
        return runs

    def name_of(self, stream_id: str) -> str:
        entry = self.index.entries[stream_id]
        return getattr(entry.origin, "name", stream_id) if isinstance(entry, Entry) else stream_id

    def history(self, stream_id: str) -> History:
        entry = self.index.entries[stream_id]
        if isinstance(entry, ReplaySourceError):
            raise ReplaySourceError(str(entry))
        if stream_id not in self._places:
            self._keep(stream_id, self._read_fetched(stream_id) or self._read_again(entry))
        if not self._last or self._last[0] != stream_id:
            self._last = stream_id, _unpack(self._stored(stream_id))
        return self._last[1]

    def export(
        self, destination: Path, keep: Mapping[str, Collection[int] | None], *, overwrite: bool
    ) -> None:
        def kept(stream_id: str) -> History:
            history, seqs = self.history(stream_id), keep[stream_id]
            return history if seqs is None else History(history.events[: max(seqs)])

        # An unreadable history stops the export before it has written anything.
        for stream_id in keep:
            self.history(stream_id)
        write_histories(destination, map(kept, keep), single=len(keep) == 1, overwrite=overwrite)

    def worker_token(self) -> Index:
        """It carries the histories that a worker could not read again: those of objects and pipes."""
        if self._server and isinstance(self._given, str) and not self.index.fetched:
            self._share_fetched()
        carried = {
            stream_id: replace(entry, origin=self._stored(stream_id))
            for stream_id, entry in self.index.entries.items()
            if isinstance(entry, Entry) and (entry.origin is None or not isinstance(self._given, str))
        }
        return replace(self.index, entries=self.index.entries | carried)

    def picklable(self, given: Any) -> Any:
        """A client or a history object cannot be pickled, so the snapshot has carried their events."""
        if isinstance(given, ModuleType):
            return given.__name__
        return None if given is self._given and not isinstance(given, str) else given

    def close(self) -> None:
        self._spool.close()
        self._shared_files.close()
        if self._server:
            self._server.close()

    def add_files(self) -> None:
        for file in find_files(self._given):
            try:
                self._add(file if file.path.is_file() else None, file.read())
            except ReplaySourceError as error:
                self.index.entries[file.name] = error
        if not self.index.entries:
            raise ReplaySourceError(f"{self._given} holds no .json files, so there is nothing to check")

    def add_objects(self) -> None:
        for number, given in enumerate(as_list(self._given), 1):
            if not isinstance(given, WorkflowHistory):
                raise ReplayUsageError(
                    "workflows are replayed from a path, a temporal:// URL, a Client or WorkflowHistory "
                    f"objects, not from a {type(given).__name__}"
                )
            try:
                self._add(None, checked_history(StoredHistory(events=given.events).events, given.workflow_id))
            except ReplaySourceError as error:
                self.index.entries[f"history {number}"] = error

    def add_server_runs(self, query: str) -> None:
        server = self._connected()
        self.index.namespace = server.namespace
        runs = server.runs(query)
        for run, history in zip(runs, server.histories(runs), strict=True):
            if history is None:
                self._skip(run.run_id, "it was deleted after the server listed it")
            elif isinstance(history, ReplaySourceError):
                self.index.entries[run.run_id] = history
            else:
                self._add(run, history)
        if not runs:
            which = f"matches {query!r}" if query else f"is in namespace {server.namespace}"
            raise ReplaySourceError(f"no run {which}, so there is nothing to check")

    def leave_out_unbegun_runs(self) -> None:
        """No code of the workflow's has had an effect in a run with no completed task."""
        for stream_id in self._unbegun:
            if isinstance(self.index.entries[stream_id], Entry):
                del self.index.entries[stream_id]
                self._skip(stream_id, "no worker has run it")
        if not self.index.entries and (skipped := self.index.notes.get("skipped")):
            raise ReplaySourceError(
                "no run has a completed workflow task, so there is nothing to check. "
                f"Left out: {min(skipped)}"
            )

    def _skip(self, run_id: str, why: str) -> None:
        self.index.notes.setdefault("skipped", set()).add(f"{run_id} ({why})")

    def _add(self, origin: HistoryFile | ServerRun | None, history: History) -> None:
        stream_id = history.run_ids()[-1]
        if (earlier := self.index.entries.get(stream_id)) is not None:
            if isinstance(earlier, ReplaySourceError) or self.history(stream_id).extends(history):
                return
            if not history.extends(self.history(stream_id)):
                names = " and ".join(getattr(one, "name", "a history") for one in (earlier.origin, origin))
                self.index.entries[stream_id] = ReplaySourceError(
                    f"{names} have the same run id, and neither continues the other"
                )
                return
        length = history.settled_length
        self.index.entries[stream_id] = Entry(
            origin, length, _pack(history.events[length:]), history.start.workflow_type.name
        )
        if self.index.build_id:
            self.index.pins[stream_id] = pinned_build(history)
        if "WorkflowTaskCompleted" in history.names:
            self._unbegun.discard(stream_id)
        else:
            self._unbegun.add(stream_id)
        self._keep(stream_id, history)

    def _share_fetched(self) -> None:
        """Copy the histories to a private file for the workers, since the server may delete a run."""
        try:
            file = self._shared_files.enter_context(NamedTemporaryFile(prefix="lzreplay-"))  # noqa: SIM115
            self._spool.seek(0)
            shutil.copyfileobj(self._spool, file)
            file.flush()
        except OSError as error:
            raise ReplayUsageError(f"cannot write to the temporary folder: {error.strerror}") from error
        self.index.fetched, self.index.places = file.name, dict(self._places)

    def _read_fetched(self, stream_id: str) -> History | None:
        """None for a worker on another machine, which has to ask the server."""
        if self.index.fetched:
            offset, size = self.index.places[stream_id]
            with suppress(OSError), open(self.index.fetched, "rb") as file:
                file.seek(offset)
                return _unpack(file.read(size))
        return None

    def _read_again(self, entry: Entry) -> History:
        if isinstance(entry.origin, bytes):
            return _unpack(entry.origin)
        if isinstance(entry.origin, HistoryFile):
            history: Fetched = entry.origin.read()
        else:
            assert entry.origin
            [history] = self._connected().histories([entry.origin])
        if isinstance(history, ReplaySourceError):
            raise history
        if history is None:
            raise ReplaySourceError("the run was deleted while it was being checked")
        return History([*history.events[: entry.length], *StoredHistory.FromString(entry.tail).events])

    def _connected(self) -> Server:
        self._server = self._server or Server(self._given, self.index.namespace)
        return self._server

    def _keep(self, stream_id: str, history: History) -> None:
        packed = _pack(history.events)
        try:
            self._places[stream_id] = self._spool.seek(0, os.SEEK_END), self._spool.write(packed)
        except OSError as error:
            raise ReplayUsageError(f"cannot write to the temporary folder: {error.strerror}") from error
        self._last = stream_id, history

    def _stored(self, stream_id: str) -> bytes:
        offset, size = self._places[stream_id]
        self._spool.seek(offset)
        return self._spool.read(size)


def _pack(events: Sequence[HistoryEvent]) -> bytes:
    return StoredHistory(events=events).SerializeToString()


def _unpack(packed: bytes) -> History:
    return History(StoredHistory.FromString(packed).events)


def open_source(request: Request) -> HistorySource:
    given, query = request.source, request.options.get("query", "")
    if request.token:
        return HistorySource(given, request.token, request.version)
    of_workflows = names_workflows(request.subject)
    encrypted = of_workflows and uses_codec(replayer_settings(request.subject, request.options, "default"))
    index = Index(namespace=request.options.get("namespace"), encrypted=encrypted)
    index.build_id = request.options.get("build_id")
    source = HistorySource(given, index, request.version)
    on_a_server = isinstance(given, Client) or (isinstance(given, str) and given.startswith(URL_PREFIX))
    if query and not on_a_server:
        # Not an error: a fingerprint recorded from a server brings its query to the exported files.
        index.notes["not_applied"] = {"--query, which only a server can answer"}
    try:
        if on_a_server:
            source.add_server_runs(query)
        elif isinstance(given, str):
            source.add_files()
        else:
            source.add_objects()
        if on_a_server or of_workflows:
            source.leave_out_unbegun_runs()
    except BaseException:
        source.close()
        raise
    return source
