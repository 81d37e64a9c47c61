"""An outbox relay feeds deposits to a projection, which keeps a balance.

The relay notes on disk how far it has got only once the projection has acknowledged an event. If
it crashes between the send and the ack, it sends that event again, and `Projection` counts it twice.

    lzreplay sim run outbox:buggy
    lzreplay sim run outbox:fixed
"""

import asyncio
from dataclasses import dataclass
from functools import partial

from lzreplay import ReplayEvent
from lzreplay.sim import Faults, Node, SimCase, World

ACK_TIMEOUT_S = 0.5


class Projection:
    def __init__(self) -> None:
        self.balance = 0
        self.position = 0

    def apply(self, event: ReplayEvent) -> None:
        self.balance += event.payload["amount"]
        self.position = event.payload["position"]

    def observe(self) -> dict[str, int]:
        return {"balance": self.balance, "position": self.position}


class IdempotentProjection(Projection):
    def apply(self, event: ReplayEvent) -> None:
        if event.payload["position"] > self.position:
            super().apply(event)


@dataclass
class Bank:
    outbox: list[dict[str, int]]
    projection: Projection


async def relay(outbox: list[dict[str, int]], drained: asyncio.Event, node: Node) -> None:
    sent = int(node.disk.read("cursor")) if node.disk.exists("cursor") else 0
    for deposit in outbox[sent:]:
        await send_until_acknowledged(node, deposit)
        node.disk.write("cursor.new", b"%d" % deposit["position"])
        node.disk.sync("cursor.new")
        node.disk.rename("cursor.new", "cursor")
    drained.set()


async def send_until_acknowledged(node: Node, deposit: dict[str, int]) -> None:
    while True:
        node.endpoint.send("projection", deposit)
        try:
            async with asyncio.timeout(ACK_TIMEOUT_S):
                while (await node.endpoint.receive()).payload != deposit["position"]:
                    pass
        except TimeoutError:
            continue
        return


async def project(world: World, projection: Projection, node: Node) -> None:
    while True:
        sender, deposit = await node.endpoint.receive()
        world.record("deposited", deposit)
        projection.apply(ReplayEvent(deposit["position"], "deposited", deposit))
        node.endpoint.send(sender, deposit["position"])


def open_bank(projection_type: type[Projection], world: World) -> Bank:
    positions = range(1, world.random.randint(1, 5) + 1)
    outbox = [{"position": position, "amount": world.random.randint(1, 100)} for position in positions]
    return Bank(outbox, projection_type())


async def drain_the_outbox(world: World, bank: Bank) -> None:
    drained = asyncio.Event()
    world.spawn("projection", partial(project, world, bank.projection), crashes=False)
    world.spawn("relay", partial(relay, bank.outbox, drained))
    await drained.wait()
    world.stop_faults()
    await asyncio.sleep(1)


def each_deposit_counts_once(world: World, bank: Bank) -> None:
    deposited = sum(deposit["amount"] for deposit in bank.outbox)
    assert bank.projection.balance == deposited, f"the balance is {bank.projection.balance}, not {deposited}"


buggy = SimCase(
    drain_the_outbox,
    init=partial(open_bank, Projection),
    checks=[each_deposit_counts_once],
    faults=Faults(process_crash=0.02),
)

# The fix also has to stand a network that loses and repeats messages.
fixed = SimCase(
    drain_the_outbox,
    init=partial(open_bank, IdempotentProjection),
    checks=[each_deposit_counts_once],
    faults=Faults(process_crash=0.02, message_loss=0.05, message_duplication=0.05),
)
