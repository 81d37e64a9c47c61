"""The parent's side: a worker, which is a child Python, and the pool that spreads calls over several."""

import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from lzreplay._base.surroundings import starting_surroundings
from lzreplay._base.user_code import format_location, is_user_file
from lzreplay._workers.packing import pack, running_modules
from lzreplay._workers.serving import is_worker, messages, write
from lzreplay._workers.time_limit import HEARTBEAT_BYTES, LOOKS, Beat
from lzreplay.errors import ReplayProofError, ReplayUsageError, ReplayWorkerError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# lzreplay is imported from the parent's own copy, before the given path can offer another.
# The collector stays off during the first imports, which leave little garbage.
_BOOT = (
    "import gc, sys; gc.disable(); sys.path.insert(0, sys.argv[2]); "
    "from lzreplay._workers.serving import serve; "
    "heartbeat, _, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; serve(heartbeat)"
)
_POLL_S = 0.25
# A worker gets this long to interrupt a hang by itself, which keeps what it has found so far.
GRACE_S = 3.0
# For each worker, how many results may wait behind a slow one.
_AHEAD = 8
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+)', re.MULTILINE)


class WorkerDied(ReplayWorkerError):
    """`returncode` is negative where a signal ended the worker."""

    def __init__(self, returncode: int, place: str, location: str | None) -> None:
        self.returncode, self.location = returncode, location
        self.how = signal.strsignal(-returncode) if returncode < 0 else f"exit code {returncode}"
        super().__init__(
            f"a worker process died ({self.how}) {place}" + (f", at {location}" if location else "")
        )


class Worker:
    """A child Python that makes one call at a time. Its printing goes to standard error.

    It gets this process's variables, folder and path as they were before the subject was imported.
    `environment` is laid over those variables, with None to unset. Unless `inherit` is false, it also gets
    this process's own modules, encoders and old names. Before its first call it enters `holding()`, whose
    value is then `held()`. It is killed if it outstays a `TimeLimit` of its own.

    `folder` is removed when it is closed, and with `own_tmp` its temporary files go there.
    Close it before the thread that made it ends, since Linux then kills it.
    """

    def __init__(
        self,
        environment: Mapping[str, str | None] | None = None,
        *,
        holding: Callable[[], AbstractContextManager[object]] | None = None,
        path: Sequence[str] | None = None,
        cwd: str | None = None,
        inherit: bool = True,
        own_tmp: bool = False,
    ) -> None:
        if is_worker() and (modules := running_modules()):
            # Its own workers would import the module too, and so on without end.
            raise ReplayUsageError(
                f"{modules[0].__name__} starts a check whenever it is imported. "
                "Put that call under `if __name__ == '__main__':`."
            )
        self.holding, self._inherit = holding, inherit
        self._news: list[bytes] = []
        self._replies: queue.SimpleQueue[tuple[str, bytes] | None] = queue.SimpleQueue()
        self._on_reply: Callable[[], object] | None = None
        self._ended, self._has_hung = threading.Event(), False
        start = starting_surroundings()
        with ExitStack() as stack:
            self.folder = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="lzreplay-", ignore_cleanup_errors=True)
            )
            self._heartbeat = stack.enter_context(Path(self.folder, "heartbeat").open("w+b", buffering=0))
            self._heartbeat.write(bytes(HEARTBEAT_BYTES))
            variables = {
                **start.variables,
                **({"TMPDIR": self.folder} if own_tmp else {}),
                **(environment or {}),
            }
            command = [sys.executable, "-P", *["-O"] * sys.flags.optimize, "-c", _BOOT, self._heartbeat.name]
            search_path = map(os.path.abspath, start.path if path is None else path)
            self._process = subprocess.Popen(
                [*command, str(Path(__file__).parents[2]), *search_path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=cwd or start.folder,
                env={name: value for name, value in variables.items() if value is not None},
                # Ctrl-C reaches only the parent, which then ends the worker and whatever it started.
                start_new_session=True,
            )
            # Its callbacks run once the worker is dead.
            self.on_close = stack.pop_all()
        threading.Thread(target=self._listen, daemon=True).start()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def call(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        """Raises what the function raised, `WorkerDied`, or the error of a hang."""
        self.submit(function, *arguments)
        result: _Result = self.result()
        return result

    def submit(
        self, function: Callable[..., object], *arguments: object, then: Callable[[], object] | None = None
    ) -> None:
        """Begin a call. `then` is called, in another thread, once `result` need not wait."""
        request = pack((self.holding, function, arguments), inherit=self._inherit)
        self.holding, self._inherit, self._on_reply = None, False, then
        if then and self._ended.is_set():
            then()
        assert self._process.stdin
        # A worker that has died is reported by `result`.
        with suppress(OSError):
            write(self._process.stdin, request)

    def result(self) -> Any:
        if (reply := self._replies.get()) is None:
            self._replies.put(None)
            raise self._why_it_ended()
        if reply[0] == "error":
            raise pickle.loads(reply[1])
        return pickle.loads(reply[1])

    def news(self) -> list[Any]:
        """All that it has passed to `tell_parent`."""
        return list(map(pickle.loads, self._news))

    def close(self) -> None:
        with self.on_close:
            self._kill()
            self._process.wait()
            self._ended.set()
            self._watcher.join()
            assert self._process.stdin
            with suppress(OSError):
                self._process.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _kill(self) -> None:
        if sys.platform != "win32" and self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            for kind, data in messages(pipe):
                if kind == "news":
                    self._news.append(data)
                else:
                    self._deliver((kind, data))
        self._ended.set()
        self._deliver(None)

    def _deliver(self, reply: tuple[str, bytes] | None) -> None:
        then = self._on_reply
        self._replies.put(reply)
        if then:
            then()

    def _watch(self) -> None:
        seen, still_s = b"", 0.0
        # Polls are counted, and not seconds, so that time for which the machine slept is not.
        while not self._ended.wait(_POLL_S):
            self._heartbeat.seek(0)
            still_s = still_s + _POLL_S if seen == (seen := self._heartbeat.read(HEARTBEAT_BYTES)) else 0
            if (limit_s := Beat.read(seen).limit_s) and still_s > limit_s + limit_s / LOOKS + GRACE_S:
                self._has_hung = True
                if sys.platform == "linux":
                    import resource

                    with suppress(OSError):
                        resource.prlimit(self._process.pid, resource.RLIMIT_CORE, (0, 0))
                with suppress(OSError):
                    os.kill(self._process.pid, signal.SIGABRT)
                self._ended.wait(GRACE_S)
                self._kill()

    def _why_it_ended(self) -> ReplayWorkerError:
        self._watcher.join()
        self._kill()
        self._heartbeat.seek(0)
        beat = Beat.read(self._heartbeat.read(HEARTBEAT_BYTES))
        # The main thread comes last, and each thread's innermost call first.
        stacks = reversed(self._heartbeat.read().decode(errors="replace").split("\n\n"))
        frames = (frame for stack in stacks for frame in _DUMPED_FRAME.findall(stack))
        location = next((format_location(file, line) for file, line in frames if is_user_file(file)), None)
        return (
            beat.as_error(location)
            if self._has_hung
            else WorkerDied(self._process.wait(), beat.place, location)
        )


@dataclass
class _Job:
    worker: Worker | None
    kind: Hashable
    outcome: Any = None


class Pool(Generic[_Item]):
    """Calls a function on each item, in at most `width` workers at once, and gives the results in order.

    `start` makes a worker for an item. It serves that one alone, unless `kind` says what kind of worker
    an item needs: then it is kept for the next of that kind. One whose call has failed is never kept.
    """

    def __init__(
        self,
        width: int,
        start: Callable[[_Item], Worker] = lambda _: Worker(own_tmp=True),
        kind: Callable[[_Item], Hashable] = lambda _: None,
    ) -> None:
        self._width, self._start, self._kind = width, start, kind
        self._idle: defaultdict[Hashable, list[Worker]] = defaultdict(list)

    def map(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item]
    ) -> Generator[_Result, None, None]:
        """Raises the first error in its turn. Close it to drop the rest."""
        with closing(self.attempt(function, items)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, ReplayProofError):
                    raise outcome
                yield outcome

    def attempt(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item]
    ) -> Generator[_Result | ReplayProofError, None, None]:
        """Like `map`, but an error takes the place of its result."""
        jobs, busy, waiting = deque[_Job](), 0, iter(items)
        done: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        try:
            while True:
                is_ready = bool(jobs) and not jobs[0].worker
                # A new worker is costly, and the result that is ready may be the last that is wanted.
                has_room = busy < self._width and (not is_ready or any(self._idle.values()))
                if has_room and len(jobs) < _AHEAD * self._width and (taken := list(islice(waiting, 1))):
                    kind, busy = self._kind(taken[0]), busy + 1
                    worker = self._idle[kind].pop() if self._idle[kind] else self._start(taken[0])
                    jobs.append(job := _Job(worker, kind))
                    worker.submit(function, taken[0], then=partial(done.put, job))
                elif is_ready:
                    yield jobs.popleft().outcome
                elif not jobs:
                    return
                elif (job := done.get()).worker:
                    self._collect(job, job.worker)
                    busy -= 1
        finally:
            for job in jobs:
                if job.worker:
                    job.worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in chain.from_iterable(self._idle.values()):
            worker.close()
        self._idle.clear()

    def _collect(self, job: _Job, worker: Worker) -> None:
        try:
            job.outcome = worker.result()
        except ReplayProofError as error:
            job.outcome, job.kind = error, None
        if job.kind is None:
            worker.close()
        else:
            self._idle[job.kind].append(worker)
        job.worker = None
