"""Histories whose payloads were saved for people to read."""

import json
from base64 import b64decode, b64encode

import pytest
from lzreplay_adapters.temporal.history_json import parse_events

from lzreplay import ReplaySourceError
from tests.temporal.histories import (
    EDGES,
    HISTORIES,
    ORDER,
    TEMPORAL,
    against_history,
    events_of,
    log_digests,
    save,
)

SHIP = HISTORIES / "order-ok-ship.json"


def rewritten(part, rewrite, *, plain_lists=False):
    if isinstance(part, list):
        return [rewritten(member, rewrite, plain_lists=plain_lists) for member in part]
    if not isinstance(part, dict):
        return part
    if "encoding" in part.get("metadata", ()):
        is_plain = len(part["metadata"]) == 1 and b64decode(part["metadata"]["encoding"]) == b"json/plain"
        return rewrite(part, json.loads(b64decode(part["data"]))) if is_plain else part
    members = {key: rewritten(member, rewrite, plain_lists=plain_lists) for key, member in part.items()}
    return members["payloads"] if plain_lists and list(members) == ["payloads"] else members


FORMS = {
    "shorthand": lambda events: rewritten(events, lambda _, value: value, plain_lists=True),
    "bare values": lambda events: rewritten(events, lambda _, value: value),
    "decoded data": lambda events: rewritten(events, lambda payload, value: {**payload, "data": value}),
    "decoded metadata": lambda events: rewritten(
        events, lambda _, value: {"metadata": {"encoding": "json/plain"}, "data": value}
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("module", "history"), [("workflows", ORDER), ("edge_workflows", EDGES / "colours.json")]
)
def test_each_readable_form_agrees_with_unchanged_code(form, module, history, edited, tmp_path):
    readable = save(tmp_path / "h.json", FORMS[form](events_of(history)))
    assert events_of(readable) != events_of(history)
    assert against_history(edited(module).WORKFLOWS, readable) == []


@pytest.mark.parametrize("form", FORMS)
def test_a_change_is_caught_in_each_readable_form(form, edited, tmp_path):
    readable = save(tmp_path / "h.json", FORMS[form](events_of(SHIP)))
    [finding] = against_history(edited("workflows", "address, speed)", "address, 'slow')").Shipment, readable)
    assert (finding.expected, finding.actual) == ("'standard'", "'slow'")


def test_the_http_apis_two_forms_are_one_log():
    assert log_digests(TEMPORAL / "http" / "shorthand.json") == log_digests(TEMPORAL / "http" / "long.json")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "value", ["MQ==", "", {}, [], {"data": "MQ=="}, {"metadata": {"a": 1}}, 0, False, "é"]
)
def test_a_value_that_looks_like_a_stored_payload_is_still_a_value(value, form):
    events = events_of(SHIP)
    result = events[-1]["workflowExecutionCompletedEventAttributes"]["result"]["payloads"][0]
    result["data"] = b64encode(json.dumps(value).encode()).decode()
    [payload] = parse_events(FORMS[form](events))[
        -1
    ].workflow_execution_completed_event_attributes.result.payloads
    assert json.loads(payload.data) == value


def test_a_field_that_cannot_be_read_is_named_and_not_quoted():
    events = events_of(SHIP)
    events[1]["eventTime"] = "ada@example.org"
    with pytest.raises(ReplaySourceError, match="eventTime") as error:
        parse_events(events)
    assert "ada" not in str(error.value)
