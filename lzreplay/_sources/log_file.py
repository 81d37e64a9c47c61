"""Open the files of a log. The format of each is told from its first bytes, and never from its name."""

import codecs
import gzip
import io
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any

from lzreplay._base.locations import database_kind, files_of
from lzreplay._base.text import redact
from lzreplay._sources.csv_records import CsvRecords
from lzreplay._sources.exported import MARKER
from lzreplay._sources.fields import ABSENT, find, lists_of_objects
from lzreplay._sources.formats import formats_of
from lzreplay._sources.json_records import JsonRecords
from lzreplay._sources.layout import WHOLE_RECORD
from lzreplay._sources.msgpack_records import ARRAY_MARKERS, MAP_MARKERS, MsgpackRecords
from lzreplay._sources.records import READABLE, BadRecord, CutShort, Records, no_list
from lzreplay.errors import ReplaySourceError

if TYPE_CHECKING:
    from lzreplay._sources.reader import RecordReader

CHUNK_BYTES = 2**16
# A gzip file may expand to this size, or by this factor if that is more. Logs expand 5 to 50 times.
MAX_EXPANDED_BYTES = 256 * 2**20
MAX_EXPANSION = 200
WRITER_PATIENCE_S = 1.0

_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, or a workbook, which must be saved as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook, which must be saved as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"PAR1": "a Parquet file",
    b"SQLite format 3": "a SQLite database, which must be a plain file",
    b"version https://git-lfs": "a Git LFS pointer, whose content `git lfs pull` fetches",
    _GZIP: "gzipped twice",
}
# A part's number is Spark's, or else the last in its name. A longer one is a date or an offset.
_NUMBERED = re.compile(r"(.*part-|.*\D|)(0*[0-9]{1,4})((?<=part-[0-9]{5})-[^/]*|[^0-9/]*)")


class LogFiles:
    """The records of the file, the folder or the glob that a reader was given."""

    def __init__(self, reader: "RecordReader") -> None:
        self._reader, self._location = reader, reader.request.source
        self._file: _LogFile | None = None

    def place(self) -> str:
        return self._file.place() if self._file else self._location

    def __iter__(self) -> Iterator[Any]:
        path = self._location
        if not os.path.exists(path) and (kind := database_kind(path)) not in (None, "file"):
            raise ReplaySourceError(
                f"cannot read {redact(path)}: no adapter reads {kind}:// URLs. Give a file or a database URL."
            )
        try:
            parts = {path: os.stat(path) for path in files_of(path)}
            self._reader.in_order = len(parts) == 1
            if gaps := _gaps(parts):
                self._reader.notes["parts_not_found"] = gaps
            for path, listed in parts.items():
                if len(parts) > 1 and not os.path.samestat(listed, os.stat(path)):
                    raise ReplaySourceError(f"{path} was rotated while the log was being read. Run again.")
                with _opened(path) as file:
                    self._file = _LogFile(path, file, self._reader)
                    yield from self._file
        except OSError as error:
            name = redact(error.filename or path)
            raise ReplaySourceError(f"cannot read {name}: {error.strerror or error}") from None


def _gaps(paths: Iterable[str]) -> list[str]:
    """The parts that are missing between numbered ones."""
    series: dict[tuple[str, str], dict[int, str]] = {}
    for path in (path.removesuffix(".gz") for path in paths):
        # Among rotated parts, the one with no number is the newest.
        series.setdefault((f"{path}.", ""), {})[0] = "0"
        if numbered := _NUMBERED.fullmatch(path):
            series.setdefault((numbered[1], numbered[3]), {})[int(numbered[2])] = numbered[2]
    gaps = []
    for (start, end), found in series.items():
        missing = [number for number in range(min(found), max(found)) if number not in found]
        # Numbers that are mostly missing are ids or offsets, unless rotation gave them.
        if len(missing) <= len(found) or (start.endswith(".") and not end):
            gaps += [f"{start}{number:0{len(found[min(found)])}}{end}" for number in missing]
    return gaps


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    """A pipe is copied to a temporary file, so that every log has a size and can be read twice."""
    with open(path, "rb") as file:
        if os.path.isfile(path):
            yield file
            return
        with TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield copy


class _LogFile:
    """The records that the file held when it was opened."""

    def __init__(self, path: str, file: IO[bytes], reader: "RecordReader") -> None:
        self._path, self._file, self._reader = path, file, reader
        self._size = os.fstat(file.fileno()).st_size
        self._is_gzip = next(self._stored(), b"").startswith(_GZIP)
        self._records: Records | None = None

    def place(self) -> str:
        return self._records.place() if self._records else self._path

    def __iter__(self) -> Iterator[Any]:
        # Expanding is far quicker than parsing, so a file past the limit is refused at once.
        with suppress(CutShort):
            for _ in self._expanded() if self._is_gzip else ():
                pass
        try:
            yield from self._read()
        except CutShort:
            if not self._is_growing():
                raise

    def _read(self) -> Iterator[Any]:
        head = next(self._chunks(), b"")
        encoding = json.detect_encoding(head).removesuffix("-sig")
        start = head.decode(encoding, "replace").lstrip("\ufeff \t\r\n")
        wrapper, layout = self._reader.request.options.get("records_field"), self._reader.layout
        for magic, what in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise BadRecord(f"this is {what}. {READABLE}")
        is_packed = bool(head) and head[0] in MAP_MARKERS + ARRAY_MARKERS
        is_json = not is_packed and (start[:1] in "{[" or start.split()[0] == "null")
        self._reader.holds_text = not is_packed and not is_json
        if is_json:
            wrapper = self._json_wrapper(wrapper, encoding)
            self._records = records = JsonRecords(self._path, self._text(encoding), layout.decoder, wrapper)
            yield from records
            layout.envelope.update(records.skipped)
            return
        if is_packed:
            self._records = MsgpackRecords(self._path, self._chunks(), in_array=head[0] in ARRAY_MARKERS)
        else:
            # A line end within a cell is part of its value.
            text = partial(self._text, encoding, translate=False)
            self._records = CsvRecords(self._path, text, self._reader, self._is_growing)
        for record in self._records:
            if not wrapper or type(record) is not dict or MARKER in record:
                yield record
            elif type(inner := find(record, wrapper)) is list:
                layout.envelope.update(record.keys() - {wrapper.partition(".")[0]})
                yield from inner
            else:
                raise BadRecord(no_list(wrapper))

    def _json_wrapper(self, named: str | None, encoding: str) -> str | None:
        """The list that holds the records, if the file's first object is a wrapper and not a record."""
        layout = self._reader.layout
        self._records = scout = JsonRecords(self._path, self._text(encoding), layout.decoder)
        try:
            if named:
                return None if scout.first_key() == MARKER else named
            outline, is_alone = scout.outline(unless_keys={MARKER, *layout.name_keys()})
        except BadRecord:
            if scout.is_in_array:
                raise
            return named  # The reading itself will say what is wrong.
        if type(outline.get(layout.format.wrapper or "")) is list:
            return layout.format.wrapper
        if list(outline.values()) == [[]]:
            return next(iter(outline))
        # In a file of several objects, one with a list among its fields is more likely an event.
        lists = lists_of_objects(outline)
        if outline.keys().isdisjoint(lists) or formats_of(outline) or not (is_alone or len(outline) == 1):
            return None
        if len(lists) > 1 or (len(outline) > 1 and self._has_only_a_name(outline[lists[0]][0], outline)):
            self._records = None
            raise BadRecord(layout.missing("name", layout.fields.name, outline, layout.fields))
        return lists[0]

    def _has_only_a_name(self, record: dict[str, Any], wrapper: dict[str, Any]) -> bool:
        """Links and errors have names too, so it takes a seq or a payload to show a list of events."""
        fields = self._reader.layout.fields
        if fields.payload == WHOLE_RECORD and [] not in wrapper.values():
            return False
        has = [find(record, field) is not ABSENT for field in (fields.name, fields.seq, fields.payload)]
        return has == [True, False, False]

    def _chunks(self) -> Iterator[bytes]:
        """From the start, at each call."""
        return self._expanded() if self._is_gzip else self._stored()

    def _text(self, encoding: str, *, translate: bool = True) -> Iterator[str]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate)
        for chunk in chain(self._chunks(), [b""]):
            try:
                if text := decoder.decode(chunk, final=not chunk):
                    yield text
            except UnicodeDecodeError as error:
                # The text before the fault lets the reader name its line.
                if text := error.object[: error.start].decode(error.encoding):
                    yield text
                problem = BadRecord if chunk else CutShort
                raise problem(f"not valid {encoding} text. Save the file as UTF-8.") from None

    def _stored(self) -> Iterator[bytes]:
        self._file.seek(0)
        for offset in range(0, self._size, CHUNK_BYTES):
            wanted = min(CHUNK_BYTES, self._size - offset)
            if len(chunk := self._file.read(wanted)) < wanted:
                raise BadRecord("the file shrank while it was being read")
            yield chunk

    def _expanded(self) -> Iterator[bytes]:
        limit = max(MAX_EXPANDED_BYTES, MAX_EXPANSION * self._size)
        self._file.seek(0)
        try:
            with gzip.GzipFile(fileobj=self._file, mode="rb") as expanded:
                while chunk := expanded.read1(CHUNK_BYTES):
                    if expanded.tell() > limit:
                        raise BadRecord(
                            f"it expands past the limit of {limit >> 20:,} MiB. Decompress it first."
                        )
                    yield chunk
        except EOFError:
            raise CutShort("the gzip data is cut short") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise BadRecord(f"the gzip data is damaged: {error}") from None

    def _is_growing(self) -> bool:
        """Half a record at the end is damage, unless a writer is seen to go on."""
        deadline = time.monotonic() + WRITER_PATIENCE_S
        while (now := os.fstat(self._file.fileno())).st_size == self._size:
            if time.monotonic() > deadline or time.time() - now.st_mtime > 10 * WRITER_PATIENCE_S:
                return False
            time.sleep(0.01)
        return now.st_size > self._size
