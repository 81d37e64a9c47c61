"""What particular databases and their URLs need."""

import shutil
import sqlite3
from contextlib import closing
from datetime import date

import psycopg
import pytest
from lzreplay_adapters.outbox.sqlite_jsonb import jsonb_as_text

from lzreplay import ReplayHarness
from tests.files.logs import Tally, payloads, read, read_streams, refusal, same, write
from tests.postgres import scratch_database

# What SQLite's jsonb() gave, and what its json() makes of that.
JSONB = {
    "cc32176ebb1331552d322e353001020048615c6e6288c3a95c7530306539"
    "476c6f6e67c70c78787878787878787878787817650c": (
        r'{"n":[1,-2.50,true,false,null],"a\nb":"é\u00e9","long":"xxxxxxxxxxxx","e":{}}'
    ),
    "cc31176144307831461762262e351763362d352e1764"
    "c91069745c277320227122205c7834315c76176513311766442d307861": (
        r"""{"a":31,"b":0.5,"c":-5.0,"d":"it's \"q\" \u0041\u000b","e":1,"f":-10}"""
    ),
    "6c1a6b3a612262": r'{"k":"a\"b"}',
    "00": "null",
}


def database(folder, script):
    with closing(sqlite3.connect(path := folder / "shop.db")) as connection:
        connection.executescript(script)
    return path


def test_rowid_orders_a_table_with_no_seq(tmp_path):
    path = database(
        tmp_path,
        "CREATE TABLE outbox (id TEXT PRIMARY KEY, name TEXT, payload TEXT);"
        "INSERT INTO outbox VALUES ('9f', 'paid', '1'), ('0a', 'sent', '2');"
        "CREATE VIEW v AS SELECT * FROM outbox;"
        "CREATE TABLE bare (id TEXT PRIMARY KEY, name TEXT) WITHOUT ROWID;"
        "INSERT INTO bare VALUES ('a', 'b')",
    )
    assert "--seq-field rowid" in refusal(path, table="outbox")
    assert read(path, table="outbox", seq_field="rowid") == [(1, "paid", 1), (2, "sent", 2)]
    for table in ("v", "bare"):
        assert "no field 'rowid'" in refusal(path, table=table, seq_field="rowid")


@pytest.mark.parametrize("blob", JSONB, ids=lambda blob: blob[:8])
def test_jsonb_is_read_as_sqlite_reads_it(blob):
    assert jsonb_as_text(bytes.fromhex(blob)) == JSONB[blob]
    assert jsonb_as_text(bytes.fromhex(blob)[:-1]) is jsonb_as_text(bytes.fromhex(blob + "00")) is None


@pytest.mark.parametrize(("declared", "options"), [("JSONB", {}), ("BLOB", {"payload_format": "json"})])
def test_a_column_of_jsonb_gives_its_values(tmp_path, declared, options):
    path = database(
        tmp_path,
        f"CREATE TABLE t (seq INT, name TEXT, payload {declared});"
        "INSERT INTO t VALUES (1, 'a', x'6c1a6b3a612262'), (2, 'a', '[1]'), (3, 'a', CAST('3456' AS BLOB))",
    )
    assert payloads(path, table="t", **options) == [{"k": 'a"b'}, [1], 456]


def test_a_blob_that_is_both_text_and_jsonb_is_read_as_its_column_shows(tmp_path):
    path = database(
        tmp_path,
        "CREATE TABLE t (seq INT, name TEXT, payload BLOB);"
        "INSERT INTO t VALUES (1, 'a', CAST('3456' AS BLOB)), (2, 'a', CAST('[1]' AS BLOB));"
        "CREATE VIEW alone AS SELECT * FROM t WHERE seq = 1",
    )
    assert payloads(path, table="t", payload_format="json") == [3456, [1]]
    assert "may be JSON text or" in refusal(path, table="alone", payload_format="json")


def test_the_key_is_no_seq_beside_a_seq_in_another_letter_case(tmp_path):
    path = database(tmp_path, "CREATE TABLE t (id INTEGER PRIMARY KEY, Seq INT, name TEXT)")
    assert "--seq-field" in refusal(path, table="t")


@pytest.mark.parametrize(
    "form", ["file://localhost{}", "file://{}", "file:{}?mode=ro", "sqlite:///file:{}?uri=true"]
)
def test_a_file_url_names_a_database(tmp_path, form):
    path = database(tmp_path, "CREATE TABLE t (seq INT, name TEXT); INSERT INTO t VALUES (1, 'a')")
    assert read(form.format(path), table="t") == [(1, "a", None)]
    assert "No such file" in refusal(f"file://elsewhere{path}", table="t")


def test_a_hot_journal_is_named_and_left_alone(tmp_path):
    path = database(tmp_path, "CREATE TABLE t (seq INT, name TEXT); INSERT INTO t VALUES (1, 'a')")
    with closing(sqlite3.connect(path)) as writer:
        # With so small a cache, the transaction spills into the file before it commits.
        writer.execute("PRAGMA cache_size = 1")
        writer.executemany("INSERT INTO t VALUES (?, ?)", [(n, "x" * 4000) for n in range(2, 50)])
        crashed = shutil.copytree(tmp_path, tmp_path.with_name(tmp_path.name + "-crashed"))
    before = {file: file.read_bytes() for file in crashed.iterdir()}
    assert "the hot journal shop.db-journal" in refusal(crashed / "shop.db", table="t")
    assert {file: file.read_bytes() for file in crashed.iterdir()} == before


@pytest.mark.service
def test_a_time_that_python_lacks_is_the_databases_text_through_an_asyncpg_url():
    with scratch_database() as postgres:
        postgres.execute(
            "CREATE TABLE t (seq int, name text, a timestamptz, b date[], c time, d timestamp);"
            "INSERT INTO t VALUES (1, 'x', 'infinity', '{-infinity,2024-01-02}', '24:00', '0044-03-15 BC')"
        )
        url = postgres.reader_url.replace("postgresql:", "postgresql+asyncpg:")
        (row,) = payloads(f"{url}?ssl=disable&prepared_statement_cache_size=0", table="t", payload_field=".")
    assert list(row.values())[2:] == [
        "infinity",
        ["-infinity", date(2024, 1, 2)],
        "24:00:00",
        "0044-03-15 00:00:00 BC",
    ]


@pytest.mark.service
def test_a_table_its_csv_and_its_json_lines_share_one_fingerprint(tmp_path):
    with scratch_database() as postgres:
        postgres.execute(
            "CREATE TABLE mt_events"
            "(seq_id bigint PRIMARY KEY, stream_id uuid, version int, type text, data jsonb);"
            """INSERT INTO mt_events VALUES (5, md5('a')::uuid, 2, 'b', '{"s": "\\"é\\n\\\\", "n": 1.10}'),
            (3, md5('a')::uuid, 1, 'a', NULL), (4, md5('b')::uuid, 1, 'a', '[0.12345678901234567890123]')"""
        )
        harness = ReplayHarness(Tally, table="mt_events", format="marten")
        fingerprint = harness.record(postgres.reader_url)
        expected = read_streams(postgres.reader_url, table="mt_events", format="marten")
        with psycopg.connect(postgres.url) as connection:
            with connection.cursor().copy("COPY mt_events TO STDOUT CSV HEADER") as copy:
                as_csv = write(tmp_path, b"".join(copy), "events.csv")
            rows = connection.execute("SELECT row_to_json(mt_events)::text FROM mt_events")
            as_lines = write(tmp_path, "".join(f"{row}\n" for (row,) in rows))
    for path in (as_csv, as_lines):
        assert same(read_streams(path, format="marten"), expected)
        ReplayHarness(Tally).verify(path, fingerprint)


def test_the_error_names_the_format_of_a_table(tmp_path):
    script = "CREATE TABLE t (id INTEGER PRIMARY KEY, stream_name, position, type, data);"
    path = database(tmp_path, script + "INSERT INTO t VALUES (1, 's', 0, 'a', '1')")
    assert "--format message-db" in refusal(path, table="t")
