"""The kernel's side of TCP: its tables, and sockets with the errors that Linux gives. Nothing here waits."""

import errno
import itertools
import os
import socket
import struct
from collections import deque
from collections.abc import Collection
from typing import Any, Literal

from lzreplay.sim._network.hosts import ANY, LOOPBACK, is_loopback
from lzreplay.sim._network.routes import Network
from lzreplay.sim._network.wire import Appointment, Packet, PacketKind, Pipe, Wire
from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._scheduling.process import Process

# About what Linux takes from a writer before it blocks, once it has tuned its buffers.
_BUFFER_BYTES = 2**21
_CONNECT_TIMEOUT_S, _SEND_TIMEOUT_S = 127, 924
_TCP_DEFAULTS = {"TCP_KEEPIDLE": 7200, "TCP_KEEPINTVL": 75, "TCP_KEEPCNT": 9, "TCP_USER_TIMEOUT": 0}


def os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class TcpSocket:
    """`error` is reported once, by the next call that can. A `broken` socket has lost its connection."""

    def __init__(self, kernel: "Kernel", process: Process, family: int) -> None:
        self.kernel, self.process, self.family = kernel, process, family
        self.descriptor = kernel.new_descriptor()
        self.state: Literal["new", "listening", "connecting", "connected", "broken", "closed"] = "new"
        self.local, self.remote = (ANY, 0), (ANY, 0)
        self.options: dict[tuple[int, int], Any] = {}
        self.error = 0
        self.pipe: Pipe | None = None
        self._peer: TcpSocket | None = None
        self._waiting: deque[TcpSocket] = deque()
        self._received = bytearray()
        self._peer_has_ended = self._has_ended = self._stopped_reading = False
        self._deadline: Appointment | None = None
        kernel.open[self.descriptor] = self

    def is_connected(self) -> bool:
        return self.state == "connected" and not (self._has_ended and self._peer_has_ended)

    def is_readable(self) -> bool:
        if self.state == "listening":
            return bool(self._waiting)
        at_end = self._peer_has_ended or self._stopped_reading or self.state in ("new", "broken")
        return bool(self._received) or at_end

    def is_writable(self) -> bool:
        if self.state == "connected":
            return self._room() >= self._capacity() // 3
        return self.state in ("new", "broken")

    def bind(self, address: str, port: int) -> None:
        node = self.process.node
        if self.local[1]:
            raise os_error(errno.EINVAL)
        if self.kernel.hosts.node_at(address, node) != node:
            raise os_error(errno.EADDRNOTAVAIL)
        self._require_free(address, port := port or self.kernel.free_port(node))
        self.local = address, port
        self.kernel.bound.setdefault((node, port), []).append(self)

    def listen(self) -> None:
        if self.state not in ("new", "listening"):
            raise os_error(errno.EINVAL)
        if not self.local[1]:
            self.bind(ANY, 0)
        self._require_free(*self.local)
        self.state = "listening"

    def accept(self) -> "TcpSocket":
        if self.state != "listening":
            raise os_error(errno.EINVAL)
        if not self._waiting:
            raise os_error(errno.EAGAIN)
        return self._waiting.popleft()

    def connect(self, address: str, port: int) -> None:
        """Start to connect. The socket is writable once that has succeeded or failed."""
        if self.state != "new":
            raise os_error(errno.EALREADY if self.state == "connecting" else errno.EISCONN)
        kernel, node = self.kernel, self.process.node
        if (destination := kernel.hosts.node_at(address, node)) is None:
            raise os_error(errno.ENETUNREACH)
        self.remote = LOOPBACK if address == ANY else address, port
        if not self.local[1]:
            self.bind(ANY, 0)
        if self.local[0] == ANY:
            own = LOOPBACK if is_loopback(self.remote[0]) else kernel.hosts.address_of(node)
            self.local = own, self.local[1]
        self.state, self.pipe = "connecting", Pipe(kernel.wire, self, node, destination)
        self._deadline = kernel.wire.after(_CONNECT_TIMEOUT_S, self.time_out)
        self.pipe.send("connect")

    def send(self, data: memoryview) -> int:
        self.raise_error()
        if self.state == "connecting":
            raise os_error(errno.EAGAIN)
        if self.state != "connected" or self._has_ended or self.pipe is None:
            raise os_error(errno.EPIPE)
        if not data:
            return 0
        if (count := min(len(data), self._room())) <= 0:
            raise os_error(errno.EAGAIN)
        self.pipe.write(bytes(data[:count]))
        recorder = self.kernel.recorder
        if recorder.inject("stream.reset", recorder.faults.connection_reset, **self.pipe.route):
            self.break_connection()
        return count

    def receive(self, limit: int, *, peek: bool) -> bytes:
        if self.state in ("new", "listening"):
            raise os_error(errno.ENOTCONN)
        if not self._received:
            if not self._peer_has_ended:
                self.raise_error()
            if not self.is_readable():
                raise os_error(errno.EAGAIN)
        data = bytes(self._received[:limit])
        if not peek:
            del self._received[:limit]
            if self._peer is not None:
                self._peer.stir()
        return data

    def shutdown(self, how: int) -> None:
        if not self.is_connected() or self.pipe is None:
            raise os_error(errno.ENOTCONN)
        if how != socket.SHUT_WR:
            self._stopped_reading = True
        if how != socket.SHUT_RD and not self._has_ended:
            self._has_ended = True
            self.pipe.send("end")
        self.stir()

    def close(self) -> None:
        """What was written still goes out. The peer then sees the end, or a reset if data was left unread."""
        state, waiting = self.state, list(self._waiting)
        rude = bool(self._received) or self._lingers_for_no_time()
        self._release()
        for unaccepted in waiting:
            unaccepted._reset()
            unaccepted._release()
        if self.pipe is None or state not in ("connected", "connecting"):
            return
        if rude or state == "connecting":
            self.pipe.send("reset")
        elif not self._has_ended:
            self.pipe.send("end")

    def vanish(self) -> None:
        """Close without a word to the peer."""
        self._release()
        if self.pipe is not None:
            self.pipe.clear()

    def break_connection(self) -> None:
        """Reset both ends at once, as a proxy or a firewall may. What is on its way is lost."""
        for end in (self, self._peer):
            if end is not None:
                end._break(errno.ECONNRESET)

    def buffer_bytes(self, option: int) -> int:
        """Linux doubles what it is asked for."""
        asked = self.options.get((socket.SOL_SOCKET, option))
        return _BUFFER_BYTES if asked is None else max(2 * int(asked), 2048)

    def raise_error(self) -> None:
        number, self.error = self.error, 0
        if number:
            raise os_error(number)

    def stir(self) -> None:
        if self.state != "closed":
            self.kernel.stirred[self] = None

    def watch_for_silence(self) -> None:
        """An idle connection learns that its peer is out of reach only if it sends probes."""
        if self.state != "connected" or self._deadline or not (self.pipe and self.pipe.is_blocked()):
            return
        if self._room() <= 0:
            self._deadline = self.kernel.wire.after(1, self._probe)
        elif self.options.get((socket.SOL_SOCKET, socket.SO_KEEPALIVE)):
            self._deadline = self.kernel.wire.after(self._tcp_option("TCP_KEEPIDLE"), self._probe)

    def hand_over(self, packet: Packet) -> None:
        if packet.kind == "connect":
            self._reach_listener()
        elif self._peer is not None:
            self._peer._take(packet)
        self.stir()

    def patience_s(self, kind: PacketKind) -> float:
        if limit_ms := self._tcp_option("TCP_USER_TIMEOUT"):
            return limit_ms / 1000
        if kind == "probe":
            return self._tcp_option("TCP_KEEPINTVL") * self._tcp_option("TCP_KEEPCNT")
        return _SEND_TIMEOUT_S

    def time_out(self) -> None:
        self._break(errno.ETIMEDOUT)

    def _reach_listener(self) -> None:
        assert self.pipe is not None
        kernel, node = self.kernel, self.pipe.destination
        listener = kernel.listener_at(node, *self.remote)
        other = TcpSocket(kernel, (listener or self).process, (listener or self).family)
        other.state, other.local, other.remote = "connected", self.remote, self.local
        other.pipe = Pipe(kernel.wire, other, node, self.pipe.source)
        self._peer, other._peer = other, self
        if listener is None:
            other._reset()
            other._release()
            return
        other.options = dict(listener.options)
        other.pipe.send("accept")
        listener._waiting.append(other)
        listener.stir()

    def _take(self, packet: Packet) -> None:
        if self.state in ("closed", "broken"):
            if packet.kind in ("accept", "data", "probe") and self.pipe is not None:
                self.pipe.send("reset")
        elif packet.kind == "reset":
            if self.state == "connecting":
                self._break(errno.ECONNREFUSED)
            elif self.is_connected() or (self.pipe and self.pipe.bytes_in_flight):
                self._break(errno.EPIPE if self._peer_has_ended else errno.ECONNRESET)
        elif packet.kind == "accept":
            self.state = "connected"
            self._cancel_deadline()
        elif packet.kind == "end":
            self._peer_has_ended = True
        elif packet.data and self._stopped_reading and self._has_ended and self.pipe is not None:
            self._break(errno.ECONNRESET)
            self.pipe.send("reset")
        else:
            self._received += packet.data
        self.stir()

    def _probe(self) -> None:
        self._deadline = None
        if self.pipe is not None:
            self.pipe.send("probe")

    def _reset(self) -> None:
        if self.state == "connected" and self.pipe is not None:
            self.pipe.send("reset")

    def _break(self, number: int) -> None:
        if self.pipe is not None:
            self.pipe.clear()
        if self.state in ("connecting", "connected"):
            self.state, self.error = "broken", number
            self._cancel_deadline()
            self.stir()

    def _release(self) -> None:
        kernel, self.state = self.kernel, "closed"
        kernel.open.pop(self.descriptor, None)
        kernel.stirred.pop(self, None)
        if self in (bound := kernel.bound.get((self.process.node, self.local[1]), [])):
            bound.remove(self)
        self._received.clear()
        self._waiting.clear()
        self._cancel_deadline()

    def _cancel_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    def _require_free(self, address: str, port: int) -> None:
        for other in self.kernel.bound.get((self.process.node, port), ()):
            overlaps = other.family == self.family and (
                ANY in (address, other.local[0]) or address == other.local[0]
            )
            may_share = self._both_have(other, "SO_REUSEPORT") or (
                self._both_have(other, "SO_REUSEADDR") and other.state != "listening"
            )
            if other is not self and overlaps and not may_share:
                raise os_error(errno.EADDRINUSE)

    def _both_have(self, other: "TcpSocket", name: str) -> bool:
        option = socket.SOL_SOCKET, getattr(socket, name, -1)
        return bool(self.options.get(option) and other.options.get(option))

    def _tcp_option(self, name: str) -> int:
        return int(self.options.get((socket.IPPROTO_TCP, getattr(socket, name, -1)), _TCP_DEFAULTS[name]))

    def _lingers_for_no_time(self) -> bool:
        return self.options.get((socket.SOL_SOCKET, socket.SO_LINGER)) == struct.pack("ii", 1, 0)

    def _capacity(self) -> int:
        return self.buffer_bytes(socket.SO_SNDBUF)

    def _room(self) -> int:
        assert self.pipe is not None and self._peer is not None
        return self._capacity() - self.pipe.bytes_in_flight - len(self._peer._received)


# Far above any real descriptor, so that code which hands one to the real kernel gets an error.
_FIRST_DESCRIPTOR = 2**30
_EPHEMERAL_PORTS = range(32768, 61000)


class Kernel:
    """The open sockets of all nodes. `stirred` holds those that may have become readable or writable."""

    def __init__(self, recorder: Decider, network: Network) -> None:
        self.recorder, self.hosts, self.wire = recorder, network.hosts, Wire(recorder, network)
        self.open: dict[int, TcpSocket] = {}
        self.stirred: dict[TcpSocket, None] = {}
        self.bound: dict[tuple[str, int], list[TcpSocket]] = {}
        self.sockets_made = 0
        self._ports = itertools.cycle(_EPHEMERAL_PORTS)
        network.on_change = self._routes_changed

    def new_descriptor(self) -> int:
        self.sockets_made += 1
        return _FIRST_DESCRIPTOR + self.sockets_made

    def has_issued(self, descriptor: int) -> bool:
        return 0 < descriptor - _FIRST_DESCRIPTOR <= self.sockets_made

    def free_port(self, node: str) -> int:
        for port in itertools.islice(self._ports, len(_EPHEMERAL_PORTS)):
            if not self.bound.get((node, port)):
                return port
        raise os_error(errno.EADDRNOTAVAIL)

    def listener_at(self, node: str, address: str, port: int) -> TcpSocket | None:
        bound = self.bound.get((node, port), ())
        found = [each for each in bound if each.state == "listening" and each.local[0] in (ANY, address)]
        if len(found) > 1:
            return self.recorder.choose("stream.listener", found)
        return found[0] if found else None

    def sockets_of(self, process: Process) -> list[TcpSocket]:
        return [each for each in self.open.values() if each.process is process]

    def reset_connections(self, side: Collection[str], other_side: Collection[str]) -> None:
        routes = {*itertools.product(side, other_side), *itertools.product(other_side, side)}
        for each in list(self.open.values()):
            if each.pipe and (each.pipe.source, each.pipe.destination) in routes:
                each.break_connection()

    def _routes_changed(self) -> None:
        self.wire.release_held()
        for each in self.open.values():
            each.watch_for_silence()
