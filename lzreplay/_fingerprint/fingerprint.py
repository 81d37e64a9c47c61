"""What a source rebuilt to, bound to the logs that it was rebuilt from."""

import base64
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self

from lzreplay._base.atomic import atomic_write
from lzreplay._encoding import canonical_digest
from lzreplay._fingerprint.checkpoints import ReplayCheckpoint, StreamRecord
from lzreplay._fingerprint.keys import SourceKey
from lzreplay._fingerprint.layout import FingerprintReader, FingerprintWriter, Header
from lzreplay.errors import ReplayFormatError, ReplayUsageError


class ReplayFingerprint:
    """Made by `ReplayHarness.record`, `load` or `from_wire`. Two are equal if their files would be."""

    def __init__(self, file: BinaryIO, name: str = "the fingerprint") -> None:
        self.reader = FingerprintReader(file, name)

    @classmethod
    def from_records(cls, header: Header, key: SourceKey, records: Iterable[StreamRecord]) -> Self:
        file = io.BytesIO()
        writer = FingerprintWriter(file, header, key)
        for record in sorted(records, key=lambda record: record.id):
            writer.add(record)
        writer.finish()
        return cls(file)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        with _open(path) as file:
            return cls(io.BytesIO(file.read()), os.fspath(path))

    @classmethod
    @contextmanager
    def open(cls, path: str | os.PathLike[str]) -> Iterator[Self]:
        """Like `load`, but holding only one stream in memory at a time."""
        with _open(path) as file:
            yield cls(file, os.fspath(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file atomically, replacing one that is there."""
        with atomic_write(Path(path), overwrite=True) as file:
            file.write(self.reader.content())

    def to_wire(self) -> dict[str, Any]:
        """A form that JSON can hold."""
        content = base64.b64encode(self.reader.content()).decode()
        return {
            "version": self.reader.version,
            "log_digest": self.log_digest,
            "stride": self.stride,
            "content": content,
        }

    @classmethod
    def from_wire(cls, wire: Mapping[str, Any]) -> Self:
        try:
            content = base64.b64decode(wire["content"], validate=True)
        except (LookupError, TypeError, ValueError) as error:
            raise ReplayFormatError("the fingerprint is damaged: its `content` is not base64 text") from error
        fingerprint = cls(io.BytesIO(content))
        if fingerprint.to_wire() != wire:
            raise ReplayFormatError("the fingerprint is damaged: its fields disagree with its `content`")
        return fingerprint

    @property
    def header(self) -> Header:
        return self.reader.header

    @property
    def stride(self) -> int:
        return self.header.stride

    @property
    def stream_ids(self) -> tuple[str, ...]:
        return tuple(self.reader.offsets)

    def stream(self, stream_id: str) -> StreamRecord:
        if stream_id not in self.reader.offsets:
            raise ReplayUsageError(f"the fingerprint has no stream {stream_id!r}")
        return self.reader.record(stream_id)

    @cached_property
    def log_digest(self) -> str:
        """The digest of the log or, for many streams, of all their ids and log digests."""
        return self.reader.source_digest().hex()

    @cached_property
    def checkpoints(self) -> tuple[ReplayCheckpoint, ...]:
        if len(self.stream_ids) > 1:
            raise ReplayUsageError("this fingerprint has many streams. Use .stream(id).checkpoints.")
        return self.stream(self.stream_ids[0]).checkpoints

    @property
    def final(self) -> ReplayCheckpoint:
        return self.checkpoints[-1]

    @cached_property
    def digest(self) -> str:
        """A digest of the whole fingerprint."""
        return canonical_digest(self.reader.content())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReplayFingerprint) and self.reader.checksum == other.reader.checksum

    def __hash__(self) -> int:
        return hash(self.reader.checksum)

    def __repr__(self) -> str:
        return f"<ReplayFingerprint of {self.reader.events:,} events, stride {self.stride}>"


def _open(path: str | os.PathLike[str]) -> BinaryIO:
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise ReplayUsageError(f"cannot read the fingerprint {os.fspath(path)}: {error.strerror}") from error
