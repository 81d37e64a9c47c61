"""Runs that are left out: those pinned to another build, of a retired type, or deleted."""

import asyncio
import shutil

import pytest
from lzreplay_adapters.temporal.history import checked_history
from lzreplay_adapters.temporal.pinning import pinned_build
from temporalio.api.workflow.v1 import VersioningOverride, WorkflowExecutionOptions
from temporalio.api.workflowservice.v1 import UpdateWorkflowExecutionOptionsRequest
from temporalio.client import WorkflowHistory
from temporalio.common import PinnedVersioningOverride, VersioningBehavior, WorkerDeploymentVersion
from temporalio.service import RPCError
from temporalio.worker import Worker, WorkerDeploymentConfig

from lzreplay import ReplayHarness, ReplayLogMismatchError, ReplayUsageError
from tests.temporal.histories import EDGES, HISTORIES, events_of, save
from tests.temporal.live import after_tasks, on_a_server

SHIP, BROADCAST = HISTORIES / "order-ok-ship.json", HISTORIES / "broadcast.json"
PINNED, AUTO = "VERSIONING_BEHAVIOR_PINNED", "VERSIONING_BEHAVIOR_AUTO_UPGRADE"
TO_B = {"pinned": {"version": {"buildId": "b"}}}
MOVE_TO_B = {"oneTime": {"targetDeploymentVersion": {"buildId": "b"}}}


def on(build, behavior=PINNED):
    return {"versioningBehavior": behavior, "deploymentVersion": {"deploymentName": "shop", "buildId": build}}


def versioned(path, tasks, at_start=None):
    """The events, with these fields in the completed tasks. The last are repeated."""
    events = events_of(path)
    completed = [one[name] for one in events if (name := "workflowTaskCompletedEventAttributes") in one]
    for at, task in enumerate(completed):
        task |= tasks[min(at, len(tasks) - 1)]
    events[0]["workflowExecutionStartedEventAttributes"]["versioningOverride"] = at_start
    return events


@pytest.mark.parametrize(
    ("tasks", "override", "build"),
    [
        ([{}], None, ""),
        ([on("a")], None, "a"),
        ([on("a", AUTO)], None, ""),
        ([on("a"), on("b")], None, "b"),
        ([on("a"), {}], None, ""),
        ([{"versioningBehavior": PINNED, "workerDeploymentVersion": "shop.1.2"}], None, "1.2"),
        ([{"versioningBehavior": PINNED, "deployment": {"buildId": "a"}}], None, "a"),
        ([on("a", AUTO)], TO_B, "b"),
        ([on("a")], {"pinned": {}}, "a"),
        ([on("a")], {"behavior": PINNED, "pinnedVersion": "shop.b"}, "b"),
        ([on("a")], {"autoUpgrade": True}, ""),
        ([on("a")], {"behavior": AUTO}, ""),
        ([on("a")], MOVE_TO_B, ""),
        ([on("a"), on("b")], MOVE_TO_B, "b" if hasattr(VersioningOverride(), "one_time") else ""),
    ],
)
def test_a_run_is_pinned_by_its_override_or_else_by_its_last_task(tasks, override, build):
    history = WorkflowHistory.from_json("", {"events": versioned(SHIP, tasks, override)})
    assert pinned_build(checked_history(history.events)) == build


def test_runs_of_another_build_are_listed_and_the_others_still_fail(edited, tmp_path):
    folder = tmp_path / "runs"
    save(folder / "ship.json", versioned(SHIP, [on("old")]))
    save(folder / "news.json", versioned(BROADCAST, [on("new")]))
    fingerprint = ReplayHarness(edited("workflows"), build_id="old").record(folder)
    assert "build_id" not in fingerprint.header.options
    fingerprint = ReplayHarness(edited("workflows")).record(folder)
    changed = edited("workflows", "        return self.tracking", "        return 0", '"sale"', '"news"')
    harness = ReplayHarness(changed, build_id="new")
    assert {finding.type for finding in harness.check(folder, fingerprint)} == {"Broadcast"}
    assert list(harness.report.to_json()["left_out"]) == ["pinned to build old"]
    with pytest.raises(ReplayUsageError, match="every stream was left out"):
        ReplayHarness(changed, build_id="newer").record(folder)


def test_runs_of_a_retired_type_and_runs_past_their_retention_can_be_left_out(edited, tmp_path):
    folder, flows = tmp_path / "runs", edited("workflows")
    folder.mkdir()
    for path in (SHIP, BROADCAST, EDGES / "labelled.json"):
        shutil.copy(path, folder)
    with pytest.raises(ReplayUsageError, match="--exclude-type Labelled"):
        ReplayHarness(flows).record(folder)
    fingerprint = ReplayHarness(flows, exclude_type="Labelled").record(folder)
    (folder / SHIP.name).unlink()
    with pytest.raises(ReplayLogMismatchError):
        ReplayHarness(flows).verify(folder, fingerprint)
    harness = ReplayHarness(flows, allow_deleted=True)
    harness.verify(folder, fingerprint)
    assert (harness.report.streams, harness.report.unchecked_streams) == (1, 2)


@pytest.mark.service
def test_a_server_records_pins_and_moves_as_they_are_read(edited):
    gate, builds = edited("edge_workflows").Gate, []

    async def scenario(client, queue):
        def worker(build):
            config = WorkerDeploymentConfig(
                WorkerDeploymentVersion(queue, build), True, VersioningBehavior.PINNED
            )
            return Worker(
                client, task_queue=queue, workflows=[gate], deployment_config=config, max_cached_workflows=0
            )

        async def once_known(call):
            """The server refuses a version until its worker has polled."""
            while True:
                try:
                    return await call()
                except RPCError:
                    await asyncio.sleep(0.2)

        async def override(**fields):
            request = UpdateWorkflowExecutionOptionsRequest(
                namespace=client.namespace,
                workflow_execution={"workflow_id": queue},
                workflow_execution_options=WorkflowExecutionOptions(**fields),
                update_mask={"paths": ["versioning_override"]},
            )
            await once_known(lambda: client.workflow_service.update_workflow_execution_options(request))
            await note()

        async def note():
            builds.append(pinned_build(checked_history((await handle.fetch_history()).events)))

        async with worker("1.0"), worker("2.0"):
            first = PinnedVersioningOverride(WorkerDeploymentVersion(queue, "1.0"))
            handle = await once_known(
                lambda: client.start_workflow(gate.run, id=queue, task_queue=queue, versioning_override=first)
            )
            await after_tasks(handle, 1)
            await note()
            second = {"behavior": 1, "version": {"deployment_name": queue, "build_id": "2.0"}}
            await override(versioning_override={"pinned": second})
            await handle.signal("knock")
            await after_tasks(handle, 2)
            await override(versioning_override={"auto_upgrade": True})
            await override()
            await handle.terminate()

    on_a_server(scenario)
    assert builds == ["1.0", "2.0", "", "2.0"]
