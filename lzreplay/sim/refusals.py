"""What the simulated event loop refuses: its own missing parts, and calls that would go around it."""

import asyncio
import functools
import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

from lzreplay.sim.errors import UnsupportedInSimulation
from lzreplay.sim.recorder import Recorder

_REAL_IO_AND_THREADS = """
    add_reader add_signal_handler add_writer connect_accepted_socket connect_read_pipe connect_write_pipe
    create_connection create_datagram_endpoint create_server create_unix_connection create_unix_server
    getaddrinfo getnameinfo remove_reader remove_signal_handler remove_writer run_in_executor sendfile
    set_default_executor sock_accept sock_connect sock_recv sock_recv_into sock_recvfrom sock_recvfrom_into
    sock_sendall sock_sendfile sock_sendto start_tls subprocess_exec subprocess_shell
"""
_CONTROL = "close run_forever run_until_complete shutdown_asyncgens shutdown_default_executor stop"
# By audit event. Files and `time.sleep` are left alone, since neither lets anything else run meanwhile.
_AUDITED = {
    event: what
    for what, events in {
        "a thread": "_thread.start_new_thread _thread.start_joinable_thread",
        "a subprocess": "os.fork os.forkpty os.posix_spawn os.spawn os.system subprocess.Popen",
        "a socket": "socket.__new__ socket.bind socket.connect socket.sendmsg socket.sendto",
        "a name look-up": "socket.getaddrinfo socket.gethostbyaddr socket.gethostbyname socket.getnameinfo",
    }.items()
    for event in events.split()
}


class RefusingLoop(asyncio.AbstractEventLoop):
    """A refusal ends the run, so that code which retries on any error cannot hide it.

    `in_plain_code` is set while a step that is not async runs. It awaits nothing, and so may block.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.in_plain_code = False

    def refuse(self, what: str, reason: str) -> NoReturn:
        message = f"the simulated event loop does not support {what}: {reason}"
        self._recorder.halt(UnsupportedInSimulation(message))

    def refuse_real(self, what: str) -> NoReturn:
        self.refuse(
            what,
            "real I/O and threads do not run on virtual time, and cannot be replayed. "
            "Give the code a stand-in, such as the endpoint and the disk of world.node(name).",
        )


class _Worker(threading.local):
    loop: RefusingLoop | None = None


WORKER = _Worker()


def simulated_loop() -> RefusingLoop | None:
    """The simulated loop that runs on this thread, or whose executor this thread works for."""
    loop = asyncio._get_running_loop()
    return loop if isinstance(loop, RefusingLoop) else WORKER.loop


@functools.cache
def refuse_blocking_calls() -> None:
    """An audit hook cannot be removed, so it is added once, and acts only on a simulated loop's thread."""
    sys.addaudithook(_audit)
    if sys.version_info < (3, 12):
        # Starting a thread is not audited there.
        start = vars(threading)["_start_new_thread"]

        def audited_start(*arguments: object) -> object:
            _audit("_thread.start_new_thread", arguments)
            return start(*arguments)

        vars(threading)["_start_new_thread"] = audited_start


def _audit(event: str, arguments: object) -> None:
    if event not in _AUDITED:
        return
    loop = simulated_loop()
    if loop is not None and not loop.in_plain_code and not _is_importing():
        loop.refuse_real(_AUDITED[event])


def _is_importing() -> bool:
    """Libraries probe the machine when first imported, which may be inside a task."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is vars(asyncio.Handle)["_run"].__code__:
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


for _method in (_REAL_IO_AND_THREADS + _CONTROL).split():
    setattr(RefusingLoop, _method, _refusal(_method))
