"""What `compare` says of a change's reach, with real stores and histories."""

import json
import shutil
import subprocess
import sys

import coverage
import pytest

from tests.proof.conftest import Project
from tests.support import CASES, ROOT, lzreplay

SHOP = """
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

class Order(Aggregate):
    @event("Paid")
    def pay(self, cents):
        self.cents = cents
        self.paid = True

    @event("Archived")
    def archive(self): self.archived = True  # <script>

class Shop(Application):
    def sell(self):
        order = Order()
        order.pay(100)
        self.save(order)
"""
CONFIG = """
[checks.shop]
subject = "app:Shop"
source = "shop.db"
against = "HEAD"
run = ["compare", "prove"]
require_reach = true
reach_data = "out/replay.coverage"
"""


@pytest.fixture
def shop(tmp_path):
    """In a subfolder, with two edits that run, one that does not, and one to a command."""
    project = Project(folder := tmp_path / "service")
    project.write("app.py", SHOP)
    project.write("lzreplay.toml", CONFIG)
    store = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "shop.db"}
    subprocess.run([sys.executable, "-Bc", f"import app; app.Shop({store}).sell()"], cwd=folder, check=True)
    Project(tmp_path).commit()
    project.edit("app.py", "= cents\n        self.paid = True", "= +cents\n        self.paid = not False")
    project.edit("app.py", "archived = True", "archived = 1 / 0")
    project.edit("app.py", "pay(100)", "pay(200)")
    return project


def test_a_line_that_ran_without_its_changed_arm_says_so(shop):
    shop.edit("app.py", "= +cents", "= cents * 2 if cents > 999 else cents")
    done = lzreplay("compare", "app:Shop", "shop.db", "--against", "HEAD", cwd=shop.folder)
    assert "were not reached: app.py:7 (only part of it ran), app.py:11\n" in done.stdout


def test_a_pass_names_the_changed_line_that_no_event_reached(shop):
    done = lzreplay(
        "compare", "app:Shop", "shop.db", "--against", "HEAD", "--html", "a.html", cwd=shop.folder
    )
    assert done.returncode == 0
    assert done.stdout.splitlines()[:4] == [
        "ok, but 1 of 3 changed lines was not reached: "
        "2 events in 1 stream replayed the same under both versions",
        "",
        "Changed lines that were not reached: app.py:11",
        "Changed lines that were reached: app.py:7, app.py:8",
    ]
    page = (shop.folder / "a.html").read_text()
    assert (
        "<em>not reached</em>  11 +     def archive(self): self.archived = 1 / 0  # &lt;script&gt;<" in page
    )
    assert "<em>reached</em>   7 +         self.cents = +cents<" in page


def test_a_check_that_requires_reach_refuses_it(shop):
    on_github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": ""}
    done = lzreplay("check", "--json", "--junit", "junit.xml", cwd=shop.folder, env=on_github)
    compared, proved = json.loads(done.stdout)["checks"]
    assert (done.returncode, compared["outcome"], proved["outcome"]) == (2, "error", "ok")
    assert compared["reach"]["changed_lines"] == {
        "reached": ["app.py:7", "app.py:8"],
        "unreached": ["app.py:11"],
    }
    lines = {"reached": 2, "total": 3, "unreached": ["app.py:11"]}
    assert compared["reach"]["lines"] == proved["reach"]["lines"] == lines
    assert "::warning file=service/app.py,line=11," in done.stderr
    assert 'message="1 of 3 changed lines was not reached"' in (shop.folder / "junit.xml").read_text()
    data = coverage.CoverageData(str(shop.folder / "out/replay.coverage"))
    data.read()
    assert sorted(data.lines(str(shop.folder.resolve() / "app.py"))) == [7, 8]


def test_what_a_sandbox_imports_again_is_not_reached(tmp_path):
    pytest.importorskip("temporalio")
    shutil.copytree(ROOT / "examples/temporal", tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path)
    more = """
            @workflow.signal
            def cancel(self, why: str) -> None:
                self.points_taken_back = points(1)

        def points(cents):
            return cents // 100

        NONE = points(0)
        """.replace("\n        ", "\n")
    project.edit("refunds.py", "self.approver = name\n", "self.approver = name\n" + more)
    project.edit("refunds.py", '        return "paid"', '        assert cents\n        return "paid"')
    project.commit()
    project.edit("refunds.py", "        assert cents\n", "")
    project.edit("refunds.py", "FEE_CENTS = 250", "FEE_CENTS = 200 + 50")
    project.edit("refunds.py", "points(1)", "points(2)")
    project.edit("refunds.py", "why: str", "why: dict")
    project.edit("refunds.py", "return cents // 100", "return cents // 10")
    code, report = project.run("compare", "refunds:Refund", "histories", "--against", "HEAD", "--reach")
    assert code == 0
    assert report["reach"]["changed_lines"] == {
        "reached": ["refunds.py:9", "refunds.py:33"],
        "unreached": ["refunds.py:40", "refunds.py:41", "refunds.py:44"],
    }
    assert report["reach"]["lines"]["unreached"] == ["refunds.py:29", "refunds.py:41", "refunds.py:44"]
    assert report["reach"]["branches"] == {"reached": 1, "total": 2, "partial": ["refunds.py:28"]}


def test_what_runs_only_as_an_open_workflow_is_evicted_is_not_reached(tmp_path):
    pytest.importorskip("temporalio")
    shutil.copy(CASES / "temporal/workflows.py", tmp_path)
    history = CASES / "temporal/histories/order-running.json"
    _, report = Project(tmp_path).run("record", "workflows:WORKFLOWS", history, "-o", "a.lzfp", "--reach")
    lines = (tmp_path / "workflows.py").read_text().splitlines()
    unreached = [lines[int(one.split(":")[1]) - 1].strip() for one in report["reach"]["lines"]["unreached"]]
    assert 'self.status = "awaiting-approval"' not in unreached
    assert "except (ActivityError, asyncio.CancelledError) as error:" in unreached
    assert any(line.startswith('return {"status"') for line in unreached), "a query is replay code too"
