"""Runs that no worker has begun, that are being deleted, or that a worker is deciding on."""

import asyncio
import os
import shutil
from contextlib import suppress
from dataclasses import replace

import pytest
from lzreplay_adapters.temporal.server import Server
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import WorkflowHistory, WorkflowUpdateFailedError
from temporalio.service import RPCError
from temporalio.worker import Worker

from lzreplay import ReplayHarness, ReplaySourceError
from tests.sessions import session_of
from tests.support import service
from tests.temporal.histories import EDGES, ORDER, events_of, log_digests, save
from tests.temporal.live import after_tasks, on_a_server, until

NEVER_RUN = EDGES / "never-run.json"


def test_a_run_that_no_worker_has_begun_is_listed_and_the_others_are_checked(edited):
    harness = ReplayHarness(edited("edge_workflows").WORKFLOWS)
    harness.verify(EDGES, harness.record(EDGES))
    [skipped] = harness.report.notes["skipped"]
    assert (harness.report.streams, skipped.partition(" ")[2]) == (5, "(no worker has run it)")


@pytest.mark.parametrize("source", [NEVER_RUN, WorkflowHistory.from_json("", NEVER_RUN.read_text())])
def test_a_source_of_nothing_but_such_runs_is_an_error(source, edited):
    with pytest.raises(ReplaySourceError, match="no run has a completed workflow task"):
        ReplayHarness(edited("edge_workflows").WORKFLOWS).record(source)


@pytest.mark.parametrize("name", ["a.json", "z.json"])
def test_an_early_export_does_not_leave_out_a_run_that_went_on(name, edited, tmp_path):
    save(tmp_path / "in" / name, events_of(ORDER)[:2])
    shutil.copy(ORDER, tmp_path / "in")
    harness = ReplayHarness(edited("workflows").OrderSaga)
    harness.record(tmp_path / "in")
    assert (harness.report.events, harness.report.notes.get("skipped")) == (70, None)


def worker(client, queue, gate):
    return Worker(client, task_queue=queue, workflows=[gate], max_cached_workflows=0)


@pytest.mark.service
def test_a_task_that_the_server_forgets_is_no_part_of_the_log(edited):
    gate, histories = edited("edge_workflows").Gate, []

    async def scenario(client, queue):
        async with worker(client, queue, gate):
            handle = await client.start_workflow(gate.run, id=queue, task_queue=queue)
            settled = await after_tasks(handle, 1)
        update = asyncio.create_task(handle.execute_update("force"))

        async def shows_the_task():
            histories[:] = [settled, await handle.fetch_history()]
            return len(histories[1].events) > len(settled.events)

        await until(shows_the_task)
        async with worker(client, queue, gate):
            with suppress(WorkflowUpdateFailedError):
                await update
            await handle.signal("unlock")
            await handle.result()
        histories.append(await handle.fetch_history())

    on_a_server(scenario)
    settled, speculative, closed = histories
    assert log_digests(speculative) == log_digests(settled)
    assert log_digests([speculative, closed]) == log_digests(closed)
    harness = ReplayHarness(gate)
    assert harness.check(closed, harness.record(speculative), allow_appended=True) == ()


@pytest.mark.service
def test_a_new_command_after_the_last_event_does_not_get_the_run_stuck(edited):
    """Which is why it is a safe difference from the history."""
    before = edited("edge_workflows").Gate
    after = edited("edge_workflows", "        pass", '        workflow.upsert_memo({"knocked": True})').Gate

    async def scenario(client, queue):
        async with worker(client, queue, before):
            handle = await client.start_workflow(before.run, id=queue, task_queue=queue)
            await after_tasks(handle, 1)
            await handle.signal("knock")
            idle = await after_tasks(handle, 2)
        harness = ReplayHarness(after)
        await harness.arecord(idle)
        assert harness.report.notes["differs_from_the_history"] == {"memo in Gate"}
        async with worker(client, queue, after):
            await handle.signal("unlock")
            await handle.result()

    on_a_server(scenario)


@pytest.mark.service
def test_a_run_that_is_deleted_after_it_was_listed_is_listed_and_the_others_are_checked(edited, monkeypatch):
    gate, list_runs = edited("edge_workflows").Gate, Server._list

    async def scenario(client, queue):
        async with worker(client, queue, gate):
            kept, doomed = [
                await client.start_workflow(gate.run, id=queue + end, task_queue=queue) for end in "ab"
            ]
            await after_tasks(kept, 1)
        query = f"TaskQueue = '{queue}'"

        async def both_are_listed():
            return (await client.count_workflows(query)).count == 2

        async def is_gone():
            try:
                await doomed.fetch_history()
            except RPCError:
                return True

        async def list_then_delete(server, query):
            runs = await list_runs(server, query)
            execution = WorkflowExecution(workflow_id=doomed.id)
            request = DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=execution)
            await client.workflow_service.delete_workflow_execution(request)
            await until(is_gone)
            return runs

        await until(both_are_listed)
        monkeypatch.setattr(Server, "_list", list_then_delete)
        harness = ReplayHarness(gate, query=query)
        await harness.arecord(client)
        assert harness.report.streams == 1
        assert harness.report.notes["skipped"] == {
            f"{doomed.result_run_id} (it was deleted after the server listed it)"
        }

    on_a_server(scenario)


@pytest.mark.service
def test_workers_get_the_runs_as_first_fetched_so_a_later_deletion_does_no_harm(edited, monkeypatch):
    gate, queues = edited("edge_workflows").Gate, []

    async def scenario(client, queue):
        async with worker(client, queue, gate):
            await after_tasks(await client.start_workflow(gate.run, id=queue, task_queue=queue), 1)

        async def is_listed():
            return (await client.count_workflows(f"TaskQueue = '{queue}'")).count == 1

        await until(is_listed)
        queues.append(queue)

    on_a_server(scenario)
    url = f"temporal://{service('LZREPLAY_TEST_TEMPORAL')}/default"
    with session_of(gate, url, {"query": f"TaskQueue = '{queues[0]}'"}) as session:
        [run_id], target = session.stream_ids(), session.for_workers()
        monkeypatch.setattr(Server, "histories", lambda server, runs: [None for _ in runs])
        with target() as in_a_worker:
            assert list(in_a_worker.events_of(run_id)) == list(session.events_of(run_id))
        far_away = target(token=replace(session.source.worker_token(), copy=None))
        with far_away as worker_session, pytest.raises(ReplaySourceError, match="deleted while"):
            list(worker_session.events_of(run_id))
        fetched = session.source.worker_token().copy
        assert os.stat(fetched.parent).st_mode & 0o077 == 0
    assert not os.path.exists(fetched)
