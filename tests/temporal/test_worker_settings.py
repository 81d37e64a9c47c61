"""The user's converter, codec, interceptors, plugins and runner."""

import asyncio
import dataclasses
import json
import pickle

import pytest
import temporalio.converter
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from lzreplay import ReplayHarness, ReplaySubjectError, ReplayUsageError
from tests.support import lzreplay_json
from tests.temporal.histories import HISTORIES, ODD, ORDER, TEMPORAL, against_history

ENCODED, SHIP = ODD / "order-codec.json", HISTORIES / "order-ok-ship.json"
OVERCHARGE = ("self.total - self.discount, str(", "self.total + 1, str(")


@pytest.fixture
def codec(cases_on_path):
    from codec import NonceCodec

    return NonceCodec()


@pytest.mark.parametrize("way", ["codec", "class", "converter", "function", "plugin"])
def test_encoded_payloads_are_compared_in_the_clear(way, codec, edited):
    converter = DataConverter(payload_codec=codec)
    options = {
        "codec": lambda: {"codec": codec},
        "class": lambda: {"codec": "codec:NonceCodec"},
        "converter": lambda: {"data_converter": converter},
        "function": lambda: {"data_converter": lambda: converter},
        "plugin": lambda: {
            "plugin": [
                pytest.importorskip("temporalio.plugin").SimplePlugin("ours", data_converter=converter)
            ]
        },
    }[way]()
    [finding] = against_history(edited("workflows", *OVERCHARGE).OrderSaga, ENCODED, **options)
    assert finding.path == "activity.charge.input[0]['cents']"


def test_the_command_takes_a_codec_and_misses_it(tmp_path):
    record = ("record", "workflows:OrderSaga", ENCODED, "-o", tmp_path / "out")
    code, report = lzreplay_json(*record, cwd=TEMPORAL)
    assert (code, report["findings"]) == (2, [])
    assert "encoded as binary/nonce. Give the worker's --codec" in json.dumps(report)
    assert lzreplay_json(*record, "--codec", "codec:NonceCodec", cwd=TEMPORAL)[0] == 0


class WrongCodec(PayloadCodec):
    def __init__(self, error=None):
        self.error, self.encoded = error, 0

    async def encode(self, payloads):
        self.encoded += 1
        return list(payloads)

    async def decode(self, payloads):
        if self.error:
            raise self.error
        return list(payloads)


@pytest.mark.parametrize(
    ("error", "cause"), [(None, "binary/nonce"), (ValueError("bad key"), "cannot decode.*ValueError at")]
)
def test_the_wrong_codec_is_not_the_workflows_fault(error, cause, edited):
    with pytest.raises(ReplaySubjectError, match=cause):
        against_history(edited("workflows").OrderSaga, ENCODED, codec=WrongCodec(error))


def test_a_codec_is_never_asked_to_encode_since_it_may_write_to_a_store(edited):
    codec = WrongCodec()
    assert against_history(edited("workflows").OrderSaga, ORDER, codec=codec) == []
    assert codec.encoded == 0


@pytest.mark.skipif(
    not hasattr(temporalio.converter, "ExternalStorage"), reason="this SDK has no external storage"
)
def test_external_storage_is_read_and_never_written(edited):
    stored = []

    class Shelf(temporalio.converter.StorageDriver):
        def name(self):
            return "shelf"

        async def store(self, context, payloads):
            stored.extend(Payload.FromString(payload.SerializeToString()) for payload in payloads)
            places = range(len(stored) - len(payloads), len(stored))
            return [temporalio.converter.StorageDriverClaim(claim_data={"at": str(at)}) for at in places]

        async def retrieve(self, context, claims):
            return [stored[int(claim.claim_data["at"])] for claim in claims]

    converter = DataConverter(
        external_storage=temporalio.converter.ExternalStorage([Shelf()], payload_size_threshold=0)
    )
    history = WorkflowHistory.from_json("", SHIP.read_text())
    sent = history.events[4].activity_task_scheduled_event_attributes.input.payloads
    references = asyncio.run(converter.encode(["1 Old Road", "standard"]))
    del sent[:]
    sent.extend(references)
    assert against_history(edited("workflows").Shipment, history, data_converter=converter) == []
    changed = edited("workflows", "print_label, address, speed", "print_label, address, 'slow'")
    [finding] = against_history(changed.Shipment, history, data_converter=converter)
    assert (finding.expected, finding.actual, len(stored)) == ("'standard'", "'slow'", 2)
    with pytest.raises(ReplaySubjectError, match="references to external storage"):
        against_history(changed.Shipment, history)
    stored.clear()
    with pytest.raises(ReplaySubjectError, match="cannot be retrieved"):
        against_history(changed.Shipment, history, data_converter=converter)


class Pickles(temporalio.converter.PayloadConverter):
    """Its bytes differ from the recorded ones even for equal values."""

    def to_payloads(self, values):
        return [
            Payload(metadata={"encoding": b"binary/pickle"}, data=pickle.dumps(value)) for value in values
        ]

    def from_payloads(self, payloads, type_hints=None):
        return [
            (json if payload.metadata["encoding"] == b"json/plain" else pickle).loads(payload.data)
            for payload in payloads
        ]


def test_other_encodings_are_compared_as_values(edited):
    converter = DataConverter(payload_converter_class=Pickles)
    assert against_history(edited("workflows").Shipment, SHIP, data_converter=converter) == []
    changed = edited("workflows", "return self.tracking", "return self.tracking.upper()")
    assert (
        against_history(changed.Shipment, SHIP, data_converter=converter)[0].actual == "'TRACK-STANDARD-10'"
    )


def test_pydantic_models_are_state(edited):
    from temporalio.contrib.pydantic import pydantic_data_converter

    models = ("from dataclasses import dataclass", "from pydantic import BaseModel", "@dataclass\n", "")
    models += ("class Line:", "class Line(BaseModel):", "class Order:", "class Order(BaseModel):")
    models += (
        "class Charge:",
        "class Charge(BaseModel):",
        "Charge(order.card, self.total - self.discount, str(",
    )
    models += ("Charge(card=order.card, cents=self.total - self.discount, idempotency_key=str(",)
    before, after = (
        edited(
            "workflows",
            *models,
            "self.total = subtotal + tax",
            f"self.total = subtotal + tax; self.line = order.lines[{at}]",
        )
        for at in (0, 1)
    )
    fingerprint = ReplayHarness(before.OrderSaga, data_converter=pydantic_data_converter, values=True).record(
        ORDER
    )
    [finding] = ReplayHarness(after.OrderSaga, data_converter=pydantic_data_converter).check(
        ORDER, fingerprint
    )
    assert finding.path == "line.qty"


def test_the_users_runner_is_the_one_that_runs(edited):
    nosy = edited("workflows", "return self.tracking", "open(__file__).close(); return self.tracking")
    assert against_history(nosy.Shipment, SHIP)[0].kind == "raised"
    members = SandboxRestrictions.invalid_module_members_default.with_child_unrestricted(
        "__builtins__", "open"
    )
    runner = SandboxedWorkflowRunner(
        dataclasses.replace(SandboxRestrictions.default, invalid_module_members=members)
    )
    assert against_history(nosy.Shipment, SHIP, runner=runner) == []


def test_a_workflow_outside_the_sandbox_is_checked_too(edited):
    changed = edited("workflows", "@workflow.defn\n", "@workflow.defn(sandboxed=False)\n", *OVERCHARGE)
    assert against_history(changed.OrderSaga, ORDER)[0].label == "activity.charge.input"


def test_a_dynamic_workflow_takes_any_type(written):
    pytest.importorskip("temporalio", "1.30", reason="older SDKs want typing.Sequence")
    module = written(
        "from collections.abc import Sequence\n"
        "from datetime import timedelta\n"
        "from temporalio import common, workflow\n"
        "@workflow.defn(dynamic=True)\n"
        "class Anything:\n"
        "    @workflow.run\n"
        "    async def run(self, args: Sequence[common.RawValue]):\n"
        "        self.args = args\n"
        "        limit = timedelta(seconds=30)\n"
        "        await workflow.execute_activity('print_label', args=args, start_to_close_timeout=limit)\n"
    )
    assert [finding.label for finding in against_history(module.Anything, SHIP)] == ["workflow.result"]


@pytest.mark.parametrize(
    "option", ["codec", "data_converter", "interceptor", "plugin", "runner", "failure_type"]
)
def test_the_wrong_kind_of_object_is_refused(option, edited):
    with pytest.raises(ReplayUsageError, match=f"--{option.replace('_', '-')} takes"):
        against_history(edited("workflows").Shipment, SHIP, **{option: 5})


def test_subjects_that_cannot_run_are_errors(edited):
    module = edited("workflows")
    with pytest.raises(ReplaySubjectError, match=r"has no @workflow\.defn"):
        against_history([module.Shipment, module.Order], SHIP)
    with pytest.raises(ReplaySubjectError, match="More than one workflow named Shipment"):
        against_history([module.Shipment, edited("workflows").Shipment], SHIP)
