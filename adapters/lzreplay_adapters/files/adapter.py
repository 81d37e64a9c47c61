"""The adapter of last resort, which therefore also explains a source that nothing reads."""

from collections.abc import Sequence
from typing import ClassVar, TypedDict

from lzreplay.adapter import Adapter, Claim, Option, Request, Source

FIELD_OPTIONS = (
    Option("seq_field", "The field or column that numbers events. Default: seq.", metavar="FIELD"),
    Option("name_field", "The field or column that names events. Default: name.", metavar="FIELD"),
    Option(
        "payload_field",
        "The field or column that holds the payload, or . for the whole record. Default: payload.",
        metavar="FIELD",
    ),
    Option("stream_field", "Split the events into streams by this field or column.", metavar="FIELD"),
    Option("payload_format", "Whether payloads held as text are decoded as JSON.", metavar="json|text"),
    Option("numbers", "The type of payloads' numbers that are not integers.", metavar="float|decimal"),
)


class Keywords(TypedDict, total=False):
    seq_field: str
    name_field: str
    payload_field: str
    stream_field: str
    payload_format: str
    numbers: str


class FilesAdapter(Adapter):
    options: ClassVar[Sequence[Option]] = FIELD_OPTIONS

    @classmethod
    def claim(cls, request: Request) -> Claim:
        return Claim.FALLBACK if isinstance(request.source, str) else Claim.NONE

    @classmethod
    def open(cls, request: Request) -> Source:
        from lzreplay_adapters.files.log_file import open_log_file

        return open_log_file(request)
