import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from lzreplay_adapters.outbox import replay_log_from_outbox

from lzreplay import ReplayEvent, ReplayHarness, ReplayLog, ReplayLogMismatchError, ReplayUsageError
from tests.files.logs import (
    TALLY_MODULE,
    Tally,
    export,
    opened,
    payloads,
    read,
    read_streams,
    refusal,
    same,
    streams_of,
    write,
)
from tests.postgres import scratch_database
from tests.support import lzreplay, lzreplay_json

CREATE = "CREATE TABLE outbox (id INTEGER PRIMARY KEY, name TEXT, payload {}, sent TEXT);"
FILL = """INSERT INTO outbox VALUES (5, 'b', '[2.5]', NULL), (2, 'a', '{"n": 1}', NULL), (9, 'c', '7', NULL),
    (10, 'd', '"8"', NULL), (11, 'e', NULL, NULL);"""
EVENTS = [(2, "a", {"n": 1}), (5, "b", [2.5]), (9, "c", 7), (10, "d", "8"), (11, "e", None)]


@dataclass
class Sqlite:
    path: object

    @property
    def reader_url(self):
        return f"sqlite:///{self.path}"

    def execute(self, script):
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(script)


@pytest.fixture
def sqlite(tmp_path):
    return Sqlite(tmp_path / "shop.db")


@pytest.fixture
def postgres():
    with scratch_database() as database:
        yield database


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def database(request):
    return request.getfixturevalue(request.param)


def test_anything_with_replay_from_is_an_outbox():
    class Queue:
        def replay_from(self, cursor):
            return ((epoch, str(epoch)) for epoch in (3, 4, 9) if epoch > cursor)

    expected = ReplayLog.of(ReplayEvent(4, "frame", "4"), ReplayEvent(9, "frame", "9"))
    assert replay_log_from_outbox(Queue(), 3) == expected
    with pytest.raises(ReplayUsageError, match="no replay_from"):
        replay_log_from_outbox("outbox.db")


@pytest.mark.parametrize("payload_type", ["TEXT", "JSON", "JSONB"])
def test_a_table_has_the_digest_of_the_log_in_memory(database, payload_type):
    database.execute(CREATE.format(payload_type) + FILL)
    harness = ReplayHarness(Tally, table="outbox")
    fingerprint = harness.record(database.reader_url)
    assert fingerprint.log_digest == ReplayLog(ReplayEvent(*event) for event in EVENTS).digest
    assert harness.report.notes == {"fields_not_read": {"sent"}}
    database.execute("UPDATE outbox SET sent = 'today'")
    ReplayHarness(Tally).verify(database.reader_url, fingerprint)
    database.execute("DELETE FROM outbox WHERE id < 9")
    with pytest.raises(ReplayLogMismatchError, match="prefix was truncated"):
        ReplayHarness(Tally).verify(database.reader_url, fingerprint)


def test_a_row_that_commits_late_is_left_unchecked(database):
    database.execute(CREATE.format("TEXT") + FILL)
    harness = ReplayHarness(Tally, table="outbox")
    fingerprint = harness.record(database.reader_url)
    with opened(database.reader_url, table="outbox") as session:
        database.execute("INSERT INTO outbox VALUES (3, 'late', '1', NULL)")
        with session.for_workers()() as worker:
            assert streams_of(worker.source) == {"log": EVENTS}
    harness.verify(database.reader_url, fingerprint, allow_appended=True)
    assert harness.report.unchecked_events == 1


def test_names_are_quoted(database):
    table, column = 'Out"box; DROP TABLE kept; --', "a.b %s :c ?"
    database.execute(
        f"CREATE TABLE kept (n INTEGER);"
        f'CREATE TABLE "Out""box; DROP TABLE kept; --" ("order" TEXT, "{column}" TEXT);'
        """INSERT INTO "Out""box; DROP TABLE kept; --" VALUES ('10', 'b'), ('9', 'a');"""
    )
    events = read(database.reader_url, table=table, seq_field="order", name_field=column)
    assert events == [(9, "a", None), (10, "b", None)]
    assert "has no table" in refusal(database.reader_url, table="kept; DROP TABLE kept")
    assert "no field 'order; --'" in refusal(
        database.reader_url, table=table, seq_field="order; --", name_field=column
    )
    database.execute("SELECT * FROM kept")


def test_streams_views_and_paths_into_json(database):
    database.execute(
        "CREATE TABLE t (owner TEXT, version INTEGER, body JSON); CREATE VIEW v AS SELECT * FROM t;"
        """INSERT INTO t VALUES ('x', 2, '{"type": "b", "data": "5"}'), ('y', 1, '{"type": "c"}'),
        ('x', 1, '{"type": "a", "data": {}}');"""
    )
    options = {"table": "v", "seq_field": "version", "name_field": "body.type", "payload_field": "body.data"}
    streams = read_streams(database.reader_url, stream_field="owner", **options)
    assert streams == {"x": [(1, "a", {}), (2, "b", "5")], "y": [(1, "c", None)]}
    assert "seq 1 appears twice" in refusal(database.reader_url, **options)
    del options["seq_field"]
    assert "--seq-field" in refusal(database.reader_url, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("name = NULL", "the name is null"),
        ("payload = '{\"n\": '", "--payload-format text"),
        ("payload = 'plain words'", "--payload-format text"),
        ("""payload = '{"n": 1, "n": 2}'""", "'n' appears twice"),
    ],
)
def test_a_bad_row_is_named(database, change, cause):
    database.execute(CREATE.format("TEXT") + FILL + f"UPDATE outbox SET {change} WHERE id = 5")
    message = refusal(database.reader_url, table="outbox")
    assert "table outbox, the row with id 5: " in message
    assert cause in message


def test_text_that_is_not_json_stays_text(database):
    database.execute(CREATE.format("TEXT") + "INSERT INTO outbox VALUES (1, 'a', '[INFO] hello', NULL)")
    assert payloads(database.reader_url, table="outbox") == ["[INFO] hello"]
    database.execute("INSERT INTO outbox VALUES (2, 'a', '12', NULL)")
    assert "--payload-format" in refusal(database.reader_url, table="outbox")
    assert payloads(database.reader_url, table="outbox", payload_format="text") == ["[INFO] hello", "12"]


def test_a_database_with_no_table_named_says_what_it_is(database):
    database.execute(CREATE.format("TEXT"))
    assert "--table. Its tables are: outbox" in refusal(database.reader_url)
    assert "has no events" in refusal(database.reader_url, table="outbox")
    database.execute(
        "CREATE TABLE shop_events (originator_id TEXT, originator_version INT, topic TEXT, state TEXT)"
    )
    assert "name its Application as SUBJECT, or give --application" in refusal(database.reader_url)


def test_the_commands_on_a_table_and_on_its_export(database, tmp_path):
    database.execute(CREATE.format("JSON") + FILL)
    write(tmp_path, TALLY_MODULE, "tally.py")
    url, options = database.reader_url, ["--table", "outbox", "--stream-field", "name"]
    recorded = lzreplay("record", "tally:Tally", url, "-o", "f", "--jobs", 2, *options, cwd=tmp_path)
    assert recorded.returncode == 0, recorded.stderr
    assert lzreplay("export", url, "-o", "kept.jsonl", *options, cwd=tmp_path).returncode == 0
    assert lzreplay_json("verify", "tally:Tally", "kept.jsonl", "f", cwd=tmp_path)[1]["streams"] == len(
        EVENTS
    )
    assert same(read_streams(tmp_path / "kept.jsonl"), read_streams(url, table="outbox", stream_field="name"))
    if password := getattr(database, "reader_password", None):
        assert password not in recorded.stdout + (tmp_path / "f").read_text("latin-1")


def test_sqlite_is_left_as_it_was_and_a_wrong_path_creates_nothing(sqlite, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    for source in (sqlite.path, sqlite.reader_url):
        assert "no such file" in refusal(source, table="outbox").lower()
    assert "names no file" in refusal("sqlite://")
    sqlite.execute("PRAGMA journal_mode = WAL;" + CREATE.format("BLOB"))
    sqlite.execute("INSERT INTO outbox VALUES (1, 'a', x'7b7d', CAST(x'ff' AS TEXT))")
    before = sqlite.path.read_bytes()
    assert payloads(sqlite.path, table="outbox") == [b"{}"]
    assert payloads(sqlite.path, table="outbox", payload_format="json") == [{}]
    assert "row 1: 'utf-8' codec" in refusal(sqlite.path, table="outbox", payload_field=".")
    assert (sqlite.path.read_bytes(), list(tmp_path.iterdir())) == (before, [sqlite.path])
    assert "lzreplay[sql]" in refusal("postgresql:///shop", table="outbox")


def test_a_damaged_sqlite_file_is_an_error(sqlite):
    rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 2000) SELECT i, 'a', i, i FROM n"
    sqlite.execute(CREATE.format("TEXT") + f"INSERT INTO outbox {rows}")
    data = sqlite.path.read_bytes()
    sqlite.path.write_bytes(data[:-4096] + b"\xff" * 4096)
    assert refusal(sqlite.path, table="outbox").endswith("shop.db: database disk image is malformed")


TYPED = {
    "numeric(9, 2)": ("1.5", Decimal("1.50")),
    "bytea": (r"\x00ff", b"\x00\xff"),
    "uuid": (str(UUID(int=7)), UUID(int=7)),
    "timestamptz": ("2024-06-01 12:00+02", datetime(2024, 6, 1, 10, tzinfo=UTC)),
    "timestamp": ("2024-06-01 12:00", datetime(2024, 6, 1, 12)),
    "date": ("2024-06-01", date(2024, 6, 1)),
    "time": ("12:30", time(12, 30)),
    "interval": ("36 hours", timedelta(hours=36)),
    "boolean": ("true", True),
    "float8": ("0.30000000000000004", 0.1 + 0.2),
    "numeric[]": ("{1.0, NULL}", [Decimal("1.0"), None]),
    "inet": ("10.0.0.0/8", "10.0.0.0/8"),
    "int4range": ("[1,5)", "[1,5)"),
    "point": ("(1,2)", "(1,2)"),
    "mood": ("fine", "fine"),
    "document": ('{"n": 1.5}', {"n": 1.5}),
}


@pytest.mark.service
def test_postgres_types_keep_their_values_through_export_whatever_the_settings(
    postgres, tmp_path, monkeypatch
):
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    monkeypatch.setenv("PGDATESTYLE", "German")
    columns = ", ".join(f'"{name}" {name}' for name in TYPED)
    postgres.execute(
        "CREATE TYPE mood AS ENUM ('fine'); CREATE DOMAIN document AS jsonb; CREATE SCHEMA app;"
        f"GRANT USAGE ON SCHEMA app TO {postgres.reader}; CREATE TABLE app.t ({columns});"
        f"""INSERT INTO app.t VALUES ({", ".join(f"'{text}'" for text, _ in TYPED.values())})"""
    )
    options = {"table": "app.t", "seq_field": "timestamptz", "name_field": "mood", "stream_field": "uuid"}
    url = postgres.reader_url.replace("postgresql:", "postgresql+asyncpg:")
    row = {name: value for name, (_, value) in TYPED.items()}
    expected = {str(UUID(int=7)): [(1_717_236_000_000_000, "fine", row)]}
    assert same(read_streams(url, payload_field=".", **options), expected)
    assert same(read_streams(export(url, tmp_path / "out", payload_field=".", **options)), expected)


@pytest.mark.service
def test_every_digit_in_jsonb_counts(postgres):
    postgres.execute(
        CREATE.format("JSONB") + "INSERT INTO outbox VALUES (1, 'a', '[0.12345678901234567890123]')"
    )
    fingerprint = ReplayHarness(Tally, table="outbox").record(postgres.reader_url)
    postgres.execute("UPDATE outbox SET payload = '[0.12345678901234567890124]'")
    with pytest.raises(ReplayLogMismatchError):
        ReplayHarness(Tally).verify(postgres.reader_url, fingerprint)


@pytest.mark.service
def test_postgres_is_read_only_and_a_failure_midway_is_an_error(postgres):
    postgres.execute(
        "CREATE SEQUENCE s; CREATE VIEW writes AS SELECT nextval('s') AS seq, 'a'::text AS name;"
        "CREATE VIEW dies AS SELECT n AS seq, 'a'::text AS name, n > 2000 AND "
        "pg_terminate_backend(pg_backend_pid()) AS payload FROM generate_series(1, 3000) n"
    )
    assert "read-only transaction" in refusal(postgres.url, table="writes")
    assert "terminating connection" in refusal(postgres.url, table="dies")


@pytest.mark.service
def test_a_password_is_never_in_an_error(postgres):
    url, password = postgres.reader_url, postgres.reader_password
    mysql = url.replace("postgresql", "mysql+nosuchdriver")
    for wrong in (
        url + "x",
        url,
        url.replace(password, f"a@{password}"),
        mysql,
        mysql.replace(password, f"a@{password}"),
    ):
        assert password not in refusal(wrong, table="outbox")


@pytest.mark.service
def test_a_table_whose_rows_a_policy_hides_is_refused(postgres):
    postgres.execute(
        "CREATE TABLE outbox (seq int, name text, payload jsonb);"
        "INSERT INTO outbox VALUES (1, 'a', '[1.50]'), (2, 'b', '[]');"
        "ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; CREATE POLICY early ON outbox USING (seq < 2)"
    )
    assert 'row-level security policy for table "outbox"' in refusal(postgres.reader_url, table="outbox")
    postgres.execute(f"ALTER ROLE {postgres.reader} BYPASSRLS")
    events = read(postgres.reader_url, table="outbox", numbers="decimal")
    assert same(events, [(1, "a", [Decimal("1.50")]), (2, "b", [])])
