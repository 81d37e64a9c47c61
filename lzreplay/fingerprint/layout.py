"""The bytes of a fingerprint file, as docs/fingerprints.md specifies them."""

import os
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple, NoReturn, TypeVar

import msgpack
import msgspec
from blake3 import blake3

from lzreplay.encoding import SCHEMES
from lzreplay.errors import ReplayFormatError
from lzreplay.fingerprint.checkpoints import TEXT_ERRORS, StreamRecord
from lzreplay.fingerprint.summary import LogSummary

# The NUL makes git treat the file as binary, and so leave its line ends alone.
MAGIC = b"\x89LZFP\x00\r\n"
VERSION = 1
_VERSION_BYTES = 2
_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 32
_CHUNK_BYTES = 2**20

_T = TypeVar("_T")


class _StreamHead(NamedTuple):
    id: str
    log_digest: bytes
    events: int
    seq_runs: bytes
    marks: bytes
    labels: tuple[str, ...]
    checkpoints: int


@dataclass(frozen=True)
class Header:
    """How the fingerprint was recorded. Of options that name code, only the names are kept."""

    scheme: str
    adapter: str
    stride: int
    values: bool
    ignore: tuple[str, ...] = ()
    streams: tuple[str, ...] = ()
    options: dict[str, str | bool | tuple[str, ...]] = field(default_factory=dict)
    code_options: tuple[str, ...] = ()
    # Renames that were made before recording, and so must not be undone when verifying.
    renamed: tuple[tuple[str, str], ...] = ()

    @property
    def version(self) -> int:
        return next(version for version, scheme in SCHEMES.items() if scheme == self.scheme)


class FingerprintWriter:
    """Streams must be added in order of id."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file, self._checksum = file, blake3()
        self._pack = msgpack.Packer(unicode_errors=TEXT_ERRORS).pack
        self._write(MAGIC + VERSION.to_bytes(_VERSION_BYTES))
        self._frame(self._pack(vars(header) | {"options": dict(sorted(header.options.items()))}))

    def add(self, record: StreamRecord) -> None:
        log = record.log
        head = (
            record.id,
            log.digest,
            log.count,
            log.seq_runs,
            log.marks,
            record.labels,
            record.checkpoint_count,
        )
        self._frame(self._pack(head))
        self._frame(record.body)

    def finish(self) -> None:
        self._file.write(self._checksum.digest())

    def _frame(self, content: bytes) -> None:
        self._write(len(content).to_bytes(_LENGTH_BYTES))
        self._write(content)

    def _write(self, content: bytes) -> None:
        self._checksum.update(content)
        self._file.write(content)


class FingerprintReader:
    """Checks the whole file, then reads one stream at a time."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._end = file.seek(0, os.SEEK_END) - _CHECKSUM_BYTES
        self._check_envelope()
        self.header = self._decode(Header)
        if self.header.scheme not in SCHEMES.values():
            self._refuse_newer(f"digest scheme {self.header.scheme!r}")
        self.offsets: dict[str, int] = {}
        self.events = self.checkpoints = 0
        while (offset := file.tell()) < self._end:
            stream, _, events, _, _, _, checkpoints = self._decode(_StreamHead)
            if self.offsets.setdefault(stream, offset) != offset or events < 1 or checkpoints < 1:
                self._refuse_damaged(f"stream {stream} is empty or repeated")
            self.events += events
            self.checkpoints += checkpoints
            file.seek(self._frame_length(), os.SEEK_CUR)
        if not self.offsets or self.header.stride < 1:
            self._refuse_damaged("it holds nothing to check")

    def log(self, stream: str) -> LogSummary:
        self._file.seek(self.offsets[stream])
        return LogSummary(*self._decode(_StreamHead)[1:5])

    def record(self, stream: str) -> StreamRecord:
        self._file.seek(self.offsets[stream])
        _, digest, events, seq_runs, marks, labels, checkpoints = self._decode(_StreamHead)
        log = LogSummary(digest, events, seq_runs, marks)
        return StreamRecord(stream, log, labels, checkpoints, self._file.read(self._frame_length()))

    def content(self) -> bytes:
        self._file.seek(0)
        return self._file.read()

    def _check_envelope(self) -> None:
        file = self._file
        file.seek(0)
        if file.read(len(MAGIC)) != MAGIC:
            raise ReplayFormatError(f"{self._name} is not a fingerprint file, or its start is damaged")
        file.seek(0)
        checksum = blake3()
        for offset in range(0, self._end, _CHUNK_BYTES):
            checksum.update(file.read(min(_CHUNK_BYTES, self._end - offset)))
        if file.read() != checksum.digest():
            self._refuse_damaged("its checksum does not match")
        file.seek(len(MAGIC))
        if (version := int.from_bytes(file.read(_VERSION_BYTES))) != VERSION:
            self._refuse_newer(f"format version {version}")

    def _frame_length(self) -> int:
        length = int.from_bytes(self._file.read(_LENGTH_BYTES))
        if self._file.tell() + length > self._end:
            self._refuse_damaged("a section runs past its end")
        return length

    def _decode(self, shape: type[_T]) -> _T:
        frame = self._file.read(self._frame_length())
        try:
            fields: Any = msgpack.unpackb(frame, unicode_errors=TEXT_ERRORS)
            return msgspec.convert(fields, shape)
        except (ValueError, TypeError, msgpack.UnpackException, msgspec.ValidationError) as error:
            self._refuse_damaged(f"a section is malformed: {error}")

    def _refuse_damaged(self, cause: str) -> NoReturn:
        raise ReplayFormatError(f"{self._name} is damaged: {cause}. Restore it from version control.")

    def _refuse_newer(self, feature: str) -> NoReturn:
        raise ReplayFormatError(f"{self._name} comes from a newer lzreplay ({feature}). Upgrade to read it.")
