"""What a subject gets for a number, and what the log digest keeps of it."""

import json
import stat
from decimal import Decimal

import msgpack
import msgspec
import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayLogMismatchError
from tests.files.logs import Tally, export, payloads, refusal, same, write

LONG = '{"seq": 1, "name": "priced", "payload": {"price": [33.3333333333333333], "fee": 1.50, "count": 2}}\n'
DECIMALS = {"price": [Decimal("33.3333333333333333")], "fee": Decimal("1.50"), "count": 2}


def given_to_a_subject(source, **options):
    given = []

    class Keeper(Tally):
        def apply(self, event):
            super().apply(event)
            given.append(event.payload)

    ReplayHarness(Keeper, **options).record(source)
    return given[0]


@pytest.mark.parametrize("exported", [False, True])
def test_a_subject_gets_what_json_loads_gives(tmp_path, exported):
    source = write(tmp_path, LONG)
    payload = given_to_a_subject(export(source, tmp_path / "out.jsonl") if exported else source)
    assert same(payload, json.loads(LONG)["payload"])
    # Like orjson, msgspec refuses a subclass of float.
    assert msgspec.json.encode(payload["price"]) == b"[33.333333333333336]"


def test_a_digit_that_no_float_holds_still_changes_the_log(tmp_path):
    fingerprint = ReplayHarness(Tally).record(write(tmp_path, LONG))
    with pytest.raises(ReplayLogMismatchError):
        ReplayHarness(Tally).verify(write(tmp_path, LONG.replace("33]", "34]")), fingerprint)


def test_a_changed_payload_is_found_in_a_log_with_long_numbers(tmp_path):
    class Popping(Tally):
        def apply(self, event):
            self.last = event.payload.pop("fee")

    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(Popping).record(write(tmp_path, LONG))
    assert (caught.value.first.kind, caught.value.first.path) == ("event_mutated", "payload['fee']")
    ReplayHarness(Tally).prove(write(tmp_path, LONG), fresh=False)


def test_decimals_are_as_written_and_survive_an_export(tmp_path):
    source = write(tmp_path, LONG)
    assert same(given_to_a_subject(source, numbers="decimal"), DECIMALS)
    fingerprint = ReplayHarness(Tally, numbers="decimal").record(source)
    ReplayHarness(Tally).verify(source, fingerprint)
    ReplayHarness(Tally).verify(export(source, tmp_path / "out.jsonl", numbers="decimal"), fingerprint)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ([{"name": "a", "payload": "[0.10]"}], {"payload_format": "json"}),
        ([{"name": "a", "body": '{"data": [0.10]}'}], {"payload_field": "body.data"}),
    ],
)
def test_decimals_reach_into_json_held_as_text(tmp_path, content, options):
    assert same(payloads(write(tmp_path, content), numbers="decimal", **options), [[Decimal("0.10")]])


def test_a_binary_float_becomes_its_shortest_decimal(tmp_path):
    source = write(tmp_path, msgpack.packb({"name": "a", "payload": [0.1]}))
    assert same(payloads(source, numbers="decimal"), [[Decimal("0.1")]])


def test_another_kind_of_number_is_refused(tmp_path):
    assert "float or decimal" in refusal(write(tmp_path, LONG), numbers="fraction")


@pytest.mark.parametrize("name", ["out.jsonl", "out.msgpack"])
def test_an_export_keeps_the_order_of_keys_and_is_private(tmp_path, name):
    payload = {"plate": {"z": 1, "a": 2}, "mug": {"$z": 1}, "cup": [{"y": 1, "b": 2}]}
    exported = export(write(tmp_path, [{"name": "a", "payload": payload}]), tmp_path / name)
    assert json.dumps(payloads(exported)) == json.dumps([payload])
    assert stat.S_IMODE(exported.stat().st_mode) == 0o600
