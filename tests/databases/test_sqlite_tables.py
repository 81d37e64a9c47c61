"""A SQLite read model is observed by its tables, whatever it does to them."""

import random
import sqlite3
import sys
from functools import partial

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplaySubjectError
from lzreplay._encoding.wire import messagepack as frames
from lzreplay._fingerprint.delta import EditedValues, SortedBytes
from tests.databases.scripts import assert_follows, findings, log, running, table

in_memory = partial(running, lambda: sqlite3.connect(":memory:", isolation_level=None))
STOCK = "CREATE TABLE stock (sku TEXT PRIMARY KEY, units, note)"
ADDED_A = "INSERT INTO stock (sku, units) VALUES ('a', 1)"
SCRIPTS = {
    "rollbacks": [
        "INSERT INTO stock VALUES ('a', 1, NULL)",
        "BEGIN;; UPDATE stock SET units = 2",
        "SAVEPOINT s;; INSERT INTO stock VALUES ('b', 1, x'00')",
        "DELETE FROM stock",
        "ROLLBACK TO s",
        "ROLLBACK;; BEGIN;; CREATE TABLE gone (n);; INSERT INTO gone VALUES (1)",
        "ROLLBACK;; BEGIN;; INSERT INTO stock VALUES ('c', 1.0, '1')",
        "COMMIT",
    ],
    "replacing": [
        "CREATE TABLE users (id INTEGER PRIMARY KEY, mail UNIQUE COLLATE NOCASE, nick)",
        "CREATE UNIQUE INDEX by_nick ON users (lower(nick));; INSERT INTO stock VALUES ('a', 1, 1)",
        "INSERT INTO users VALUES (1, 'a', 'a'), (2, 'b', 'b'), (3, 'c', 'c')",
        "REPLACE INTO stock VALUES ('a', 2, 2);; REPLACE INTO users VALUES (4, 'A', 'd')",
        "UPDATE OR REPLACE users SET nick = 'B' WHERE id = 3",
        "INSERT INTO stock VALUES ('a', 0, 0) ON CONFLICT DO UPDATE SET sku = 'z'",
        "REPLACE INTO stock VALUES ('z', 3, 3);; DELETE FROM stock",
        "DROP INDEX by_nick;; ALTER TABLE users DROP COLUMN nick",
    ],
    "cascades": [
        "PRAGMA foreign_keys = ON;; CREATE TABLE lines (sku REFERENCES stock ON DELETE CASCADE, n, "
        "twice AS (n * 2), PRIMARY KEY (n, sku)) WITHOUT ROWID",
        "CREATE TRIGGER t AFTER INSERT ON stock BEGIN INSERT INTO lines VALUES (NEW.sku, 4); END",
        "INSERT INTO stock VALUES ('a', 1, 1), ('b', 1, 1)",
        "UPDATE lines SET n = 5",
        "DELETE FROM stock WHERE sku = 'a'",
    ],
    "odd tables": [
        'CREATE TABLE "it\'s ""odd""" (rowid, "a b");; CREATE VIRTUAL TABLE words USING fts5(word)',
        'INSERT INTO "it\'s ""odd""" VALUES (1, 1), (1, 1), (0, 2);; INSERT INTO words VALUES (\'w\')',
        'DELETE FROM "it\'s ""odd""" WHERE _rowid_ = 1',
        "ALTER TABLE stock ADD extra DEFAULT 7;; INSERT INTO stock (sku) VALUES ('a')",
        "ALTER TABLE stock RENAME TO goods;; ATTACH ':memory:' AS aux;; CREATE TABLE aux.more (n)",
        "INSERT INTO more VALUES (1);; UPDATE goods SET extra = 8",
        "VACUUM;; DROP TABLE goods",
    ],
}


def read_all(db):
    tables = {}
    for schema, name, kind, *_ in db.execute("PRAGMA table_list").fetchall():
        if kind != "shadow" and not name.startswith("sqlite_"):
            quoted = '"' + name.replace('"', '""') + '"'
            columns = sorted(db.execute(f"PRAGMA table_info({quoted})"), key=lambda one: one[5])
            rows = db.execute(f"SELECT * FROM {quoted}")
            names, key = [one[0] for one in rows.description], [one[1] for one in columns if one[5]]
            tables[name if schema == "main" else f"{schema}.{name}"] = table(names, key, rows)
    return tables


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_checkpoint_holds_what_a_query_finds(name):
    assert_follows(in_memory(STOCK), SCRIPTS[name], read_all)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="sqlite3 has no autocommit")
def test_a_connection_that_is_always_in_a_transaction_is_followed():
    class Script(running(lambda: sqlite3.connect(":memory:", autocommit=False), STOCK)):
        def apply(self, event):
            getattr(self.db, event.payload)() if event.payload.isalpha() else super().apply(event)

    events = [ADDED_A, "commit", "DELETE FROM stock", "rollback", "UPDATE stock SET units = 2", "rollback"]
    assert_follows(Script, events, read_all)


def changing(statement, *setup):
    return in_memory(*(setup or [STOCK]), f"CREATE TRIGGER t AFTER INSERT ON stock BEGIN {statement}; END")


ADDED = log(
    "INSERT INTO stock (sku, units) VALUES ('a', 1)", "INSERT INTO stock (sku, units) VALUES ('b', 2)"
)


@pytest.mark.parametrize("value", ["3", "2.0", "'2'"])
def test_a_finding_names_the_table_the_key_and_the_column(value):
    faulty = changing(f"UPDATE stock SET units = {value} WHERE sku = 'b'")
    assert findings(in_memory(STOCK), faulty, ADDED) == [(1, "stock['b'].units", "2", value)]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_row_order_is_not_state(key):
    def filled(rows):
        return in_memory(f"CREATE TABLE stock (sku {key}, units)", f"INSERT INTO stock VALUES {rows}")

    assert findings(filled("('x', 1), ('y', 2)"), filled("('y', 2), ('x', 1)"), ADDED) == []
    assert findings(filled("('x', 1), ('y', 2)"), filled("('y', 3), ('x', 1)"), ADDED)[0][2:] == ("2", "3")


def test_an_ignored_column_leaves_the_others_checked_even_if_it_is_the_key():
    drawn = "CREATE TABLE stock (id PRIMARY KEY DEFAULT (random()), sku, units)"
    assert findings(in_memory(drawn), in_memory(drawn), ADDED, ignore="stock[*].id") == []
    faulty = changing("UPDATE stock SET units = 3 WHERE sku = 'b'", drawn)
    assert findings(in_memory(drawn), faulty, ADDED, ignore="stock[*].id") == [
        (1, "stock[1].units", "2", "3")
    ]


def test_a_column_or_a_table_may_be_new_and_a_row_may_not():
    wider = in_memory(STOCK, "ALTER TABLE stock ADD extra", "CREATE TABLE more (n)")
    assert findings(in_memory(STOCK), wider, ADDED)
    assert findings(in_memory(STOCK), wider, ADDED, allow_new=True) == []
    longer = in_memory(STOCK, "INSERT INTO stock (sku) VALUES ('z')")
    assert findings(in_memory(STOCK), longer, ADDED, allow_new=True)[0][1] == "stock['z']"


def test_observing_does_not_show_to_the_subject():
    class Curious:
        def __init__(self):
            self.db = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_DECLTYPES)
            self.db.row_factory, self.db.text_factory = lambda _, row: {"row": row}, bytes
            self.cursor = self.db.execute(STOCK)

        def apply(self, event):
            db, cursor = self.db, self.cursor
            seen.append((db.in_transaction, db.total_changes, cursor.rowcount, cursor.lastrowid))
            seen.append(db.execute("SELECT changes(), last_insert_rowid(), max(sku) FROM stock").fetchall())
            cursor.execute(event.payload)

    seen, plain, events = (
        [],
        Curious(),
        log(*(event.payload for event in ADDED), "DELETE FROM stock", "SELECT 1"),
    )
    for event in events:
        plain.apply(event)
    plain.db.close()
    expected, seen = seen, []
    ReplayHarness(Curious).record(events)
    assert seen == expected


def test_a_change_that_fires_no_trigger_is_still_found_at_its_event():
    def writing(byte):
        class Blobs(in_memory("CREATE TABLE files (id INTEGER PRIMARY KEY, data)")):
            def apply(self, event):
                super().apply(event)
                if event.seq == 1:
                    with self.db.blobopen("files", "data", 1) as blob:
                        blob.write(byte)

        return Blobs

    events = log("INSERT INTO files VALUES (1, x'00')", "SELECT 1", "SELECT 1")
    assert findings(writing(b"a"), writing(b"b"), events) == [(1, "files[1].data", "b'a'", "b'b'")]


def test_a_connection_counts_deep_inside_or_from_observe_but_not_if_observe_leaves_it_out():
    class Repository:
        def __init__(self, db):
            self.db = db

    def observing(cells, script):
        return type("Observing", (script,), {"observe": lambda self: cells(self.db)})

    faulty = changing("UPDATE stock SET note = 1")
    for cells, paths in [
        (lambda db: {"stock": [Repository(db)]}, ["table.stock['a'].note"]),
        (lambda db: {"rows": db.execute("SELECT count(*) FROM stock").fetchone()}, []),
    ]:
        found = findings(observing(cells, in_memory(STOCK)), observing(cells, faulty), ADDED)
        assert [path for _, path, *_ in found] == paths


def test_a_database_without_tables_does_not_pass():
    with pytest.raises(ReplaySubjectError, match="never has a table"):
        ReplayHarness(in_memory()).record(log("SELECT 1"))


def test_prove_finds_a_column_that_defaults_to_the_time():
    assert ReplayHarness(in_memory(STOCK)).prove(ADDED, fresh=False)
    with pytest.raises(ReplayDivergenceError) as raised:
        dated = in_memory("CREATE TABLE stock (sku PRIMARY KEY, units, day DEFAULT CURRENT_DATE)")
        ReplayHarness(dated).prove(ADDED, fresh=False)
    assert (raised.value.first.path, raised.value.first.cause) == ("stock['a'].day", "clock")


def test_the_edits_of_a_large_table_lead_to_its_bytes():
    chance, value, values, entries = random.Random(3), SortedBytes(frames.array_head), EditedValues(), []
    for step in range(300):
        for _ in range(chance.randrange(30)):
            if entries and chance.random() < (0.2 if step < 200 else 0.9):
                value.remove(entries.pop(chance.randrange(len(entries))))
            else:
                entries.append((b"", b"%20d" % chance.randrange(900)))
                value.add(entries[-1])
        values.edit("rows", value.take_edits())
        if step % 7 == 0:
            assert values["rows"] == bytes(value) == frames.array(sorted(entry for _, entry in entries))


def test_a_pass_names_each_view():
    setup = "CREATE TABLE sales (cents)", "CREATE VIEW total AS SELECT sum(cents) FROM sales"
    harness = ReplayHarness(running(partial(sqlite3.connect, ":memory:"), *setup))
    harness.record(log("INSERT INTO sales VALUES (4)"))
    assert harness.report.notes["unobserved"] == {"the SQL view total"}
