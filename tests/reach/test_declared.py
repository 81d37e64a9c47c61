"""A report names the event types that the source lacks, and the handlers that never ran."""

import importlib
import subprocess
import sys
import uuid
from dataclasses import dataclass
from functools import reduce, singledispatch, singledispatchmethod

import pytest
from eventsourcing.utils import clear_topic_cache

from lzreplay import Check, Compare, Prove, Record, ReplayEvent, Verify, fold, run
from lzreplay._replay.driver import PlainDriver
from lzreplay._report.terminal import report_lines
from tests.support import ROOT

HEAD = """\
from eventsourcing.application import Application
from eventsourcing.dispatch import singledispatchmethod
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import Transcoding
from eventsourcing.system import ProcessApplication
"""
SHOP = """
class Order(Aggregate):
    class_version = 1
    @event("Opened")
    def __init__(self):
        self.lines = []
    @event("Archived")
    def archive(self):
        self.archived = True
    @event("Noted")
    def note(self, text):
        self.lines.append(text)
    class Paid(Aggregate.Event):
        cents: int
        def apply(self, order):
            order.paid = self.cents
    class Refunded(Aggregate.Event):
        def apply(self, order):
            order.paid = 0
    # of Order
class Gift(Order):
    @event("Wrapped")
    def wrap(self):
        self.wrapped = True
class Coupon(Aggregate):
    def __init__(self, code):
        self.code = code
class Invoice(Aggregate):
    @event("Sent")
    def send(self):
        self.sent = True
class AsList(Transcoding):
    type, name = set, "set"
    def encode(self, obj): return sorted(obj)
    def decode(self, data): return set(data)
class AsPair(Transcoding):
    type, name = complex, "complex"
    def encode(self, obj): return [obj.real, obj.imag]
    def decode(self, data): return complex(*data)
class Shop(Application):
    is_snapshotting_enabled = True
    def register_transcodings(self, transcoder):
        super().register_transcodings(transcoder)
        transcoder.register(AsList())
        transcoder.register(AsPair())
class Billing(ProcessApplication):
    def register_transcodings(self, transcoder):
        super().register_transcodings(transcoder)
        transcoder.register(AsList())
    @singledispatchmethod
    def policy(self, domain_event, processing_event):
        pass
    @policy.register
    def paid(self, domain_event: Order.Paid, processing_event):
        processing_event.collect_events(Invoice())
    @policy.register
    def archived(self, domain_event: Order.Archived, processing_event):
        pass
"""
VOUCHERS = """
class Voucher(Aggregate):
    @event("Spent")
    def spend(self):
        self.is_spent = True
    def check(self):
        return True
raise SystemExit("a file that the application does not import must never be run")
"""
UPCASTERS = [
    "        cents: int\n",
    """\
        cents: int
        class_version = 3
        @staticmethod
        def upcast_v1_v2(state): pass
        @staticmethod
        def upcast_v2_v3(state): pass
""",
    "    # of Order\n",
    """\
    class_version = 3
    @staticmethod
    def upcast_v1_v2(state): pass
    @staticmethod
    def upcast_v2_v3(state): pass
""",
]


@pytest.fixture
def app(tmp_path, monkeypatch):
    """Write and import a module. Each call replaces its text."""
    name = f"app_{uuid.uuid4().hex}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text):
        (tmp_path / f"{name}.py").write_text(HEAD + text)
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        clear_topic_cache()
        return importlib.import_module(name)

    yield write
    sys.modules.pop(name, None)


def stored(module):
    return module.Shop(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "s.db"})


def fill(module):
    shop, order, gift = stored(module), module.Order(), module.Gift()
    order.trigger_event(order.Paid, cents=5)
    gift.note({"a"})
    shop.save(order, gift)
    shop.take_snapshot(order.id)
    shop.close()


def idle(report):
    return [one.split()[1] for one in report.to_json()["reach"]["handlers_not_run"]]


def test_an_applications_idle_handlers_are_named_however_the_work_is_split(app):
    module = app(SHOP)
    fill(module)
    check = Check(f"{module.__name__}:Shop", "s.db")
    recorded = run(check, Record())
    reach = recorded.to_json()["reach"]
    assert reach["event_types"] == {"Gift.Opened": 1, "Order.Noted": 1, "Order.Opened": 1, "Order.Paid": 1}
    assert reach["event_types_unseen"] == [
        "Coupon.Created",
        "Gift.Wrapped",
        "Order.Archived",
        "Order.Refunded",
    ]
    assert idle(recorded) == [
        "Order.archive",
        "Order.Refunded.apply",
        "Gift.wrap",
        "Coupon.__init__",
        "AsPair.decode",
    ]
    split = run(check.with_keywords(fingerprint=recorded.fingerprint, jobs=2), Verify())
    assert split.passed and split.to_json()["reach"] == reach
    assert run(check.with_keywords(fresh=False), Prove()).to_json()["reach"] == reach


def test_an_upcaster_runs_only_for_an_event_or_a_snapshot_that_is_old_enough(app):
    text = SHOP.replace(*UPCASTERS[:2]).replace(*UPCASTERS[2:])
    fill(app(text.replace("class_version = 3", "class_version = 2")))
    report = run(Check(app(text).Shop, "s.db"), Record())
    assert report.passed
    assert [one for one in idle(report) if "upcast" in one] == [
        "Order.Paid.upcast_v1_v2",
        "Order.upcast_v1_v2",
    ]


def test_a_handler_that_raises_has_run_and_those_of_later_events_have_not(app):
    module = app(SHOP)
    shop, order = stored(module), module.Order()
    order.note("a")
    order.archive()
    shop.save(order)
    shop.close()
    report = run(Check(app(SHOP.replace("self.lines.append(text)", "1 / 0")).Shop, "s.db"), Record())
    assert "Order.archive" in idle(report) and "Order.note" not in idle(report)
    assert "Order.Archived" not in report.reach.event_types_unseen


def test_a_followers_idle_policy_is_named(app):
    module = app(SHOP)
    fill(module)
    module.Billing().policy(module.Order.Archived.__new__(module.Order.Archived), None)
    options = {"application": module.Shop}
    report = run(Check(module.Billing, "s.db", options=options), Record())
    assert report.passed
    assert (idle(report), report.reach.event_types_unseen) == (
        ["Invoice.send", "Billing.archived"],
        ["Order.Archived"],
    )


def test_compare_names_a_broken_handler_that_no_event_reaches(app):
    text = """\
class Order(Aggregate):
    @event("Archived")
    def archive(self): self.archived = True
class Shop(Application): pass
"""
    module = app(text)
    (shop := stored(module)).save(module.Order())
    shop.close()
    for command in ("init -q", "add -A", "-c user.name=x -c user.email=x@example.com commit -qm c"):
        subprocess.run(["git", *command.split()], check=True)
    app(text.replace("True", "1 / 0"))
    report = run(Check(f"{module.__name__}:Shop", "s.db", against="HEAD"), Compare())
    shown = "\n".join(report_lines(report)[-3:]).replace(module.__name__, "shop")
    assert f"```text\n{shown}\n```" in (ROOT / "docs/reference/reach.md").read_text()


def test_what_decides_how_absent_events_are_read_is_an_unreached_change(app, tmp_path):
    fill(module := app(SHOP))
    (coupons := tmp_path / "vouchers.py").write_text(HEAD + VOUCHERS)
    for command in ("init -q", "add -A", "-c user.name=x -c user.email=x@example.com commit -qm c"):
        subprocess.run(["git", *command.split()], check=True)
    edits = {
        "class Refunded(": "class Returned(",
        '"complex"': '"pair"',
        "class Coupon(Aggregate):\n": "class Coupon(Aggregate):\n    class_version = 2\n",
        "register(AsPair())": "register(transcoding=AsPair())",
        "        cents: int\n": "        cents: float\n",
        "domain_event: Order.Archived": "domain_event: Order.Noted",
        "self.sent = True": "self.sent = 1",
    }
    app(reduce(lambda text, edit: text.replace(*edit), edits.items(), SHOP))
    coupons.write_text(HEAD + VOUCHERS.replace("True", "False"))
    report = run(Check(f"{module.__name__}:Shop", "s.db", against="HEAD"), Compare())
    assert report.passed, report_lines(report)
    changed = report.reach.changed_lines
    assert [line.text.strip() for line in changed.reached] == ["cents: float"]
    assert {line.text.strip() for line in changed.unreached} == {
        "class Refunded(Aggregate.Event):",
        "class Returned(Aggregate.Event):",
        'type, name = complex, "pair"',
        "transcoder.register(transcoding=AsPair())",
        "self.is_spent = False",
        "class_version = 2",
    }
    assert "Voucher.Spent" in report.reach.event_types_unseen and "Voucher.spend" in idle(report)

    app(SHOP.replace("Order.Archived", "Order.Refunded").replace("self.sent = True", "self.sent = 1"))
    options = {"application": f"{module.__name__}:Shop"}
    report = run(Check(f"{module.__name__}:Billing", "s.db", against="HEAD", options=options), Compare())
    assert [line.text.split()[0] for line in report.reach.changed_lines.unreached] == ["self.sent", "def"]


@dataclass
class Added:
    number: int


@dataclass
class Cleared:
    pass


class Total:
    def __init__(self):
        self.total = 0

    def apply(self, event):
        self.on(event.payload)

    @singledispatchmethod
    def on(self, payload):
        raise TypeError

    @on.register
    def added(self, payload: Added):
        self.total += payload.number

    @on.register
    def cleared(self, payload: Cleared):
        self.total = 0

    @singledispatchmethod
    def command(self, order):
        pass

    @command.register
    def add(self, order: int):
        pass


@singledispatch
def step(payload, total):
    raise TypeError


@step.register
def add_step(payload: Added, total):
    return total + payload.number


@step.register
def clear_step(payload: Cleared, total):
    return 0


@pytest.mark.parametrize(
    "subject, handler",
    [(Total, "Total.cleared"), (fold(0, lambda total, event: step(event.payload, total)), "clear_step")],
)
def test_a_plain_subjects_events_are_counted_and_its_dispatched_handlers_are_named(subject, handler):
    log = [ReplayEvent(0, "added", Added(1)), ReplayEvent(1, "added", Added(2))]
    assert idle(run(Check(subject, [*log, ReplayEvent(2, "cleared", Cleared())]), Record())) == []
    report = run(Check(subject, log), Record())
    assert (report.reach.event_types, idle(report)) == ({"added": 2}, [handler])


def logged(method):
    return lambda *args: method(*args)


class Lamp:
    @logged
    def on_lit(self, payload):
        self.lit = 1 / payload

    @logged
    def on_dimmed(self, payload):
        self.lit = 0


class LampDriver(PlainDriver):
    def replay(self, run):
        run.follow(Lamp, apply=lambda lamp, event: getattr(lamp, f"on_{event.name}")(event.payload))

    def declare(self, reach):
        for name in ("lit", "dimmed"):
            reach.declare_handler(getattr(Lamp, f"on_{name}"), events=[name])


def test_a_driver_declares_its_handlers_by_their_events(monkeypatch):
    monkeypatch.setattr(PlainDriver, "driver", classmethod(lambda _, *given: LampDriver(*given)))
    report = run(Check(Lamp, [ReplayEvent(0, "lit", 1)]), Record())
    assert (report.reach.event_types_unseen, idle(report)) == (["dimmed"], ["Lamp.on_dimmed"])
    stopped = run(Check(Lamp, [ReplayEvent(0, "lit", 0), ReplayEvent(1, "dimmed", 1)]), Record())
    assert (stopped.reach.event_types_unseen, idle(stopped)) == ([], ["Lamp.on_dimmed"])
