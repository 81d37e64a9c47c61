"""From a history's JSON to its messages.

The SDK's reader is the definition, and takes a sixth as long as the replay. Skipping it for the plain
JSON that today's tools write is what pays for our own checks.
"""

import json
import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.client import WorkflowHistory

from lzreplay import ReplaySourceError
from lzreplay_adapters.temporal.readable_payloads import is_stored_form, with_stored_payloads

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?Z", re.ASCII)
_DURATION = re.compile(r"(\d{1,11})(?:\.(\d{1,9}))?s", re.ASCII)

NOT_PLAIN = (ValueError, TypeError, AttributeError, KeyError, OverflowError, RecursionError)

_Convert = Callable[[Any], Any]


def parse_events(events: list[Any]) -> Sequence[HistoryEvent]:
    # What is not plain has readable payloads, or else an old spelling, a rare type or a fault.
    with suppress(*NOT_PLAIN):
        return parse_plain_events(events)
    events = with_stored_payloads(events)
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
    return History(**_message(History.DESCRIPTOR)({"events": events})).events


@cache
def _message(descriptor: Descriptor) -> _Convert:
    """A function from a JSON object to the message's constructor arguments."""
    if descriptor.full_name.startswith("google.protobuf."):
        return {"Timestamp": _time, "Duration": _duration}.get(descriptor.name, _unusual)
    # Filled on first use, since a message can contain its own kind.
    fields: dict[str, tuple[str, _Convert]] = {}

    def convert(members: dict[str, Any]) -> dict[str, Any]:
        if not fields:
            fields.update(
                {
                    key: (one.name, _field(one))
                    for one in descriptor.fields
                    for key in (one.json_name, one.name)
                }
            )
        return {
            field[0]: field[1](value)
            for key, value in members.items()
            if value is not None and (field := fields.get(key))
        }

    if descriptor.full_name == "temporal.api.common.v1.Payload":
        return lambda payload: convert(payload) if is_stored_form(payload) else _unusual(payload)
    return convert


def _field(field: FieldDescriptor) -> _Convert:
    member = field.message_type
    if member and member.GetOptions().map_entry:
        convert = _field(member.fields_by_name["value"])
        return lambda entries: {_text(key): convert(value) for key, value in entries.items()}
    if field.enum_type:
        convert = {value.name: value.number for value in field.enum_type.values}.__getitem__
    else:
        convert = _message(member) if member else _SCALARS.get(field.type, _unusual)
    # Only a repeated field has a list for its default.
    if field.default_value == []:
        return lambda values: list(map(convert, list.__iter__(values)))
    return convert


def _time(text: str) -> dict[str, int]:
    whole, fraction = (_TIME.fullmatch(text) or _unusual(text)).groups("")
    seconds = (datetime.fromisoformat(whole + "Z") - _EPOCH) // _SECOND
    return {"seconds": seconds, "nanos": int(fraction.ljust(9, "0"))}


def _duration(text: str) -> dict[str, int]:
    whole, fraction = (_DURATION.fullmatch(text) or _unusual(text)).groups("")
    return {"seconds": int(whole), "nanos": int(fraction.ljust(9, "0"))}


def _text(text: str) -> str:
    str.encode(text)  # Refuses a lone surrogate.
    return text


def _exactly(*types: type) -> _Convert:
    return lambda value: value if type(value) in types else _unusual(value)


def _unusual(value: object) -> Any:
    raise ValueError(value)


# Every value is checked here, since protobuf's constructors can crash the process on a wrong one.
_SCALARS: dict[int, _Convert] = {
    FieldDescriptor.TYPE_STRING: _text,
    FieldDescriptor.TYPE_BYTES: lambda text: b64decode(text, validate=True),
    FieldDescriptor.TYPE_BOOL: _exactly(bool),
    FieldDescriptor.TYPE_INT32: _exactly(int),
    FieldDescriptor.TYPE_UINT32: _exactly(int),
    FieldDescriptor.TYPE_INT64: lambda number: number if type(number) is int else int(_text(number)),
    FieldDescriptor.TYPE_DOUBLE: _exactly(int, float),
    FieldDescriptor.TYPE_FLOAT: _exactly(int, float),
}
