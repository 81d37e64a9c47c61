"""Turn payloads and failures into values that are equal when they mean the same."""

import dataclasses
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import temporalio.converter
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.failure.v1 import Failure
from temporalio.common import HeaderCodecBehavior
from temporalio.converter import DataConverter, PayloadCodec, PayloadConverter

from lzreplay import ReplaySubjectError, canonical_bytes
from lzreplay.adapter import Shown, describe_exception, raised_at
from lzreplay_adapters.temporal.commands import Command
from lzreplay_adapters.temporal.history import History

# These say where a failure was raised, or are known only to some versions of the SDK.
_INCIDENTAL = {
    "stack_trace",
    "source",
    "identity",
    "scheduled_event_id",
    "started_event_id",
    "initiated_event_id",
}
_CONTEXT_AWARE: Any = getattr(temporalio.converter, "WithSerializationContext", object)


class _DecodingCodec(PayloadCodec, _CONTEXT_AWARE):  # type: ignore[misc]
    def __init__(self, codec: Any) -> None:
        self._codec = codec

    def with_context(self, context: object) -> "_DecodingCodec":
        aware = isinstance(self._codec, _CONTEXT_AWARE)
        return _DecodingCodec(self._codec.with_context(context)) if aware else self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return list(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        try:
            return list(await self._codec.decode(payloads))
        except Exception as error:
            raise ReplaySubjectError(f"the codec cannot decode this history: {without_data(error)}") from None


def without_data(error: BaseException) -> str:
    """An exception's type and line. Its message may quote a payload."""
    location = raised_at(error)
    return f"{type(error).__name__} at {location}" if location else type(error).__name__


def causes(error: BaseException | None) -> list[BaseException]:
    found: list[BaseException] = []
    while error is not None and not any(error is seen for seen in found):
        found.append(error)
        error = error.__cause__
    return found


def location_of(error: BaseException) -> str | None:
    return next(filter(None, map(raised_at, causes(error))), None)


def describe_chain(error: BaseException) -> str:
    return Shown(", from ".join(map(describe_exception, causes(error))), type(error).__name__)


def has_codec(converter: DataConverter) -> bool:
    return bool(converter.payload_codec or getattr(converter, "external_storage", None))


def read_only(converter: DataConverter) -> DataConverter:
    """A replay's commands go nowhere, and encoding them may write to a claim-check or payload store."""
    codec = converter.payload_codec and _DecodingCodec(converter.payload_codec)
    return dataclasses.replace(unwritable_storage(converter), payload_codec=codec)


def unwritable_storage(converter: DataConverter) -> DataConverter:
    """The converter, with no payload large enough to go to its external storage."""
    changes: dict[str, Any] = {}
    if storage := getattr(converter, "external_storage", None):
        changes["external_storage"] = dataclasses.replace(storage, payload_size_threshold=sys.maxsize)
    return dataclasses.replace(converter, **changes)


def never_encoded(config: Mapping[str, Any]) -> set[str]:
    """The names of the fields whose payloads no codec is given."""
    has_plain_headers = config["header_codec_behavior"] == HeaderCodecBehavior.NO_CODEC
    return {"search_attributes", "header", "headers"} if has_plain_headers else {"search_attributes"}


def message_fields(message: Any) -> dict[str, Any]:
    """One level of a failure or another message, without what is incidental."""
    failure_part = message.DESCRIPTOR.full_name.startswith("temporal.api.failure.")
    fields = {}
    for field, value in message.ListFields():
        if failure_part and field.name in _INCIDENTAL:
            continue
        if hasattr(value, "items") and not isinstance(value, Message):
            value = dict(value)
        elif not isinstance(value, Message | str | bytes | int | float):
            value = list(value)
        fields[field.name] = value
    return fields


class PayloadReader:
    """Reads the payloads of one run, once the codec is done with them.

    A version 1 fingerprint sorted each list that had the members of any set that the workflow had
    sent. `add_set` is for that alone.
    """

    def __init__(self, converter: DataConverter, run_ids: Sequence[str]) -> None:
        self.sets: set[tuple[bytes, ...]] = set()
        self._converter = converter
        self._first_run_id, *self._reset_ids = (run_id.encode() for run_id in run_ids)

    def add_set(self, payload: Payload) -> None:
        if isinstance(members := self._payload(payload), list):
            self.sets.add(tuple(sorted(map(canonical_bytes, members))))

    def read(self, value: Any) -> Any:
        if isinstance(value, Payload):
            return self._payload(value)
        if isinstance(value, Message):
            fields = self.read(message_fields(value))
            if isinstance(value, Failure) and isinstance(hidden := fields.get("encoded_attributes"), dict):
                del fields["encoded_attributes"]
                fields |= {name: part for name, part in hidden.items() if name not in _INCIDENTAL}
            return fields.get("payloads", []) if isinstance(value, Payloads) else fields
        if isinstance(value, dict):
            return {key: self.read(member) for key, member in value.items()}
        if isinstance(value, list):
            return list(map(self.read, value))
        return self._as_first_run(value.encode()).decode() if isinstance(value, str) else value

    def _payload(self, payload: Payload) -> Any:
        encoding = payload.metadata.get("encoding", b"")
        try:
            if encoding == b"json/plain":
                value = json.loads(self._as_first_run(payload.data))
                return self._with_sets_sorted(value) if self.sets else value
            [value] = self._converter.payload_converter.from_payloads([payload])
            if isinstance(value, Message):
                return {value.DESCRIPTOR.full_name: self.read(value)}
            canonical_bytes(value)
        except Exception:
            # Bytes can always be compared.
            return {"encoding": encoding, "data": payload.data}
        return value

    def _as_first_run(self, data: bytes) -> bytes:
        """A worker gives a reset run its new id, and the Replayer gives it the first."""
        for run_id in self._reset_ids:
            data = data.replace(run_id, self._first_run_id)
        return data

    def _with_sets_sorted(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._with_sets_sorted(member) for key, member in value.items()}
        if not isinstance(value, list):
            return value
        members = list(map(self._with_sets_sorted, value))
        ordered = sorted(members, key=canonical_bytes)
        return ordered if tuple(map(canonical_bytes, ordered)) in self.sets else members


class _Unconverted(PayloadConverter):
    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return list(values)

    def from_payloads(self, payloads: Sequence[Payload], type_hints: object = None) -> list[Any]:
        return list(payloads)


class HistoryDecoder:
    """Undoes the codec and the external storage on what one history recorded."""

    def __init__(self, config: Mapping[str, Any], history: History, call: Callable[[Any], Any]) -> None:
        """`config` is the Replayer's, and `call` runs a coroutine on its loop."""
        self._converter, self._namespace = config["data_converter"], config["namespace"]
        self._start, self._call = history.start, call
        self._never_encoded = never_encoded(config)

    def decode(self, command: Command, name: str, value: Any) -> Any:
        """The value of that field of a recorded command, decoded."""
        if not has_codec(self._converter) or self._never_encoded & {name, command.kind}:
            return value
        # The SDK encodes a summary as the workflow's own, whatever command it describes.
        return self._call(self._decoded(value, None if name in ("summary", "details") else command))

    async def _decoded(self, value: Any, command: Command | None) -> Any:
        converter = codec_in_context(self._converter, self._namespace, self._start, command)

        async def decode(part: Any) -> Any:
            if isinstance(part, Payload):
                return (await decode([part]))[0]
            if isinstance(part, list) and part and isinstance(part[0], Payload):
                decoded: list[Payload] = await converter.decode(part)
                return decoded
            if isinstance(part, Message):
                return type(part)(**await decode(message_fields(part)))
            if isinstance(part, dict):
                return {key: await decode(member) for key, member in part.items()}
            return part

        try:
            return await decode(value)
        except ReplaySubjectError:
            raise
        except Exception as error:
            raise ReplaySubjectError(f"a payload cannot be retrieved: {without_data(error)}") from None


def codec_in_context(converter: DataConverter, namespace: str, start: Any, command: Command | None) -> Any:
    """A converter from payloads to payloads, for a command of the run that began with `start`."""
    unconverted: Any = dataclasses.replace(converter, payload_converter_class=_Unconverted)
    return (
        unconverted
        if _CONTEXT_AWARE is object
        else unconverted.with_context(_context(namespace, start, command))
    )


def _context(namespace: str, start: Any, command: Command | None) -> object:
    """What the SDK tells a codec that keeps a key for each workflow or activity."""
    sdk: Any = temporalio.converter
    fields = command.fields if command else {}
    known = {"namespace": namespace, "workflow_id": fields.get("workflow_id", start.workflow_id)}
    context_type = sdk.WorkflowSerializationContext
    if command and command.kind in ("activity", "local_activity"):
        context_type = sdk.ActivitySerializationContext
        known |= {"workflow_type": start.workflow_type.name, "is_local": command.kind != "activity"}
        known["activity_type"] = command.name
        known["activity_task_queue"] = fields.get("task_queue", start.task_queue.name)
        # The SDK knows the id only if the workflow chose it, and its own ids are numbers.
        known["activity_id"] = None if command.key.isdigit() else command.key
    elif command and command.kind == "nexus" and hasattr(sdk, "NexusSerializationContext"):
        context_type = sdk.NexusSerializationContext
        known = {"endpoint": fields["endpoint"], "service": fields["service"], "operation": command.name}
    return context_type(**{part.name: known[part.name] for part in dataclasses.fields(context_type)})


def unreadable_encoding(history: History, converter: DataConverter) -> str | None:
    """An encoding in the history that needs a codec or a converter which was not given."""
    known = getattr(converter.payload_converter_class(), "converters", None)
    if known is None:
        return None  # A converter that is not a composite does not say what it reads.
    stored = [payload for event in history.events for payload in _payloads(event) if payload.data]
    if not has_codec(converter) and any(getattr(payload, "external_payloads", None) for payload in stored):
        return "references to external storage"
    unknown = {payload.metadata.get("encoding", b"(no name)") for payload in stored}.difference(known)
    return min(unknown).decode(errors="replace") if unknown else None


def _payloads(value: Any) -> Iterator[Payload]:
    if isinstance(value, Payload):
        yield value
    elif isinstance(value, Message):
        yield from _payloads({name: part for name, part in message_fields(value).items() if name != "header"})
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _payloads(member)
