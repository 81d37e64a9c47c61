"""A worker's side: make the calls that come down a pipe, for as long as the parent lives."""

import faulthandler
import gc
import mmap
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import IO, Any, Literal, NoReturn

from lzreplay._base.output import forgiving
from lzreplay._base.text import describe_exception
from lzreplay._workers.packing import dumps, unpack, until_killed
from lzreplay._workers.time_limit import HEARTBEAT_BYTES, TIMEOUT_S, TimeLimit, heartbeat
from lzreplay.errors import ReplayProofError, ReplayWorkerError

_PR_SET_PDEATHSIG = 1

_replies: list[IO[bytes]] = []
_one_at_a_time = threading.Lock()
_held: list[Any] = []


def is_worker() -> bool:
    return bool(_replies)


def held() -> Any:
    """What this worker was started `holding`."""
    return _held[0]


def tell_parent(value: object) -> None:
    """Add to the worker's `news`, which the parent can read even if the call never returns."""
    _reply("news", value)


def messages(pipe: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def write(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve(heartbeat_path: str) -> NoReturn:
    # Without this, python-dotenv takes the worker for a prompt, and looks for `.env` in another folder.
    sys.modules["__main__"].__file__ = __file__
    pipe = os.fdopen(os.dup(0), "rb")
    _replies.append(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr = forgiving(sys.stderr)
    requests = _read_until_parent_ends(pipe)
    file = os.open(heartbeat_path, os.O_RDWR | os.O_APPEND)
    heartbeat.append(mmap.mmap(file, HEARTBEAT_BYTES))
    # A crash, or the SIGABRT that ends a hang, leaves the stacks after the heartbeat.
    faulthandler.enable(file)
    is_first = True
    while True:
        try:
            request = requests.get()
            # Unpacking imports the user's modules.
            with TimeLimit(TIMEOUT_S) if is_first else nullcontext():
                holding, function, arguments = unpack(request)
            if is_first:
                is_first = False
                # This ages what the imports made, which the first collections would otherwise walk.
                gc.freeze()
                gc.unfreeze()
                gc.enable()
            if holding:
                _held.append(until_killed.enter_context(holding()))
            _reply("result", function(*arguments))
        except ReplayProofError as error:
            _reply("error", error)
        except BaseException as error:
            _reply("error", ReplayWorkerError(f"a worker process failed: {describe_exception(error)}"))


def _reply(kind: Literal["news", "result", "error"], value: object) -> None:
    message = kind, dumps(value)
    with _one_at_a_time:
        write(_replies[0], message)


def _read_until_parent_ends(pipe: IO[bytes]) -> queue.SimpleQueue[bytes]:
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for request in messages(pipe):
            requests.put(request)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    if sys.platform == "linux":
        import ctypes

        # The thread cannot run while C code holds the interpreter's lock, as a runaway regex does.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return requests
