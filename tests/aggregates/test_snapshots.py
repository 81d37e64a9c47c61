import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness
from tests.aggregates.models import Meter, Meters, id_of, write_meters
from tests.aggregates.stores import run_sql
from tests.shop import APP, copy_shop, fill_store
from tests.support import git, lzreplay

GAS = f"originator_id = '{id_of('gas').hex}'"


@pytest.fixture
def source(sqlite):
    """Each meter has 9 events, and snapshots at versions 3, 6 and 9."""
    write_meters(sqlite.env, readings=8)
    return sqlite.source


def findings(source, stride=1, **options):
    return ReplayHarness(Meters, stride, **options).check(
        source, ReplayHarness(Meters, stride).record(source)
    )


def edit_snapshots(source, old, new, versions="1 = 1"):
    run_sql(
        source,
        f"UPDATE stored_snapshots SET state = replace(state, ?, ?) WHERE {GAS} AND {versions}",
        old,
        new,
    )


@pytest.mark.parametrize("stride", [1, 4, 100])
def test_a_wrong_snapshot_is_found_at_any_stride_and_reported_once(source, stride):
    edit_snapshots(source, "[1,2,3", "[1,2,7")
    [found] = findings(source, stride)
    assert (found.kind, found.seq, found.path, found.expected, found.actual) == (
        "snapshot",
        6,
        "readings[2]",
        "7",
        "3",
    )


def test_an_ignored_attribute_is_ignored_in_snapshots(source):
    edit_snapshots(source, "[1,2,3", "[1,2,7")
    assert findings(source, ignore="read*") == ()


def test_a_snapshot_that_does_not_load_is_a_finding_and_the_replay_goes_on(source):
    edit_snapshots(source, "models:Meter", "models:Gauge", "originator_version = 3")
    edit_snapshots(source, '"total":36', '"total":36.0')
    assert [(found.seq, found.label, "TopicError" in str(found)) for found in findings(source)] == [
        (3, None, True),
        (9, "total", False),
    ]


def test_a_snapshot_ahead_of_its_events_is_a_finding(source):
    run_sql(source, f"DELETE FROM stored_events WHERE {GAS} AND originator_version > 7")
    assert [(found.kind, found.seq) for found in findings(source)] == [("snapshot", 9)]
    assert findings(source, jobs=2) == findings(source)


def test_recording_warns_of_a_wrong_snapshot_and_the_advice_clears_it(source):
    edit_snapshots(source, '"total":36', '"total":987')
    harness = ReplayHarness(Meters)
    fingerprint = harness.record(source)
    [warning] = harness.report.notes["snapshots_that_verify_will_reject"]
    [found] = harness.check(source, fingerprint)
    for advice in (warning, found.detail):
        assert "upcast the snapshot, or delete it" in advice
        assert "987" not in advice
    run_sql(source, f"DELETE FROM stored_snapshots WHERE {GAS} AND originator_version = {found.seq}")
    harness.verify(source, fingerprint)


def test_a_wrong_snapshot_that_a_later_one_replaces_is_only_listed(source):
    edit_snapshots(source, "[1,2", "[1,7", "originator_version < 9")
    harness = ReplayHarness(Meters)
    harness.verify(source, harness.record(source))
    [note] = harness.report.notes["wrong_snapshots_of_earlier_versions"]
    assert note == f"Meter {id_of('gas')} at version 3, 6 (readings)"


def test_snapshots_are_only_listed_while_snapshotting_is_off(source, monkeypatch):
    edit_snapshots(source, "[1,2", "[1,7")
    monkeypatch.setattr(Meters, "snapshotting_intervals", {})
    harness = ReplayHarness(Meters)
    fingerprint = harness.verify(source, harness.record(source))
    [note] = harness.report.notes["snapshots_never_loaded"]
    assert "IS_SNAPSHOTTING_ENABLED=y" in note
    monkeypatch.setenv("IS_SNAPSHOTTING_ENABLED", "y")
    assert [found.label for found in harness.check(source, fingerprint)] == ["readings"]


def test_a_wrong_snapshot_among_appended_events_is_found(sqlite):
    write_meters(sqlite.env, ["water"])
    fingerprint = ReplayHarness(Meters).record(sqlite.source)
    write_meters(sqlite.env, ["gas"])
    ReplayHarness(Meters).verify(sqlite.source, fingerprint, allow_appended=True)
    edit_snapshots(sqlite.source, "[1,2", "[1,7")
    with pytest.raises(ReplayDivergenceError, match="readings differs from the stored snapshot"):
        ReplayHarness(Meters).verify(sqlite.source, fingerprint, allow_appended=True)


@pytest.mark.parametrize(
    ("added", "headline"),
    [
        ("class_version = 2", "the stored snapshot does not load"),
        (
            "class_version = 2; upcast_v1_v2 = staticmethod(lambda state: state.update(gift=None))",
            "gift differs from the stored snapshot",
        ),
    ],
)
def test_compare_loads_the_snapshots_with_the_new_code(tmp_path, added, headline):
    fill_store(copy_shop(tmp_path), orders=1)
    for command in (["init"], ["add", "shop"], ["commit", "-m", "Open the shop"]):
        git(*command, cwd=tmp_path)
    domain = tmp_path / "shop" / "domain.py"
    domain.write_text(domain.read_text().replace("Order(Aggregate):", f"Order(Aggregate):\n    {added}"))
    done = lzreplay("compare", APP, "shop.db", "--against", "HEAD", cwd=tmp_path)
    assert (done.returncode, headline in done.stdout) == (1, True)


def test_a_rename_does_not_excuse_a_snapshot_with_the_old_name(source, monkeypatch):
    fingerprint = ReplayHarness(Meters).record(source)
    original = Meter.__init__

    def rename(self, name):
        original(self, name)
        self.title = vars(self).pop("name")

    monkeypatch.setattr(Meter, "__init__", rename)
    found = ReplayHarness(Meters, rename={"name": "title"}).check(source, fingerprint)
    assert {(one.kind, one.label) for one in found} == {("snapshot", "name"), ("snapshot", "title")}
