"""The run in v1.json. Its lines are part of that capsule, so they must not move."""

import asyncio
from datetime import timedelta
from decimal import Decimal

from lzreplay.sim import Faults, SimCase


async def store(node):
    while True:
        sender, number = await node.endpoint.receive()
        try:
            node.allocator.allocate(8)
            node.disk.append("log", b"entry %d;" % number)
        except (MemoryError, OSError):
            continue
        node.endpoint.send(sender, number)


async def scenario(world):
    now = world.clock.now()
    world.record("values", [None, True, 2**70, -0.0, float("inf"), float("-inf"), float("nan"), "é\ud800"])
    world.record("types", {(1, 2): {3}, "$": [Decimal("1.50"), now, now.date(), now.time(), timedelta(1)]})
    world.record(
        "drawn", [world.choose_u64("id"), world.uuid4(), world.random_bytes(3), world.buggify("rare")]
    )
    world.spawn("store", store)
    for number in range(4):
        world.node("client").endpoint.send("store", number)
        await asyncio.gather(asyncio.sleep(1), asyncio.sleep(1))
    world.crash("store")


case = SimCase(
    scenario,
    checks={"durable": lambda world: world.node("store").disk.read("log").count(b";") == 4},
    faults=Faults(
        message_loss=0.1, message_duplication=0.2, disk_error=0.1, allocation_failure=0.1, process_crash=0.05
    ),
)
