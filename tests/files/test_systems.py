"""Each system's export, read with `--format`."""

import json
import re
import shlex
from decimal import Decimal
from pathlib import Path

import pytest

from lzreplay import ReplayHarness
from lzreplay._sources.formats import FORMATS
from lzreplay._sources.reader import LogFileReader
from lzreplay.adapter import Request
from tests.files.logs import Tally, export, payloads, read, read_streams, refusal, write
from tests.manual.pages import Page, mentions

EXPORTS = Path(__file__).parent / "exports"
ACCOUNT = "00000000-0000-4000-8000-00000000000"
WALLETS = {"wallet-1": [(0, "Credited"), (1, "Debited"), (2, "Closed")], "wallet-2": [(0, "Credited")]}
SEATS = {"seats/0": [(0, "SeatsHeld"), (1, "SeatsFreed")], "seats/1": [(0, "SeatsHeld")]}
CHANGE = {"before": None, "after": {"id": 1}, "source": {"table": "bins"}, "op": "c"}
KAFKA = {"topic": "t", "partition": 0, "offset": 4}


def names(source, **options):
    return {id: [event[:2] for event in events] for id, events in read_streams(source, **options).items()}


@pytest.mark.parametrize(
    ("file", "format", "expected"),
    [
        ("cloudevents.jsonl", "cloudevents", {"/shop": [(1, "made"), (2, "signed"), (3, "closed")]}),
        ("kcat_compacted.jsonl", "kcat", {"profiles/0": [(n, "profiles") for n in range(3)]}),
        ("debezium_kcat.jsonl", "debezium", {"shop.public.bins/0": [(0, "c"), (1, "d"), (2, "tombstone")]}),
        ("dynamodb_lambda.json", "dynamodb", {"log": [(0, "INSERT"), (1, "MODIFY")]}),
        ("dynamodb_get_records.json", "dynamodb", {"log": [(0, "INSERT"), (1, "MODIFY")]}),
        ("kurrent_feed.json", "kurrent", {"bin-1": [(0, "Filled"), (1, "Emptied")]}),
        (
            "marten.json",
            "marten",
            {f"{ACCOUNT}1": [(1, "credited"), (2, "debited")], f"{ACCOUNT}2": [(1, "credited")]},
        ),
        ("message_db.csv", "message-db", WALLETS),
    ],
)
def test_the_error_names_the_format_and_the_format_reads_the_export(tmp_path, file, format, expected):
    path = EXPORTS / file
    assert f"--format {format}" in refusal(path)
    assert names(path, format=format) == expected
    assert type(next(iter(read_streams(path, format=format).values()))[0][2]) is dict
    fingerprint = ReplayHarness(Tally, format=format).record(path)
    ReplayHarness(Tally).verify(path, fingerprint)
    ReplayHarness(Tally).verify(export(path, tmp_path / "out.jsonl", format=format), fingerprint)


def test_every_format_is_in_the_guide_and_another_is_refused():
    guide = Page.at("docs/guides/log-files.md").text
    assert all(mentions(guide, f"--format {name}") for name in FORMATS)
    assert "--format is one of cloudevents, kcat" in refusal(EXPORTS / "marten.json", format="axon")


def test_each_command_in_the_guides_table_reads_its_systems_export(tmp_path):
    table = write(tmp_path, 'id,type,payload\n1,made,"{""kg"": 1}"\n')
    exports = {
        "Any PostgreSQL table": table,
        "Any SQLite table": table,
        "CloudEvents": "cloudevents.jsonl",
        "Kafka": "kcat_headers.jsonl",
        "Debezium": "debezium_kcat.jsonl",
        "DynamoDB Streams": "dynamodb_get_records.json",
        "KurrentDB": "kurrent_feed.json",
        "Marten": "marten.json",
        "Message DB": "message_db.csv",
    }
    row = r"^\| ([\w ]+) \|.*`lzreplay record app:Subject \S+ (.*) -o app.lzfp` \|$"
    flags = dict(re.findall(row, Page.at("docs/guides/log-files.md").text, re.M))
    assert flags.keys() == exports.keys()
    for system, file in exports.items():
        words = shlex.split(flags[system])
        names = (flag.removeprefix("--").replace("-", "_") for flag in words[::2])
        harness = ReplayHarness(Tally, **dict(zip(names, words[1::2], strict=True)))
        harness.record(EXPORTS / file)
        assert harness.report.events, system


def test_the_reference_shows_a_real_exported_record(tmp_path):
    [record] = Page.at("docs/reference/log-files.md").blocks("json")
    assert read_streams(write(tmp_path, record)) == {"/oslo": [(0, "paid", {"amount": Decimal("1.50")})]}


def test_a_wrapper_needs_no_format():
    events = read(EXPORTS / "dynamodb_lambda.json", name_field="eventName", payload_field="dynamodb")
    assert [payload["NewImage"]["kg"] for _, _, payload in events] == [{"N": "1"}, {"N": "2"}]


def test_one_category_of_message_db_has_the_digests_of_its_csv():
    harness = ReplayHarness(Tally, format="message-db", stream="wallet-*")
    harness.verify(EXPORTS / "message_db.csv", harness.record(EXPORTS / "message_db.jsonl"))
    assert (harness.report.streams, harness.report.events) == (2, 4)


def test_a_header_can_name_the_event(tmp_path):
    assert names(EXPORTS / "kcat_headers.jsonl", format="kcat", name_field="headers.event_type") == SEATS
    lists = [["type", "a", "x", "type", "type", "b", "none", None], [{"key": "type", "value": "c"}]]
    path = write(tmp_path, [{"headers": headers, "payload": 1} for headers in lists] + [{"payload": None}])
    assert [name for _, name, _ in read(path, name_field="headers.type")] == ["b", "c", "tombstone"]
    assert "no field 'headers.x'" in refusal(path, name_field="headers.x")


@pytest.mark.parametrize("payload_field", ["payload", "payload.town"])
def test_a_tombstone_is_an_event_where_the_payload_holds_the_name(payload_field):
    options = {"name_field": "payload.type", "seq_field": "offset", "payload_field": payload_field}
    if payload_field == "payload":
        options["payload_format"] = "json"
    assert read(EXPORTS / "kcat_compacted.jsonl", **options)[2] == (2, "tombstone", None)


def test_a_payload_that_kcat_could_not_decode_is_no_tombstone(tmp_path):
    path = write(tmp_path, [{**KAFKA, "payload": None, "payload_error": "unknown schema"}])
    assert "could not decode" in refusal(path, format="kcat", name_field="payload.type")


@pytest.mark.parametrize(
    ("change", "tombstone"),
    [
        (CHANGE, None),
        ({"schema": {}, "payload": CHANGE}, {"schema": None, "payload": None}),
        ({**KAFKA, "payload": json.dumps(CHANGE)}, {**KAFKA, "offset": 0, "payload": None}),
    ],
)
def test_a_change_from_debezium_is_the_same_in_each_envelope(tmp_path, change, tombstone):
    (events,) = read_streams(write(tmp_path, [tombstone, change]), format="debezium").values()
    assert [event[1:] for event in events] == [("tombstone", None), ("c", CHANGE)]


def test_kurrent_from_its_python_client_and_a_feed_with_no_data(tmp_path):
    event = {"type": "Filled", "data": '{"kg": 1}', "stream_name": "bin-1", "stream_position": 3}
    assert read_streams(write(tmp_path, [event]), format="kurrent") == {"bin-1": [(3, "Filled", {"kg": 1})]}
    feed = json.loads((EXPORTS / "kurrent_feed.json").read_text())
    del feed["entries"][0]["data"]
    assert "embed=tryharder" in refusal(write(tmp_path, [feed]), format="kurrent")


def test_a_null_in_a_cloud_event_is_unset(tmp_path):
    event = {"specversion": "1.0", "source": "/a", "type": "t", "sequence": None}
    path = write(tmp_path, [event | {"data": None, "data_base64": "aGk="}, event | {"data_base64": None}])
    options = {"name_field": "type", "payload_field": "data"}
    assert payloads(path, **options) == [b"hi", None]
    assert read_streams(path, format="cloudevents") == {"/a": [(0, "t", b"hi"), (1, "t", None)]}
    as_in_version_1 = LogFileReader.open(Request(None, str(path), options, version=1))
    assert [event.payload for event in as_in_version_1.events("log")] == [None, None]
    as_in_version_1.close()


def test_a_topic_of_debezium_may_change_its_envelope(tmp_path):
    values = [{"schema": {}, "payload": CHANGE}, CHANGE, {"schema": None, "payload": None}]
    path = write(
        tmp_path, [KAFKA | {"offset": n, "payload": json.dumps(one)} for n, one in enumerate(values)]
    )
    events = [(0, "c", CHANGE), (1, "c", CHANGE), (2, "tombstone", None)]
    assert read_streams(path, format="debezium") == {"t/0": events}


def test_the_bytes_of_a_cloud_event_are_decoded_on_request(tmp_path):
    path = write(tmp_path, [{"specversion": "1.0", "source": "log", "type": "t", "data_base64": "WzFd"}])
    assert payloads(path, format="cloudevents", payload_format="json") == [[1]]
