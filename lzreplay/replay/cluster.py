"""Spread streams over a Dask cluster."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from lzreplay.errors import ReplayProofError, ReplayWorkerError
from lzreplay.interpreter import Interpreter, pack, unpack
from lzreplay.loading import import_extra, starting_surroundings
from lzreplay.replay.executors import Executor, loaded_code, open_in_worker, run_in_worker, split_evenly
from lzreplay.replay.session import Opener, Session
from lzreplay.text import describe_exception, redact

_Share = TypeVar("_Share")
_Result = TypeVar("_Result")

CONNECT_TIMEOUT_S = 10
NO_WORKERS_TIMEOUT_S = 30
_POLL_S = 1
# Larger than for local processes, since each share pays for starting an interpreter.
_SHARE_STREAMS = 10_000
_SHARES_FOR_EACH_THREAD = 2
_RETRIES = 2


@contextmanager
def open_cluster(session: Session, address: str) -> Iterator[Executor]:
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ReplayWorkerError(f"cannot reach the Dask scheduler at {redact(address)}: {error}") from error
    with client:
        yield _Cluster(client, _Setting(session.for_workers(), loaded_code()).pickled())


@dataclass(frozen=True)
class _Setting:
    opener: Opener
    code: Mapping[str, bytes]

    def pickled(self) -> tuple[bytes, str, list[str]]:
        # As bytes, so that neither the scheduler nor a worker's own process imports the user's code.
        start = starting_surroundings()
        return pack(self), start.folder, start.path


@dataclass
class _Cluster:
    client: Any
    setting: tuple[bytes, str, list[str]]

    def split(self, ids: Sequence[str]) -> list[Sequence[str]]:
        return split_evenly(ids, self._most_in_flight(), _SHARE_STREAMS)

    def map(self, task: Callable[[Session, _Share], _Result], shares: Iterable[_Share]) -> Iterator[_Result]:
        busy: deque[Any] = deque()
        most = self._most_in_flight()
        for share in shares:
            work = pack((task, share), inherit=False)
            with _failures():
                busy.append(
                    self.client.submit(_run_afresh, *self.setting, work, pure=False, retries=_RETRIES)
                )
            if len(busy) >= most:
                yield self._result(busy.popleft())
        while busy:
            yield self._result(busy.popleft())

    def _most_in_flight(self) -> int:
        with _failures():
            return max(1, sum(self.client.nthreads().values())) * _SHARES_FOR_EACH_THREAD

    def _result(self, future: Any) -> Any:
        staffed_at = time.monotonic()
        with _failures():
            while True:
                try:
                    return future.result(timeout=_POLL_S)
                except TimeoutError:
                    if self.client.nthreads():
                        staffed_at = time.monotonic()
                    elif time.monotonic() - staffed_at > NO_WORKERS_TIMEOUT_S:
                        raise ReplayWorkerError(
                            f"the Dask cluster has had no workers for {NO_WORKERS_TIMEOUT_S} s"
                        ) from None


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (ReplayProofError, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise ReplayWorkerError(f"the Dask cluster failed: {describe_exception(error)}") from error


def _run_afresh(setting: bytes, cwd: str, path: list[str], work: bytes) -> Any:
    """A Dask worker lives long, and would check whichever version of the code it imported first."""
    with Interpreter(path=[*path, *sys.path], cwd=cwd if os.path.isdir(cwd) else None) as worker:
        worker.submit(_run_share, setting, work)
        return worker.receive()


def _run_share(send: Callable[[object], None], setting: bytes, work: bytes) -> None:
    opened: _Setting = unpack(setting)
    open_in_worker(send, opened.opener, opened.code)
    run_in_worker(send, *unpack(work))
