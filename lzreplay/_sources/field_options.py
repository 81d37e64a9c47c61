"""The options that say which fields of a record hold each part of its event."""

from collections.abc import Iterable
from typing import TypedDict

from lzreplay._base.options import Option

FIELD_OPTIONS = (
    Option("seq_field", "The field or column that numbers events. Default: seq.", metavar="FIELD"),
    Option("name_field", "The field or column that names events. Default: name.", metavar="FIELD"),
    Option(
        "payload_field",
        "The field or column that holds the payload, or . for the whole record. Default: payload.",
        metavar="FIELD",
    ),
    Option(
        "stream_field",
        "Split the events into streams by this field or column. Repeatable.",
        shape="many",
        metavar="FIELD",
    ),
    Option(
        "format",
        "Set the field options for an export of cloudevents, kcat, debezium, dynamodb, kurrent, marten "
        "or message-db.",
        metavar="SYSTEM",
    ),
    Option("payload_format", "Whether payloads held as text are decoded as JSON.", metavar="json|text"),
    Option("numbers", "The type of payloads' numbers that are not integers.", metavar="float|decimal"),
)


class FieldKeywords(TypedDict, total=False):
    seq_field: str
    name_field: str
    payload_field: str
    stream_field: str | Iterable[str]
    format: str
    payload_format: str
    numbers: str
