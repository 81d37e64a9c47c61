"""Carry each direction of a connection in order, with delays and boundaries that the tape chooses.

With every selection at 0, each write arrives whole, by itself, after the least latency.

No draw and no event depends on the number of bytes. TLS makes records whose length varies with
chance that the tape does not hold, and they must replay too.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

from lzreplay.sim._network.routes import Network
from lzreplay.sim._recording.decider import Decider

PacketKind: TypeAlias = Literal["connect", "accept", "data", "end", "reset", "probe"]

_LARGEST_PACKET_BYTES = 2**16
_MOST_CUTS = 3
_EDGE_BYTES = 8
_PLACES = 1000
# Linux waits this long before it sends a lost packet again, and twice as long each further time.
_RETRANSMISSIONS_NS = [min(2 * 10**8 << attempt, 120 * 10**9) for attempt in range(15)]


@dataclass
class Packet:
    kind: PacketKind
    due_ns: int
    data: bytes = b""
    arrives_with_next: bool = False


@dataclass(order=True)
class Appointment:
    due_ns: int
    serial: int
    action: Callable[[], None] | None = field(compare=False)

    def cancel(self) -> None:
        self.action = None


class Wire:
    """All that is on its way. It is apart from the loop's timers, which asyncio runs after its sockets."""

    def __init__(self, recorder: Decider, network: Network) -> None:
        self.recorder, self.network = recorder, network
        self.held: dict[Pipe, None] = {}
        self._agenda: list[Appointment] = []
        self._serials = itertools.count()

    def at(self, due_ns: int, action: Callable[[], None]) -> Appointment:
        appointment = Appointment(due_ns, next(self._serials), action)
        heapq.heappush(self._agenda, appointment)
        return appointment

    def after(self, delay_s: float, action: Callable[[], None]) -> Appointment:
        return self.at(self.recorder.now_ns + round(delay_s * 10**9), action)

    def next_due_ns(self) -> int | None:
        while self._agenda and self._agenda[0].action is None:
            heapq.heappop(self._agenda)
        return self._agenda[0].due_ns if self._agenda else None

    def advance(self) -> None:
        """Do what is due. What that makes due in turn waits for the next call, so a reader comes between."""
        due = []
        while self._agenda and self._agenda[0].due_ns <= self.recorder.now_ns:
            due.append(heapq.heappop(self._agenda))
        for appointment in due:
            if appointment.action is not None:
                appointment.action()

    def release_held(self) -> None:
        for pipe in list(self.held):
            if not pipe.is_blocked():
                pipe.resume()


class Sender(Protocol):
    def hand_over(self, packet: Packet) -> None:
        """The packet has reached the other node."""

    def patience_s(self, kind: PacketKind) -> float:
        """How long it goes on sending a packet that does not get through."""

    def time_out(self) -> None: ...


class Pipe:
    """One direction of a connection."""

    def __init__(self, wire: Wire, sender: Sender, source: str, destination: str) -> None:
        self._wire, self._recorder, self._sender = wire, wire.recorder, sender
        self.source, self.destination = source, destination
        self.route = {"sender": source, "receiver": destination}
        self.bytes_in_flight = 0
        self._packets: deque[Packet] = deque()
        self._next: Appointment | None = None

    def send(self, kind: PacketKind) -> None:
        self._recorder.emit(f"sim.stream.{kind}", self.route)
        self._put(Packet(kind, self._draw_arrival_ns()))

    def write(self, data: bytes) -> None:
        recorder, packets = self._recorder, self._packets
        recorder.emit("sim.stream.data", self.route)
        if packets and packets[-1].kind == "data":
            merged = recorder.inject("stream.merge", recorder.faults.stream_merge, **self.route)
            packets[-1].arrives_with_next = merged
        self.bytes_in_flight += len(data)
        for start, stop in itertools.pairwise([0, *self._draw_cuts(len(data)), len(data)]):
            due_ns = self._draw_arrival_ns()
            for offset in range(start, stop, _LARGEST_PACKET_BYTES):
                self._put(Packet("data", due_ns, data[offset : min(offset + _LARGEST_PACKET_BYTES, stop)]))

    def is_blocked(self) -> bool:
        return not self._wire.network.connects(self.source, self.destination)

    def resume(self) -> None:
        self._unschedule()
        self._next = self._wire.at(self._draw_arrival_ns(), self._arrive)

    def clear(self) -> None:
        self._unschedule()
        self._packets.clear()
        self.bytes_in_flight = 0

    def _draw_cuts(self, length: int) -> list[int]:
        """Two cuts in three are near an edge, where lengths and delimiters are: the nearer, the likelier."""
        recorder = self._recorder
        cuts: list[int] = []
        while len(cuts) < min(_MOST_CUTS, length - 1):
            if not recorder.inject("stream.split", recorder.faults.stream_split, **self.route):
                break
            zone = recorder.choose("stream.split_zone", ("start", "end", "anywhere"))
            place = recorder.choose_int_less_than("stream.split_place", _PLACES)
            if zone == "anywhere":
                distance = 1 + (length - 1) * place // _PLACES
            else:
                distance = 1 + min(length - 1, _EDGE_BYTES) * place**2 // _PLACES**2
            cuts.append(length - distance if zone == "end" else distance)
        return sorted(cuts)

    def _draw_arrival_ns(self) -> int:
        recorder, faults = self._recorder, self._recorder.faults
        delay_ns = recorder.choose_delay_ns("stream.latency", faults.min_latency_s, faults.max_latency_s)
        for wait_ns in _RETRANSMISSIONS_NS:
            if not recorder.inject("stream.loss", faults.message_loss, **self.route):
                break
            delay_ns += wait_ns
        return recorder.now_ns + delay_ns

    def _put(self, packet: Packet) -> None:
        self._packets.append(packet)
        if self._next is None:
            self._next = self._wire.at(packet.due_ns, self._arrive)

    def _unschedule(self) -> None:
        self._wire.held.pop(self, None)
        if self._next is not None:
            self._next.cancel()
            self._next = None

    def _arrive(self) -> None:
        packets, self._next = self._packets, None
        if self.is_blocked():
            self._wire.held[self] = None
            self._next = self._wire.after(self._sender.patience_s(packets[0].kind), self._sender.time_out)
            return
        count = next(place for place, packet in enumerate(packets, 1) if not packet.arrives_with_next)
        due_ns = max(packet.due_ns for packet in itertools.islice(packets, count))
        if due_ns > self._recorder.now_ns:
            self._next = self._wire.at(due_ns, self._arrive)
            return
        arrived = [packets.popleft() for _ in range(count)]
        self.bytes_in_flight -= sum(len(packet.data) for packet in arrived)
        if packets:
            self._next = self._wire.at(max(packets[0].due_ns, self._recorder.now_ns), self._arrive)
        for packet in arrived:
            self._sender.hand_over(packet)
