"""The field options that `--format` sets for each system's export."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lzreplay._sources.fields import ABSENT, find


@dataclass(frozen=True)
class Shape:
    """One way in which a system lays out a record. A record has it if none of `marks` is null or absent."""

    marks: tuple[str, ...]
    options: Mapping[str, Any]
    # Whether its payloads are text that may hold JSON.
    holds_text: bool = False
    # What to say of a record with no payload, where that shows a fault in the export.
    without_payload: str | None = None

    def fits(self, record: dict[Any, Any]) -> bool:
        return all(find(record, mark) not in (ABSENT, None) for mark in self.marks)


@dataclass(frozen=True)
class Format:
    """Each record is read by the first shape that fits, or else by the last.

    `wrapper` is the list that holds the records, where the system sends them in pages.
    """

    shapes: tuple[Shape, ...]
    wrapper: str | None = None
    # Whether a line of `null` stands for a Kafka tombstone.
    null_is_tombstone: bool = False


def _fields(name: str, payload: str, seq: str | None = None, *stream: str) -> dict[str, Any]:
    options = {"name_field": name, "payload_field": payload, "seq_field": seq, "stream_field": stream}
    return {option: value for option, value in options.items() if value}


_KAFKA = ("offset", "topic", "partition")

FORMATS = {
    "cloudevents": Format(
        (
            Shape(("specversion", "sequence"), _fields("type", "data", "sequence", "source")),
            Shape(("specversion",), _fields("type", "data", None, "source")),
        )
    ),
    "kcat": Format((Shape(_KAFKA, _fields("topic", "payload", *_KAFKA), holds_text=True),)),
    # A change comes with its schema or without, and in a dump by kcat or by itself.
    "debezium": Format(
        (
            Shape((*_KAFKA, "payload.payload.op"), _fields("payload.payload.op", "payload.payload", *_KAFKA)),
            Shape(_KAFKA, _fields("payload.op", "payload", *_KAFKA), holds_text=True),
            Shape(("op", "source"), _fields("op", ".")),
            Shape(("payload.op", "payload.source"), _fields("payload.op", "payload")),
        ),
        null_is_tombstone=True,
    ),
    "dynamodb": Format(
        (Shape(("eventName", "dynamodb"), _fields("eventName", "dynamodb", "dynamodb.SequenceNumber")),),
        wrapper="Records",
    ),
    # As the Python client names an event's fields, and as the HTTP API does.
    "kurrent": Format(
        (
            Shape(
                ("stream_name", "stream_position"),
                _fields("type", "data", "stream_position", "stream_name"),
                holds_text=True,
            ),
            Shape(
                ("eventType", "eventNumber"),
                _fields("eventType", "data", "eventNumber", "streamId"),
                holds_text=True,
                without_payload="the feed left out this event's data. Ask for it with ?embed=tryharder",
            ),
        ),
        wrapper="entries",
    ),
    "marten": Format(
        (Shape(("seq_id", "stream_id", "version"), _fields("type", "data", "version", "stream_id")),)
    ),
    "message-db": Format(
        (Shape(("stream_name", "position"), _fields("type", "data", "position", "stream_name")),)
    ),
}


def formats_of(record: dict[Any, Any]) -> list[str]:
    """The formats whose fields the record has."""
    return [
        name
        for name, format in FORMATS.items()
        # A null counts, since a table gives that for each column that no option names.
        if any(
            all(find(record, field) is not ABSENT for field in (*one.marks, one.options["name_field"]))
            for one in format.shapes
        )
    ]
