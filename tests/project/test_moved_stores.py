"""Branches that change where an application's events are, or how they are stored."""

import pytest
from lzreplay_adapters.sqlite import connect_read_only

from lzreplay._project.config import load_project
from tests.aggregates.stores import needs_sqlalchemy
from tests.project.test_checking import LOG, TILL, check, table
from tests.support import lzreplay, python

SHOP = """
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.system import ProcessApplication

class Order(Aggregate):
    @event("Priced")
    def price(self, cents):
        self.tax = cents // 10

class Shop(Application):
    env = {}

class Books(ProcessApplication):
    def policy(self, domain_event, processing_event):
        processing_event.collect_events(Order())
"""
FILL = """
import os, shop

def test_pricing():
    order = shop.Order()
    order.price(105)
    app = shop.Shop()
    app.save(order)
    app.close()

if __name__ == "__main__":
    os.environ.update(PERSISTENCE_MODULE="eventsourcing.sqlite", SQLITE_DBNAME="shop.db")
    test_pricing()
"""


@pytest.fixture(autouse=True)
def _no_bytecode(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def fill(repository):
    (repository.folder / "shop.db").unlink(missing_ok=True)
    assert python("test_shop.py", cwd=repository.folder).returncode == 0


def begin(repository, subject="shop:Shop", source="shop.db", run=("compare",), **keys):
    config = table("shop", subject, source=source, against="main", run=run, **keys)
    repository.write({"shop.py": SHOP, "test_shop.py": FILL, "lzreplay.toml": config})
    fill(repository)
    repository.commit()


def command(repository, *arguments, code=0):
    done = lzreplay(*arguments, cwd=repository.folder)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def found(repository, **flags):
    """The findings of each action."""
    reports = [result.report for result in check(repository, **flags).results]
    assert not any(report.errors for report in reports)
    return [[one.label or one.stream.rpartition(" (")[2] for one in report.findings] for report in reports]


def test_a_new_name_fails_on_an_export_until_it_is_accepted(repository):
    begin(repository, source="export.db", run=["verify", "compare"], fingerprint="shop.lzfp")
    command(repository, "export", "shop:Shop", "shop.db", "-o", "export.db")
    command(repository, "record", "shop")
    repository.commit()
    repository.edit("shop.py", "env = {}", "name = 'Orders'")
    assert found(repository) == [["__application__"]] * 2
    assert found(repository, source=str(repository.folder / "shop.db"), run=["compare"]) == [[]]
    command(repository, "accept", "shop", "__application__", "--why", "The table is renamed")
    assert found(repository) == [[], []]
    repository.edit("shop.py", "'Orders'", "'Sales'")
    assert found(repository) == [["__application__"]] * 2


@pytest.mark.parametrize("edit", ["name = 'Orders'", "env = {'POSTGRES_SCHEMA': 'sales'}"])
def test_a_followers_leader_must_keep_its_name_and_its_schema(repository, edit):
    begin(repository, "shop:Books", application="shop:Shop")
    repository.edit("shop.py", "env = {}", edit)
    assert "__application__" in found(repository)[0]


@pytest.mark.parametrize("source", ["env:", "${SQLITE_DBNAME}"])
def test_old_logs_are_replayed_however_their_file_is_named(repository, monkeypatch, source):
    monkeypatch.setenv("PERSISTENCE_MODULE", "eventsourcing.sqlite")
    monkeypatch.setenv("SQLITE_DBNAME", "shop.db" if source == "env:" else str(repository.folder / "shop.db"))
    begin(repository, source=source)
    repository.edit("shop.py", "Priced", "Costed")
    fill(repository)
    assert found(repository) == [["old logs)"]]


def test_logs_that_the_revision_cannot_read_are_accepted_with_their_values(repository):
    begin(repository)
    repository.edit("shop.py", "env = {}", "env = {'COMPRESSOR_TOPIC': 'zlib'}")
    fill(repository)
    assert "__old_logs__ --why" in command(repository, "compare", "shop", code=1)
    assert "1 new stream" in command(repository, "accept", "shop", "__old_logs__", "--why", "Migrated")
    assert found(repository) == [[]]
    repository.edit("shop.py", "// 10", "// 5")
    assert "__old_logs__" in found(repository)[0]


def test_a_branch_cannot_pick_its_own_base(repository):
    repository.write({"till.py": TILL, "log.jsonl": LOG, "lzreplay.toml": table("till", against="main")})
    repository.commit()
    repository.git("checkout", "-q", "-b", "own")
    repository.edit("till.py", "+=", "-=")
    repository.edit("lzreplay.toml", '"main"', '"HEAD"')
    repository.commit()
    assert found(repository, run=["compare"]) == [["total"]]
    assert load_project(repository.folder).check("till", against="HEAD").against == "HEAD"


def test_a_merged_rename_hides_no_class_that_takes_the_old_name(repository):
    till = TILL.replace("self.total += event.payload", "self.total = Item()")
    till += "from dataclasses import make_dataclass\n"
    till += "Item, Line = (make_dataclass(name, [('n', int, 1)]) for name in ('Item', 'Line'))\n"
    config = table("till", against="main", run=["compare"], rename=["Line=Item"])
    repository.write({"till.py": till, "log.jsonl": LOG, "lzreplay.toml": config})
    repository.commit()
    repository.edit("till.py", "= Item()", "= Line()")
    assert found(repository) == [["total"]]


def test_the_last_of_two_readers_removes_the_side_files(repository):
    begin(repository)
    for reader in [connect_read_only(repository.folder / "shop.db") for _ in range(2)]:
        reader.close()
    assert [file.name for file in repository.folder.glob("shop.db*")] == ["shop.db"]


@needs_sqlalchemy
def test_init_capture_compare_and_shrink_with_sqlalchemy(repository, monkeypatch):
    monkeypatch.setenv("PERSISTENCE_MODULE", "eventsourcing_sqlalchemy")
    monkeypatch.setenv("SQLALCHEMY_URL", "sqlite:///shop.db")
    repository.write({"shop.py": SHOP.partition("class Books")[0], "test_shop.py": FILL})
    assert "shop:Shop" in command(repository, "init")
    assert not (repository.folder / "shop.db").exists()
    assert (
        "captured 1 file"
        in python("-m", "pytest", "--lzreplay-capture", "replay", cwd=repository.folder).stdout
    )
    repository.commit()
    repository.edit("shop.py", "// 10", "// 5")
    assert found(repository, run=["compare"]) == [["tax"]]
    assert "tax differs" in command(repository, "shrink", "shop:Shop", "env:", "--against", "main", code=1)
    assert (repository.folder / "shrunk.db").exists()
