"""Policies as people write them."""

import logging
import os
import random
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID, uuid1, uuid4

import pytest
from eventsourcing.application import EventSourcedLog
from eventsourcing.cipher import AESCipher
from eventsourcing.domain import Aggregate, DomainEvent, event
from eventsourcing.persistence import Transcoding
from eventsourcing.system import Follower
from eventsourcing.utils import get_topic
from lzreplay_adapters.aggregates.followers.advice import policy_commands

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayProofError, ReplayUsageError
from lzreplay.adapter import Request
from tests.followers import billing
from tests.followers.billing import Invoice, Invoices, Order, Orders, Revenue


def follower_that(act, **members):
    """`act(follower, placed)` gives what is to be collected for an order."""

    def policy(self, domain_event, processing_event):
        if isinstance(domain_event, Order.Placed):
            processing_event.collect_events(act(self, domain_event))

    return type("Clerk", (Follower,), {"__module__": __name__, "policy": policy, **members})


def harness_of(follower, **keywords):
    return ReplayHarness(follower, application=Orders, **keywords)


def changed_labels(harness, log, plant):
    fingerprint = harness.record(log)
    harness.verify(log, fingerprint)
    plant()
    found = harness.check(log, fingerprint)
    assert {one.seq for one in found} == {3}
    return {one.label for one in found}


class Ticket(Invoice):
    @staticmethod
    def create_id():
        return UUID(secrets.token_hex(16))


class Logged(DomainEvent):
    pass


class Noted:
    """An event that is stamped by hand, and rebuilds nothing."""

    originator_id: UUID

    def __init__(self, cents, timestamp):
        self.originator_id, self.originator_version = uuid4(), 1
        self.cents, self.timestamp = cents, timestamp


@pytest.mark.parametrize(
    "make",
    [
        lambda cents: Invoice(cents, uuid1()),
        lambda cents: Ticket(cents, ""),
        lambda cents: Noted(cents, datetime.now(UTC)),
        lambda cents: Noted(cents, datetime.now()),
        lambda cents: Noted(cents, datetime.fromtimestamp(time.time(), UTC)),
    ],
)
def test_stamps_and_ids_derive_from_the_source_event_by_any_route(make, orders, plant):
    uuid1(clock_seq=0)  # The module remembers this time, which is later than the events'.
    harness = harness_of(follower_that(lambda _, placed: make(billing.owed(placed.cents))))
    harness.verify(orders, harness.prove(orders, fresh=False))
    assert any(label.endswith(".cents") for label in changed_labels(harness, orders, plant))


@pytest.mark.parametrize("hand_over", ["thread", "pool"])
def test_what_a_policy_saves_from_another_thread_is_observed(hand_over, orders, plant):
    def act(self, placed):
        def save():
            assert datetime.now(UTC) == placed.timestamp
            self.save(Invoice(billing.owed(placed.cents), uuid4()))

        threading.Thread(target=save).start() if hand_over == "thread" else pool.submit(save).result()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert "Invoice.cents" in changed_labels(harness_of(follower_that(act)), orders, plant)


def test_a_stamp_that_the_policy_works_out_is_compared(orders, plant):
    def act(_, placed):
        return Noted(0, datetime.now(UTC) + timedelta(days=billing.owed(placed.cents)))

    assert changed_labels(harness_of(follower_that(act)), orders, plant) == {"emitted.Noted.timestamp"}


def test_a_draw_for_something_else_leaves_an_aggregates_id_alone(orders):
    fingerprint = harness_of(follower_that(lambda _, placed: Invoice(placed.cents, ""))).record(orders)
    traced = follower_that(lambda _, placed: (uuid4(), os.urandom(4), Invoice(placed.cents, ""))[-1])
    harness_of(traced).verify(orders, fingerprint)


@pytest.mark.parametrize(
    ("hidden", "cause"),
    [
        (lambda: datetime.now(UTC).year, "clock"),
        (lambda: random.randrange(10**6), "random"),
        (lambda: secrets.token_hex(), "random"),
        (lambda: os.environ.get("LATE_FEE", "0"), "environment"),
        (lambda: datetime.now(UTC).isoformat(), "clock"),
        (lambda: Invoice.Event.create_timestamp().year, "clock"),
        (lambda: Invoice(0, "").created_on.year > 2040, "clock"),
        (lambda: uuid4().int % 2, "random"),
        (lambda: uuid4() < UUID(int=2**127), "random"),
    ],
)
def test_prove_finds_any_other_hidden_input_at_its_line(hidden, cause, orders):
    harness = harness_of(follower_that(lambda _, placed: Invoice(placed.cents, hidden())))
    harness.verify(orders, harness.record(orders))
    with pytest.raises(ReplayDivergenceError):
        harness.prove(orders, fresh=False)
    assert {one.cause for one in harness.report.findings} == {cause}
    assert harness.report.findings[0].location.endswith(f".py:{hidden.__code__.co_firstlineno}")


def test_prove_finds_a_setting_unless_the_environment_has_no_say_in_it(orders):
    def act(self, _):
        return Invoice(self.env.get("VAT", "20"), "")

    harness = harness_of(follower_that(act))
    with pytest.raises(ReplayDivergenceError, match="VAT"):
        harness.prove(orders, fresh=False)
    harness_of(follower_that(act)({"VAT": "5"})).prove(orders, fresh=False)


def test_prove_lets_a_copy_of_a_stamp_or_an_id_pass(orders):
    def act(self, _):
        first = Invoice(0, "")
        self.latest = {"at": Noted(0, first.created_on)}
        texts = [first.created_on.isoformat(), f"made at {first.created_on}."]
        self.save(first, Invoice([first.created_on, *texts], str(first.id)))

    harness = harness_of(follower_that(act))
    fingerprint = harness.prove(orders, fresh=False)
    assert harness.report.notes["ids_not_varied"]
    harness.verify(orders, fingerprint)


class Forgetful(Aggregate):
    @event("Opened")
    def __init__(self):
        self.token = uuid4()


def test_an_id_that_an_aggregate_makes_as_it_is_rebuilt_is_a_hidden_input(orders):
    harness = harness_of(follower_that(lambda *_: Forgetful()))
    assert {one.label for one in harness.check(orders, harness.record(orders))} == {"Forgetful.token"}


def test_a_policy_that_saves_and_keeps_a_log_and_counts(orders, plant):
    def __init__(self):
        Follower.__init__(self)
        self.logger, self.lock = logging.getLogger("clerk"), threading.Lock()
        self.handlers = {Order.Placed: self.save}
        self.journal, self.cents = EventSourcedLog(self.events, uuid4(), Logged), 0

    def act(self, placed):
        self.cents += billing.owed(placed.cents)
        self.save(Invoice(self.cents, ""), self.journal.trigger_event())

    labels = changed_labels(harness_of(follower_that(act, __init__=__init__)), orders, plant)
    assert labels == {"cents", "Invoice.cents", "emitted.Invoice.Raised.cents"}


def test_a_policy_can_look_up_its_leaders_aggregate_as_it_was_then(orders, plant):
    def act(_, placed):
        order = Orders().repository.get(placed.originator_id)
        assert order.version == 1
        return Invoice(billing.owed(order.cents), "")

    assert "Invoice.cents" in changed_labels(harness_of(follower_that(act)), orders, plant)


def test_a_change_to_a_handler_of_the_followers_aggregate_is_caught(orders, monkeypatch):
    harness = harness_of(Invoices)
    fingerprint = harness.record(orders)
    monkeypatch.setattr(Invoice.Raised, "apply", lambda _, invoice: setattr(invoice, "is_paid", True))
    assert [(one.seq, one.label) for one in harness.check(orders, fingerprint)] == [(1, "Invoice.is_paid")]


def test_an_event_that_the_topics_now_leave_out_is_missed_at_once(orders, monkeypatch):
    harness = harness_of(Revenue)
    fingerprint = harness.record(orders)
    for name in ("topics", "follow_topics"):
        monkeypatch.setattr(Revenue, name, [get_topic(Order.Placed)], raising=False)
    assert min((one.seq, one.event) for one in harness.check(orders, fingerprint)) == (2, "Order.Shipped")


class FractionAsText(Transcoding):
    type, name = Fraction, "fraction"

    def encode(self, obj):
        return str(obj)

    def decode(self, data):
        return Fraction(data)


def test_a_follower_has_its_own_transcodings_and_its_leaders_key(plant):
    def register_transcodings(self, transcoder):
        Follower.register_transcodings(self, transcoder)
        transcoder.register(FractionAsText())

    def act(_, placed):
        return Invoice(Fraction(billing.owed(placed.cents)) / 3, "")

    settings = {"CIPHER_KEY": AESCipher.create_key(16), "CIPHER_TOPIC": get_topic(AESCipher)}
    leader = Orders(settings | {"COMPRESSOR_TOPIC": "zlib"})
    leader.save(Order(Decimal(1)), Order(Decimal(2)), Order(Decimal(250)))
    harness = ReplayHarness(follower_that(act, register_transcodings=register_transcodings))
    assert "Invoice.cents" in changed_labels(harness, leader, plant)


def test_a_stride_keeps_what_was_emitted_between_checkpoints(orders, plant):
    harness = harness_of(Invoices, stride=6)
    fingerprint = harness.record(orders)
    plant()
    assert "emitted.Invoice.Raised.cents" in {one.label for one in harness.check(orders, fingerprint)}


def test_a_function_supplies_collaborators(orders, plant):
    def __init__(self, price):
        Follower.__init__(self)
        self.price = price

    cls = follower_that(lambda self, placed: Invoice(self.price(placed.cents), ""), __init__=__init__)

    def make() -> cls:
        return cls(lambda cents: billing.owed(cents))

    with pytest.raises(ReplayProofError, match="missing a required argument: 'price'"):
        harness_of(cls).record(orders)
    assert "Invoice.cents" in changed_labels(harness_of(make, ignore="price"), orders, plant)


def test_a_policy_that_does_nothing_is_no_pass(orders):
    with pytest.raises(ReplayProofError, match="no event changed any observed value"):
        harness_of(follower_that(lambda *_: None)).record(orders)


def test_an_application_that_was_built_on_a_real_store_is_not_written(orders, tmp_path):
    settings = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(tmp_path / "real.db")}
    with closing(billing.Payments(settings)) as real:
        with pytest.raises(ReplayProofError, match="on a real store"):
            harness_of(follower_that(lambda *_: real.save(Invoice(1, "")) and None)).record(orders)
        assert not real.recorder.select_notifications(1, 1)


def test_a_follower_of_its_own_store_says_how_to_run_its_policy(stores):
    harness = ReplayHarness(Invoices)
    harness.record(stores / "invoices.db")
    [command] = harness.report.notes["policy_not_run"]
    module = billing.__name__
    assert f"record {module}:Invoices {stores / 'orders.db'} --application {module}:Orders" in command


def test_the_command_for_a_comparison_has_its_revision():
    [command] = policy_commands(Request(Invoices, "env:", {}, against="v1.2"), "compare")
    assert command.endswith("--against v1.2")


def test_a_follower_cannot_lead_itself(stores):
    with pytest.raises(ReplayUsageError, match="Name the one that it follows"):
        ReplayHarness(Invoices, application=Invoices).record(stores / "invoices.db")


def test_state_on_the_class_is_listed(orders):
    def act(self, placed):
        self.seen.append(placed.cents)
        return Invoice(placed.cents, "")

    harness = harness_of(follower_that(act, seen=[]))
    harness.record(orders)
    assert harness.report.notes == {"unobserved": {"Clerk.seen", "Invoice.days_to_pay"}}
