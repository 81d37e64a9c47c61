"""Spread batches of streams over this process, local workers or a cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from blake3 import blake3

from lzreplay._base.user_code import user_files
from lzreplay._check.session import Opener, Session
from lzreplay.errors import ReplayWorkerError

_Batch = TypeVar("_Batch")
_Result = TypeVar("_Result")

_BATCH_STREAMS = 1000
# Several for each worker, so that a slow one leaves nobody idle for long.
_BATCHES_FOR_EACH_WORKER = 4
# Larger than for local workers, since each batch pays for starting an interpreter.
_CLUSTER_BATCH_STREAMS = 10_000


@dataclass(frozen=True)
class Executor:
    """`width` batches run at once. A source is cut into `least_batches`, of at most `most_streams`."""

    _map: Callable[[Callable[[Session, Any], Any], Iterable[Any]], Iterator[Any]]
    width: int = 1
    least_batches: int = 1
    most_streams: int = _BATCH_STREAMS

    def split(self, ids: Sequence[str]) -> list[Sequence[str]]:
        return batches_of(ids, min(self.most_streams, -(-len(ids) // self.least_batches)))

    def map(self, task: Callable[[Session, _Batch], _Result], batches: Iterable[_Batch]) -> Iterator[_Result]:
        """Each batch's result, in order, or an error. Workers open the source for themselves."""
        return self._map(task, batches)


@contextmanager
def open_executor(session: Session, streams: int) -> Iterator[Executor]:
    jobs, scheduler = min(session.check.jobs, streams), session.check.scheduler
    if jobs <= 1 and not scheduler:
        yield Executor(lambda task, batches: (task(session, batch) for batch in batches))
        return
    from lzreplay._workers import Pool, Worker

    opener = partial(_with_the_same_code, session.for_workers(), _digests_of_code())
    if scheduler:
        from lzreplay._check.cluster import open_cluster

        with open_cluster(scheduler, opener) as cluster:
            spread, width = cluster.map, cluster.width
            yield Executor(
                lambda task, batches: spread(partial(_in_worker, task), batches),
                width,
                2 * width,
                _CLUSTER_BATCH_STREAMS,
            )
    else:
        with Pool[Any](jobs, lambda _: Worker(holding=opener), kind=lambda _: "any") as pool:
            yield Executor(
                lambda task, batches: pool.map(partial(_in_worker, task), batches),
                jobs,
                jobs * _BATCHES_FOR_EACH_WORKER,
            )


def batches_of(ids: Sequence[str], size: int) -> list[Sequence[str]]:
    return [ids[start : start + size] for start in range(0, len(ids), size or 1)]


def user_sources() -> dict[str, bytes]:
    """The text of each of the user's modules that is loaded."""
    return {name: Path(file).read_bytes() for name, file in user_files().items() if Path(file).is_file()}


def _digests_of_code() -> dict[str, bytes]:
    return {name: blake3(text).digest() for name, text in user_sources().items()}


@contextmanager
def _with_the_same_code(opener: Opener, digests: Mapping[str, bytes]) -> Iterator[Session]:
    with opener() as session:
        for module, digest in _digests_of_code().items():
            if digests.get(module, digest) != digest:
                raise ReplayWorkerError(
                    f"a worker has another version of {module}. Give every worker the same code."
                )
        yield session


def _in_worker(task: Callable[[Session, _Batch], _Result], batch: _Batch) -> _Result:
    from lzreplay._workers import held

    return task(held(), batch)
