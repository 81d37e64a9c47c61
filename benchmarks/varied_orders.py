"""Run the workflows of tests/cases/temporal/workflows.py on a server, with inputs drawn at random.

python benchmarks/varied_orders.py HOST:PORT FOLDER RUNS
"""

import asyncio
import logging
import random
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from uuid import uuid4

from temporalio.client import Client, WorkflowFailureError, WorkflowHandle, WorkflowUpdateFailedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


async def order(client: Client, chance: random.Random, **where: str) -> WorkflowHandle:
    lines = [
        {"sku": chance.choice("ABCD"), "qty": chance.randint(1, 5), "unit_cents": chance.randrange(99, 9999)}
        for _ in range(chance.choice([1, 1, 1, 2, 3]))
    ]
    card = chance.choices(["good", "flaky", "declined"], [8, 1, 1])[0]
    bought = {"customer": f"customer-{chance.randrange(9999)}", "card": card, "lines": lines}
    handle = await client.start_workflow("OrderSaga", bought, **where)
    while not any(
        one.HasField("timer_started_event_attributes") for one in (await handle.fetch_history()).events
    ):
        await asyncio.sleep(2)
    if chance.random() < 0.2:
        await handle.signal("add_note", chance.choice(["gift", "leave at the door"]))
    if chance.random() < 0.25:
        with suppress(WorkflowUpdateFailedError):
            await handle.execute_update("apply_coupon", chance.choice([5, 10, 25, 50, 80]))
    ending = chance.choices(["approve", "cancel", "leave open"], [8, 1, 1])[0]
    if ending != "leave open":
        await (handle.cancel() if ending == "cancel" else handle.signal("approve"))
        with suppress(WorkflowFailureError):
            await handle.result()
    return handle


async def record(address: str, folder: Path, runs: int) -> None:
    code, client, queue = import_module("workflows"), await Client.connect(address), f"varied-{uuid4().hex}"

    # A busy server would time out, if all began at once.
    places = asyncio.Semaphore(6)

    async def in_turn(number: int) -> None:
        async with places:
            await one(number)

    async def one(number: int) -> None:
        chance, where = random.Random(number), {"id": f"{queue}-{number}", "task_queue": queue}
        kind = chance.choices(["OrderSaga", "Subscription", "Broadcast"], [2, 1, 1])[0]
        if kind == "OrderSaga":
            handle = await order(client, chance, **where)
        else:
            people = [f"reader-{chance.randrange(6)}" for _ in range(chance.randint(0, 4))]
            args = [people] if kind == "Broadcast" else [cycle := chance.randint(0, 2), 999 * cycle]
            handle = await client.start_workflow(kind, args=args, **where)
            await handle.result()
        history = await client.get_workflow_handle(
            handle.id, run_id=handle.first_execution_run_id
        ).fetch_history()
        (folder / f"varied-{number}.json").write_text(history.to_json())
        if not (await handle.describe()).close_time:
            await handle.terminate()

    runner = UnsandboxedWorkflowRunner()
    async with Worker(
        client, task_queue=queue, workflows=code.WORKFLOWS, activities=code.ACTIVITIES, workflow_runner=runner
    ):
        await asyncio.gather(*map(in_turn, range(runs)))


if __name__ == "__main__":
    logging.disable()
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "cases" / "temporal"))
    Path(sys.argv[2]).mkdir(exist_ok=True)
    asyncio.run(record(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])))
