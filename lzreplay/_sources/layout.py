"""Turn records into events as the field options say, and refuse whatever would be a guess."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from lzreplay._fingerprint.divergence import SOLE_STREAM
from lzreplay._sources.exported import MARKER, read_exported
from lzreplay._sources.field_options import FIELD_OPTIONS
from lzreplay._sources.fields import ABSENT, as_text, field_paths, find, kind_of, lists_of_objects, show
from lzreplay._sources.formats import FORMATS, Format, Shape, formats_of
from lzreplay._sources.json_values import DECODERS, with_decimals
from lzreplay._sources.positions import Position, position_of
from lzreplay._sources.records import BadRecord
from lzreplay._sources.text_payloads import TextPayloads
from lzreplay.errors import ReplaySourceError, ReplayUsageError

if TYPE_CHECKING:
    from lzreplay._sources.reader import RecordReader

WHOLE_RECORD = "."
TOMBSTONE = "tombstone"

_USUAL_NAMES = {
    "name": ("type", "event_type", "eventtype", "event", "event_name", "eventname", "kind", "topic", "name"),
    "payload": ("data", "body", "event_data", "eventdata", "content", "message", "value", "payload"),
}
_MOST_FIELDS_LISTED = 20
_NO_FORMAT = Format((Shape((), {}),))


class FieldNames:
    """The field options for records of one shape: the user's, over the format's, over the reader's."""

    def __init__(self, reader: "RecordReader", shape: Shape) -> None:
        self.shape = shape
        self.given = options = {**reader.field_defaults, **shape.options, **reader.request.options}
        self.seq: str = options.get("seq_field", "seq")
        self.name: str = options.get("name_field", "name")
        self.payload: str = options.get("payload_field", "payload")
        streams = options.get("stream_field", ())
        self.streams: tuple[str, ...] = (streams,) if isinstance(streams, str) else tuple(streams)
        self.read = {self.seq, self.name, self.payload, *self.streams}
        # The fields that paths lead through, whose own members are read or not.
        self.branches = {start for path in self.read for start in _starts(path)} - self.read

    def of(self, record: dict[Any, Any]) -> Iterable[Any]:
        return field_paths(record, self.branches) if self.branches else record


class Layout:
    """One pass over the records of one reader."""

    def __init__(self, reader: "RecordReader") -> None:
        options = {**reader.field_defaults, **reader.request.options}
        for option in FIELD_OPTIONS:
            if (value := options.get(option.name)) == "" or (isinstance(value, tuple) and "" in value):
                raise ReplayUsageError(f"{option.flag} must be non-empty text")
        self._reader = reader
        self._numbers: str = options.get("numbers", "float")
        if self._numbers not in DECODERS:
            raise ReplayUsageError(f"--numbers is float or decimal, not {self._numbers!r}")
        self._format_name: str | None = options.get("format")
        if self._format_name and self._format_name not in FORMATS:
            raise ReplayUsageError(f"--format is one of {', '.join(FORMATS)}, not {self._format_name!r}")
        self.format = FORMATS.get(self._format_name or "", _NO_FORMAT)
        self.decoder = DECODERS[self._numbers]
        self.all_fields = [FieldNames(reader, shape) for shape in self.format.shapes]
        *self._special, self.fields = self.all_fields
        self._text = TextPayloads(options.get("payload_format"), self.decoder, reader.place)
        self._numbered: bool | None = None
        self._counts: dict[str, int] = {}
        # The other fields of records that have a payload, and where those of the rest were first seen.
        self.envelope: set[Any] = set()
        self._strays: dict[Any, tuple[str, str]] = {}
        self._payload_seen = False
        self._first_without_payload: tuple[str, str] | None = None
        self._used = {self.fields}

    def reads(self, field: str) -> bool:
        return any(
            field in one.read
            or field in one.branches
            or field in one.shape.marks
            or one.payload == WHOLE_RECORD
            for one in self.all_fields
        )

    def name_keys(self) -> set[str]:
        """The keys of a record, of which one must be there for it to have a name."""
        return {key for one in self.all_fields for key in (one.name, *_starts(one.name))}

    def unread_fields(self) -> list[str]:
        unread = self.envelope.difference(*(one.read for one in self._used))
        return sorted(map(str, unread))[:_MOST_FIELDS_LISTED]

    def finish(self) -> None:
        """Raise for what only the whole source shows."""
        faults = [fault for key, fault in self._strays.items() if key not in self.envelope]
        if "payload_field" in self.fields.given and not self._payload_seen and self._first_without_payload:
            faults.insert(0, self._first_without_payload)
        if faults := faults or self._text.faults():
            raise ReplaySourceError(": ".join(faults[0]))

    def entry(self, record: Any) -> tuple[str, Position, str, Any]:
        """The stream, position, name and payload."""
        if type(record) is not dict:
            record = self._as_dict(record)
        if MARKER in record:
            stream, seq, name, payload = read_exported(record)
            position = seq, ""
        else:
            if self.format.null_is_tombstone and find(record, "payload.payload") is None:
                # Older converters put even a tombstone in an envelope with its schema.
                record = record | {"payload": None}
            fields = self._fields_for(record) if self._special else self.fields
            name = find(record, fields.name)
            if type(name) is not str or not name or not name.isascii():
                name = self._odd_name(name, record, fields)
            stream = self._stream_of(record, fields) if fields.streams else SOLE_STREAM
            position = self._position_of(record, fields, stream)
            payload = self._payload_of(record, fields)
        return stream, position, name, with_decimals(payload) if self._numbers == "decimal" else payload

    def missing(self, role: str, field: str, record: dict[Any, Any], fields: FieldNames) -> str:
        """Say that the record lacks a field, and which options would read it."""
        keys = list(fields.of(record))
        listed = ", ".join(map(show, keys[:_MOST_FIELDS_LISTED])) or "none"
        message = f"there is no field {field!r}. The record's fields are: {listed}. "
        lists = lists_of_objects(record) if role in _USUAL_NAMES else []
        # With no list of its own it is more likely an event, whose payload's keys may be private.
        lists = [] if record.keys().isdisjoint(lists) else lists
        firsts = (record[key][0] for key in lists if key in record)
        formats = {name for one in (record, *firsts) for name in formats_of(one)}
        if formats and not self._format_name:
            flags = " or ".join(f"--format {name}" for name in sorted(formats))
            message += f"Read it with {flags}, or else name the fields yourself. "
        if lists:
            lists += [key for key, value in record.items() if type(value) is list and not value]
            message += (
                f"If the events are in the list {' or '.join(map(show, lists[:_MOST_FIELDS_LISTED]))}, "
                "name it with --records-field. "
            )
        if role == "seq" and not self._reader.in_order:
            message += "A table or several files have no order of their own. "
        names = _USUAL_NAMES.get(role, (role,))
        usual = (key for name in names for key in keys if str(key).rpartition(".")[2].lower() == name)
        message += f"Say which field holds the {role}, as in --{role}-field {next(usual, 'FIELD')}"
        if role == "payload":
            message += f", or take the whole record with --payload-field {WHOLE_RECORD}"
        return message

    def _as_dict(self, record: Any) -> dict[Any, Any]:
        if isinstance(record, Mapping):
            return dict(record)
        if record is None and self.format.null_is_tombstone:
            return {"payload": None}
        raise BadRecord(f"a record must be an object with a name and a payload, not {kind_of(record)}")

    def _fields_for(self, record: dict[Any, Any]) -> FieldNames:
        fields = next((one for one in self._special if one.shape.fits(record)), self.fields)
        self._used.add(fields)
        return fields

    def _odd_name(self, name: Any, record: dict[Any, Any], fields: FieldNames) -> str:
        if name is ABSENT:
            if _is_tombstone(record, fields):
                return TOMBSTONE
            raise BadRecord(self.missing("name", fields.name, record, fields))
        if type(name) is not str and "name_field" not in fields.given:
            # Only a field that was asked for is taken to hold type codes.
            raise BadRecord(
                f"the name is {kind_of(name)}, not text. Say which field names events with --name-field."
            )
        return as_text(name, "name", fields.name)

    def _stream_of(self, record: dict[Any, Any], fields: FieldNames) -> str:
        parts = []
        for field in fields.streams:
            if (part := find(record, field)) is ABSENT:
                raise BadRecord(self.missing("stream", field, record, fields))
            parts.append(as_text(part, "stream", field))
        if len(parts) == 1:
            return parts[0]
        # Escaped, so that different parts never make one id.
        return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)

    def _position_of(self, record: dict[Any, Any], fields: FieldNames, stream: str) -> Position:
        seq = find(record, fields.seq)
        if (numbered := seq is not ABSENT) is not self._numbered:
            # A CSV file's `Seq` would order these events. Version 1 passed over it.
            is_near = self._reader.request.version > 1 and "seq" in (str(key).lower() for key in record)
            if not numbered and (is_near or not self._reader.in_order or "seq_field" in fields.given):
                raise BadRecord(self.missing("seq", fields.seq, record, fields))
            if self._numbered is not None:
                field = next((one.seq for one in self.all_fields if "seq_field" in one.given), fields.seq)
                raise BadRecord(
                    f"this record has {'a' if numbered else 'no'} {field!r}, unlike those before it. "
                    "Give all records a seq or none, or name another field with --seq-field."
                )
            self._numbered = numbered
        if not numbered:
            seq = self._counts[stream] = self._counts.get(stream, -1) + 1
        return (seq, "") if type(seq) is int and not seq >> 63 else position_of(seq, fields.seq)

    def _payload_of(self, record: dict[Any, Any], fields: FieldNames) -> Any:
        if fields.payload == WHOLE_RECORD:
            # Version 1 left each field as it was.
            return self._text.read_fields(record) if self._reader.request.version > 1 else record
        payload = find(record, fields.payload, self.decoder)
        if payload is None or payload is ABSENT:
            if "specversion" in record and fields.payload == "data":
                return self._cloud_event_bytes(record, is_null=payload is None)
            if "payload_error" in record and (self._format_name or _is_tombstone(record, fields)):
                raise BadRecord("kcat could not decode this payload, as its field 'payload_error' says")
            if payload is ABSENT and not _is_tombstone(record, fields):
                self._note_absent_payload(record, fields)
                return None
            payload = None
        self._payload_seen = True
        self.envelope.update(fields.of(record))
        holds_text = self._reader.holds_text or fields.shape.holds_text
        # What a path finds within JSON text has its type already.
        if holds_text and fields.payload not in record:
            holds_text = type(record.get(fields.payload.partition(".")[0])) is not str
        return self._text.read(payload, holds_text=holds_text)

    def _cloud_event_bytes(self, record: dict[Any, Any], *, is_null: bool) -> Any:
        """CloudEvents makes data optional, has another field for bytes, and takes null to mean unset."""
        self._payload_seen = True
        self.envelope.update(record.keys() - {"data_base64"})
        # Version 1 stopped at a null in `data`.
        if record.get("data_base64") is None or (is_null and self._reader.request.version == 1):
            return None
        try:
            data = base64.b64decode(record["data_base64"], validate=True)
        except (ValueError, TypeError):
            raise BadRecord("'data_base64' is not valid base64") from None
        decodes = self._reader.request.version > 1 and self._reader.request.options.get("payload_format")
        return self._text.read(data, holds_text=False) if decodes else data

    def _note_absent_payload(self, record: dict[Any, Any], fields: FieldNames) -> None:
        """It is None, unless the record has fields that may be its payload under another name."""
        if fields.shape.without_payload:
            raise BadRecord(fields.shape.without_payload)
        strays = [key for key in fields.of(record) if key not in fields.read and key not in self._strays]
        if strays or not self._first_without_payload:
            fault = self._reader.place(), self.missing("payload", fields.payload, record, fields)
            self._first_without_payload = self._first_without_payload or fault
            self._strays |= dict.fromkeys(strays, fault)


def _starts(path: str) -> list[str]:
    """The paths that this one leads through."""
    return [path[: dot.start()] for dot in re.finditer(r"(?<=.)\.", path)]


def _is_tombstone(record: dict[Any, Any], fields: FieldNames) -> bool:
    """Whether the record's value is null, where that or a header would have held the name."""
    value = "payload" if fields.payload == WHOLE_RECORD else fields.payload.partition(".")[0]
    return record.get(value, ABSENT) is None and fields.name.startswith((f"{value}.", "headers."))
