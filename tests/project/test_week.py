"""A team's week in a real repository, with nothing but the commands that reports print."""

import json
import re
import shlex
import sqlite3
from contextlib import closing

import pytest

from tests.support import lzreplay, python, service

PROJECT = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        pythonpath = ["src"]
        """,
    ".gitignore": "__pycache__\n.pytest_cache\n",
    "src/shop/__init__.py": "",
    "src/shop/app.py": """
        from eventsourcing.application import Application
        from eventsourcing.domain import Aggregate, event

        class Order(Aggregate):
            def __init__(self):
                self.tax, self.status = 0, "new"

            @event("Paid")
            def pay(self, cents):
                self.tax = cents * 19 // 100  # the standard rate
                self.status = "paid"

        class Shop(Application):
            pass
        """,
    "src/shop/workflows.py": """
        from temporalio import workflow

        @workflow.defn
        class Refund:
            @workflow.run
            async def run(self, cents: int) -> int:
                await workflow.sleep(0.01)
                self.fee = 250  # in cents
                return cents
        """,
    "tests/test_shop.py": """
        import asyncio, os, uuid
        import pytest
        from temporalio.client import Client
        from temporalio.worker import Worker
        from shop.app import Order, Shop
        from shop.workflows import Refund

        @pytest.mark.parametrize("cents", [1050, 2150])
        def test_paying(cents):
            order = Order()
            order.pay(cents)
            Shop().save(order)

        def test_refund():
            async def refund(name):
                client = await Client.connect(os.environ["LZREPLAY_TEST_TEMPORAL"])
                async with Worker(client, task_queue=name, workflows=[Refund]):
                    return await client.execute_workflow(Refund.run, 1000, id=name, task_queue=name)

            assert asyncio.run(refund(str(uuid.uuid4()))) == 1000
        """,
}
APP, FLOWS = "src/shop/app.py", "src/shop/workflows.py"


@pytest.mark.service
def test_a_check_that_blocks_a_merge(repository):
    service("LZREPLAY_TEST_TEMPORAL")

    def run(*arguments, code=0):
        done = lzreplay(*arguments, cwd=repository.folder)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    repository.write(PROJECT)
    repository.commit()
    steps = [shlex.split(line) for line in re.findall("^  ((?:pytest|lzreplay) .*)", run("init"), re.M)]
    assert [words[:2] for words in steps[:2]] == [["lzreplay", "sample"]] * 2
    del steps[:2]
    assert [words[:2] for words in steps[1:]] == [["lzreplay", one] for one in ("record", "record", "check")]
    assert python("-m", *steps[0], cwd=repository.folder).returncode == 0
    printed = [run(*words[1:]) for words in steps[1:]]
    assert printed[-1].startswith("ok: 2 checks passed")
    repository.commit()

    # Nothing that the code reads changes from here on, so there is no more to prove.
    check = ("check", "--run=verify", "--run=compare")

    def differing(*arguments):
        checks = json.loads(run(*arguments, "--json", code=1))["checks"]
        return {(one["name"], one["action"]): {each["label"] for each in one["findings"]} for one in checks}

    repository.git("checkout", "-q", "-b", "new-prices")
    repository.edit(APP, "cents * 19 // 100", "(cents * 19 + 50) // 100")
    repository.edit(APP, '"paid"', '"new"')
    repository.edit(FLOWS, "250", "300")
    repository.edit(FLOWS, "return cents", "return -cents")
    assert re.findall("^  lzreplay accept (.*) --why", run(*check, code=1), re.M) == [
        "shop Order:status Order:tax",
        "shop_workflows Refund:fee Refund:workflow.result",
    ]
    repository.commit()
    accepts = [("accept", "shop", "Order:tax"), ("accept", "shop_workflows", "Refund:fee")]
    for accept, bug in zip(accepts, ["status differs", "workflow.result differs"], strict=True):
        assert bug in run(*accept, "--why", "New prices", code=1)
    assert not repository.git("status", "--porcelain")
    repository.edit(APP, 'self.status = "new"\n\nclass', 'self.status = "paid"\n\nclass')
    repository.edit(FLOWS, "return -cents", "return cents")
    for accept in accepts:
        run(*accept, "--why", "New prices")
    repository.commit()
    run(*check)

    repository.git("checkout", "-q", "main")
    repository.git("merge", "-q", "--no-ff", "-m", "New prices", "new-prices")
    repository.git("checkout", "-q", "-b", "later")
    repository.edit(APP, "# the standard rate", "# as the tax office rounds")
    repository.edit(FLOWS, "# in cents", "# for each refund")
    run(*check)
    repository.commit()
    repository.edit(APP, "+ 50", "+ 150")
    repository.edit(FLOWS, "300", "350")
    labels = {"shop": {"tax"}, "shop_workflows": {"fee"}}
    assert differing(*check) == {
        (name, one): labels[name] for name in labels for one in ("verify", "compare")
    }

    repository.git("checkout", "-q", ".")
    run("export", "shop", "-o", "shop.db")
    repository.edit("pyproject.toml", '"replay/shop"', '"shop.db"')
    with closing(sqlite3.connect(repository.folder / "shop.db")) as store, store:
        first = "SELECT min(originator_id) FROM stored_events"
        assert store.execute(f"DELETE FROM stored_events WHERE originator_id = ({first})").rowcount == 2
    verify = ("check", "shop", "--run=verify")
    run(*verify, code=3)
    assert "2 events in 1 stream replayed as recorded" in run(*verify, "--run=compare", "--allow-deleted")
    repository.edit(APP, "+ 50", "+ 150")
    assert differing(*verify, "--allow-deleted") == {("shop", "verify"): {"tax"}}
