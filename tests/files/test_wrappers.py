"""Records inside a wrapper, such as {"events": [...]}."""

import json
from unittest import mock

import msgpack
import pytest

from lzreplay import ReplayHarness
from lzreplay._sources import log_file
from tests.files.logs import EVENTS, RECORDS, Tally, export, read, refusal, write

PAGES = [{"events": RECORDS[:1]}, {"events": []}, {"events": RECORDS[1:]}]
ORDER = {"type": "placed", "items": [{"name": "mug"}]}


@pytest.mark.parametrize("chunk_bytes", [4, 5, 7, 2**16])
def test_one_list_of_objects_is_the_records_and_the_other_fields_are_listed(tmp_path, chunk_bytes):
    wrapper = {"count": 123456.5e30, "tags": ["a"], "events": RECORDS, "errors": [], "next": None}
    path, harness = write(tmp_path, json.dumps(wrapper, indent=1)), ReplayHarness(Tally)
    with mock.patch.object(log_file, "CHUNK_BYTES", chunk_bytes):
        assert read(path) == EVENTS
    harness.record(path)
    assert harness.report.notes["fields_not_read"] == {"count", "tags", "errors", "next"}


def test_pages_follow_one_another(tmp_path):
    assert read(write(tmp_path, PAGES)) == read(write(tmp_path, PAGES[1:] + PAGES[:1])) == EVENTS


def test_with_several_lists_the_error_names_them(tmp_path):
    path = write(tmp_path, [{"links": [{"uri": "x"}], "events": RECORDS}])
    assert "the list 'links' or 'events', name it with --records-field" in refusal(path)
    assert read(path, records_field="events") == EVENTS


@pytest.mark.parametrize("encode", [json.dumps, msgpack.packb])
def test_the_list_may_be_named_by_a_path_in_each_page_of_an_array(tmp_path, encode):
    path = write(tmp_path, encode([{"name": "page", "data": page} for page in PAGES]))
    assert read(path, records_field="data.events") == EVENTS
    assert "there is no list 'data.rows'" in refusal(path, records_field="data.rows")


def test_an_export_opens_under_the_same_option(tmp_path):
    out = export(write(tmp_path, PAGES), tmp_path / "out.jsonl", records_field="events")
    assert read(out, records_field="events") == EVENTS
    as_array = export(out, tmp_path / "out.json")
    assert read(as_array, records_field="events") == EVENTS


def test_an_event_with_a_list_in_it_is_no_wrapper(tmp_path):
    assert "--name-field type" in refusal(write(tmp_path, [ORDER, ORDER]))
    assert read(write(tmp_path, [ORDER]), name_field="type", payload_field="items")[0][1] == "placed"
    cloud_event = {"specversion": "1.0", "type": "placed", "data": ORDER["items"]}
    assert "--format cloudevents" in refusal(write(tmp_path, [cloud_event]))
    assert "--records-field" in refusal(write(tmp_path, [{"name": "export", "events": RECORDS}]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"events": [{"name": "a"},\n{"name": }]}', ":2 (record 2): not valid JSON"),
        ('{"events": [{"name": "a"}, 5]}', "(record 2): a record must be an object"),
        ('{"events": [{"name": "a"}', "closing ]"),
        ('{"events": [{"name": "a"}], "events": []}', "appears twice"),
        ('{"events": [{"name": "a"}]}\n{"rows": []}', ":2: there is no list 'events'"),
        ('{"events": []}', "has no events"),
    ],
)
def test_a_damaged_wrapper_is_refused(tmp_path, content, cause):
    assert cause in refusal(write(tmp_path, content))


@pytest.mark.parametrize(
    ("wrapper", "path"),
    [
        ({"data": {"events": RECORDS}, "errors": [{"name": "Timeout", "payload": 1}]}, "data.events"),
        ({"events": [], "links": [{"name": "next"}]}, "events"),
        ({"data": None, "errors": [{"name": "Timeout"}]}, "errors"),
        (ORDER, "items"),
    ],
)
def test_a_list_that_may_not_be_the_events_must_be_named(tmp_path, wrapper, path):
    assert f"{path!r}" in refusal(write(tmp_path, [wrapper])).partition("If the events are in the list")[2]
