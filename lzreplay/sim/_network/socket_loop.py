"""Run asyncio's own servers, transports, TLS and `sock_*` calls on simulated sockets.

That takes subclasses of its private classes, which the tests hold to the behaviour of real sockets.
"""

import asyncio
import contextvars
import functools
import selectors
import socket
import sys
from asyncio import constants, selector_events, sslproto
from collections.abc import Callable
from typing import Any

from lzreplay.sim._network.routes import Network
from lzreplay.sim._network.sockets import SimSocket, descriptor_of
from lzreplay.sim._network.tcp import Kernel, TcpSocket
from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._scheduling.internals import (
    context_of,
    has_unretrieved_error,
)
from lzreplay.sim._scheduling.process import PROCESS, Process, ProcessCrashed
from lzreplay.sim._scheduling.refusals import RefusingLoop

_TAKING_A_SOCKET = """
    sock_accept sock_connect sock_recv sock_recv_into sock_recvfrom sock_recvfrom_into sock_sendall
    sock_sendfile sock_sendto
"""


class _Transport(selector_events._SelectorSocketTransport):  # type: ignore[misc,name-defined]
    _sendfile_compatible = constants._SendfileMode.FALLBACK

    def __init__(self, loop: "SocketLoop", sock: socket.socket, *arguments: Any, **options: Any) -> None:
        loop.require_simulated(sock)
        # A server keeps its transports in a set, which must not be ordered by address.
        self._number = sock.fileno()
        super().__init__(loop, sock, *arguments, **options)

    def __hash__(self) -> int:
        return self._number

    def __del__(self) -> None:
        """There is no real socket to warn about."""

    def _fatal_error(self, error: BaseException, *arguments: Any) -> None:
        if isinstance(error, ProcessCrashed):
            raise error
        super()._fatal_error(error, *arguments)

    def _call_connection_lost(self, error: BaseException | None) -> None:
        # Protocols put this error in futures that nobody has to await. With a traceback, it would
        # count as one that ended a task unnoticed.
        if isinstance(error, OSError):
            error.__traceback__ = None
        self._loop._transports.pop(self._number, None)
        super()._call_connection_lost(error)


class _SocketSelector(selectors.SelectSelector):
    def __init__(self, loop: "SocketLoop") -> None:
        super().__init__()
        self._loop = loop

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        descriptor = descriptor_of(fileobj)
        if not self._loop.kernel.has_issued(descriptor):
            self._loop.refuse_real("waiting for a real socket, pipe or file")
        if tcp := self._loop.kernel.open.get(descriptor):
            tcp.stir()
        return super().register(fileobj, events, data)

    def ready_handles(self, tcp: TcpSocket) -> list[asyncio.Handle]:
        if (key := self.get_map().get(tcp.descriptor)) is None:
            return []
        reader, writer = key.data
        watches = (reader, tcp.is_readable), (writer, tcp.is_writable)
        return [handle for handle, is_ready in watches if handle and not handle.cancelled() and is_ready()]


class SocketLoop(RefusingLoop, selector_events.BaseSelectorEventLoop):
    """asyncio's constructor is not called, since it opens a real socket pair."""

    _debug = False
    slow_callback_duration = 0.1
    kernel: Kernel

    def __init__(self, recorder: Decider) -> None:
        super().__init__(recorder)
        self._selector = _SocketSelector(self)
        self._transports: dict[int, _Transport] = {}
        self._wake_up: tuple[int, asyncio.Handle] | None = None

    def __del__(self) -> None:
        """There is nothing real to close."""

    def attach(self, network: Network) -> None:
        self.kernel = Kernel(self._recorder, network)

    def open_socket(self, process: Process, family: int, kind: int, proto: int) -> SimSocket:
        if family not in (socket.AF_INET, socket.AF_INET6) or kind != socket.SOCK_STREAM:
            self.refuse_real("a socket that is not for TCP")
        return SimSocket.open(self, TcpSocket(self.kernel, process, family), proto)

    def require_simulated(self, sock: object) -> None:
        if not isinstance(sock, SimSocket):
            self.refuse(
                "a socket that was opened outside its tasks",
                "it is real. Open the socket in async code, or in a process.",
            )

    def ready_sockets(self) -> list[tuple[asyncio.Handle, Process | None]]:
        """Deliver what has arrived, and give the callbacks of the sockets that are ready."""
        kernel = self.kernel
        kernel.wire.advance()
        ready: list[asyncio.Handle] = []
        for tcp in list(kernel.stirred):
            if handles := self._selector.ready_handles(tcp):
                ready += handles
            else:
                del kernel.stirred[tcp]
        self._wake_up_at(kernel.wire.next_due_ns())
        return [(handle, context_of(handle).get(PROCESS)) for handle in ready]

    def abort_connections(self) -> None:
        """End what the run has left open, which would otherwise warn when it is collected."""
        for transport in list(self._transports.values()):
            protocol = transport.get_protocol()
            if isinstance(protocol, sslproto.SSLProtocol) and protocol._app_transport:
                protocol._app_transport.abort()
            transport.abort()

    async def create_server(self, protocol_factory: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("sock") is not None:
            self.require_simulated(options["sock"])

        def make_protocol() -> Any:
            try:
                protocol = protocol_factory()
            except Exception as error:
                # asyncio reports this only in debug mode, and otherwise drops the connection in silence.
                self.call_exception_handler({"message": "a protocol factory failed", "exception": error})
                raise
            if sys.version_info < (3, 12) and isinstance(protocol, asyncio.StreamReaderProtocol):
                _report_handler_errors(self, protocol)
            return protocol

        return await super().create_server(make_protocol, *arguments, **options)

    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        await asyncio.sleep(0)
        return socket.getaddrinfo(host, port, **options)

    async def getnameinfo(self, sockaddr: Any, flags: int = 0) -> tuple[str, str]:
        await asyncio.sleep(0)
        return socket.getnameinfo(sockaddr, flags)

    def _wake_up_at(self, due_ns: int | None) -> None:
        if self._wake_up is not None:
            if self._wake_up[0] == due_ns and due_ns > self._recorder.now_ns:
                return
            self._wake_up[1].cancel()
            self._wake_up = None
        if due_ns is not None:
            delay_s = max(due_ns - self._recorder.now_ns, 0) / 10**9
            self._wake_up = (
                due_ns,
                self.call_later(delay_s, self._wake_up_at, None, context=contextvars.Context()),
            )

    def _make_socket_transport(self, sock: socket.socket, *arguments: Any, **options: Any) -> _Transport:
        return _Transport(self, sock, *arguments, **options)

    def _make_ssl_transport(
        self, sock: socket.socket, *arguments: Any, extra: Any = None, server: Any = None, **options: Any
    ) -> Any:
        protocol = sslproto.SSLProtocol(self, *arguments, **options)
        _Transport(self, sock, protocol, extra=extra, server=server)
        return protocol._app_transport


def _report_handler_errors(loop: SocketLoop, protocol: Any) -> None:
    """Report at once, as Python 3.12 does. Otherwise the client's failure would come first, and hide it."""
    connection_made = protocol.connection_made

    def report(task: Any) -> None:
        if has_unretrieved_error(task):
            message = "Unhandled exception in client_connected_cb"
            loop.call_exception_handler({"message": message, "exception": task.exception()})

    def start_handler(transport: asyncio.BaseTransport) -> None:
        del protocol.connection_made
        connection_made(transport)
        if protocol._task is not None:
            protocol._task.add_done_callback(report)

    protocol.connection_made = start_handler


def _only_for_simulated_sockets(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    async def checked(loop: SocketLoop, sock: socket.socket, *arguments: Any, **options: Any) -> Any:
        loop.require_simulated(sock)
        return await method(loop, sock, *arguments, **options)

    return checked


for _name in _TAKING_A_SOCKET.split():
    setattr(SocketLoop, _name, _only_for_simulated_sockets(getattr(SocketLoop, _name)))
