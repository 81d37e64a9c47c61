"""The aggregate's class and each decoded event are observed. Each test edits a real module."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.shop import sqlite_env
from tests.support import git, lzreplay_json

APP = """
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

class Order(Aggregate):
    def __init__(self, notes):
        self.notes = list(notes)
        self.notes.append("new")

    class Refunded(Aggregate.Event):
        amount: int

    @event(Refunded)
    def refund(self, amount):
        self.status = "refunded"

    @event("Viewed")
    def view(self):
        pass

    @event("Shared")
    def share(self):
        pass

class Orders(Application):
    pass
"""
FILL = "from app import *; o = Order(['web']); o.refund(12); o.view(); o.refund(5); Orders().save(o)"
FIELD = "        amount: int\n"
IN_CENTS = (
    FIELD,
    "        cents: int\n        class_version = 2\n"
    "        upcast_v1_v2 = staticmethod(lambda state: state.update(cents=state.pop('amount') * 100))\n",
    "self, amount",
    "self, cents",
)
WITH_REASON = FIELD, FIELD + "        reason: str = 'none'\n"


class Project:
    def __init__(self, folder):
        self.folder = folder

    def edit(self, *olds_and_news):
        text = (self.folder / "app.py").read_text()
        for old, new in zip(olds_and_news[::2], olds_and_news[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        (self.folder / "app.py").write_text(text)

    def run(self, command, *more):
        code, report = lzreplay_json(command, "app:Orders", "s.db", *more, cwd=self.folder)
        assert code == (1 if report["findings"] else 0), report
        return [(f["seq"], f["path"], f["expected"], f["actual"]) for f in report["findings"]]

    def record(self, *more):
        assert self.run("record", "-o", "f.lzfp", "--values", *more) == []

    def verify(self, *more):
        return self.run("verify", "f.lzfp", *more)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    (folder / "app.py").write_text(APP)
    subprocess.run([sys.executable, "-Bc", FILL], cwd=folder, env=os.environ | sqlite_env("s.db"), check=True)
    return folder


@pytest.fixture
def project(filled, tmp_path):
    return Project(shutil.copytree(filled, tmp_path, dirs_exist_ok=True))


def test_a_field_that_the_aggregate_does_not_keep_is_compared(project):
    project.edit(*IN_CENTS)
    project.record()
    for command in (["init"], ["add", "app.py"], ["commit", "-m", "Refund in cents"]):
        git(*command, cwd=project.folder)
    project.edit("* 100", "* 10000")
    expected = [(2, "event.Refunded.cents", "1200", "120000")]
    assert project.verify() == project.run("compare", "--against", "HEAD") == expected
    assert project.verify("--ignore", "event.Refunded.cents") == []


def test_an_event_between_two_checkpoints_is_compared(project):
    project.edit(*IN_CENTS)
    project.record("--stride", 3)
    project.edit("state.pop('amount') * 100", "min(state.pop('amount'), 9) * 100")
    assert project.verify() == [(3, "event.Refunded.cents[2]", "1200", "900")]


def test_a_renamed_field_passes_with_rename(project):
    project.record()
    project.edit(*IN_CENTS, " * 100", "")
    assert project.verify() != []
    assert project.verify("--rename", "amount=cents") == []


def test_a_field_that_an_upcaster_adds_is_found_until_it_is_recorded(project):
    project.record()
    project.edit(*IN_CENTS[:2], "pop('amount')", "get('amount')")
    assert project.verify() == [(2, "event.Refunded.cents", None, "1200")]
    project.record("--force")
    assert project.verify() == []


def test_a_new_optional_field_is_harmless(project):
    project.record()
    project.edit(*WITH_REASON)
    assert project.verify() == []


def test_a_changed_default_changes_the_events_that_lack_the_field(project):
    project.edit(*WITH_REASON)
    project.record()
    project.edit("'none'", "'fraud'")
    assert project.verify() == [(2, "event.Refunded.reason", "'none'", "'fraud'")]


def test_a_default_may_give_way_to_an_upcaster_with_the_same_value(project):
    upcaster = "\n        class_version = 2\n        upcast_v1_v2 = lambda state: state.update(reason='none')"
    project.edit(*WITH_REASON)
    project.record()
    project.edit(" = 'none'", upcaster)
    assert project.verify() == []
    project.edit("'none'", "'fraud'")
    assert project.verify() == [(2, "event.Refunded.reason", "'none'", "'fraud'")]


@pytest.mark.parametrize("fields", ["cents: int", "cents: int = 0", "amount: int; cents: int"])
def test_a_field_that_needs_an_upcaster_and_has_none_is_found(project, fields):
    project.record()
    project.edit("amount: int", fields)
    assert [found[:2] for found in project.verify()] == [(2, "event.Refunded.cents")]
    assert project.verify("--rename", "amount=cents") != []


def test_a_new_optional_parameter_or_a_dropped_field_is_harmless(project):
    project.record()
    project.edit(
        "view(self)", "view(self, by=None)", "self, notes", "self, notes, rush=False", FIELD, "        pass\n"
    )
    code, report = lzreplay_json("verify", "app:Orders", "s.db", "f.lzfp", cwd=project.folder)
    lacking = report["notes"]["fields_that_old_events_lack"]
    assert (code, lacking) == (0, ["Order.Created.rush", "Order.Viewed.by"])


def test_what_a_handler_does_to_a_payload_is_not_the_decoded_event(project):
    project.edit("list(notes)", "notes")
    project.record()
    project.edit("self.notes = notes", "self.notes = list(notes)")
    assert project.verify() == []


def test_a_topic_that_leads_to_another_event_class_is_found(project):
    project.record()
    project.edit('"Viewed"', '"Seen"', "class Orders", "Order.Viewed = Order.Seen\nclass Orders")
    assert project.verify("--rename", "Viewed=Seen") == []
    project.edit("= Order.Seen", "= Order.Shared")
    assert project.verify("--rename", "Viewed=Seen") == [(3, "event.Viewed.__class__", None, "'Shared'")]


def test_another_aggregate_class_is_found_unless_it_is_a_rename(project):
    project.record()
    project.edit("class Order(", "class Purchase(", "class Orders", "Order = Purchase\nclass Orders")
    [(seq, path, expected, actual)] = project.verify()
    assert (seq, path, "Order" in expected, "Purchase" in actual) == (1, "__class__", True, True)
    assert project.verify("--rename", "Order=Purchase") == []
