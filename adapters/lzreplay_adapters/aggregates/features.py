"""What a sample should cover of a store: its events as stored, their versions, and snapshots."""

from collections.abc import Iterable, Iterator
from typing import Any

from lzreplay import ReplayEvent
from lzreplay_adapters.aggregates.codec import Codec, RowEvent


def event_features(codec: Codec, entry: Any, seq: int) -> tuple[ReplayEvent, str]:
    fields = _fields(codec, entry)
    return ReplayEvent(seq, entry.name, fields), f"{entry.row[2]} at version {_version(fields)}"


def snapshot_features(codec: Codec, snapshots: Iterable[RowEvent], last_seq: int) -> Iterator[str]:
    for entry in snapshots:
        fields = _fields(codec, entry)
        state = fields["state"] if isinstance(fields.get("state"), dict) else {}
        snapshot = f"a snapshot of {fields.get('topic', entry.name)} at version {_version(state)}"
        yield f"{snapshot}, with {'events' if entry.seq < last_seq else 'no event'} after it"
        yield f"{snapshot}, with the attributes {' '.join(sorted(map(str, state)))}"


def _fields(codec: Codec, entry: RowEvent) -> dict[str, Any]:
    fields = codec.stored_fields(entry)
    fields.pop("timestamp", None)  # The newest event would always be an extreme.
    return fields


def _version(fields: dict[str, Any]) -> int:
    return version if type(version := fields.get("class_version")) is int else 1
