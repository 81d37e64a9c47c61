"""The parts of an event loop that the simulated one does not have."""

import asyncio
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


class RefusingLoop(asyncio.AbstractEventLoop):
    """A refusal ends the run, so that code which retries on any error cannot hide it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def refuse(self, what: str, reason: str) -> NoReturn:
        message = f"the simulated event loop does not support {what}: {reason}"
        self._recorder.halt(UnsupportedInSimulation(message))

    def refuse_real(self, what: str) -> NoReturn:
        self.refuse(
            what,
            "real I/O and threads do not run on virtual time, and cannot be replayed. "
            "Give the code a stand-in, such as the endpoint and the disk of world.node(name).",
        )


def _refusal(method: str) -> Callable[..., NoReturn]:
    def refuse(loop: RefusingLoop, *arguments: object, **options: object) -> NoReturn:
        if method in _CONTROL.split():
            loop.refuse(f"loop.{method}", "it is already running. Make the scenario async, and await.")
        loop.refuse_real(f"loop.{method}")

    return refuse


for _method in (_REAL_IO_AND_THREADS + _CONTROL).split():
    setattr(RefusingLoop, _method, _refusal(_method))
