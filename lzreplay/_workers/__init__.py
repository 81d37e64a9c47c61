"""Run functions in fresh interpreters that cannot outlive this one."""

from lzreplay._workers.packing import CannotSend, in_workers_too, pack, unpack
from lzreplay._workers.serving import held, tell_parent
from lzreplay._workers.workers import Pool, Worker, WorkerDied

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
