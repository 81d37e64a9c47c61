"""What a suite's applications store is kept, and a folder of such stores is one source."""

import weakref
from contextlib import closing
from uuid import uuid4

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate
from eventsourcing.persistence import EventStore, IntegrityError
from lzreplay_adapters.aggregates.adapter import AggregatesAdapter

from lzreplay import ReplayHarness, ReplaySourceError, ReplayUsageError
from tests.aggregates import models
from tests.aggregates.models import Meters, Totals, fill_meters, id_of
from tests.aggregates.stores import contents, run_sql
from tests.support import ROOT, git, lzreplay_json

GAS, WATER = id_of("gas"), id_of("water")


@pytest.fixture
def capture():
    with AggregatesAdapter.capture() as capture:
        yield capture


def versions(path, table="stored_events"):
    return [version for (version,) in run_sql(path, f"SELECT originator_version FROM {table} ORDER BY 1")]


def read_gas(app, units):
    meter = app.repository.get(GAS)
    meter.read(units)
    app.save(meter)


@pytest.fixture
def folder(capture, tmp_path):
    """Two tests used the same ids. Only the second read 3 units."""
    for name, readings in (("test_few", 2), ("test_many", 4)):
        fill_meters(Meters(), readings=readings)
        capture.save(tmp_path, name)
    return tmp_path / "meters"


def test_a_closed_store_is_kept_in_stored_form_with_its_snapshots(capture, store, tmp_path):
    models.write_meters(store.env | models.KEY | models.ZLIB)
    (path,) = capture.save(tmp_path / "out", "test_it")
    assert path == tmp_path / "out" / "meters" / "test_it.db"
    assert versions(path, "stored_snapshots") == [3, 3]
    assert b"water" not in path.read_bytes()
    harness = ReplayHarness(Meters(models.KEY | models.ZLIB))
    harness.verify(path, harness.record(store.source))


def test_a_dropped_application_is_not_kept_alive(capture, tmp_path):
    app = weakref.ref(fill_meters(Meters()))
    assert app() is None
    assert len(capture.save(tmp_path, "test_it")) == 1


def test_a_test_gets_the_whole_of_each_stream_that_it_added_to(capture, tmp_path):
    app = fill_meters(Meters())
    capture.save(tmp_path, "test_first")
    assert capture.save(tmp_path, "test_idle") == []
    read_gas(app, 9)
    (path,) = capture.save(tmp_path, "test_next")
    assert (versions(path), versions(path, "stored_snapshots")) == ([1, 2, 3, 4, 5, 6], [3, 6])


def test_a_stream_that_was_begun_before_the_capture_is_whole(sqlite, tmp_path):
    app = fill_meters(Meters(sqlite.env))
    originals = Application.__init__, EventStore.put
    with AggregatesAdapter.capture() as capture:
        read_gas(app, 9)
        (path,) = capture.save(tmp_path, "test_it")
    app.close()
    assert versions(path) == [1, 2, 3, 4, 5, 6]
    assert (Application.__init__, EventStore.put) == originals


def test_a_stream_that_counts_from_zero_is_whole_in_a_second_instance(capture, sqlite, tmp_path, monkeypatch):
    monkeypatch.setattr(models.Meter, "INITIAL_VERSION", 0)
    models.write_meters(sqlite.env, ["gas"], readings=0)
    with closing(Meters(sqlite.env)) as app:
        read_gas(app, 9)
    assert list(map(versions, capture.save(tmp_path, "test_it"))) == [[0], [0, 1]]


def test_refused_events_and_those_of_emptied_tables_are_not_kept(capture, sqlite, tmp_path):
    with closing(Meters(sqlite.env)) as app:
        fill_meters(app, ["gas"])
        run_sql(sqlite.source, "DELETE FROM stored_events")
        run_sql(sqlite.source, "DELETE FROM stored_snapshots")
        fill_meters(app, ["gas"], readings=1)
        with pytest.raises(IntegrityError):
            fill_meters(app, ["gas"])
    (path,) = capture.save(tmp_path, "test_it")
    assert (versions(path), versions(path, "stored_snapshots")) == ([1, 2], [])


def test_what_a_test_defines_is_filed_under_the_project_or_left_out(capture, tmp_path, caplog):
    class Faked(Meters):
        pass

    class Toy(Aggregate):
        pass

    fill_meters(Faked(), ["gas"], readings=0).save(Toy())
    fill_meters(Meters())
    first, second = capture.save(tmp_path, "test_it")
    assert (first.name, second.name, first.parent.name) == ("test_it.db", "test_it~2.db", "meters")
    assert versions(first) == [1]
    assert "left out" in caplog.text


def test_capturing_again_replaces_nothing(capture, folder):
    (folder / "test_other.db").write_text("mine")
    before = contents(folder)
    for name in ("test_few", "test_other"):
        fill_meters(Meters(), ["oil"])
        capture.save(folder.parent, name)
    assert contents(folder) == before


def test_a_text_id_that_looks_like_a_uuid_stays_text(capture, tmp_path):
    from tests.aggregates.tickets import Ticket

    class Desk(Application[str]):
        pass

    Desk().save(Ticket(str(uuid4())), Ticket(uuid4().hex), Ticket("a/b"))
    (path,) = capture.save(tmp_path, "test_it")
    for source in (path, path.parent):
        assert len(ReplayHarness(Desk).record(source).stream_ids) == 3


def test_equal_ids_of_two_tests_are_two_streams(folder, faults):
    fingerprint = ReplayHarness(Meters).record(folder)
    faults.add("total")
    findings = ReplayHarness(Meters).check(folder, fingerprint)
    assert {found.stream for found in findings} == {f"test_many/{GAS}", f"test_many/{WATER}"}


def test_the_snapshots_of_a_folder_are_checked(folder):
    fingerprint = ReplayHarness(Meters).record(folder)
    run_sql(folder / "test_few.db", "UPDATE stored_snapshots SET state = replace(state, 'gas', 'oil')")
    (found,) = ReplayHarness(Meters).check(folder, fingerprint)
    assert (found.kind, found.stream, found.label) == ("snapshot", f"test_few/{GAS}", "name")


@pytest.mark.parametrize(("subject", "options"), [(Meters, {}), (Totals, {"application": Meters})])
def test_a_folder_can_be_exported_and_can_grow(capture, folder, tmp_path, subject, options):
    harness = ReplayHarness(subject, **options)
    fingerprint = harness.record(folder)
    harness.verify(harness.export(folder, tmp_path / "all.db"), fingerprint)
    with pytest.raises(ReplayUsageError, match="part of the source"):
        harness.export(folder, folder / "all.db")
    fill_meters(Meters())
    capture.save(tmp_path, "test_added")
    harness.verify(folder, fingerprint, allow_appended=True)


def test_a_projection_of_a_folder_shrinks(folder, tmp_path):
    code = "class Top:\n    def apply(self, event):\n        self.top = event.seq % 5 == {}\n"
    (tmp_path / "top.py").write_text(code.format(0))
    for command in (["init"], ["add", "top.py"], ["commit", "-m", "first"]):
        git(*command, cwd=tmp_path)
    (tmp_path / "top.py").write_text(code.format(40))
    options = "--application", "tests.aggregates.models:Meters", "--against", "HEAD", "-o", "small.db"
    _, report = lzreplay_json(
        "shrink", "top:Top", folder, *options, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}
    )
    (found,) = report["findings"]
    assert (found["stream"], found["seq"], versions(tmp_path / "small.db")) == ("test_few", 5, [2])


def test_workers_read_a_folder(folder):
    ReplayHarness(Meters, jobs=2).verify(folder, ReplayHarness(Meters).record(folder))


def test_a_folder_with_no_store_or_a_damaged_one_is_an_error(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(ReplaySourceError, match=r"no \.db file"):
        ReplayHarness(Meters).record(tmp_path / "empty")
    (folder / "bad.db").write_text("not a database" * 20)
    with pytest.raises(ReplaySourceError, match=r"bad\.db"):
        ReplayHarness(Meters).record(folder)
