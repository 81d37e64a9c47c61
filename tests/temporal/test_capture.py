"""Capturing the histories that a suite makes."""

import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
from lzreplay_adapters.temporal.adapter import TemporalAdapter
from lzreplay_adapters.temporal.files import HistoryFile
from temporalio import common
from temporalio.api.common.v1 import Payload
from temporalio.bridge.testing import EphemeralServer
from temporalio.client import Client, WithStartWorkflowOperation, WorkflowHistory
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from lzreplay import ReplayHarness
from tests.temporal.histories import TEMPORAL, against_history
from tests.temporal.live import after_tasks, on_a_server

FLOWS = """
from temporalio import workflow

@workflow.defn
class Child:
    @workflow.run
    async def run(self, word: str, again: bool) -> str:
        if again:
            workflow.continue_as_new(args=[word, False])
        return word

@workflow.defn
class Parent:
    def __init__(self):
        self.word = None

    @workflow.signal
    def say(self, word: str):
        self.word = word

    @workflow.update
    def peek(self):
        return self.word

    @workflow.run
    async def run(self) -> str:
        await workflow.wait_condition(lambda: self.word)
        return await workflow.execute_child_workflow(Child.run, args=[self.word, True])
"""
FLAKY = """
from temporalio import exceptions, workflow

@workflow.defn
class Flaky:
    @workflow.run
    async def run(self) -> int:
        raise exceptions.ApplicationError("no")
"""


class Reversed(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": b"binary/reversed"}, data=one.SerializeToString()[::-1])
            for one in payloads
        ]

    async def decode(self, payloads):
        return [Payload.FromString(one.data[::-1]) for one in payloads]


def names(paths):
    return sorted(path.name for path in paths)


@pytest.mark.service
def test_a_suites_own_runs_are_saved_under_the_test_that_began_them(written, tmp_path):
    flows, folder = written(FLOWS), tmp_path / "captured"
    home = folder / next(iter(TemporalAdapter.discover([flows]))).name
    home.mkdir(parents=True)
    (home / "first.json").write_text("mine")

    async def scenario(plain, queue):
        converter = DataConverter(payload_codec=Reversed())
        client = Client(plain.service_client, data_converter=converter)
        stranger = await Client.connect(plain.service_client.config.target_host, identity="stranger")
        await stranger.start_workflow("Parent", id=f"{queue}-other", task_queue=queue)
        with TemporalAdapter.capture() as capture:
            async with Worker(
                client, task_queue=queue, workflows=[flows.Parent, flows.Child], max_cached_workflows=0
            ):
                saying = {"task_queue": queue, "start_signal": "say", "start_signal_args": ["secret"]}
                for id in (queue, f"{queue}-other"):
                    await (await client.start_workflow("Parent", id=id, **saying)).result()
                assert names(capture.save(folder, "first")) == [
                    "first.2.json",
                    "first.3.json",
                    "first.4.json",
                ]

                policy = common.WorkflowIDConflictPolicy.FAIL
                start = WithStartWorkflowOperation(
                    "Parent", id=f"{queue}-open", task_queue=queue, id_conflict_policy=policy
                )
                await client.execute_update_with_start_workflow("peek", start_workflow_operation=start)
                await client.start_workflow(
                    "Parent", id=f"{queue}-idle", task_queue="nobody", run_timeout=timedelta(minutes=1)
                )
                assert names(capture.save(folder, "second")) == ["second.json"]
                assert "workflowExecutionCompletedEventAttributes" not in (home / "second.json").read_text()

                handle = await start.workflow_handle()
                await handle.signal("say", "more")
                await handle.result()
            assert names(capture.save(folder, "third")) == ["second.2.json", "second.3.json"]

    on_a_server(scenario)
    assert (home / "first.json").read_text() == "mine"
    (home / "first.json").unlink()
    with pytest.raises(Exception, match="encoded as binary/reversed"):
        ReplayHarness(flows).record(home)
    harness = ReplayHarness(flows, codec=Reversed())
    harness.record(home)
    assert (harness.report.streams, harness.report.notes.get("still_running")) == (6, None)


@pytest.mark.service
def test_a_server_that_is_gone_loses_only_what_no_worker_saw_to_its_end(
    written, tmp_path, monkeypatch, caplog
):
    flows = written(FLOWS)

    async def refuse(*_, **__):
        raise RPCError("connection refused", RPCStatusCode.UNAVAILABLE, b"")

    async def scenario(client, queue):
        with TemporalAdapter.capture() as capture:
            async with Worker(client, task_queue=queue, workflows=[flows.Parent], max_cached_workflows=0):
                await after_tasks(await client.start_workflow("Parent", id=queue, task_queue=queue), 1)
            late = await client.start_workflow("Parent", id=f"{queue}-late", task_queue=queue)
            monkeypatch.setattr(client.workflow_service, "get_workflow_execution_history", refuse)
            assert names(capture.save(tmp_path, "test")) == ["test.json"]
        assert caplog.messages == [f"test: the run {late.result_run_id} was not saved: connection refused"]

    on_a_server(scenario)


def test_capturing_imports_no_sdk_and_undoes_its_patches():
    script = """
import sys
from lzreplay_adapters.temporal.adapter import TemporalAdapter
with TemporalAdapter.capture() as capture:
    assert not capture.save(None, "test") and "temporalio" not in sys.modules
    from temporalio.testing import WorkflowEnvironment
    from temporalio.worker import Worker
    from temporalio.bridge.testing import EphemeralServer
    assert Worker.shutdown.__wrapped__ and EphemeralServer.shutdown.__wrapped__
assert not hasattr(Worker.shutdown, "__wrapped__")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.service
def test_an_environments_runs_are_fetched_before_it_shuts_its_server_down(written, tmp_path, monkeypatch):
    flows = written(FLOWS)

    async def scenario(client, queue):
        async def shutdown():
            monkeypatch.setattr(client.workflow_service, "get_workflow_execution_history", None)

        # The dev server stands in for one that the environment would have started.
        server = EphemeralServer(
            SimpleNamespace(target=client.service_client.config.target_host, shutdown=shutdown)
        )
        async with Worker(client, task_queue=queue, workflows=[flows.Parent], max_cached_workflows=0):
            with TemporalAdapter.capture() as capture:
                await after_tasks(await client.start_workflow("Parent", id=queue, task_queue=queue), 1)
                await server.shutdown()
                assert names(capture.save(tmp_path, "test")) == ["test.json"]

    on_a_server(scenario)


def test_a_retried_run_of_the_time_skipping_server_gets_its_failure_back(written):
    flows = written(FLAKY)
    first, second = (HistoryFile(TEMPORAL / "time_skipping" / f"retried-{n}.json", "").read() for n in (1, 2))
    as_served, mended = (WorkflowHistory("", one.events) for one in (first, first.with_true_ending(second)))
    assert [finding.label for finding in against_history(flows.Flaky, as_served)] == ["workflow.commands"]
    assert against_history(flows.Flaky, mended) == []
