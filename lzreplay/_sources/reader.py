"""The base class of adapters that yield records: files, tables and brokers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from lzreplay._base.options import Option
from lzreplay._base.text import redact
from lzreplay._sources.field_options import FIELD_OPTIONS
from lzreplay._sources.source import Adapter, Claim, Request, Source

if TYPE_CHECKING:
    from lzreplay._sources.layout import Layout


class RecordReader(Adapter):
    """Write `schemes` or `suffixes`, any `options` of your own, and `records`.

    The engine adds the field options, a private copy that workers share, export and shrinking.
    The three attributes below may also be set within `records`, before it yields.
    """

    # What the field options are unless the user gives them, as in {"seq_field": "id"}.
    field_defaults: Mapping[str, str] = {}
    # Whether values are text with no types. Payloads are then decoded if every one is JSON.
    holds_text = False
    # Whether records come in the order of their events. If they do not, each must have a seq.
    in_order = True

    options: ClassVar[Sequence[Option]] = FIELD_OPTIONS

    def __init_subclass__(cls) -> None:
        cls.options = (*(option for option in cls.options if option not in FIELD_OPTIONS), *FIELD_OPTIONS)

    def __init__(self, request: Request) -> None:
        self.request = request
        self.records_read = 0
        # By topic, what `records` left out. Reports list it.
        self.notes: dict[str, list[str]] = {}

    def records(self, location: str, options: Mapping[str, Any]) -> Iterable[Mapping[str, Any]]:
        """Yield every record once, and write nothing. `options` holds those that were set.

        A `ValueError` is reported at `place()`, so its message must quote none of the user's data.
        """
        raise NotImplementedError(f"{type(self).__name__} has no records(location, options)")

    def place(self) -> str:
        """Where the record that is being read, or was last yielded, is. Errors begin with it."""
        return f"{redact(self.request.source)}, record {self.records_read + 1:,}"

    def reads(self, field: str) -> bool:
        """Whether the field options use this field. A reader may give None for the others."""
        return self.layout.reads(field)

    def field(self, role: Literal["seq", "name", "payload"]) -> str:
        """The field that the options name for this role."""
        return str(getattr(self.layout.fields, role))

    def parse_json(self, text: str) -> Any:
        """The value of a field that holds JSON, with its numbers as `--numbers` asks."""
        from lzreplay._sources.json_values import parse_text

        return parse_text(text, self.layout.decoder)

    @cached_property
    def layout(self) -> Layout:
        from lzreplay._sources.layout import Layout

        return Layout(self)

    @classmethod
    def owns(cls, location: str) -> bool:
        """Whether `records` reads this path or URL. Write it if `schemes` and `suffixes` cannot tell."""
        return super().claim(Request(None, location, {})) == Claim.SOURCE

    @classmethod
    def claim(cls, request: Request) -> Claim:
        if not isinstance(request.source, str):
            return Claim.NONE
        asked_for = any(one.name in request.options for one in cls.options if one not in FIELD_OPTIONS)
        if cls.owns(request.source):
            return Claim.SOURCE
        return Claim.EXPORT if asked_for and cls.is_export(request.source) else Claim.NONE

    @classmethod
    def open(cls, request: Request) -> Source:
        from lzreplay._sources.record_source import RecordSource

        stands_in = not cls.owns(request.source) and cls.is_export(request.source)
        return RecordSource(LogFileReader(request) if stands_in else cls(request))

    @classmethod
    def is_export(cls, location: str) -> bool:
        """Whether this is a log file that stands in for the reader's source, under the same options."""
        from lzreplay._sources.exported import is_exported

        return is_exported(location)


class LogFileReader(RecordReader):
    """Reads log files, of which exports are one kind."""

    options = (
        Option(
            "records_field", "The list that holds the records, in a file that wraps them.", metavar="FIELD"
        ),
        Option(
            "backslashes",
            "What backslashes are in a TSV file, where it does not show.",
            metavar="escapes|text",
        ),
    )

    def records(self, location: str, options: Mapping[str, Any]) -> Iterable[Mapping[str, Any]]:
        # Every command imports this module, and most read no log file.
        from lzreplay._sources.log_file import LogFiles

        self._files = LogFiles(self)
        return iter(self._files)

    def place(self) -> str:
        return self._files.place()
