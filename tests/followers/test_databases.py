import sqlite3
import time
from contextlib import closing

import pytest
from eventsourcing.sqlite import Factory, SQLiteProcessRecorder
from eventsourcing.system import Follower
from eventsourcing.utils import get_topic

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayProofError, ReplayUsageError
from tests.followers import billing
from tests.followers.billing import Invoice, Order, Orders
from tests.followers.test_each_kind import VIEWS, contents, needs_projections
from tests.postgres import scratch_database


class SearchableRecorder(SQLiteProcessRecorder):
    def construct_create_table_statements(self):
        table = "CREATE TABLE IF NOT EXISTS amounts (id INTEGER PRIMARY KEY, cents INTEGER)"
        return [*super().construct_create_table_statements(), table]

    def _insert_events(self, cursor, stored_events, amount=None, **keywords):
        if amount:
            cursor.execute("INSERT INTO amounts (cents) VALUES (?)", [billing.owed(amount)])
        return super()._insert_events(cursor, stored_events, **keywords)


class Searchable(Follower):
    def policy(self, domain_event, processing_event):
        if isinstance(domain_event, Order.Placed):
            processing_event.collect_events(Invoice(0, ""), amount=domain_event.cents)


class ByItsMethod(Searchable):
    def construct_recorder(self):
        recorder = SearchableRecorder(self.factory.datastore)
        recorder.create_table()
        return recorder


class SearchableFactory(Factory):
    process_recorder_class = SearchableRecorder


@pytest.mark.parametrize(
    ("follower", "module"),
    [(ByItsMethod, "eventsourcing.sqlite"), (Searchable, get_topic(SearchableFactory))],
)
def test_the_tables_of_a_followers_own_recorder_are_observed(
    follower, module, orders, tmp_path, plant, monkeypatch
):
    monkeypatch.setattr(
        follower, "env", {"PERSISTENCE_MODULE": module, "SQLITE_DBNAME": f"{tmp_path}/real.db"}
    )
    harness = ReplayHarness(follower, application=Orders)
    fingerprint = harness.record(orders)
    plant()
    assert [(one.seq, one.label) for one in harness.check(orders, fingerprint)] == [(3, "amounts")]
    assert not contents(tmp_path)


def test_another_database_can_only_be_read(orders, tmp_path):
    with closing(sqlite3.connect(tmp_path / "rates.db")) as database, database:
        database.execute("CREATE TABLE rates AS SELECT 2 AS rate")

    def follower_running(statement):
        def policy(self, domain_event, processing_event):
            with closing(sqlite3.connect(tmp_path / "rates.db")) as database, database:
                processing_event.collect_events(Invoice(*database.execute(statement).fetchone(), ""))

        return ReplayHarness(type("Rated", (Follower,), {"policy": policy}), application=Orders)

    before = contents(tmp_path)
    follower_running("SELECT rate FROM rates").record(orders)
    with pytest.raises(ReplayProofError, match="read"):
        follower_running("UPDATE rates SET rate = 3 RETURNING rate").record(orders)
    assert contents(tmp_path) == before


@needs_projections
def test_the_persistence_module_picks_among_the_views_of_an_interface(orders, monkeypatch):
    harness = ReplayHarness(f"{VIEWS}:Sales", application=Orders)
    harness.record(orders)
    assert f"{VIEWS}:TotalsInSQLite" in harness.report.notes["views_not_run"]
    monkeypatch.setenv("SALES_PERSISTENCE_MODULE", "eventsourcing.sqlite")
    harness.record(orders)
    assert f"{VIEWS}:TotalsInMemory" in harness.report.notes["views_not_run"]


@needs_projections
def test_a_view_on_postgresql_is_built_in_a_scratch_schema(orders, plant, monkeypatch):
    keywords = {"application": Orders, "view": "tests.followers.postgres_view:TotalsInPostgres"}
    with scratch_database() as database:
        for name, value in database.eventsourcing_env.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(ReplayUsageError, match="--scratch-db"):
            ReplayHarness(f"{VIEWS}:Sales", **keywords).record(orders)
        harness = ReplayHarness(f"{VIEWS}:Sales", scratch_db=database.url, **keywords)
        fingerprint = harness.prove(orders, fresh=False, timeout_s=10)
        harness.verify(orders, fingerprint)
        assert not harness.report.notes
        plant()
        assert [(one.seq, one.label) for one in harness.check(orders, fingerprint)] == [(3, "totals")]
        assert database.execute("SELECT * FROM pg_stat_user_tables") == []
        keywords["view"] = "tests.followers.postgres_view:DatedInPostgres"
        harness = ReplayHarness(f"{VIEWS}:Sales", scratch_db=database.url, **keywords)
        harness.verify(orders, harness.record(orders))


@needs_projections
def test_a_views_clock_is_that_of_the_event_and_its_attributes_are_observed(orders, plant):
    harness = ReplayHarness(f"{VIEWS}:Sales", application=Orders, view=f"{VIEWS}:DatedTotals")
    fingerprint = harness.record(orders)
    time.sleep(1)
    harness.verify(orders, fingerprint)
    with pytest.raises(ReplayDivergenceError, match="clock"):
        harness.prove(orders, fresh=False)
    plant()
    assert [(one.seq, one.label) for one in harness.check(orders, fingerprint)] == [(3, "view.latest")]
