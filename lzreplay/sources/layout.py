"""Turn records into events as the field options say, and refuse whatever would be a guess."""

import base64
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from lzreplay.errors import ReplaySourceError, ReplayUsageError
from lzreplay.fingerprint.divergence import SOLE_STREAM
from lzreplay.sources.exported import MARKER, read_exported
from lzreplay.sources.fields import ABSENT, as_seq, as_text, field_paths, find, kind_of, show
from lzreplay.sources.json_values import DECODERS, parse_text, with_decimals
from lzreplay.sources.reader import FIELD_OPTIONS, RecordReader
from lzreplay.sources.records import BadRecord, Entry

WHOLE_RECORD = "."

_USUAL_NAMES = {
    "name": ("type", "event_type", "eventtype", "event", "event_name", "eventname", "kind", "topic", "name"),
    "payload": ("data", "body", "event_data", "eventdata", "content", "message", "value", "payload"),
}
_MOST_FIELDS_LISTED = 20
_CHOICE = "Decode payloads with --payload-format json, or keep them as they are with --payload-format text."


class Layout:
    """One pass over the records of one reader."""

    def __init__(self, reader: RecordReader) -> None:
        options = {**reader.field_defaults, **reader.request.options}
        for option in FIELD_OPTIONS:
            if options.get(option.name) == "":
                raise ReplayUsageError(f"{option.flag} must be non-empty text")
        self._given, self._reader = options, reader
        self._seq: str = options.get("seq_field", "seq")
        self._name: str = options.get("name_field", "name")
        self._payload: str = options.get("payload_field", "payload")
        self._stream: str | None = options.get("stream_field")
        self._numbers: str = options.get("numbers", "float")
        if self._numbers not in DECODERS:
            raise ReplayUsageError(f"--numbers is float or decimal, not {self._numbers!r}")
        self.decoder = DECODERS[self._numbers]
        self._text = TextPayloads(options.get("payload_format"), self.decoder, reader)
        self._read = {self._seq, self._name, self._payload} | ({self._stream} if self._stream else set())
        # The fields that paths lead through, whose own members are read or not.
        self._branches = {
            path[: dot.start()] for path in self._read for dot in re.finditer(r"(?<=.)\.", path)
        }
        self._branches -= self._read
        self._numbered: bool | None = None
        self._last_seqs: dict[str, int] = {}
        # The other fields of records that have a payload, and where those of the rest were first seen.
        self._envelope: set[Any] = set()
        self._strays: dict[Any, tuple[str, str]] = {}
        self._payload_seen = False
        self._first_without_payload: tuple[str, str] | None = None

    def reads(self, field: str) -> bool:
        return field in self._read or field in self._branches or self._payload == WHOLE_RECORD

    def unread_fields(self) -> list[str]:
        return sorted(map(str, self._envelope - self._read))[:_MOST_FIELDS_LISTED]

    def finish(self) -> None:
        """Raise for what only the whole source shows."""
        faults = [fault for key, fault in self._strays.items() if key not in self._envelope]
        if "payload_field" in self._given and not self._payload_seen and self._first_without_payload:
            faults.insert(0, self._first_without_payload)
        if faults := faults or self._text.faults():
            raise ReplaySourceError(": ".join(faults[0]))

    def entry(self, record: Any) -> Entry:
        if type(record) is not dict:
            if not isinstance(record, Mapping):
                raise BadRecord(
                    f"a record must be an object with a name and a payload, not {kind_of(record)}"
                )
            record = dict(record)
        if MARKER in record:
            stream, seq, name, payload = read_exported(record)
        else:
            name = find(record, self._name)
            if type(name) is not str or not name or not name.isascii():
                name = self._odd_name(name, record)
            stream = self._stream_of(record, self._stream) if self._stream else SOLE_STREAM
            seq = self._seq_of(record, stream)
            payload = self._payload_of(record)
        if self._reader.in_order:
            if seq <= (last := self._last_seqs.get(stream, -1)):
                raise BadRecord(out_of_order(seq, last, stream))
            self._last_seqs[stream] = seq
        return stream, seq, name, with_decimals(payload) if self._numbers == "decimal" else payload

    def _fields(self, record: dict[Any, Any]) -> Iterable[Any]:
        return field_paths(record, self._branches) if self._branches else record

    def _odd_name(self, name: Any, record: dict[Any, Any]) -> str:
        if name is ABSENT:
            raise BadRecord(_missing("name", self._name, self._fields(record)))
        if type(name) is not str and "name_field" not in self._given:
            # Only a field that was asked for is taken to hold type codes.
            raise BadRecord(
                f"the name is {kind_of(name)}, not text. Say which field names events with --name-field."
            )
        return as_text(name, "name", self._name)

    def _stream_of(self, record: dict[Any, Any], field: str) -> str:
        if (stream := find(record, field)) is ABSENT:
            raise BadRecord(_missing("stream", field, self._fields(record)))
        return as_text(stream, "stream", field)

    def _seq_of(self, record: dict[Any, Any], stream: str) -> int:
        seq = find(record, self._seq)
        if (numbered := seq is not ABSENT) is not self._numbered:
            if not numbered and (not self._reader.in_order or "seq_field" in self._given):
                raise BadRecord(_missing("seq", self._seq, self._fields(record)))
            if self._numbered is not None:
                raise BadRecord(
                    f"this record has {'a' if numbered else 'no'} {self._seq!r}, unlike those before it. "
                    "Give all records a seq or none, or name another field with --seq-field."
                )
            self._numbered = numbered
        if not numbered:
            return self._last_seqs.get(stream, -1) + 1
        return seq if type(seq) is int and not seq >> 63 else as_seq(seq, self._seq)

    def _payload_of(self, record: dict[Any, Any]) -> Any:
        if self._payload == WHOLE_RECORD:
            return record
        if (payload := find(record, self._payload, self.decoder)) is ABSENT:
            return self._absent_payload(record)
        self._payload_seen = True
        self._envelope.update(self._fields(record))
        return self._text.read(payload)

    def _absent_payload(self, record: dict[Any, Any]) -> Any:
        """None, unless the record has fields that may be its payload under another name."""
        if "specversion" in record and self._payload == "data":
            # CloudEvents makes data optional, and has another field for bytes.
            self._payload_seen = True
            self._envelope.update(record.keys() - {"data_base64"})
            return _from_base64(record["data_base64"]) if "data_base64" in record else None
        strays = [key for key in self._fields(record) if key not in self._read and key not in self._strays]
        if strays or not self._first_without_payload:
            fault = self._reader.place(), _missing("payload", self._payload, self._fields(record))
            self._first_without_payload = self._first_without_payload or fault
            self._strays |= dict.fromkeys(strays, fault)
        return None


def out_of_order(seq: int, last: int, stream: str) -> str:
    what = f"seq {seq} appears twice" if seq == last else f"seq {seq} follows {last}"
    if stream != SOLE_STREAM:
        return (
            f"{what} in stream {stream!r}, and seqs must strictly increase. Check --seq-field, and the order."
        )
    return (
        f"{what}, and seqs must strictly increase. If this is several logs in one, split them with "
        "--stream-field. If another field orders the events, name it with --seq-field."
    )


def _missing(role: str, field: str, fields: Iterable[Any]) -> str:
    keys = list(fields)
    names = _USUAL_NAMES.get(role, ())
    usual = (key for name in names for key in keys if str(key).rpartition(".")[2].lower() == name)
    advice = f"Say which holds the {role}, as in --{role}-field {next(usual, 'FIELD')}"
    if role == "payload":
        advice += f", or take the whole record with --payload-field {WHOLE_RECORD}"
    listed = ", ".join(map(show, keys[:_MOST_FIELDS_LISTED])) or "none"
    return f"there is no field {field!r}. The record's fields are: {listed}. {advice}"


def _from_base64(text: Any) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (ValueError, TypeError):
        raise BadRecord("'data_base64' is not valid base64") from None


class TextPayloads:
    """With no format given, a table's text is decoded if all of it is JSON, and a file's never is.

    A file has strings of its own, so one whose payloads are all JSON objects in strings is ambiguous.
    """

    def __init__(self, payload_format: str | None, decoder: json.JSONDecoder, reader: RecordReader) -> None:
        if payload_format not in (None, "json", "text"):
            raise ReplayUsageError(f"--payload-format is json or text, not {payload_format!r}")
        self._format, self._decoder, self._reader = payload_format, decoder, reader
        self._first_json: str | None = None
        self._other_seen = False

    def read(self, payload: Any) -> Any:
        if payload is None or self._format == "text":
            return payload
        if self._format == "json":
            return _decode(payload, self._decoder) if type(payload) in (str, bytes) else payload
        if self._reader.holds_text:
            return self._decode_if_json(payload) if type(payload) is str else payload
        if not self._other_seen:
            if (
                type(payload) is str
                and payload.lstrip()[:1] in ("{", "[")
                and _is_json(payload, self._decoder)
            ):
                self._first_json = self._first_json or self._reader.place()
            else:
                self._other_seen = True
        return payload

    def faults(self) -> list[tuple[str, str]]:
        """Places and causes, once every payload has been read."""
        if self._first_json and not self._other_seen and not self._reader.holds_text:
            return [(self._first_json, f"every payload is a string with JSON in it. {_CHOICE}")]
        return []

    def _decode_if_json(self, text: str) -> Any:
        try:
            payload = parse_text(text, self._decoder)
        except json.JSONDecodeError as error:
            if self._first_json or text.lstrip().startswith("{"):
                raise BadRecord(_not_json(error)) from None
            self._other_seen = True
            return text
        if self._other_seen:
            raise BadRecord(f"this payload is JSON, and an earlier one is other text. {_CHOICE}")
        self._first_json = self._first_json or self._reader.place()
        return payload


def _decode(payload: str | bytes, decoder: json.JSONDecoder) -> Any:
    try:
        return parse_text(payload if isinstance(payload, str) else payload.decode(), decoder)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise BadRecord(_not_json(error)) from None


def _not_json(error: ValueError) -> str:
    return f"the payload is not valid JSON: {error}. To take payloads as they are, use --payload-format text."


def _is_json(text: str, decoder: json.JSONDecoder) -> bool:
    try:
        parse_text(text, decoder)
    except ValueError:
        return False
    return True
