"""One stream's checkpoints, each holding only the cells that changed."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import msgpack
import msgspec.msgpack

from lzreplay._encoding import pack_checkpoint
from lzreplay._fingerprint.delta import EditedValues, Piece, make_delta
from lzreplay._fingerprint.summary import LogSummary
from lzreplay.errors import ReplayFormatError

# Label to digest, with None for a cell that is gone.
Changes = Mapping[str, bytes | None]
# The canonical bytes of a cell at the current checkpoint, if they are known. It may have a method
# `edits_of(label)`, which gives the delta since it was last asked, or else None.
ValueOf = Callable[[str], bytes | None]

# Labels and stream ids are any Python text.
TEXT_ERRORS = "surrogatepass"
_HEAD_OF_THREE = b"\x93"
_pack = msgspec.msgpack.Encoder().encode


class CheckpointSink(Protocol):
    def accept(self, seq: int, event: str | None, changes: Changes, value_of: ValueOf) -> None: ...


@dataclass(frozen=True, slots=True)
class ReplayCheckpoint:
    """The digest of every cell after the event at `seq`, or before any event if that is -1."""

    seq: int
    cells: tuple[tuple[str, str], ...]

    def as_dict(self) -> dict[str, str]:
        return dict(self.cells)


@dataclass(frozen=True, slots=True)
class StreamRecord:
    """What a fingerprint holds for one stream. `body` is the packed checkpoints."""

    id: str
    log: LogSummary
    labels: tuple[str, ...]
    checkpoint_count: int
    body: bytes

    @property
    def checkpoints(self) -> tuple[ReplayCheckpoint, ...]:
        cells: dict[str, bytes | None] = {}
        checkpoints = []
        for seq, changes in CheckpointReader(self):
            cells.update(changes)
            present = sorted((label, digest.hex()) for label, digest in cells.items() if digest)
            checkpoints.append(ReplayCheckpoint(seq, tuple(present)))
        return tuple(checkpoints)


class CheckpointWriter:
    def __init__(self, *, keep_values: bool) -> None:
        self._body = io.BytesIO()
        self._count = 0
        self._indexes: dict[str, int] = {}
        self._values: dict[str, bytes] | None = {} if keep_values else None

    def accept(self, seq: int, event: str | None, changes: Changes, value_of: ValueOf) -> None:
        entry = pack_checkpoint(seq, changes, self._indexes)
        if self._values is not None:
            entry = _HEAD_OF_THREE + entry[1:] + _pack(self._deltas(changes, value_of))
        self._body.write(entry)
        self._count += 1

    def _deltas(self, changes: Changes, value_of: ValueOf) -> dict[int, list[Piece]]:
        assert self._values is not None
        deltas, edits_of = {}, getattr(value_of, "edits_of", None)
        for label in sorted(changes):
            previous = self._values.pop(label, b"")
            if edits_of and (edits := edits_of(label)):
                deltas[self._indexes[label]] = edits
            elif changes[label] and (value := value_of(label)) is not None:
                self._values[label] = value
                deltas[self._indexes[label]] = make_delta(previous, value)
        return deltas

    def finish(self, stream: str, log: LogSummary) -> StreamRecord:
        return StreamRecord(stream, log, tuple(self._indexes), self._count, self._body.getvalue())


class CheckpointReader:
    """Iterates once over (seq, changes). `values` follows along, where the record kept them."""

    def __init__(self, record: StreamRecord) -> None:
        self._record = record
        self.values = EditedValues()

    def __iter__(self) -> Iterator[tuple[int, Changes]]:
        labels, body = self._record.labels, self._record.body
        entries = msgpack.Unpacker(
            io.BytesIO(body),
            read_size=min(len(body), 2**16) or 1,
            max_buffer_size=0,
            strict_map_key=False,
            use_list=False,
        )
        try:
            for entry in entries:
                changes = {}
                for index, digest in entry[1].items():
                    changes[labels[index]] = digest
                if len(entry) > 2:
                    self._follow_values(entry[1], entry[2])
                yield entry[0], changes
            if entries.tell() != len(body):
                raise ValueError("the last checkpoint is cut short")
        except (msgpack.UnpackException, ValueError, TypeError, LookupError, AttributeError) as error:
            raise ReplayFormatError(f"the checkpoints of stream {self._record.id} are damaged") from error

    def _follow_values(self, changed: Mapping[int, Any], deltas: Mapping[int, list[Piece]]) -> None:
        for index in changed:
            self.values.edit(self._record.labels[index], deltas.get(index))
