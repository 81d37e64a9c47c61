"""The tables that all sockets share: descriptors, ports, and which sockets have news."""

import errno
import itertools
from collections.abc import Collection

from lzreplay.sim.network import Network
from lzreplay.sim.process import Process
from lzreplay.sim.recorder import Recorder
from lzreplay.sim.streams.hosts import ANY
from lzreplay.sim.streams.tcp import TcpSocket, os_error
from lzreplay.sim.streams.wire import Wire

# Far above any real descriptor, so that code which hands one to the real kernel gets an error.
_FIRST_DESCRIPTOR = 2**30
_EPHEMERAL_PORTS = range(32768, 61000)


class Kernel:
    """The open sockets of all nodes. `stirred` holds those that may have become readable or writable."""

    def __init__(self, recorder: Recorder, network: Network) -> None:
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
