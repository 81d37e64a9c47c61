"""Open a log file, whose format is told from its first bytes and never from its name."""

import gzip
import io
import json
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

from lzreplay import ReplaySourceError
from lzreplay.adapter import Request, redact
from lzreplay_adapters.files.json_records import JsonRecords
from lzreplay_adapters.files.layout import Layout
from lzreplay_adapters.files.msgpack_records import ARRAY_MARKERS, MAP_MARKERS, MsgpackRecords
from lzreplay_adapters.files.records import CHUNK_BYTES, BadRecord, CutShort, Records
from lzreplay_adapters.files.source import RecordSource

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


def open_log_file(request: Request) -> RecordSource:
    layout = Layout(request.options)
    return RecordSource.read(request.source, partial(_open_records, request.source, layout), request)


@contextmanager
def _open_records(path: str, layout: Layout) -> Iterator[tuple[Records, Layout]]:
    if not os.path.exists(path) and (url := re.match(r"([a-zA-Z][\w+.-]+)://", path)):
        raise ReplaySourceError(
            f"cannot read {redact(path)}: no adapter reads {url[1]}:// URLs. Give a file or a database URL."
        )
    if os.path.isdir(path):
        raise ReplaySourceError(
            f"{path} is a folder. Name one log file in it, or give the subject that the folder belongs to."
        )
    try:
        with open(path, "rb") as file:
            yield _LogFile(path, file, layout.decoder), layout
    except OSError as error:
        raise ReplaySourceError(f"cannot read {redact(path)}: {error.strerror or error}") from None


class _LogFile:
    """The records that the file held when it was opened."""

    def __init__(self, path: str, file: io.BufferedReader, decoder: json.JSONDecoder) -> None:
        self._path, self._file, self._decoder = path, file, decoder
        self._size = os.fstat(file.fileno()).st_size if os.path.isfile(path) else None
        self._records: Records | None = None

    def place(self) -> str:
        return self._records.place() if self._records else self._path

    def __iter__(self) -> Iterator[Any]:
        try:
            self._records = self._choose_format(self._expanded() if self._is_gzip() else self._stored())
            yield from self._records
        except CutShort:
            if not self._is_growing():
                raise

    def _choose_format(self, chunks: Iterator[bytes]) -> Records:
        head = next(chunks, b"")
        chunks = chain([head], chunks)
        if head and head[0] in MAP_MARKERS + ARRAY_MARKERS:
            return MsgpackRecords(self._path, chunks, in_array=head[0] in ARRAY_MARKERS)
        for magic, what in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise BadRecord(f"this is {what}. {_READABLE}")
        encoding = json.detect_encoding(head).removesuffix("-sig")
        text = head.decode(encoding, "replace")
        start = text.lstrip("\ufeff \t\r\n")
        if start[:1] not in "{[":
            line = text.count("\n", 0, len(text) - len(start)) + 1
            raise ReplaySourceError(f"{self._path}:{line}: this does not start a record. {_READABLE}")
        return JsonRecords(self._path, chunks, encoding, self._decoder)

    def _is_gzip(self) -> bool:
        return self._file.peek(len(_GZIP)).startswith(_GZIP)

    def _stored(self) -> Iterator[bytes]:
        if self._size is None:
            yield from iter(partial(self._file.read, CHUNK_BYTES), b"")
            return
        for offset in range(0, self._size, CHUNK_BYTES):
            wanted = min(CHUNK_BYTES, self._size - offset)
            if len(chunk := self._file.read(wanted)) < wanted:
                raise BadRecord("the file shrank while it was being read")
            yield chunk

    def _expanded(self) -> Iterator[bytes]:
        if self._size is not None:
            # Expanding is far quicker than parsing, so a file past the limit is refused at once.
            for _ in self._gunzip(stop_if_cut=True):
                pass
            self._file.seek(0)
        return self._gunzip(stop_if_cut=False)

    def _gunzip(self, *, stop_if_cut: bool) -> Iterator[bytes]:
        limit = max(MAX_EXPANDED_BYTES, MAX_EXPANSION * (self._size or 0))
        try:
            with gzip.GzipFile(fileobj=self._file) as expanded:
                while chunk := expanded.read1(CHUNK_BYTES):
                    if expanded.tell() > limit:
                        raise BadRecord(
                            f"it expands past the limit of {limit >> 20:,} MiB. Decompress it first."
                        )
                    yield chunk
        except EOFError:
            if not stop_if_cut:
                raise CutShort("the gzip data is cut short") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise BadRecord(f"the gzip data is damaged: {error}") from None

    def _is_growing(self) -> bool:
        """Half a record at the end is damage, unless a writer is seen to go on."""
        if self._size is None:
            return False
        deadline = time.monotonic() + WRITER_PATIENCE_S
        while (now := os.fstat(self._file.fileno())).st_size == self._size:
            if time.monotonic() > deadline or time.time() - now.st_mtime > 10 * WRITER_PATIENCE_S:
                return False
            time.sleep(0.01)
        return now.st_size > self._size
