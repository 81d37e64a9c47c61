"""A team's week in a real repository, with nothing but the commands that reports print."""

import json
import re
import shlex

import pytest

from tests.guides import Guide, python
from tests.support import lzreplay, service, suggested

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
                self.refunded = cents - 250
                return self.refunded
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

            assert asyncio.run(refund(str(uuid.uuid4()))) == 750
        """,
}
APP = "src/shop/app.py"


def test_the_guide(repository):
    guide = Guide("docs/ci.md")
    guide.write_files(repository.folder)
    repository.commit()
    guide.follow(repository.folder)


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
    assert [words[:2] for words in steps[1:]] == [["lzreplay", one] for one in ("record", "record", "check")]
    assert python("-m", *steps[0], cwd=repository.folder).returncode == 0
    printed = [run(*words[1:]) for words in steps[1:]]
    assert printed[-1].startswith("ok: 2 checks passed")
    repository.commit()

    # From here on only the application changes, and nothing that it reads.
    check = ("check", "shop", "--run=verify", "--run=compare")
    repository.git("checkout", "-q", "-b", "round-half-up")
    repository.edit(APP, "cents * 19 // 100", "(cents * 19 + 50) // 100")
    repository.edit(APP, '"paid"', '"new"')
    assert suggested(run(*check, code=1), "accept")[:4] == ["accept", "shop", "Order:status", "Order:tax"]
    repository.commit()
    assert "status differs" in run("accept", "shop", "Order:tax", "--why", "Round half up", code=1)
    assert not repository.git("status", "--porcelain")
    repository.edit(APP, 'self.status = "new"\n\nclass', 'self.status = "paid"\n\nclass')
    run(*suggested(run(*check, code=1), "accept"))
    repository.commit()
    run(*check)

    repository.git("checkout", "-q", "main")
    repository.git("merge", "-q", "--no-ff", "-m", "Round half up", "round-half-up")
    repository.git("checkout", "-q", "-b", "later")
    repository.edit(APP, "# the standard rate", "# as the tax office rounds")
    run(*check)
    repository.edit(APP, "+ 50", "+ 150")
    second_change = json.loads(run(*check, "--json", code=1))
    assert [one["findings"][0]["label"] for one in second_change["checks"]] == ["tax", "tax"]

    repository.edit(APP, "+ 150", "+ 50")
    min((repository.folder / "replay" / "shop").iterdir()).unlink()
    run("check", "shop", "--run=verify", code=3)
    assert "2 events in 1 stream replayed as recorded" in run(*check, "--allow-deleted")
    repository.edit(APP, "+ 50", "+ 150")
    run("check", "shop", "--run=verify", "--allow-deleted", code=1)
