"""The one seam through which streams are spread over processes or machines."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from blake3 import blake3

from lzreplay.errors import ReplayWorkerError
from lzreplay.loading import is_user_file
from lzreplay.replay.session import Opener, Session

if TYPE_CHECKING:
    from lzreplay.interpreter import Interpreter, Send

_Share = TypeVar("_Share")
_Result = TypeVar("_Result")

_SHARE_STREAMS = 1000
_SHARES_FOR_EACH_WORKER = 4
_SHARES_IN_FLIGHT = 3


class Executor(Protocol):
    def split(self, ids: Sequence[str]) -> list[Sequence[str]]: ...

    def map(self, task: Callable[[Session, _Share], _Result], shares: Iterable[_Share]) -> Iterator[_Result]:
        """Each share's result, in order, or an error. Workers open the source for themselves."""


@contextmanager
def open_executor(session: Session, streams: int) -> Iterator[Executor]:
    with ExitStack() as stack:
        if scheduler := session.check.scheduler:
            from lzreplay.replay.cluster import open_cluster

            yield stack.enter_context(open_cluster(session, scheduler))
        elif (jobs := min(session.check.jobs, streams)) > 1:
            from lzreplay.interpreter import Interpreter

            yield _Processes(session, [stack.enter_context(Interpreter()) for _ in range(jobs)])
        else:
            yield _ThisProcess(session)


def split_evenly(ids: Sequence[str], shares: int, most_streams: int) -> list[Sequence[str]]:
    size = max(1, min(most_streams, -(-len(ids) // shares)))
    return [ids[start : start + size] for start in range(0, len(ids), size)]


@dataclass
class _ThisProcess:
    session: Session

    def split(self, ids: Sequence[str]) -> list[Sequence[str]]:
        return split_evenly(ids, 1, _SHARE_STREAMS)

    def map(self, task: Callable[[Session, _Share], _Result], shares: Iterable[_Share]) -> Iterator[_Result]:
        return (task(self.session, share) for share in shares)


class _Processes:
    def __init__(self, session: Session, workers: Sequence["Interpreter"]) -> None:
        self._workers = workers
        opener, code = session.for_workers(), loaded_code()
        for worker in workers:
            worker.submit(open_in_worker, opener, code)

    def split(self, ids: Sequence[str]) -> list[Sequence[str]]:
        return split_evenly(ids, len(self._workers) * _SHARES_FOR_EACH_WORKER, _SHARE_STREAMS)

    def map(self, task: Callable[[Session, _Share], _Result], shares: Iterable[_Share]) -> Iterator[_Result]:
        busy: deque[Interpreter] = deque()
        for worker, share in zip(cycle(self._workers), shares):
            worker.submit(run_in_worker, task, share)
            busy.append(worker)
            if len(busy) >= len(self._workers) * _SHARES_IN_FLIGHT:
                yield busy.popleft().receive()
        while busy:
            yield busy.popleft().receive()


def loaded_code() -> dict[str, bytes]:
    return {name: blake3(text).digest() for name, text in user_sources().items()}


def user_sources() -> dict[str, bytes]:
    """The file of each of the user's modules that is loaded."""
    files = {name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if module}
    return {
        name: Path(file).read_bytes()
        for name, file in files.items()
        if name != "__main__" and isinstance(file, str) and is_user_file(file) and Path(file).is_file()
    }


# A worker's one session, which stays open until the worker is killed.
_opened: list[tuple[Any, Session]] = []


def open_in_worker(_: "Send", opener: Opener, code: Mapping[str, bytes]) -> None:
    context = opener()
    session = context.__enter__()
    for module, digest in loaded_code().items():
        if code.get(module, digest) != digest:
            raise ReplayWorkerError(
                f"a worker has another version of {module}. Give every worker the same code."
            )
    _opened.append((context, session))


def run_in_worker(send: "Send", task: Callable[[Session, _Share], object], share: _Share) -> None:
    send(task(_opened[0][1], share))
