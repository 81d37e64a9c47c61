import shlex
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest
from eventsourcing.system import ProcessApplication, SingleThreadedRunner, System
from lzreplay_adapters.aggregates.discovery import discover

from lzreplay import ReplayHarness, ReplayUsageError
from lzreplay._project.discovery import worth_importing
from tests.followers import billing
from tests.followers.billing import Account, Invoice, Orders, Revenue, chain, joined
from tests.followers.conftest import on_sqlite
from tests.support import ROOT, lzreplay


def test_the_store_of_a_leader_that_also_follows_runs_only_those_after_it(stores, plant):
    harness = ReplayHarness(chain)
    fingerprint = harness.record(stores / "invoices.db")
    assert harness.report.notes["followers_not_run"] == {"Invoices after Orders"}
    plant()
    found = harness.check(stores / "invoices.db", fingerprint)
    assert {(one.seq, one.event) for one in found} == {(2, "Invoice.Raised")}


def test_one_store_of_two_leaders_lists_the_other(orders):
    harness = ReplayHarness(joined)
    harness.record(orders)
    assert harness.report.notes["followers_not_run"] == {"Debts after Payments"}


def test_a_store_that_could_be_either_leaders_needs_its_application(orders, tmp_path):
    copy = shutil.copy(orders, tmp_path / "backup.db")
    with pytest.raises(ReplayUsageError, match="leaders are Orders, Payments"):
        ReplayHarness(joined).record(copy)
    ReplayHarness(joined, application=Orders).record(copy)
    with pytest.raises(ReplayUsageError, match="no follower follows Revenue"):
        ReplayHarness(joined, application=Revenue).record(copy)


class Desk(ProcessApplication):
    """Its commands open accounts, and its policy adds to them."""

    def policy(self, domain_event, processing_event):
        account = self.repository.get(domain_event.reference)
        account.add(billing.owed(domain_event.cents))
        processing_event.collect_events(account)


class Fees(ProcessApplication):
    def policy(self, domain_event, processing_event):
        if isinstance(domain_event, Account.Created):
            processing_event.collect_events(Invoice(int(domain_event.name), domain_event.originator_id))


def test_in_a_circle_the_leaders_own_policy_runs_on_its_log_so_far(plant):
    circle = System([[Desk, Fees, Desk]])
    runner = SingleThreadedRunner(circle)
    runner.start()
    for name in ("100", "250"):
        (desk := runner.get(Desk)).save(Account(name))
    harness = ReplayHarness(circle)
    fingerprint = harness.record(desk)
    plant()
    found = harness.check(desk, fingerprint)
    labels = {"Desk.emitted.Account.Added.cents", "Desk.Account.cents"}
    assert {(one.seq, one.label) for one in found} == {(3, label) for label in labels}


circle_and_orders = System([[Desk, Fees, Desk], [Orders, Revenue]])


@pytest.fixture
def desk_store(tmp_path):
    settings = {f"{name.upper()}_SQLITE_DBNAME": f"{tmp_path}/{name}.db" for name in ("desk", "fees")}
    runner = SingleThreadedRunner(
        System([[Desk, Fees, Desk]]), settings | {"PERSISTENCE_MODULE": "eventsourcing.sqlite"}
    )
    runner.start()
    runner.get(Desk).save(Account("100"), Account("250"))
    runner.stop()
    return tmp_path / "desk.db"


def test_each_store_that_is_given_is_replayed_or_refused(desk_store, orders, tmp_path, plant):
    shutil.copy(orders, tmp_path)
    harness = ReplayHarness(circle_and_orders)
    fingerprint = harness.record(tmp_path)
    assert harness.report.events == 4 + 2 + 6
    plant()
    found = {one.label for one in harness.check(tmp_path, fingerprint)}
    assert "Revenue.Account.cents" in found
    shutil.copy(orders, tmp_path / "backup.db")
    with pytest.raises(ReplayUsageError, match=r"backup\.db is named after none"):
        harness.record(f"{tmp_path}/*.db")
    harness.record(tmp_path)
    assert harness.report.notes["stores_not_read"] == {"backup.db"}
    shutil.copy(orders, tmp_path / "orders.sqlite")
    with pytest.raises(ReplayUsageError, match="both stores of Orders"):
        harness.record(tmp_path)


def test_a_follower_in_a_circle_or_of_two_leaders_is_told_to_check_its_system(desk_store, stores, tmp_path):
    with closing(billing.Debts(on_sqlite(tmp_path))) as debts:
        debts.save(Account("opening"))
    for name in ("orders.db", "payments.db"):
        shutil.copy(stores / name, tmp_path)
    for follower, store in [(Desk, desk_store), (billing.Debts, tmp_path / "debts.db")]:
        harness = ReplayHarness(follower)
        harness.record(store)
        [command] = harness.report.notes["policy_not_run"]
        *words, _ = shlex.split(command)
        done = lzreplay(*words[1:], tmp_path / f"{follower.name}.lzfp", cwd=ROOT)
        assert done.returncode == 0, done.stdout + done.stderr


def test_an_export_says_whose_store_it_is_and_a_copy_does_not(desk_store, stores, tmp_path):
    harness = ReplayHarness(circle_and_orders)
    harness.verify(harness.export(desk_store, tmp_path / "orders.db"), harness.record(desk_store))
    for system, store in [(circle_and_orders, desk_store), (chain, stores / "invoices.db")]:
        with pytest.raises(ReplayUsageError, match="say whose store this is"):
            ReplayHarness(system).record(shutil.copy(store, tmp_path / "copy.db"))


def test_an_export_of_two_leaders_keeps_their_order(stores, tmp_path):
    fingerprint = ReplayHarness(joined).record(stores)
    exported = ReplayHarness(joined).export(stores, tmp_path / "logs")
    ReplayHarness(joined).verify(exported, fingerprint)


def test_init_gives_each_system_its_leaders_logs():
    found = {one.name: (one.subject.rpartition(":")[2], one.source_name) for one in discover([billing])}
    assert found["orders_followers"] == ("chain", "orders")
    assert found["orders_and_payments_followers"] == ("joined", ".")
    found = {one.name: one.source_name for one in discover([sys.modules[__name__]])}
    assert found["desk_and_fees_and_orders_followers"] == "."


def test_init_imports_a_file_that_only_builds_a_system():
    texts = {
        Path("pipes.py"): "from eventsourcing.system import System\nsystem = System([[A, B]])",
        Path("main.py"): "import eventsourcing\nfiles = FileSystem()",
    }
    assert worth_importing(texts, ["eventsourcing"]) == [Path("pipes.py")]


def test_the_captured_logs_of_two_leaders_are_joined_by_test(stores, tmp_path, tmp_path_factory, plant):
    for leader, test in [("orders", "pays"), ("payments", "pays"), ("orders", "never_pays")]:
        (tmp_path / leader).mkdir(exist_ok=True)
        shutil.copy(stores / f"{leader}.db", tmp_path / leader / f"{test}.db")
    harness = ReplayHarness(joined)
    fingerprint = harness.record(tmp_path)
    exported = harness.export(tmp_path, tmp_path_factory.mktemp("out") / "exported")
    plant()
    assert {(one.stream, one.seq) for one in harness.check(exported, fingerprint)} == {("pays", 6)}
