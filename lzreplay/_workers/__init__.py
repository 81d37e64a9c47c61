"""Run functions in fresh interpreters that cannot outlive this one."""

from typing import TYPE_CHECKING

from lzreplay import _lazy_names

if TYPE_CHECKING:
    from lzreplay._workers.packing import CannotSend, in_workers_too, pack, unpack
    from lzreplay._workers.serving import held, tell_parent
    from lzreplay._workers.workers import Pool, Worker, WorkerDied
else:
    # A command that starts no worker needs only the time limit, and a worker needs no pool.
    __getattr__, __dir__ = _lazy_names(
        globals(),
        {
            "_workers.packing": "CannotSend in_workers_too pack unpack",
            "_workers.serving": "held tell_parent",
            "_workers.workers": "Pool Worker WorkerDied",
        },
    )

__all__ = [
    "CannotSend",
    "Pool",
    "Worker",
    "WorkerDied",
    "held",
    "in_workers_too",
    "pack",
    "tell_parent",
    "unpack",
]
