"""What the simulated event loop refuses: its own missing parts, and calls that would go around it."""

import asyncio
import functools
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType, TracebackType
from typing import NoReturn

from lzreplay._base.patches import listen_for
from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._recording.errors import UnsupportedInSimulation
from lzreplay.sim._scheduling.internals import before_each_new_thread, run_handle, running_loop_or_none

_REAL_IO = """
    connect_read_pipe connect_write_pipe create_datagram_endpoint create_unix_connection create_unix_server
    subprocess_exec subprocess_shell
"""
_CONTROL = "close run_forever run_until_complete shutdown_asyncgens shutdown_default_executor stop"
_LOOP_MODULES = (__name__, "lzreplay.sim._machines.loop", "lzreplay.sim._scheduling.tasks")
# These call the user's function, which may be a method of asyncio's, as in `to_thread(event.set)`.
_JOB_RUNNERS = ("lzreplay.sim._scheduling.executors", "lzreplay.sim._patching.io")
# By audit event. Files are left alone, since nothing else runs while one is read.
_AUDITED = {
    event: what
    for what, events in {
        "a thread": "_thread.start_new_thread _thread.start_joinable_thread",
        "a subprocess": "os.fork os.forkpty os.posix_spawn os.spawn os.system subprocess.Popen",
        "a real socket": "socket.__new__ socket.bind socket.connect socket.sendmsg socket.sendto",
        "a name look-up": "socket.getaddrinfo socket.gethostbyaddr socket.gethostbyname socket.getnameinfo",
    }.items()
    for event in events.split()
}


class RefusingLoop(asyncio.AbstractEventLoop):
    """A refusal ends the run, so that code which retries on any error cannot hide it.

    `in_plain_code` is set while a step that is not async runs. It awaits nothing, and so may block.
    """

    def __init__(self, recorder: Decider) -> None:
        self._recorder = recorder
        self.in_plain_code = False

    def refuse(self, what: str, reason: str) -> NoReturn:
        message = f"the simulated event loop does not support {what}: {reason}"
        # With the whole stack, since a library may catch the error before it reaches the user's line.
        self._recorder.halt(UnsupportedInSimulation(message).with_traceback(stack_of(inspect.currentframe())))

    def refuse_real(self, what: str) -> NoReturn:
        self.refuse(
            what,
            "real I/O and threads do not run on virtual time, and cannot be replayed. "
            "Use TCP, asyncio.to_thread, or the simulated endpoint and disk of world.node(name).",
        )

    @contextmanager
    def allowing_real_calls(self) -> Iterator[None]:
        before, self.in_plain_code = self.in_plain_code, True
        try:
            yield
        finally:
            self.in_plain_code = before


class _ThisThread(threading.local):
    loop: RefusingLoop | None = None


WORKER = _ThisThread()


def simulated_loop() -> RefusingLoop | None:
    """The simulated loop that runs on this thread, or whose executor this thread works for."""
    loop = running_loop_or_none()
    return loop if isinstance(loop, RefusingLoop) else WORKER.loop


def strict_loop() -> RefusingLoop | None:
    """The simulated loop, unless the calling code may reach the real machine: a plain step, or an import."""
    loop = simulated_loop()
    return None if loop is None or loop.in_plain_code or _is_importing() else loop


def stack_of(innermost: FrameType | None) -> TracebackType | None:
    """The calls that the current callback or executor function is in, as a traceback."""
    entry = None
    for frame, line in traceback.walk_stack(innermost) if innermost else ():
        if frame.f_code is run_handle.__code__:
            break
        entry = TracebackType(entry, frame, frame.f_lasti, line or 0)
    return entry


def refuse_real_calls(undo: ExitStack) -> None:
    listen_for(undo, _AUDITED, _audit)
    if sys.version_info < (3, 12):
        before_each_new_thread(undo, functools.partial(_audit, "_thread.start_new_thread"))


def unsafe_call_error() -> RuntimeError | None:
    """The error for a worker's plain call of the loop. None if the simulator makes the call for itself."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith("asyncio.") and module not in _LOOP_MODULES:
            if module.startswith("lzreplay.sim.") and module not in _JOB_RUNNERS:
                return None
            break
    return RuntimeError(
        "a thread used the event loop in a way that is not thread-safe, and that does not wake a real loop: "
        "go through loop.call_soon_threadsafe"
    ).with_traceback(stack_of(inspect.currentframe()))


def _audit(event: str, *_: object) -> None:
    if loop := strict_loop():
        loop.refuse_real(_AUDITED[event])


def _is_importing() -> bool:
    """Libraries probe the machine when first imported, which may be inside a task."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is run_handle.__code__:
            break
        if frame.f_code.co_name == "<module>":
            return True
    return False


def _refusal(method: str) -> Callable[..., NoReturn]:
    def refuse(loop: RefusingLoop, *arguments: object, **options: object) -> NoReturn:
        if method in _CONTROL.split():
            loop.refuse(f"loop.{method}", "it is already running. Make the scenario async, and await.")
        loop.refuse_real(f"loop.{method}")

    return refuse


for _method in (_REAL_IO + _CONTROL).split():
    setattr(RefusingLoop, _method, _refusal(_method))
