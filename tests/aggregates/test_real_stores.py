"""One stream that is retired, unreadable or erased leaves the others checked."""

import pytest

from lzreplay import ReplayHarness, ReplayProofError
from tests.aggregates import house, models
from tests.aggregates.house import House, project_door, project_lamp
from tests.aggregates.models import Meters, id_of, write_meters
from tests.aggregates.stores import run_sql

GAS = id_of("gas")


def test_a_type_whose_class_is_gone_is_named_and_can_be_left_out(sqlite, faults):
    write_meters(sqlite.env)
    sql = "UPDATE stored_events SET {0} = replace({0}, 'models:Meter', 'gone:Dial') WHERE originator_id = ?"
    for column in ("topic", "state"):
        run_sql(sqlite.source, sql.format(column), GAS.hex)
    harness = ReplayHarness(Meters)
    with pytest.raises(ReplayProofError):
        harness.record(sqlite.source)
    assert [(found.kind, found.type) for found in harness.report.findings] == [("raised", "Dial")]
    harness = ReplayHarness(Meters, exclude_type="Dial")
    fingerprint = harness.record(sqlite.source)
    faults.add("total")
    assert {found.stream for found in harness.check(sqlite.source, fingerprint)} == {str(id_of("water"))}


def test_the_type_of_an_immutable_aggregate_is_what_its_projector_makes(sqlite):
    house.write_house(sqlite.env)
    harness = ReplayHarness(House, projector=[project_lamp, project_door], exclude_type="Lamp")
    assert list(harness.record(sqlite.source).stream_ids) == [str(id_of("door"))]


def test_a_long_first_stream_under_a_lost_key_can_be_left_out(sqlite):
    write_meters(sqlite.env | models.OTHER_KEY, ["gas"], readings=60)
    write_meters(sqlite.env | models.KEY, ["water"])
    assert len(ReplayHarness(Meters(models.KEY), exclude_stream=GAS).record(sqlite.source).stream_ids) == 1


def test_an_erased_stream_whose_snapshots_remain_leaves_the_others_checked(sqlite, faults):
    write_meters(sqlite.env)
    fingerprint = ReplayHarness(Meters).record(sqlite.source)
    run_sql(sqlite.source, "DELETE FROM stored_events WHERE originator_id = ?", GAS.hex)
    harness = ReplayHarness(Meters, allow_deleted=True)
    harness.verify(sqlite.source, fingerprint)
    faults.add("total")
    assert {found.stream for found in harness.check(sqlite.source, fingerprint)} == {str(id_of("water"))}
