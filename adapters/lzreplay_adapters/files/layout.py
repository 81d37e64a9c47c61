"""Turn records into events as the field options say, and refuse whatever would be a guess."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lzreplay import ReplaySourceError, ReplayUsageError
from lzreplay.adapter import SOLE_STREAM
from lzreplay_adapters.files.exported import MARKER, read_exported
from lzreplay_adapters.files.fields import ABSENT, as_seq, as_text, field_paths, find, kind_of, show
from lzreplay_adapters.files.json_values import DECODERS, with_decimals
from lzreplay_adapters.files.records import BadRecord, Records
from lzreplay_adapters.files.spool import Entry
from lzreplay_adapters.files.text_payloads import TextPayloads

WHOLE_RECORD = "."

_USUAL_NAMES = {
    "name": ("type", "event_type", "eventtype", "event", "event_name", "eventname", "kind", "topic", "name"),
    "payload": ("data", "body", "event_data", "eventdata", "content", "message", "value", "payload"),
}
_MOST_FIELDS_LISTED = 20


class Layout:
    """One pass over one source. The records of a `table` come in no order, so they must have seqs."""

    def __init__(self, options: Mapping[str, Any], *, table: bool = False, decode_text: bool = False) -> None:
        for name, value in options.items():
            if type(value) is not str or not value:
                raise ReplayUsageError(f"--{name.replace('_', '-')} must be non-empty text, not {value!r}")
        self._given, self.table = options, table
        self._seq: str = options.get("seq_field", "seq")
        self._name: str = options.get("name_field", "name")
        self._payload: str = options.get("payload_field", "payload")
        self._stream: str | None = options.get("stream_field")
        self._numbers: str = options.get("numbers", "float")
        if self._numbers not in DECODERS:
            raise ReplayUsageError(f"--numbers is float or decimal, not {self._numbers!r}")
        self.decoder = DECODERS[self._numbers]
        self._text = TextPayloads(options.get("payload_format"), self.decoder, decode_by_default=decode_text)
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

    def entries(self, records: Records) -> Iterator[Entry]:
        try:
            for record in records:
                yield self._entry(record, records)
        except ReplaySourceError:
            raise
        except ValueError as error:
            raise ReplaySourceError(f"{records.place()}: {error}") from None

    def finish(self) -> None:
        """Raise for what only the whole source shows."""
        faults = [fault for key, fault in self._strays.items() if key not in self._envelope]
        if "payload_field" in self._given and not self._payload_seen and self._first_without_payload:
            faults.insert(0, self._first_without_payload)
        if faults := faults or self._text.faults():
            raise ReplaySourceError(": ".join(faults[0]))

    def _entry(self, record: Any, records: Records) -> Entry:
        if type(record) is not dict:
            raise BadRecord(f"a record must be an object with a name and a payload, not {kind_of(record)}")
        if MARKER in record:
            stream, seq, name, payload = read_exported(record)
        else:
            name = find(record, self._name)
            if type(name) is not str or not name or not name.isascii():
                name = self._odd_name(name, record)
            stream = self._stream_of(record, self._stream) if self._stream else SOLE_STREAM
            seq = self._seq_of(record, stream)
            payload = self._payload_of(record, records)
        if not self.table:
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
            if not numbered and (self.table or "seq_field" in self._given):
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

    def _payload_of(self, record: dict[Any, Any], records: Records) -> Any:
        if self._payload == WHOLE_RECORD:
            return record
        if (payload := find(record, self._payload, self.decoder)) is ABSENT:
            return self._absent_payload(record, records)
        self._payload_seen = True
        self._envelope.update(self._fields(record))
        return self._text.read(payload, records)

    def _absent_payload(self, record: dict[Any, Any], records: Records) -> Any:
        """None, unless the record has fields that may be its payload under another name."""
        if "specversion" in record and self._payload == "data":
            # CloudEvents makes data optional, and has another field for bytes.
            self._payload_seen = True
            self._envelope.update(record.keys() - {"data_base64"})
            return _from_base64(record["data_base64"]) if "data_base64" in record else None
        strays = [key for key in self._fields(record) if key not in self._read and key not in self._strays]
        if strays or not self._first_without_payload:
            fault = records.place(), _missing("payload", self._payload, self._fields(record))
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
