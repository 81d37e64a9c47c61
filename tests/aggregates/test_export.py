import os
from contextlib import closing

import pytest

from lzreplay import ReplayFingerprint, ReplayHarness, ReplayUsageError
from tests.aggregates.models import KEY, Meters, Totals, id_of, write_meters
from tests.aggregates.stores import contents, run_sql
from tests.sessions import session_of
from tests.shop import sqlite_env
from tests.support import ROOT, lzreplay

METERS = "tests.aggregates.models:Meters"


def export(source, destination, keep, subject=Meters, **options):
    with session_of(subject, source, options) as session:
        session.source.export(destination, keep, overwrite=True)


def test_an_export_stays_encrypted_needs_no_key_and_gives_the_same_digests(store, tmp_path, monkeypatch):
    write_meters(store.env | KEY)
    copy = tmp_path / "copy.db"
    assert lzreplay("export", METERS, store.source, "-o", copy, cwd=ROOT).returncode == 0
    assert copy.stat().st_mode & 0o077 == 0
    assert b"water" not in copy.read_bytes()
    assert run_sql(copy, "SELECT count(*) FROM stored_snapshots") == [(2,)]
    monkeypatch.setenv("CIPHER_KEY", KEY["CIPHER_KEY"])
    for harness in (ReplayHarness(Meters), ReplayHarness(Totals, application=Meters)):
        harness.verify(copy, harness.record(store.source))
    with closing(Meters(sqlite_env(copy))) as app:
        assert app.repository.get(id_of("water")).total == 10


def test_the_golden_export_still_has_its_digests(monkeypatch):
    golden = ROOT / "tests" / "golden" / "aggregates"
    monkeypatch.setenv("CIPHER_KEY", KEY["CIPHER_KEY"])
    ReplayHarness(Meters).verify(golden / "meters.db", ReplayFingerprint.load(golden / "meters.lzfp"))
    projection = ReplayHarness(Totals, application=Meters)
    projection.verify(golden / "meters.db", ReplayFingerprint.load(golden / "totals.lzfp"))


def test_part_of_a_stream_keeps_only_its_own_snapshots(sqlite, tmp_path):
    write_meters(sqlite.env, readings=8)
    export(sqlite.source, tmp_path / "copy.db", {str(id_of("water")): range(1, 6)})
    assert run_sql(tmp_path / "copy.db", "SELECT min(rowid), max(rowid) FROM stored_events") == [(10, 14)]
    assert run_sql(tmp_path / "copy.db", "SELECT originator_version FROM stored_snapshots") == [(3,)]


def test_part_of_the_whole_log_keeps_its_positions(sqlite, tmp_path):
    write_meters(sqlite.env)
    export(sqlite.source, tmp_path / "copy.db", {"log": [6, 9]}, Totals, application=Meters)
    fingerprint = ReplayHarness(Totals, application=Meters).record(tmp_path / "copy.db")
    assert [checkpoint.seq for checkpoint in fingerprint.checkpoints] == [-1, 6, 9]


def test_an_export_replaces_neither_its_store_nor_a_database_in_use(sqlite, tmp_path):
    write_meters(sqlite.env)
    keep = {str(id_of("gas")): None}
    with pytest.raises(ReplayUsageError, match="the store itself"):
        export(sqlite.source, tmp_path / "store.db", keep)
    with closing(Meters(sqlite_env(tmp_path / "live.db"))), pytest.raises(ReplayUsageError, match="in use"):
        export(sqlite.source, tmp_path / "live.db", keep)


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
def test_the_earlier_export_survives_a_full_disk(sqlite, tmp_path):
    import resource

    write_meters(sqlite.env, readings=600)
    (tmp_path / "copy.db").write_text("earlier")
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with session_of(Meters, sqlite.source) as session:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            with pytest.raises(ReplayUsageError, match=r"cannot write .*copy\.db"):
                session.source.export(
                    tmp_path / "copy.db", dict.fromkeys(session.stream_ids()), overwrite=True
                )
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before
