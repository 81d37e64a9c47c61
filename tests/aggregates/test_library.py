"""What the adapter assumes of `eventsourcing`, beyond its documented API."""

from types import SimpleNamespace
from unittest.mock import patch

from eventsourcing.application import Application
from eventsourcing.persistence import EventStore, Tracking
from eventsourcing.system import ProcessApplication
from lzreplay_adapters.aggregates import library

from lzreplay import ReplayFingerprint, ReplayHarness
from tests.aggregates.models import KEY, NOON, Meter, Meters
from tests.support import ROOT


def test_saving_and_processing_both_go_through_one_method():
    class Follower(ProcessApplication):
        def policy(self, domain_event, processing_event):
            processing_event.collect_events(Meter("oil"))

    with patch.object(Application, library.RECORD, return_value=[]) as record:
        Application().save(Meter("gas"))
        Follower().process_event(Meter("gas").collect_events()[0], Tracking("Meters", 1))
    saved = [meter.name for call in record.call_args_list for meter in call.args[0].aggregates.values()]
    assert saved == ["gas", "oil"]


def test_an_aggregate_keeps_its_unsaved_events_and_its_times_under_these_names():
    meter = Meter("gas")
    assert list(vars(meter)[library.PENDING_EVENTS]) == meter.collect_events() != []
    assert [vars(meter)[name] for name in library.TIMESTAMPS] == [NOON, NOON]


def test_a_fingerprint_from_one_version_holds_on_each_other_and_still_shows_a_change(faults):
    golden, harness = ROOT / "tests" / "golden" / "aggregates", ReplayHarness(Meters(KEY))
    fingerprint = ReplayFingerprint.load(golden / "meters-on-9.5.lzfp")
    harness.verify(golden / "meters.db", fingerprint)
    faults.add("total")
    assert {(found.seq, found.label) for found in harness.check(golden / "meters.db", fingerprint)} == {
        (4, "total")
    }


def test_an_instance_holds_its_settings():
    assert library.settings_of(Meters({"METERS_COLOUR": "red"})).get("COLOUR") == "red"


def test_an_event_leads_to_the_method_that_applies_it():
    meter = Meter("gas")
    meter.read(1)
    assert [library.handler_of(event).__name__ for event in meter.collect_events()] == ["__init__", "read"]


def test_an_event_store_writes_only_through_its_recorders_insert_events():
    inserted = []
    store = SimpleNamespace(mapper=Meters().mapper, recorder=SimpleNamespace(insert_events=inserted.extend))
    EventStore.put(store, Meter("gas").collect_events())
    assert [stored.originator_version for stored in inserted] == [1]
