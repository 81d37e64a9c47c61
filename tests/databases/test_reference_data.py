"""A table that the replay writes starts empty, and one that it only reads keeps its rows."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplaySubjectError
from tests.databases.scripts import findings, log, running
from tests.support import lzreplay_json

STOCK = "CREATE TABLE IF NOT EXISTS stock (sku PRIMARY KEY, worth)"
PRICES = "CREATE TABLE IF NOT EXISTS prices (sku PRIMARY KEY, cents)"
EVENTS = log("a", "b")


def change(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.fixture
def real(tmp_path):
    rows = "INSERT INTO prices VALUES ('a', 10), ('b', 20); INSERT INTO stock VALUES ('a', 7), ('b', 7)"
    change(path := tmp_path / "real.db", f"{STOCK}; {PRICES}; {rows}")
    return path


def price(db, sku):
    with suppress(sqlite3.OperationalError):
        return db.execute("SELECT sum(cents) FROM prices WHERE sku = ?", [sku]).fetchone()[0]


@cache
def cached_price(path, sku):
    with closing(sqlite3.connect(path)) as db:
        return price(db, sku)


def valuing(path, factor, *setup, cached=False):
    class Stock(running(lambda: sqlite3.connect(path, isolation_level=None), *setup)):
        def apply(self, event):
            sku = event.payload
            is_new = not self.db.execute("SELECT 1 FROM stock WHERE sku = ?", [sku]).fetchall()
            if (cents := cached_price(path, sku) if cached else price(self.db, sku)) and is_new and factor:
                self.db.execute("INSERT INTO stock VALUES (?, ?)", [sku, cents * factor])

    return Stock


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("setup", [(), (STOCK,), (STOCK, PRICES)])
def test_a_changed_formula_is_found_beside_reference_data(real, setup, cached):
    old, new = (valuing(real, factor, *setup, cached=cached) for factor in (1, 2))
    assert findings(old, new, log("b", "a")) == [(0, "stock['b'].worth", "20", "40")]


@pytest.mark.parametrize("setup", [(), (STOCK,)])
def test_rows_that_play_no_part_make_no_difference_and_a_lost_write_does(real, setup):
    fingerprint = ReplayHarness(valuing(real, 1, *setup)).record(EVENTS)
    assert ReplayHarness(valuing(real, 0, *setup)).check(EVENTS, fingerprint)
    change(real, "DELETE FROM stock; INSERT INTO prices VALUES ('z', 1)")
    assert not ReplayHarness(valuing(real, 1, *setup)).check(EVENTS, fingerprint)
    assert ReplayHarness(valuing(real, 1, *setup)).prove(EVENTS, fresh=False)


def test_a_held_connection_that_only_reads_finds_its_rows(real):
    def totalling(factor):
        class Total(running(lambda: sqlite3.connect(real))):
            def apply(self, event):
                self.total = factor * (price(self.db, event.payload) or 0)

        return Total

    assert findings(totalling(1), totalling(2), EVENTS) == [(0, "total", "10", "20")]


@pytest.mark.parametrize("reader", ["first", "last"])
def test_a_table_that_only_another_stream_writes_starts_empty(real, reader):
    class Counting(running(lambda: sqlite3.connect(real))):
        def apply(self, event):
            self.seen = self.db.execute(event.payload).fetchall()

    streams = {reader: "SELECT count(*) FROM stock", "how": "INSERT INTO stock VALUES ('c', 1)"}
    (events := real.with_name("log.jsonl")).write_text(
        "".join(f'{{"shop": "{shop}", "name": "ran", "payload": "{sql}"}}\n' for shop, sql in streams.items())
    )
    fingerprint = ReplayHarness(Counting, stream_field="shop").record(events)
    change(real, "DELETE FROM stock WHERE sku = 'a'")
    assert not ReplayHarness(Counting, stream_field="shop", streams=[reader]).check(events, fingerprint)


@pytest.mark.parametrize(
    "clear",
    [
        os.remove,
        Path.unlink,
        lambda path: path.rename(path.with_suffix(".old")),
        lambda path: os.truncate(path, 0),
        lambda path: path.write_bytes(b""),
    ],
)
def test_a_subject_that_clears_its_file_first_clears_only_a_copy(real, clear):
    def rebuilding(worth):
        def connect():
            clear(real)
            return sqlite3.connect(real)

        return running(connect, STOCK.replace("IF NOT EXISTS", "").replace("worth", f"worth DEFAULT {worth}"))

    before, added = real.read_bytes(), log("INSERT INTO stock (sku) VALUES ('a')")
    assert findings(rebuilding(1), rebuilding(2), added) == [(0, "stock['a'].worth", "1", "2")]
    assert (real.read_bytes(), list(real.parent.iterdir())) == (before, [real])


def test_the_folder_of_a_database_is_not_removed(real):
    with pytest.raises(ReplaySubjectError, match="Remove the file alone"):
        ReplayHarness(running(lambda: shutil.rmtree(real.parent, ignore_errors=True))).record(EVENTS)
    assert real.exists()


def test_prove_passes_a_path_from_a_variable_and_names_sqlites_randomness(real, monkeypatch):
    def defaulting(default):
        path = str(real)
        connect = lambda: sqlite3.connect(os.environ.get("STOCK_FILE", path))  # noqa: E731
        return ReplayHarness(
            running(connect, f"CREATE TABLE IF NOT EXISTS marks (sku, mark DEFAULT {default})")
        )

    added = log("INSERT INTO marks (sku) SELECT sku FROM prices")
    monkeypatch.chdir(real.parent)
    assert defaulting("1").prove(added, fresh=False)
    with pytest.raises(ReplayDivergenceError) as raised:
        defaulting("(hex(randomblob(4)))").prove(added, fresh=False)
    assert raised.value.first.cause == "random"


SEED = "INSERT OR IGNORE INTO prices VALUES ('misc', 1)"
SOLD = "INSERT INTO stock SELECT sku, cents + {fee} FROM prices WHERE sku = :sku"
RAISED = "UPDATE prices SET cents = cents + {fee} WHERE sku = :sku"


def charging(path, sql, fee, *setup):
    class Stock(running(lambda: sqlite3.connect(path), *setup)):
        def apply(self, event):
            self.db.execute(sql.format(fee=fee), {"sku": event.payload})
            self.position = event.seq

    return Stock


@pytest.mark.parametrize("setup", [(SEED,), (STOCK, PRICES, "DELETE FROM prices WHERE sku = 'misc'", SEED)])
def test_reference_data_that_the_constructor_adds_to_keeps_its_rows(real, setup):
    old, new = (charging(real, SOLD, fee, *setup) for fee in (1, 2))
    assert findings(old, new, EVENTS) == [(0, "stock['a'].worth", "11", "12")]
    fingerprint = ReplayHarness(old).record(EVENTS)
    change(real, "INSERT INTO prices VALUES ('z', 1)")
    assert not ReplayHarness(old).check(EVENTS, fingerprint)


@pytest.mark.parametrize("setup", [(), (STOCK, PRICES, SEED)])
@pytest.mark.parametrize(
    "sql", [RAISED, "UPDATE prices SET cents = cents", "DELETE FROM prices WHERE sku = :sku"]
)
def test_events_that_change_rows_which_the_replay_does_not_make_are_refused(real, sql, setup):
    with pytest.raises(ReplaySubjectError, match="--ignore prices"):
        ReplayHarness(charging(real, sql, 1, *setup)).record(EVENTS)
    assert ReplayHarness(charging(real, sql, 1, *setup), ignore="prices").record(EVENTS)


@pytest.mark.parametrize("setup", [(SEED,), ("DELETE FROM prices", SEED)])
@pytest.mark.parametrize(("sql", "found"), [(RAISED, "prices['misc'].cents"), (SOLD, "stock['misc'].worth")])
def test_real_rows_that_no_event_comes_to_are_no_error(real, setup, sql, found):
    old, new = (charging(real, sql, fee, *setup) for fee in (1, 2))
    assert findings(old, new, log("misc")) == [(0, found, "2", "3")]


def test_a_table_that_the_constructor_makes_whole_does_not_depend_on_the_file(real):
    setup = STOCK, PRICES, "DELETE FROM prices", SEED
    old, new = (charging(path, SOLD, 1, *setup) for path in (real, real.with_name("new.db")))
    assert findings(old, new, log("misc", "a")) == []


def test_an_event_that_repeats_the_constructors_insert_rebuilds_the_table(real):
    subject = running(lambda: sqlite3.connect(real), SEED)
    events = log(f"{SEED};;UPDATE prices SET cents = 5")
    assert ReplayHarness(subject).record(events)


def test_a_set_up_gives_events_the_rows_to_update(real):
    (app := real.with_name("app.py")).write_text(
        "import sqlite3\n"
        "def seed():\n"
        "    sqlite3.connect('real.db').executescript(\n"
        "        \"DELETE FROM prices; INSERT INTO prices VALUES ('a', 3), ('z', 3)\")\n"
        "class Prices:\n"
        "    def apply(self, event):\n"
        "        with sqlite3.connect('real.db') as db:\n"
        "            db.execute('UPDATE prices SET cents = cents + 1 WHERE sku = ?', [event.payload])\n"
    )
    real.with_name("log.jsonl").write_text('{"name": "raised", "payload": "a"}\n')
    check = ["app:Prices", "log.jsonl", "--setup", "app:seed"]
    assert lzreplay_json("record", *check, "-o", "fp", "--values", cwd=real.parent)[0] == 0
    app.write_text(app.read_text().replace("+ 1", "+ 20"))
    _, report = lzreplay_json("verify", *check, "fp", cwd=real.parent)
    assert [(one["expected"], one["actual"]) for one in report["findings"]] == [("4", "23")]


@pytest.mark.parametrize("ledger", ["(1)", "(1), (2)"])
def test_a_list_of_migrations_and_a_position_start_anew(real, ledger):
    change(real, f"CREATE TABLE done (id PRIMARY KEY); INSERT INTO done VALUES {ledger}")
    change(real, "CREATE TABLE at (name PRIMARY KEY, seq); INSERT INTO at VALUES ('stock', 9), ('other', 9)")

    def migrating(worth):
        class Stock(
            running(lambda: sqlite3.connect(real), "CREATE TABLE IF NOT EXISTS done (id PRIMARY KEY)")
        ):
            def __init__(self):
                super().__init__()
                if not self.db.execute("SELECT id FROM done").fetchall():
                    self.db.executescript(
                        f"{STOCK}; CREATE TABLE at (name PRIMARY KEY, seq); INSERT INTO done VALUES (1); "
                        "INSERT INTO at VALUES ('stock', -1)"
                    )

            def apply(self, event):
                moved = f"UPDATE at SET seq = {event.seq} WHERE name = 'stock' AND seq < {event.seq}"
                if self.db.execute(moved).rowcount:
                    self.db.execute("INSERT INTO stock VALUES (?, ?)", [event.payload, worth])

        return Stock

    change(real, "DROP TABLE prices")
    assert findings(migrating(1), migrating(2), EVENTS) == [(0, "stock['a'].worth", "1", "2")]
