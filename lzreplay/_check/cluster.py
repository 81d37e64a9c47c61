"""Spread calls over a Dask cluster, each in a fresh worker of ours."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from lzreplay._base.loading import import_extra
from lzreplay._base.surroundings import starting_surroundings
from lzreplay._base.text import describe_exception, redact
from lzreplay._check.session import Opener
from lzreplay._workers import Worker, pack, unpack
from lzreplay.errors import ReplayHangError, ReplayProofError, ReplayWorkerError

CONNECT_TIMEOUT_S = 10
NO_WORKERS_TIMEOUT_S = 30
_POLL_S = 1
_RETRIES = 2


@contextmanager
def open_cluster(address: str, holding: Opener) -> Iterator["Cluster"]:
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ReplayWorkerError(f"cannot reach the Dask scheduler at {redact(address)}: {error}") from error
    with client:
        yield Cluster(client, holding)


class Cluster:
    def __init__(self, client: Any, holding: Opener) -> None:
        start = starting_surroundings()
        # As bytes, so that neither the scheduler nor Dask's own workers import the user's code.
        self._client, self._setting = client, (pack(holding), start.folder, start.path)
        with _failures():
            self.width: int = max(1, sum(client.nthreads().values()))

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """As `Pool.map` does."""
        busy: deque[Any] = deque()
        for item in items:
            call = pack(partial(function, item), inherit=False)
            with _failures():
                busy.append(self._client.submit(_afresh, *self._setting, call, pure=False, retries=_RETRIES))
            if len(busy) >= 2 * self.width:
                yield self._result(busy.popleft())
        while busy:
            yield self._result(busy.popleft())

    def _result(self, future: Any) -> Any:
        staffed_at = time.monotonic()
        with _failures():
            while time.monotonic() - staffed_at <= NO_WORKERS_TIMEOUT_S:
                try:
                    if isinstance(result := future.result(timeout=_POLL_S), ReplayHangError):
                        raise result
                    return result
                except TimeoutError:
                    if self._client.nthreads():
                        staffed_at = time.monotonic()
        raise ReplayWorkerError(f"the Dask cluster has had no workers for {NO_WORKERS_TIMEOUT_S} s")


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (ReplayProofError, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise ReplayWorkerError(f"the Dask cluster failed: {describe_exception(error)}") from error


def _afresh(holding: bytes, cwd: str, path: list[str], call: bytes) -> Any:
    """Make the call in a new process, since a Dask worker would keep the code that it imported first."""
    folder = cwd if os.path.isdir(cwd) else None
    with Worker(holding=partial(_call_packed, holding), path=[*path, *sys.path], cwd=folder) as worker:
        try:
            return worker.call(_call_packed, call)
        except ReplayHangError as hang:
            # If it were raised, Dask would try again.
            return hang


def _call_packed(function: bytes) -> Any:
    return unpack(function)()
