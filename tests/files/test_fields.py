import json
from contextlib import closing

import pytest

from lzreplay import ReplayHarness, ReplayLog
from lzreplay._sources.reader import LogFileReader
from lzreplay.adapter import Request
from tests.files.logs import Tally, payloads, read, read_streams, refusal, streams_of, write

CLOUD = {"specversion": "1.0", "source": "/shop", "id": "x"}
CLOUD_EVENTS = [
    {**CLOUD, "type": "made", "sequence": "007", "data": {"n": 1}},
    {**CLOUD, "type": "signed", "sequence": "008", "data_base64": "/wA="},
    {**CLOUD, "type": "closed", "sequence": "010", "subject": "order-1"},
]


def test_events_with_no_seq_are_numbered_as_in_memory(tmp_path):
    path = write(tmp_path, '{"name": "a", "payload": 1}\n\n{"name": "b"}\n')
    assert (
        ReplayHarness(Tally).record(path).log_digest == ReplayLog.from_records([("a", 1), ("b", None)]).digest
    )


def test_cloud_events(tmp_path):
    path = write(tmp_path, CLOUD_EVENTS)
    assert read(path, name_field="type", payload_field="data", seq_field="sequence") == [
        (7, "made", {"n": 1}),
        (8, "signed", b"\xff\x00"),
        (10, "closed", None),
    ]
    assert "--name-field type" in refusal(path)
    assert "--payload-field data" in refusal(path, name_field="type")


def test_a_path_leads_through_objects_dotted_keys_and_json_text(tmp_path):
    records = [
        {"meta": {"at.n": 1, "type": "a"}, "meta.body": 5},
        {"meta": json.dumps({"at": {"n": 2}, "type": "b", "body": 6})},
    ]
    options = {"seq_field": "meta.at.n", "name_field": "meta.type", "payload_field": "meta.body"}
    assert read(write(tmp_path, records), **options) == [(1, "a", 5), (2, "b", 6)]


def test_a_flat_record_can_be_its_own_payload(tmp_path):
    path = write(tmp_path, [{"name": "add", "amount": 3}])
    assert "--payload-field ." in refusal(path)
    assert payloads(path, payload_field=".") == [{"name": "add", "amount": 3}]


def test_json_in_a_whole_record_is_decoded_when_asked(tmp_path):
    record = {"name": "add", "id": "007", "n": "7", "note": "[draft]", "data": '{"amount": 3}'}
    path = write(tmp_path, [record])
    assert payloads(path, payload_field=".") == [record]
    assert payloads(path, payload_field=".", payload_format="json") == [record | {"data": {"amount": 3}}]
    options = {"payload_field": ".", "payload_format": "json"}
    with closing(LogFileReader.open(Request(None, str(path), options, version=1))) as as_in_version_1:
        assert streams_of(as_in_version_1) == {"log": [(0, "add", record)]}


def test_a_record_may_lack_a_payload_if_its_other_fields_are_the_envelope(tmp_path):
    path = write(tmp_path, [{"name": "a", "at": 1}, {"name": "b", "at": 2, "payload": 5}])
    assert payloads(path) == [None, 5]
    harness = ReplayHarness(Tally)
    harness.record(path)
    assert harness.report.notes == {"fields_not_read": {"at"}}


def test_streams_are_split_and_numbered_each_by_itself(tmp_path):
    records = [
        {"id": id, "name": "a", "payload": n} for n, id in enumerate(["../x", 7, "../x", "a\0b", "a\0c"])
    ]
    assert read_streams(write(tmp_path, records), stream_field="id") == {
        "../x": [(0, "a", 0), (1, "a", 2)],
        "7": [(0, "a", 1)],
        "a\0b": [(0, "a", 3)],
        "a\0c": [(0, "a", 4)],
    }


@pytest.mark.parametrize(
    ("given", "seq"), [("12", 12), (12.0, 12), ("1970-01-01T01:00:01+01:00", 10**6), (2**63 - 1, 2**63 - 1)]
)
def test_a_seq_as_exports_spell_it(tmp_path, given, seq):
    assert read(write(tmp_path, [{"seq": given, "name": "a"}])) == [(seq, "a", None)]


@pytest.mark.parametrize("seq", [-1, "-1", 1.5, True, None, "", "x", "١", 1e18, [1], {}])  # noqa: RUF001
def test_what_is_not_a_seq_is_refused(tmp_path, seq):
    assert ":1: the seq in 'seq' is" in refusal(write(tmp_path, [{"seq": seq, "name": "a"}]))


A = {"name": "a"}


@pytest.mark.parametrize(
    ("records", "options", "line", "cause"),
    [
        ([A, {"type": "a"}], {}, 2, "--name-field type"),
        ([{"name": 5}], {}, 1, "--name-field"),
        ([{"name": None}], {"name_field": "name"}, 1, "is null"),
        ([{**A, "seq": 1}, A], {}, 2, "has no 'seq', unlike those before it"),
        ([A, {**A, "seq": 1}], {}, 2, "has a 'seq', unlike those before it"),
        ([A], {"seq_field": "version"}, 1, "no field 'version'"),
        ([{**A, "seq": 1}, {**A, "seq": 1}], {}, 2, "--stream-field"),
        ([{**A, "seq": seq} for seq in (2, 1, 3, 2)], {}, 4, "seq 2 appears twice"),
        ([{**A, "seq": 2, "id": id} for id in "xyx"], {"stream_field": "id"}, 3, "twice in stream 'x'"),
        ([{**A, "id": "x"}, A], {"stream_field": "id"}, 2, "no field 'id'"),
        ([{**A, "id": None}], {"stream_field": "id"}, 1, "is null"),
        ([{**A, "payload": 1}, {**A, "paylaod": 2}], {}, 2, "'paylaod'"),
        ([{**A, "payload": 1}], {"payload_field": "data"}, 1, "--payload-field payload"),
        ([A], {"payload_field": "data"}, 1, "no field 'data'"),
        ([{"e": {"name": "a", "data": 1}}], {"name_field": "e.name"}, 1, "--payload-field"),
        (
            [{"e": {"name": "a", "data": 1}}, {"e": {"name": "a", "body": 1}}],
            {"name_field": "e.name", "payload_field": "e.data"},
            2,
            "e.body",
        ),
        ([{**A, "payload": '{"n": 1}'}, A], {}, 1, "--payload-format json"),
        ([{**A, "payload": "1"}, {**A, "payload": "x"}], {"payload_format": "json"}, 2, "not valid JSON"),
        ([{**CLOUD, **A, "data_base64": "!"}], {"payload_field": "data"}, 1, "base64"),
    ],
)
def test_a_record_that_does_not_fit_is_refused_with_the_way_out(tmp_path, records, options, line, cause):
    path = write(tmp_path, records)
    message = refusal(path, **options)
    assert message.startswith(f"{path}:{line}: ")
    assert cause in message


def test_json_held_as_text_is_decoded_or_kept_as_asked(tmp_path):
    path = write(tmp_path, [{**A, "payload": '{"n": 1}'}])
    assert payloads(path, payload_format="json") == [{"n": 1}]
    assert payloads(path, payload_format="text") == ['{"n": 1}']
    assert "is json or text" in refusal(path, payload_format="yaml")


def test_a_string_among_other_payloads_stays_a_string(tmp_path):
    assert payloads(write(tmp_path, [{**A, "payload": text} for text in ("[1]", "5")])) == ["[1]", "5"]
