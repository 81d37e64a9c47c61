import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from lzreplay_adapters.sqlite import connect_read_only

from lzreplay import ReplaySourceError
from tests.aggregates.stores import contents, run_sql


def writer(path, mode="WAL"):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE t (n); INSERT INTO t VALUES (1)")
    return closing(connection)


def rows(connection):
    return connection.execute("SELECT count(*) FROM t").fetchone()[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a store #1?.db".replace("?", "" if os.name == "nt" else "?")


@pytest.fixture
def unwritable(tmp_path, monkeypatch):
    # Permissions do not bind the superuser, so the check for them is answered too.
    monkeypatch.setattr(os, "access", lambda *_: False)
    yield lambda: tmp_path.chmod(0o555)
    tmp_path.chmod(0o755)


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_closed_database_and_its_folder_are_left_as_they_were(path, mode):
    with writer(path, mode):
        pass
    before = contents(path.parent)
    with closing(connect_read_only(path)) as first, closing(connect_read_only(path)) as second:
        assert rows(first) == rows(second) == 1
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            first.execute("DELETE FROM t")
    assert contents(path.parent) == before


def test_a_live_wal_is_read_and_later_writes_are_not(path):
    with writer(path) as live, closing(connect_read_only(path)) as reader:
        live.execute("INSERT INTO t VALUES (2)")
        live.execute("PRAGMA wal_checkpoint")
        assert (rows(reader), rows(live)) == (1, 2)


def test_a_writer_that_comes_and_goes_meanwhile_loses_nothing(path):
    with writer(path):
        pass
    with closing(connect_read_only(path)) as reader:
        run_sql(path, "INSERT INTO t VALUES (2)")
        assert rows(reader) == 1
    assert run_sql(path, "SELECT count(*) FROM t") == [(2,)]


def test_a_backup_with_a_wal_and_no_shm_is_read_whole(path, tmp_path):
    backup = tmp_path / "backup"
    backup.mkdir()
    with writer(path):
        for suffix in ("", "-wal"):
            shutil.copy(f"{path}{suffix}", backup / f"b.db{suffix}")
    before = contents(backup)
    with closing(connect_read_only(backup / "b.db")) as reader:
        assert rows(reader) == 1
        assert contents(backup) == before


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_an_unwritable_folder_needs_no_side_files(path, mode, unwritable):
    with writer(path, mode):
        pass
    unwritable()
    with closing(connect_read_only(path)) as reader:
        assert rows(reader) == 1
        assert os.listdir(path.parent) == [path.name]


def test_a_write_under_a_reader_that_could_take_no_lock_is_an_error(path, unwritable):
    with writer(path):
        pass
    reader = connect_read_only(path)
    run_sql(path, "INSERT INTO t VALUES (zeroblob(10000))")
    with pytest.raises(ReplaySourceError, match="was written while it was being read"):
        reader.close()


def test_what_is_no_database_is_an_error_that_creates_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("These are notes, and no database at all.")
    for name, cause in [("typo.db", "no such file"), (".", "not a file"), ("notes.txt", "not a database")]:
        with pytest.raises(ReplaySourceError, match=cause):
            connect_read_only(tmp_path / name)
    assert os.listdir(tmp_path) == ["notes.txt"]
