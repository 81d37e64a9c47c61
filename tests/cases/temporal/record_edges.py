"""Record edges/ and agents/ on a server: python record_edges.py HOST:PORT"""

import asyncio
import importlib
import json
import logging
import re
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import edge_workflows as edges
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import Worker

HERE = Path(__file__).parent
QUEUE = f"edges-{uuid.uuid4().hex[:8]}"


async def save(client, handle, path):
    with suppress(WorkflowFailureError):
        await handle.result()
    history = await client.get_workflow_handle(handle.id, run_id=handle.first_execution_run_id).fetch_history()
    # Stack traces hold the paths of the machine that ran the worker.
    text = re.sub(r'(File \\")[^"]*/', r"\1", json.dumps(history.to_json_dict(), separators=(",", ":")))
    (HERE / path).write_text(text.replace(',{"eventId"', ',\n{"eventId"') + "\n")


async def record_edges(address):
    client = await Client.connect(address, identity="worker")
    attributes = {edges.TAGS.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD_LIST}
    await client.operator_service.add_search_attributes(AddSearchAttributesRequest(namespace=client.namespace, search_attributes=attributes))

    async def start(name, *args):
        return await client.start_workflow(name.capitalize(), args=args, id=f"{QUEUE}-{name}", task_queue=QUEUE)

    never_run = await start("gate")
    await never_run.terminate()
    await save(client, never_run, "edges/never-run.json")
    notes = await start("notes")
    await notes.signal("note", "call back")
    await notes.signal("stray")
    async with Worker(client, task_queue=QUEUE, workflows=edges.WORKFLOWS, activities=[edges.echo]):
        await save(client, notes, "edges/notes.json")
        for name, *args in [("forever", 0), ("tagged", 0), ("labelled",), ("colours",)]:
            await save(client, await start(name, *args), f"edges/{name}.json")


async def record_agent(address, name):
    module = importlib.import_module(name)
    plugins = [module.plugin()]
    client = await Client.connect(address, identity="worker", plugins=plugins)
    async with Worker(client, task_queue=f"{QUEUE}-{name}", workflows=[module.Chat]):
        handle = await client.start_workflow("Chat", ["Is it warm?", "And tomorrow?"], id=f"{QUEUE}-{name}", task_queue=f"{QUEUE}-{name}")
        await save(client, handle, f"agents/{name}.json")


async def main(address):
    await record_edges(address)
    for name in ("pydantic_agent", "langgraph_agent"):
        await record_agent(address, name)


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(main(*sys.argv[1:]))
