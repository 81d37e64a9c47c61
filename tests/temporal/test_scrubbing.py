import json
from dataclasses import replace

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from lzreplay import Check, Export, Record, ReplayUsageError, run
from tests.leaks import bytes_in, logs_of, written
from tests.temporal.histories import (
    HISTORIES,
    ODD,
    ORDER,
    TOUR,
    against_history,
    events_of,
    log_digests,
    save,
)


class Reversed(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"ci"}, data=one.SerializeToString()[::-1]) for one in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(one.data[::-1]) for one in payloads]


def scrub_order(payload):
    """It knows the workflow's input, and none of the places that the customer is passed on to."""
    return (
        payload | {"customer": "nobody"} if isinstance(payload, dict) and "customer" in payload else payload
    )


def customer_of(path):
    [start, *_] = next(iter(logs_of(Check(None, path)).values()))
    return json.dumps(json.loads(start.payload["input"]["payloads"][0]["data"])["customer"]).encode()


def test_what_is_scrubbed_from_an_input_is_gone_from_the_commands_that_it_led_to(edited, tmp_path):
    workflows, secret = edited("workflows"), customer_of(ORDER)
    assert bytes_in(ORDER).count(secret) > 2
    notes, _ = written(Check(workflows, ORDER, scrub=scrub_order), tmp_path / "out")
    assert notes["copies_replaced"] == {"activity_task_scheduled.input"}
    assert secret not in bytes_in(tmp_path / "out")
    assert not against_history(workflows, tmp_path / "out")


def test_every_payload_and_message_passes_through_the_function(edited, tmp_path):
    tour = edited("tour_workflows")
    secrets = [b"first attempt", b"acme", b"gold", b'"red"', b"price"]
    assert all(one in bytes_in(TOUR) for one in secrets)
    written(Check(None, TOUR, scrub=lambda payload: "erased"), tmp_path / "erased")
    assert [one for one in secrets if one in bytes_in(tmp_path / "erased")] == []
    written(Check(None, TOUR, scrub=lambda payload: payload), tmp_path / "same")
    assert not against_history(tour.WORKFLOWS, tmp_path / "same", interceptor=tour.Tenant)


def test_a_sample_has_no_identity_or_stack_trace_and_the_same_digests(tmp_path):
    text = (HISTORIES / "order-failed.json").read_text()
    events = json.loads(text.replace('"message":', '"stackTrace": "secret.py", "message":'))["events"]
    for attributes in (one for event in events for one in event.values() if isinstance(one, dict)):
        attributes.update({"identity": "7@secret"} if "identity" in attributes else {})
        if "failure" in attributes:
            attributes["failure"]["stackTrace"] = "secret.py"
    events[1]["workflowTaskScheduledEventAttributes"]["taskQueue"] = {"name": "7@secret-1", "kind": 2}
    source = save(tmp_path / "in" / "a.json", events)
    written(Check(None, source), tmp_path / "out", as_sample=True)
    assert b"secret" not in bytes_in(tmp_path / "out")
    assert log_digests(tmp_path / "out") == log_digests(source)


@pytest.mark.usefixtures("cases_on_path")
@pytest.mark.parametrize(("other", "encoding"), [("codec:NonceCodec", b"binary/nonce"), (Reversed, b"ci")])
def test_an_encoded_history_is_written_only_with_a_codec_that_is_named(other, encoding, edited, tmp_path):
    workflows, options = edited("workflows"), {"codec": "codec:NonceCodec"}
    source = Check(
        workflows, ODD / "order-codec.json", options=options, scrub=scrub_order, encrypt_with=other
    )
    with pytest.raises(ReplayUsageError, match="needs --encrypt-with"):
        written(replace(source, encrypt_with=None), tmp_path / "out")
    _, check = written(source, tmp_path / "out")
    [log] = logs_of(check).values()
    assert log[0].payload["input"]["payloads"][0]["metadata"]["encoding"] == encoding
    assert b"customer" not in bytes_in(tmp_path / "out")
    assert run(check, Record()).passed
    assert not against_history(workflows, tmp_path / "out", codec=other)
    seen = []
    looking = replace(check, scrub=lambda payload: seen.append(payload) or payload, encrypt_with=other)
    written(looking, tmp_path / "again")
    assert seen[0]["customer"] == "nobody"


def test_a_run_that_cannot_be_decoded_is_dropped_and_listed(tmp_path):
    report = run(Check(None, ODD, scrub=scrub_order), Export(tmp_path / "out"))
    [dropped] = report.notes["dropped"]
    assert (report.streams, len(log_digests(tmp_path / "out")), "--codec" in dropped) == (3, 3, True)
    with pytest.raises(ReplayUsageError, match="no stream can be scrubbed"):
        written(Check(None, ODD / "order-codec.json", scrub=scrub_order), tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_a_folder_is_added_to_whole_or_not_at_all_and_keeps_no_unscrubbed_run(tmp_path):
    out, early = tmp_path / "out", save(tmp_path / "early.json", events_of(ORDER)[:25])
    for source in (early, HISTORIES / "broadcast.json"):
        written(Check(None, source), out, add=True)
    before = bytes_in(out)
    with pytest.raises(ReplayUsageError, match=r"cannot scrub event \d+ \(\w+\) of stream .* TypeError"):
        written(
            Check(None, HISTORIES, scrub=lambda payload: payload if payload != 309 else -"x"), out, add=True
        )
    with pytest.raises(ReplayUsageError, match=r"broadcast.* would stay as it is"):
        written(Check(None, ORDER, scrub=scrub_order), out, overwrite=True)
    assert bytes_in(out) == before
    written(Check(None, ORDER), out, add=True)
    assert log_digests(out) == log_digests(ORDER) | log_digests(HISTORIES / "broadcast.json")
