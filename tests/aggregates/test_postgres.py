from contextlib import closing

import pytest

from lzreplay import ReplayHarness, ReplaySourceError, ReplayUsageError
from tests.aggregates.models import Meter, Meters, Totals, id_of, write_meters
from tests.aggregates.stores import LIBRARY
from tests.support import ROOT, lzreplay

psycopg = pytest.importorskip("psycopg")
pytestmark = pytest.mark.service


def test_a_row_that_commits_below_the_head_is_left_unchecked(database):
    write_meters(database.eventsourcing_env, ["gas"])
    late = Meters().mapper.to_stored_event(Meter("late").pending_events[0])
    harness = ReplayHarness(Totals, application=Meters)
    with psycopg.connect(database.url) as slow:
        slow.execute("INSERT INTO meters_events VALUES (%s, %s, %s, %s)", list(vars(late).values()))
        database.execute(
            "INSERT INTO meters_events SELECT gen_random_uuid(), 1, topic, state FROM meters_events "
            "WHERE originator_version = 1"
        )
        fingerprint = harness.record(database.reader_url)
    assert [checkpoint.seq for checkpoint in fingerprint.checkpoints] == [-1, 1, 2, 3, 4, 5, 7]
    harness.verify(database.reader_url, fingerprint, allow_appended=True)
    assert harness.report.unchecked_events == 1


def test_a_schema_and_a_table_are_quoted(database, monkeypatch):
    write_meters(database.eventsourcing_env)
    expected = ReplayHarness(Meters).record(database.reader_url)
    database.execute(
        'CREATE SCHEMA "My Shop"; ALTER TABLE meters_events SET SCHEMA "My Shop";'
        'ALTER TABLE "My Shop".meters_events RENAME TO "100% ""odd""?"'
    )
    with pytest.raises(ReplaySourceError, match=r'no table ("public".)?"meters_events". It has "My Shop".'):
        ReplayHarness(Meters).record(database.url)
    monkeypatch.setenv("POSTGRES_SCHEMA", "My Shop" if LIBRARY > (9, 3) else '"My Shop"')
    ReplayHarness(Meters, events_table='100% "odd"?').verify(database.url, expected)


@pytest.mark.skipif(LIBRARY > (9, 3), reason="later versions name the schema")
def test_version_9_3_follows_the_search_path_and_folds_case(database, monkeypatch):
    env = database.eventsourcing_env
    write_meters(env, ["gas", "water"])
    database.execute(f"CREATE SCHEMA newer; ALTER DATABASE {env['POSTGRES_DBNAME']} SET search_path = newer")
    write_meters(env, ["gas"])
    for schema, streams in [("", 1), ("Public", 2)]:
        monkeypatch.setenv("POSTGRES_SCHEMA", schema)
        assert len(ReplayHarness(Meters).record(database.url).stream_ids) == streams


@pytest.mark.skipif(LIBRARY < (9, 4), reason="9.3 follows the search path")
@pytest.mark.parametrize("source", ["env:", "url"])
def test_the_schema_is_the_librarys_whatever_the_search_path(database, monkeypatch, source):
    env = database.eventsourcing_env
    database.execute(f"CREATE SCHEMA older; ALTER DATABASE {env['POSTGRES_DBNAME']} SET search_path = older")
    write_meters(env, ["gas", "water"])
    write_meters(env | {"POSTGRES_SCHEMA": "older"}, ["gas"])
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    for schema, streams in [("", 2), (" ", 2), (" older ", 1)]:
        monkeypatch.setenv("METERS_POSTGRES_SCHEMA", schema)
        fingerprint = ReplayHarness(Meters).record(database.url if source == "url" else source)
        assert len(fingerprint.stream_ids) == streams


@pytest.mark.parametrize("table", ["meters_events", "meters_snapshots"])
def test_a_table_whose_rows_a_policy_hides_is_refused(database, table):
    write_meters(database.eventsourcing_env)
    fingerprint = ReplayHarness(Meters).record(database.reader_url)
    database.execute(
        f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;"
        f"CREATE POLICY early ON {table} USING (originator_version < 3)"
    )
    with pytest.raises(ReplaySourceError, match=f'row-level security policy for table "{table}".*BYPASSRLS'):
        ReplayHarness(Meters).verify(database.reader_url, fingerprint)
    database.execute(f"ALTER ROLE {database.reader} BYPASSRLS")
    ReplayHarness(Meters).verify(database.reader_url, fingerprint)


@pytest.mark.parametrize("table", ["meters_events", "meters_snapshots"])
def test_an_instance_whose_rows_a_policy_hides_is_refused(database, table):
    write_meters(database.eventsourcing_env)
    role = {"POSTGRES_USER": database.reader, "POSTGRES_PASSWORD": database.reader_password}
    with closing(Meters(database.eventsourcing_env | role | {"CREATE_TABLE": "n"})) as app:
        ReplayHarness(Meters).record(app)
        database.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
        with pytest.raises(ReplaySourceError, match=f'security policy for table "{table}".*BYPASSRLS'):
            ReplayHarness(Meters).record(app)
        assert app.recorder.select_events(id_of("none")) == []


def test_a_table_is_found_by_the_name_that_the_error_lists(database):
    database.execute("CREATE SCHEMA sales")
    write_meters(database.eventsourcing_env | {"POSTGRES_SCHEMA": "sales"}, ["gas"])
    with pytest.raises(ReplaySourceError, match=r"It has sales\.meters_events: pick"):
        ReplayHarness(Meters).record(database.url)
    assert len(ReplayHarness(Meters, events_table="sales.meters_events").record(database.url).stream_ids) == 1


def test_snapshots_that_the_role_may_not_read_are_an_error(database):
    write_meters(database.eventsourcing_env)
    fingerprint = ReplayHarness(Meters).record(database.reader_url)
    database.execute(f"REVOKE ALL ON meters_snapshots FROM {database.reader}")
    harness = ReplayHarness(Meters)
    with pytest.raises(ReplaySourceError):
        harness.verify(database.reader_url, fingerprint)
    causes = [str(error) for _, error in harness.report.errors]
    assert len(causes) > 1
    assert all("permission denied for table meters_snapshots" in cause for cause in causes)


def test_a_lost_connection_is_an_error(database, monkeypatch):
    class Interrupted(Totals):
        def apply(self, event):
            database.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = %s",
                [database.reader],
            )
            super().apply(event)

    monkeypatch.setattr("lzreplay_adapters.aggregates.stores.PAGE_ROWS", 3)
    write_meters(database.eventsourcing_env)
    with pytest.raises(ReplaySourceError, match="cannot read postgresql://"):
        ReplayHarness(Interrupted, application=Meters).record(database.reader_url)


def test_the_password_is_never_printed_or_stored(database, tmp_path):
    write_meters(database.eventsourcing_env)
    file = tmp_path / "meters.lzfp"
    for url, code in [(database.reader_url, 0), (database.reader_url + "_typo", 2)]:
        done = lzreplay("record", "tests.aggregates.models:Meters", url, "-o", file, "--force", cwd=ROOT)
        assert done.returncode == code
        assert database.reader_password not in done.stdout + done.stderr + str(file.read_bytes())


@pytest.mark.parametrize("password", ["hunter%zz", "x@hunter", "hunter/x", "hunter x/y"])
def test_a_malformed_url_does_not_give_its_password_away(database, password):
    with pytest.raises(ReplayUsageError, match="not a valid PostgreSQL URL") as raised:
        ReplayHarness(Meters).record(database.reader_url.replace(database.reader_password, password))
    assert "hunter" not in str(raised.value)
