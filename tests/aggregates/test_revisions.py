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
with Shop({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "shop.db"}) as shop:
    shop.save(cart)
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
    assert findings("compare", *arguments, cwd=shop) == ([("value", "total")], {})


def test_a_change_that_makes_a_stored_snapshot_wrong_cannot_be_accepted(shop):
    changed = MODEL.replace("append(cents)", "append(cents * 100)\n        self.is_used = True")
    (shop / "model.py").write_text(changed)
    arguments = "shop", "Cart:lines", "Cart:total", "Cart:is_used", "--why", "Prices are in cents"
    found, _ = findings("accept", *arguments, cwd=shop)
    assert sorted(found) == [("snapshot", "is_used"), ("snapshot", "lines")]
    assert not (shop / ".lzreplay" / "accepted").exists()
