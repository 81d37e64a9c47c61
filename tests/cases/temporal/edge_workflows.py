"""Workflows at the edges of what a server records. `record_edges.py` recorded edges/ from them."""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ApplicationError

SOON = timedelta(seconds=30)
FOREVER = timedelta(days=36525)
TAGS = SearchAttributeKey.for_keyword_list("EdgeTags")


@activity.defn
async def echo(value=None):
    return value


@workflow.defn
class Forever:
    """Asks for longer than a server allows, wherever it can."""

    @workflow.run
    async def run(self, lap: int) -> None:
        if lap:
            return
        await workflow.execute_activity(echo, 1, start_to_close_timeout=FOREVER, heartbeat_timeout=FOREVER)
        await workflow.execute_activity(echo, 2, schedule_to_close_timeout=FOREVER, schedule_to_start_timeout=FOREVER)
        await workflow.execute_activity(echo, 3, start_to_close_timeout=SOON, retry_policy=RetryPolicy(initial_interval=timedelta(days=400)))
        retry = RetryPolicy(initial_interval=FOREVER, maximum_interval=FOREVER)
        await workflow.execute_child_workflow(Forever.run, 1, execution_timeout=FOREVER, run_timeout=FOREVER, task_timeout=FOREVER, retry_policy=retry)
        workflow.continue_as_new(1, run_timeout=FOREVER)


@workflow.defn
class Tagged:
    """Empties a search attribute, and then continues as new."""

    @workflow.run
    async def run(self, lap: int) -> None:
        if lap:
            return
        workflow.upsert_search_attributes([TAGS.value_set(["b", "a"])])
        await workflow.sleep(0.01)
        workflow.upsert_search_attributes([TAGS.value_set([])])
        workflow.continue_as_new(1)


@workflow.defn
class Labelled:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(echo, 1, start_to_close_timeout=SOON, summary="charge the card")
        await workflow.sleep(0.01)


@workflow.defn
class Notes:
    """The only effect of its signal is outside the instance. It is also sent one that it never knew."""

    @workflow.run
    async def run(self) -> None:
        await workflow.sleep(1)

    @workflow.signal
    def note(self, text: str) -> None:
        workflow.logger.info(text)


@workflow.defn
class Colours:
    """Sends the same members as a set and as a list."""

    @workflow.run
    async def run(self) -> dict:
        colours = ["red", "green", "blue", "cyan", "grey", "pink"]
        await asyncio.gather(
            workflow.execute_activity(echo, set(colours), start_to_close_timeout=SOON),
            workflow.execute_activity(echo, colours[:], start_to_close_timeout=SOON),
        )
        workflow.upsert_memo({"seen": set(colours)})
        await workflow.execute_activity(echo, {"all": set(colours), "ranked": list(colours)}, start_to_close_timeout=SOON)
        raise ApplicationError("out of paint", set(colours))


@workflow.defn
class Gate:
    """Left running, for the tests that need a server."""

    def __init__(self) -> None:
        self.open = False

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: self.open)

    @workflow.signal
    def knock(self) -> None:
        pass

    @workflow.signal
    def unlock(self) -> None:
        self.open = True

    @workflow.update
    def force(self) -> None:
        self.open = True

    @force.validator
    def refuse(self) -> None:
        raise ValueError("it is locked")


WORKFLOWS = [Forever, Tagged, Labelled, Notes, Colours, Gate]
