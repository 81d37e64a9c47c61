"""Stores that eventsourcing-sqlalchemy and eventsourcing-django have written."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from lzreplay import ReplayHarness, ReplaySourceError
from tests.aggregates.models import (
    Meters,
    OddlyNamed,
    OtherMeters,
    Totals,
    fill_meters,
    id_of,
    write_neighbours,
)
from tests.aggregates.stores import contents, needs_django, needs_sqlalchemy, run_sql
from tests.postgres import Database, scratch_database
from tests.support import ROOT, lzreplay

METERS = "tests.aggregates.models:Meters"
SITE = "tests.aggregates.django_site"


@dataclass(frozen=True)
class Written:
    """`source` is spelt as SQLAlchemy would, and `env` names the same store."""

    source: str
    env: dict
    file: Path
    database: Database | None

    @property
    def is_djangos(self):
        return "DJANGO_SETTINGS_MODULE" in self.env


def write_with_django(file, database):
    settings = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(file)}
    reader = {}
    if database:
        known = database.eventsourcing_env
        settings = {key: known[f"POSTGRES_{key}"] for key in ("HOST", "PORT", "USER", "PASSWORD")}
        settings |= {"ENGINE": "django.db.backends.postgresql", "NAME": known["POSTGRES_DBNAME"]}
        reader = {"USER": database.reader, "PASSWORD": database.reader_password}
    env = {"DJANGO_SETTINGS_MODULE": SITE, "SITE_DATABASES": json.dumps({"default": settings})}
    subprocess.run([sys.executable, "-m", SITE], cwd=ROOT, env=os.environ | env, check=True)
    # On SQLite a router names the database, and on PostgreSQL the application's setting does.
    env |= {"DJANGO_DB_ALIAS": "events"} if database else {"SITE_ROUTE": "events"}
    unused = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    databases = json.dumps({"default": unused, "events": settings | reader})
    return env | {"PERSISTENCE_MODULE": "eventsourcing_django", "SITE_DATABASES": databases}


def write_with_sqlalchemy(url, source):
    env = {"PERSISTENCE_MODULE": "eventsourcing_sqlalchemy", "SQLALCHEMY_URL": url}
    for app in write_neighbours(env):
        app.recorder.datastore.engine.dispose()
    return env | {"SQLALCHEMY_URL": source}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("django sqlite", marks=needs_django),
        pytest.param("django postgres", marks=[needs_django, pytest.mark.service]),
        pytest.param("sqlalchemy sqlite", marks=needs_sqlalchemy),
        pytest.param("sqlalchemy postgres", marks=[needs_sqlalchemy, pytest.mark.service]),
    ],
)
def written(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("written") / "site.db"
    with ExitStack() as stack:
        database = stack.enter_context(scratch_database()) if "postgres" in request.param else None
        urls = [f"sqlite+pysqlite:///{file}"] * 2
        if database:
            urls = [url.replace(":", "+psycopg2:", 1) for url in (database.url, database.reader_url)]
        env = write_with_django(file, database) if "django" in request.param else write_with_sqlalchemy(*urls)
        if not database:
            # As a backup may be. Either library would switch it back.
            run_sql(file, "PRAGMA journal_mode = DELETE")
        before = contents(file.parent)
        yield Written(urls[1], env, file, database)
        assert contents(file.parent) == before


@pytest.fixture(scope="module")
def fingerprint():
    return ReplayHarness(Meters).record(fill_meters(Meters()))


def test_each_application_is_read_by_itself(written, fingerprint, faults):
    ReplayHarness(Meters).verify(written.source, fingerprint)
    others = fill_meters(OtherMeters(), ["gas", "oil", "coal"], readings=7)
    ReplayHarness(OtherMeters).verify(written.source, ReplayHarness(OtherMeters).record(others))
    gas = str(id_of("gas"))
    assert list(ReplayHarness(Meters, streams=gas).record(written.source).stream_ids) == [gas]
    if written.is_djangos:
        assert list(ReplayHarness(OddlyNamed).record(written.source).stream_ids) == [str(id_of("peat"))]
    faults.add("total")
    findings = ReplayHarness(Meters).check(written.source, fingerprint)
    assert [(found.seq, found.label) for found in findings] == [(4, "total")] * 2


def test_a_long_stream_and_the_whole_log_are_read_in_pages(written, fingerprint, monkeypatch):
    monkeypatch.setattr("lzreplay_adapters.aggregates.stores.PAGE_ROWS", 2)
    ReplayHarness(Meters).verify(written.source, fingerprint)
    log = ReplayHarness(Totals, application=Meters).record(written.source)
    start = 30 if written.is_djangos else 6
    assert [checkpoint.seq for checkpoint in log.checkpoints] == [-1, *range(1, 6), *range(start, start + 5)]


def stale_snapshots(source, **options):
    """The versions at which a changed rule disagrees with a snapshot, under a fingerprint of that rule."""
    harness = ReplayHarness(OtherMeters, **options)
    return [(found.kind, found.seq) for found in harness.check(source, harness.record(source))]


def test_snapshots_are_checked_and_exported(written, faults, tmp_path):
    copy = tmp_path / "copy.db"
    ReplayHarness(OtherMeters).export(written.source, copy)
    faults.add("total")
    assert stale_snapshots(written.source) == stale_snapshots(copy) == [("snapshot", 6)] * 3


def test_the_settings_lead_to_the_store_in_each_worker(written, fingerprint, tmp_path):
    fingerprint.save(tmp_path / "meters.lzfp")
    done = lzreplay("verify", METERS, "env:", tmp_path / "meters.lzfp", "--jobs=2", cwd=ROOT, env=written.env)
    assert done.stdout.startswith("ok: 10 events in 2 streams"), done.stderr


def test_an_application_with_no_events_is_told_what_there_is(written):
    there = "those of .*Meters, OtherMeters" if written.is_djangos else "It has .*meters_events"
    with pytest.raises(ReplaySourceError, match=there):
        ReplayHarness(type("Renamed", (Meters,), {})).record(written.source)


def test_a_table_can_be_named(written, fingerprint):
    table = "stored_events" if written.is_djangos else "meters_events"
    name = f"public.{table}" if written.database else table
    ReplayHarness(Meters, events_table=name).verify(written.source, fingerprint)


@needs_sqlalchemy
def test_a_folder_may_hold_such_stores(tmp_path):
    write_with_sqlalchemy(f"sqlite:///{tmp_path}/one.db", None)
    shutil.copy(tmp_path / "one.db", tmp_path / "two.db")
    assert len(ReplayHarness(Meters).record(tmp_path).stream_ids) == 4


@needs_sqlalchemy
def test_the_settings_choose_between_the_stores_of_two_modules(sqlite, monkeypatch):
    fill_meters(Meters(sqlite.env), ["oil"]).close()
    write_with_sqlalchemy(f"sqlite:///{sqlite.source}", None)
    assert len(ReplayHarness(Meters).record(sqlite.source).stream_ids) == 1
    monkeypatch.setenv("PERSISTENCE_MODULE", "eventsourcing_sqlalchemy")
    assert len(ReplayHarness(Meters).record(sqlite.source).stream_ids) == 2
