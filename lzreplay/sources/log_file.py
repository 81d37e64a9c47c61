"""Open a log file, whose format is told from its first bytes and never from its name."""

import codecs
import gzip
import io
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from tempfile import TemporaryFile
from typing import IO, Any

from lzreplay.errors import ReplaySourceError
from lzreplay.sources.json_records import JsonRecords
from lzreplay.sources.msgpack_records import ARRAY_MARKERS, MAP_MARKERS, MsgpackRecords
from lzreplay.sources.reader import RecordReader
from lzreplay.sources.records import BadRecord, CutShort, Records
from lzreplay.text import redact

CHUNK_BYTES = 2**16
# A gzip file may expand to this size, or by this factor if that is more. Logs expand 5 to 50 times.
MAX_EXPANDED_BYTES = 256 * 2**20
MAX_EXPANSION = 200
WRITER_PATIENCE_S = 1.0

_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"PAR1": "a Parquet file",
    b"SQLite format 3": "a SQLite database, which must be a plain file",
    b"version https://git-lfs": "a Git LFS pointer, whose content `git lfs pull` fetches",
    _GZIP: "gzipped twice",
}
_READABLE = "A log file is JSON Lines, a JSON array or a msgpack stream, and may be gzipped."


class LogFiles:
    """The records at the location that a reader was given."""

    def __init__(self, reader: RecordReader) -> None:
        self._reader, self._location = reader, reader.request.source
        self._file: _LogFile | None = None

    def __iter__(self) -> Iterator[Any]:
        location = self._location
        if not os.path.exists(location) and (url := re.match(r"([a-zA-Z][\w+.-]+)://", location)):
            raise ReplaySourceError(
                f"cannot read {redact(location)}: no adapter reads {url[1]}:// URLs. "
                "Give a file or a database URL."
            )
        if os.path.isdir(location):
            raise ReplaySourceError(
                f"{location} is a folder. Name one log file in it, or give the subject that it belongs to."
            )
        try:
            with _opened(location) as file:
                self._file = _LogFile(location, file, self._reader.layout.decoder)
                yield from self._file
        except OSError as error:
            raise ReplaySourceError(f"cannot read {redact(location)}: {error.strerror or error}") from None

    def place(self) -> str:
        return self._file.place() if self._file else self._location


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

    def __init__(self, path: str, file: IO[bytes], decoder: json.JSONDecoder) -> None:
        self._path, self._file, self._decoder = path, file, decoder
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
            self._records = self._choose_format()
            yield from self._records
        except CutShort:
            if not self._is_growing():
                raise

    def _choose_format(self) -> Records:
        head = next(self._chunks(), b"")
        if head and head[0] in MAP_MARKERS + ARRAY_MARKERS:
            return MsgpackRecords(self._path, self._chunks(), in_array=head[0] in ARRAY_MARKERS)
        for magic, what in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise BadRecord(f"this is {what}. {_READABLE}")
        encoding = json.detect_encoding(head).removesuffix("-sig")
        text = head.decode(encoding, "replace")
        start = text.lstrip("\ufeff \t\r\n")
        if start[:1] not in "{[":
            line = text.count("\n", 0, len(text) - len(start)) + 1
            raise ReplaySourceError(f"{self._path}:{line}: this does not start a record. {_READABLE}")
        return JsonRecords(self._path, self._text(encoding), self._decoder)

    def _chunks(self) -> Iterator[bytes]:
        """From the start, at each call."""
        return self._expanded() if self._is_gzip else self._stored()

    def _text(self, encoding: str) -> Iterator[str]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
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
