"""A report names the workflows and handlers that no run reached, and says what may become of each patch."""

import asyncio

import pytest
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from lzreplay import Check, Record, run
from lzreplay._report.terminal import report_lines
from tests.temporal.live import after_tasks, on_a_server

CODE = """\
from typing import Sequence
from temporalio import workflow
from temporalio.common import RawValue

FAST = "fast"

@workflow.defn
class Trip:
    def __init__(self):
        self.steps = []
        workflow.set_signal_handler("late", self.late)
        workflow.set_signal_handler("later", self.later)

    @workflow.run
    async def run(self):
        await workflow.wait_condition(lambda: self.steps)
        await self.travel()
        self.rest()
        await workflow.wait_condition(lambda: "end" in self.steps)

    async def travel(self):
        TRAVEL

    @workflow.signal
    def step(self, name: str):
        self.steps.append(name)

    @workflow.signal
    def rest(self):
        self.rested = True

    @workflow.signal
    async def cancel(self):
        await workflow.execute_child_workflow(Refund.run)

    @workflow.signal(dynamic=True)
    def other(self, name: str, args: Sequence[RawValue]):
        self.steps.append(name)

    @workflow.update
    async def rename(self, name: str):
        self.name = name

    @workflow.update
    def upgrade(self):
        self.upgraded = workflow.patched("seats")

    def late(self):
        self.steps.append("late")

    def later(self):
        self.steps.append("later")

@workflow.defn
class Refund:
    @workflow.run
    async def run(self):
        workflow.patched("refunds")
        workflow.patched(f"refunds-{FAST}")
"""
STAGES = {
    "old": "await workflow.sleep(0.01)",
    "patched": "if not workflow.patched(FAST): await workflow.sleep(0.01)",
    "deprecated": "workflow.deprecate_patch(FAST)",
    "removed": "pass",
    "broken": "1 / 0; workflow.patched(FAST)",
}
_histories = {}


@pytest.fixture
def checked(written, tmp_path):
    """Record the named runs under one stage of the code. Each stage has left an open run and a closed one."""
    modules = {stage: written(CODE.replace("TRAVEL", line)) for stage, line in STAGES.items()}

    async def runs_of(stage, client, queue):
        runner = UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue=queue, workflows=[modules[stage].Trip], workflow_runner=runner):
            handle = await client.start_workflow("Trip", id=queue, task_queue=queue)
            _histories[f"{stage}-early"] = await after_tasks(handle, 1)
            await handle.signal("late")
            _histories[f"{stage}-open"] = await after_tasks(handle, 3 if stage == "old" else 2)
            await handle.execute_update("rename", "x")
            await handle.signal("unheard-of")
            await handle.signal("step", "end")
            await handle.result()
            _histories[f"{stage}-closed"] = await handle.fetch_history()

    async def scenario(client, queue):
        await asyncio.gather(*(runs_of(stage, client, queue + stage) for stage in list(STAGES)[:3]))

    if not _histories:
        on_a_server(scenario)

    def check(stage, *names, **settings):
        (folder := tmp_path / "_".join([stage, *names])).mkdir(exist_ok=True)
        for name in names:
            (folder / f"{name}.json").write_text(_histories[name].to_json())
        return run(Check(modules[stage], str(folder), **settings), Record())

    return check


def patch(report, id="fast"):
    return next(one for one in report.to_json()["reach"]["patches"] if one["id"] == id)


def test_what_no_run_reached_is_named(checked):
    report = checked("patched", "patched-closed")
    assert report.passed
    assert report.reach.event_types_unseen == [
        "signal Trip.cancel",
        "signal Trip.rest",
        "update Trip.upgrade",
        "workflow Refund",
    ]
    idle = [one.split()[1] for one in report.reach.handlers_not_run]
    assert idle == ["Trip.cancel", "Trip.upgrade", "Trip.later", "Refund.run"]
    assert [one["id"] for one in report.to_json()["reach"]["patches"]] == ["fast", "refunds", "seats"]
    assert patch(report, "refunds")["workflow_types"] == ["Refund"]
    assert patch(report, "seats")["closed"] == {"not_reached": 1}
    assert not patch(report, "refunds")["can_deprecate"] and not patch(report, "seats")["can_deprecate"]


def test_a_patch_can_be_deprecated_once_no_open_run_is_on_its_old_branch(checked):
    report = checked("patched", "old-open", "patched-closed")
    assert not patch(report)["can_deprecate"]
    assert (
        "Patch fast: 1 open and 0 closed runs without its marker. Going only by these histories, "
        "keep it: the old branch is needed by 1 open run."
    ) in report_lines(report)
    assert not checked("deprecated", "old-open").passed

    found = patch(checked("patched", "old-closed", "patched-open", "deprecated-early"))
    assert (found["open_without_marker"], found["closed_without_marker"]) == (1, 1)
    assert found["can_deprecate"] and not found["can_remove"]
    assert "1 closed run could no longer be replayed" in found["advice"]


def test_a_patch_can_be_removed_once_no_open_run_has_a_marker_that_is_not_deprecated(checked):
    assert not patch(checked("deprecated", "patched-open", "deprecated-open"))["can_remove"]
    assert not checked("removed", "patched-open").passed

    assert patch(checked("deprecated", "patched-closed", "deprecated-open"))["can_remove"]
    removed = checked("removed", "deprecated-open")
    assert removed.passed and "fast" not in [one["id"] for one in removed.to_json()["reach"]["patches"]]


@pytest.mark.parametrize("name", ["old-open", "old-closed"])
def test_a_run_that_was_not_judged_holds_a_patch_back(checked, tmp_path, name):
    assert patch(checked("patched", "patched-open"))["can_deprecate"]
    other, text = tmp_path / "patched_patched-open/other.json", _histories[name].to_json()
    for history, settings in [
        (text.replace('"Trip"', '"Retired"'), {}),
        (text.replace('"Trip"', '"Retired"'), {"exclude_types": ["Retired"]}),
        (text.replace('"Trip"', '"Refund"'), {}),
        (text[:-50], {}),
    ]:
        other.write_text(history)
        found = patch(checked("patched", "patched-open", **settings))
        assert not found["can_deprecate"]
        assert (
            found["advice"]
            == "keep it: it may be needed by 1 run that the check left out or could not replay"
        )
    other.unlink()
    assert not patch(checked("patched", "patched-open", options={"query": "a = 1"}))["can_deprecate"]


def test_an_open_run_that_cannot_be_replayed_holds_a_patch_back(checked):
    report = checked("broken", "old-open", "patched-closed")
    assert patch(report)["open"] == {"unknown": 1} and not patch(report)["can_deprecate"]
