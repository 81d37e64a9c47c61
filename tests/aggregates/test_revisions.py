"""`compare` and `accept`, for an application with properties and stored snapshots."""

import subprocess
import sys

import pytest

from tests.support import git, lzreplay_json

MODEL = """
from eventsourcing.domain import Aggregate, event

class Cart(Aggregate):
    def __init__(self):
        self.lines, self.memo = [], {}

    @event("Added")
    def add(self, cents):
        self.lines.append(cents)

    @property
    def total(self):
        return self.memo.setdefault("total", sum(self.lines))
"""
APP = """
from eventsourcing.application import Application
from model import Cart

class Shop(Application):
    snapshotting_intervals = {Cart: 2}
"""
FILL = """
from app import Cart, Shop
cart = Cart()
cart.add(5), cart.add(7)
shop = Shop({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "shop.db"})
shop.save(cart), shop.close()
"""
CONFIG = '[checks.shop]\nsubject = "app:Shop"\nsource = "shop.db"\nagainst = "HEAD"\n'


@pytest.fixture
def shop(tmp_path):
    for name, text in {"model.py": MODEL, "app.py": APP, "lzreplay.toml": CONFIG}.items():
        (tmp_path / name).write_text(text)
    subprocess.run([sys.executable, "-c", FILL], cwd=tmp_path, check=True)
    for command in (["init"], ["add", "*.py"], ["commit", "-m", "first"]):
        git(*command, cwd=tmp_path)
    return tmp_path


def findings(*arguments, cwd):
    code, report = lzreplay_json(*arguments, cwd=cwd)
    assert code == 1, report
    return [(found["kind"], found["label"]) for found in report["findings"]], report["notes"]


def test_a_changed_property_is_found_although_the_application_has_moved(shop):
    git("mv", "app.py", "service.py", cwd=shop)
    (shop / "model.py").write_text(MODEL.replace("sum(", "max("))
    arguments = "service:Shop", "shop.db", "--against", "HEAD", "--old-subject", "app:Shop"
    notes = {"named_otherwise_in_the_revision": ["subject = app:Shop"]}
    assert findings("compare", *arguments, cwd=shop) == ([("value", "total")], notes)


def test_a_change_that_makes_a_stored_snapshot_wrong_cannot_be_accepted(shop):
    changed = MODEL.replace("append(cents)", "append(cents * 100)\n        self.is_used = True")
    (shop / "model.py").write_text(changed)
    arguments = "shop", "Cart:lines", "Cart:total", "Cart:is_used", "--why", "Prices are in cents"
    found, _ = findings("accept", *arguments, cwd=shop)
    assert sorted(found) == [("snapshot", "is_used"), ("snapshot", "lines")]
    assert not (shop / ".lzreplay" / "accepted").exists()


def test_a_stream_is_compared_up_to_a_class_of_event_that_the_revision_lacks(shop):
    emptied = MODEL + '\n    @event("Emptied")\n    def empty(self):\n        self.lines = []\n'
    (shop / "model.py").write_text(emptied)
    subprocess.run(
        [sys.executable, "-c", FILL.replace("cart.add(7)", "cart.add(7), cart.empty()")], cwd=shop, check=True
    )
    code, report = lzreplay_json("compare", "shop", cwd=shop)
    assert (code, report["notes"]["not_in_the_revision"]) == (0, ["Cart"])
    (shop / "model.py").write_text(emptied.replace("append(cents)", "append(-cents)"))
    _, report = lzreplay_json("compare", "shop", cwd=shop)
    assert len({one["stream"] for one in report["findings"] if one["kind"] == "value"}) == 2
