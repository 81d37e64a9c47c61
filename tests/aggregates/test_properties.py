"""Properties are checked, and reading them leaves the checks of snapshots as they were."""

from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from lzreplay import ReplayHarness
from tests.aggregates.models import FAULTS
from tests.aggregates.projected import Bank, bank_with
from tests.aggregates.stores import run_sql


class Cart(Aggregate):
    def __init__(self):
        self.lines, self.memo = [], {}

    @event("Added")
    def add(self, cents):
        self.lines.append(cents)

    @cached_property
    def net(self):
        return (max if "net" in FAULTS else sum)([0, *self.lines])

    @property
    def gross(self):
        return self.memo.setdefault(len(self.lines), self.net * 2)


class Carts(Application):
    snapshotting_intervals = {Cart: 2}  # noqa: RUF012


@pytest.fixture
def carts(sqlite):
    cart = Cart()
    for cents in (5, 7, 1, 2):
        cart.add(cents)
    with closing(Carts(sqlite.env)) as app:
        app.save(cart)
    return sqlite.source


@pytest.mark.parametrize("stride", [1, 3])
def test_a_property_that_fills_caches_is_observed_and_disturbs_no_snapshot(carts, faults, stride):
    harness = ReplayHarness(Carts, stride, observe="gross")
    fingerprint = harness.record(carts)
    harness.verify(carts, fingerprint)
    faults.add("net")
    assert "gross" in {found.label for found in harness.check(carts, fingerprint)}


def test_a_wrong_snapshot_is_still_found_while_a_property_is_observed(carts):
    harness = ReplayHarness(Carts, observe="gross")
    fingerprint = harness.record(carts)
    run_sql(carts, "UPDATE stored_snapshots SET state = replace(state, '[5,7', '[5,8')")
    assert [(found.kind, found.label) for found in harness.check(carts, fingerprint)] == [
        ("snapshot", "lines")
    ]


@dataclass(frozen=True, slots=True)
class Purse:
    coins: tuple

    def count(self):
        return len(self.coins) + ("count" in FAULTS and len(self.coins) == 2)


def stepwise(purse, events):
    return Purse((*(purse.coins if purse else ()), *(paid.amount for paid in events)))


@pytest.mark.parametrize("projector", [stepwise, lambda _, events: stepwise(None, events)])
def test_a_method_of_an_immutable_aggregate_is_observed(faults, projector):
    bank, harness = bank_with(1, 2, 3), ReplayHarness(Bank, projector=projector, observe="count")
    fingerprint = harness.record(bank)
    faults.add("count")
    assert [(found.label, found.seq) for found in harness.check(bank, fingerprint)] == [("count", 2)]


def test_an_ignored_place_in_a_snapshot_leaves_the_rest_of_its_value_checked(carts):
    harness = ReplayHarness(Carts, ignore="Cart:lines[0]")
    fingerprint = harness.record(carts)
    run_sql(carts, "UPDATE stored_snapshots SET state = replace(state, '[5,7', '[6,7')")
    harness.verify(carts, fingerprint)
    run_sql(carts, "UPDATE stored_snapshots SET state = replace(state, '[6,7', '[6,8')")
    assert [(found.kind, found.path) for found in harness.check(carts, fingerprint)] == [
        ("snapshot", "lines[1]")
    ]
