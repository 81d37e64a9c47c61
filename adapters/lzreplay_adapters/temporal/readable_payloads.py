"""Put back the stored form of payloads that were saved for people to read.

The HTTP API writes a JSON payload as its bare value, and a list of payloads as a plain list. The UI can
keep the payload's metadata, and write its value where the base64 of its data would be.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.history.v1 import History

_KEYS = frozenset(name for part in Payload.DESCRIPTOR.fields for name in (part.name, part.json_name))
_JSON_ENCODINGS = ("json/plain", "json/protobuf")
_JSON_IN_BASE64 = tuple(b64encode(name.encode()).decode() for name in _JSON_ENCODINGS)
_MESSAGE_TYPE = "_protoMessageType"


def is_stored_form(payload: Any) -> bool:
    return not _is_bare(payload) and not _holds_a_value(payload)


def with_stored_payloads(events: list[Any]) -> list[Any]:
    """One value may look like base64, or like a payload, so the whole history decides which form it is in."""
    seen: list[Any] = []

    def gather(payload: Any) -> Any:
        seen.append(payload)
        return payload

    _rewritten({"events": events}, History.DESCRIPTOR, gather)
    bare = any(map(_is_bare, seen))
    decoded = any(_holds_a_value(payload) for payload in seen if not _is_bare(payload))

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

    rewritten: list[Any] = _rewritten({"events": events}, History.DESCRIPTOR, stored)["events"]
    return rewritten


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
    fields = _message_fields(descriptor)
    return {
        key: _field(value, fields[key], rewrite) if key in fields and value is not None else value
        for key, value in message.items()
    }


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
def _message_fields(descriptor: Descriptor) -> dict[str, FieldDescriptor]:
    return {key: one for one in descriptor.fields if one.message_type for key in (one.json_name, one.name)}
