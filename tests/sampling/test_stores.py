import runpy
import shutil
import sqlite3
from contextlib import closing

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from lzreplay_adapters.aggregates import stores

from lzreplay import ReplayHarness, Sample, load_project, run
from tests.followers import billing
from tests.followers.conftest import on_sqlite
from tests.postgres import scratch_database
from tests.shop import sqlite_env
from tests.support import CASES, lzreplay, lzreplay_json, suggested

FILLING = runpy.run_path(str(CASES / "parcels" / "fill.py"))


def test_a_configured_sample_catches_an_edit_to_each_rare_thing(tmp_path):
    model = shutil.copy(CASES / "parcels" / "parcels.py", tmp_path / "parcels.py")
    (tmp_path / "lzreplay.toml").write_text(
        '[checks.post]\nsubject = "parcels:Post"\nsource = "replay/post"\nfingerprint = "replay/post.lzfp"\n'
        '[checks.live]\nsubject = "parcels:Post"\nsource = "stores/*.db"\n'
    )
    (below := tmp_path / "below").mkdir()
    FILLING["fill"](below / "store.db", 150, 10)
    project = load_project(tmp_path)
    with project.entered():
        refused = run(project.check("live", source=below / "store.db"), Sample())
    assert "no sample is written there" in str(refused.errors)
    done = lzreplay("sample", "post", "--from", "store.db", "--max-events", 150, cwd=below)
    assert "to replay/post/sample-post.db, out of" in done.stdout
    code, recorded = lzreplay_json(*suggested(done.stdout, "record"), cwd=tmp_path)
    assert (code, recorded["streams"] < 60) == (0, True)

    text = model.read_text()
    for edit in FILLING["EDITS"].values():
        text = text.replace(*edit)
    model.write_text(text)
    found = {
        (one["event"], one["label"]) for one in lzreplay_json("verify", "post", cwd=tmp_path)[1]["findings"]
    }
    assert found >= {
        ("Parcel.Seized", "status"),
        ("Parcel.Weighed", "grams"),
        ("Parcel.Charged", "fees"),
        ("Parcel.Booked", "country"),
    }


class Dog(Aggregate):
    @event("Born")
    def __init__(self):
        self.walks = 0

    @event("Walked")
    def walk(self):
        self.walks += 1


class Kennel(Application):
    is_snapshotting_enabled = True


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield tmp_path / "kennel.db", sqlite_env(tmp_path / "kennel.db")
    else:
        with scratch_database() as database:
            yield database.reader_url, database.eventsourcing_env


def test_ids_are_paged_and_the_one_stream_with_a_snapshot_is_taken(store, tmp_path, monkeypatch):
    source, env = store
    with closing(Kennel(env)) as kennel:
        dogs = [Dog() for _ in range(30)]
        for dog in dogs * 2:
            dog.walk()
        dogs[0].walk()
        kennel.save(*dogs)
        kennel.take_snapshot(dogs[0].id, 2)
    monkeypatch.setattr(stores, "PAGE_ROWS", 7)
    monkeypatch.delattr(stores.Store, "stream_ids")
    report = ReplayHarness(Kennel).sample(source, tmp_path / "sample.db")
    assert report.details["source"] == {"streams": 30, "events": 91}
    assert report.streams <= 7
    with closing(sqlite3.connect(tmp_path / "sample.db")) as sample:
        assert sample.execute("SELECT originator_id FROM stored_snapshots").fetchall() == [(dogs[0].id.hex,)]


@pytest.mark.parametrize("system", ["chain", "joined"])
def test_the_log_that_followers_are_given_is_cut_to_a_prefix(system, tmp_path, monkeypatch):
    (folder := tmp_path / "stores").mkdir()
    env = on_sqlite(folder)

    def sell(*amounts):
        with closing(billing.Orders(env)) as orders, closing(billing.Payments(env)) as payments:
            for cents in amounts:
                order = billing.Order(cents)
                order.ship()
                orders.save(order)
                payments.save(billing.Payment(order.id, cents))

    sell(100, 100, 250, *[100] * 8)
    harness = ReplayHarness(getattr(billing, system))
    source, output = (
        (folder / "orders.db", tmp_path / "s.db") if system == "chain" else (folder, tmp_path / "s")
    )
    report = harness.sample(source, output)
    assert report.summary.startswith("wrote the first ")
    assert report.events <= 9
    fingerprint = harness.record(output)
    assert harness.sample(source, output).summary.startswith("nothing was added")
    with monkeypatch.context() as patch:
        patch.setattr(billing, "owed", lambda cents: min(cents, 200))
        assert harness.check(output, fingerprint)
    sell(900, 100)
    assert harness.sample(source, output).summary.startswith("added ")
    harness.verify(output, fingerprint, allow_appended=True)
