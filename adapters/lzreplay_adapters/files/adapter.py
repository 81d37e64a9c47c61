"""The adapter of last resort, which therefore also explains a source that nothing reads."""

from collections.abc import Sequence
from typing import Any

from lzreplay.replay.adapter import Claim, Driver, Option, Request, Source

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


class FilesAdapter:
    options: Sequence[Option] = FIELD_OPTIONS

    def claim(self, request: Request) -> Claim:
        return Claim.FALLBACK if isinstance(request.source, str) else Claim.NONE

    def open(self, request: Request) -> Source:
        from lzreplay_adapters.files.log_file import open_log_file

        return open_log_file(request)

    def driver(self, request: Request, source: Any) -> Driver:
        from lzreplay_adapters.files.source import RecordDriver

        return RecordDriver(request.subject, source)


ADAPTER = FilesAdapter()
