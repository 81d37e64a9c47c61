"""The records that `export` writes. Each is marked as such, so field options do not apply to it."""

import gzip
import json
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgpack

from lzreplay import ReplaySourceError
from lzreplay.adapter import MAX_NESTING, SOLE_STREAM, atomic_write, nests_too_deeply
from lzreplay_adapters.files.fields import as_seq, as_text, show
from lzreplay_adapters.files.records import MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE, BadRecord
from lzreplay_adapters.files.spool import Entry
from lzreplay_adapters.files.tagged import tag, untag

MARKER = "lzreplay_event"
VERSION = 1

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
    return (
        as_text(record.get("stream", SOLE_STREAM), "stream", "stream"),
        as_seq(record["seq"], "seq"),
        as_text(record["name"], "name", "name"),
        untag(record["payload"]),
    )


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
