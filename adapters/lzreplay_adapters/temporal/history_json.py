"""From a history's JSON to its messages.

The SDK's reader is the definition, and takes a sixth as long as the replay. Skipping it for the plain
JSON that today's tools write is what pays for our own checks.

Payloads that were saved for people to read get back their stored form first. The HTTP API writes a JSON
payload as its bare value, and a list of payloads as a plain list. The UI can keep the payload's metadata,
and write its value where the base64 of its data would be.
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.client import WorkflowHistory

from lzreplay import ReplaySourceError

_TIMES = {
    "Timestamp": re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?Z", re.ASCII),
    "Duration": re.compile(r"(\d{1,11})(?:\.(\d{1,9}))?s", re.ASCII),
}
NOT_PLAIN = (ValueError, TypeError, AttributeError, KeyError, OverflowError, RecursionError)
_KEYS = frozenset(name for part in Payload.DESCRIPTOR.fields for name in (part.name, part.json_name))
_JSON_ENCODINGS = ("json/plain", "json/protobuf")
_JSON_IN_BASE64 = tuple(b64encode(name.encode()).decode() for name in _JSON_ENCODINGS)
_MESSAGE_TYPE = "_protoMessageType"


def parse_events(events: list[Any]) -> Sequence[HistoryEvent]:
    events = _with_stored_payloads(events)
    # What is not plain has an old spelling, a rare type or a fault.
    with suppress(*NOT_PLAIN):
        return parse_plain_events(events)
    try:
        # Given text, the SDK skips a deep copy that costs more than writing the text.
        return WorkflowHistory.from_json("", json.dumps({"events": events})).events
    except Exception as error:
        # The message quotes the value, which may be the user's data. Its path says enough.
        fields = re.findall(r"Failed to parse (\w+) field", str(error))
        event = re.search(r" at History\.events\[(\d+)\]", str(error))
        where = f" of event {int(event[1]) + 1}" if event else ""
        cause = f"{'.'.join(fields[1:] or fields) or 'a field'}{where} has a value of the wrong kind"
        raise ReplaySourceError(f"not a valid Temporal history: {cause}") from None


def parse_plain_events(events: list[Any]) -> Sequence[HistoryEvent]:
    return History(**_arguments(History.DESCRIPTOR, {"events": events})).events


def _arguments(message: Descriptor, given: Any) -> dict[str, Any]:
    """From a JSON value to the arguments of the message's constructor."""
    fields = _fields_of(message)
    return {
        field.name: _reader(field)(value)
        for key, value in given.items()
        if value is not None and (field := fields.get(key))
    }


def _time(kind: str, given: Any) -> dict[str, int]:
    match: Any = _TIMES[kind].fullmatch(given)
    whole, fraction = match.groups("")
    seconds = whole if kind == "Duration" else datetime.fromisoformat(whole + "Z").timestamp()
    return {"seconds": int(seconds), "nanos": int(fraction.ljust(9, "0"))}


@cache
def _reader(field: FieldDescriptor) -> Callable[[Any], Any]:
    member = field.message_type
    if member and member.GetOptions().map_entry:
        read = _reader(member.fields_by_name["value"])
        return lambda entries: {_text(key): read(value) for key, value in entries.items()}
    if field.enum_type:
        read = {value.name: value.number for value in field.enum_type.values}.__getitem__
    elif member and member.full_name.startswith("google.protobuf."):
        read = partial(_time, member.name)
    else:
        read = partial(_arguments, member) if member else _SCALARS[field.type]
    # Only a repeated field has a list for its default.
    return (lambda values: list(map(read, list.__iter__(values)))) if field.default_value == [] else read


def _text(text: str) -> str:
    str.encode(text)  # Refuses a lone surrogate.
    return text


def _exactly(types: tuple[type, ...], value: object) -> object:
    if type(value) not in types:
        raise TypeError(value)
    return value


# Every value is checked here, since protobuf's constructors can crash the process on a wrong one.
_SCALARS: dict[int, Callable[[Any], Any]] = {
    FieldDescriptor.TYPE_STRING: _text,
    FieldDescriptor.TYPE_BYTES: partial(b64decode, validate=True),
    FieldDescriptor.TYPE_BOOL: partial(_exactly, (bool,)),
    FieldDescriptor.TYPE_INT32: partial(_exactly, (int,)),
    FieldDescriptor.TYPE_UINT32: partial(_exactly, (int,)),
    FieldDescriptor.TYPE_INT64: lambda number: number if type(number) is int else int(_text(number)),
    FieldDescriptor.TYPE_DOUBLE: partial(_exactly, (int, float)),
}


def _with_stored_payloads(events: list[Any]) -> list[Any]:
    """One value may look like base64, or like a payload, so the whole history decides which form it is in."""
    seen: list[Any] = []

    def noted(payload: Any) -> Any:
        seen.append(payload)
        return payload

    def each_payload(rewrite: Callable[[Any], Any]) -> list[Any]:
        rewritten: list[Any] = _rewritten({"events": events}, History.DESCRIPTOR, rewrite)["events"]
        return rewritten

    as_saved = each_payload(noted)
    bare = any(map(_is_bare, seen))
    decoded = any(_holds_a_value(payload) for payload in seen if not _is_bare(payload))
    if not bare and not decoded:
        return as_saved

    def stored(payload: Any) -> Any:
        if _is_bare(payload) or (bare and "encoding" not in (payload.get("metadata") or ())):
            return _from_value(payload)
        if not decoded:
            return payload
        metadata = dict(payload.get("metadata") or {})
        metadata.pop("encodingDecoded", None)
        if _has_plain_metadata(payload):
            metadata = {key: _base64(str(text)) for key, text in metadata.items()}
        if metadata.get("encoding") in _JSON_IN_BASE64 and "data" in payload:
            return {"metadata": metadata, "data": _json_in_base64(payload["data"])}
        return {**payload, "metadata": metadata}

    return each_payload(stored)


def _is_bare(payload: Any) -> bool:
    if not isinstance(payload, dict) or not payload:
        return True
    metadata = payload.get("metadata")
    if isinstance(metadata, dict) and isinstance(metadata.get("encoding"), str):
        # A newer server may add fields, which stand beside metadata in base64.
        return not _KEYS.issuperset(payload) and _text_of(metadata["encoding"]) is None
    return not _KEYS.issuperset(payload) or not isinstance(payload.get("data"), str) or bool(metadata)


def _holds_a_value(payload: dict[str, Any]) -> bool:
    if _has_plain_metadata(payload):
        return True
    is_json = (payload.get("metadata") or {}).get("encoding") in _JSON_IN_BASE64
    return is_json and payload.get("data") is not None and _text_of(payload["data"]) is None


def _has_plain_metadata(payload: dict[str, Any]) -> bool:
    return str((payload.get("metadata") or {}).get("encoding")).startswith(("json/", "binary/"))


def _text_of(data: Any) -> str | None:
    try:
        return b64decode(data, b"-_", validate=True).decode()
    except (ValueError, TypeError):
        return None


def _from_value(value: Any) -> dict[str, Any]:
    if value is None:
        return {"metadata": {"encoding": _base64("binary/null")}}
    metadata = {"encoding": _base64("json/plain")}
    if isinstance(value, dict) and isinstance(value.get(_MESSAGE_TYPE), str):
        value = dict(value)
        metadata = {"encoding": _base64("json/protobuf"), "messageType": _base64(value.pop(_MESSAGE_TYPE))}
    return {"metadata": metadata, "data": _json_in_base64(value)}


def _json_in_base64(value: Any) -> str:
    return _base64(json.dumps(value, separators=(",", ":")))


def _base64(text: str) -> str:
    return b64encode(text.encode(errors="replace")).decode()


def _rewritten(message: Any, descriptor: Descriptor, rewrite: Callable[[Any], Any]) -> Any:
    """A copy with each payload rewritten. What has the wrong shape is left for the parser to explain."""
    if descriptor is Payload.DESCRIPTOR:
        return rewrite(message)
    if descriptor is Payloads.DESCRIPTOR and isinstance(message, list):
        message = {"payloads": message}
    if not isinstance(message, dict):
        return message
    fields, copy = _fields_with_payloads(descriptor), dict(message)
    for key in fields.keys() & message.keys():
        if message[key] is not None:
            copy[key] = _field(message[key], fields[key], rewrite)
    return copy


def _field(value: Any, field: FieldDescriptor, rewrite: Callable[[Any], Any]) -> Any:
    member: Any = field.message_type
    if member.GetOptions().map_entry:
        member = member.fields_by_name["value"].message_type
        if member is None or not isinstance(value, dict):
            return value
        return {key: _rewritten(one, member, rewrite) for key, one in value.items()}
    if field.default_value != []:
        return _rewritten(value, member, rewrite)
    return [_rewritten(one, member, rewrite) for one in value] if isinstance(value, list) else value


@cache
def _fields_with_payloads(descriptor: Descriptor) -> dict[str, FieldDescriptor]:
    """The fields that can hold a payload, at any depth."""
    return {key: one for key, one in _fields_of(descriptor).items() if _leads_to_payload(one, set())}


def _leads_to_payload(field: FieldDescriptor, visited: set[Descriptor]) -> bool:
    member = field.message_type
    if not member or member in visited:
        return False
    visited.add(member)
    return member is Payload.DESCRIPTOR or any(_leads_to_payload(one, visited) for one in member.fields)


@cache
def _fields_of(descriptor: Descriptor) -> dict[str, FieldDescriptor]:
    return {key: one for one in descriptor.fields for key in (one.json_name, one.name)}
