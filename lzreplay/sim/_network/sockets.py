"""A `socket.socket`, `select.select` and `select.poll` that work on the simulated kernel.

HTTP clients ask the last two whether an idle connection is still good. The real ones would call every
simulated descriptor bad, and so no connection would ever be used twice.
"""

import errno
import select
import socket
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from lzreplay.sim._network.hosts import spell
from lzreplay.sim._network.tcp import Kernel, TcpSocket, os_error
from lzreplay.sim._scheduling.process import crash_point, require_alive
from lzreplay.sim._scheduling.refusals import RefusingLoop
from lzreplay.sim._scheduling.threads import current_worker

T = TypeVar("T")

_UNSUPPORTED = "detach dup ioctl recvmsg recvmsg_into sendmsg_afalg share"


class SimSocket(socket.socket):
    """It may block only on a thread of the executor, where the rest of the world can go on meanwhile."""

    def __new__(cls, *arguments: object, **options: object) -> "SimSocket":
        return super(socket.socket, cls).__new__(cls)

    def __init__(self, *arguments: object, **options: object) -> None:
        """Python calls this with the arguments of `socket.socket(...)`. `open` has done the work by then."""

    @classmethod
    def open(cls, loop: RefusingLoop, tcp: TcpSocket, proto: int) -> "SimSocket":
        self = cls()
        self._loop, self._tcp, self._proto = loop, tcp, proto
        self._timeout_s = socket.getdefaulttimeout()
        self._io_refs, self._closed = 0, False
        return self

    _loop: RefusingLoop
    _tcp: TcpSocket
    _proto: int
    _timeout_s: float | None
    _io_refs: int
    _closed: bool

    def __del__(self) -> None:
        # Later, since an error could not be raised from here.
        if self._tcp.state != "closed":
            self._tcp.kernel.wire.after(0, self._tcp.close)

    def _real_close(self) -> None:
        """`close` calls this once no file from `makefile` is open."""
        self._tcp.close()

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AddressFamily(self._tcp.family)

    @property
    def type(self) -> socket.SocketKind:
        return socket.SOCK_STREAM

    @property
    def proto(self) -> int:
        return self._proto

    @property
    def timeout(self) -> float | None:
        return self._timeout_s

    def fileno(self) -> int:
        # asyncio still asks a crashed process's sockets for their number, when the run is cleaned up.
        return -1 if self._closed and self._io_refs <= 0 else self._tcp.descriptor

    def settimeout(self, value: float | None, /) -> None:
        self._timeout_s = None if value is None else float(value)

    def gettimeout(self) -> float | None:
        return self._timeout_s

    def setblocking(self, flag: bool, /) -> None:
        self.settimeout(None if flag else 0)

    def getblocking(self) -> bool:
        return self._timeout_s != 0

    def get_inheritable(self) -> bool:
        return False

    def set_inheritable(self, inheritable: bool) -> None:
        """No process can be started that would inherit it."""

    def setsockopt(self, level: int, option: int, value: Any, length: int = 0, /) -> None:
        self._open().options[level, option] = value

    def getsockopt(self, level: int, option: int, length: int = 0, /) -> Any:
        tcp = self._open()
        if level == socket.SOL_SOCKET:
            if option == socket.SO_ERROR:
                number, tcp.error = tcp.error, 0
                return number
            if option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
                return tcp.buffer_bytes(option)
            if option == socket.SO_TYPE:
                return int(socket.SOCK_STREAM)
            if option == socket.SO_ACCEPTCONN:
                return int(tcp.state == "listening")
        value = tcp.options.get((level, option), bytes(length) if length else 0)
        return int(value) if isinstance(value, bool) else value

    def getsockname(self) -> Any:
        return spell(self.family, *self._open().local)

    def getpeername(self) -> Any:
        if not self._open().is_connected():
            raise os_error(errno.ENOTCONN)
        return spell(self.family, *self._tcp.remote)

    def bind(self, address: Any, /) -> None:
        self._open().bind(*self._resolved(address))

    def listen(self, backlog: int = 0, /) -> None:
        self._open().listen()

    def accept(self) -> tuple[socket.socket, Any]:
        tcp = self._until_done(TcpSocket.accept, self._tcp.is_readable)
        return SimSocket.open(self._loop, tcp, self._proto), spell(self.family, *tcp.remote)

    def connect(self, address: Any, /) -> None:
        self._open().connect(*self._resolved(address))
        if not self.getblocking():
            raise os_error(errno.EINPROGRESS)
        self._wait(self._tcp.is_writable)
        if self._tcp.error != errno.ECONNRESET:
            self._tcp.raise_error()

    def connect_ex(self, address: Any, /) -> int:
        try:
            self.connect(address)
        except socket.gaierror:
            raise
        except OSError as error:
            return error.errno or errno.EAGAIN
        return 0

    def shutdown(self, how: int, /) -> None:
        self._open().shutdown(how)

    def send(self, data: Any, flags: int = 0, /) -> int:
        crash_point()
        # Released at once, since the caller may resize its buffer while an error still holds this frame.
        with memoryview(data) as view, view.cast("B") as octets:
            return self._until_done(lambda tcp: tcp.send(octets), self._tcp.is_writable, flags)

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        left = memoryview(bytes(data))
        while left:
            left = left[self.send(left, flags) :]

    def sendto(self, data: Any, *flags_and_address: Any) -> int:
        return self.send(data, *flags_and_address[:-1])

    def sendmsg(
        self, buffers: Iterable[Any], ancillary: Any = (), flags: int = 0, address: Any = None, /
    ) -> int:
        return self.send(b"".join(buffers), flags)

    def sendfile(self, file: Any, offset: int = 0, count: int | None = None) -> int:
        file.seek(offset)
        self.sendall(data := file.read(count))
        return len(data)

    def recv(self, limit: int, flags: int = 0, /) -> bytes:
        if limit < 0:
            raise ValueError("negative buffersize in recv")
        peek = bool(flags & socket.MSG_PEEK)
        data = self._until_done(lambda tcp: tcp.receive(limit, peek=peek), self._tcp.is_readable, flags)
        if flags & socket.MSG_WAITALL and self.getblocking() and not peek:
            while len(data) < limit and (more := self.recv(limit - len(data))):
                data += more
        return data

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        with memoryview(buffer) as view, view.cast("B") as octets:
            data = self.recv(nbytes or len(octets), flags)
            octets[: len(data)] = data
        return len(data)

    def recvfrom(self, limit: int, flags: int = 0, /) -> tuple[bytes, Any]:
        return self.recv(limit, flags), None

    def recvfrom_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> tuple[int, Any]:
        return self.recv_into(buffer, nbytes, flags), None

    def _open(self) -> TcpSocket:
        require_alive()
        if self._tcp.state == "closed":
            raise os_error(errno.EBADF)
        return self._tcp

    def _resolved(self, address: Any) -> tuple[str, int]:
        if not isinstance(address, tuple) or len(address) < 2 or not isinstance(address[1], int):
            raise TypeError(f"a socket address is a tuple of a host and a port number, not {address!r}")
        if not 0 <= address[1] < 2**16:
            raise OverflowError("port must be 0-65535.")
        return self._tcp.kernel.hosts.resolve(address[0]), address[1]

    def _until_done(
        self, attempt: Callable[[TcpSocket], T], is_ready: Callable[[], bool], flags: int = 0
    ) -> T:
        while True:
            try:
                return attempt(self._open())
            except BlockingIOError:
                if not self.getblocking() or flags & getattr(socket, "MSG_DONTWAIT", 0):
                    raise
            self._wait(is_ready)

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        if not block_until(self._loop, lambda: is_ready() or self._tcp.state == "closed", self._timeout_s):
            raise TimeoutError("timed out")


def block_until(loop: RefusingLoop, is_ready: Callable[[], bool], timeout_s: float | None) -> bool:
    """False if the time was up first."""
    if (worker := current_worker()) is None:
        loop.refuse(
            "a socket that blocks the loop",
            "no other node could answer meanwhile. Await the call, or move it to asyncio.to_thread.",
        )
    return worker.wait(is_ready, timeout_s)


def _refusal(method: str) -> Callable[..., NoReturn]:
    def refuse(sock: SimSocket, *arguments: object, **options: object) -> NoReturn:
        sock._loop.refuse_real(f"socket.{method}")

    return refuse


for _method in _UNSUPPORTED.split():
    setattr(SimSocket, _method, _refusal(_method))


_REAL_POLL = getattr(select, "poll", None)


def descriptor_of(file: Any) -> int:
    return file if isinstance(file, int) else int(file.fileno())


def select_sockets(
    loop: RefusingLoop,
    kernel: Kernel,
    readers: Iterable[Any],
    writers: Iterable[Any],
    others: Iterable[Any],
    timeout_s: float | None = None,
) -> Any:
    """NotImplemented if none of the files is simulated."""
    readers, writers = list(readers), list(writers)
    if not _are_simulated(loop, kernel, [*readers, *writers, *others]):
        return NotImplemented

    def ready() -> tuple[list[Any], list[Any], list[Any]]:
        return (
            [file for file in readers if _is_ready(kernel, file, reading=True)],
            [file for file in writers if _is_ready(kernel, file, reading=False)],
            [],
        )

    _wait(loop, lambda: any(ready()), timeout_s)
    return ready()


class Poll:
    def __init__(self, loop: RefusingLoop, kernel: Kernel) -> None:
        self._loop, self._kernel = loop, kernel
        self._watched: dict[int, int] = {}

    def register(self, file: Any, events: int | None = None, /) -> None:
        self._watched[descriptor_of(file)] = select.POLLIN | select.POLLOUT if events is None else events

    modify = register

    def unregister(self, file: Any, /) -> None:
        del self._watched[descriptor_of(file)]

    def poll(self, timeout_ms: float | None = None, /) -> list[tuple[int, int]]:
        if not _are_simulated(self._loop, self._kernel, list(self._watched)):
            assert _REAL_POLL is not None
            real = _REAL_POLL()
            for descriptor, events in self._watched.items():
                real.register(descriptor, events)
            return list(real.poll(timeout_ms))
        timeout_s = None if timeout_ms is None or timeout_ms < 0 else timeout_ms / 1000
        _wait(self._loop, lambda: bool(self._ready()), timeout_s)
        return self._ready()

    def _ready(self) -> list[tuple[int, int]]:
        ready = []
        for descriptor, wanted in self._watched.items():
            readable = select.POLLIN if _is_ready(self._kernel, descriptor, reading=True) else 0
            writable = select.POLLOUT if _is_ready(self._kernel, descriptor, reading=False) else 0
            if events := wanted & (readable | writable):
                ready.append((descriptor, events))
        return ready


def _are_simulated(loop: RefusingLoop, kernel: Kernel, files: list[Any]) -> bool:
    simulated = [kernel.has_issued(descriptor_of(file)) for file in files]
    if any(simulated) and not all(simulated):
        loop.refuse_real("waiting for a real socket, pipe or file")
    return any(simulated)


def _is_ready(kernel: Kernel, file: Any, *, reading: bool) -> bool:
    """A closed socket is ready, so that its user tries it and gets the error."""
    tcp = kernel.open.get(descriptor_of(file))
    return tcp is None or (tcp.is_readable() if reading else tcp.is_writable())


def _wait(loop: RefusingLoop, is_ready: Callable[[], bool], timeout_s: float | None) -> None:
    if timeout_s != 0 and not is_ready():
        block_until(loop, is_ready, timeout_s)
