"""However an application is set up, checking it writes nothing."""

import os
import sqlite3
import threading
from contextlib import closing

import pytest
from eventsourcing.persistence import Transcoding
from eventsourcing.popo import POPOApplicationRecorder
from eventsourcing.sqlite import Factory as SQLiteFactory
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore
from eventsourcing.utils import get_topic
from lzreplay_adapters.aggregates.library import POPOFactory

from lzreplay import ReplayHarness, ReplaySourceError, ReplayUsageError
from tests.aggregates.models import KEY, Meter, Meters, Totals, fill_meters, write_meters
from tests.aggregates.stores import LIBRARY, contents, run_sql
from tests.shop import sqlite_env
from tests.support import ROOT, lzreplay

OTHER = sqlite_env("other.db")


class InClassEnv(Meters):
    env = OTHER


class InInit(Meters):
    def __init__(self):
        super().__init__({f"ININIT_{key}": value for key, value in OTHER.items()})
        self.save(Meter("first"))
        with self.factory.datastore.transaction(commit=True) as cursor:
            cursor.execute("CREATE TABLE views (n)")


class OwnFactory(Meters):
    def construct_factory(self, env):
        return SQLiteFactory(OTHER)


class OwnRecorder(Meters):
    def construct_recorder(self):
        recorder = SQLiteApplicationRecorder(SQLiteDatastore("other.db"))
        recorder.create_table()
        return recorder


class Nested(Meters):
    def __init__(self, env):
        super().__init__(env)
        self.inner = fill_meters(Meters(OTHER))
        with closing(sqlite3.connect("other.db")) as connection:
            connection.execute("CREATE TABLE views (n)")


class NeedsMailer(Meters):
    def __init__(self, mailer, env=None):
        super().__init__(OTHER)


@pytest.mark.parametrize(
    "application", [Meters, InClassEnv, InInit, OwnFactory, OwnRecorder, Nested, NeedsMailer]
)
def test_no_setting_makes_a_check_write(application, sqlite, tmp_path, monkeypatch):
    write_meters(sqlite.env)
    expected = ReplayHarness(Meters).record(sqlite.source)
    monkeypatch.chdir(tmp_path)
    for key, value in OTHER.items():
        monkeypatch.setenv(key, value)
        monkeypatch.setenv(f"{application.name.upper()}_{key}", value)
    before = contents(tmp_path)
    assert ReplayHarness(application).record(sqlite.source) == expected
    assert contents(tmp_path) == before


def test_what_init_sets_up_is_used(sqlite):
    class ComplexAsPair(Transcoding):
        type, name = complex, "complex"
        encode = staticmethod(lambda number: [number.real, number.imag])
        decode = staticmethod(lambda pair: complex(*pair))

    class Keyed(Meters):
        def __init__(self, env=None):
            super().__init__({**(env or {}), **KEY})
            self.mapper.transcoder.register(ComplexAsPair())

    meter = Meter("mains")
    meter.read(1j)
    with closing(Keyed(sqlite.env)) as app:
        app.save(meter)
    harness = ReplayHarness(Keyed)
    harness.record(sqlite.source)
    assert harness.report.events == 2


def test_a_function_that_returns_the_application_is_a_subject(sqlite, tmp_path, monkeypatch):
    def make() -> "Meters":
        return Meters(OTHER | KEY)

    monkeypatch.chdir(tmp_path)
    write_meters(sqlite.env | KEY)
    assert len(ReplayHarness(make).record(sqlite.source).stream_ids) == 2
    assert os.listdir(tmp_path) == ["store.db"]


def test_another_thread_still_gets_its_real_store(sqlite, tmp_path):
    class Slow(Meters):
        def __init__(self):
            super().__init__()
            thread = threading.Thread(target=write_meters, args=[sqlite_env(tmp_path / "real.db")])
            thread.start()
            thread.join()

    write_meters(sqlite.env)
    ReplayHarness(Slow).record(sqlite.source)
    assert run_sql(tmp_path / "real.db", "SELECT count(*) FROM stored_events") == [(10,)]


def test_an_application_that_cannot_be_built_is_named_with_its_line(sqlite):
    class Broken(Meters):
        def __init__(self):
            raise KeyError("MAIL_HOST")

    with pytest.raises(
        ReplayUsageError, match=r"cannot build Broken: KeyError.*test_opening_applications.py:"
    ):
        ReplayHarness(Broken).record(sqlite.source)


def test_an_instance_is_read_through_its_recorder_with_its_own_key(sqlite, monkeypatch):
    monkeypatch.setattr("lzreplay_adapters.aggregates.opening._PAGE_EVENTS", 3)
    write_meters(sqlite.env)
    app = fill_meters(Meters(KEY))
    for subject, options in [(Meters, {}), (Totals, {"application": Meters})]:
        ReplayHarness(subject, **options).verify(app, ReplayHarness(subject, **options).record(sqlite.source))


def test_an_instances_snapshots_are_compared(faults):
    app = fill_meters(Meters(), readings=5)
    faults.add("total")
    findings = ReplayHarness(app).check(app, ReplayHarness(app).record(app))
    assert {(finding.kind, finding.seq, finding.label) for finding in findings} == {("snapshot", 6, "total")}


def test_workers_can_stand_in_for_an_instance():
    app = fill_meters(Meters(KEY))
    assert ReplayHarness(app, jobs=2).record(app) == ReplayHarness(Meters).record(app)
    assert ReplayHarness(Totals).prove(app) == ReplayHarness(Totals).record(app)


def test_the_configured_store_is_read_without_its_recorder(store, monkeypatch, tmp_path):
    write_meters(store.env)
    for key, value in store.env.items():
        monkeypatch.setenv(key, value)
    before = contents(tmp_path)
    assert ReplayHarness(Meters).record("env:") == ReplayHarness(Meters).record(store.source)
    assert contents(tmp_path) == before


class ArchiveFactory(POPOFactory):
    """Another persistence module, whose store outlives each application."""

    recorder = POPOApplicationRecorder()
    created_tables = False

    def application_recorder(self):
        ArchiveFactory.created_tables = self.env.get("CREATE_TABLE") != "n"
        return self.recorder


def test_any_other_persistence_module_is_read_and_not_written(monkeypatch):
    class Seeding(Meters):
        def __init__(self):
            super().__init__({"SEEDING_CREATE_TABLE": "y"})
            self.save(Meter("first"))

    monkeypatch.setenv("PERSISTENCE_MODULE", get_topic(ArchiveFactory))
    monkeypatch.setattr(ArchiveFactory, "recorder", POPOApplicationRecorder())
    fill_meters(Meters())
    assert len(ReplayHarness(Seeding).record("env:").stream_ids) == 2
    assert (ArchiveFactory.recorder.max_notification_id(), ArchiveFactory.created_tables) == (10, False)


def test_another_module_makes_no_database_at_a_mistyped_path(tmp_path, monkeypatch):
    engine = pytest.importorskip("sqlalchemy").create_engine(f"sqlite:///{tmp_path}/typo.db")
    monkeypatch.setenv("PERSISTENCE_MODULE", get_topic(ArchiveFactory))
    monkeypatch.setattr(ArchiveFactory.recorder, "max_notification_id", engine.connect)
    # 9.3 asks for it while the application is built.
    with pytest.raises(ReplaySourceError if LIBRARY > (9, 3) else ReplayUsageError, match="no such file"):
        ReplayHarness(Meters).record("env:")
    assert os.listdir(tmp_path) == []


def test_settings_that_name_no_store_are_an_error():
    with pytest.raises(ReplayUsageError, match="PERSISTENCE_MODULE is not set"):
        ReplayHarness(Meters).record("env:")


def test_a_mistyped_or_empty_store_is_an_error_that_creates_nothing(sqlite, tmp_path, monkeypatch):
    monkeypatch.setenv("PERSISTENCE_MODULE", "eventsourcing.sqlite")
    monkeypatch.setenv("SQLITE_DBNAME", sqlite.source)
    for source in (sqlite.source, f"sqlite:///{sqlite.source}", "env:"):
        with pytest.raises(ReplaySourceError, match="no such file"):
            ReplayHarness(Meters).record(source)
    assert os.listdir(tmp_path) == []
    Meters().close()
    with pytest.raises(ReplaySourceError, match="has no events"):
        ReplayHarness(Meters).record(sqlite.source)


def test_a_plain_subject_without_an_application_is_told_what_to_add(sqlite, tmp_path):
    write_meters(sqlite.env)
    done = lzreplay("record", "tests.aggregates.models:Totals", sqlite.source, "-o", tmp_path / "f", cwd=ROOT)
    assert done.returncode == 2
    assert "--application" in done.stdout + done.stderr
