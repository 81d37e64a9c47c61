"""Branches of an application whose store is in git, cleared with the commands that reports print."""

import sqlite3
from contextlib import closing

import pytest

from tests.project.test_checking import table
from tests.support import lzreplay, python, suggested

SHOP = """
    from dataclasses import dataclass
    from eventsourcing.application import Application
    from eventsourcing.domain import Aggregate, event

    @dataclass
    class Line:
        cents: int
        note: str = ""

        @property
        def tax(self):
            return self.cents // 10

    class Order(Aggregate):
        def __init__(self):
            self.lines = {}

        @event("Added")
        def add(self, cents):
            self.lines[str(cents)] = Line(cents)

    class Tab(Aggregate):
        def __init__(self, amount):
            self.due = amount

    class Shop(Application):
        snapshotting_intervals = {Tab: 1}
"""
FILL = """
import pathlib, shop
pathlib.Path("shop.db").unlink(missing_ok=True)
order = shop.Order()
order.add(100), order.add(200)
with shop.Shop({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "shop.db"}) as app:
    app.save(order, shop.Tab(5))
"""


@pytest.fixture
def run(repository, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def run(*arguments, code=0):
        done = lzreplay(*arguments, cwd=repository.folder)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    return run


def fill(repository):
    assert python("fill.py", cwd=repository.folder).returncode == 0


def begin(repository, run, **keys):
    config = table("shop", "shop:Shop", source="shop.db", against="main", **keys)
    repository.write({"shop.py": SHOP, "fill.py": FILL, "lzreplay.toml": config})
    fill(repository)
    if "fingerprint" in keys:
        run("record", "shop")
    repository.commit()


def test_children_that_swap_a_propertys_values_fail_though_part_of_each_is_ignored(repository, run):
    begin(repository, run, ignore=["lines[*].note"])
    repository.edit("shop.py", "self.cents // 10", "30 - self.cents // 10")
    assert "Line.tax differs" in run("compare", "shop", code=1)


def test_a_renamed_child_hides_no_bug_and_its_rename_is_accepted(repository, run):
    begin(repository, run, fingerprint="shop.lzfp")
    repository.edit("shop.py", "Line", "Item")
    repository.edit("shop.py", "// 10", "// 5")
    report = run("compare", "shop", code=1)
    assert "Item.tax differs" in report
    repository.edit("shop.py", "// 5", "// 10")
    accept = suggested(report.partition("If the change is intended")[0], "accept")
    assert accept[-2:] == ["--rename", "Line=Item"]
    run(*accept)
    repository.edit("shop.py", 'note: str = ""', 'note: str = "none"')
    run("accept", "shop", "lines[*].note", "--why", "A default")


@pytest.mark.parametrize("rename", [["Item=Line"], ["Line=Item", "Item=Line"]])
def test_a_rename_may_stay_in_the_config_after_its_merge(repository, run, rename):
    begin(repository, run, rename=rename)
    run("compare", "shop")


def test_new_logs_do_not_hide_that_the_old_ones_no_longer_load(repository, run):
    begin(repository, run, fingerprint="shop.lzfp")
    fill(repository)
    run(*suggested(run("verify", "shop", code=3), "record"))
    assert "8 events in 4 streams" in run("compare", "shop")
    repository.git("mv", "shop.py", "orders.py")
    repository.write(
        {"shop.py": "from orders import Order, Shop", "fill.py": FILL.replace("shop.T", "orders.T")}
    )
    repository.edit("fill.py", "pathlib, shop", "pathlib, orders, shop")
    fill(repository)
    report = run("compare", "shop", code=1)
    assert "(old logs)" in report
    assert "import it in its old module" in report
    assert suggested(report, "accept")[2] == "__old_logs__"
    run("record", "shop", "--force")
    assert "accepts 1 fault" in run(*suggested(report, "accept"))


def test_an_acceptance_has_the_runs_flags_and_outlasts_a_stale_snapshot(repository, run):
    begin(repository, run, fingerprint="shop.lzfp")
    with_snapshots = (repository.folder / "shop.db").read_bytes()
    with closing(sqlite3.connect(repository.folder / "shop.db")) as store, store:
        store.execute("DELETE FROM stored_snapshots")
    repository.commit()
    repository.edit("shop.py", "self.due = amount", "self.due = amount + 1")
    repository.edit("shop.py", 'note: str = ""', 'note: str = ""\n    size: int = 0')
    run(*suggested(run("compare", "shop", "--allow-new", code=1), "accept"))
    (repository.folder / "shop.db").write_bytes(with_snapshots)
    repository.edit("shop.py", "+ 1", "+ 1  # the fee")
    report = run("compare", "shop", "--allow-new", code=1)
    assert "Accepted: Tab:due" in report and "lzreplay accept" not in report
