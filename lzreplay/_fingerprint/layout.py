"""The bytes of a fingerprint file, as docs/reference/fingerprints.md specifies them."""

import os
from dataclasses import asdict, dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple, NoReturn, TypeVar

import msgpack
import msgspec
from blake3 import blake3

from lzreplay._encoding import SCHEMES, VERSION, canonical_digest
from lzreplay._fingerprint.checkpoints import TEXT_ERRORS, StreamRecord
from lzreplay._fingerprint.keys import Lock, SourceKey
from lzreplay._fingerprint.labels import is_plain_glob
from lzreplay._fingerprint.summary import LogSummary
from lzreplay.errors import ReplayFormatError

# The NUL makes git treat the file as binary, and so leave its line ends alone.
MAGIC = b"\x89LZFP\x00\r\n"
_VERSION_BYTES = 2
_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 32
_DIGEST_BYTES = 32
_CHUNK_BYTES = 2**20
_OPTIONAL_KEYS = ("application", "exclude_streams", "exclude_types", "selectors", "shares")

_T = TypeVar("_T")


class _StreamHead(NamedTuple):
    id: str
    log_digest: bytes
    events: int
    seq_runs: bytes
    marks: bytes
    labels: tuple[str, ...]
    checkpoints: int
    # Version 1 lacks it.
    key_order: bytes = b""

    @property
    def log(self) -> LogSummary:
        return LogSummary(self.log_digest, self.events, self.seq_runs, self.marks, self.key_order)


@dataclass(frozen=True)
class Header:
    """How the fingerprint was recorded. Of options that name code, only the names are kept."""

    scheme: str
    adapter: str
    stride: int
    values: bool
    ignore: tuple[str, ...] = ()
    streams: tuple[str, ...] = ()
    options: dict[str, str | bool | int | float | tuple[str | int | float, ...]] = field(default_factory=dict)
    code_options: tuple[str, ...] = ()
    # Renames that were made before recording, and so must not be undone when verifying.
    renamed: tuple[tuple[str, str], ...] = ()
    encrypted: bool = False
    exclude_streams: tuple[str, ...] = ()
    exclude_types: tuple[str, ...] = ()
    # Whether `ignore` may name types and paths. The writer sets it. Before, it held only globs for labels.
    selectors: bool = False
    # The name by which the subject finds its events. Only a configured check records it.
    application: str = ""

    @property
    def version(self) -> int:
        return next(version for version, scheme in SCHEMES.items() if scheme == self.scheme)


class FingerprintWriter:
    """Streams must be added in order of id."""

    def __init__(self, file: BinaryIO, header: Header, key: SourceKey) -> None:
        self._file, self._checksum, self._key = file, blake3(), key
        self._log_digests: dict[str, bytes] = {}
        self._pack = msgpack.Packer(unicode_errors=TEXT_ERRORS).pack
        header = replace(header, selectors=not all(map(is_plain_glob, header.ignore)))
        self._write(MAGIC + VERSION.to_bytes(_VERSION_BYTES))
        self._frame(self._pack(_in_use(vars(header) | {"options": dict(sorted(header.options.items()))})))
        self._frame(self._pack(_in_use(asdict(key.lock))))

    def add(self, record: StreamRecord) -> None:
        self._log_digests[record.id] = record.log.digest
        log = self._key.seal(record.id, record.log)
        head = (
            record.id,
            log.digest,
            log.count,
            log.seq_runs,
            log.marks,
            record.labels,
            record.checkpoint_count,
            log.key_order,
        )
        self._frame(self._pack(head))
        self._frame(record.body)

    def finish(self) -> None:
        whole = _source_digest(self._log_digests)
        self._write(self._key.seal_digest("", whole) if self._key.lock.needs_secret else whole)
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
        self.version = self._check_envelope()
        self.header = self._decode(Header)
        if self.header.scheme not in SCHEMES.values():
            self._refuse_newer(f"digest scheme {self.header.scheme!r}")
        if self.header.version != self.version:
            self._refuse_damaged("its digest scheme is that of another version")
        self.lock = None
        if self.version > 1:
            self._end -= _DIGEST_BYTES
            self.lock = self._decode(Lock)
        self.offsets: dict[str, int] = {}
        self.events = self.checkpoints = 0
        while (offset := file.tell()) < self._end:
            stream, _, events, _, _, _, checkpoints, _ = self._decode(_StreamHead)
            if self.offsets.setdefault(stream, offset) != offset or events < 1 or checkpoints < 1:
                self._refuse_damaged(f"stream {stream} is empty or repeated")
            self.events += events
            self.checkpoints += checkpoints
            file.seek(self._frame_length(), os.SEEK_CUR)
        if not self.offsets or self.header.stride < 1:
            self._refuse_damaged("it holds nothing to check")

    def log(self, stream: str) -> LogSummary:
        self._file.seek(self.offsets[stream])
        return self._decode(_StreamHead).log

    def record(self, stream: str) -> StreamRecord:
        self._file.seek(self.offsets[stream])
        head = self._decode(_StreamHead)
        body = self._file.read(self._frame_length())
        return StreamRecord(stream, head.log, head.labels, head.checkpoints, body)

    def source_digest(self) -> bytes:
        if self.version == 1:
            return _source_digest({stream: self.log(stream).digest for stream in self.offsets})
        self._file.seek(self._end)
        return self._file.read(_DIGEST_BYTES)

    def content(self) -> bytes:
        self._file.seek(0)
        return self._file.read()

    def _check_envelope(self) -> int:
        """Return the format's version."""
        file = self._file
        file.seek(0)
        if file.read(len(MAGIC)) != MAGIC:
            raise ReplayFormatError(f"{self._name} is not a fingerprint file, or its start is damaged")
        file.seek(0)
        checksum = blake3()
        for offset in range(0, self._end, _CHUNK_BYTES):
            checksum.update(file.read(min(_CHUNK_BYTES, self._end - offset)))
        self.checksum = checksum.digest()
        if file.read() != self.checksum:
            self._refuse_damaged("its checksum does not match")
        file.seek(len(MAGIC))
        if (version := int.from_bytes(file.read(_VERSION_BYTES))) not in SCHEMES:
            self._refuse_newer(f"format version {version}")
        return version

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


def _in_use(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value or name not in _OPTIONAL_KEYS}


def _source_digest(log_digests: dict[str, bytes]) -> bytes:
    if len(log_digests) == 1:
        return next(iter(log_digests.values()))
    return bytes.fromhex(canonical_digest(log_digests))
