"""Run the workflows of tour_workflows.py on a server: python record_tour.py HOST:PORT FOLDER"""

import asyncio
import json
import logging
import re
import sys
from datetime import timedelta
from pathlib import Path

import nexusrpc.handler
import tour_workflows as tour
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.nexus.v1 import EndpointSpec, EndpointTarget
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import RetryPolicy, SearchAttributePair, TypedSearchAttributes
from temporalio.worker import Worker


@nexusrpc.handler.service_handler(service=tour.Greeter)
class Greetings:
    @nexusrpc.handler.sync_operation
    async def greet(self, context: nexusrpc.handler.StartOperationContext, name: str) -> str:
        return f"Hello, {name}"


async def until(handle, event_attributes, times=1):
    while sum(event.HasField(event_attributes) for event in (await handle.fetch_history()).events) < times:
        await asyncio.sleep(0.1)


async def desk(start):
    handle = await start(tour.Desk)
    await until(handle, "activity_task_failed_event_attributes")
    for amount in (40, 13, 500):
        try:
            await handle.execute_update("add", amount)
        except WorkflowUpdateFailedError:
            pass
    await handle.signal("approve")
    await until(handle, "activity_task_completed_event_attributes", 3)
    await handle.query("status")
    await handle.signal("nudge")
    await handle.query("status")


async def stateless(client, start):
    handle = await start(tour.Stateless, retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=100)))
    await handle.result()
    execution = WorkflowExecution(workflow_id=handle.id, run_id=handle.first_execution_run_id)
    first = await client.get_workflow_handle(handle.id, run_id=execution.run_id).fetch_history()
    tasks = [event.event_id for event in first.events if event.HasField("workflow_task_completed_event_attributes")]
    reset = ResetWorkflowExecutionRequest(
        namespace=client.namespace, workflow_execution=execution, workflow_task_finish_event_id=tasks[1], request_id=handle.id, reason="tour"
    )
    run_id = (await client.workflow_service.reset_workflow_execution(reset)).run_id
    await client.get_workflow_handle(handle.id, run_id=run_id).result()


async def caller(client, start, queue):
    target = EndpointTarget(worker=EndpointTarget.Worker(namespace=client.namespace, task_queue=queue))
    await client.operator_service.create_nexus_endpoint(CreateNexusEndpointRequest(spec=EndpointSpec(name=queue, target=target)))
    await (await start(tour.Caller, queue)).result()


async def terminated(start):
    handle = await start(tour.Listener, "alone")
    await until(handle, "workflow_task_completed_event_attributes")
    await handle.terminate(reason="tour")


RUNS = 17


async def run_tour(client, queue, local_task_timeout=None):
    """Returns once the server lists all the runs, and gives the query that lists them.

    A short `local_task_timeout` spreads a local activity over several tasks. On a busy machine those time out for ever.
    """

    async def start(cls, *args, **options):
        return await client.start_workflow(cls.run, args=args, id=f"{queue}-{cls.__name__.lower()}", task_queue=queue, **options)

    async def finish(cls, *args, **options):
        await (await start(cls, *args, **options)).result()

    gold = TypedSearchAttributes([SearchAttributePair(tour.TIER, "gold")])
    async with Worker(
        client, task_queue=queue, workflows=tour.WORKFLOWS, activities=tour.ACTIVITIES,
        nexus_service_handlers=[Greetings()], interceptors=[tour.Tenant()],
    ):
        await asyncio.gather(
            finish(tour.Parent, search_attributes=gold),
            finish(tour.Limits, 0, run_timeout=timedelta(minutes=10), execution_timeout=timedelta(hours=1), memo={"owner": "ops"}, search_attributes=gold),
            finish(tour.Cancels), desk(start), stateless(client, start), caller(client, start, queue), terminated(start),
        )
        await finish(tour.Local, task_timeout=local_task_timeout)
    query = f"TaskQueue = '{queue}'"
    while (await client.count_workflows(query)).count < RUNS:
        await asyncio.sleep(0.2)
    return query


async def main(address, folder):
    client = await Client.connect(address, identity="worker")
    runs = [run async for run in client.list_workflows(await run_tour(client, "tour", timedelta(seconds=2)))]
    for run in sorted(runs, key=lambda run: run.start_time):
        history = await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        name = run.workflow_type.lower()
        number = len(list(Path(folder).glob(f"{name}-*"))) + 1
        # Stack traces hold the paths of the machine that ran the worker.
        text = re.sub(r'(File \\")[^"]*/', r"\1", json.dumps(history.to_json_dict(), separators=(",", ":")))
        Path(folder, f"{name}-{number}.json").write_text(text.replace(',{"eventId"', ',\n{"eventId"') + "\n")


if __name__ == "__main__":
    logging.disable()
    asyncio.run(main(*sys.argv[1:]))
