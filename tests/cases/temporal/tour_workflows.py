"""Workflows that between them give every kind of command. `record_tour.py` recorded tour/ from them."""

import asyncio
import datetime as dt
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

import nexusrpc
from temporalio import activity, workflow
from temporalio.common import Priority, RetryPolicy, SearchAttributeKey, SearchAttributePair, TypedSearchAttributes, WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError
from temporalio.worker import Interceptor, WorkflowInboundInterceptor, WorkflowOutboundInterceptor

SOON = timedelta(seconds=20)
TIER = SearchAttributeKey.for_keyword("Tier")
VISITS = SearchAttributeKey.for_int("Visits")


@activity.defn
async def echo(value=None):
    return value


@activity.defn
async def refuse(reason: str):
    raise ApplicationError(reason, {"code": 7}, type="Refused", non_retryable=True)


@activity.defn
async def linger(seconds: float):
    for _ in range(int(seconds * 10)):
        await asyncio.sleep(0.1)
        if not activity.info().is_local:
            activity.heartbeat()
    return seconds


@activity.defn
async def shaky():
    if activity.info().attempt < 2:
        raise ApplicationError("not yet")
    return "steady"


def call(fn, *args, **options):
    return workflow.start_activity(fn, args=args, start_to_close_timeout=SOON, **options)


@workflow.defn
class Listener:
    """Has no attributes of its own until a signal comes."""

    @workflow.run
    async def run(self, name: str) -> list:
        await workflow.wait_condition(lambda: hasattr(self, "heard"))
        return [name, self.heard]

    @workflow.signal
    def tell(self, news: dict) -> None:
        self.heard = news


@workflow.defn
class Parent:
    """Children with options, signals and cancellations to others, memos and search attributes."""

    @workflow.run
    async def run(self) -> list:
        me = workflow.info().workflow_id
        first = await workflow.start_child_workflow(
            Listener.run, "first", id=f"{me}-first",
            execution_timeout=timedelta(hours=2), task_timeout=timedelta(seconds=25),
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            retry_policy=RetryPolicy(maximum_attempts=3), memo={"team": "red"},
            search_attributes=TypedSearchAttributes([SearchAttributePair(TIER, "gold")]),
            static_summary="the first child", priority=Priority(priority_key=2),
        )
        second = await workflow.start_child_workflow(Listener.run, "second", run_timeout=timedelta(minutes=5))
        third = await workflow.start_child_workflow(Listener.run, "third", id=f"{me}-third")
        fourth = await workflow.start_child_workflow(Listener.run, "fourth", id=f"{me}-fourth")
        await first.signal(Listener.tell, {"price": 10})
        await workflow.get_external_workflow_handle(second.id).signal("tell", {"price": 20})
        third.cancel()
        await workflow.get_external_workflow_handle(fourth.id).cancel()
        for child in (third, fourth):
            try:
                await child
            except ChildWorkflowError:
                pass
        workflow.upsert_memo({"stage": "told"})
        workflow.upsert_search_attributes([VISITS.value_set(4), TIER.value_unset()])
        return [await first, await second]


@workflow.defn
class Limits:
    """Started with a run timeout, which the server copies into activity timeouts and uses as their cap."""

    @workflow.run
    async def run(self, lap: int) -> str:
        await workflow.execute_activity(echo, 1, schedule_to_close_timeout=timedelta(seconds=40))
        await workflow.execute_activity(echo, 2, start_to_close_timeout=timedelta(hours=5), heartbeat_timeout=timedelta(hours=9))
        await call(echo, 3, schedule_to_start_timeout=timedelta(seconds=50), activity_id="again", summary="third")
        await call(echo, 4, activity_id="again", retry_policy=RetryPolicy(backoff_coefficient=1.5, non_retryable_error_types=["A", "B"]))
        await call(echo, workflow.info().task_queue, task_queue=workflow.info().task_queue)
        if lap == 0:
            workflow.upsert_memo({"lap": "done"})
            workflow.upsert_search_attributes([VISITS.value_set(1)])
            workflow.continue_as_new(1)
        if lap == 1:
            workflow.continue_as_new(2, run_timeout=timedelta(minutes=9), memo={"last": True}, retry_policy=RetryPolicy(maximum_attempts=2))
        return "finished"


@workflow.defn
class Cancels:
    """Commands that are cancelled, some of them before they ever reach the server."""

    @workflow.run
    async def run(self) -> str:
        unsent = [call(echo, "unsent"), asyncio.create_task(asyncio.sleep(60)), asyncio.create_task(workflow.start_child_workflow(Listener.run, "unsent"))]
        await asyncio.sleep(0)
        for task in unsent:
            task.cancel()
        await asyncio.gather(*unsent, return_exceptions=True)
        sent = [
            call(linger, 3),
            call(linger, 3, cancellation_type=workflow.ActivityCancellationType.ABANDON),
            asyncio.create_task(workflow.wait_condition(lambda: False, timeout=600, timeout_summary="long wait")),
        ]
        await call(echo, "meanwhile")
        for task in sent:
            task.cancel()
        await asyncio.gather(*sent, return_exceptions=True)
        asyncio.create_task(asyncio.sleep(5)).cancel()
        call(echo, "left behind")
        return "cancelled"


@workflow.defn
class Local:
    """Started with a short task timeout, so that a local activity outlasts its workflow task."""

    def __init__(self) -> None:
        self.log = []

    @workflow.run
    async def run(self) -> list:
        beside = call(echo, "beside")
        self.log.append(await workflow.execute_local_activity(linger, 2.5, start_to_close_timeout=SOON))
        self.log.append(await beside)
        self.log.append(await workflow.execute_local_activity(linger, 2, start_to_close_timeout=SOON))
        await call(echo, "after")
        retry = RetryPolicy(initial_interval=timedelta(milliseconds=300))
        self.log.append(await workflow.execute_local_activity(shaky, start_to_close_timeout=SOON, retry_policy=retry, local_retry_threshold=timedelta(milliseconds=100)))
        return self.log


@dataclass
class Tags:
    names: set[str]


class Clerk:
    def __init__(self, desk) -> None:
        self.desk = desk
        self.lock = asyncio.Lock()
        self.served = 0


@workflow.defn
class Desk:
    """Holds what real workflows hold, answers updates and queries, and is left running."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.locks = defaultdict(asyncio.Lock)
        self.condition = asyncio.Condition()
        self.inbox = asyncio.Queue()
        self.jobs = {}
        self.clerk = Clerk(self)
        self.handlers = {"add": self.add, "double": lambda n: n * 2}
        self.opened = dt.datetime(2026, 1, 5, 9, 30)
        self.tags = {"red", "green", "blue", "cyan", "grey", "pink"}
        self.total = 0
        self.approved = False

    @workflow.run
    async def run(self) -> None:
        self.peer = workflow.get_external_workflow_handle("nobody")
        self.alarm = asyncio.create_task(asyncio.sleep(86400))
        self.jobs["tags"] = {"handle": call(echo, Tags(self.tags)), "cost": 5}
        self.inbox.put_nowait(("first", asyncio.Future()))
        try:
            await call(refuse, "no stock")
        except ActivityError as error:
            self.last_error = error
        await workflow.wait_condition(lambda: self.approved)
        await call(echo, "approved")
        await workflow.wait_condition(lambda: False)

    @workflow.signal
    def approve(self) -> None:
        self.approved = True

    @workflow.signal
    def nudge(self) -> None:
        self.clerk.served += 1

    @workflow.update
    async def add(self, amount: int) -> dict:
        async with self.locks["total"]:
            if amount == 13:
                raise ApplicationError("unlucky", amount, type="Superstition")
            self.total += await call(echo, amount)
            return {"total": self.total, "tags": self.tags}

    @add.validator
    def check(self, amount: int) -> None:
        if amount > 100:
            raise ValueError("too much")

    @workflow.query
    def status(self) -> dict:
        return {"total": self.total, "tags": self.tags}

    @workflow.query
    def has(self, tag: str) -> bool:
        return tag in self.tags


@workflow.defn
class Stateless:
    """Has no attributes. It is reset, and it fails at its first attempt."""

    @workflow.run
    async def run(self) -> str:
        await call(echo, f"before {workflow.info().run_id}")
        await call(echo, f"after {workflow.info().run_id}")
        if workflow.info().attempt == 1:
            raise ApplicationError("first attempt", ["detail", 1], type="Warmup")
        return workflow.info().namespace


@nexusrpc.service
class Greeter:
    greet: nexusrpc.Operation[str, str]


@workflow.defn
class Caller:
    @workflow.run
    async def run(self, endpoint: str) -> str:
        self.client = workflow.create_nexus_client(service=Greeter, endpoint=endpoint)
        return await self.client.execute_operation(Greeter.greet, "Ada", schedule_to_close_timeout=timedelta(seconds=45), headers={"Trace-Me": "yes"})


class Tenant(Interceptor):
    """Puts a header on each activity."""

    def workflow_interceptor_class(self, input):
        return _Inbound


class _Inbound(WorkflowInboundInterceptor):
    def init(self, outbound):
        super().init(_Outbound(outbound))


class _Outbound(WorkflowOutboundInterceptor):
    def start_activity(self, input):
        if workflow.info().workflow_type == "Limits":
            input.headers = {"tenant": workflow.payload_converter().to_payloads(["acme"])[0]}
        return super().start_activity(input)


WORKFLOWS = [Listener, Parent, Limits, Cancels, Local, Desk, Stateless, Caller]
ACTIVITIES = [echo, refuse, linger, shaky]
