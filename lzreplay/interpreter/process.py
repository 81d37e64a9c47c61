"""A child Python and the pipes to it, from both ends."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Concatenate, NoReturn, ParamSpec, Self

from lzreplay.errors import ReplayProofError, ReplayUsageError, ReplayWorkerError
from lzreplay.interpreter.packing import dumps, pack, running_modules, unpack
from lzreplay.loading import starting_surroundings
from lzreplay.output import forgiving
from lzreplay.text import describe_exception

Send = Callable[[object], None]
_P = ParamSpec("_P")

_LENGTH_BYTES = 8
_PR_SET_PDEATHSIG = 1
# lzreplay is imported from the parent's own copy, before the given path can offer another.
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv[1]); from lzreplay.interpreter.process import serve; "
    "sys.path[:] = sys.argv[2:]; del sys.argv[1:]; serve()"
)
_is_worker = threading.Event()


class WorkerDied(ReplayWorkerError):
    """`returncode` is negative where a signal ended the worker."""

    def __init__(self, returncode: int) -> None:
        self.returncode = returncode
        how = signal.strsignal(-returncode) if returncode < 0 else f"exit code {returncode}"
        super().__init__(f"a worker process died ({how})")


class WorkerSilent(ReplayWorkerError):
    """No message came in time."""


class Interpreter:
    """A child Python that runs submitted functions in turn. Its printing goes to standard error.

    It gets this process's variables, folder and path as they were before the subject was imported.
    `environment` is laid over those variables, with None to unset. Unless `inherit` is false,
    the first `submit` brings this process's own modules, encoders and old names with it. Close it
    before the thread that made it ends, since Linux then kills it.
    """

    def __init__(
        self,
        environment: Mapping[str, str | None] | None = None,
        *,
        path: Sequence[str] | None = None,
        cwd: str | None = None,
        inherit: bool = True,
    ) -> None:
        if _is_worker.is_set() and (modules := running_modules()):
            # Its own workers would import the module too, and so on without end.
            raise ReplayUsageError(
                f"{modules[0].__name__} starts a check whenever it is imported. "
                "Put that call under `if __name__ == '__main__':`."
            )
        self._inherit = inherit
        start = starting_surroundings()
        variables = {**start.variables, **(environment or {})}
        optimisation = ["-O"] * sys.flags.optimize
        home = str(Path(__file__).parents[2])
        search_path = [os.path.abspath(entry) for entry in (start.path if path is None else path)]
        self._process = subprocess.Popen(
            [sys.executable, "-P", *optimisation, "-c", _BOOT, home, *search_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=cwd or start.folder,
            env={name: value for name, value in variables.items() if value is not None},
            # Ctrl-C reaches only the parent, which then ends the worker and whatever it started.
            start_new_session=True,
        )
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def submit(
        self, function: Callable[Concatenate[Send, _P], object], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> None:
        """Have the worker call `function(send, ...)`. What it passes to `send` comes from `receive`."""
        request = pack((function, args, kwargs), inherit=self._inherit)
        self._inherit = False
        assert self._process.stdin
        # A worker that has died is reported by `receive`.
        with contextlib.suppress(OSError):
            _write_message(self._process.stdin, request)

    def receive(self, timeout_s: float | None = None) -> Any:
        """The next message. Raises what the function raised, `WorkerDied` or `WorkerSilent`."""
        try:
            message = self._inbox.get(timeout=timeout_s)
        except queue.Empty:
            raise WorkerSilent(f"a worker process was silent for {timeout_s:g} s") from None
        if message is None:
            self._inbox.put(None)
            raise WorkerDied(self._process.wait())
        error, value = pickle.loads(message)
        if error:
            raise error
        return value

    def close(self) -> None:
        """Kill the worker. Messages that it had sent can still be received."""
        if sys.platform != "win32" and self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while message := _read_message(pipe):
                self._inbox.put(message)
        self._inbox.put(None)


def serve() -> NoReturn:
    """The worker's side."""
    _is_worker.set()
    # Without this, python-dotenv takes the worker for a prompt, and looks for `.env` in another folder.
    sys.modules["__main__"].__file__ = __file__
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr = forgiving(sys.stderr)
    pending: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    _die_with_parent(requests, pending)
    one_at_a_time = threading.Lock()

    def send(value: object, error: ReplayProofError | None = None) -> None:
        message = dumps((error, value))
        with one_at_a_time:
            _write_message(replies, message)

    while True:
        try:
            function, args, kwargs = unpack(pending.get())
            function(send, *args, **kwargs)
        except ReplayProofError as error:
            send(None, error)
        except BaseException as error:
            send(None, ReplayWorkerError(f"a worker process failed: {describe_exception(error)}"))


def _die_with_parent(requests: IO[bytes], pending: queue.SimpleQueue[bytes]) -> None:
    def listen() -> None:
        while request := _read_message(requests):
            pending.put(request)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    if sys.platform == "linux":
        import ctypes

        # The thread cannot run while C code holds the interpreter's lock, as a runaway regex does.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _write_message(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_LENGTH_BYTES))
    pipe.write(message)
    pipe.flush()


def _read_message(pipe: IO[bytes]) -> bytes | None:
    length = int.from_bytes(pipe.read(_LENGTH_BYTES))
    message = pipe.read(length)
    return message if length and len(message) == length else None
