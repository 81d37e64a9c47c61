"""The exported log, which is what `export` and `shrink` write for a source of plain events.

Each record is marked as exported, so field options do not apply to it. A value that JSON lacks is
spelt with a tag, as in `{"$decimal": "1.50"}`. The tags are a closed list, so reading one never
imports or calls what a file names.
"""

import base64
import gzip
import json
import math
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import msgpack

from lzreplay._base.atomic import atomic_write
from lzreplay._base.json_documents import MAX_NESTING, nests_too_deeply
from lzreplay._fingerprint.divergence import SOLE_STREAM
from lzreplay._fingerprint.event import MAX_SEQ
from lzreplay._sources.fields import SURROGATE, as_text, show
from lzreplay._sources.json_values import LongNumber
from lzreplay._sources.records import MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE, BadRecord, Entry
from lzreplay.errors import ReplaySourceError

MARKER = "lzreplay_event"
VERSION = 1

_HEAD_BYTES = 64
_MSGPACK_SUFFIXES = (".msgpack", ".mpk", ".mp")
_ENCODE_JSON = json.JSONEncoder(ensure_ascii=False).encode


def read_exported(record: dict[Any, Any]) -> Entry:
    if type(version := record[MARKER]) is not int or version != VERSION:
        raise BadRecord(
            f"this event was exported in format {show(version)}, and this release reads format {VERSION}. "
            "Upgrade lzreplay."
        )
    if record.keys() - {"stream"} != {MARKER, "seq", "name", "payload"}:
        raise BadRecord("an exported event has a seq, a name, a payload, perhaps a stream, and nothing else")
    if type(seq := record["seq"]) is not int or not 0 <= seq <= MAX_SEQ:
        raise BadRecord("the seq of an exported event is a whole number from 0 to 2**63 - 1")
    return (
        as_text(record.get("stream", SOLE_STREAM), "stream", "stream"),
        seq,
        as_text(record["name"], "name", "name"),
        untag(record["payload"]),
    )


def is_exported(path: str) -> bool:
    """Whether `write_exported` wrote this file. A pipe is left unread."""
    for opener in (open, gzip.open) if os.path.isfile(path) else ():
        with suppress(OSError, EOFError, zlib.error), opener(path, "rb") as file:
            if MARKER.encode() in file.read(_HEAD_BYTES):
                return True
    return False


def entries_in(export: Path) -> Iterator[Entry]:
    """Read back what `write_exported` wrote under this name, to add to it."""
    plain_name = (name := export.name.lower()).removesuffix(".gz")
    try:
        with gzip.open(export) if name != plain_name else export.open("rb") as file:
            if plain_name.endswith(_MSGPACK_SUFFIXES):
                records = msgpack.Unpacker(file, max_buffer_size=2 * MAX_RECORD_BYTES)
            else:
                records = json.load(file) if plain_name.endswith(".json") else map(json.loads, file)
            yield from map(read_exported, records)
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, msgpack.UnpackException):
        raise ReplaySourceError(f"cannot add to {export}: it is not as lzreplay wrote it") from None


def write_exported(destination: Path, entries: Iterable[Entry], *, overwrite: bool) -> None:
    """The name's ending picks the format, which is JSON Lines unless it says otherwise."""
    name = destination.name.lower()
    plain_name = name.removesuffix(".gz")
    packed = plain_name.endswith(_MSGPACK_SUFFIXES)
    records = (_encode(entry, packed) for entry in entries)
    with (
        atomic_write(destination, overwrite=overwrite, private=True) as file,
        # With no name and no time in its header, the same events give the same bytes.
        gzip.GzipFile("", "wb", 6, file, mtime=0) if name != plain_name else nullcontext(file) as output,
    ):
        if plain_name.endswith(".json"):
            output.writelines(_as_array(records))
        else:
            output.writelines(records if packed else (record + b"\n" for record in records))


def _encode(entry: Entry, packed: bool) -> bytes:
    stream, seq, name, payload = entry
    record: dict[str, Any] = (
        {MARKER: VERSION} if stream == SOLE_STREAM else {MARKER: VERSION, "stream": stream}
    )
    try:
        record |= {"seq": seq, "name": name, "payload": tag(payload)}
        data: bytes = msgpack.packb(record) if packed else _ENCODE_JSON(record).encode()
        # Tags make a record larger and deeper, and nothing is written that could not be read.
        if len(data) > MAX_RECORD_BYTES:
            raise BadRecord(TOO_LARGE)
        if len(data) > MAX_NESTING and nests_too_deeply(record):
            raise BadRecord(TOO_DEEP)
    except BadRecord as error:
        raise ReplaySourceError(f"cannot export seq {seq} of stream {stream}: {error}") from None
    return data


def _as_array(records: Iterable[bytes]) -> Iterator[bytes]:
    yield b"["
    for position, record in enumerate(records):
        yield (b",\n" if position else b"\n") + record
    yield b"\n]\n"


def _lazily_message_type() -> Any:
    try:
        from lazily import IpcMessage
    except ImportError:
        raise BadRecord(
            "lazily is needed to decode this frame. On Python 3.12 or newer: pip install lazily"
        ) from None
    return IpcMessage


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _dict(pairs: list[Any]) -> dict[Any, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise BadRecord("a key appears twice in a $dict")
    return members


# For each type: its tag, the type that spells it, and the ways there and back.
_TAGS: dict[type, tuple[str, type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: ("$int", str, hex, lambda text: int(text, 16)),
    float: ("$float", str, repr, float),
    str: (
        "$str",
        str,
        lambda text: _base64(text.encode(errors="surrogatepass")),
        lambda text: _bytes(text).decode(errors="surrogatepass"),
    ),
    dict: ("$dict", list, lambda members: list(map(list, members.items())), _dict),
    bytes: ("$bytes", str, _base64, _bytes),
    Decimal: ("$decimal", str, str, Decimal),
    LongNumber: ("$number", str, str, LongNumber),
    UUID: ("$uuid", str, str, UUID),
    datetime: ("$datetime", str, datetime.isoformat, datetime.fromisoformat),
    date: ("$date", str, date.isoformat, date.fromisoformat),
    time: ("$time", str, time.isoformat, time.fromisoformat),
    timedelta: (
        "$timedelta",
        list,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: timedelta(*parts),
    ),
    msgpack.Timestamp: (
        "$msgpack_timestamp",
        list,
        lambda moment: [moment.seconds, moment.nanoseconds],
        lambda parts: msgpack.Timestamp(*parts),
    ),
    msgpack.ExtType: ("$msgpack_ext", list, list, lambda parts: msgpack.ExtType(*parts)),
}
_FRAME = "$lazily_frame"
_READERS = {name: (spelling, read) for name, spelling, _, read in _TAGS.values()}
_READERS[_FRAME] = dict, lambda wire: _lazily_message_type().from_wire(wire)


def tag(value: Any) -> Any:
    cls = type(value)
    if cls is list:
        return [tag(member) for member in value]
    if cls is dict and all(type(key) is str and _is_plain(key) for key in value) and not _is_tagged(value):
        return {key: tag(member) for key, member in value.items()}
    if _is_plain(value):
        return value
    if cls in _TAGS:
        name, _, spell, _ = _TAGS[cls]
        return {name: tag(spell(value))}
    if cls.__module__.startswith("lazily.") and cls is _lazily_message_type():
        return {_FRAME: tag(value.to_wire())}
    raise BadRecord(f"its payload holds a {cls.__name__}, which a log file cannot")


def untag(value: Any) -> Any:
    if type(value) is list:
        return [untag(member) for member in value]
    if type(value) is not dict:
        return value
    if not _is_tagged(value):
        return {key: untag(member) for key, member in value.items()}
    ((name, spelled),) = value.items()
    spelling, read = _READERS.get(name, (None, str))
    if type(spelled := untag(spelled)) is not spelling:
        raise BadRecord(f"not a valid {name}" if spelling else "a key that starts with $ is not a known tag")
    try:
        return read(spelled)
    except BadRecord:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError):
        raise BadRecord(f"not a valid {name}") from None


def _is_tagged(members: dict[Any, Any]) -> bool:
    return len(members) == 1 and str(next(iter(members))).startswith("$")


def _is_plain(value: Any) -> bool:
    """Whether JSON and msgpack both hold this scalar as it is."""
    cls = type(value)
    if cls is str:
        return bool(value.isascii() or not SURROGATE.search(value))
    if cls is int:
        return bool(-(2**63) <= value < 2**64)
    return math.isfinite(value) if cls is float else value is None or cls is bool
