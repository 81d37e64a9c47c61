"""Records from msgpack: maps one after another, or in an array."""

from collections.abc import Callable, Iterator
from typing import Any

import msgpack

from lzreplay._base.json_documents import MAX_NESTING, nests_too_deeply, unique_keys
from lzreplay._sources.records import MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE, BadRecord, CutShort

MAP_MARKERS = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
ARRAY_MARKERS = bytes([*range(0x90, 0xA0), 0xDC, 0xDD])


class MsgpackRecords:
    def __init__(self, name: str, chunks: Iterator[bytes], *, in_array: bool) -> None:
        self._name, self._chunks, self._in_array = name, chunks, in_array
        self._number = self._start = self._fed = 0
        # The scout finds a record's end first, so that no memory is set aside for a length that is a lie.
        self._scout = msgpack.Unpacker(max_buffer_size=0)
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=0, strict_map_key=False, object_pairs_hook=unique_keys
        )

    def place(self) -> str:
        return f"{self._name}: record {self._number:,}, at byte {self._start:,}"

    def __iter__(self) -> Iterator[Any]:
        promised = 0
        if self._in_array and self._find(self._scout.read_array_header):
            promised = self._unpacker.read_array_header()
        while self._find(self._scout.skip, counts=True):
            yield self._record()
        if self._number <= promised:
            raise BadRecord(f"the file ends before the last of the array's {promised:,} records")

    def _find(self, step: Callable[[], object], *, counts: bool = False) -> bool:
        """Feed both readers until `step` succeeds. False at a clean end."""
        self._number += counts
        self._start = self._unpacker.tell()
        while True:
            try:
                step()
                return True
            except msgpack.OutOfData:
                pass
            except msgpack.StackError:
                raise BadRecord(TOO_DEEP) from None
            except ValueError:
                raise BadRecord("not valid msgpack") from None
            if self._fed - self._start > MAX_RECORD_BYTES:
                raise BadRecord(TOO_LARGE)
            if not (chunk := next(self._chunks, b"")):
                if self._fed > self._start:
                    raise (BadRecord if self._in_array else CutShort)("the file ends inside this record")
                return False
            self._scout.feed(chunk)
            self._unpacker.feed(chunk)
            self._fed += len(chunk)

    def _record(self) -> Any:
        size = self._scout.tell() - self._start
        if size > MAX_RECORD_BYTES:
            raise BadRecord(TOO_LARGE)
        try:
            record = self._unpacker.unpack()
        except UnicodeDecodeError:
            raise BadRecord("a string is not valid UTF-8. Pack bytes with the bin type.") from None
        except TypeError:
            raise BadRecord("a map has an array or a map as a key") from None
        if size > MAX_NESTING and nests_too_deeply(record):
            raise BadRecord(TOO_DEEP)
        return record
