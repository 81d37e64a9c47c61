"""Scenarios on the dev server."""

import asyncio
import uuid

from temporalio.client import Client

from tests.support import service


async def until(condition):
    while not await condition():
        await asyncio.sleep(0.05)


async def after_tasks(handle, count):
    async def done():
        events = (await handle.fetch_history()).events
        return sum(event.HasField("workflow_task_completed_event_attributes") for event in events) >= count

    await until(done)
    return await handle.fetch_history()


def on_a_server(scenario):
    """`scenario` gets a client, and the name of a task queue of its own."""

    async def run():
        await scenario(await Client.connect(service("LZREPLAY_TEST_TEMPORAL")), f"gate-{uuid.uuid4().hex}")

    asyncio.run(asyncio.wait_for(run(), 120))
