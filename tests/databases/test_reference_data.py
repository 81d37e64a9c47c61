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
