"""Subjects that read reference data verify against what version 0.1.0 recorded of them."""

import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg
import pytest

from lzreplay import ReplayFingerprint, ReplayHarness, ReplayLog

EVENTS = ReplayLog.from_records([("sold", 1), ("sold", 2)])


def totalling(connect, extra, style):
    class Total:
        def __init__(self):
            self.db, self.total = connect(), 0

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.db.close()

        def apply(self, event):
            for (sku,) in self.db.execute("SELECT sku FROM real_stock").fetchall():
                self.total += len(sku) * event.payload + extra

    if style == "observe":
        Total.observe = lambda self: {"total": self.total}
    return ReplayHarness(Total, ignore=["db"] * (style == "ignore"))


def assert_verifies(connect, style):
    released = ReplayFingerprint.load(Path(__file__).with_name(f"first_release_{style}.lzfp"))
    for fingerprint in (released, totalling(connect, 0, style).record(EVENTS)):
        assert not totalling(connect, 0, style).check(EVENTS, fingerprint)
        assert [one.label for one in totalling(connect, 1, style).check(EVENTS, fingerprint)] == ["total"]


@pytest.mark.parametrize("style", ["observe", "ignore"])
def test_with_sqlite(tmp_path, style):
    with closing(sqlite3.connect(tmp_path / "real.db")) as db:
        db.execute("CREATE TABLE real_stock AS SELECT 'real' AS sku")
    assert_verifies(lambda: sqlite3.connect(tmp_path / "real.db"), style)


@pytest.mark.service
@pytest.mark.parametrize("style", ["observe", "ignore"])
def test_with_postgres(url, style):
    assert_verifies(partial(psycopg.connect, url), style)
