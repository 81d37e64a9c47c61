"""`prove`, `compare` and `shrink` on workflows."""

import asyncio
import shutil

from temporalio.client import WorkflowHistory

from lzreplay import ReplayHarness
from tests.support import git, lzreplay_json
from tests.temporal.histories import HISTORIES, ORDER, commit, edited_text, events_of

SHIP = HISTORIES / "order-ok-ship.json"


def project(folder, *edits):
    (folder / "workflows.py").write_text(edited_text("workflows", *edits))
    return folder


def test_prove_names_the_hash_seed(tmp_path):
    folder = project(tmp_path, "sorted(self.recipients)", "self.recipients")
    code, report = lzreplay_json("prove", "workflows:Broadcast", HISTORIES / "broadcast.json", cwd=folder)
    [finding] = report["findings"]
    assert (code, finding["label"], finding["cause"]) == (1, "activity.notify.input", "hash_seed")


def test_prove_names_a_clock_that_the_sandbox_was_told_to_allow(tmp_path):
    stamping = "        with workflow.unsafe.sandbox_unrestricted():\n"
    stamping += "            self.sent_at = time.time()\n        return self.tracking"
    folder = project(
        tmp_path, "        return self.tracking", stamping, "import asyncio", "import asyncio, time"
    )
    code, report = lzreplay_json("prove", "workflows:Shipment", SHIP, cwd=folder)
    [finding] = report["findings"]
    assert (code, finding["label"], finding["cause"], finding["seq"]) == (1, "sent_at", "clock", 9)
    assert finding["location"].startswith("workflows.py:")


def test_the_harness_works_on_history_objects_inside_a_running_loop(edited):
    harness = ReplayHarness(edited("workflows").Shipment)

    async def check():
        history = WorkflowHistory.from_json("order-ok-ship", SHIP.read_text())
        harness.verify([history], await harness.aprove(history))

    asyncio.run(check())
    assert (harness.report.outcome, harness.report.events) == ("ok", 11)


def test_compare_and_shrink_find_a_change_of_state(tmp_path):
    git("init", "-q", cwd=project(tmp_path))
    git("add", ".", cwd=tmp_path)
    git("commit", "-qm", "Add the workflows", cwd=tmp_path)
    project(tmp_path, "self.notes.append(note)", "self.notes.append(note.lower())")
    shutil.copy(ORDER, tmp_path)
    arguments = ("workflows:OrderSaga", ORDER.name, "--against", "HEAD")
    code, report = lzreplay_json("compare", *arguments, cwd=tmp_path)
    assert (code, report["findings"][0]["expected"]) == (1, "'Leave at door'")
    assert lzreplay_json("shrink", *arguments, cwd=tmp_path)[0] == 1
    [shrunk] = (tmp_path / "shrunk").iterdir()
    assert events_of(shrunk) == events_of(ORDER)[:25]


def test_shrink_writes_a_test_for_a_changed_command(tmp_path):
    commit(tmp_path, "workflows.py", edited_text("workflows"))
    project(tmp_path, '"sale"', '"news"')
    arguments = ("workflows:Broadcast", HISTORIES / "broadcast.json", "--against", "HEAD")
    code, report = lzreplay_json("shrink", *arguments, cwd=tmp_path)
    assert (code, [finding["label"] for finding in report["findings"]]) == (1, ["activity.notify.input"])
    assert (tmp_path / "test_shrunk.py").exists()
