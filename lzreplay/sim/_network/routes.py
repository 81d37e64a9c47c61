"""Which nodes can reach each other, and messages between them: delayed, and at times lost or duplicated."""

import asyncio
import copy
import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lzreplay.sim._network.hosts import Hosts
from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._recording.tape import FAULT_PREFIX
from lzreplay.sim._scheduling.process import crash_point, require_alive


class Message(NamedTuple):
    sender: str
    payload: Any


class _Delivery(NamedTuple):
    arrival_ns: int
    serial: int
    message: Message


@dataclass
class _Mailbox:
    deliveries: list[_Delivery] = field(default_factory=list)
    stirred: asyncio.Event = field(default_factory=asyncio.Event)


class Network:
    """`on_change` is called when a route has been cut or mended."""

    def __init__(self, recorder: Decider) -> None:
        self._recorder = recorder
        self._mailboxes: defaultdict[str, _Mailbox] = defaultdict(_Mailbox)
        self._cut: set[tuple[str, str]] = set()
        self._silent: set[str] = set()
        self._serials = itertools.count()
        self.hosts = Hosts()
        self.on_change: Callable[[], None] = lambda: None

    def connects(self, sender: str, receiver: str) -> bool:
        return (sender, receiver) not in self._cut and receiver not in self._silent

    def silence(self, name: str) -> None:
        """The node answers nothing, not even to refuse a connection, until `wake`."""
        self._silent.add(name)
        self.on_change()

    def wake(self, name: str) -> None:
        if name in self._silent:
            self._silent.remove(name)
            self.on_change()

    def partition(self, side: Collection[str], other_side: Collection[str]) -> None:
        self._recorder.emit(FAULT_PREFIX + "network.partition", [sorted(side), sorted(other_side)])
        self._cut.update(itertools.product(side, other_side), itertools.product(other_side, side))
        now = self._recorder.now_ns
        for name, mailbox in self._mailboxes.items():
            mailbox.deliveries = sorted(
                each
                for each in mailbox.deliveries
                if each.arrival_ns <= now or (each.message.sender, name) not in self._cut
            )
        self.on_change()

    def heal(self) -> None:
        self._recorder.emit("sim.network.heal", None)
        self._cut.clear()
        self.on_change()

    def discard_arrived(self, name: str) -> None:
        deliveries = self._mailboxes[name].deliveries
        while deliveries and deliveries[0].arrival_ns <= self._recorder.now_ns:
            heapq.heappop(deliveries)

    def send(self, sender: str, receiver: str, payload: object) -> None:
        recorder, faults = self._recorder, self._recorder.faults
        route = {"sender": sender, "receiver": receiver}
        recorder.emit("sim.network.send", route)
        if (sender, receiver) in self._cut or recorder.inject("network.loss", faults.message_loss, **route):
            return
        mailbox = self._mailboxes[receiver]
        for _ in range(1 + recorder.inject("network.duplication", faults.message_duplication, **route)):
            delay_ns = recorder.choose_delay_ns("network.latency", faults.min_latency_s, faults.max_latency_s)
            # A copy, since machines share no memory.
            message = Message(sender, copy.deepcopy(payload))
            delivery = _Delivery(recorder.now_ns + delay_ns, next(self._serials), message)
            heapq.heappush(mailbox.deliveries, delivery)
        mailbox.stirred.set()

    def poll(self, name: str) -> Message | None:
        deliveries = self._mailboxes[name].deliveries
        if not deliveries or deliveries[0].arrival_ns > self._recorder.now_ns:
            return None
        message = heapq.heappop(deliveries).message
        self._recorder.emit("sim.network.receive", {"sender": message.sender, "receiver": name})
        return message

    async def wait_for_news(self, name: str) -> None:
        """Until the next message is due, or another is sent, which may overtake it."""
        mailbox = self._mailboxes[name]
        mailbox.stirred.clear()
        due_ns = mailbox.deliveries[0].arrival_ns if mailbox.deliveries else float("inf")
        delay_s = (due_ns - self._recorder.now_ns) / 10**9
        timer = asyncio.get_running_loop().call_later(delay_s, mailbox.stirred.set)
        try:
            await mailbox.stirred.wait()
        finally:
            timer.cancel()


class Endpoint:
    """What the application sees of the network."""

    def __init__(self, network: Network, name: str) -> None:
        self._network, self._name = network, name

    def send(self, receiver: str, payload: object) -> None:
        crash_point()
        self._network.send(self._name, receiver, payload)

    def poll(self) -> Message | None:
        """The next message, if one has arrived."""
        require_alive()
        return self._network.poll(self._name)

    async def receive(self) -> Message:
        while (message := self.poll()) is None:
            await self._network.wait_for_news(self._name)
        return message
